"""Finds the labels that are probably wrong."""

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.analysis.graph_analysis import GraphAnalysis, unit_rows
from margat.graph.graph import MASKS
from margat.graph.ids import graph_column, id_series
from margat.tables.split_names import SPLITS

_FOLDS = 5
_MOST_FITTED = 50_000
_FEWEST_FITTED = 30


def _second_opinion(analysis: GraphAnalysis, train: np.ndarray) -> np.ndarray:
    """Predictions for the `train` nodes, each from a linear model that never saw its label."""
    near = unit_rows(analysis.neighbours @ analysis.topics)
    x = 2 * np.hstack([analysis.topics[train], near[train], unit_rows(analysis.neighbours[train] @ near)])
    y, result = analysis.graph.y[train], analysis.predictions[train]
    order = np.random.default_rng(analysis.seed).permutation(len(train))
    for fold in range(_FOLDS):
        held, fitted = order[fold::_FOLDS], np.delete(order, slice(fold, None, _FOLDS))[:_MOST_FITTED]
        if (predictions := analysis.task.linear_predictions(x[fitted], y[fitted], x[held])) is not None:
            result[held] = predictions
    return result


def label_scores(analysis: GraphAnalysis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled nodes, the suspicion on each one's label, and the label suggested for it."""
    graph, task, predictions = analysis.graph, analysis.task, analysis.predictions.copy()
    # The network has partly learned the training labels by heart, the wrong ones too.
    train = np.flatnonzero(graph.train_mask & task.learnable(graph.y))
    if len(train) >= _FEWEST_FITTED:
        predictions[train] = (predictions[train] + _second_opinion(analysis, train)) / 2
    nodes = np.flatnonzero(labelled(graph.y))
    return nodes, task.label_suspicion(graph.y[nodes], predictions[nodes]), task.decide(predictions[nodes])


def audit_labels(analysis: GraphAnalysis) -> pl.DataFrame:
    graph, (nodes, suspicion, suggested) = analysis.graph, label_scores(analysis)
    split = np.select([getattr(graph, name)[nodes] for name in MASKS], range(len(SPLITS)), len(SPLITS))
    columns = {
        "id": id_series(graph).gather(nodes),
        "suspicion": suspicion,
        "label": analysis.text(graph.y[nodes]),
        "suggested": analysis.text(suggested),
        "split": pl.Series([*SPLITS, None]).gather(split),
        **graph_column(graph, nodes),
    }
    return pl.DataFrame(columns).sort("suspicion", descending=True, maintain_order=True)
