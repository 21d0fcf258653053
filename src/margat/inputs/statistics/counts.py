"""How many rows there are, and how many different things among them."""

from typing import TYPE_CHECKING

import numpy as np

from margat._arrays import distinct
from margat.features.cells import Cell
from margat.inputs.book import Row
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.nouns import ends_noun, rows_noun
from margat.inputs.rows import Rows, ratio
from margat.inputs.words import Sentence, count_text, with_usual

if TYPE_CHECKING:
    from margat.inputs.query.groups import Groups
    from margat.inputs.query.terms import Term

# What the trees are given.
OF_ONE_LINK = [Offer("count"), Offer("different ends")]
OF_TWO_LINKS = [Offer("mean count"), Offer("least count"), Offer("greatest count")]  # with no time
OF_EARLIER_ROWS = [Offer("count")]  # two dated links away


def beside_usual_count(text: str, fact: Fact) -> Sentence | None:
    """A count over a window that begins before the table does is scaled up, and so is not told."""
    sentence = with_usual(text, count_text(fact.value), count_text(fact.usual))
    if not fact.of.has_whole_window:
        return None
    return sentence if fact.value else fact.of_silence(sentence)


def _of_lacking_link(fact: Fact) -> Sentence:
    owner = fact.of.case.book.subjects_of(fact.of.examples.rows[[fact.place]])
    if fact.of.link.count_all(owner).any():
        return Sentence(f"{fact.noun.single()} was not known before it", "usually it is")
    return Sentence(f"it has no {fact.noun.one}", "usually it has one")


def _of_count(fact: Fact) -> Sentence | None:
    facts, database = fact.of, fact.of.database
    if facts.is_of_late_cells or facts.is_through_a_column:
        return None
    if facts.link.is_to_one:
        return None if fact.value else _of_lacking_link(fact)
    if facts.is_averaged:
        between, rows = ends_noun(database, facts.links[0]), rows_noun(database, facts.link, "them")
        text = f"{between.all} have {rows.counted(fact.value)} each, on average"
        return beside_usual_count(text, fact) if fact.count > 1 and facts.has_distinct_keys(fact.place) else None
    return beside_usual_count(fact.rows.existing(fact.value), fact)


def _busiest(fact: Fact) -> int:
    """Its place among the nodes that the first link leads to."""
    start, stop = fact.of.keys.pointer[fact.place : fact.place + 2]
    return start + int(fact.of.key_sizes[start:stop, 0].argmax())


def _of_busiest(fact: Fact) -> Sentence | None:
    facts, database = fact.of, fact.of.database
    if facts.link.is_to_one or facts.is_through_a_column:
        return None
    place, between, link = _busiest(fact), ends_noun(database, facts.links[0]), facts.link
    name, (rows, ends) = facts.key_names[place], facts.key_sizes[place]
    who = f"{between.single()} {name}" if between.article == "its" else f"{name}, one of {between.all},"
    if link.is_link_column or link.owner_type == link.other_type:
        return beside_usual_count(f"{who} has {rows_noun(database, link).counted(rows)}", fact)
    if rows == ends:
        return beside_usual_count(f"{who} is linked to {ends_noun(database, link).counted(ends)}", fact)
    return beside_usual_count(f"{who} is in {rows:,} rows of {link.relation.table}", fact)


def _busiest_node(fact: Fact) -> list[Row]:
    return [fact.of.case.book.node(int(fact.of.keys.others[_busiest(fact)]))]


def _of_different_ends(fact: Fact) -> Sentence | None:
    if fact.of.link.is_link_column:
        return None
    return beside_usual_count(ends_noun(fact.of.database, fact.of.link).existing(fact.value), fact)


def _count_sql(rows: "Groups", column: None, window: float) -> "Term":
    return rows.per_covered(rows.counts(window), window)


@statistic("count", words="the number of {rows}", sql=_count_sql, topic="count", sentence=_of_count)
def _count(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.counts(window) / rows.covered(window)


statistic("mean count", words="the mean number of {rows}", sql=_count_sql, topic="count", sentence=_of_count)(_count)
statistic("least count", words="the least number of {rows}", sql=_count_sql, topic="count", across="least")(_count)
statistic(
    "greatest count",
    words="the greatest number of {rows}",
    sql=_count_sql,
    topic="count",
    across="greatest",
    sentence=_of_busiest,
    rows=_busiest_node,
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
    sentence=_of_different_ends,
)
def _different_ends(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """Of one link, whose groups don't overlap."""
    nodes, places = rows.found.distinct_others
    pairs = distinct(rows.found.owners * len(nodes) + places)
    return np.bincount(pairs // max(1, len(nodes)), minlength=len(rows.keys))
