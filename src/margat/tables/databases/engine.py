"""What is asked of any database: its tables and keys, and rows, all from one read-only snapshot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from margat.tables.columns.parsing import bytes_as_text

_LONGEST_KEY = 64  # bytes
_MOST_DIGITS = 38  # of a decimal in Polars

TimeKind = Literal["date", "local", "zoned"]


class InUseError(Exception):
    """Another program holds the database. The message says what to do."""


class ForeignKey(NamedTuple):
    table: str
    columns: list[str]
    target: str
    referred: list[str]  # empty for the primary key


@dataclass
class Catalogue:
    """A table outside the default schema is named `SCHEMA.NAME`."""

    places: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the parts of each name
    columns: dict[str, list[str]] = field(default_factory=dict)  # those that the user may read
    denied: dict[str, list[str]] = field(default_factory=dict)  # the others, where the database names them
    primary: dict[str, list[str]] = field(default_factory=dict)
    foreign: list[ForeignKey] = field(default_factory=list)
    unasked: set[str] = field(default_factory=set)  # views and partitions, which are read only if they are named
    default_schema: str = ""

    def name(self, schema: str | None, table: str) -> str:
        return table if schema in (None, self.default_schema) else f"{schema}.{table}"

    def readable_primary(self, name: str) -> list[str]:
        """Empty if the table has no primary key, or the user may not read all of it."""
        primary = self.primary.get(name, [])
        return primary if set(primary) <= set(self.columns[name]) else []

    def add(self, schema: str | None, table: str, columns: list[str], *, unasked: bool = False) -> str:
        name = self.name(schema, table)
        self.places[name], self.columns[name] = (schema, table) if schema else (table,), columns
        if unasked:
            self.unasked.add(name)
        return name


class Column(NamedTuple):
    name: str
    expression: str  # that selects it in a type which Polars has
    is_decimal: bool = False  # and so comes as text
    time: TimeKind | None = None
    is_duration: bool = False  # and so comes as seconds


class Engine(ABC):
    @abstractmethod
    def catalogue(self, schemas: list[str]) -> Catalogue:
        """`schemas` may name some beside the default."""

    @abstractmethod
    def describe(self, source: str) -> list[Column]:
        """`source` is what follows FROM."""

    @abstractmethod
    def rows(self, statement: str) -> pl.DataFrame: ...

    @abstractmethod
    def close(self) -> None: ...

    def use_zone(self, wanted: str | None) -> str | None:
        """The zone in which times come from now on: by default the database's own. None if it has no zones."""
        return None

    def as_local_time(self, expression: str) -> str:
        """That selects a time with a zone as the clock on the wall shows it."""
        return f"CAST({expression} AS TIMESTAMP)"

    def ignores_case(self, source: str, column: str) -> bool:
        """Whether it takes two keys in this column to be equal if they differ in case."""
        return False

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'


def _from_decimals(cells: pl.Series) -> pl.Series:
    """With every digit, so that sums are exact. Whole numbers, which may be keys, are integers where they fit."""
    text = cells.cast(pl.String)
    text = text.set(text.is_in(["NaN", "Infinity", "-Infinity", "inf", "-inf"]), None)
    floats = text.cast(pl.Float64, strict=False)
    if floats.null_count() > text.null_count():  # SQLite lets any column hold words
        return text
    if text.str.contains("e", literal=True).any():  # and its decimals are floats, which may have an exponent
        return floats
    parts = text.str.split_exact(".", 1).struct.unnest()
    whole, fraction = parts["field_0"].alias(cells.name), parts["field_1"]
    room, needed = _MOST_DIGITS - _longest(whole.str.strip_prefix("-")), _longest(fraction.str.strip_chars_end("0"))
    if not needed and (integers := whole.cast(pl.Int64, strict=False)).null_count() == text.null_count():
        return integers
    if needed <= room:
        return text.cast(pl.Decimal(_MOST_DIGITS, min(room, _longest(fraction)) if needed else 0))
    return floats if needed else whole


def _longest(texts: pl.Series) -> int:
    return texts.str.len_bytes().max() or 0  # type: ignore[return-value]


def tidied(values: pl.Series, column: Column) -> pl.Series:
    """In the same types from any engine. What has no value is empty."""
    if column.is_decimal or values.dtype.is_decimal():
        return _from_decimals(values)
    if column.is_duration:
        return (values.cast(pl.Float64) * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    if values.dtype.is_float():
        return values.set(~values.is_finite().fill_null(True), None)
    if values.dtype == pl.Binary and not (values.bin.size() > _LONGEST_KEY).any():
        return bytes_as_text(values)
    return values
