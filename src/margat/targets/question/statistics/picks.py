"""The values among which a question's aggregate picks, as `last(plan)` does: the latest, and the share of each."""

import numpy as np

from margat.features.cells import Cell
from margat.inputs import column_words as words
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows
from margat.inputs.statistics.aggregates import sql_of

# What the trees are given.
LATEST = Offer("latest measure", of_flags=True)  # of a number that doesn't add up
OF_COMMON_VALUES = [LATEST, *(Offer("share of measure", windows, of_flags=True) for windows in (1, 3, np.inf))]


@statistic(
    "latest measure",
    words="the latest {column} of {rows}",
    sql=sql_of("latest"),
    topic="quantity",
    sentence=words.of_latest,
    rows=words.rows_of_last_moment,
)
def _latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("latest", columns, window)


@statistic(
    "share of measure",
    words="the share of {rows} that have {column}",
    sql=sql_of("mean"),
    topic="quantity",
    sentence=words.of_mean,
    rows=words.telling_rows,
)
def _share(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)
