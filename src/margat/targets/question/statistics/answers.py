"""What each of a question's aggregates came to in the windows before an example's time."""

from typing import NamedTuple

import numpy as np

from margat.features.cells import Cell
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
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
from margat.inputs.statistics.aggregates import telling_rows
from margat.inputs.window_kernels import count_distinct, next_equal, reduce_windows
from margat.inputs.words import Sentence, shown, with_usual
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question.activity import PAST_WINDOWS
from margat.targets.question.statistics import rhythm
from margat.targets.question.statistics.rhythm import FAST, MIDDLING, SLOW, rhythm_of
from margat.targets.question.statistics.windows import aggregate_of, question_of, windows_so_far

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


def of_quantity(quantity: str, fact: Fact, *, adds_up: bool) -> Sentence:
    value, window = shown(fact.value), question_of(fact).window
    each = f" per {fact.duration(window)}" if adds_up and fact.window > 1.5 * window else ""
    return with_usual(f"{quantity}{fact.span} is {value}{each}", value, shown(fact.usual))


def _of_answer(fact: Fact) -> Sentence:
    aggregate = question_of(fact).aggregates[fact.aggregate]
    if aggregate.picks:
        aggregate = aggregate.model_copy(update={"function": "avg"})
    return of_quantity(f"the {aggregate.words}", fact, adds_up=aggregate.adds_up)


@statistic("answer", topic="quantity", sentence=_of_answer)
def _answer(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _mean(rows, round(window / question_of(rows).window) > _BACK)


@statistic("answer so far", topic="quantity")
def _answer_so_far(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _so_far(rows)


@statistic("fading answer", topic="quantity", fades=True)
def _fading_answer(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    if aggregate_of(rows).function in ("sum", "count"):
        return rhythm_of(rows).amounts[window]
    return _mean(rows, np.exp(-_BACK / (window / question_of(rows).window)))


@statistic("answer before last", topic="quantity")
def _answer_before_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _past(rows).answers[:, 1]


@statistic("answer before last two", topic="quantity")
def _answer_before_last_two(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _past(rows).answers[:, 2]


@statistic("trend of answers", topic="quantity")
def _trend_of_answers(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    lately, usually = (_fading_answer(rows, columns, fade * question_of(rows).window) for fade in (FAST, SLOW))
    return ratio(lately, usually)


@statistic("share of windows with rows", topic="quantity")
def _share_of_windows_with_rows(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    answers, weights = _past(rows)
    return ratio(((np.nan_to_num(answers) != 0) * weights).sum(1), weights.sum(1))


@statistic("answer a year ago", topic="quantity")
def _answer_a_year_ago(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    question, year = question_of(rows), _year(question_of(rows))
    answers = _aggregate(rows, year - question.horizon, year - question.gap.length)
    return np.where(rows.now - year < question.start, np.nan, answers)


@statistic("answer among", rows=telling_rows)
def _answer_among(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The question's sum over the rows that have each of these flags."""
    split = (rows.values(columns) * _measures(rows)).astype(np.float32)
    return reduce_windows(split, rows.starts(window)[:, None], rows.stops)[0, :, 0]
