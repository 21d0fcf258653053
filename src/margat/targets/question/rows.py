"""The rows that a question's SQL reads: whose they are, when they came, and their cells."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from sqlglot import exp

from margat.errors import choices
from margat.tables.columns.ids import locate
from margat.tables.expressions import sql
from margat.tables.expressions.cells import cells_of, format_of
from margat.tables.expressions.evaluation import NOW, Evaluator
from margat.tables.expressions.uses import Use
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.asking import Aggregate, Asked
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import key_parts
from margat.tables.schemas.schema import TableSchema
from margat.targets.question.subject import column_place, followed, table_at

_TIME = "time"  # the column that has `now()` as a number on the clock
_MICROSECONDS = 86_400e6  # in a day


class EntityRows:
    """One table's rows, with the entity that each leads to."""

    def __init__(self, entities: np.ndarray, at: np.ndarray, known: np.ndarray) -> None:
        self.entities, self.at, self.known = entities, at, known

    @cached_property
    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self.entities >= 0)
        rows = rows[np.argsort(self.at[rows], kind="stable")]
        return rows, self.at[rows]

    def between(self, start: float, stop: float) -> np.ndarray:
        rows, times = self._in_order
        first, last = np.searchsorted(times, np.array([start, stop]) - 1e-15 * abs(stop))  # whatever a sum's rounding
        return rows[first:last]

    def known_before(self, time: float, since: float = -np.inf) -> np.ndarray:
        rows = self.between(since, time)
        return rows[self.known[rows] < time]


def _with_entities_as_a_table(draft: Draft, asked: Asked) -> Draft:
    """A copy in which entities that are the values of some columns have those columns, and any links among them."""
    name = asked.subjects[0]
    if not draft.roles[name].values:
        return draft
    parts = dict(zip(asked.key, key_parts(draft.ids[name], len(asked.key)), strict=True))
    links = {
        part: target
        for roles in draft.roles.values()
        for column, target in roles.links.items()
        if name in roles.links.values() and target != name and (part := find(asked.key, column))
    }
    rows = {part: locate(draft.ids[target], parts[part]).fill_null(-1).to_numpy() for part, target in links.items()}
    table = draft.tables[name]
    return replace(
        draft,
        roles=draft.roles | {name: TableSchema(links=links)},
        tables=draft.tables | {name: replace(table, frame=table.frame.drop("id")).with_columns(parts)},
        links=draft.links | {name: rows},
    )


class QuestionTables:
    """A draft's dated tables, as the parts of one question share them. `formats` gains the columns that are read."""

    def __init__(self, draft: Draft, asked: Asked) -> None:
        self.draft, self.asked, self.formats = draft, asked, dict(asked.formats)
        self.at, self.known = draft.row_times("at"), draft.row_times("known")
        self._rows: dict[tuple[str, ...], EntityRows] = {}

    @property
    def entity_count(self) -> int:
        return len(self.draft.ids[self.asked.subjects[0]])

    def known_along(self, draft: Draft, table: str, path: list[str]) -> np.ndarray:
        """For each row of a table: when it, and all the rows that these links lead through, were known."""
        known = self.known[table]
        for steps in range(1, len(path) + 1):
            of_linked = np.r_[self.known[table_at(draft, table, path[:steps])], -np.inf]  # -1 reads the last
            known = np.maximum(known, of_linked[followed(draft, table, path[:steps])])
        return known

    def rows(self, aggregate: Aggregate) -> EntityRows:
        table, path = aggregate.table, aggregate.path
        if (key := (table, *path)) not in self._rows:
            known = self.known_along(self.draft, table, path[:-1])
            self._rows[key] = EntityRows(followed(self.draft, table, path), self.at[table], known)
        return self._rows[key]


def check_not_late(draft: Draft, table: str, columns: list[str], name: str) -> None:
    """Of some link columns from a table, and perhaps a last column of the table at their end."""
    for steps, column in enumerate(columns):
        if find(list(draft.roles[table_at(draft, table, columns[:steps])].known_at), column):
            raise sql.ExpressionError(
                f"names {name}, but {column} is known only later. Give such cells a dated table of their own"
            )


