"""What each of a question's aggregates came to in the windows before an example's time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat.database import Database
from margat.features.cells import Cell
from margat.inputs.facts import Fact
from margat.inputs.input import Input, Offer, statistic
from margat.inputs.query import terms
from margat.inputs.query.terms import Term, coalesce, total_of, when
from margat.inputs.rows import Rows, once, ratio
from margat.inputs.rules import (
    FADING_COUNT,
    FADING_MEAN,
    LAST_WINDOW,
    MEAN_OF_SIX,
    MEAN_OF_THREE,
    MEAN_SO_FAR,
    SINCE_LAST,
)
from margat.inputs.statistics.counts import beside_usual_count
from margat.inputs.window_kernels import count_distinct, next_equal, reduce_windows
from margat.inputs.words import Sentence, count_text
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question.activity import PAST_WINDOWS
from margat.targets.question.query.windows import Windows
from margat.targets.question.statistics import rhythm
from margat.targets.question.statistics.rhythm import FAST, MIDDLING, SLOW, Events, rhythm_of
from margat.targets.question.statistics.windows import (
    aggregate_of,
    question_in,
    question_of,
    windows_so_far,
    windows_so_far_sql,
)

_YEAR = 364  # days, so that it begins on the same day of the week
_BACK = np.arange(PAST_WINDOWS)

# The plain rules that a model may begin from.
RULES = {
    LAST_WINDOW: Offer("answer", 1),
    MEAN_OF_THREE: Offer("answer", 3),
    MEAN_OF_SIX: Offer("answer", 6),
    MEAN_SO_FAR: Offer("answer so far"),
    FADING_MEAN: Offer("fading answer", MIDDLING),
    FADING_COUNT: Offer("fading count", MIDDLING),
    SINCE_LAST: Offer("days since last"),
}
BY_FLAG = [Offer("answer among", 3, of_flags=True)]  # what the trees are given for each flag, if the question is a sum


def offers(question: Question, aggregate: Aggregate) -> list[Offer]:
    """What the trees are given, of the rows that one aggregate counts."""
    if aggregate.type != "number":
        return rhythm.IN_WINDOWS
    offered = [
        *RULES.values(),
        Offer("answer before last"),
        Offer("answer before last two"),
        Offer("fading answer", FAST),
        Offer("fading answer", SLOW),
        Offer("trend of answers"),
        Offer("share of windows with rows"),
    ]
    if question.horizon < _year(question) < question.times[-1] - 2 * question.horizon - question.start:
        offered.append(Offer("answer a year ago"))  # since training has seen one
    return offered + [offer for offer in rhythm.IN_WINDOWS if offer not in offered]


def _year(question: Question) -> float:
    if question.span.months:
        return 12 * question.window / question.span.months
    return _YEAR * (question.day or np.inf)


@once
def _next_with_value(rows: Rows) -> np.ndarray:
    return next_equal(rows.measures(), rows.found.pointer)


@once
def _measures(rows: Rows) -> np.ndarray:
    return rows.measures()[:, None]


def _aggregate(rows: Rows, newest: float, oldest: float) -> np.ndarray:
    """The question's own, over the rows between two ages. The mean stands in for the first, the last and the mode."""
    kind, starts, stops = aggregate_of(rows).function, rows.starts(oldest)[:, None], rows.starts(newest)
    if kind == "distinct":
        return count_distinct(_next_with_value(rows), starts, stops)[:, 0]
    total, count, least, most = reduce_windows(_measures(rows), starts, stops)[:, :, 0, 0]
    return {"min": least, "max": most, "sum": total, "count": total}.get(kind, ratio(total, count))


class _Past(NamedTuple):
    answers: np.ndarray  # [groups, PAST_WINDOWS], the latest first, each as if its window were whole
    weights: np.ndarray  # likewise: the share of each window that lies within the data


