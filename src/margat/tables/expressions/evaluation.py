"""DuckDB works out checked expressions. It sees their cells alone, and can reach no file."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.expressions import sql
from margat.tables.expressions.cells import uuids_of
from margat.tables.expressions.uses import Use, use_of

NOW = "now"  # the column that stands for `now()`
_IDLE_ZEROS = r"\.0+$| 00:00:00$|(\.\d*[1-9])0+$"
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,  # so that floats are added in the same order every time
}


@functools.cache
def _database() -> Any:
    import duckdb  # only now, since predicting a plain count needs none

    return duckdb.connect(config=_SETTINGS)


@contextmanager
def selected(query: exp.Select, frames: Mapping[str, pl.DataFrame], zone: str) -> Iterator[Any]:
    """The query's rows, from the frames of these names. A time with no zone is read on the wall clock of `zone`."""
    import duckdb

    try:
        with _database().cursor() as cursor:
            cursor.execute("SET TimeZone = ?", ["GMT" + zone if zone[0] in "+-" else zone])  # UTC+05:30 loses its 30
            for name, frame in frames.items():
                cursor.register(name, frame.to_arrow())
            yield cursor.sql(sql.text_of(query))
    except duckdb.Error as error:
        raise sql.ExpressionError(str(error).partition("\n")[0].partition(": ")[2].partition(". ")[0]) from None


def first_type(rows: Any) -> exp.DataType:
    """Of the first column that was `selected`."""
    return exp.DataType.build(str(rows.types[0]).strip('"'), "duckdb", udt=True)


def is_number(kind: exp.DataType) -> bool:
    return kind.is_type("null", *kind.NUMERIC_TYPES)


def is_text(kind: exp.DataType) -> bool:
    return kind.is_type("enum", "uuid", *kind.TEXT_TYPES)


def plainly_spelled(text: pl.Series, kind: exp.DataType) -> pl.Series:
    """Values of this type that were cast to text. 2.50 must be 2.5, whatever type new rows give it."""
    return text if is_text(kind) else text.str.replace(_IDLE_ZEROS, "$1")


def unworkable(part: exp.Expr, error: Exception) -> sql.ExpressionError:
    return sql.ExpressionError(f"has {sql.shown(part)}, which can't be worked out ({error})")


def _operands(part: exp.Expr) -> Iterator[exp.Expr]:
    """The largest expressions within this one that have a value of their own."""
    for each in part.iter_expressions():
        if isinstance(each, exp.If):
            yield from _operands(each)
        elif not isinstance(each, sql.NAMES):
            yield each


def for_duckdb(part: exp.Expr, stand_in: Callable[[Any], exp.Expr]) -> exp.Expr:
    """A copy in which a division by zero is empty, and a test is 1 or 0 where a number is needed.

    `stand_in` gives what takes the place of each column and each aggregate.
    """
    result = exp.paren(part)
    pairs = zip(part.walk(prune=sql.is_aggregate), result.this.walk(prune=sql.is_aggregate), strict=True)
    for given, node in reversed(list(pairs)):
        if isinstance(given, exp.Column) or sql.is_aggregate(given):
            node.replace(stand_in(given))
        elif sql.is_now(given):
            node.replace(exp.cast(exp.column(NOW), "date") if isinstance(given, exp.CurrentDate) else exp.column(NOW))
        elif isinstance(given, exp.Div):
            node.set("expression", exp.Nullif(this=node.expression, expression=exp.convert(0)))
        elif isinstance(given, sql.TESTS) and use_of(given).needs_number:
            node.replace(exp.cast(node, "integer"))
        elif isinstance(given, exp.Not):  # `a is not null` is written back as `not a is null`
            node.replace(exp.paren(node))
    return result


class Evaluator(ABC):
    """Over the rows of one table. `cells` gains a column for each that an expression names."""

    def __init__(self, rows: int, zone: str) -> None:
        self.zone = zone
        self.cells = pl.DataFrame({"row": pl.int_range(rows, eager=True)})
        self._stand_ins: dict[str, exp.Expr] = {}  # by column and use

    @abstractmethod
    def _read(self, column: exp.Column, use: Use) -> exp.Expr:
        """Its cells, once they are `added`."""

    def added(self, cells: pl.Series, use: Use | None = None) -> exp.Expr:
        """What names them, now that DuckDB sees them."""
        if not cells.count():  # with no cell to show its type, it must fit any
            return exp.Null()
        stand_in: exp.Expr = exp.column(alias := f"column{self.cells.width}")
        if use is not None and (uuids := uuids_of(cells, use)) is not None:
            cells, stand_in = uuids, exp.cast(stand_in, "uuid")
        self.cells = self.cells.with_columns(cells.alias(alias))
        return stand_in

    def stand_in(self, column: exp.Column) -> exp.Expr:
        use = use_of(column)
        if (key := f"{column.sql()} {use}") not in self._stand_ins:
            self._stand_ins[key] = self._read(column, use)
        return self._stand_ins[key].copy()

    def _query(self, part: exp.Expr, result_type: str | None = None) -> exp.Select:
        value = for_duckdb(part, self.stand_in)
        return exp.select((exp.cast(value, result_type) if result_type else value).as_("value")).from_("cells")

    def _fault(self, part: exp.Expr) -> sql.ExpressionError | None:
        """Of the smallest expression within this one that DuckDB refuses."""
        query = self._query(part)
        try:
            with selected(query, {"cells": self.cells}, self.zone) as rows:
                rows.to_arrow_table()
        except sql.ExpressionError as error:
            inner = map(self._fault, _operands(part))
            return next(filter(None, inner), unworkable(part, error))
        return None

    def of_rows(self, part: exp.Expr, result_type: str) -> pl.Series:
        """The expression's value for each row, cast to a type of SQL's."""
        query = self._query(part, result_type)
        try:
            with selected(query, {"cells": self.cells}, self.zone) as rows:
                return rows.pl()["value"]
        except sql.ExpressionError as error:
            own = sql.ExpressionError(f"has {sql.shown(part)}, which is no {result_type} ({error})")
            raise self._fault(part) or own from None

    def type_of(self, part: exp.Expr) -> exp.DataType:
        query = self._query(part)
        try:
            with selected(query, {"cells": self.cells}, self.zone) as rows:
                return first_type(rows)
        except sql.ExpressionError as error:
            raise self._fault(part) or error from None

    def texts(self, part: exp.Expr) -> pl.Series:
        return plainly_spelled(self.of_rows(part, "text"), self.type_of(part))

    def passing(self, condition: exp.Expr | None) -> np.ndarray:
        """Flags the rows for which a filter is true."""
        if condition is None:
            return np.ones(self.cells.height, bool)
        return self.of_rows(condition, "boolean").fill_null(False).to_numpy()
