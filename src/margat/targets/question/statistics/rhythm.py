"""The rhythm of a question's entity. The rows of one day count as one event, and lengths are in days if it has any."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat.features.cells import Cell
from margat.inputs import window_kernels
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.query import terms
from margat.inputs.query.clock import DAY
from margat.inputs.query.terms import Term, aggregate, call, over
from margat.inputs.rows import Rows, once, ratio
from margat.inputs.words import Sentence, with_usual
from margat.targets.question.query.windows import Windows
from margat.targets.question.statistics.windows import question_of, windows_so_far, windows_so_far_sql

FAST, MIDDLING, SLOW = 0.5, 1.5, 4.5  # fades, in windows of the question

# What the trees are given, for each table of an entity's rows.
IN_WINDOWS = [
    Offer("days since last"),
    Offer("days since first"),
    Offer("mean days between"),
    Offer("spread of days between"),
    Offer("days between last two"),
    Offer("gaps since last"),
    *(Offer("fading count", fade) for fade in (FAST, MIDDLING, SLOW)),
]


class Rhythm(NamedTuple):
    since_last: np.ndarray
    since_first: np.ndarray
    mean_gap: np.ndarray
    spread_of_gaps: np.ndarray
    last_gap: np.ndarray
    # By fade, and per window of the question.
    events: dict[float, np.ndarray]
    amounts: dict[float, np.ndarray]


@once
def rhythm_of(rows: Rows) -> Rhythm:
    question = question_of(rows)
    fades = sorted({*rows.wanted.fades, *(each * question.window for each in (FAST, SLOW))})
    amounts = rows.measures() if rows.wanted.filter == "question" else np.zeros(len(rows.times))
    gaps, faded = window_kernels.rhythm(
        rows.times, amounts, rows.starts(), rows.stops, rows.now, question.burst, np.array(fades)
    )
    windows = np.array(fades) / question.window
    faded /= windows * -np.expm1(-windows_so_far(rows)[:, None] / windows)
    events, amounts_by_fade = (dict(zip(fades, each.T, strict=True)) for each in faded)
    since_last, since_first, mean_gap, spread_of_gaps, last_gap = gaps.T / (question.day or 1)
    return Rhythm(since_last, since_first, mean_gap, spread_of_gaps, last_gap, events, amounts_by_fade)


class Events:
    """The same in a query. An event's time is that of its last row, and one with no time is left out."""

    def __init__(self, rows: Windows) -> None:
        times, self.rows, self.totals = rows.reached.times, rows, rows.by(rows.bursts)
        last = rows.column(times.at, "happened at") if times.in_order else rows.last_time(terms.TRUE, rows.bursts)
        self.at = self.totals.rows.add(times._replace(at=aggregate("MAX", last)).at_if_any, "event at")
        self.count = self.totals.count(aggregate("COUNT", self.at), "event count")

    def _in_days(self, length: Term) -> Term:
        return length if self.rows.question.day is None else length / DAY

    def _time(self, function: str) -> Term:
        return self.totals.of(aggregate(function, self.at), f"{function} time")

    def _beside(self, function: str) -> Term:
        return over(call(function, self.at), [self.totals.key], [self.at])

    @property
    def _gaps(self) -> Term:
        return self.totals.rows.add(self.at - self._beside("LAG"), "its gap")

    @property
    def since_last(self) -> Term:
        return self._in_days(self.rows.place.now.at - self._time("MAX"))

    @property
    def since_first(self) -> Term:
        return self._in_days(self.rows.place.now.at - self._time("MIN"))

    @property
    def mean_gap(self) -> Term:
        return self._in_days(terms.ratio(self._time("MAX") - self._time("MIN"), self.count - 1))

    @property
    def spread_of_gaps(self) -> Term:
        spread = self.totals.of(aggregate("STDDEV_POP", self._gaps), "spread of gaps")
        return terms.when(self.count > 2, self._in_days(spread))

    @property
    def last_gap(self) -> Term:
        is_last = terms.is_empty(self.totals.rows.add(self._beside("LEAD"), "next at"))
        return self._in_days(self.totals.of(aggregate("MAX", self._gaps, is_last), "last gap"))

    def faded(self, fade: float, amounts: Term | None = None) -> Term:
        """The events, or the `amounts` of their rows, per window of the question."""
        rows, tables = self.rows, self.rows.tables
        worth, name = tables.dialect.decay((self.at - tables.now(self.totals.step)) / tables.length(fade)), "events"
        if amounts is not None:
            worth, name = worth * self.totals.rows.add(aggregate("SUM", amounts), "event total"), "amounts"
        windows, span = fade / rows.question.window, rows.window_name(fade)
        whole = (1 - tables.dialect.decay(-windows_so_far_sql(rows) / windows)) * windows
        total = self.totals.count(aggregate("SUM", worth), f"{name} faded over {span}")
        return total / rows.constant(whole, f"weight of {span}")


def _of_mean_gap(fact: Fact) -> Sentence | None:
    question = question_of(fact.of)
    if question.burst != question.day or fact.of.is_of_late_cells:
        return None
    gap, usual = (fact.duration(days * question.burst) for days in (fact.value, fact.usual))
    return with_usual(f"the days with any of {fact.noun.all} are {gap} apart, on average", gap, usual)


@statistic(
    "days since last",
    words="the days since the last of {rows}",
    sql=lambda rows, column, window: Events(rows).since_last,
    topic="since last",
    plainer=lambda input, database: replace(input, statistic="since last"),
)
def _days_since_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).since_last


@statistic(
    "days since first",
    words="the days since the first of {rows}",
    sql=lambda rows, column, window: Events(rows).since_first,
    topic="since first",
    plainer=lambda input, database: replace(input, statistic="since first"),
)
def _days_since_first(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).since_first


@statistic(
    "mean days between",
    words="the mean gap between {rows}, in days",
    sql=lambda rows, column, window: Events(rows).mean_gap,
    topic="gap",
    sentence=_of_mean_gap,
)
def _mean_days_between(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).mean_gap


@statistic(
    "spread of days between",
    words="the standard deviation of the gaps between {rows}, in days",
    sql=lambda rows, column, window: Events(rows).spread_of_gaps,
    topic="gap",
)
def _spread_of_days_between(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).spread_of_gaps


@statistic(
    "days between last two",
    words="the days between the last two of {rows}",
    sql=lambda rows, column, window: Events(rows).last_gap,
    topic="gap",
)
def _days_between_last_two(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).last_gap


@statistic(
    "gaps since last",
    words="the time since the last of {rows}, in mean gaps",
    sql=lambda rows, column, window: rows.ratio(Events(rows).since_last, Events(rows).mean_gap),
    topic="since last",
)
def _gaps_since_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rhythm_of(rows).since_last, rhythm_of(rows).mean_gap)


@statistic(
    "fading count",
    words="the days per window with any of {rows}",
    sql=lambda rows, column, window: Events(rows).faded(window),
    topic="count",
    fades=True,
)
def _fading_count(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).events[window]
