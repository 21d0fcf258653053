"""How many rows there are, and how many different things among them."""

import numpy as np

from margat._arrays import distinct
from margat.features.cells import Cell
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED, Fact, noun_of
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, once, ratio
from margat.inputs.window_kernels import count_distinct, next_equal
from margat.inputs.words import Sentence, count_text, counted, shown, with_usual

_COUNTED = (0.25, 0.5, 1, 3, 6, np.inf)

# What the trees are given.
OF_ONE_LINK = [Offer("count"), Offer("different ends")]
OF_TWO_LINKS = [Offer("mean count"), Offer("least count"), Offer("greatest count")]  # with no time
OF_EARLIER_ROWS = [Offer("count")]  # two dated links away
IN_WINDOWS = [  # of the rows of a question's entity
    *(Offer("count", windows) for windows in _COUNTED),
    Offer("share of rows", 1),
    *(Offer("active days", windows) for windows in _COUNTED),
    Offer("share of active days", 1),
    Offer("rows per active day"),
]
OF_CODES = [Offer("different", windows, of_flags=True) for windows in (1, 3, np.inf)]  # for its most varied columns


def _beside_usual(text: str, count: float, fact: Fact) -> Sentence:
    return with_usual(text, count_text(count), count_text(fact.usual))


def _of_count(fact: Fact) -> Sentence:
    count = float(np.diff(fact.found.pointer).mean())
    return _beside_usual(counted(count, fact.noun) + fact.span, count, fact)


@statistic("count", topic="count", sentence=_of_count)
def _count(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.counts(window) / rows.covered(window)


def _of_busiest(fact: Fact) -> Sentence:
    named, rows = fact.named(fact.keys[[np.diff(fact.found.pointer).argmax()]]), noun_of(fact.link, of_ends=False)
    is_table_of_edges = rows == fact.link.name
    text = f"{named} has {counted(fact.value, f'rows in {rows}' if is_table_of_edges else rows)}"
    return _beside_usual(text, fact.value, fact)


def _busiest_and_its_rows(fact: Fact) -> list[Row]:
    found, busiest = fact.found, np.diff(fact.found.pointer).argmax()
    others = found.others[(found.owners == busiest) & (found.others != fact.case.example.rows[0])]
    nodes = dict.fromkeys([int(fact.keys[busiest]), *others[: MOST_CITED - 1].tolist()])
    return [fact.book.node(node) for node in nodes]


statistic("mean count", topic="count")(_count)
statistic("least count", topic="count", across="least")(_count)
statistic("greatest count", topic="count", across="greatest", sentence=_of_busiest, rows=_busiest_and_its_rows)(_count)


@statistic("share of rows", topic="count")
def _share_of_rows(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rows.counts(window), rows.counts())


@statistic("different ends", topic="count")
def _different_ends(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """Of one link, whose groups don't overlap."""
    nodes, places = rows.found.distinct_others
    pairs = distinct(rows.found.owners * len(nodes) + places)
    return np.bincount(pairs // max(1, len(nodes)), minlength=len(rows.keys))


@once
def _next_in_burst(rows: Rows) -> np.ndarray:
    burst = rows.question.burst
    return next_equal(np.floor(rows.times.clip(-1e15 * burst) / burst), rows.found.pointer)


@once
def _bursts(rows: Rows, window: float) -> np.ndarray:
    """The days with any row; or, where the question's window is short, the like stretches of time."""
    return count_distinct(_next_in_burst(rows), rows.starts(window)[:, None], rows.stops)[:, 0]


def _of_active_days(fact: Fact) -> Sentence:
    assert fact.question is not None
    unit = "days" if fact.question.burst == fact.question.day else "occasions"
    count = float(len(np.unique(np.floor(fact.link.times(fact.found).at / fact.question.burst))))
    return _beside_usual(f"{fact.noun} on {counted(count, unit)}{fact.span}", count, fact)


@statistic("active days", topic="count", sentence=_of_active_days)
def _active_days(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _bursts(rows, window) / rows.covered(window)


@statistic("share of active days", topic="count")
def _share_of_active_days(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(_bursts(rows, window), _bursts(rows, np.inf))


@statistic("rows per active day", topic="count")
def _rows_per_active_day(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rows.counts(window), _bursts(rows, window))


@once
def _next_with_code(rows: Rows, cell: Cell) -> np.ndarray:
    place = 1 + rows.question.distinct[cell.table].index(cell.column)
    return next_equal(rows.measures(place), rows.found.pointer)


def _of_different(fact: Fact) -> Sentence:
    return _beside_usual(f"{shown(fact.value)} different {fact.column} in {fact.the_rows}", fact.value, fact)


@statistic("different", sentence=_of_different)
def _different(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    starts = rows.starts(window)[:, None]
    return np.hstack([count_distinct(_next_with_code(rows, cell), starts, rows.stops) for cell in columns])
