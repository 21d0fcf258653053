"""When the rows came. These are gaps only: a date itself would lie outside the training range for every later row."""

from typing import TYPE_CHECKING

import numpy as np

from margat.features.cells import Cell
from margat.inputs.book import table_name
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, time_range
from margat.inputs.words import Sentence, with_usual

if TYPE_CHECKING:
    from margat.inputs.query.groups import Groups
    from margat.inputs.query.terms import Term

# What the trees are given, where the rows have times.
OF_ONE_LINK = [Offer("span"), Offer("gap")]
SINCE_ONE_LINK = [Offer("since first"), Offer("since mean"), Offer("since last")]  # besides, if examples have them too
OF_AN_ENTITY = [Offer("since first")]  # of a question
OF_EARLIER_ROWS = [Offer("since last"), Offer("since 5th last"), Offer("since 20th last"), Offer("since first")]


def _side(length: float) -> str:
    return "earlier" if length >= 0 else "later"


def _beside_usual(text: str, fact: Fact) -> Sentence:
    usual = fact.duration(fact.usual)
    if _side(fact.value) != _side(fact.usual):
        usual += f" {_side(fact.usual)}"
    return with_usual(text, fact.duration(fact.value), usual)


def _since(which: str, fact: Fact) -> Sentence:
    when = f"{fact.duration(fact.value)} {_side(fact.value)}"
    if fact.link.is_to_one:
        return _beside_usual(f"its row in {table_name(fact.link.other_table)} dates from {when}", fact)
    return _beside_usual(f"the {which} of {fact.the_rows} came {when}", fact)


def of_first(fact: Fact) -> Sentence:
    return _since("first", fact)


def of_last(fact: Fact) -> Sentence:
    if fact.link.is_history and fact.value > max(fact.usual, 0):
        return _beside_usual(f"no {fact.noun} for {fact.duration(fact.value)}", fact)
    return _since("last", fact)


def of_gap(fact: Fact) -> Sentence:
    return _beside_usual(f"{fact.the_rows} come every {fact.duration(fact.value)}", fact)


def _of_span(fact: Fact) -> Sentence:
    return _beside_usual(f"{fact.the_rows} span {fact.duration(fact.value)}", fact)


def _ages(rows: Rows, times: np.ndarray) -> np.ndarray:
    """NaN where the example or the row has no time."""
    with np.errstate(invalid="ignore"):
        ages = rows.now - times
    return np.where(np.isfinite(ages), ages, np.nan)


def _span_sql(rows: "Groups", column: None, window: float) -> "Term":
    return rows.length(rows.last_times() - rows.first_times())


@statistic("span", words="the time from the first to the last of {rows}", sql=_span_sql, topic="gap", sentence=_of_span)
def _span(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.last_times() - rows.first_times()


@statistic(
    "gap",
    words="the mean time between {rows}",
    sql=lambda rows, column, window: _span_sql(rows, column, window) / rows.greatest(1, rows.counts() - 1),
    topic="gap",
    sentence=of_gap,
)
def _gap(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _span(rows, columns, window) / np.maximum(1, rows.counts() - 1)


@statistic(
    "since first",
    words="the time since the first of {rows}",
    sql=lambda rows, column, window: rows.age(rows.first_times()),
    topic="since first",
    sentence=of_first,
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
    sentence=of_last,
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