class LinkedCells(Evaluator):
    """Over the rows of one table, which may read the columns of the rows that they link to."""

    def __init__(self, tables: QuestionTables, table: str) -> None:
        super().__init__(tables.draft.tables[table].frame.height, tables.draft.zone)
        self.tables, self.table = tables, table

    @cached_property
    def draft(self) -> Draft:
        is_of_entities = self.table == self.tables.asked.subjects[0]
        return _with_entities_as_a_table(self.tables.draft, self.tables.asked) if is_of_entities else self.tables.draft

    def _place(self, column: exp.Column) -> tuple[list[str], str, str]:
        if (place := column_place(self.draft, self.table, column)) is not None:
            return place
        if self.table != self.tables.asked.subjects[0]:
            raise sql.ExpressionError(f"names {column.sql()}, which these tables lack")
        raise sql.ExpressionError(
            f"names {column.sql()} outside any aggregate, and {self.table.removesuffix(' (values)')} has no such "
            f"column. {choices(column.name, self.draft.tables[self.table].columns)}",
            sql.replaced(column, f"last({sql.text_of(column)})"),
        )

    def _cells(self, table: str, name: str, use: Use) -> pl.Series:
        parser, formats = self.draft.parser(table), self.tables.formats
        if (key := f"{table}.{name}") not in formats:
            formats[key] = format_of(parser, name, self.draft.types[table].get(name))
        return cells_of(parser, name, formats[key], use)

    def _read(self, column: exp.Column, use: Use) -> exp.Expr:
        path, table, name = self._place(column)
        check_not_late(self.draft, self.table, [*path, name], column.sql())
        cells = self._cells(table, name, use)
        if path:  # an empty link is -1, and so reads the null that is added at the end
            cells = cells.extend_constant(None, 1).gather(followed(self.draft, self.table, path))
        return self.added(cells, use)

    def taken(self, rows: np.ndarray, times: np.ndarray) -> pl.DataFrame:
        """The cells of these rows, each of which is read for a question at one of these times."""
        return self.cells[rows]


class PastCells(LinkedCells):
    """The same as of a time, which `now()` gives. A cell that is not known by then is empty."""

    def __init__(self, tables: QuestionTables, table: str) -> None:
        super().__init__(tables, table)
        self.cells = self.taken(np.arange(self.cells.height), np.zeros(self.cells.height))

    def _as_sql(self, times: np.ndarray) -> pl.Series:
        if (day := self.tables.asked.day) is None:
            return pl.Series(times, nan_to_null=True)
        return pl.Series(times / day * _MICROSECONDS, nan_to_null=True).round().cast(pl.Int64).cast(pl.Datetime("us"))

    def taken(self, rows: np.ndarray, times: np.ndarray) -> pl.DataFrame:
        return self.cells[rows].with_columns(self._as_sql(times).alias(NOW), pl.Series(_TIME, times))

    def _cells(self, table: str, name: str, use: Use) -> pl.Series:
        """Beside `now()`, a table's time is a date even if it is written as a number."""
        cells = super()._cells(table, name, use)
        if use.meets_now and cells.dtype.is_numeric() and name == self.draft.roles[table].time:
            return self._as_sql(self.tables.at[table])
        return cells

    def _known(self, column: exp.Column) -> np.ndarray:
        """From when each row's cell is known: with the rows that lead to it, and a date once it has come."""
        (path, table, name), draft = self._place(column), self.draft
        known, roles = self.tables.known_along(draft, self.table, path), draft.roles[table]
        form = self.tables.formats[f"{table}.{name}"]
        if form.type != "date" or name in (roles.time, *roles.known_ahead) or (day := self.tables.asked.day) is None:
            return known
        dates = clock.further_dates(draft.parser(table), name, form, draft.zone).known * day
        return np.fmax(known, np.r_[dates, np.nan][followed(draft, self.table, path)])

    def _read(self, column: exp.Column, use: Use) -> exp.Expr:
        stand_in, known = super()._read(column, use), self._known(column)
        if (known <= self.tables.known[self.table]).all():
            return stand_in
        return exp.case().when(self.added(pl.Series(known)) < exp.column(_TIME), stand_in)
