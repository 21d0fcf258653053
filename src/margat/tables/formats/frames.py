"""Reads tables whose columns have types of their own: data frames, Parquet, Arrow and JSON."""

import json
import math
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from margat.errors import MargatError
from margat.tables import limits
from margat.tables.formats.lines import ROW, Lines
from margat.tables.formats.plain_values import may_match
from margat.tables.names import find

_UNTIDY = re.compile(r"^$|^\s|\s$")

# Without this, Polars panics at a zone such as +05:30. `tidy` writes such times as text, which keeps it.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def _plain(item: Any) -> Any:
    if isinstance(item, datetime) and item.utcoffset():  # Polars would drop the offset
        return item.isoformat()
    if hasattr(item, "tolist"):
        return item.tolist()
    return list(item) if isinstance(item, set | tuple) else item


def column_of(name: str, items: list[Any]) -> pl.Series:
    """Python's values as a column. Values of different types become text, so that none is lost or rounded."""
    items = [_plain(item) for item in items]
    kinds = {type(item) for item in items if item is not None}
    if list in kinds:  # a lone value among lists is a list of one
        items = [item if item is None or isinstance(item, list) else [item] for item in items]
    if len(kinds) < 2 or list in kinds:
        column = pl.Series(name, items, strict=False)
        if column.dtype != pl.Object and column.null_count() == sum(item is None for item in items):
            return column
    return pl.Series(name, [None if item is None else str(item) for item in items], pl.String)


def from_records(records: list[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame([column_of(str(name), [record.get(name) for record in records]) for name in names])


def from_pandas(frame: Any, role: str) -> pl.DataFrame:
    """Column by column, since `pl.from_pandas` needs PyArrow and refuses columns of mixed types."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    elif role == "nodes" and find(list(map(str, frame.columns)), "id") is None:
        frame = frame.reset_index(names="Unnamed: index")
    columns = []
    for name, values in frame.items():
        zone = getattr(values.dtype, "tz", None)
        zone_name = getattr(zone, "key", None) or getattr(zone, "zone", None) or ("UTC" if zone is UTC else None)
        if zone_name is not None:
            utc = pl.Series(str(name), values.dt.tz_convert(None).dt.as_unit("us").to_numpy()).dt.replace_time_zone(
                "UTC"
            )
            columns.append(utc.dt.convert_time_zone(zone_name))
        elif type(values.dtype).__module__.startswith("numpy") and values.dtype.kind in "biufMm":
            if values.dtype.kind in "Mm":  # Polars has no unit of seconds
                values = values.dt.as_unit("us")
            columns.append(pl.Series(str(name), values.to_numpy(), nan_to_null=True))
        else:
            columns.append(column_of(str(name), values.astype(object).where(values.notna(), None).tolist()))
    return pl.DataFrame(columns)


def _natural_order(path: Path) -> str:
    """Puts part.2 before part.10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def scan_parquet(path: Path) -> pl.LazyFrame:
    frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    if any(isinstance(kind, pl.Decimal) and (kind.precision or 0) > 38 for kind in frame.collect_schema().values()):
        import pyarrow as pa
        from pyarrow import parquet

        table = parquet.ParquetFile(path).read()  # Polars has no decimal of 256 bits
        fields = [each.with_type(pa.string()) if pa.types.is_decimal256(each.type) else each for each in table.schema]
        return pl.DataFrame(table.cast(pa.schema(fields))).lazy()
    return frame


def _with_partitions(part: Path, folder: Path) -> pl.LazyFrame:
    """Their values stay text, as in a CSV file, so that `branch=007` keeps its zeros."""
    frame, pairs = (
        scan_parquet(part),
        (each.partition("=") for each in part.parent.relative_to(folder).parts if "=" in each),
    )
    values = {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, _, value in pairs
    }
    own = frame.collect_schema().names()
    return frame.with_columns(pl.lit(value, pl.String).alias(name) for name, value in values.items() if name not in own)


def scan_parts(folder: Path, name: str) -> pl.LazyFrame:
    """A folder of Parquet files, as Spark, Dask and PyArrow write one, with any partitions' columns."""
    if (folder / "_delta_log").exists():
        raise MargatError(f"{name}: is a Delta Lake table, whose files include deleted rows. Export it as Parquet.")
    parts = []
    for path in sorted(folder.rglob("*"), key=_natural_order):
        bookkeeping = any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
        if path.is_file() and not bookkeeping and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(4) != b"PAR1":
                    raise MargatError(
                        f"{name}: is a folder, and its {path.name} is not Parquet. Name one file, or a folder of "
                        "Parquet parts."
                    )
            parts.append(path)
    if not parts:
        raise MargatError(f"{name}: the folder holds no Parquet parts. Name the table's file.")
    frames = [_with_partitions(part, folder) for part in parts]
    names = [set(frame.collect_schema().names()) for frame in frames]
    if odd := [(part, own ^ names[0]) for part, own in zip(parts, names, strict=True) if own != names[0]]:
        raise MargatError(
            f"{name}: only one of {parts[0].name} and {odd[0][0].name} has a column {min(odd[0][1])!r}. Give all "
            f"parts the same."
        )
    return pl.concat(frames, how="diagonal_relaxed")


def _json_rows(text: str, name: str, row: int) -> list[dict[str, Any]]:
    """The objects in a list that starts in line `row`. Unlike Polars, Python takes NaN and mixed types."""
    try:
        records = json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))
    except (ValueError, RecursionError) as error:
        row, records = row + getattr(error, "lineno", 1) - 1, [None]
    if not all(isinstance(record, dict) for record in records):
        raise MargatError(f"{name}: row {row} is not valid JSON for a table. Put one whole object on each line.")
    return records


