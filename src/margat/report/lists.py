"""The page's lists: the queue, and the largest misses."""

from typing import Any

import numpy as np

from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.review import Queue, sides
from margat.analysis.wording import Reason
from margat.inputs.book import Row
from margat.inputs.words import chance_text, figure
from margat.report.page_data import clipped
from margat.report.views import Views
from margat.tasks import Numbers

MOST_LISTED = 15
_CITED = 3  # rows of each reason


def entry(views: Views, node: int, reasons: list[Reason], **facts: Any) -> dict[str, Any]:
    analysis, (key,) = views.analysis, views.book.keys([Row(node)])
    views.open(np.array([node]))
    worded = [
        (heading, [(each.text, views.cite(list(filter(views.book.has_id, each.rows))[:_CITED])) for each in own])
        for heading, own in sides(analysis.task, reasons)
    ]
    return {"id": key, "prediction": clipped(analysis.text(analysis.decided[[node]]))[0], "reasons": worded, **facts}


def waiting_first(analysis: GraphAnalysis) -> tuple[Queue, np.ndarray]:
    """The queue, and all the rows with those first. If all have labels, it holds those that were not trained on."""
    examples = analysis.examples
    rows, untrained = np.flatnonzero(~examples.has_label), np.setdiff1d(examples.rows, examples.learned.rows)
    rows = rows if len(rows) else untrained if len(untrained) else examples.rows
    others = np.setdiff1d(examples.rows, rows)
    ranked = Queue.of(analysis.task, rows, analysis.predictions[rows])
    return ranked, np.r_[ranked.nodes, Queue.of(analysis.task, others, analysis.predictions[others]).nodes]


def queue(views: Views, ranked: Queue) -> dict[str, Any]:
    analysis, nodes = views.analysis, ranked.nodes[:MOST_LISTED]
    text = figure if isinstance(analysis.task, Numbers) else chance_text
    entries = zip(nodes.tolist(), views.reasons(nodes), ranked.scores.tolist(), strict=False)
    return {
        "rows": [entry(views, node, reasons, score=text(score)) for node, reasons, score in entries],
        "total": int((~analysis.examples.has_label).sum()),
        "outcome": None if ranked.toward is None else views.explainer.wording.outcome(ranked.toward),
    }


def misses(scored: Views, rows: np.ndarray) -> list[dict[str, Any]]:
    """Of a number, among the `rows` that were `scored`. Each opens the prediction that missed."""
    analysis, entries = scored.analysis, []
    labels, predicted = analysis.examples.labels, analysis.decided
    nodes = rows[np.argsort(-np.abs(labels[rows] - predicted[rows]), kind="stable")[:MOST_LISTED]]
    for node, reasons in zip(nodes.tolist(), scored.reasons(nodes), strict=True):
        label, found = figure(labels[node]), entry(scored, node, [each._replace(rows=[]) for each in reasons])
        scored.remarks[node] = f"The true value was {label}, which makes it one of the largest misses in the score."
        name, time = found["id"], None
        if analysis.run.target.makes_labels:
            name, _, time = name.rpartition("@")
        entries.append(found | {"name": name, "time": time, "id": found["id"] + scored.suffix, "label": label})
    return entries
