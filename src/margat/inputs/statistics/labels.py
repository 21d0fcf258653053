"""Other rows' labels. In time a label waits until it is known; with no time, a row sees those of the other folds."""

import numpy as np

from margat.features.cells import Cell
from margat.features.label_inputs import FOLDS
from margat.inputs import label_words as words
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, folds_for
from margat.inputs.statistics.aggregates import sql_of

# What the trees are given, for each of the numbers that stand for a label.
OF_LINKS = [Offer("share", of_flags=True)]
OF_EARLIER_ROWS = [*OF_LINKS, Offer("recent share", of_flags=True)]  # two dated links away
OF_KNOWN = [Offer("number known", of_flags=True)]  # and once for them all


@statistic(
    "share",
    words="the mean of the {column} among {rows}",
    sql=sql_of("mean"),
    topic="labels",
    sentence=words.of_labels,
    rows=words.telling_labels,
)
def _share(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)


@statistic(
    "recent share",
    words="the mean of the {column} among {rows}, where the last few weigh most",
    sql=sql_of("recent mean"),
    topic="labels",
)
def _recent_share(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("recent mean", columns, window)


@statistic("number known", words="how many labels are known among {rows}", sql=sql_of("sum"), topic="count")
def _number_known(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    known = rows.reduced("sum", columns, window)
    if rows.wanted.filter != "other folds":
        return known
    # A labelled row sees fewer labels than the others. Unless that is made up for, the count tells them apart.
    assert rows.labels is not None and rows.examples is not None
    is_labelled = folds_for("other folds", rows.database, rows.labels)[rows.examples.rows] < FOLDS
    return known * np.where(is_labelled, FOLDS / (FOLDS - 1), 1)[:, None]
