"""The page's lists of the labels and links that are in doubt."""

from typing import Any

import numpy as np
import polars as pl

from margat.analysis.audit import MEANING, EdgeScores, audit_table, edge_scores, for_task
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.label_noise import DOUBTFUL
from margat.analysis.labels import audit_labels
from margat.analysis.link_words import neighbours_of
from margat.analysis.wording import Reason
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED
from margat.inputs.words import shown
from margat.report import lists
from margat.report.views import Views
from margat.tasks import Classes

_MOST_AUDITED = 500_000
_SUSPECT = 0.5


def _by_neighbours(views: Views, node: int, suggested: int) -> Reason:
    """Why the audit suggests a class. The model's own reasons may not, having learned the label by heart."""
    analysis, wording = views.analysis, views.explainer.wording
    others = neighbours_of(analysis.database, analysis.examples[np.array([node])]).others
    others = others[analysis.task.learnable(analysis.examples.labels[others])]
    alike = others[analysis.task.label_memberships(analysis.examples.labels[others])[:, suggested]]
    name = views.book.class_name(analysis.task, suggested)
    if 2 * len(alike) > len(others):
        text = f"{wording.neighbour_noun.described('labelled').saying(len(alike), len(others), 'be')} labelled {name}"
        return Reason(text, 1, "labels", [Row(each) for each in alike[:MOST_CITED].tolist()])
    return Reason(f"its columns and its surroundings are like those that are labelled {name}", 1, "labels", [])


def doubtful_labels(views: Views, scoring: GraphAnalysis) -> dict[str, Any]:
    labels, task, entries = audit_labels(scoring), scoring.task, []
    doubtful = labels.filter(pl.col("suspicion") > DOUBTFUL)
    first = doubtful.head(lists.MOST_LISTED)
    nodes, toward = first["node"].to_numpy(), None
    if isinstance(task, Classes):
        toward = np.array([task.class_of_interest(name) for name in first["suggested"]], np.int64)
    views.open(nodes)
    for row, found in zip(
        first.to_dicts(), views.explainer.explain(nodes, views.analysis.outputs[nodes], toward), strict=True
    ):
        label, suggested, reasons = shown(row["label"], 80), shown(row["suggested"], 80), found.reasons
        if toward is not None and not any(each.effect > 0 and each.topic.startswith("labels ") for each in reasons):
            reasons = [_by_neighbours(views, found.node, found.toward), *reasons]
        views.remarks[found.node] = (
            f"Its label looks wrong, with a suspicion of {row['suspicion']:.2f}: the audit suggests "
            f"{suggested or 'none'}."
        )
        entries.append(
            lists.entry(views, found.node, reasons, suspicion=row["suspicion"], label=label, suggested=suggested)
        )
    return {"rows": entries, "total": len(doubtful), "of": len(labels)}


def suspect_links(views: Views, scoring: GraphAnalysis, found: EdgeScores | None) -> dict[str, Any]:
    """Two rows are listed once, however many links join them."""
    database = scoring.given
    sampled = found is None and database.num_edges > _MOST_AUDITED
    if found is None:
        random = np.random.default_rng(scoring.seed)
        found = edge_scores(
            scoring, np.sort(random.choice(database.num_edges, _MOST_AUDITED, replace=False)) if sampled else None
        )
    entries: list[tuple[Any, ...]] = []
    for row in (
        audit_table(scoring, found).filter(pl.col("suspicion") > _SUSPECT).head(20 * lists.MOST_LISTED).to_dicts()
    ):
        first, second = database.edge_index[:, row["edge"]].tolist()
        if len(entries) < lists.MOST_LISTED and second not in views.suspects[first]:
            views.suspects[first].add(second)
            views.suspects[second].add(first)
            kind = row["link"] if database.topology.typed else None
            entries.append((*views.cite([Row(first), Row(second)]), kind, row["suspicion"], row["reason"]))
    total = int((found.suspicion > _SUSPECT).sum())
    return {
        "rows": entries,
        "total": total,
        "of": len(found.edges),
        "sampled": sampled,
        "false_share": found.false_share,
        "meaning": for_task(scoring.task, MEANING),
    }
