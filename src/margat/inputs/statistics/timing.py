"""When the rows came. These are gaps only: a date itself would lie outside the training range for every later row."""

from typing import TYPE_CHECKING

import numpy as np

from margat.features.cells import Cell
from margat.inputs.book import Row
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, time_range
from margat.inputs.words import Sentence, side, with_usual

if TYPE_CHECKING:
    from margat.inputs.query.groups import Groups
    from margat.inputs.query.terms import Term

# What the trees are given, where the rows have times.
OF_ONE_LINK = [Offer("span"), Offer("gap")]
SINCE_ONE_LINK = [Offer("since first"), Offer("since mean"), Offer("since last")]  # besides, if examples have them too
OF_AN_ENTITY = [Offer("since first")]  # of a question
OF_EARLIER_ROWS = [Offer("since last"), Offer("since 5th last"), Offer("since 20th last"), Offer("since first")]


def _beside_usual(text: str, fact: Fact) -> Sentence | None:
    usual = fact.duration(fact.usual)
    if side(fact.value) != side(fact.usual):
        usual += f" {side(fact.usual)}"
    return with_usual(text, fact.duration(fact.value), usual)


def _can_tell(fact: Fact) -> bool:
    return fact.of.has_rows and not fact.of.is_through_a_column and not fact.of.is_of_late_cells


def _since(first_or_last: str, fact: Fact) -> Sentence | None:
    facts, length = fact.of, fact.duration(fact.value)
    when = "ago" if facts.is_of_entity else f"{side(fact.value)} it"
    if not _can_tell(fact):
        return None
    if facts.link.is_to_one:
        return _beside_usual(f"{fact.subject} dates from {length} {when}", fact)
    if not facts.link.is_history:  # so the row to predict has no moment, but only a column of times
        when = f"{side(fact.value)} its own {facts.case.book.own_clock}"
    return _beside_usual(f"{fact.noun.single(first_or_last)} was {length} {when}", fact)


def _of_first(fact: Fact) -> Sentence | None:
    """Where the first row is the last too, this is the silence since, and a long one is for `_of_last` to tell."""
    sentence = _since("first", fact)
    if not fact.is_whole or not fact.of.link.is_history or not fact.count:
        return sentence
    if fact.duration(fact.value) != fact.duration(fact.value - (fact.times[-1] - fact.times[0])):
        return sentence
    return fact.of_silence(sentence) if fact.value < fact.usual else None


def _of_last(fact: Fact) -> Sentence | None:
    sentence = _since("last", fact)
    return fact.of_silence(sentence) if fact.value > fact.usual else sentence


def _of_span(fact: Fact) -> Sentence | None:
    if not _can_tell(fact) or fact.count < 2:
        return None
    return _beside_usual(f"{fact.noun.all} are spread over {fact.duration(fact.value)}", fact)


def _first_and_last(fact: Fact) -> list[Row]:
    return fact.last_row() + fact.first_row()


def _ages(rows: Rows, times: np.ndarray) -> np.ndarray:
    """NaN where the example or the row has no time."""
    with np.errstate(invalid="ignore"):
        ages = rows.now - times
    return np.where(np.isfinite(ages), ages, np.nan)


def _span_sql(rows: "Groups", column: None, window: float) -> "Term":
    return rows.length(rows.last_times() - rows.first_times())


@statistic(
    "span",
    words="the time from the first to the last of {rows}",
    sql=_span_sql,
    topic="gap",
    sentence=_of_span,
    rows=_first_and_last,
)
def _span(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.last_times() - rows.first_times()


@statistic(
    "gap",
    words="the mean time between {rows}",
    sql=lambda rows, column, window: _span_sql(rows, column, window) / rows.greatest(1, rows.counts() - 1),
    topic="gap",
)
def _gap(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _span(rows, columns, window) / np.maximum(1, rows.counts() - 1)


@statistic(
    "since first",
    words="the time since the first of {rows}",
    sql=lambda rows, column, window: rows.age(rows.first_times()),
    topic="since first",
    sentence=_of_first,
    rows=Fact.first_row,
)
def _since_first(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _ages(rows, rows.first_times())


@statistic(
    "since mean",
    words="the mean time since {rows}",
    sql=lambda rows, column, window: rows.age(rows.mean_times()),
    topic="since first",
)
def _since_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _ages(rows, time_range(rows)[1])


@statistic(
    "since last",
    words="the time since the last of {rows}",
    sql=lambda rows, column, window: rows.age(rows.last_times()),
    topic="since last",
    sentence=_of_last,
    rows=Fact.last_row,
)
def _since_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _ages(rows, rows.last_times())


@statistic(
    "since 5th last",
    words="the time since the fifth last of {rows}",
    sql=lambda rows, column, window: rows.age(rows.times_back(5)),
    topic="count",
)
def _since_5th_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _ages(rows, rows.times_back(5))


@statistic(
    "since 20th last",
    words="the time since the twentieth last of {rows}",
    sql=lambda rows, column, window: rows.age(rows.times_back(20)),
    topic="count",
)
def _since_20th_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _ages(rows, rows.times_back(20))
