"""A question's own SQL, over the user's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from margat.inputs.query import readings
from margat.inputs.query.steps import Step, column
from margat.inputs.query.tables import Row, Value
from margat.inputs.query.terms import TRUE, NotInSqlError, Term, aggregate, all_of, call, cast, double, is_filled, when
from margat.tables.columns.types import ColumnFormat
from margat.tables.expressions.evaluation import NOW
from margat.tables.expressions.sql import TESTS, is_aggregate
from margat.tables.expressions.uses import use_of
from margat.tables.names import find
from margat.tables.schemas.asking import Aggregate
from margat.targets.question.measures import LARGEST
from margat.targets.question.query.present import QuestionTables
from margat.targets.question.sql import Call
from margat.targets.question.subject import FARTHEST


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyOfEntity(Value):
    """An entity that is the values of some columns has those columns, and any links among them."""

    tables: QuestionTables

    @cached_property
    def _users(self) -> list[tuple[str, str]]:
        return [each for each in self.tables.users(self.table) if self.tables.schema.tables[each[0]].is_given]

    @property
    def links(self) -> dict[str, str]:
        return {
            part: target
            for user, _ in self._users
            for name, target in self.tables.schema.tables[user].links.items()
            if target != self.table and (part := find(self.tables.question.key, name))
        }

    def part(self, name: str, cell: Callable[[str, str], Term]) -> Term:
        """`cell` gives it, from a table that links to the entities and its column there."""
        tables, place, steps = self.tables, self.tables.question.key.index(name), []
        for user, link in self._users:
            row = tables.rows(user, f"{name} in {user}")
            row.step.put("entity_key", row.given_link(link))
            row.step.put("key_part", row.taken(cell(user, row.roles.keys.get(link, [link])[place]), name))
            steps.append(row.step)
        every = tables.statement.union(f"every {name}", steps)
        parts = tables.statement.step(f"{name} of entities", every)
        parts.group_by(column("entity_key", every.name), "entity_key")
        parts.put("key_part", aggregate("MIN", column("key_part", every.name)))
        return column("key_part", self.step.join(parts, lambda alias: column("entity_key", alias).eq(self.value)))

    def linked(self, name: str) -> Row:
        def key(user: str, part: str) -> Term:
            return self.tables.key_to(user, part, self.links[name])

        return self.tables.named(self.step, self.links[name], self.part(name, key), None, name)


class Cells:
    """Of one table's rows, which may read the columns of the rows that they link to."""

    def __init__(self, tables: QuestionTables, row: Row) -> None:
        self.tables, self.row, self.formats = tables, row, tables.question.formats

    def _place(self, node: exp.Column) -> tuple[list[str], str, str]:
        """The links to the nearest table that has a column, that table, and the column as it spells it."""
        own = self.row.links if isinstance(self.row, KeyOfEntity) else self.row.roles.links
        paths: list[tuple[list[str], str]] = [([], self.row.table)]
        for path, end in paths:  # which grows as it is walked
            names = list(self.tables.schema.asked_formats(end))
            if (not node.table or find([end, *path[-1:]], node.table)) and (name := find(names, node.name)):
                return path, end, name
            links = self.tables.schema.tables[end].links if path else own
            paths += [([*path, link], target) for link, target in links.items() if len(path) < FARTHEST]
        raise NotInSqlError(f"the column {node.name} of this run's question", "Train it again.")

    def _typed(self, table: str, name: str, form: ColumnFormat, node: exp.Column) -> Term:
        stored = self.tables.trained.stored(table, name)
        return readings.typed(self.tables.cell(table, name), stored, form, node, self.tables.clock)

    def _cell(self, row: Row, name: str, node: exp.Column) -> Term:
        form = self.formats[f"{row.table}.{name}"]
        if isinstance(row, KeyOfEntity):
            return row.part(name, lambda user, part: self._typed(user, part, form, node))
        return row.taken(self._typed(row.table, name, form, node), name)

    def _along(self, path: list[str]) -> list[Row]:
        rows = [self.row]
        for link in path:
            rows.append(rows[-1].linked(link))
        return rows

    def stand_in(self, node: exp.Column) -> Term:
        path, _, name = self._place(node)
        return self._cell(self._along(path)[-1], name, node)

    def of(self, part: exp.Expr | None) -> Term:
        return TRUE if part is None else readings.translated(part, self.stand_in, self.tables.dialect)

    def number(self, part: exp.Expr) -> Term:
        """True is 1."""
        bare = part.unnest()
        is_flag = isinstance(bare, exp.Column) and self.formats["{1}.{2}".format(*self._place(bare))].type == "boolean"
        return double(cast(self.of(part), "int") if is_flag or isinstance(bare, TESTS) else self.of(part))

    def measure(self, aggregate: Aggregate, call_: Call) -> Term:
        """As `Measure` has it: empty for a row that adds nothing."""
        if call_.value is None:
            value = double(1)
        elif aggregate.function == "count" or aggregate.type == "other":
            value = when(is_filled(self.of(call_.value)), double(1))
        elif aggregate.function == "distinct":
            value = self.of(call_.value)
        elif aggregate.type == "text":
            value = cast(self.of(call_.value), "text")
        else:
            value = when(call("ABS", self.number(call_.value)) < LARGEST, self.number(call_.value))
        return when(self.of(call_.condition), value)


class PastCells(Cells):
    """The same as of the query's time, which `now()` gives. A cell that is not known by then is empty."""

    @property
    def _step(self) -> Step:
        return self.row.step

    def _as_time(self, seconds: Term) -> Term:
        return seconds if self.tables.day is None else self.tables.dialect.timestamp(seconds)

    def _known(self, rows: list[Row], name: str) -> list[Term]:
        """With the rows that lead to it, and a date once it has come."""
        row, tables = rows[-1], self.tables
        known = [each.times.known for each in rows[1:] if not each.times.are_lacking]
        is_date = self.formats[f"{row.table}.{name}"].type == "date" and tables.day is not None
        if is_date and not isinstance(row, Value) and name not in (row.roles.time, *row.roles.known_ahead):
            stored, seconds = tables.stored_time(row.table, name), tables.seconds(row.table, name)
            known.append(row.taken(tables.clock.end_of_day(*seconds, stored, in_utc_too=True), f"{name} known"))
        return known

    def stand_in(self, node: exp.Column) -> Term:
        path, table, name = self._place(node)
        rows = self._along(path)
        cell = self._cell(rows[-1], name, node)
        if use_of(node).meets_now and name == rows[-1].roles.time and self.formats[f"{table}.{name}"].type == "number":
            cell = self._as_time(rows[-1].times.at)
        return when(all_of(*(known < self.tables.now(self._step) for known in self._known(rows, name))), cell)

    def of(self, part: exp.Expr | None, aggregates: Callable[[exp.Expr], Term] | None = None) -> Term:
        """`aggregates` gives what stands for each of those."""
        if part is None:
            return TRUE

        def stand_in(node: exp.Column) -> Term:
            return aggregates(node) if aggregates and is_aggregate(node) else self.stand_in(node)

        def with_time(node: exp.Expr) -> exp.Expr:
            if not isinstance(node, exp.Column) or node.table or node.name != NOW:
                return node
            return self.tables.of_now(self._step, self._as_time(self.tables.present), "now as time")

        return readings.translated(part, stand_in, self.tables.dialect).transform(with_time)
