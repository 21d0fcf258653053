"""How likely one of an example's link columns is to be wrong. A model says that, so no query can."""

import numpy as np

from margat.database.index import Way
from margat.features.cells import Cell
from margat.inputs.facts import Fact
from margat.inputs.input import Input, statistic
from margat.inputs.rows import Rows, once
from margat.inputs.words import Sentence, share, with_usual


def of_link(way: Way, clues: int) -> list[Input]:
    """What the trees are given, for a link that was found noisy. On ffsd the clues gained twice what the doubt did."""
    cells = [Cell("", "", "clue", number) for number in range(clues)]
    return [Input(way, statistic="doubt"), *(Input(way, cell, statistic="clue") for cell in cells)]


def _of_doubt(fact: Fact) -> Sentence | None:
    link = f"{fact.noun.one} {fact.of.key_names[fact.of.keys.pointer[fact.place]]}"
    text = f"the chance that its link to {link} is wrong is {share(fact.value)}"
    return with_usual(text, share(fact.value), share(fact.usual))


@once
def _doubt_and_clues(rows: Rows) -> np.ndarray:
    """`[groups, 1 + clues]`, with NaN for an example whose link is empty."""
    link = rows.database.doubts[rows.link.relation.name]
    values = np.full((len(rows.keys), 1 + link.width), np.nan, np.float32)
    values[rows.found.owners] = link.with_clues(rows.database, rows.found.rows)
    return values


@statistic("doubt", topic="doubt", sentence=_of_doubt, learned=True)
def _doubt(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _doubt_and_clues(rows)[:, 0]


@statistic("clue", topic="doubt", learned=True)
def _clue(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _doubt_and_clues(rows)[:, [1 + int(cell.value) for cell in columns]]
