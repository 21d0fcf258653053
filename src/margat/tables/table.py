"""Reads a table from any supported file or data frame."""

import math
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat._progress import step
from margat.errors import MargatError, choices
from margat.tables import limits
from margat.tables.formats import exports, frames, plaintext
from margat.tables.formats.delimited import read_delimited
from margat.tables.formats.header import IsData
from margat.tables.formats.lines import ROW, Lines
from margat.tables.formats.paths import file_and_sheet, file_of
from margat.tables.formats.plain_values import plain_numbers
from margat.tables.names import find

STANDARD_INPUT = "-"
_FIRST_ROWS = 1000
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Table:
    name: str
    lazy: pl.LazyFrame  # with `ROW`
    has_header: bool = True
    separator: str | None = None
    scratch: Any = None  # the temporary folder that `lazy` reads from
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)  # the rows or columns that are loaded
    lines: Lines = field(default_factory=Lines)
    directed: bool = False  # whether the file says that its edges are
    matrix_rows: int | None = None  # if the edges' ends are a matrix's rows, numbered from 1: how many it has
    unread: list[str] = field(default_factory=list)  # the ignored columns that were never fetched
    is_partial: bool = False  # whether only its first rows are loaded
    # Each column's dates, as `Parser` reads them. They are kept, since several steps ask for them.
    dates: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _values: dict[str, pl.Series] = field(default_factory=dict, init=False, repr=False)
    _plain_numbers: dict[str, np.ndarray | None] = field(default_factory=dict, init=False, repr=False)

    @property
    def columns(self) -> list[str]:
        return [column for column in self.frame.columns if column != ROW]

    @cached_property
    def _cells(self) -> dict[str, pl.Series]:
        return {column.name: column.alias("value") for column in self.frame.get_columns()}

    def cells(self, name: str) -> pl.Series:
        """A loaded column as it was given. It has a neutral name, since Polars would take `^price$` for a pattern."""
        return self._cells[name]

    def values(self, name: str) -> pl.Series:
        """A loaded column, by the rules of a text file."""
        if name not in self._values:
            cells = self.cells(name)
            plain = cells if self.separator else frames.plain_cells(cells)
            is_needless_copy = len(cells) > _FIRST_ROWS and plain is not cells and plain.equals(cells)
            self._values[name] = cells if is_needless_copy else plain
        return self._values[name]

    def plain_numbers(self, name: str) -> np.ndarray | None:
        """A loaded column as floats, if it holds nothing else. It is kept, since several steps ask for it."""
        if name not in self._plain_numbers:
            self._plain_numbers[name] = plain_numbers(self.values(name))
        return self._plain_numbers[name]

    def row(self, index: int) -> int:
        """A loaded row's number, as an editor or spreadsheet shows it."""
        return self.frame[ROW][int(index)]

    def column(self, name: str, option: str) -> str:
        """A column that the user named, or numbered from 1."""
        found = find(self.columns, name)
        if found is None and name.isdecimal() and 1 <= int(name) <= len(self.columns):
            found = self.columns[int(name) - 1]
        if found is None:
            raise MargatError(f"{self.name}: no column is named {name!r} ({option}). {choices(name, self.columns)}")
        return found

    def with_columns(self, columns: Mapping[str, pl.Series]) -> "Table":
        """With these loaded columns added, or in the place of those of their names."""
        return replace(self, frame=pl.DataFrame(self.frame.to_dict() | dict(columns)))

    def only(self, rows: np.ndarray) -> "Table":
        """With the loaded rows at these places, which ascend. What is known of their cells is kept."""
        if len(rows) == self.frame.height:
            return self
        is_a_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1  # as a log's early rows are, and needs no copy
        part = slice(int(rows[0]), int(rows[-1]) + 1) if is_a_run else rows
        table = replace(self, frame=self.frame[part])
        for name, values in self._values.items():
            table._values[name] = table.cells(name) if values is self.cells(name) else values[part]
        for name, numbers in self._plain_numbers.items():
            if numbers is not None:
                table._plain_numbers[name] = numbers[part]
        return table

    def loaded(self, *, at_most: float = math.inf) -> "Table":
        """With all its rows; or, if it has more than that, with the first few."""
        is_partial = self.lines.rows > at_most
        if not is_partial:
            limits.check_rows(self.name, self.lines.rows)
        rows = self.lazy.head(_FIRST_ROWS) if is_partial else self.lazy
        with step(f"Reading {self.name}"):
            return replace(self, is_partial=is_partial).holding(rows)

    def holding(self, rows: pl.LazyFrame | pl.DataFrame) -> "Table":
        """The same table with these rows loaded."""
        try:
            frame = rows.collect() if isinstance(rows, pl.LazyFrame) else rows
        except (pl.exceptions.PolarsError, OSError) as error:
            raise _unreadable(self.name, error) from None
        table = replace(self, frame=frame)
        for column in frame:
            is_large = column.estimated_size() > limits.FIELD_LENGTH and column.dtype == pl.String
            if is_large and (table.cells(column.name).str.len_bytes() > limits.FIELD_LENGTH).any():
                too_long = table.values(column.name).str.len_chars() > limits.FIELD_LENGTH  # which is slower to count
                if too_long.any():
                    raise MargatError(
                        f"{self.name}: row {frame[ROW].filter(too_long)[0]}, column {column.name!r} is longer than "
                        f"the limit of {limits.FIELD_LENGTH:,} characters. Shorten it."
                    )
        return table


