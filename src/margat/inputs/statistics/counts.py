"""How many rows there are, and how many different things among them."""

from typing import TYPE_CHECKING

import numpy as np

from margat._arrays import distinct
from margat.features.cells import Cell
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED, Fact, noun_of
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, ratio
from margat.inputs.words import Sentence, count_text, counted, with_usual

if TYPE_CHECKING:
    from margat.inputs.query.groups import Groups
    from margat.inputs.query.terms import Term

# What the trees are given.
OF_ONE_LINK = [Offer("count"), Offer("different ends")]
OF_TWO_LINKS = [Offer("mean count"), Offer("least count"), Offer("greatest count")]  # with no time
OF_EARLIER_ROWS = [Offer("count")]  # two dated links away


def beside_usual_count(text: str, count: float, fact: Fact) -> Sentence:
    return with_usual(text, count_text(count), count_text(fact.usual))


def _of_count(fact: Fact) -> Sentence:
    count = float(np.diff(fact.found.pointer).mean())
    return beside_usual_count(counted(count, fact.noun) + fact.span, count, fact)


def _count_sql(rows: "Groups", column: None, window: float) -> "Term":
    return rows.per_covered(rows.counts(window), window)


@statistic("count", words="the number of {rows}", sql=_count_sql, topic="count", sentence=_of_count)
def _count(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.counts(window) / rows.covered(window)


def _of_busiest(fact: Fact) -> Sentence:
    named, rows = fact.named(fact.keys[[np.diff(fact.found.pointer).argmax()]]), noun_of(fact.link, of_ends=False)
    is_table_of_edges = rows == fact.link.name
    text = f"{named} has {counted(fact.value, f'rows in {rows}' if is_table_of_edges else rows)}"
    return beside_usual_count(text, fact.value, fact)


def _busiest_and_its_rows(fact: Fact) -> list[Row]:
    found, busiest = fact.found, np.diff(fact.found.pointer).argmax()
    others = found.others[(found.owners == busiest) & (found.others != fact.case.example.rows[0])]
    nodes = dict.fromkeys([int(fact.keys[busiest]), *others[: MOST_CITED - 1].tolist()])
    return [fact.book.node(node) for node in nodes]


statistic("mean count", words="the mean number of {rows}", sql=_count_sql, topic="count")(_count)
statistic("least count", words="the least number of {rows}", sql=_count_sql, topic="count", across="least")(_count)
statistic(
    "greatest count",
    words="the greatest number of {rows}",
    sql=_count_sql,
    topic="count",
    across="greatest",
    sentence=_of_busiest,
    rows=_busiest_and_its_rows,
)(_count)


@statistic(
    "share of rows",
    words="{rows}, as a share of all so far",
    sql=lambda rows, column, window: rows.ratio(rows.counts(window), rows.counts()),
    topic="count",
)
def _share_of_rows(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return ratio(rows.counts(window), rows.counts())


@statistic(
    "different ends",
    words="how many different rows {rows} lead to",
    sql=lambda rows, column, window: rows.different_ends(),
    topic="count",
)
def _different_ends(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """Of one link, whose groups don't overlap."""
    nodes, places = rows.found.distinct_others
    pairs = distinct(rows.found.owners * len(nodes) + places)
    return np.bincount(pairs // max(1, len(nodes)), minlength=len(rows.keys))
