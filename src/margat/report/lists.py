"""The page's lists: the queue, the largest misses, and the labels and links that are in doubt."""

from typing import Any

import numpy as np
import polars as pl

from margat.analysis.audit import MEANING, EdgeScores, audit_table, edge_scores, for_task
from margat.analysis.explain import Reason
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.label_noise import DOUBTFUL
from margat.analysis.labels import audit_labels
from margat.analysis.review import Queue, sides
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED
from margat.inputs.words import shown
from margat.report.views import Views, clipped
from margat.tasks import Numbers

_MOST_AUDITED, _MOST_LISTED = 500_000, 15
_CITED = 3  # rows of each reason
_SUSPECT = 0.5
_WORK = 400_000  # for the reasons of each node; see `Explainer`


def _entry(views: Views, node: int, reasons: list[Reason], **facts: Any) -> dict[str, Any]:
    (key,) = views.cite([Row(node)])
    worded = [
        (heading, [(each.text, views.cite(each.rows[:_CITED])) for each in own])
        for heading, own in sides(views.analysis.task, reasons)
    ]
    return {
        "id": key,
        "prediction": clipped(views.analysis.text(views.analysis.decided[[node]]))[0],
        "reasons": worded,
        **facts,
    }


def queue(views: Views) -> dict[str, Any]:
    """If every row has a label, it holds those that were not trained on."""
    analysis, examples = views.analysis, views.analysis.examples
    waiting = np.flatnonzero(~examples.has_label)
    rows = waiting if len(waiting) else np.setdiff1d(examples.rows, examples.learned.rows)
    rows = rows if len(rows) else examples.rows
    ranked = Queue.of(analysis.task, rows, analysis.predictions[rows])
    nodes = ranked.nodes[:_MOST_LISTED]
    entries = zip(nodes.tolist(), views.explain(nodes, ranked.toward, _WORK), ranked.scores, strict=False)
    name = None if ranked.toward is None else analysis.task.group_names()[ranked.toward]
    return {
        "rows": [_entry(views, node, reasons, score=shown(score)) for node, reasons, score in entries],
        "total": len(waiting),
        "name": name,
    }


def misses(views: Views, scoring: GraphAnalysis, rows: np.ndarray) -> list[dict[str, Any]]:
    """Of a number, among the scored `rows`. A question's are of past times, and so open as their entities are now."""
    labels, predicted = scoring.examples.labels, scoring.decided
    nodes = rows[np.argsort(-np.abs(labels[rows] - predicted[rows]), kind="stable")[:_MOST_LISTED]]
    facts = [{"label": shown(labels[node]), "scored": shown(predicted[node])} for node in nodes]
    if not scoring.run.target.makes_labels:
        for node, each in zip(nodes.tolist(), facts, strict=True):
            views.remarks[node] = f"In the score it was predicted to be {each['scored']}, one of the largest misses."
        return [
            _entry(views, node, reasons, **each)
            for node, reasons, each in zip(nodes.tolist(), views.explain(nodes, None, _WORK), facts, strict=True)
        ]
    entries, asked = [], set(views.book.database.ids.tolist())
    for node, each in zip(nodes, facts, strict=True):
        entity, _, time = scoring.database.ids[node].rpartition("@")
        views.cite([views.book.find(entity)] if entity in asked else [])
        entries.append({"id": entity, "time": time, "reasons": None, **each})
    return entries


def _by_neighbours(views: Views, node: int, suggested: int) -> Reason:
    """Why the audit suggests a class. The model's own reasons may not, having learned the label by heart."""
    analysis, topology = views.analysis, views.book.database.topology
    pointer, sources = topology.neighbours.arrays()
    others = np.unique(sources[pointer[node] : pointer[node + 1]])
    others = others[(others != node) & (others < len(analysis.examples))]
    others = others[analysis.task.learnable(analysis.examples.labels[others])]
    alike, name = (
        others[analysis.task.label_memberships(analysis.examples.labels[others])[:, suggested]],
        shown(analysis.task.group_names()[suggested]),
    )
    if 2 * len(alike) > len(others):
        text = f"{len(alike):,} of its {len(others):,} labelled neighbours {'are' if len(alike) > 1 else 'is'} {name}"
        return Reason(text, 1, "labels", [Row(each) for each in alike[:MOST_CITED].tolist()])
    return Reason(f"its columns and its surroundings are like those of rows that are labelled {name}", 1, "labels", [])


def doubtful_labels(views: Views, scoring: GraphAnalysis) -> dict[str, Any]:
    labels, task, entries = audit_labels(scoring), scoring.task, []
    doubtful = labels.filter(pl.col("suspicion") > DOUBTFUL)
    for row in doubtful.head(_MOST_LISTED).to_dicts():
        node, label, suggested = row["node"], shown(row["label"], 80), shown(row["suggested"], 80)
        toward = (
            None
            if task.groups(scoring.examples.labels) is None or isinstance(task, Numbers)
            else task.class_of_interest(row["suggested"])
        )
        views.explained.pop(node, None)
        (reasons,) = views.explain(np.array([node]), toward, _WORK)
        if toward is not None and not any(each.effect > 0 and each.topic == "labels" for each in reasons):
            reasons = [_by_neighbours(views, node, toward), *reasons]
        views.remarks[node] = (
            f"Its label looks wrong, with a suspicion of {row['suspicion']:.2f}: the audit suggests "
            f"{suggested or 'none'}."
        )
        entries.append(_entry(views, node, reasons, suspicion=row["suspicion"], label=label, suggested=suggested))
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
    for row in audit_table(scoring, found).filter(pl.col("suspicion") > _SUSPECT).head(20 * _MOST_LISTED).to_dicts():
        first, second = database.edge_index[:, row["edge"]].tolist()
        if len(entries) < _MOST_LISTED and second not in views.suspects[first]:
            views.suspects[first].add(second)
            views.suspects[second].add(first)
            kind = row["link"] if database.topology.typed else None
            entries.append((*views.cite([Row(first), Row(second)]), kind, row["suspicion"], row["reason"]))
    ends = np.array([node for node, others in views.suspects.items() if others and node < database.num_nodes], np.int64)
    views.explain(ends, None, _WORK)
    total = int((found.suspicion > _SUSPECT).sum())
    return {
        "rows": entries,
        "total": total,
        "of": len(found.edges),
        "sampled": sampled,
        "false_share": found.false_share,
        "meaning": for_task(scoring.task, MEANING),
    }
