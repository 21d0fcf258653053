"""Finds the header among the first rows of a file or sheet, or finds that there is none."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from margat.errors import MargatError
from margat.tables import limits
from margat.tables.formats.plain_values import MISSING
from margat.tables.names import key

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[.,]*\d[\d.,]*([eE][-+]?\d+)?")
_CODE = re.compile(r"[^\s\d]*\d\S*")

IsData = Callable[[list[str]], bool]


@dataclass
class Row:
    line: int
    cells: list[str]  # without spaces at their ends
    quoted: bool = False  # whether the first cell was
    comment: bool = False  # whether it reads like one

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass
class Header:
    row: Row | None  # None if the table has no header
    first_line: int  # of the header, or else of the data
    names: list[str]
    cells_per_row: int  # more than there are names, if each row ends in a separator
    starts_with_codes: bool  # whether the first column holds only numbers, or words with a digit


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_like(first: Row, body: list[Row]) -> bool | None:
    """Whether `first` is of a kind with the rows below it. None if nothing shows it."""
    alike = None
    for place, cell in enumerate(first.cells):
        column = [row.cells[place] for row in body if place < len(row.cells)]
        values = [value for value in column if value.lower() not in MISSING]
        if cell.lower() in MISSING or not values:
            continue
        numeric = all(map(_NUMBER.fullmatch, values))
        if numeric and not _NUMBER.fullmatch(cell):
            return False
        if numeric or cell in values or ("0" in _shape(cell) and _shape(cell) in map(_shape, values)):
            alike = True
        elif not alike and "0" not in _shape(cell) and all("0" in _shape(value) for value in values):
            alike = False
    return alike


def _known_names(row: Row, known: Collection[str]) -> int:
    return sum(key(cell.lstrip("%")) in known for cell in row.cells if cell)


def _first_row(rows: list[Row], known: Collection[str], is_data: IsData | None) -> Row:
    """The first row that is no title."""
    filled = [row.filled for row in rows]
    enough = min(max(filled), max(2, sorted(filled)[len(filled) // 2] // 2 + 1))
    start = next(place for place, count in enumerate(filled) if count >= enough)
    for place, row in enumerate(rows[start:_MOST_TITLE_ROWS], start):
        if is_data is not None and is_data(row.cells):
            break
        # One value such as "id" further down doesn't turn the rows above it into a title.
        widest_yet = filled[place] > max(filled[:place], default=0) and filled[place] >= max(filled) - 1
        if _known_names(row, known) >= (1 if widest_yet or place == start else 2):
            return row
    return rows[start]


def _has_row_names(header: Row, body: list[Row], named_first: bool, tabs: bool) -> bool:
    """R writes each row's name first, and no heading above these."""
    first_cells = [row.cells[0] for row in body]
    if len(set(first_cells)) < len(body):
        return False
    if not named_first:
        return True
    return all(map(str.isdecimal, first_cells)) and (body[0].quoted or (tabs and first_cells[0] == "1"))


def _names(header: Row, known: Collection[str], name: str) -> list[str]:
    cells = list(header.cells)
    if key(bare := cells[0].lstrip("#% ")) in known:
        cells[0] = bare
    names = [" ".join(cell.replace("\0", "").split()) or f"Unnamed: {place}" for place, cell in enumerate(cells)]
    if repeated := [text for text, count in Counter(names).items() if count > 1]:
        raise MargatError(f"{name}: two columns are named {repeated[0]!r} in row {header.line}. Rename or remove one.")
    return names


def _locate(
    rows: list[Row], width: int, name: str, known: Collection[str], is_data: IsData | None, notes: list[str]
) -> tuple[Row, bool]:
    """The header, or else the first row of data, and which it is."""
    plain = [row for row in rows if not row.comment]
    first = _first_row(plain, known, is_data) if plain else None
    surely_data = first is not None and is_data is not None and is_data(first.cells)
    if first and not surely_data and _known_names(first, known):
        return first, True
    for row in rows[: rows.index(first) if first else None]:
        if row.comment and len(row.cells) == width and _known_names(row, known):  # as in "# source,target"
            return row, True
    if first is None:
        raise MargatError(f"{name}: the file holds only comments.")
    if surely_data:
        return first, False
    place = plain.index(first)
    alike = _is_like(first, plain[place + 1 :])
    if alike:
        while place and _is_like(plain[place - 1], plain[place:]):  # a row with few cells filled, and no title
            place -= 1
        first = plain[place]
        notes.append(f"{name} seems to have no header, so row {first.line} is data. If it is one, name a column 'id'.")
    elif alike is None:
        notes.append(f"{name}: row {first.line} was taken for the header. If it is data, add a header above it.")
    return first, not alike


def find_header(
    rows: list[Row],
    width: int,
    name: str,
    known: Collection[str],
    is_data: IsData | None,
    notes: list[str],
    *,
    tabs: bool = False,
) -> Header:
    """`rows` are the first that are not blank, most of `width` cells. `known` holds the keys of usual names."""
    if not rows:
        raise MargatError(f"{name}: the file is empty.")
    limits.check_columns(name, width)
    first, is_header = _locate(rows, width, name, known, is_data, notes)
    above = [row for row in rows if row.line < first.line]
    if titles := [row for row in above if not row.comment or (not is_header and len(row.cells) == width)]:
        text = next(filter(None, titles[0].cells))[:40]
        notes.append(f"{name}: skipped {len(titles)} title rows, from {text!r} in row {titles[0].line}.")
    body = [row for row in rows if row.line > first.line and not row.comment and row.cells != first.cells]
    codes = bool(body) and all(_CODE.fullmatch(row.cells[0]) for row in body)
    if not is_header:
        return Header(None, first.line, [f"column_{number + 1}" for number in range(width)], width, codes)

    names = _names(first, known, name)
    if not body or any(len(row.cells) != len(names) + 1 for row in body):
        return Header(first, first.line, names, len(names), codes)
    if not any(row.cells[-1] for row in body):
        return Header(first, first.line, names, len(names) + 1, codes)
    if _has_row_names(first, body, key(names[0]) in known, tabs):
        notes.append(f"{name}: the header is one name short, so each row's first cell is its name, as R writes it.")
        names.insert(0, "Unnamed: row")
    elif len(names) == 2 and is_data is not None and is_data(body[0].cells):  # an edge's weight
        names.append("Unnamed: 2")
    return Header(first, first.line, names, len(names), codes)
