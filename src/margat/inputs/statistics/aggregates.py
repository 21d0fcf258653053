"""Statistics of a column's cells. An empty cell is left out, as SQL leaves it out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from margat.features.cells import Cell, node_cells
from margat.inputs import column_words as words
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, ratio
from margat.inputs.window_kernels import reduce_windows

# What the trees are given, for each column of the rows that a way reaches.
MEANS = [Offer("mean", of_flags=True)]  # two undated links away, and of a question's entity
OF_PEERS = [*MEANS, Offer("least"), Offer("greatest")]  # one link away, in the table to predict
OF_ONE_LINK = [*OF_PEERS, Offer("sum")]  # in any other table
OF_EARLIER_ROWS = [  # two dated links away
    *MEANS,
    Offer("latest"),
    Offer("recent mean", of_flags=True),
    Offer("long mean", of_flags=True),
    Offer("sum"),
    Offer("least"),
    Offer("greatest"),
]
OF_EARLIER_PEERS = [Offer("above mean"), Offer("above latest")]  # besides, in the table to predict
IN_WINDOWS = [  # of the rows of a question's entity
    Offer("mean", 1, of_flags=True),
    Offer("sum", 1),
    Offer("sum", 3, of_flags=True),  # which counts the rows of one category
    *MEANS,
    Offer("least"),
    Offer("greatest"),
    Offer("at the last moment"),
]


def sql_of(reduction: str) -> Callable[..., Any]:
    """Of a statistic that is one of the rows' own reductions."""
    return lambda rows, column, window: rows.reduced(reduction, column, window)


@statistic(
    "mean",
    words="the mean {column} of {rows}",
    sql=sql_of("mean"),
    sentence=words.of_mean,
    rows=words.telling_rows,
    plainer=words.of_plain_column,
)
def _mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)


@statistic(
    "least",
    words="the lowest {column} of {rows}",
    sql=sql_of("least"),
    sentence=partial(words.stating, "lowest"),
    rows=words.equal_row,
    plainer=words.of_plain_column,
)
def _least(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("least", columns, window)


@statistic(
    "greatest",
    words="the highest {column} of {rows}",
    sql=sql_of("greatest"),
    sentence=partial(words.stating, "highest"),
    rows=words.equal_row,
    plainer=words.of_plain_column,
)
def _greatest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("greatest", columns, window)


@statistic(
    "sum",
    words="the total {column} of {rows}",
    sql=lambda rows, column, window: rows.per_covered(rows.reduced("sum", column, window), window),
    sentence=words.of_total,
    rows=words.telling_rows,
    plainer=words.of_plain_column,
)
def _sum(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    totals = rows.reduced("sum", columns, window)
    return totals if np.isinf(window) else totals / rows.covered(window)[:, None]


@statistic(
    "latest",
    words="the latest {column} of {rows}",
    sql=sql_of("latest"),
    sentence=words.of_latest,
    rows=words.rows_of_last_moment,
    plainer=words.of_plain_column,
)
def _latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The last cell that is not empty, or the mean of those of one moment."""
    return rows.reduced("latest", columns, window)


@statistic(
    "at the last moment",
    words="the mean {column} of {rows} at their last moment",
    sql=lambda rows, column, window: rows.at_the_last_moment().reduced("mean", column, window),
    sentence=words.of_latest,
    rows=words.rows_of_last_moment,
    plainer=words.of_plain_column,
)
def _at_the_last_moment(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The mean over the rows of the last moment, so that their order changes nothing."""
    begins = np.r_[True, rows.times[1:] != rows.times[:-1]][: len(rows.times)]
    moment_starts = np.r_[np.maximum.accumulate(np.arange(len(begins)) * begins), 0]
    starts = moment_starts[rows.stops - 1].clip(rows.starts(window), rows.stops)
    total, count = reduce_windows(rows.values(columns), starts[:, None], rows.stops)[:2, :, 0]
    return ratio(total, count)


@statistic("recent mean", words="the mean {column} of {rows}, where the last few weigh most", sql=sql_of("recent mean"))
def _recent_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("recent mean", columns, window)


@statistic(
    "long mean", words="the mean {column} of {rows}, where the last few dozen weigh most", sql=sql_of("long mean")
)
def _long_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("long mean", columns, window)


def _own_cells(rows: Rows, columns: list[Cell]) -> np.ndarray:
    assert rows.examples is not None
    return node_cells(rows.database, 0, columns, rows.examples.rows)


@statistic(
    "above mean",
    words="its own {column} less the mean of {rows}",
    sql=lambda rows, column, window: rows.own(column) - rows.reduced("mean", column, window),
    sentence=words.of_difference,
    plainer=words.of_plain_column,
)
def _above_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _own_cells(rows, columns) - rows.reduced("mean", columns, window)


@statistic(
    "above latest",
    words="its own {column} less the latest of {rows}",
    sql=lambda rows, column, window: rows.own(column) - rows.reduced("latest", column, window),
)
def _above_latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _own_cells(rows, columns) - rows.reduced("latest", columns, window)
