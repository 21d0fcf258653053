"""Writes a table in the format that its extension names. Text never becomes a formula."""

import gzip
import io
import tempfile
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from margat import _files
from margat.errors import MargatError, warn
from margat.tables.formats.formulas import GUARD, needs_guard

FORMATS = (".csv", ".tsv", ".csv.gz", ".parquet", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_TEXT_ROWS = 1 << 18


def check_destination(path: Path, formats: tuple[str, ...] = FORMATS) -> str:
    """The file's format. Call this before any long work."""
    suffix = next((suffix for suffix in formats if path.name.lower().endswith(suffix)), None)
    if suffix is None or path.is_dir():
        raise MargatError(f"{path}: name a file that ends in {', '.join(formats)}.")
    _files.check_writable(path)
    return suffix


def _guarded(text: pl.Series) -> pl.Series:
    risky = needs_guard(text)
    if not risky.any():
        return text
    warn(
        f"Some text would be a formula in a spreadsheet, so it has {GUARD} in front, which margat takes off again when "
        "it reads the file. Parquet and xlsx keep the text as it is."
    )
    return (GUARD + text).zip_with(risky, text).alias(text.name)


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    nested = [column for column in frame if column.dtype.is_nested() or column.dtype == pl.Binary]
    texts = [
        pl.Series(column.name, [None if item is None else str(item) for item in column.to_list()], pl.String)
        for column in nested
    ]
    return frame.with_columns(texts).with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))


def _fits_a_sheet(frame: pl.DataFrame) -> bool:
    long = any((column.str.len_chars() > _CELL_LENGTH).any() for column in frame.select(pl.col(pl.String)))
    return frame.height <= _SHEET_ROWS and frame.width <= _SHEET_COLUMNS and not long


def _workbook(frames: Iterable[pl.DataFrame], path: Path) -> bytes:
    import xlsxwriter

    for frame in accumulate(map(_flat, frames), pl.DataFrame.vstack):
        if not _fits_a_sheet(frame):
            raise MargatError(
                f"{path}: the table, or one of its cells, is too large for a sheet. Write .csv or .parquet."
            )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for number, column in enumerate(frame):
            sheet.write_string(0, number, column.name)
            numeric = column.dtype.is_float() or (
                column.dtype.is_integer() and not (column.cast(pl.Float64).abs() >= 1e15).any()
            )
            put = sheet.write_number if numeric else sheet.write_string
            for row, value in enumerate(column if numeric else column.cast(pl.String), 1):
                if value is not None:
                    put(row, number, value)
        sheet.freeze_panes(1, 0)
    return content.getvalue()


def write_parquet(frame: pl.DataFrame | pl.LazyFrame, file: Path | IO[bytes], **options: Any) -> None:
    try:
        (frame.write_parquet if isinstance(frame, pl.DataFrame) else frame.sink_parquet)(file, **options)
    except pl.exceptions.ComputeError as error:  # how Polars reports a failed write
        raise OSError(str(error)) from error


def _write_parquet_chunks(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars can't append to a file, so several chunks go through files of their own."""
    leading = list(islice(frames, 2))
    if len(leading) == 1:
        return write_parquet(leading[0], file)
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, frame in enumerate(chain(leading, frames)):
            parts.append(Path(folder, str(number)))
            write_parquet(frame, parts[-1], compression="lz4", statistics=False)
        write_parquet(pl.scan_parquet(parts, glob=False), file)


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes] | gzip.GzipFile, separator: str) -> None:
    for number, frame in enumerate(map(_flat, frames)):
        frame = frame.with_columns(map(_guarded, frame.select(pl.col(pl.String))))
        frame.columns = _guarded(pl.Series(frame.columns)).to_list()
        for start in range(0, max(1, frame.height), _TEXT_ROWS):
            text = frame.slice(start, _TEXT_ROWS).write_csv(separator=separator, include_header=not (number or start))
            file.write(text.encode())


def write_chunks(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """One table, of which only a chunk need be in memory at a time. There must be at least one."""
    suffix = check_destination(path)
    with _files.atomic(path) as draft, draft.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet_chunks(iter(frames), file)
        elif suffix == ".xlsx":
            file.write(_workbook(frames, path))
        elif suffix == ".csv.gz":
            with gzip.GzipFile("", "wb", 6, file) as compressed:
                _write_text(frames, compressed, ",")
        else:
            _write_text(frames, file, "\t" if suffix == ".tsv" else ",")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    write_chunks([frame], path)
