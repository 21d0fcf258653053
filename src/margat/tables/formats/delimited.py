"""Reads CSV, TSV and whitespace-separated text.

Polars reads a file in which every line is one whole row. Any other goes through Python's `csv` first, which is
strict about quotes and knows each row's line.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from margat.errors import MargatError
from margat.tables import limits
from margat.tables.formats import plaintext
from margat.tables.formats.formulas import GUARD, unguarded, unguarded_cell
from margat.tables.formats.grid import data_rows, grid_schema, trimmed
from margat.tables.formats.header import SAMPLE_ROWS, Header, IsData, Row, find_header
from margat.tables.formats.lines import ROW, Lines

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # on a tie, those less likely inside a value win
_SAMPLE_CHARACTERS = 1 << 18
_WIDE = 1000  # columns
_MARKS = ("#", "%", "```")  # the last is pasted from Markdown
_REMARK = re.compile(r"[#%]+(\s|$)|```")
_RULE = re.compile(r"[|+: ]*---[-|+: ]*\s*$")  # below the header, in Markdown and in databases' output
_DECLARED = re.compile(r'"?sep=([\t -/:-@|])"?\s*$')  # Excel's first line
_QUOTE_REMEDY = 'Put quotes round the whole value, and write a quote inside it as "".'
_HIDDEN_ROWS = (
    f"has a quote that runs over lines which look like rows. {_QUOTE_REMEDY} If they are one value, a Parquet or "
    "xlsx file leaves no doubt."
)


class _Record(NamedTuple):
    line: int
    cells: list[str]
    text: list[str]  # its lines, as they stand in the file


def _records(file: Iterable[str], separator: str, name: str, *, strict: bool, first_line: int = 1) -> Iterator[_Record]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in file:
            taken.append(line)
            if separator == SPACES:
                if '"' not in line:
                    line = re.sub(r"(?<=\S)\s+#\s.*", "", line).replace("\t", " ")
                line = line.strip() + "\n"
            yield line

    # The limit is the process's, and only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_LENGTH + 1))
    number = first_line
    try:
        # Without tabs, a space may follow the separator before an opening quote.
        for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != "\t", strict=strict):
            yield _Record(number, cells, taken)
            number += len(taken)
            taken = []
    except csv.Error as error:
        if strict and "end of data" in str(error):
            raise MargatError(
                f"{name}: row {number} has a quote that is still open where the file ends. If the file was cut off, "
                f"copy or export it again. If not: {_QUOTE_REMEDY}"
            ) from None
        if strict:
            cause = "a quote that is not closed where its value ends"
            if "field limit" in str(error):
                cause = f"a value beyond the limit of {limits.FIELD_LENGTH:,} characters, or {cause}"
            raise MargatError(f"{name}: row {number} has {cause}. {_QUOTE_REMEDY}") from None


def _sniff(sample: list[str], name: str) -> tuple[str, int]:
    """The separator that gives the most rows the same number of cells, and that number."""
    declared = _DECLARED.match(sample[0]) if sample else None
    sample = [line for line in sample[bool(declared) :] if line.strip()]
    sample = [line for line in sample if not _REMARK.match(line)] or sample
    best_fit, best = 0.3, (",", 1)
    for separator in (declared[1],) if declared else _SEPARATORS:
        counts = [len(record.cells) for record in _records(sample, separator, name, strict=False)]
        split = [count for count in counts if count > 1]
        if not split:
            continue
        agreeing, usual = max((rows, count) for count, rows in Counter(split).items())
        if separator == SPACES:  # spaces occur in values too, so they need a clear case
            fit, width = agreeing / len(counts) - 0.3, usual
        else:  # rows may leave out their last, empty cells, but the first doesn't
            fit, width = (agreeing + len(split)) / 2 / len(counts), max(usual, split[0])
        if fit > best_fit:
            best_fit, best = fit, (separator, width)
    return best


def _is_comment(record: _Record, separator: str, width: int) -> bool:
    """A value may start with #, so a line is a comment only if it doesn't fit the table."""
    text = record.text[0].lstrip(" ")
    if not text.startswith(_MARKS) or len(record.text) > 1:
        return "---" in text and _RULE.match(text) is not None
    if not _REMARK.match(text):
        return len(record.cells) == 1 < width or len(record.cells) > width
    alone = not any(map(str.strip, record.cells[1:]))
    return separator == SPACES or len(record.cells) != width or (alone and width > 1) or text.startswith("```")