def read_json_list(path: Path, name: str) -> pl.DataFrame:
    return from_records(_json_rows(path.read_text("utf-8"), name, 1))


def read_json_lines(path: Path, name: str, lines: Lines) -> pl.DataFrame:
    """The rows, with `ROW`. Blank lines are counted in `lines`."""
    numbers = []
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                lines.skip("blank", number)
            else:
                numbers.append(number)
        try:
            frame = pl.read_ndjson(path.read_bytes(), infer_schema_length=None)
        except pl.exceptions.PolarsError:
            file.seek(0)
            records = []
            for number, line in enumerate(file, 1):
                records += _json_rows(f"[{line.strip()}]", name, number)
            frame = from_records(records)
    if frame.height != len(numbers):
        raise MargatError(f"{name}: has {frame.height:,} JSON objects on {len(numbers):,} lines. Put one on each line.")
    return frame.insert_column(0, pl.Series(ROW, numbers, pl.UInt32))


def _with_offset(name: str, zone: str) -> pl.Expr:
    ahead = datetime.strptime(zone, "%z").utcoffset()
    utc = pl.selectors.by_name(name).dt.convert_time_zone("UTC")
    return (utc + ahead).dt.strftime(f"%Y-%m-%dT%H:%M:%S%.f{zone}")


def tidy(frame: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Typed columns beside `ROW`, with every kind of text as plain text. No cell changes its value."""
    schema = frame.collect_schema()
    columns = schema.names()
    if ROW not in columns:
        frame = frame.with_row_index(ROW, 1)
    limits.check_columns(name, len(columns))
    if not set(columns) - {ROW}:
        raise MargatError(f"{name}: the table has no columns.")
    text = pl.selectors.by_dtype(pl.String, pl.Null) | pl.selectors.categorical() | pl.selectors.enum()
    zones = {name: str(getattr(kind, "time_zone", "")) for name, kind in schema.items()}
    offsets = [_with_offset(name, zone) for name, zone in zones.items() if zone.startswith(("+", "-"))]
    return frame.with_columns(*offsets, text.cast(pl.String))


def plain_cells(column: pl.Series) -> pl.Series:
    """By the rules of a text file: text has no spaces at its ends, and NaN and empty text are missing."""
    if column.dtype == pl.String:
        return column.str.strip_chars().replace("", None) if may_match(column, _UNTIDY) else column
    return column.fill_nan(None) if column.dtype.is_float() and math.isnan(column.sum()) else column
