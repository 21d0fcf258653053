"""What had happened at a neighbour before each of many times, in one pass over its rows, however many they are.

The times that are asked about are sorted in among the rows, and window functions carry the totals forward to them.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from margat.features.cells import Cell
from margat.inputs.query import terms
from margat.inputs.query.clock import ALWAYS
from margat.inputs.query.groups import Groups, Place, Reached
from margat.inputs.query.steps import Step, column, seen_as
from margat.inputs.query.terms import Term, aggregate, all_of, call, cast, coalesce, double, is_filled, over, term, when
from margat.inputs.reductions import DECAYS

_BLOCK = 400  # rows, after which a row's weight in either fading mean is under a billionth


class Moments:
    """A step with a row for each moment at which a neighbour had rows, and for each time at which it is asked."""

    def __init__(self, reached: Reached, asking: Place, asking_key: Term) -> None:
        """`asking` is a step of its own with the neighbours, since the one that reads these can't also feed them."""
        rows, asked, statement = reached.step, asking.row.step, reached.step.statement
        for step, key, known in ((rows, reached.key, reached.times.known), (asked, asking_key, asking.now.at)):
            step.where(is_filled(key))
            step.put("owner_key", key)
            step.put("known_at", double(known))
            step.put("is_row", term(int(step is rows)))
        rows.put("happened_at", double(reached.times.at))
        self.reached, self.both = reached, statement.union(f"{rows.name} and examples", [rows, asked])
        self.step: Step = statement.step(f"{rows.name} running", self.both)
        # An example comes before the rows that became known at its very time.
        self.key, self.known, self.is_row, self.at = (
            self.step.group_by(column(name, self.both.name), name)
            for name in ("owner_key", "known_at", "is_row", "happened_at")
        )

    def of_moment(self, function: str, cell: Cell) -> Term:
        value = self.reached.step.add(self.reached.cell(cell), str(cell))
        return self.step.add(double(aggregate(function, seen_as(value, self.both.name))), f"{function} {cell}")

    def so_far(self, function: str, value: Term, block: Term | None = None) -> Term:
        partition = [self.key] if block is None else [self.key, block]
        return over(aggregate(function, value), partition, [self.known, self.is_row, self.at], terms.rows_so_far())

    def running(self, function: str, value: Term) -> Term:
        return self.step.add(self.so_far(function, value), f"{value.name} so far")

    @cached_property
    def rows(self) -> Term:
        return self.step.add(double(aggregate("SUM", column("is_row", self.both.name))), "row count")


@dataclass(frozen=True, eq=False, kw_only=True)
class EarlierRows(Groups):
    moments: Moments
    owner_key: Term

    def _asked(self, value: Term, hint: str) -> Term:
        """At the place's neighbour and time."""
        moments, now = self.moments, double(self.place.now.at)

        def on(alias: str) -> Term:
            key, known, is_row = (seen_as(each, alias) for each in (moments.key, moments.known, moments.is_row))
            return all_of(key.eq(self.owner_key), known.eq(now), is_row.eq(0))

        return seen_as(moments.step.add(value, hint), self.place.row.step.join(moments.step, on))

    def counts(self, window: float = inf) -> Term:
        return self._asked(self.moments.running("SUM", self.moments.rows), "rows so far")

    def _faded(self, mean: Term, count: Term, seen: Term, decay: float) -> Term:
        """Each later cell leaves `decay` of a cell's weight. Weights count from a block's start, or would overflow."""
        moments, step = self.moments, self.moments.step
        block = step.add(cast(call("FLOOR", seen / _BLOCK), "bigint"), f"{seen.name} block")

        def left(cells: Term) -> Term:
            return call("POWER", double(decay), cells)

        place = seen - block * _BLOCK
        weighed = step.add((1 - left(terms.least(count, _BLOCK))) * mean / left(place), f"{count.name} weighed")
        before = over(aggregate("SUM", weighed), [moments.key], [block], terms.range_back(1, 1))
        total = moments.so_far("SUM", weighed, block) + coalesce(before, 0) * left(term(_BLOCK))
        return terms.ratio(total * left(place), 1 - left(terms.least(seen, _BLOCK)))

    def reduced(self, name: str, column: Cell, window: float) -> Term:
        moments, hint = self.moments, f"{name} {column}"
        if name in ("least", "greatest"):
            function = "MIN" if name == "least" else "MAX"
            return self._asked(moments.running(function, moments.of_moment(function, column)), hint)
        total = moments.of_moment("SUM", column)
        if name == "sum":
            return coalesce(self._asked(moments.running("SUM", total), hint), 0)
        count = moments.of_moment("COUNT", column)
        seen, mean = moments.running("SUM", count), terms.ratio(total, count)
        if name == "mean":
            return self._asked(terms.ratio(moments.running("SUM", total), seen), hint)
        if name == "latest":  # the rows with as many cells behind them begin with the last that has any
            return self._asked(over(aggregate("MAX", mean), [moments.key, seen]), hint)
        return self._asked(self._faded(mean, count, seen, DECAYS[name]), hint)

    def _time(self, value: Term, hint: str) -> Term:
        time = self._asked(value, hint)
        return call("NULLIF", time, ALWAYS) if self.moments.reached.times.may_lack else time

    def first_times(self) -> Term:
        moments = self.moments
        is_first = moments.running("SUM", moments.rows).eq(moments.rows)
        return self._time(moments.so_far("MAX", when(is_first, moments.at)), "first time")

    def times_back(self, rows: int) -> Term:
        moments = self.moments
        seen = moments.running("SUM", moments.rows)
        place = moments.step.add(cast(2 * seen + 1 - moments.is_row, "bigint"), "place in time")  # an example's is odd
        time = over(call("FIRST_VALUE", moments.at), [moments.key], [place], terms.range_back(2 * rows - 1))
        return self._time(when(seen >= rows, time), f"time {rows} back")
