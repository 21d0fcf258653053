"""Finds the labels that are probably wrong."""

import numpy as np
import polars as pl

from margat.analysis.survey import Survey, unit_rows
from margat.analysis.tables import class_names, id_series
from margat.graph.splits import SPLITS, labelled

_FOLDS = 5
_MOST_FITTED = 50_000
_FEWEST_FITTED = 30


def _second_opinion(survey: Survey, train: np.ndarray, seed: int) -> np.ndarray:
    """Class probabilities for the `train` nodes, each from a linear model that never saw its label."""
    from sklearn.linear_model import LogisticRegression

    near = unit_rows(survey.neighbours @ survey.topics)
    x = 2 * np.hstack([survey.topics[train], near[train], unit_rows(survey.neighbours[train] @ near)])
    y, result = survey.graph.y[train], survey.probabilities[train]
    order = np.random.default_rng(seed).permutation(len(train))
    for fold in range(_FOLDS):
        held = order[fold::_FOLDS]
        fitted = np.delete(order, slice(fold, None, _FOLDS))[:_MOST_FITTED]
        if len(np.unique(y[fitted])) > 1:
            judge = LogisticRegression(C=0.5, max_iter=300).fit(x[fitted], y[fitted])
            result[held] = 0
            result[held[:, None], judge.classes_] = judge.predict_proba(x[held])
    return result


def label_scores(survey: Survey, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled nodes, the suspicion on each one's label, and the label suggested for it."""
    graph, chances = survey.graph, survey.probabilities.copy()
    nodes, y = np.flatnonzero(labelled(graph.y)), graph.y
    if y.ndim == 2:
        return nodes, np.abs(y[nodes] - chances[nodes]).max(1), survey.predicted[nodes]
    # The network has partly learned the training labels by heart, the wrong ones too.
    train = nodes[graph.train_mask[nodes] & (y[nodes] < chances.shape[1])]
    if len(train) >= _FEWEST_FITTED:
        chances[train] = (chances[train] + _second_opinion(survey, train, seed)) / 2
    chances = chances[nodes]
    given = y[nodes, None] == np.arange(chances.shape[1])
    own, rival = (chances * given).sum(1), (chances * ~given).max(1)
    return nodes, rival / (own + rival), chances.argmax(1)


def audit_labels(survey: Survey, seed: int) -> pl.DataFrame:
    nodes, suspicion, suggested = label_scores(survey, seed)
    graph = survey.graph
    split = np.select([getattr(graph, f"{name}_mask")[nodes] for name in SPLITS], range(len(SPLITS)), -1)
    columns = {
        "id": id_series(graph).gather(nodes),
        "suspicion": suspicion,
        "label": class_names(graph.y[nodes], survey.classes),
        "suggested": class_names(suggested, survey.classes),
        "split": class_names(split, list(SPLITS)),
    }
    return pl.DataFrame(columns).sort("suspicion", descending=True, maintain_order=True)
