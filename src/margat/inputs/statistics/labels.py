"""Other rows' labels. In time a label waits until it is known; with no time, a row sees those of the other folds."""

import numpy as np

from margat.features.cells import Cell
from margat.features.label_inputs import FOLDS
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED, Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, folds_for, may_read
from margat.inputs.statistics.aggregates import sql_of
from margat.inputs.words import Sentence, share, shown, with_usual
from margat.tasks import Numbers

# What the trees are given, for each of the numbers that stand for a label.
OF_LINKS = [Offer("share", of_flags=True)]
OF_EARLIER_ROWS = [*OF_LINKS, Offer("recent share", of_flags=True)]  # two dated links away
OF_KNOWN = [Offer("number known", of_flags=True)]  # and once for them all


def _nodes_and_known(fact: Fact) -> tuple[np.ndarray, np.ndarray]:
    nodes, case = np.unique(fact.found.others), fact.case
    return nodes, nodes[may_read(fact.filter, fact.database, case.labels, case.example, nodes)]


def _all_known(fact: Fact) -> np.ndarray:
    return fact.case.labels.labels[fact.case.labels.shown]


def _class_told(fact: Fact, known: np.ndarray) -> tuple[int, np.ndarray, float]:
    """The class to speak of, which of the `known` rows have it, and its usual rate."""
    task = fact.case.task
    members = task.label_memberships(fact.case.labels.labels[known])
    rates = task.label_memberships(_all_known(fact)[:100_000]).mean(0)
    chosen = task.class_of_interest(None)
    chosen = int((members.mean(0) - rates).argmax()) if chosen is None else chosen
    return chosen, members[:, chosen], rates[chosen]


def _of_labels(fact: Fact) -> Sentence:
    (nodes, known), task, schema = _nodes_and_known(fact), fact.case.task, fact.book.schema
    rows = f"{fact.article} {len(nodes):,} {fact.noun}" if len(nodes) > 1 else fact.the_rows
    unknown = len(nodes) - len(known)
    if not len(known):
        return Sentence(f"no label is known among {rows}")
    if isinstance(task, Numbers):
        mean, usual = shown(fact.case.labels.labels[known].mean()), shown(np.median(_all_known(fact)))
        name = schema.tables[schema.main].label[0] if schema else "label"
        return with_usual(f"the {'known ' if unknown else ''}{name} of {rows} is {mean} on average", mean, usual)
    chosen, members, rate = _class_told(fact, known)
    count = int(members.sum())
    text = f"{count or 'none'} of {rows} {'are' if count > 1 else 'is'} labelled {fact.book.class_name(task, chosen)}"
    if unknown:
        text += f", and {unknown:,} {'are' if unknown > 1 else 'is'} unknown"
    return Sentence(text, f"usually {share(rate)}")


def _telling_labels(fact: Fact) -> list[Row]:
    nodes, known = _nodes_and_known(fact)
    if not len(known):
        cited = nodes
    elif isinstance(fact.case.task, Numbers):
        labels = fact.case.labels.labels[known]
        cited = known[np.argsort(labels if labels.mean() < np.median(_all_known(fact)) else -labels, kind="stable")]
    else:
        _, members, rate = _class_told(fact, known)
        cited = known[members if members.mean() > rate else ~members]
    return [Row(node) for node in cited[:MOST_CITED].tolist()]


@statistic(
    "share",
    words="the mean of the {column} among {rows}",
    sql=sql_of("mean"),
    topic="labels",
    sentence=_of_labels,
    rows=_telling_labels,
)
def _share(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)


@statistic(
    "recent share",
    words="the mean of the {column} among {rows}, where the last few weigh most",
    sql=sql_of("recent mean"),
    topic="labels",
    sentence=_of_labels,
    rows=_telling_labels,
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
