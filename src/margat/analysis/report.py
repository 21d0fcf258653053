"""One HTML file that says how good a model is, and why. A large graph is sampled, and the page says so."""

import warnings
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl

from margat.analysis import figures
from margat.analysis.audit import audit_edges
from margat.analysis.survey import MOST_PLOTTED, Survey
from margat.analysis.tables import class_names, confidence, id_series
from margat.config.settings import METRICS
from margat.errors import MargatError, MargatWarning
from margat.graph.graph import changed, subgraph, with_edges
from margat.graph.splits import labelled
from margat.training.fit import fit
from margat.training.metrics import all_scores, score

_MOST_AUDITED, _MOST_SUSPECTS, _MOST_CLASSES = 500_000, 25, 150
_MOST_SEARCHABLE, _MOST_NEIGHBOURS, _MOST_LINKS, _LONGEST = 5000, 24, 30_000, 60
_MOST_BASELINE_NODES = 20_000  # of each split
_MOST_BROWSER_BYTES = 5 << 20


def _scored_rows(survey: Survey) -> tuple[str, np.ndarray]:
    graph = survey.graph
    for name, mask in (("test", graph.test_mask), ("validation", graph.val_mask), ("training", graph.train_mask)):
        if len(rows := np.flatnonzero(mask & labelled(graph.y))):
            return name, rows
    return "", rows


def _features_only(survey: Survey, rows: np.ndarray, seed: int) -> float | None:
    """The score on `rows` of a model that sees no edge, where there are features and labels to train it."""
    graph, model, random = survey.graph, survey.model, np.random.default_rng(seed)
    if not graph.x.shape[1]:
        return None
    groups = [np.flatnonzero(mask & labelled(graph.y)) for mask in (graph.train_mask, graph.val_mask)]
    nodes = np.unique(np.concatenate([rows, *(random.permutation(group)[:_MOST_BASELINE_NODES] for group in groups)]))
    bare = changed(subgraph(with_edges(graph, np.empty((2, 0), np.int32)), nodes), graph_id=None, _origin=graph._origin)
    request = {"model": "mlp", "layers": 2, "metric": model.settings.metric}
    try:
        with warnings.catch_warnings(action="ignore", category=MargatWarning):
            baseline, probabilities = fit(bare, "default", request, seed)
    except MargatError:
        return None
    return score(model.settings.metric, graph.y[rows], probabilities[np.searchsorted(nodes, rows)], baseline.task)


def _answer(survey: Survey, split: str, rows: np.ndarray, seed: int) -> dict[str, Any]:
    graph, task, metric = survey.graph, survey.model.task, survey.model.settings.metric
    scores = all_scores(graph.y[rows], survey.probabilities[rows], task, survey.classes[: task.classes])
    known = graph.y[graph.train_mask & labelled(graph.y)]
    known = known if len(known) else graph.y[rows]
    prior = (
        known.mean(0) if task.multi_label else np.bincount(known, minlength=task.classes)[: task.classes] / len(known)
    )
    bars = {
        "This model": scores[metric],
        "Features only, no edges": _features_only(survey, rows, seed),
        "Always the majority class": score(
            metric, graph.y[rows], np.broadcast_to(prior, (len(rows), len(prior))), task
        ),
    }
    ours, alone, _ = bars.values()
    verdict = None
    if ours is not None and alone is not None:
        # Two standard errors of a share, as a rough guide for any of the metrics.
        noise, gain = 2 * np.sqrt(max(alone * (1 - alone), 0.01) / len(rows)), ours - alone
        verdict = (
            "The graph helped"
            if gain > noise
            else "The graph hurt"
            if gain < -noise
            else "The graph made no clear difference"
        )
        verdict += f": {100 * gain:+.1f} points against the features alone."
    return {"split": split, "metric": METRICS[metric], "bars": bars, "verdict": verdict, "scores": scores}