def _sample_rows(file: TextIO, separator: str, width: int, name: str) -> list[Row]:
    records = (record for record in _records(file, separator, name, strict=False) if "".join(record.cells).strip())
    rows: list[Row] = []
    for record in islice(records, SAMPLE_ROWS if width < _WIDE else SAMPLE_ROWS // 5):
        text, cells = record.text[0].lstrip(" "), [unguarded_cell(cell.strip()) for cell in record.cells]
        comment = bool(_REMARK.match(text) or _DECLARED.match(text)) or _is_comment(record, separator, width)
        if comment and cells[0] in _MARKS and len(cells) == width + 1:  # as in "# source target"
            del cells[0]
        rows.append(Row(record.line, cells, quoted=text.startswith('"'), comment=comment))
    if separator == SPACES:  # a title has more words than the table has columns
        lengths = Counter(len(row.cells) for row in rows)
        for row in rows:
            if len(row.cells) > width and lengths[len(row.cells)] == 1:
                row.cells = [" ".join(row.cells)]
    return rows


def _is_regular(block: bytes, separator: bytes, width: int) -> bool:
    """Whether each line is empty or a row of `width` cells, with quotes only round cells that don't need them."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
        if b"\r" in block:  # Polars ends no line there
            return False
    block = b"\n%b\n" % block.strip(b"\n")
    doubts = [b"---", *(b"\n" + mark.encode() for mark in _MARKS)]
    if separator == b" ":
        doubts += [b"\t", b"  ", b"\n ", b" #"]
    if any(doubt[-1:] in block and doubt in block for doubt in doubts):  # one byte is much quicker to look for
        return False
    outline = block.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
    if b"\n\n" in outline and b"\n\n" in block:
        return _is_regular(re.sub(rb"\n\n+", b"\n", block), separator, width)
    if quotes := outline.count(b'"'):
        outer = (separator + b'"', b'"' + separator, b'\n"', b'"\n')
        if quotes != sum(map(block.count, outer)):
            return False
        outline = outline.replace(b'""', b"")
    return outline[1:] == (separator * (width - 1) + b"\n") * (outline.count(b"\n") - 1)


def _scan_directly(path: Path, name: str, separator: str, header: Header, start: int) -> pl.LazyFrame | None:
    """The cells from line `start` on, if they leave no room for doubt."""
    width = len(header.names)
    if plaintext.head(path, 2) in (b"x^", b"x\x01", b"x\xda"):  # Polars would take it for zlib data
        return None
    with path.open("rb") as file:
        above = b"".join(islice(file, start - 1))
        # Polars counts lines by their line feeds, and columns on the first line.
        if header.cells_per_row != width or above.count(b"\r") != above.count(b"\r\n") or not file.readline().strip():
            return None
    padding = {b" ", b"\t", b"\v", b"\f", b'"'} - {separator.encode()}
    padded = guarded = False
    for block in plaintext.blocks(path, name, len(above)):
        if not _is_regular(block, separator.encode(), width):
            return None
        padded = padded or not block.isascii() or any(mark in block for mark in padding)
        guarded = guarded or (b"'" in block and GUARD.encode() in block)
    cells = pl.scan_csv(
        path, has_header=False, separator=separator, schema=grid_schema(width), skip_lines=start - 1, glob=False
    )
    cells = trimmed(cells) if padded else cells
    return (unguarded(cells) if guarded else cells).with_row_index(ROW, start)


def _may_hide_rows(record: _Record, separator: str, width: int) -> bool:
    """Whether a value of several lines could as well be whole rows, between two stray quotes."""
    lengths = [len(line.split(None if separator == SPACES else separator)) for line in record.text if line.strip()]
    return 2 * lengths.count(width) > len(lengths)


def _needs_quotes(record: _Record, separator: str) -> bool:
    """Whether a row shows that the file's writer knows how to quote."""
    values = "".join(record.cells)
    return len(record.text) > 1 or separator in values or ('"' in values and '""' in record.text[0])


def _check_not_cut_off(record: _Record, name: str, width: int, short_lengths: Collection[int]) -> None:
    """A short row is whole if its line has an end, or if earlier rows left out as many cells."""
    if not record.text[-1].endswith(("\n", "\r")) and len(record.cells) not in short_lengths:
        raise MargatError(
            f"{name}: the file ends in the middle of row {record.line}, after {len(record.cells)} of its {width} "
            "cells. If it was cut off, copy or export it again. If the row is whole, end it with a line break."
        )


def _checked_rows(
    records: Iterable[_Record], name: str, separator: str, header: Header, lines: Lines, notes: list[str]
) -> Iterator[list[int | str]]:
    """Each row's line, and then one cell for each column."""
    width, quotes_are_meant = len(header.names), False
    doubts: dict[str, int] = {}  # each with the first row that raised it
    short_lengths: set[int] = set()
    for record in records:
        line, cells, text = record
        if len(cells) == width and len(text) == 1 and cells[0][:1].isalnum():  # as nearly all rows are
            quotes_are_meant = quotes_are_meant or ('"' in text[0] and _needs_quotes(record, separator))
            yield [line, *cells]
            continue
        if not "".join(cells).strip():
            lines.skip("blank", line, len(text))
            continue
        if _is_comment(record, separator, width):
            lines.skip("comment", line)
            continue
        # An empty cell too many may be the last column's, pushed on by a separator in a value. No id holds a tab.
        too_many = len(cells) > header.cells_per_row and (separator, width) != ("\t", 2)
        if too_many or "".join(cells[width:]).strip():
            raise MargatError(
                f"{name}: row {line} has {len(cells)} cells, but the table has {width} columns. Put quotes round any "
                f"value that contains {separator!r}, and remove any stray {separator!r} at the row's end."
            )
        if len(cells) < width:
            _check_not_cut_off(record, name, width, short_lengths)
            short_lengths.add(len(cells))
            doubts.setdefault("has too few cells, so its last columns are empty. Check it, and any like it.", line)
        if _REMARK.match(text[0]):
            if header.starts_with_codes:
                raise MargatError(
                    f"{name}: row {line} starts like a comment, but has a row's cells. If it is a comment, remove it. "
                    "If it is data, put quotes round its first value."
                )
            doubts.setdefault("fits the table, so it was read as data. If it is a comment, remove it.", line)
        if len(text) > 1 and _may_hide_rows(record, separator, width):
            doubts.setdefault(_HIDDEN_ROWS, line)
        elif not quotes_are_meant:
            quotes_are_meant = _needs_quotes(record, separator)
        lines.continued += len(text) - 1
        yield [line, *cells[:width], *[""] * (width - len(cells))]
    if _HIDDEN_ROWS in doubts and not quotes_are_meant:
        raise MargatError(f"{name}: row {doubts[_HIDDEN_ROWS]} {_HIDDEN_ROWS}")
    notes += [f"{name}: row {line} {doubt}" for doubt, line in doubts.items()]


def _reason_above(line: str, separator: str) -> str:
    """Why a line above the table is skipped."""
    if not line.replace(separator, "").strip():
        return "blank"
    return "comment" if line.lstrip().startswith(_MARKS) else "title"


def read_delimited(
    path: Path, name: str, scratch: Path, known: Collection[str], is_data: IsData | None, notes: list[str]
) -> tuple[pl.LazyFrame, Header, Lines, str]:
    """The rows, the header, what became of each line, and the separator. `path` holds plain UTF-8."""
    with path.open(encoding="utf-8", newline="") as file:
        sample = file.readlines(_SAMPLE_CHARACTERS) + list(islice(file, 5))
        separator, width = _sniff(sample[: 2 * SAMPLE_ROWS], name)
        file.seek(0)
        rows = _sample_rows(file, separator, width, name)
        header = find_header(rows, width, name, known, is_data, notes, tabs=separator == "\t")

        file.seek(0)
        lines, start = Lines(), header.first_line
        for line in islice(file, start - 1):
            lines.skipped[_reason_above(line, separator)] += 1
        records = _records(file, separator, name, first_line=start, strict=True)
        if header.row is not None:
            lines.header = len(next(records).text)
        cells = _scan_directly(path, name, separator, header, start + lines.header)
        if cells is None:
            with (scratch / "regular").open("w", encoding="utf-8", newline="") as regular:
                csv.writer(regular).writerows(_checked_rows(records, name, separator, header, lines, notes))
            schema = pl.Schema({ROW: pl.UInt32()} | grid_schema(len(header.names)))
            cells = pl.scan_csv(scratch / "regular", has_header=False, schema=schema, raise_if_empty=False, glob=False)
            cells = unguarded(trimmed(cells))
    return data_rows(cells, header, lines), header, lines, separator
