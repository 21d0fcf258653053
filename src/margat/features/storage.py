"""How the user's tables held their cells in training. A query is written for tables that hold them alike."""

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from margat.database import Database
from margat.errors import MargatError
from margat.features.columns import folded
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.stamps import stamp_unit
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.formats.plain_values import plain_numbers
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.schemas.spans import is_duration
from margat.tables.table import Table

_SAMPLE = 2000  # filled cells
_IRREGULAR = r"[^ -~]|  |\.0+$"  # text that takes more than SQL's `lower` to fold
_MOST_SPELLINGS = 1000  # of one column


class StoredTime(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: clock.Kind
    # "date": typed, or as text. "packed": as the number 20240131. "other": as a number that a query can't read.
    written: Literal["date", "count", "s", "ms", "us", "ns", "packed", "other"]
    unit: str | None  # that it is read in, before it meets another column's
    whole_days: bool = False  # whether midnight stands for a date with no time of day
    in_utc: bool = False  # of times with a zone: whether that is UTC


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["number", "whole float", "boolean", "temporal", "text"] = "number"
    time: StoredTime | None = None  # if it is read as one
    spellings: dict[str, list[str]] = {}  # by category: the irregular ways in which it was written


Storage = dict[str, dict[str, Stored]]  # by table and column, but for the plain numbers


def _sample(cells: pl.Series) -> pl.Series:
    filled = cells.drop_nulls()
    return filled.gather_every(1 + len(filled) // _SAMPLE)


def _type(sample: pl.Series) -> Literal["number", "whole float", "boolean", "temporal", "text"]:
    if sample.dtype == pl.Boolean:
        return "boolean"
    if sample.dtype.is_temporal():
        return "temporal"
    if (numbers := plain_numbers(sample)) is None:
        return "text"
    has_points = sample.dtype.is_float() or (sample.dtype == pl.String and sample.str.ends_with(".0").any())
    return (
        "whole float" if has_points and not (np.isfinite(numbers) & (numbers != np.round(numbers))).any() else "number"
    )


def _written(numbers: np.ndarray | None, moments: clock.Moments) -> str:
    if numbers is None or moments.kind == "count":
        return "count" if moments.is_number else "date"
    if moments.kind == "unix":
        units = {stamp_unit(np.array([end])) for end in (np.nanmin(numbers), np.nanmax(numbers))}
        return (units.pop() if len(units) == 1 else None) or "other"
    packed = as_text(pl.Series(numbers)).str.to_date("%Y%m%d", strict=False).cast(pl.Float64).to_numpy()
    return "packed" if np.array_equal(packed, moments.at) else "other"


def _time(sample: pl.Series, form: ColumnFormat | None, zone: str) -> StoredTime | None:
    if sample.dtype == pl.String:
        sample = sample.filter(sample.str.contains(r"\d"))
    if sample.is_empty():
        return None
    frame = pl.DataFrame({"time": sample}).with_row_index(ROW, 1)
    parser = Parser(Table("", frame.lazy(), frame=frame))
    try:
        moments = clock.read_moments(parser, "time", form or clock.time_format(parser, "time", None), zone=zone)
    except MargatError:  # the few cells of a sample may leave the order of day and month open
        return None
    has_days = moments.kind == "day" or bool((moments.known > moments.at).any())
    return StoredTime.model_validate(
        {
            "kind": moments.kind,
            "written": _written(parser.table.plain_numbers("time"), moments),
            "unit": moments.unit,
            "whole_days": has_days,
            "in_utc": moments.kind == "zoned" and not np.nan_to_num(parser.dates("time").offsets).any(),
        }
    )


def _spellings(cells: pl.Series, categories: Collection[str]) -> dict[str, list[str]]:
    if cells.dtype.is_numeric() or not categories:
        return {}
    texts = as_text(cells.unique().drop_nulls())
    texts, found = texts.filter(texts.str.contains(_IRREGULAR)).sort(), dict[str, list[str]]()
    pairs = [(text, value) for text, value in zip(texts, folded(texts), strict=True) if text != value]
    for text, value in [pair for pair in pairs if pair[1] in categories][:_MOST_SPELLINGS]:
        found.setdefault(value, []).append(text)
    return found


def _time_columns(schema: Schema) -> Iterator[tuple[str, str, ColumnFormat | None]]:
    """Each with its table, and its format if the schema has that. A later entry overrules an earlier one."""
    for name, roles in schema.tables.items():
        yield from ((name, when, None) for when in roles.known_at.values() if not is_duration(when))
        formats = roles.formats | roles.columns | schema.asked_formats(name)
        yield from ((roles.late_of or name, column, form) for column, form in formats.items() if form.type == "date")
    for name in schema.given_tables:
        if (roles := schema.tables[name]).time:
            link, _, column = roles.time.partition(".")
            is_linked = link in roles.links and roles.time not in roles.columns
            yield (roles.links[link], column, roles.time_format) if is_linked else (name, roles.time, roles.time_format)


def _holds_plain_numbers(table: Table, column: str, roles: TableSchema) -> bool:
    """Whether it is a feature of plain numbers. That is quick to tell, which a very wide table needs."""
    is_number = column in roles.columns and roles.columns[column].type in ("number", "boolean")
    return is_number and table.cells(column).dtype != pl.Boolean and table.plain_numbers(column) is not None


def storage_of(database: Database, classes: Collection[str]) -> Storage | None:
    """`classes` are those of the label. None for a graph that has no tables."""
    tables, encoder = database.tables, database.encoder
    if tables is None or encoder is None:
        return None
    schema, categories = tables.schema, dict[tuple[str, str], set[str]]()
    for name, columns in encoder.columns.items():
        for column in (each for each in columns if each["type"] == "category"):
            categories.setdefault((schema.tables[name].late_of or name, column["name"]), set()).update(column["values"])
    for label in schema.tables[schema.main].label:
        categories[schema.main, label] = set(folded(pl.Series(list(classes), dtype=pl.String)))
    given = {name: tables.whole[name] for name in schema.given_tables}
    given |= {name: tables.tables[name] for name, roles in schema.tables.items() if roles.values}
    times = {
        (name, find(given[name].columns, each)): form for name, each, form in _time_columns(schema) if name in given
    }
    storage: Storage = {}
    for name, table in given.items():
        roles, storage[name] = schema.tables[name], {}
        named = {find(table.columns, each) for each in roles.named_columns}
        for column in (each for each in table.frame.columns if each != ROW):
            if column not in named and (name, column) not in times and _holds_plain_numbers(table, column, roles):
                continue
            sample, is_time = _sample(table.values(column)), (name, column) in times
            stored = Stored(
                type=_type(sample),
                time=_time(sample, times[name, column], schema.zone) if is_time else None,
                spellings=_spellings(table.values(column), categories.get((name, column), ())),
            )
            if stored != Stored() or column in roles.label:  # which may have come from another table
                storage[name][column] = stored
    return storage
