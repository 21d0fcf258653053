"""The user's tables in a query: their keys, their links, and the rows that their filters keep."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from margat.features.storage import Stored, StoredTime
from margat.inputs.query import readings, terms
from margat.inputs.query.clock import ALWAYS, DAY, NO_TIMES, Clock, Times, readable
from margat.inputs.query.steps import Statement, Step, column, identifier, seen_as
from margat.inputs.query.terms import TRUE, NotInSqlError, Term, call, coalesce, is_empty, is_filled, when
from margat.inputs.query.trained import Trained
from margat.tables.columns.stamps import TICKS
from margat.tables.expressions import own_cells
from margat.tables.formats.plain_values import MISSING
from margat.tables.names import find
from margat.tables.schemas.schema import TableSchema


@dataclass(frozen=True, eq=False)
class Row:
    """The rows of one of the user's tables, as a step reads them."""

    tables: "Tables"
    table: str
    step: Step
    alias: str  # there, of the table's own step
    exists: Term = TRUE  # a join may have found none

    @property
    def roles(self) -> TableSchema:
        return self.tables.schema.tables[self.table]

    @property
    def home(self) -> str:
        """The table that its cells are in."""
        return self.table

    def taken(self, value: Term, hint: str) -> Term:
        """A value that the table's own step works out."""
        return seen_as(self.tables.step(self.home).add(value, hint), self.alias)

    def stored(self, name: str) -> Stored:
        return self.tables.trained.stored(self.home, name)

    def shown(self, name: str, value: Term) -> Term:
        """Empty where the column's cell was not known with its row."""
        return when(self.tables.is_in_time(self, name), value)

    def read(self, name: str, reading: readings.Reading) -> Term:
        return self.shown(name, self.taken(reading(self.tables.cell(self.home, name), self.stored(name)), name))

    def seconds(self, name: str) -> Term:
        """A date, on the wall clock."""
        return self.shown(name, self.taken(self.tables.seconds(self.home, name)[0], name))

    def key(self, name: str | None = None) -> Term:
        """Its id, or the column that some link refers to."""
        name = name or self.tables.key_name(self.table)
        return self.taken(self.tables.own_key(self.table, name), f"{name} key")

    def given_link(self, name: str) -> Term:
        """Whenever it became known."""
        return self.taken(self.tables.link_key(self.home, name), f"{name} key")

    def link(self, name: str) -> Term:
        return self.shown(name, self.given_link(name))

    def linked(self, name: str) -> "Row":
        name = find(list(self.roles.links), name) or name
        return self.tables.named(
            self.step, self.roles.links[name], self.link(name), self.roles.refers_to.get(name), name
        )

    @property
    def times(self) -> Times:
        own = self.tables.times(self.table)
        if own.are_lacking:
            return own
        return own._replace(at=seen_as(own.at, self.alias), known=seen_as(own.known, self.alias))


@dataclass(frozen=True, eq=False, kw_only=True)
class Value(Row):
    """Of a table that is only the values of some link columns."""

    value: Term

    def read(self, name: str, reading: readings.Reading) -> Term:
        return reading(self.value, self.stored(name))

    def key(self, name: str | None = None) -> Term:
        return self.value

    @property
    def times(self) -> Times:
        return self.tables.times_of_value(self)


