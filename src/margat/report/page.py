"""Gathers the page's parts, in the order of its reader's questions. A large graph is sampled, and the page says so."""

from collections import Counter
from itertools import zip_longest
from typing import Any

import jinja2
import numpy as np
import polars as pl

from margat.analysis.audit import MEANING, EdgeScores, audit_table, edge_scores
from margat.analysis.explain import Explainer
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.analysis.label_noise import DOUBTFUL
from margat.analysis.labels import audit_labels
from margat.analysis.review import Queue, in_words
from margat.report import figures, scores
from margat.report.neighbourhoods import MOST_NEIGHBOURS, Neighbourhoods, clipped, node_keys
from margat.report.template import filled
from margat.run.run import Run
from margat.tasks import METRIC_NAMES

_MOST_AUDITED, _MOST_LISTED, _MOST_CLASSES = 500_000, 15, 150
_SAMPLE, _MOST_TOPICS = 30, 10  # for what matters
_WORK = 60_000  # for each node's reasons
_MOST_DATA_BYTES = 5 << 20


def _reasons(analysis: GraphAnalysis, explainer: Explainer, nodes: np.ndarray, toward: int | None) -> list[str]:
    found = explainer.explain(nodes, analysis.outputs[nodes], toward=toward, work=_WORK)
    return [in_words(explainer.reasons(each)) for each in found]


def _queue(analysis: GraphAnalysis, explainer: Explainer) -> dict[str, Any]:
    queue = Queue.of(analysis.run, analysis.examples, analysis.predictions)
    nodes = queue.nodes[:_MOST_LISTED]
    columns = (
        node_keys(analysis.database, nodes),
        queue.scores.tolist(),
        clipped(analysis.text(analysis.decided[nodes])),
        _reasons(analysis, explainer, nodes, queue.toward),
    )
    name = None if queue.toward is None else analysis.task.group_names()[queue.toward]
    return {"nodes": nodes.tolist(), "rows": list(zip(*columns, strict=False)), "total": len(queue.nodes), "name": name}


def _doubtful_labels(scoring: GraphAnalysis, analysis: GraphAnalysis, explainer: Explainer) -> dict[str, Any]:
    labels = audit_labels(scoring)
    doubtful = labels.filter(pl.col("suspicion") > DOUBTFUL)
    top, reasons = doubtful.head(_MOST_LISTED), []
    nodes, has_classes = top["node"].to_numpy(), scoring.task.groups(scoring.examples.labels) is not None
    for node, suggested in top.select("node", "suggested").rows():
        toward = scoring.task.class_of_interest(suggested) if has_classes else None
        reasons += _reasons(analysis, explainer, np.array([node]), toward)
    columns = (
        node_keys(scoring.database, nodes),
        top["suspicion"],
        clipped(top["label"]),
        clipped(top["suggested"]),
        reasons,
    )
    return {
        "nodes": nodes.tolist(),
        "rows": list(zip(*columns, strict=True)),
        "total": len(doubtful),
        "of": len(labels),
    }


def _suspects(scoring: GraphAnalysis, found: EdgeScores | None) -> dict[str, Any]:
    database = scoring.given
    sampled = found is None and database.num_edges > _MOST_AUDITED
    if found is None:
        random = np.random.default_rng(scoring.seed)
        found = edge_scores(
            scoring, np.sort(random.choice(database.num_edges, _MOST_AUDITED, replace=False)) if sampled else None
        )
    top = audit_table(scoring, found).head(_MOST_LISTED)
    ends = database.edge_index[:, top["edge"].to_numpy()]
    kinds = top["link"] if database.topology.typed else [None] * len(top)
    return {
        "ends": ends,
        "rows": list(
            zip(*(node_keys(database, each) for each in ends), kinds, top["suspicion"], top["reason"], strict=True)
        ),
        "total": int((found.suspicion > 0.5).sum()),
        "of": len(found.edges),
        "sampled": sampled,
        "false_share": found.false_share,
        "meaning": MEANING,
    }


