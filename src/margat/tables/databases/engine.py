"""What is asked of any database: its tables and keys, and rows, all from one read-only snapshot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from margat.tables.columns.parsing import bytes_as_text

_LONGEST_KEY = 64  # bytes


class ForeignKey(NamedTuple):
    table: str
    columns: list[str]
    target: str
    referred: list[str]  # empty for the primary key


@dataclass
class Catalogue:
    """A table outside the default schema is named `SCHEMA.NAME`."""

    places: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the parts of each name
    columns: dict[str, list[str]] = field(default_factory=dict)
    primary: dict[str, list[str]] = field(default_factory=dict)
    foreign: list[ForeignKey] = field(default_factory=list)
    unasked: set[str] = field(default_factory=set)  # views and partitions, which are read only if they are named
    default_schema: str = ""

    def name(self, schema: str | None, table: str) -> str:
        return table if schema in (None, self.default_schema) else f"{schema}.{table}"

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
    is_time: bool = False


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

    def ignores_case(self, source: str, column: str) -> bool:
        """Whether it takes two keys in this column to be equal if they differ in case."""
        return False

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'


def _from_decimals(text: pl.Series) -> pl.Series:
    """Whole numbers may be keys, and so keep every digit."""
    text = text.cast(pl.String)
    text = text.set(text.is_in(["NaN", "Infinity", "-Infinity"]), None)
    if not text.head(100).str.contains(r"^-?\d+(\.0*)?$").all() or not text.str.contains(r"^-?\d+(\.0*)?$").all():
        return text.cast(pl.Float64)
    whole = text.str.replace(r"\.0*$", "")
    numbers = whole.cast(pl.Int64, strict=False)
    return numbers if numbers.null_count() == whole.null_count() else whole


def tidied(values: pl.Series, column: Column) -> pl.Series:
    """In the same types from any engine. What has no value is empty."""
    if column.is_decimal or values.dtype.is_decimal():
        return _from_decimals(values)
    if values.dtype.is_float():
        return values.set(~values.is_finite().fill_null(True), None)
    if values.dtype == pl.Binary and not (values.bin.size() > _LONGEST_KEY).any():
        return bytes_as_text(values)
    return values