@once
def _past(rows: Rows) -> _Past:
    window = question_of(rows).window
    answers = np.stack([_aggregate(rows, back * window, (back + 1) * window) for back in range(PAST_WINDOWS)], 1)
    weights = (windows_so_far(rows)[:, None] - _BACK).clip(0, 1)
    return _Past(ratio(answers, weights) if aggregate_of(rows).adds_up else answers, weights)


@once
def _so_far(rows: Rows) -> np.ndarray:
    question, answers = question_of(rows), _aggregate(rows, 0, np.inf)
    if not aggregate_of(rows).adds_up:
        return answers
    return answers / np.fmax(rhythm_of(rows).since_first * (question.day or 1) / question.window, 1)


def _mean(rows: Rows, worth: np.ndarray) -> np.ndarray:
    """Of the past answers, with this `worth` for each window."""
    answers, weights = _past(rows)
    counted = weights * worth * ~np.isnan(answers)
    means = ratio((np.nan_to_num(answers) * counted).sum(1), counted.sum(1))
    return np.where(np.isnan(means), _so_far(rows), means)


# The same in a query


def _aggregate_sql(rows: Windows, newest: float, oldest: float) -> Term:
    kind, rows = rows.aggregate.function, rows.between(newest, oldest)
    if kind == "distinct":
        return rows.count_different(rows.measure)
    if kind == "count":
        return rows.counts()
    return rows.total(kind.upper() if kind in ("min", "max", "sum") else "AVG", rows.measure)


def _past_sql(rows: Windows, back: int) -> tuple[Term, Term]:
    """One window's answer, and its weight."""
    window, share = rows.question.window, terms.least(terms.greatest(windows_so_far_sql(rows) - back, 0), 1)
    answer, weight = (
        _aggregate_sql(rows, back * window, (back + 1) * window),
        rows.constant(share, f"weight {back} back"),
    )
    return rows.named(terms.ratio(answer, weight) if rows.aggregate.adds_up else answer, f"answer {back} back"), weight


def _so_far_sql(rows: Windows) -> Term:
    question, answer = rows.question, _aggregate_sql(rows, 0, np.inf)
    if rows.aggregate.adds_up:
        answer = answer / terms.greatest(Events(rows).since_first / (question.window / (question.day or 1)), 1)
    return rows.named(answer, "answer so far")


def _mean_sql(rows: Windows, worth: np.ndarray) -> Term:
    totals, weights = [], []
    for back in np.flatnonzero(worth).tolist():
        answer, weight = _past_sql(rows, back)
        weight = weight if worth[back] == 1 else weight * float(worth[back])
        totals.append(coalesce(answer * weight, 0))
        weights.append(when(terms.is_filled(answer), weight, 0))
    return coalesce(total_of(totals) / terms.call("NULLIF", total_of(weights), 0), _so_far_sql(rows))


def answer_sql(rows: Windows, window: float) -> Term:
    return _so_far_sql(rows) if np.isinf(window) else _mean_sql(rows, round(window / rows.question.window) > _BACK)


def _fading_sql(rows: Windows, window: float) -> Term:
    if rows.aggregate.function in ("sum", "count"):
        return Events(rows).faded(window, rows.measure)
    return rows.named(_mean_sql(rows, np.exp(-_BACK / (window / rows.question.window))), "fading answer")


def _share_of_windows_sql(rows: Windows, column: None, window: float) -> Term:
    past = [_past_sql(rows, back) for back in range(PAST_WINDOWS)]
    return total_of([when(answer.neq(0), weight, 0) for answer, weight in past]) / total_of([each for _, each in past])


def _a_year_ago_sql(rows: Windows, column: None, window: float) -> Term:
    question, year = rows.question, _year(rows.question)
    has_a_year = rows.constant(rows.tables.present >= rows.tables.length(question.start + year), "has a year")
    return when(has_a_year, _aggregate_sql(rows, year - question.horizon, year - question.gap.length))


# The statistics


