"""Finds the labels that are probably wrong."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from margat.analysis.graph_analysis import GraphAnalysis, unit_rows
from margat.analysis.label_noise import Doubts, class_doubts
from margat.database.ids import graph_column, id_series
from margat.errors import warn
from margat.inputs import compute
from margat.models.trees import BoostedTrees
from margat.tables.split_names import SPLITS, TRAIN
from margat.tasks import Classes, Numbers, Task

_FOLDS = 5
_MOST_FITTED = 50_000
_FEWEST_FITTED = 30
_MOST_SUMMARIES = 40


def _importance(trees: BoostedTrees) -> np.ndarray:
    """For each column, how far the leaves that it tells apart differ, summed over the trees."""
    forest, totals = trees.forest, np.zeros(len(trees.typical))
    leaves = np.arange(forest.leaves.shape[1])
    for level in range(forest.features.shape[1]):
        gaps = np.abs(forest.leaves - forest.leaves[:, leaves ^ (1 << level)]).mean((1, 2))
        np.add.at(totals, forest.features[:, level], gaps * np.isfinite(forest.thresholds[:, level]))
    return totals


def _inputs(analysis: GraphAnalysis, train: np.ndarray) -> np.ndarray:
    """The features, smoothed along the edges; and the ranks of the columns that the trees ask about most."""
    near = unit_rows(analysis.topics_around)
    parts = [2 * analysis.topics[train], 2 * near[train], 2 * unit_rows(analysis.neighbours[train] @ near)]
    for member in analysis.run.blend.members:
        if isinstance(trees := member.copies[0], BoostedTrees):
            columns = np.argsort(-_importance(trees))[:_MOST_SUMMARIES]
            inputs, encoded = [trees.inputs[place] for place in columns], analysis.encoded
            values = compute(inputs, encoded.database, analysis.examples[train], encoded.known_labels)
            values = np.where(np.isnan(values), trees.typical[columns], values)
            parts.append(3 * rankdata(values, axis=0).astype(np.float32) / len(train))
    return np.hstack(parts)


def unbiased_predictions(analysis: GraphAnalysis) -> np.ndarray:
    """The model has partly learned its training labels by heart. Those get a linear model's, out of fold."""
    from sklearn.linear_model import LogisticRegression

    examples, predictions = analysis.examples, analysis.predictions.copy()
    train = np.flatnonzero((examples.part == TRAIN) & analysis.task.learnable(examples.labels))
    if len(train) < _FEWEST_FITTED or not isinstance(analysis.task, Classes):
        return predictions
    x, y = _inputs(analysis, train), examples.labels[train]
    order = np.random.default_rng(analysis.seed).permutation(len(train))
    for fold in range(_FOLDS):
        held, fitted = order[fold::_FOLDS], np.delete(order, slice(fold, None, _FOLDS))[:_MOST_FITTED]
        if len(np.unique(y[fitted])) > 1:
            halves = np.full(len(y[fitted]), 0.5)  # doubles the penalty, whose own argument changes name by version
            model = LogisticRegression(max_iter=300).fit(x[fitted], y[fitted], sample_weight=halves)
            predictions[train[held]] = 0
            predictions[train[held, None], model.classes_] = model.predict_proba(x[held])
    return predictions


def label_doubts(task: Task, y: np.ndarray, predictions: np.ndarray) -> Doubts:
    """How much the predictions contradict each label."""
    if isinstance(task, Classes):
        return class_doubts(task.as_inputs(y), predictions.astype(np.float64))
    if isinstance(task, Numbers):  # 0.8 for a label three times as far from its interval's middle as the ends are
        low, high = task.transform.forward(predictions[:, 1:]).T
        distance = np.square((2 * task.transform.forward(y) - low - high) / np.maximum(high - low, 1e-6))
        return Doubts(distance / (distance + 9 / 4), [])
    return Doubts(np.abs(y - predictions).max(1), [])


def audit_labels(analysis: GraphAnalysis) -> pl.DataFrame:
    """The most doubtful first. The last column, `node`, is each one's number."""
    database, task, examples = analysis.database, analysis.task, analysis.examples[analysis.examples.has_label]
    nodes = examples.rows
    predictions = unbiased_predictions(analysis)[nodes]
    suspicion, unjudged = label_doubts(task, examples.labels, predictions)
    if unjudged:
        names = ", ".join(repr(task.group_names()[each]) for each in unjudged[:5])
        warn(f"The model is too weak to judge the labels of some classes, such as {names}. None is flagged.")
    columns = {
        "id": id_series(database).gather(nodes),
        "suspicion": suspicion,
        "label": analysis.text(examples.labels),
        "suggested": analysis.text(task.decide(predictions)),
        "split": pl.Series([*SPLITS, None]).gather(examples.part),
        **graph_column(database, nodes),
        "node": nodes,
    }
    return pl.DataFrame(columns).sort("suspicion", descending=True, maintain_order=True)