def _unreadable(name: str, error: BaseException) -> MargatError:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
    return MargatError(f"{name}: can't be read ({cause}). Check the file, or export it again.")


def _typed(name: str, frame: pl.DataFrame | pl.LazyFrame, lines: Lines | None = None) -> Table:
    lines = lines or Lines()
    lines.rows = frame.height if isinstance(frame, pl.DataFrame) else frame.select(pl.len()).collect().item()
    return Table(name, frames.tidy(frame.lazy(), name), lines=lines)


def _from_frame(source: Any, role: str) -> Table:
    name = f"the {role} table"
    try:
        frame = frames.from_pandas(source, role) if hasattr(source, "iloc") else source
        return _typed(name, frame if isinstance(frame, pl.DataFrame | pl.LazyFrame) else pl.DataFrame(frame))
    except MargatError:
        raise
    except (TypeError, ValueError, AttributeError, pl.exceptions.PolarsError) as error:
        raise MargatError(
            f"{name} must be a path, or a pandas or Polars frame with distinct columns ({error})."
        ) from None


def _part_of_apoc_export(table: Table, role: str) -> Table:
    """Neo4j's APOC writes the nodes and the edges to one file, each in columns of their own."""
    columns = table.lazy.collect_schema().names()
    if not {"_id", "_start", "_end"} <= set(columns):
        return table
    first = columns.index("_start")
    kept = columns[first:] if role == "edges" else columns[:first]
    return replace(
        table,
        lazy=table.lazy.drop_nulls(kept[0] if role == "edges" else "_id").select(
            pl.selectors.by_name(*dict.fromkeys([ROW, *kept]))
        ),
    )


def _regular_file(path: Path, name: str, scratch: Path) -> Path:
    """The file, or a copy of a pipe, which can be read only once."""
    if name != STANDARD_INPUT and path.is_file():
        return path
    with (
        nullcontext(sys.stdin.buffer) if name == STANDARD_INPUT else path.open("rb") as pipe,
        (scratch / "piped").open("wb") as copy,
    ):
        shutil.copyfileobj(pipe, copy)
    return scratch / "piped"


def _from_file(
    name: str,
    role: str,
    scratch: Path,
    known: Collection[str],
    is_data: IsData | None,
    encoding: str | None,
    notes: list[str],
) -> Table:
    file, sheet = file_and_sheet(name)
    path = plaintext.unpacked(_regular_file(file, name, scratch), name, scratch)
    start = plaintext.head(path, exports.START)
    if start.startswith(_WORKBOOK_STARTS):
        from margat.tables.formats.workbook import read_sheet, sheet_cells

        rows, header, lines = read_sheet(sheet_cells(path, name, sheet, role, notes), name, known, is_data, notes)
        return Table(name, rows, header.row is not None, lines=lines)
    if sheet is not None:
        raise MargatError(f"{name}: {file.name} is no workbook, so it has no sheets. Leave out '#{sheet}'.")
    if start.startswith(b"PAR1"):
        return _typed(name, frames.scan_parquet(path))
    if start.startswith(b"ARROW1"):
        return _typed(name, pl.scan_ipc(path, glob=False))
    if start.startswith(b"\xff\xff\xff\xff"):
        return _typed(name, pl.read_ipc_stream(path))
    if exports.is_graphml(start):
        frame, directed = exports.read_graphml(path, name, role)
        return replace(_typed(name, frame), directed=directed)
    exports.refuse_unreadable(start, name)

    path = plaintext.as_utf8(path, name, scratch, encoding, notes)
    start = plaintext.head(path, exports.START)
    if exports.is_matrix_market(start):
        frame, matrix_rows = exports.read_matrix_market(path, name, role)
        return replace(_typed(name, frame), matrix_rows=matrix_rows)
    if re.match(rb'\s*\[\s*\{\s*"', start):
        return _typed(name, frames.read_json_list(path, name))
    if re.match(rb'\s*\{\s*"', start):
        lines = Lines()
        return _typed(name, frames.read_json_lines(path, name, lines), lines)
    rows, header, lines, separator = read_delimited(path, name, scratch, known, is_data, notes)
    return _part_of_apoc_export(Table(name, rows, header.row is not None, separator, lines=lines), role)


def read_table(
    source: Any,
    role: str,
    known: Collection[str],
    notes: list[str],
    is_data: IsData | None = None,
    *,
    encoding: str | None = None,
) -> Table:
    """Open a path or a data frame. The format is told from the content, and no row is loaded yet.

    `role` is the table's name, such as "nodes", and picks it from a file that holds several. `known` holds the
    keys of names that mark a header, and `is_data` may vouch for a row that is none.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_frame(source, role)
    path, name = file_of(source), str(source)
    if name != STANDARD_INPUT and not path.exists():
        raise MargatError(f"{name}: there is no such file. Check the path.")
    scratch = tempfile.TemporaryDirectory(prefix="margat-")
    try:
        if path.is_dir():
            return _typed(name, frames.scan_parts(path, name))
        table = _from_file(name, role, Path(scratch.name), known, is_data, encoding, notes)
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        UnicodeError,
        zipfile.BadZipFile,
    ) as error:
        raise _unreadable(name, error) from None
    notes += table.lines.notes(name)
    return replace(table, scratch=scratch)
