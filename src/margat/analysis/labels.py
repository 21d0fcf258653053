"""Finds the labels that are probably wrong."""

from functools import partial

import numpy as np
import polars as pl
from scipy.stats import rankdata

from margat._arrays import labelled
from margat.analysis.graph_analysis import GraphAnalysis, unit_rows
from margat.errors import warn
from margat.graph.graph import MASKS
from margat.graph.ids import graph_column, id_series
from margat.models.trees import BoostedTrees
from margat.tables.split_names import SPLITS

_FOLDS = 5
_MOST_FITTED = 50_000
_FEWEST_FITTED = 30
_MOST_SUMMARIES = 40


def _inputs(analysis: GraphAnalysis, train: np.ndarray) -> np.ndarray:
    """The features, smoothed along the edges; and the ranks of the columns that the trees ask about most."""
    near = unit_rows(analysis.topics_around)
    parts = [2 * analysis.topics[train], 2 * near[train], 2 * unit_rows(analysis.neighbours[train] @ near)]
    for member in analysis.run.blend.members:
        if isinstance(trees := member.copies[0], BoostedTrees):
            columns = np.argsort(-trees.importance())[:_MOST_SUMMARIES]
            values = trees.summaries(analysis.encoded).mapped(train, partial(np.take, indices=columns, axis=1))
            values = np.where(np.isnan(values), trees.typical[columns], values)
            parts.append(3 * rankdata(values, axis=0).astype(np.float32) / len(train))
    return np.hstack(parts)


def unbiased_predictions(analysis: GraphAnalysis) -> np.ndarray:
    """The model has partly learned its training labels by heart. Those get a linear model's, out of fold."""
    graph, predictions = analysis.graph, analysis.predictions.copy()
    train = np.flatnonzero(graph.train_mask & analysis.task.learnable(graph.y))
    if len(train) < _FEWEST_FITTED or analysis.task.groups(graph.y) is None:
        return predictions
    x, y = _inputs(analysis, train), graph.y[train]
    order = np.random.default_rng(analysis.seed).permutation(len(train))
    for fold in range(_FOLDS):
        held, fitted = order[fold::_FOLDS], np.delete(order, slice(fold, None, _FOLDS))[:_MOST_FITTED]
        if (rows := analysis.task.linear_predictions(x[fitted], y[fitted], x[held])) is not None:
            predictions[train[held]] = rows
    return predictions


def audit_labels(analysis: GraphAnalysis) -> pl.DataFrame:
    """The most doubtful first. The last column, `node`, is each one's number."""
    graph, task, nodes = analysis.graph, analysis.task, np.flatnonzero(labelled(analysis.graph.y))
    predictions = unbiased_predictions(analysis)[nodes]
    suspicion, unjudged = task.label_doubts(graph.y[nodes], predictions)
    if unjudged:
        names = ", ".join(repr(task.group_names()[each]) for each in unjudged[:5])
        warn(f"The model is too weak to judge the labels of some classes, such as {names}. None is flagged.")
    split = np.select([getattr(graph, name)[nodes] for name in MASKS], range(len(SPLITS)), len(SPLITS))
    columns = {
        "id": id_series(graph).gather(nodes),
        "suspicion": suspicion,
        "label": analysis.text(graph.y[nodes]),
        "suggested": analysis.text(task.decide(predictions)),
        "split": pl.Series([*SPLITS, None]).gather(split),
        **graph_column(graph, nodes),
        "node": nodes,
    }
    return pl.DataFrame(columns).sort("suspicion", descending=True, maintain_order=True)
