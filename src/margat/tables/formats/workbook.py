"""Reads a sheet of an Excel or OpenDocument workbook."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import fastexcel
import polars as pl

from margat.errors import MargatError, choices
from margat.tables import limits
from margat.tables.formats.formulas import unguarded
from margat.tables.formats.grid import data_rows, grid_schema, trimmed
from margat.tables.formats.header import SAMPLE_ROWS, Header, IsData, Row, find_header
from margat.tables.formats.lines import ROW, Lines
from margat.tables.names import find

_COVER_LINES = 30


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


def _holds_data(cells: pl.DataFrame) -> bool:
    """Not if it is empty, or a cover: one row, or a few lines of prose in one column."""
    columns = [column.drop_nulls() for column in cells if column.count()]
    if len(columns) == 1 and len(columns[0]) <= _COVER_LINES and columns[0].str.contains(" ").any():
        return False
    return any(len(column) > 1 for column in columns)


def _only_sheet_of_data(book: fastexcel.ExcelReader, name: str) -> str:
    sheets = [book.load_sheet(sheet, header_row=None, dtypes="string") for sheet in book.sheet_names]
    shown = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.height]
    candidates = [sheet for sheet in shown if _holds_data(sheet.to_polars())] or shown or sheets[:1]
    if len(candidates) > 1:
        listed = ", ".join(repr(sheet.name) for sheet in candidates)
        raise MargatError(
            f"{name}: has several sheets of data: {listed}. Name one after the path, as in "
            f"'{name}#{candidates[0].name}'."
        )
    return candidates[0].name


def sheet_cells(path: Path, name: str, sheet: str | None, role: str, notes: list[str]) -> pl.DataFrame:
    """Of the `sheet` that the user named; or else of the one named `role`, or of the only one that holds data."""
    if zipfile.is_zipfile(path):
        limits.check_archive(name, path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        if found := find(book.sheet_names, role if sheet is None else sheet):
            return _cells(book, found)
        if sheet is not None:
            raise MargatError(f"{name}: the workbook has no sheet {sheet!r}. {choices(sheet, book.sheet_names)}")
        if len(book.sheet_names) == 1:
            return _cells(book, book.sheet_names[0])
        found = _only_sheet_of_data(book, name)
        notes.append(f"{name}: read the sheet {found!r}, as no other shows a table. '{name}#SHEET' names another.")
        return _cells(book, found)
    except fastexcel.FastExcelError:
        raise MargatError(
            f"{name}: can't be read as a workbook. If it is a zip archive, unpack it; otherwise export it again."
        ) from None


def read_sheet(
    cells: pl.DataFrame, name: str, known: Collection[str], is_data: IsData | None, notes: list[str]
) -> tuple[pl.LazyFrame, Header, Lines]:
    """The rows among a sheet's cells, their header, and what became of each row."""
    cells = unguarded(cells.lazy()).with_row_index(ROW, 1).collect()  # it may be a CSV of ours, saved as a workbook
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
