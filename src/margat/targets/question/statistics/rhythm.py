"""The rhythm of a question's entity. The rows of one day count as one event, and lengths are in days if it has any."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from margat.features.cells import Cell
from margat.inputs import window_kernels
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, once, ratio
from margat.inputs.statistics.timing import of_first, of_gap, of_last
from margat.inputs.words import Sentence
from margat.targets.question.statistics.windows import question_of, windows_so_far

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


def _from_days(sentence: Callable[[Fact], Sentence], fact: Fact) -> Sentence:
    day = question_of(fact).day or 1
    return sentence(replace(fact, value=fact.value * day, usual=fact.usual * day))


@statistic("days since last", topic="since last", sentence=partial(_from_days, of_last), rows=Fact.last_row)
def _days_since_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).since_last


@statistic("days since first", topic="since first", sentence=partial(_from_days, of_first), rows=Fact.first_row)
def _days_since_first(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).since_first


@statistic("mean days between", topic="gap", sentence=partial(_from_days, of_gap))
def _mean_days_between(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).mean_gap


@statistic("spread of days between", topic="gap")
def _spread_of_days_between(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).spread_of_gaps


@statistic("days between last two", topic="gap")
def _days_between_last_two(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).last_gap


@statistic("gaps since last", topic="since last")
def _gaps_since_last(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rhythm_of(rows).since_last, rhythm_of(rows).mean_gap)


def _of_fading_count(fact: Fact) -> Sentence:
    return Sentence(f"{'more' if fact.value > fact.usual else 'fewer'} {fact.noun} lately than usual")


@statistic("fading count", topic="count", sentence=_of_fading_count, fades=True)
def _fading_count(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rhythm_of(rows).events[window]