def _what_matters(analysis: GraphAnalysis, explainer: Explainer) -> list[tuple[str, float]]:
    """For a model with no trees: each column's or kind of link's share of the effects among some nodes' reasons."""
    nodes = np.random.default_rng(0).permutation(analysis.database.num_nodes)[:_SAMPLE]
    totals = Counter[str]()
    for found in explainer.explain(nodes, analysis.outputs[nodes], work=_WORK):
        for reason in explainer.reasons(found):
            totals[reason.topic] += abs(reason.effect)  # type: ignore[assignment]
    return [(topic, total / totals.total()) for topic, total in totals.most_common(_MOST_TOPICS)]


def _plots(analysis: GraphAnalysis, rows: np.ndarray) -> dict[str, str | None]:
    plainest, metric = analysis.task.metrics[0], analysis.run.settings.metric
    losses = {"Training, all terms": "loss", "Validation": "val_loss"}
    curves = {
        f"Training {METRIC_NAMES[plainest]}": f"train_{plainest}",
        f"Validation {METRIC_NAMES[metric]}": "val_score",
    }
    plots = {
        "loss": figures.image(figures.curves, analysis, losses),
        "score": figures.image(figures.curves, analysis, curves),
    }
    for plot, kind in figures.MISTAKE_PLOTS.items():
        suits = len(rows) and isinstance(analysis.task, kind)
        plots[plot.__name__] = figures.image(plot, analysis, rows) if suits else None
    for draw in (figures.attention, figures.smoothing, figures.embedding):
        plots[draw.__name__] = figures.image(draw, analysis) if analysis.hidden else None
    return plots


def render(run: Run, source: Any, audit: EdgeScores | None = None, *, as_of: Any = None) -> str:
    """`audit` is the result of `edge_scores`, if the caller has it."""
    graph = run.graph_of(source)
    scoring = analysis = GraphAnalysis(run, run.read(graph, scoring=True))
    # Scores and audits read training labels only. The queue and the nodes are as `review` and `explain` have them.
    if (ask := run.asking(as_of)) or (run.blend.reads_labels and graph.split_drawn):
        analysis = GraphAnalysis(run, run.read(graph, ask=ask))
    explainer, (split, rows) = Explainer(run, analysis.prepared), scores.scored_rows(scoring)
    queue, labels, suspects = _queue(analysis, explainer), None, None
    listed, ends = queue["nodes"], np.empty((2, 0), np.int64)
    if run.question is None:  # whose links and labels are made from the rows, and so not in doubt
        labels, suspects = _doubtful_labels(scoring, analysis, explainer), _suspects(scoring, audit)
        in_turn, ends = zip_longest(listed, *suspects["ends"].tolist(), labels["nodes"]), suspects["ends"]
        listed = [node for nodes in in_turn for node in nodes if node is not None]
    neighbourhoods = Neighbourhoods(analysis, explainer, listed, ends)
    count = len(neighbourhoods.found)
    while len(jinja2.utils.htmlsafe_json_dumps(data := neighbourhoods.data(count))) > _MOST_DATA_BYTES and count > 1:
        count //= 2

    periods = scores.by_period(scoring)
    return filled(
        "report.html",
        graph=analysis.given,
        periods=periods,
        as_of=run.question and analysis.examples.time is not None and run.question.time_text(analysis.examples.time[0]),
        run=run,
        answer=scores.answer(scoring, split, rows) if split else None,
        members=scores.members(scoring),
        matters=list(run.findings.shares.items())[:_MOST_TOPICS] or _what_matters(analysis, explainer),
        queue=queue,
        labels=labels,
        suspects=suspects,
        plots=_plots(scoring, rows),
        data=data,
        openable=sum(each.node < analysis.database.num_nodes for each in neighbourhoods.found[:count]),
        most={"plotted": MOST_PLOTTED, "classes": _MOST_CLASSES, "neighbours": MOST_NEIGHBOURS, "sample": _SAMPLE},
    )
