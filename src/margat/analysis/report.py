"""One HTML file that says how good a model is, and why. A large graph is sampled, and the page says so."""

import warnings
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.analysis import figures
from margat.analysis.audit import audit_edges
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.config import Request
from margat.errors import MargatError, MargatWarning
from margat.graph.graph import changed, subgraph, with_edges
from margat.graph.ids import node_names
from margat.run.training import train
from margat.tasks import METRIC_NAMES

_MOST_AUDITED, _MOST_SUSPECTS, _MOST_CLASSES = 500_000, 25, 150
_MOST_SEARCHABLE, _MOST_NEIGHBOURS, _MOST_LINKS, _LONGEST = 5000, 24, 30_000, 60
_MOST_BASELINE_NODES = 20_000  # of each split
_MOST_BROWSER_BYTES = 5 << 20


def _scored_rows(analysis: GraphAnalysis) -> tuple[str, np.ndarray]:
    graph = analysis.graph
    for name, mask in (("test", graph.test_mask), ("validation", graph.val_mask), ("training", graph.train_mask)):
        if len(rows := np.flatnonzero(mask & labelled(graph.y))):
            return name, rows
    return "", rows


def _features_only(analysis: GraphAnalysis, rows: np.ndarray) -> float | None:
    """The score on `rows` of a model that sees no edge, where there are features and labels to train it."""
    graph, metric, random = analysis.graph, analysis.run.settings.metric, np.random.default_rng(analysis.seed)
    if not graph.x.shape[1]:
        return None
    groups = [np.flatnonzero(mask & labelled(graph.y)) for mask in (graph.train_mask, graph.val_mask)]
    nodes = np.unique(np.concatenate([rows, *(random.permutation(group)[:_MOST_BASELINE_NODES] for group in groups)]))
    alone = with_edges(changed(graph, x=graph.x[: graph.num_nodes]), np.empty((2, 0), np.int32))
    bare = changed(subgraph(alone, nodes), graph_id=None)
    try:
        with warnings.catch_warnings(action="ignore", category=MargatWarning):
            run = train(bare, Request.of("default", analysis.seed, model="mlp", layers=2, metric=metric))
    except MargatError:
        return None
    assert run is not None
    return run.task.score(metric, graph.y[rows], run.predict(run.encode(bare))[np.searchsorted(nodes, rows)])


def _verdict(analysis: GraphAnalysis, ours: float | None, alone: float | None, rows: int) -> str | None:
    if ours is None or alone is None:
        return None
    errors, words = analysis.task.gain(analysis.run.settings.metric, ours, alone, rows)
    verdict = "made no clear difference"
    if abs(errors) > 2:
        verdict = "helped" if errors > 0 else "hurt"
    return f"The graph {verdict}: {words} against the features alone."


def _answer(analysis: GraphAnalysis, split: str, rows: np.ndarray) -> dict[str, Any]:
    graph, task, metric = analysis.graph, analysis.task, analysis.run.settings.metric
    scores, known = task.scores(graph.y[rows], analysis.predictions[rows]), graph.train_mask & labelled(graph.y)
    constant = np.tile(task.baseline(graph.y[known if known.any() else rows]), (len(rows), 1))
    alone = _features_only(analysis, rows)
    values = {
        "This model": scores[metric],
        "Features only, no edges": alone,
        task.baseline_name: task.score(metric, graph.y[rows], constant),
    }
    # An error has no upper end, so the largest fills the bar.
    is_error = task.merit(metric, 1.0) < 0
    full = (max(value or 0 for value in values.values()) or 1) if is_error else 1
    bars = {
        name: (
            max(0, value or 0) / full,
            "not available" if value is None else format(value, ".4g" if is_error else ".1%"),
        )
        for name, value in values.items()
    }
    verdict = _verdict(analysis, scores[metric], alone, len(rows))
    return {"split": split, "metric": METRIC_NAMES[metric], "bars": bars, "verdict": verdict, "scores": scores}


def _clip(values: pl.Series) -> list[str | None]:
    if values.dtype.is_float():
        values = values.round_sig_figs(4)
    return [
        text if text is None or len(text) <= _LONGEST else text[: _LONGEST - 1] + "…" for text in values.cast(pl.String)
    ]