class Tables:
    """Of examples that see every row. A table's times are in its own unit, since they are compared with no others."""

    def __init__(self, trained: Trained) -> None:
        self.trained, self.schema, self.dialect = trained, trained.schema, trained.dialect
        self.clock, self.statement = Clock(trained.dialect, trained.schema.zone), Statement(trained.names.values())
        self._steps: dict[str, Step] = {}
        self._named_ids: dict[str, tuple[Step, Term]] = {}  # of the tables that grow

    # Rows

    def step(self, table: str) -> Step:
        """The one that reads the user's table. Its columns are worked out from the cells as they are stored."""
        if table not in self._steps:
            step = self._steps[table] = self.statement.step(f"{table} rows", self.trained.names[table])
            step.is_streamed, is_kept = True, self._passes(table)
            if self.schema.tables[table].grows and is_kept != TRUE:
                is_kept = terms.any_of(is_empty(self._id_as_given(table)), is_kept)
            step.where(is_kept)
            self._drop_orphans(table)
        return self._steps[table]

    def rows(self, table: str, hint: str) -> Row:
        """In a new step."""
        own = self.step(table)
        return Row(self, table, self.statement.step(hint, own), own.name)

    def named(self, step: Step, table: str, key: Term, refers_to: str | None, hint: str) -> Row:
        """The row that this key names."""
        if self.schema.tables[table].values:
            return Value(self, table, step, "", is_filled(key), value=key)
        name = refers_to or self.key_name(table)
        own = self.step(table).add(self.own_key(table, name), f"{name} key")
        alias = step.join(self.step(table), lambda alias: seen_as(own, alias).eq(key), hint=hint)
        return Row(self, table, step, alias, is_filled(seen_as(own, alias)))

    def cell(self, table: str, name: str) -> Term:
        quoted = exp.Identifier(this=self.trained.spelled(table, name), quoted=True)
        return exp.Column(this=quoted, table=identifier(self.trained.names[table]))

    def users(self, table: str) -> Iterator[tuple[str, str]]:
        """The tables and the columns that link to it."""
        for name, roles in self.schema.tables.items():
            yield from ((name, link) for link, target in roles.links.items() if target == table and not roles.asked)

    # Filters

    def own_sql(self, table: str, text: str) -> Term:
        """An expression of the user's, over one row's cells."""
        formats = self.schema.tables[table].formats

        def stand_in(node: exp.Column) -> Term:
            name = find(list(formats), node.name) or node.name
            stored = self.trained.stored(table, name)
            return readings.typed(self.cell(table, name), stored, formats[name], node, self.clock)

        return readings.translated(own_cells.parse(text), stand_in, self.dialect)

    def _passes(self, table: str) -> Term:
        where = self.schema.tables[table].where
        return TRUE if where is None else self.own_sql(table, where)

    @cached_property
    def _filtered(self) -> set[str]:
        tables = self.schema.tables
        filtered = {name for name, roles in tables.items() if roles.where is not None}
        for _ in tables:  # as often as a chain of links can be long
            filtered |= {name for name, roles in tables.items() if filtered & set(roles.links.values())}
        return filtered

    def _drop_orphans(self, table: str) -> None:
        """A row goes with the one that it links to. An id that was never there is no cause."""
        roles, step = self.schema.tables[table], self._steps[table]
        for link, target in roles.links.items():
            if target in self._filtered and target != table:
                key, name = self.link_key(table, link), roles.refers_to.get(link) or self.key_name(target)
                every = self.statement.step(f"{target} before its filter", self.trained.names[target])
                given = every.group_by(self.key_to(target, name, target), "given key")
                alias = step.join(every, lambda alias: seen_as(given, alias).eq(key))  # noqa: B023
                kept = self.named(step, target, key, roles.refers_to.get(link), link)
                step.where(terms.any_of(is_empty(seen_as(given, alias)), kept.exists))

    # Keys

    def key_name(self, table: str) -> str:
        named = (self.schema.tables[user].refers_to.get(link) for user, link in self.users(table))
        return self.schema.tables[table].id or next(filter(None, named))

    def _is_keyed_by_text(self, table: str) -> bool:
        roles = self.schema.tables[table]
        columns = [*self.users(table), *([] if roles.values or roles.id is None else [(table, roles.id)])]
        return any(self.trained.stored(*each).type == "text" for each in columns)

    def _part(self, table: str, name: str) -> Term:
        """Of a key of several columns, as text."""
        link, dot, _ = name.partition(".")
        if dot and link in self.schema.tables[table].links:
            raise NotInSqlError(f"a key of {table} that has another table's column {name}", "Copy that column into it.")
        cell, stored = self.cell(table, name), self.trained.stored(table, name)
        text = readings.key_text(cell, stored)
        if stored.type == "temporal" or stored.time is not None:
            text = call("REPLACE", call("REPLACE", text, " 00:00:00", ""), " ", "T")
        return call("REPLACE", call("REPLACE", text, "\\", "\\\\"), ",", "\\,") if stored.type == "text" else text

    def key_to(self, table: str, name: str, target: str) -> Term:
        """One that names a row of `target`."""
        if parts := self.schema.tables[table].keys.get(name):
            return terms.joined_text(*[each for part in parts for each in (",", self._part(table, part))][1:])
        cell, stored = self.cell(table, name), self.trained.stored(table, name)
        return readings.key_text(cell, stored) if self._is_keyed_by_text(target) else readings.key(cell, stored)

    def _id_as_given(self, table: str) -> Term:
        return self.key_to(table, self.key_name(table), table)

    def link_key(self, table: str, name: str) -> Term:
        roles = self.schema.tables[table]
        target, key = self.schema.tables[roles.links[name]], self.key_to(table, name, roles.links[name])
        if name in roles.keys or not (target.values or target.grows) or not self._is_keyed_by_text(roles.links[name]):
            return key
        is_id = exp.Not(this=call("LOWER", key).isin(*sorted(MISSING)))
        return when(terms.any_of(is_id, key.isin(*target.id_words)) if target.id_words else is_id, key)

    def own_key(self, table: str, name: str) -> Term:
        """Where a table `grows`, an id that links name and it lacks becomes a row with no columns."""
        key = self.key_to(table, name, table)
        if not self.schema.tables[table].grows or name != self.schema.tables[table].id:
            return key
        if table not in self._named_ids:
            parts = []
            for user, link in self.users(table):
                if self.schema.tables[user].is_given and link not in self.schema.tables[user].refers_to:
                    parts.append(self.statement.step(f"{table} named by {user}", self.trained.names[user]))
                    parts[-1].put("named_key", self.link_key(user, link))
            every = self.statement.union(f"{table} named", parts)
            ids = self.statement.step(f"{table} ids", every)
            ids.where(is_filled(column("named_key", every.name)))
            self._named_ids[table] = ids, ids.group_by(column("named_key", every.name), "named key")
        ids, named = self._named_ids[table]
        alias = self.step(table).join(ids, lambda alias: seen_as(named, alias).eq(key), side="FULL")
        return coalesce(key, seen_as(named, alias))

    # Times

    def stored_time(self, table: str, name: str) -> StoredTime:
        return readable(self.trained.stored(table, self.trained.spelled(table, name)).time, table, name)

    def seconds(self, table: str, name: str) -> tuple[Term, Term]:
        """A column of times in the table's own step: on the wall clock, and as it is written."""
        step, stored = self.step(table), self.stored_time(table, name)
        written = step.add(self.clock.written(self.cell(table, name), stored), f"{name} seconds")
        return step.add(self.clock.wall(written, stored), f"{name} on the wall"), written

    def time_source(self, table: str) -> tuple[str | None, str, str]:
        """The link to follow if its time is another table's, and the table and the column that have it."""
        roles = self.schema.tables[table]
        link, _, name = (roles.time or "").partition(".")
        if link in roles.links and roles.time not in roles.columns:
            return link, roles.links[link], name
        return None, table, roles.time or ""

    def linked_from_step(self, table: str, link: str) -> Row:
        """In the table's own step."""
        roles = self.schema.tables[table]
        return self.named(
            self.step(table), roles.links[link], self.link_key(table, link), roles.refers_to.get(link), link
        )

    def times(self, table: str) -> Times:
        """Columns of the table's own step."""
        if self.schema.tables[table].time is None:
            return NO_TIMES
        link, source, name = self.time_source(table)
        at, unit = self.seconds(source, name)[0], self.stored_time(source, name).unit
        at = at if link is None else self.linked_from_step(table, link).taken(at, name)
        at = self.step(table).add(coalesce(at if unit is None else at / (DAY / TICKS[unit]), ALWAYS), "happened at")
        return Times(at, at, may_lack=True, in_order=True)

    def times_of_value(self, value: Value) -> Times:
        return NO_TIMES

    def is_in_time(self, row: Row, name: str) -> Term:
        """Whether a row's cell was known with it."""
        return TRUE

    def date(self, row: Row, name: str) -> Term:
        """A feature that is one, in seconds."""
        return row.seconds(name)
