"""Finds the header in a grid of text cells, or finds that there is none."""

import re
from collections import Counter
from collections.abc import Callable, Collection

import polars as pl

from margat.errors import MargatError
from margat.tables.delimited import ROW
from margat.tables.names import key
from margat.tables.numbers import MISSING

_SAMPLE_ROWS, _MOST_TITLE_ROWS = 200, 30
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
Row = list[str]


def _looks_like_data(first: Row, body: list[Row]) -> bool:
    """Whether `first` is of a kind with the rows below it."""
    alike = False
    for cell, column in zip(first, zip(*body, strict=True), strict=False):
        values = [value for value in column if value.lower() not in MISSING]
        if cell.lower() in MISSING or not values:
            continue
        numeric = all(_NUMBER.fullmatch(value) for value in values)
        if numeric and not _NUMBER.fullmatch(cell):
            return False
        alike |= numeric or cell in values or bool(re.search(r"\d", cell) and _form(cell) in map(_form, values))
    return alike


def _form(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _locate(rows: list[Row], known: Collection[str], is_data: Callable[[Row], bool] | None) -> tuple[int, bool]:
    """The place of the header, or else of the first row of data, and which it is."""
    filled = [sum(map(bool, cells)) for cells in rows]
    enough = min(max(filled), max(2, sorted(filled)[len(filled) // 2] // 2 + 1))
    start = next(place for place, count in enumerate(filled) if count >= enough)
    for place in range(start, min(len(rows), _MOST_TITLE_ROWS)):
        if is_data is not None and is_data(rows[place]):
            if place == start or rows[place - 1][0].startswith("\0"):
                return place, False
            break
        named = any(key(cell.lstrip("\0")) in known for cell in rows[place] if cell)
        # A value such as "id" further down doesn't turn the rows above it into a title.
        topmost = all(filled[above] < filled[place] or rows[above][0].startswith("\0") for above in range(place))
        if named and topmost and filled[place] >= max(filled) - 1:
            return place, True
    while start < len(rows) - 1 and rows[start][0].startswith("\0"):  # a comment after all
        start += 1
    named = any(key(cell) in known for cell in rows[start] if cell)
    return start, named or not _looks_like_data(rows[start], rows[start + 1 :])


def apply_header(
    cells: pl.LazyFrame, name: str, known: Collection[str], is_data: Callable[[Row], bool] | None, notes: list[str]
) -> tuple[pl.LazyFrame, bool]:
    """The rows of data under their columns' names, with spaces stripped and empty cells null.

    `known` holds the keys of names that mark a header.
    """
    columns = cells.collect_schema().names()[1:]
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    cells = cells.filter(pl.any_horizontal(pl.col(pl.String).is_not_null()))
    sample = cells.head(_SAMPLE_ROWS).collect()
    if sample.is_empty():
        raise MargatError(f"{name}: the table is empty.")
    rows = [[cell or "" for cell in row[1:]] for row in sample.rows()]
    place, has_header = _locate(rows, known, is_data)
    if titles := [row for row in rows[:place] if not row[0].startswith("\0")]:
        notes.append(f"{name}: skipped {len(titles)} title rows, from {next(filter(None, titles[0]))[:40]!r}.")
    cells = cells.filter(pl.col(ROW) >= sample[ROW][place] + has_header)
    if not has_header:
        return cells, False

    given = [
        cell.lstrip("\0#") if number == 0 and key(cell.lstrip("\0")) in known else cell
        for number, cell in enumerate(rows[place])
    ]
    names = [" ".join(cell.lstrip("\0").split()) or f"Unnamed: {number}" for number, cell in enumerate(given)]
    if repeated := [text for text, count in Counter(names).items() if count > 1]:
        raise MargatError(
            f"{name}: two columns are named {repeated[0]!r} in row {sample[ROW][place]}. Rename or remove one."
        )
    # Files joined end to end repeat their header.
    named = [pl.col(column).eq_missing(cell) for column, cell in zip(columns, rows[place], strict=True) if cell]
    cells = cells.filter(~pl.all_horizontal(named[:20]))
    return cells.rename(dict(zip(columns, names, strict=True))), True