def _plain_answer(input: Input, database: Database) -> Input | None:
    """The question's aggregate over the whole span, and not as a mean of its windows."""
    question = question_in(database)
    aggregate = question.aggregates[input.aggregate]
    if aggregate.function == "count":
        return replace(input, statistic="count")
    if aggregate.function == "distinct":
        return input if input.window == question.window else None
    name = {"sum": "sum", "min": "least", "max": "greatest"}.get(aggregate.function, "mean")
    return replace(input, statistic=name, column=Cell(aggregate.table, aggregate.value or "", "measure"))


def _of_different_answers(fact: Fact) -> Sentence | None:
    value = question_of(fact.of).aggregates[fact.of.input.aggregate].value
    text = f"the number of different {value} among {fact.noun.all} is {count_text(fact.value)}"
    return beside_usual_count(text, fact) if fact.value else None


@statistic(
    "answer",
    words="{answer} of {rows}, averaged over those windows",
    sql=lambda rows, column, window: answer_sql(rows, window),
    topic="quantity",
    sentence=_of_different_answers,
    plainer=_plain_answer,
)
def _answer(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _mean(rows, round(window / question_of(rows).window) > _BACK)


@statistic(
    "answer so far",
    words="{answer} of {rows} so far, as for one window",
    sql=lambda rows, column, window: answer_sql(rows, window),
    topic="quantity",
    plainer=_plain_answer,
)
def _answer_so_far(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _so_far(rows)


@statistic(
    "fading answer",
    words="{answer} in a window of {rows}",
    sql=lambda rows, column, window: _fading_sql(rows, window),
    topic="quantity",
    fades=True,
)
def _fading_answer(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    if aggregate_of(rows).function in ("sum", "count"):
        return rhythm_of(rows).amounts[window]
    return _mean(rows, np.exp(-_BACK / (window / question_of(rows).window)))


@statistic(
    "answer before last",
    words="{answer} of {rows} in the window before the last",
    sql=lambda rows, column, window: _past_sql(rows, 1)[0],
    topic="quantity",
)
def _answer_before_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _past(rows).answers[:, 1]


@statistic(
    "answer before last two",
    words="{answer} of {rows} in the window before the last two",
    sql=lambda rows, column, window: _past_sql(rows, 2)[0],
    topic="quantity",
)
def _answer_before_last_two(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _past(rows).answers[:, 2]


@statistic(
    "trend of answers",
    words="{answer} of {rows} lately, divided by the same over a longer time",
    sql=lambda rows, column, window: rows.ratio(
        *(_fading_sql(rows, fade * rows.question.window) for fade in (FAST, SLOW))
    ),
    topic="quantity",
)
def _trend_of_answers(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    lately, usually = (_fading_answer(rows, columns, fade * question_of(rows).window) for fade in (FAST, SLOW))
    return ratio(lately, usually)


@statistic(
    "share of windows with rows",
    words="the share of the last six windows in which {answer} of {rows} is not 0",
    sql=_share_of_windows_sql,
    topic="quantity",
)
def _share_of_windows_with_rows(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    answers, weights = _past(rows)
    return ratio(((np.nan_to_num(answers) != 0) * weights).sum(1), weights.sum(1))


@statistic(
    "answer a year ago", words="{answer} of {rows} in the same window a year ago", sql=_a_year_ago_sql, topic="quantity"
)
def _answer_a_year_ago(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    question, year = question_of(rows), _year(question_of(rows))
    answers = _aggregate(rows, year - question.horizon, year - question.gap.length)
    return np.where(rows.now - year < question.start, np.nan, answers)


@statistic(
    "answer among",
    words="{answer} of {rows} that have {column}",
    sql=lambda rows, column, window: rows.total(
        "SUM", rows.column(rows.values(column) * rows.measure, f"{column} total"), window
    ),
)
def _answer_among(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The question's sum over the rows that have each of these flags."""
    split = (rows.values(columns) * _measures(rows)).astype(np.float32)
    return reduce_windows(split, rows.starts(window)[:, None], rows.stops)[0, :, 0]
