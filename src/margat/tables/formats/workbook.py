"""Reads a sheet of an Excel or OpenDocument workbook."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import fastexcel
import polars as pl

from margat.errors import MargatError
from margat.tables import limits
from margat.tables.formats.grid import data_rows, grid_schema, trimmed
from margat.tables.formats.header import SAMPLE_ROWS, Header, IsData, Row, find_header
from margat.tables.formats.lines import ROW, Lines
from margat.tables.names import find


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text. fastexcel rounds a number to nine decimals there, so numbers are read once more."""
    texts, numbers = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars() for dtype in ("string", "float")
    )
    columns = {}
    for column, text, number in zip(grid_schema(texts.width), texts, numbers, strict=True):
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns[column] = number.cast(pl.String).zip_with(rounded, text)
    return pl.DataFrame(columns)


def _load(path: Path, name: str, role: str, notes: list[str]) -> pl.DataFrame:
    if zipfile.is_zipfile(path):
        limits.check_archive(name, path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        if wanted := find(book.sheet_names, role):
            return _cells(book, wanted)
        heights = {sheet: book.load_sheet(sheet, header_row=None).height for sheet in book.sheet_names}
        longest = max(heights, key=heights.__getitem__)
        if len(heights) > 1:
            notes.append(f"{name}: read the longest sheet, {longest!r}. To choose another, name it {role!r}.")
        return _cells(book, longest)
    except fastexcel.FastExcelError:
        raise MargatError(
            f"{name}: can't be read as a workbook. If it is a zip archive, unpack it; otherwise export it again."
        ) from None


def read_sheet(
    path: Path, name: str, role: str, known: Collection[str], is_data: IsData | None, notes: list[str]
) -> tuple[pl.LazyFrame, Header, Lines]:
    """The rows of the sheet named `role`, or else of the longest; its header; and what became of each row."""
    cells = _load(path, name, role, notes).with_row_index(ROW, 1)
    rows = []
    for line, *values in cells.iter_rows():
        row = Row(line, [(value or "").strip() for value in values])
        if row.filled:
            rows.append(row)
        if len(rows) == SAMPLE_ROWS:
            break
    header = find_header(rows, cells.width - 1, name, known, is_data, notes)
    lines = Lines(header=int(header.row is not None))
    titles = sum(row.line < header.first_line for row in rows)
    lines.skipped += {"title": titles, "blank": header.first_line - 1 - titles}
    body = trimmed(cells.lazy().slice(header.first_line - 1 + lines.header))
    return data_rows(body, header, lines), header, lines