def _clip(values: pl.Series) -> list[str | None]:
    return [
        text if text is None or len(text) <= _LONGEST else text[: _LONGEST - 1] + "…" for text in values.cast(pl.String)
    ]


def _browser(survey: Survey, first: np.ndarray, most_links: int) -> dict[str, Any]:
    """Some nodes' neighbourhoods, `first` among them. `nodes` lists those, then their other neighbours."""
    graph, (pointer, sources) = survey.graph, survey.graph._edges.adjacency.arrays()
    chosen = list(
        dict.fromkeys(
            [*first.tolist(), *np.random.default_rng(0).permutation(graph.num_nodes)[:_MOST_SEARCHABLE].tolist()]
        )
    )
    sizes = np.diff(pointer)[chosen]
    chosen = chosen[: max(1, int((np.minimum(sizes, _MOST_NEIGHBOURS).cumsum() <= most_links).sum()))]
    place, links = {node: number for number, node in enumerate(chosen)}, []
    for node, size in zip(chosen, sizes, strict=False):
        row = slice(pointer[node], pointer[node + 1])
        weights = np.full(size, 1 / size) if survey.attention is None else survey.attention[row]
        heaviest = np.argsort(-weights, kind="stable")[:_MOST_NEIGHBOURS]
        links.append(
            [[place.setdefault(int(sources[row][e]), len(place)), round(float(weights[e]), 4)] for e in heaviest]
        )
    nodes = np.array(list(place))
    sure = confidence(survey.probabilities[nodes], multi_label=survey.model.task.multi_label)
    return {
        "ids": _clip(id_series(graph).gather(nodes)),
        "labels": _clip(class_names(graph.y[nodes], survey.classes)),
        "predictions": _clip(class_names(survey.predicted[nodes], survey.classes)),
        "confidence": (100 * sure).round().astype(int).tolist(),
        "colour": survey.probabilities[nodes].argmax(1).clip(max=len(figures.COLOURS) - 1).tolist(),
        "degrees": (sizes[: len(chosen)] - 1).tolist(),
        "links": links,
        "palette": figures.COLOURS,
    }


def render(survey: Survey, seed: int, audit: pl.DataFrame | None = None) -> str:
    """`audit` is the result of `audit_edges`, if the caller has it."""
    graph, (split, rows) = survey.graph, _scored_rows(survey)
    audited = graph.num_edges if audit is not None else min(graph.num_edges, _MOST_AUDITED)
    if audit is None:
        audit = audit_edges(
            survey, seed, np.sort(np.random.default_rng(seed).choice(graph.num_edges, audited, replace=False))
        )
    suspects = audit.head(_MOST_SUSPECTS)
    suspects = suspects.with_columns(
        pl.Series(column.name, _clip(column), pl.String) for column in suspects.select(pl.col("^(source|target).*$"))
    )
    ends, most_links = graph.edge_index[::-1, suspects["edge"].to_numpy()].T.ravel(), _MOST_LINKS
    while len(jinja2.utils.htmlsafe_json_dumps(browser := _browser(survey, ends, most_links))) > _MOST_BROWSER_BYTES:
        most_links //= 2

    metric = METRICS[survey.model.settings.metric]
    plots = {
        "loss": figures.image(figures.curves, survey, {"Training, all terms": "loss", "Validation": "val_loss"}),
        "score": figures.image(
            figures.curves, survey, {"Training accuracy": "train_accuracy", f"Validation {metric}": "val_score"}
        ),
        **{
            draw.__name__: figures.image(draw, survey, rows) if split else None
            for draw in (figures.confusion, figures.calibration)
        },
        **{
            draw.__name__: figures.image(draw, survey)
            for draw in (figures.attention, figures.smoothing, figures.embedding)
        },
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        graph=graph,
        settings=survey.model.settings,
        answer=_answer(survey, split, rows, seed) if split else None,
        plots=plots,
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
