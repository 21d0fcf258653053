"""Reads a table from any supported file or data frame."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError, choices
from margat.tables import limits, plaintext
from margat.tables.delimited import ROW, read_cells
from margat.tables.header import Row, apply_header
from margat.tables.names import find


@dataclass
class Table:
    name: str
    lazy: pl.LazyFrame  # with `ROW`
    has_header: bool = True
    separator: str | None = None
    scratch: Any = None  # the temporary folder that `lazy` reads from
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)  # the rows or columns that are loaded

    @property
    def columns(self) -> list[str]:
        return [column for column in self.frame.columns if column != ROW]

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

    def holding(self, rows: pl.LazyFrame | pl.DataFrame) -> "Table":
        """The same table with these rows loaded."""
        try:
            frame = rows.lazy().collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise _unreadable(self.name, error) from None
        for column in frame.select(pl.col(pl.String)).select(pl.all().str.len_bytes().max()):
            if (column[0] or 0) > limits.FIELD_LENGTH:
                long = frame[column.name].str.len_chars() > limits.FIELD_LENGTH
                if long.any():
                    raise MargatError(
                        f"{self.name}: row {frame[ROW].filter(long)[0]}, column {column.name!r} is longer than "
                        f"the limit of {limits.FIELD_LENGTH:,} characters. Shorten it."
                    )
        return Table(self.name, self.lazy, self.has_header, self.separator, self.scratch, frame)


def _unreadable(name: str, error: BaseException) -> MargatError:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
    return MargatError(f"{name}: can't be read ({cause}). Check the file, or export it again.")


def _plain(item: Any) -> Any:
    return item.tolist() if hasattr(item, "tolist") else list(item) if isinstance(item, set | tuple) else item


def _from_pandas(frame: Any, role: str) -> pl.DataFrame:
    """Column by column, which needs no PyArrow."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    elif role == "nodes" and find(list(map(str, frame.columns)), "id") is None:
        frame = frame.reset_index(names="Unnamed: index")
    columns = []
    for name, values in frame.items():
        if getattr(values.dtype, "tz", None) is not None:
            values = values.dt.tz_convert(None)
        if type(values.dtype).__module__.startswith("numpy") and values.dtype.kind in "biufM":
            array = values.to_numpy()
            columns.append(
                pl.Series(str(name), array.astype("M8[us]") if array.dtype.kind == "M" else array, nan_to_null=True)
            )
            continue
        items = [
            None if missing else _plain(item)
            for item, missing in zip(values.astype(object), values.isna(), strict=True)
        ]
        column = pl.Series(str(name), items, strict=False)
        if column.dtype == pl.Object or column.null_count() > items.count(None):  # of mixed types
            column = pl.Series(str(name), [None if item is None else str(item) for item in items], pl.String)
        columns.append(column)
    return pl.DataFrame(columns)


def _sheet(path: Path, name: str, role: str, notes: list[str]) -> pl.LazyFrame:
    import fastexcel

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(name, path.stat().st_size, sum(entry.file_size for entry in archive.infolist()))
    try:
        book = fastexcel.read_excel(path.read_bytes())
        wanted = find(book.sheet_names, role)
        sheets = (
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
            for sheet in ([wanted] if wanted else book.sheet_names)
        )
        sheet = max(sheets, key=lambda sheet: sheet.height)
        frame = sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise _unreadable(name, error) from None
    if not wanted and len(book.sheet_names) > 1:
        notes.append(f"{name}: read the longest sheet, {sheet.name!r}. To choose another, name it {role!r}.")
    frame.columns = [f"column_{number + 1}" for number in range(frame.width)]
    return frame.lazy().with_row_index(ROW, 1)


def _typed(path: Path, start: bytes) -> pl.LazyFrame | None:
    if start.startswith(b"PAR1"):
        return pl.scan_parquet(path, glob=False)
    if start.startswith(b"ARROW1"):
        return pl.scan_ipc(path, glob=False)
    if start.startswith(b"\xff\xff\xff\xff"):
        return pl.read_ipc_stream(path).lazy()
    return None


def _json_lines(path: Path, name: str) -> pl.DataFrame:
    try:
        return pl.read_ndjson(io.BytesIO(path.read_bytes()), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        pass  # Python's reader also takes the NaN that Python writes, and can name a bad row
    lines = []
    with path.open(encoding="utf-8") as file:
        for row, line in enumerate(file, 1):
            try:
                if line.strip():
                    lines.append(
                        json.dumps(json.loads(line, parse_constant=lambda word: None if word == "NaN" else word))
                    )
            except (ValueError, RecursionError):
                raise MargatError(f"{name}: row {row} is not valid JSON. Put one whole object on each line.") from None
    return pl.read_ndjson(io.StringIO("\n".join(lines)), infer_schema_length=None)


def _json(path: Path, name: str) -> pl.LazyFrame | None:
    start = b"".join(plaintext.head(path, 4096).split())
    if start.startswith(b'[{"'):
        return pl.read_json(io.BytesIO(path.read_bytes()), infer_schema_length=None).lazy()
    return _json_lines(path, name).lazy() if start.startswith(b'{"') else None


def _tidy(frame: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Typed columns, made to follow the same rules as text."""
    schema = frame.collect_schema()
    limits.check_columns(name, len(schema))
    if not schema:
        raise MargatError(f"{name}: the table has no columns.")
    text = [column for column, dtype in schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)]
    frame = frame.with_columns(pl.col(pl.Float32, pl.Float64).fill_nan(None))
    frame = frame.with_columns(pl.selectors.by_name(text).cast(pl.String).str.strip_chars().replace("", None))
    return frame.with_row_index(ROW, 1)


def read_table(
    source: Any, role: str, known: Collection[str], notes: list[str], is_data: Callable[[Row], bool] | None = None
) -> Table:
    """`role` is "nodes" or "edges". The format is told from the content. No row is loaded yet."""
    if not isinstance(source, str | os.PathLike):
        name = f"the {role} table"
        try:
            frame = _from_pandas(source, role) if hasattr(source, "iloc") else source
            frame = frame if isinstance(frame, pl.DataFrame | pl.LazyFrame) else pl.DataFrame(frame)
        except (TypeError, ValueError, AttributeError, pl.exceptions.PolarsError) as error:
            raise MargatError(
                f"{name} must be a path, or a pandas or Polars frame with distinct columns ({error})."
            ) from None
        return Table(name, _tidy(frame.lazy(), name))

    path, name = Path(source).expanduser(), str(source)
    if not path.exists() or path.is_dir():
        raise MargatError(f"{name}: there is no such file. Check the path.")
    scratch = tempfile.TemporaryDirectory(prefix="margat-")
    folder, separator = Path(scratch.name), None
    try:
        if not path.is_file():  # a pipe, which can be read only once
            with (folder / "piped").open("wb") as copy:
                copy.writelines(plaintext.blocks(path))
            path = folder / "piped"
        path = plaintext.unpacked(path, name, folder)
        start = plaintext.head(path, 8)
        if (typed := _typed(path, start)) is not None:
            return Table(name, _tidy(typed, name), scratch=scratch)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            cells = _sheet(path, name, role, notes)
        else:
            path = plaintext.as_utf8(path, name, folder, notes)
            if (typed := _json(path, name)) is not None:
                return Table(name, _tidy(typed, name))
            cells, separator = read_cells(path, name, folder)
        cells, has_header = apply_header(cells, name, known, is_data, notes)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, zipfile.BadZipFile) as error:
        raise _unreadable(name, error) from None
    return Table(name, cells, has_header, separator, scratch)
