"""DuckDB works out a question's checked expressions. It sees their cells alone, and can reach no file."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.columns.types import ColumnFormat
from margat.tables.schemas.asking import Asked
from margat.tables.schemas.draft import Draft
from margat.targets.question import sql
from margat.targets.question.cells import cells_of, format_of, uuids_of
from margat.targets.question.subject import column_place, followed
from margat.targets.question.uses import use_of

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,  # so that floats are added in the same order every time
}


@functools.cache
def _database() -> Any:
    import duckdb  # only now, since a plain count needs none

    return duckdb.connect(config=_SETTINGS)


def _query(*columns: exp.Expr, by: Sequence[str] = ()) -> str:
    return exp.select(*columns).from_("cells").group_by(*by).sql("duckdb", comments=False)


@contextmanager
def _selected(cells: pl.DataFrame, query: str, zone: str) -> Iterator[Any]:
    """A time with no zone is read on the wall clock of this one."""
    import duckdb

    try:
        with _database().cursor() as cursor:
            cursor.execute("SET TimeZone = ?", ["GMT" + zone if zone[0] in "+-" else zone])  # UTC+05:30 loses its 30
            cursor.register("cells", cells.to_arrow())
            yield cursor.sql(query)
    except duckdb.Error as error:
        raise sql.QuestionError(str(error).partition("\n")[0].partition(": ")[2].partition(". ")[0]) from None


def _unworkable(part: exp.Expr, error: Exception) -> sql.QuestionError:
    return sql.QuestionError(f"has {sql.shown(part)}, which can't be worked out ({error})")


def _operands(part: exp.Expr) -> Iterator[exp.Expr]:
    """The largest expressions within this one that have a value of their own."""
    for each in part.iter_expressions():
        if isinstance(each, exp.If | exp.Identifier):
            yield from _operands(each)
        else:
            yield each


class Evaluator:
    """Over the rows of the table that is asked about. `formats` gains those of the columns that it reads."""

    def __init__(self, draft: Draft, question: Asked) -> None:
        self.draft, self.table = draft, question.table
        self.formats: dict[str, ColumnFormat] = dict(question.formats)
        self._cells = pl.DataFrame({"row": pl.int_range(draft.tables[self.table].frame.height, eager=True)})
        self._stand_ins: dict[str, exp.Expr] = {}  # by column and use

    def _read(self, column: exp.Column) -> exp.Expr:
        """Add a column's cells to those that DuckDB sees. The result names them."""
        if (place := column_place(self.draft, self.table, column)) is None:
            raise sql.QuestionError(f"names {column.sql()}, which these tables lack")
        (path, table, name), use = place, use_of(column)
        if name in self.draft.roles[table].known_at:
            raise sql.QuestionError(
                f"names {column.sql()}, which is known only later. Give such cells a dated table of their own"
            )
        parser = self.draft.parser(table)
        if (key := f"{table}.{name}") not in self.formats:
            self.formats[key] = format_of(parser, name, self.draft.types[table].get(name))
        cells = cells_of(parser, name, self.formats[key], use)
        if not cells.count():  # with no cell to show its type, it must fit any
            return exp.Null()
        stand_in: exp.Expr = exp.column(alias := f"column{self._cells.width}")
        if (uuids := uuids_of(cells, use)) is not None:
            cells, stand_in = uuids, exp.cast(stand_in, "uuid")
        if path:  # an empty link is -1, and so reads the null that is added at the end
            cells = cells.extend_constant(None, 1).gather(followed(self.draft, self.table, path))
        self._cells = self._cells.with_columns(cells.alias(alias))
        return stand_in

    def _stand_in(self, column: exp.Column) -> exp.Expr:
        if (key := f"{column.sql()} {use_of(column)}") not in self._stand_ins:
            self._stand_ins[key] = self._read(column)
        return self._stand_ins[key].copy()

    def _for_duckdb(self, part: exp.Expr) -> exp.Expr:
        """A copy in which a division by zero is empty, and a test is 1 or 0 where a number is needed."""
        result = exp.paren(part)
        for given, node in reversed(list(zip(part.walk(), result.this.walk(), strict=True))):
            if isinstance(given, exp.Column):
                node.replace(self._stand_in(given))
            elif isinstance(given, exp.Div):
                node.set("expression", exp.Nullif(this=node.expression, expression=exp.convert(0)))
            elif isinstance(given, sql.TESTS) and use_of(given).needs_number:
                node.replace(exp.cast(node, "integer"))
            elif isinstance(given, exp.Not):  # `a is not null` is written back as `not a is null`
                node.replace(exp.paren(node))
        return result

    def _fault(self, part: exp.Expr) -> sql.QuestionError | None:
        """Of the smallest expression within this one that DuckDB refuses."""
        query = _query(self._for_duckdb(part))
        try:
            with _selected(self._cells, query, self.draft.zone) as rows:
                rows.to_arrow_table()
        except sql.QuestionError as error:
            inner = map(self._fault, _operands(part))
            return next(filter(None, inner), _unworkable(part, error))
        return None

    def of_rows(self, part: exp.Expr, result_type: str) -> pl.Series:
        """The expression's value for each row, cast to a type of SQL's."""
        query = _query(exp.cast(self._for_duckdb(part), result_type).as_("value"))
        try:
            with _selected(self._cells, query, self.draft.zone) as rows:
                return rows.pl()["value"]
        except sql.QuestionError as error:
            own = sql.QuestionError(f"has {sql.shown(part)}, which is no {result_type} ({error})")
            raise self._fault(part) or own from None

    def type_of(self, part: exp.Expr) -> exp.DataType:
        query = _query(self._for_duckdb(part))
        try:
            with _selected(self._cells, query, self.draft.zone) as rows:
                name = str(rows.types[0])
        except sql.QuestionError as error:
            raise self._fault(part) or error from None
        return exp.DataType.build(name.strip('"'), "duckdb", udt=True)

    def of_entities(self, parsed: sql.Parsed, entities: np.ndarray) -> Callable[[np.ndarray], pl.DataFrame]:
        """A function from some rows to each `entity` of theirs that has a `total`, with its `label`."""
        total, label = (exp.cast(self._for_duckdb(part), "double") for part in (parsed.call, parsed.whole))
        query = _query(exp.column("entity"), total.as_("total"), label.as_("label"), by=["entity"])
        cells = self._cells.with_columns(entity=entities)

        def aggregate(rows: np.ndarray) -> pl.DataFrame:
            try:
                with _selected(cells[rows], query, self.draft.zone) as found:
                    return found.pl().drop_nulls("total")
            except sql.QuestionError as error:
                raise _unworkable(parsed.whole, error) from None

        return aggregate

    def passing(self, condition: exp.Expr | None) -> np.ndarray:
        """Flags the rows for which a filter is true."""
        if condition is None:
            return np.ones(self._cells.height, bool)
        return self.of_rows(condition, "boolean").fill_null(False).to_numpy()
