"""The rows that a way reaches, as a query has them. A statistic's SQL asks of these what its kernel asks of `Rows`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import NamedTuple, Self

from sqlglot import exp

from margat.features.cells import Cell
from margat.inputs.query import terms
from margat.inputs.query.clock import Times
from margat.inputs.query.steps import Step, seen_as
from margat.inputs.query.tables import Row
from margat.inputs.query.terms import TRUE, NotInSqlError, Term, aggregate, all_of, coalesce, double, flag, when

_FUNCTIONS = {"sum": "SUM", "mean": "AVG", "least": "MIN", "greatest": "MAX"}


class Place(NamedTuple):
    """Where a step has the owners of some groups: an example, or a neighbour of one."""

    row: Row
    now: Times  # the example's
    own: Callable[[Cell], Term]  # likewise
    tick: float = 1.0  # a unit of the run's clock, in the query's


class Reached(NamedTuple):
    """A step with a row for each that a link leads to."""

    key: Term  # of its owner
    other: Row
    times: Times
    cell: Callable[[Cell], Term]

    @property
    def step(self) -> Step:
        return self.other.step


@dataclass(frozen=True, eq=False, kw_only=True)
class Groups:
    """Every method gives a term of the place's step."""

    place: Place

    ratio = staticmethod(terms.ratio)
    greatest = staticmethod(terms.greatest)

    def lacks(self, what: str) -> NotInSqlError:
        return NotInSqlError(f"this run's inputs of the kind {what!r}")

    def length(self, difference: Term) -> Term:
        """Between two times, on the run's clock."""
        return difference if self.place.tick == 1 else difference / self.place.tick

    def age(self, time: Term) -> Term:
        return self.length(self.place.now.at_if_any - time)

    def own(self, column: Cell) -> Term:
        return self.place.own(column)

    def per_covered(self, total: Term, window: float) -> Term:
        """As if the whole window lay within the data."""
        if window < inf:
            raise self.lacks("window")
        return total

    def counts(self, window: float = inf) -> Term:
        raise self.lacks("number")

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        """One of the `RUNNING` statistics of the cells that are not empty."""
        raise self.lacks(name)

    def different_ends(self) -> Term:
        raise self.lacks("different ends")

    def first_times(self) -> Term:
        raise self.lacks("first time")

    def mean_times(self) -> Term:
        raise self.lacks("mean time")

    def last_times(self) -> Term:
        return self.times_back(1)

    def times_back(self, rows: int) -> Term:
        """Of the row that lies so many before each group's end."""
        raise self.lacks("earlier time")


@dataclass(frozen=True, eq=False, kw_only=True)
class OneRow(Groups):
    """The row that a link column names."""

    other: Row
    is_seen: Term
    cell: Callable[[Cell], Term]

    def counts(self, window: float = inf) -> Term:
        return flag(self.is_seen)

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        value = when(self.is_seen, self.cell(column))
        return coalesce(value, 0) if name == "sum" else value

    def different_ends(self) -> Term:
        return self.counts()

    def first_times(self) -> Term:
        return when(self.is_seen, self.other.times.at_if_any)

    def mean_times(self) -> Term:
        return self.first_times()

    def times_back(self, rows: int) -> Term:
        return self.first_times() if rows == 1 else double(None)


class Totals:
    """A step that aggregates another's rows by their owner, and is joined to the owners."""

    def __init__(self, rows: Step, key: Term, owners: Step, owner_key: Term, hint: str) -> None:
        """`key` is a column of the `rows`."""
        self.rows, self.key, self.owners, self.owner_key = rows, key, owners, owner_key
        self.step = rows.statement.step(hint, rows)
        self._own_key = self.step.group_by(key, "owner key")

    def of(self, total: Term, hint: str) -> Term:
        """It is empty for an owner with no rows."""
        alias = self.owners.join(self.step, lambda alias: seen_as(self._own_key, alias).eq(self.owner_key))
        return seen_as(self.step.add(total, hint), alias)

    def count(self, total: Term, hint: str) -> Term:
        return coalesce(self.of(double(total), hint), 0)


def totals_of(reached: Reached, owners: Step, owner_key: Term) -> Totals:
    key = reached.step.add(reached.key, "owner key")
    reached.step.where(terms.is_filled(reached.key))
    return Totals(reached.step, key, owners, owner_key, f"{reached.step.name} totals")


@dataclass(frozen=True, eq=False, kw_only=True)
class ManyRows(Groups):
    """Each owner is asked at one time, so its rows are aggregated once."""

    reached: Reached
    totals: Totals
    condition: Term = field(default_factory=TRUE.copy)  # on the columns of the reached rows

    def only(self, condition: Term) -> Self:
        return replace(self, condition=all_of(self.condition, condition))

    def column(self, value: Term, hint: str) -> Term:
        """A term of the reached rows, as their aggregates read it."""
        return self.reached.step.add(value, hint)

    def values(self, column: Cell) -> Term:
        return self.column(self.reached.cell(column), str(column) or "measure")

    @cached_property
    def times(self) -> Term:
        return self.column(double(self.reached.times.at_if_any), "happened at")

    def within(self, window: float) -> Term:
        """Which rows count."""
        if window < inf:
            raise self.lacks("window")
        return self.condition

    def window_name(self, window: float) -> str:
        return ""

    def total(self, function: str, value: Term | None, window: float = inf) -> Term:
        hint = f"{function} {'of rows' if value is None else value.name} {self.window_name(window)}"
        total = aggregate(function, value, self.within(window))
        return self.totals.count(total, hint) if function in ("COUNT", "SUM") else self.totals.of(total, hint)

    def counts(self, window: float = inf) -> Term:
        return self.total("COUNT", None, window)

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        if name not in _FUNCTIONS:
            raise self.lacks(name)
        return self.total(_FUNCTIONS[name], self.values(column), window)

    def count_different(self, value: Term) -> Term:
        total = aggregate("COUNT", exp.Distinct(expressions=[value]), self.condition)
        return self.totals.count(total, f"different {value.name}")

    def different_ends(self) -> Term:
        if self.reached.other.exists == TRUE:  # each row is an end of its own
            return self.counts()
        return self.count_different(self.column(self.reached.other.key(), "other key"))

    def first_times(self) -> Term:
        return self.total("MIN", self.times)

    def mean_times(self) -> Term:
        return self.total("AVG", self.times)

    def last_times(self) -> Term:
        return self.total("MAX", self.times)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledLabels(Groups):
    """The labels two undated links away. Each neighbour has a weight of 1, which all of its rows share."""

    weighed: Callable[[Cell], Term]  # the sum, over the neighbours, of their rows' means

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        if name == "sum":
            return self.weighed(column)
        return self.ratio(self.weighed(column), self.weighed(Cell("", "", "labelled")))
