"""How many rows an entity has in each window, on how many days, and with how many different values."""

import numpy as np

from margat.features.cells import Cell
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, once, ratio
from margat.inputs.statistics.counts import beside_usual_count
from margat.inputs.window_kernels import count_distinct, next_equal
from margat.inputs.words import Sentence, count_text
from margat.targets.question.statistics.windows import question_of

_COUNTED = (0.25, 0.5, 1, 3, 6, np.inf)

# What the trees are given.
IN_WINDOWS = [
    *(Offer("count", windows) for windows in _COUNTED),
    Offer("share of rows", 1),
    *(Offer("active days", windows) for windows in _COUNTED),
    Offer("share of active days", 1),
    Offer("rows per active day"),
]
OF_CODES = [Offer("different", windows, of_flags=True) for windows in (1, 3, np.inf)]  # for its most varied columns


@once
def _next_in_burst(rows: Rows) -> np.ndarray:
    burst = question_of(rows).burst
    return next_equal(np.floor(rows.times.clip(-1e15 * burst) / burst), rows.found.pointer)


@once
def _bursts(rows: Rows, window: float) -> np.ndarray:
    """The days with any row; or, where the question's window is short, the like stretches of time."""
    return count_distinct(_next_in_burst(rows), rows.starts(window)[:, None], rows.stops)[:, 0]


def _of_active_days(fact: Fact) -> Sentence | None:
    question = question_of(fact.of)
    if question.burst != question.day or not fact.value or fact.of.is_of_late_cells:
        return None
    days = "1 day" if fact.value == 1 else f"{count_text(fact.value)} different days"
    return beside_usual_count(f"{fact.noun.all} fall on {days}", fact) if fact.count > 1 else None


@statistic(
    "active days",
    words="the number of days with any of {rows}",
    sql=lambda rows, column, window: rows.per_covered(rows.different(rows.bursts, window), window),
    topic="count",
    sentence=_of_active_days,
)
def _active_days(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _bursts(rows, window) / rows.covered(window)


@statistic(
    "share of active days",
    words="the days with any of {rows}, as a share of all so far",
    sql=lambda rows, column, window: rows.ratio(*(rows.different(rows.bursts, each) for each in (window, np.inf))),
    topic="count",
)
def _share_of_active_days(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(_bursts(rows, window), _bursts(rows, np.inf))


@statistic(
    "rows per active day",
    words="the number of {rows} on a day that has any",
    sql=lambda rows, column, window: rows.ratio(rows.counts(window), rows.different(rows.bursts, window)),
    topic="count",
)
def _rows_per_active_day(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rows.counts(window), _bursts(rows, window))


@once
def _next_with_code(rows: Rows, cell: Cell) -> np.ndarray:
    place = len(question_of(rows).aggregates) + question_of(rows).distinct[cell.table].index(cell.column)
    return next_equal(rows.measures(place), rows.found.pointer)


def _of_different(fact: Fact) -> Sentence | None:
    text = f"the number of different {fact.of.column} among {fact.noun.all} is {count_text(fact.value)}"
    return beside_usual_count(text, fact) if fact.value else None


@statistic(
    "different",
    words="the number of different {column} in {rows}",
    sql=lambda rows, column, window: rows.different(rows.values(column), window),
    sentence=_of_different,
)
def _different(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    starts = rows.starts(window)[:, None]
    return np.hstack([count_distinct(_next_with_code(rows, cell), starts, rows.stops) for cell in columns])
