"""The values among which a question's aggregate picks, as `last(plan)` does: the latest, and the share of each."""

import numpy as np

from margat.features.cells import Cell
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows
from margat.inputs.statistics.aggregates import sql_of
from margat.inputs.words import Sentence, share, shown, with_usual
from margat.targets.question.statistics.windows import question_of

# What the trees are given.
LATEST = Offer("latest measure", of_flags=True)  # of a number that doesn't add up
OF_COMMON_VALUES = [LATEST, *(Offer("share of measure", windows, of_flags=True) for windows in (1, 3, np.inf))]


def _value(fact: Fact) -> str:
    assert fact.column is not None
    return repr(shown(question_of(fact).aggregates[fact.aggregate].common[int(fact.column.value)]))


def _of_latest(fact: Fact) -> Sentence:
    assert fact.column is not None
    subject = f"the latest {fact.column.column} of {fact.the_rows}"
    if fact.column.part == "picked":
        return Sentence(f"{subject} is {'' if fact.value else 'not '}{_value(fact)}")
    return with_usual(f"{subject} is {shown(fact.value)}", shown(fact.value), shown(fact.usual))


def _of_share(fact: Fact) -> Sentence:
    assert fact.column is not None
    text = f"{share(fact.value)} of {fact.the_rows} have {fact.column.column} {_value(fact)}"
    return with_usual(text, share(fact.value), share(fact.usual))


@statistic(
    "latest measure",
    words="the latest {column} of {rows}",
    sql=sql_of("latest"),
    topic="quantity",
    sentence=_of_latest,
    rows=Fact.last_row,
)
def _latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("latest", columns, window)


@statistic(
    "share of measure",
    words="the share of {rows} that have {column}",
    sql=sql_of("mean"),
    topic="quantity",
    sentence=_of_share,
)
def _share(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)