def _browser(analysis: GraphAnalysis, first: np.ndarray, most_links: int) -> dict[str, Any]:
    """Some nodes' neighbourhoods, `first` among them. `nodes` lists those, then their other neighbours."""
    graph, (pointer, sources) = analysis.graph, analysis.graph.topology.adjacency.arrays()
    others = np.random.default_rng(0).permutation(graph.num_nodes)[:_MOST_SEARCHABLE]
    chosen = list(dict.fromkeys([*first.tolist(), *others.tolist()]))
    sizes = np.diff(pointer)[chosen]
    chosen = chosen[: max(1, int((np.minimum(sizes, _MOST_NEIGHBOURS).cumsum() <= most_links).sum()))]
    place, links = {node: number for number, node in enumerate(chosen)}, []
    for node, size in zip(chosen, sizes, strict=False):
        row = slice(pointer[node], pointer[node + 1])
        weights = np.full(size, 1 / size) if analysis.attention is None else analysis.attention[row]
        heaviest = np.argsort(-weights, kind="stable")[:_MOST_NEIGHBOURS]
        links.append(
            [[place.setdefault(int(sources[row][e]), len(place)), round(float(weights[e]), 4)] for e in heaviest]
        )
    nodes = np.array(list(place))
    return {
        "ids": _clip(node_names(graph, nodes)),
        "labels": _clip(analysis.text(graph.y, nodes)),
        "predictions": _clip(analysis.text(analysis.decided, nodes)),
        "certainty": analysis.task.certainty_text(analysis.predictions[np.minimum(nodes, graph.num_nodes - 1)]),
        "colour": analysis.memberships[nodes].argmax(1).clip(max=len(figures.COLOURS) - 1).tolist(),
        "degrees": (sizes[: len(chosen)] - 1).tolist(),
        "links": links,
        "palette": figures.COLOURS,
    }


def _plots(analysis: GraphAnalysis, rows: np.ndarray) -> dict[str, str | None]:
    plainest, metric = analysis.task.metrics[0], analysis.run.settings.metric
    losses = {"Training, all terms": "loss", "Validation": "val_loss"}
    scores = {
        f"Training {METRIC_NAMES[plainest]}": f"train_{plainest}",
        f"Validation {METRIC_NAMES[metric]}": "val_score",
    }
    plots = {
        "loss": figures.image(figures.curves, analysis, losses),
        "score": figures.image(figures.curves, analysis, scores),
    }
    for plot, kind in figures.MISTAKE_PLOTS.items():
        suits = len(rows) and isinstance(analysis.task, kind)
        plots[plot.__name__] = figures.image(plot, analysis, rows) if suits else None
    for draw in (figures.attention, figures.smoothing, figures.embedding):
        plots[draw.__name__] = figures.image(draw, analysis) if analysis.hidden else None
    return plots


def render(analysis: GraphAnalysis, audit: pl.DataFrame | None = None) -> str:
    """`audit` is the result of `audit_edges`, if the caller has it."""
    graph, (split, rows) = analysis.graph, _scored_rows(analysis)
    audited = graph.num_edges if audit is not None else min(graph.num_edges, _MOST_AUDITED)
    if audit is None:
        chosen = np.random.default_rng(analysis.seed).choice(graph.num_edges, audited, replace=False)
        audit = audit_edges(analysis, np.sort(chosen))
    suspects = audit.head(_MOST_SUSPECTS)
    suspects = suspects.with_columns(
        pl.Series(column.name, _clip(column), pl.String) for column in suspects.select(pl.col("^(source|target).*$"))
    )
    ends, most_links = graph.edge_index[::-1, suspects["edge"].to_numpy()].T.ravel(), _MOST_LINKS
    while len(jinja2.utils.htmlsafe_json_dumps(browser := _browser(analysis, ends, most_links))) > _MOST_BROWSER_BYTES:
        most_links //= 2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        graph=graph,
        settings=analysis.run.settings,
        answer=_answer(analysis, split, rows) if split else None,
        members=analysis.run.members(),
        plots=_plots(analysis, rows),
        suspects=suspects.to_dicts(),
        audited=audited,
        browser=browser,
        most={
            "plotted": MOST_PLOTTED,
            "classes": _MOST_CLASSES,
            "neighbours": _MOST_NEIGHBOURS,
            "baseline": _MOST_BASELINE_NODES,
        },
    )
