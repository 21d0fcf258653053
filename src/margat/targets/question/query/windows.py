"""An entity's rows in a query, in the windows of its question."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import Self

from margat.features.cells import Cell
from margat.inputs.query import terms
from margat.inputs.query.groups import ManyRows, Totals
from margat.inputs.query.terms import Term, aggregate, all_of, call, descending, double, flag, is_filled, over
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question.query.present import QuestionTables


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows(ManyRows):
    tables: QuestionTables
    place_of_aggregate: int = 0  # among the question's: the one whose measure is read
    measures: Callable[[int], Term]  # of the reached rows, by that place
    counted_by: Callable[[int], "Windows"]  # the rows that each aggregate counts
    span: str = ""  # what tells its totals' names from those of other rows
    _by_value: dict[tuple[str, str], Totals] = field(default_factory=dict)

    @property
    def question(self) -> Question:
        return self.tables.question

    @property
    def aggregate(self) -> Aggregate:
        return self.question.aggregates[self.place_of_aggregate]

    @property
    def measure(self) -> Term:
        return self.column(self.measures(self.place_of_aggregate), "its measure")

    def values(self, column: Cell) -> Term:
        if column.part == "picked":
            value = self.aggregate.common[int(column.value)]
            picked = terms.when(is_filled(self.measure), flag(self.measure.isin(value, f"{value}.0")))
            return self.column(picked, f"is {value}")
        return self.measure if column.part == "measure" else super().values(column)

    # Windows

    @property
    def known(self) -> Term:
        return self.column(self.reached.times.known, "known at")

    def named(self, value: Term, hint: str) -> Term:
        """The same value, worked out once for each entity."""
        return self.place.row.step.add(value, hint)

    def constant(self, value: Term, hint: str) -> Term:
        """One that is made of the query's `present` alone."""
        return self.tables.of_now(self.place.row.step, value, hint)

    @property
    def history(self) -> Term:
        """How long their table has had rows by the query's `present`, in the question's windows."""
        tables, start = self.tables, self.question.start_of(self.reached.other.table)
        windows = (tables.present - tables.length(start)) / tables.length(self.question.window)
        return tables.asked.add(windows, "windows so far")

    def per_covered(self, total: Term, window: float) -> Term:
        if window == inf:
            return total
        covered = terms.least(terms.greatest(self.history / (window / self.question.window), 1e-3), 1)
        return total / self.constant(covered, f"covered of {self.window_name(window)}")

    def window_name(self, window: float) -> str:
        return self.span if window == inf else self.question.length_text(window)

    def within(self, window: float) -> Term:
        if window == inf:
            return self.condition
        return all_of(self.condition, self.known >= self.tables.window_start(self.totals.step, window))

    def between(self, newest: float, oldest: float) -> Self:
        """The rows between two ages."""
        if not newest:
            return replace(self, condition=self.within(oldest), span=self.window_name(oldest))
        is_older = self.known < self.tables.window_start(self.totals.step, newest)
        span = f"{self.window_name(newest)} back"
        return replace(self, condition=all_of(self.within(oldest), is_older), span=span)

    # The last rows

    def last_time(self, among: Term, *parts: Term) -> Term:
        """For each row: the time of the last to become known, `among` its entity's with the same `parts`."""
        among, partition = all_of(self.condition, among), [self.totals.key, *parts]
        at = self.column(self.reached.times.at, "happened at")
        if self.reached.times.in_order:
            return self.column(over(aggregate("MAX", terms.when(among, at)), partition), "last time")
        order = [descending(each) for each in (flag(among), self.known, at)]
        return self.column(over(call("FIRST_VALUE", at), partition, order), "last time")

    def at_the_last_moment(self, among: Term = terms.TRUE) -> Self:
        at = self.column(self.reached.times.at, "happened at")
        return replace(self.only(at.eq(self.last_time(among))), span="at last")

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        if name == "latest":
            return self.at_the_last_moment(is_filled(self.values(column))).reduced("mean", column, window)
        return super().reduced(name, column, window)

    # Rows that share a value

    def by(self, value: Term) -> Totals:
        """Totals whose `rows` are one for each entity and value of this column."""
        if (key := (self.condition.sql(), value.sql())) not in self._by_value:
            step = self.tables.statement.step(f"{self.reached.other.table} by {value.name}", self.reached.step)
            step.where(all_of(self.condition, is_filled(value)))
            owner = step.group_by(self.totals.key, "owner key")
            step.group_by(value, value.name)
            self._by_value[key] = Totals(step, owner, self.totals.owners, self.totals.owner_key, f"{step.name} totals")
        return self._by_value[key]

    def different(self, value: Term, window: float) -> Term:
        """How many values of this column there are. One is in a window if its last row is."""
        totals = self.by(value)
        last = totals.rows.add(aggregate("MAX", self.known), "last known")
        is_within = terms.TRUE if window == inf else last >= self.tables.window_start(totals.step, window)
        return totals.count(aggregate("COUNT", None, is_within), f"count in {self.window_name(window) or 'all'}")

    @property
    def bursts(self) -> Term:
        """The same number for the rows that are one event."""
        length = self.tables.length(self.question.burst)
        return self.column(call("FLOOR", double(self.reached.times.at) / length), "day number")
