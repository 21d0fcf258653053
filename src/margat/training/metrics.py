"""Scores of predictions. Only the two that are read in every epoch avoid scikit-learn's overhead."""

import warnings
from typing import Any

import numpy as np

from margat.config.settings import METRICS
from margat.training.model import Task


def _ranking(name: str, y: np.ndarray, probabilities: np.ndarray, task: Task) -> float | None:
    """ROC AUC or PR AUC: of the rarer of two classes, else the mean over the classes that occur."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    measure = roc_auc_score if name == "roc_auc" else average_precision_score
    columns = [task.positive] if task.classes == 2 and not task.multi_label else range(task.classes)
    truths = ((column, y[:, column] > 0 if task.multi_label else y == column) for column in columns)
    values = [measure(truth, probabilities[:, column]) for column, truth in truths if 0 < truth.sum() < len(truth)]
    return float(np.mean(values)) if values else None


def score(name: str, y: np.ndarray, probabilities: np.ndarray, task: Task) -> float | None:
    """One metric, or None where these labels leave it undefined."""
    if name in ("roc_auc", "pr_auc"):
        return _ranking(name, y, probabilities, task)
    predicted = task.decide(probabilities)
    if name == "macro_f1":
        from sklearn.metrics import f1_score

        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return float(f1_score(y, predicted, average="macro", zero_division=0))
    if not task.multi_label:
        return float((predicted == y).mean())
    if name == "accuracy":
        return float((predicted == y).all(1).mean())
    return 2 * int(np.count_nonzero(predicted & y)) / max(1, int(np.count_nonzero(predicted) + np.count_nonzero(y)))


def reliability(y: np.ndarray, probabilities: np.ndarray, task: Task, bins: int = 15) -> np.ndarray:
    """For each bin of confidence that is used: its mean confidence, its accuracy and its share."""
    right = (task.decide(probabilities) == y).ravel()
    confidence = (np.maximum(probabilities, 1 - probabilities) if task.multi_label else probabilities.max(1)).ravel()
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    counts = np.bincount(which)
    means = [np.bincount(which, values)[counts > 0] / counts[counts > 0] for values in (confidence, right)]
    return np.stack([*means, counts[counts > 0] / len(right)])


def calibration_error(y: np.ndarray, probabilities: np.ndarray, task: Task) -> float:
    confidence, accuracy, share = reliability(y, probabilities, task)
    return float(share @ np.abs(confidence - accuracy))


def all_scores(y: np.ndarray, probabilities: np.ndarray, task: Task, names: list[str]) -> dict[str, Any]:
    from sklearn.metrics import precision_recall_fscore_support

    result: dict[str, Any] = {"nodes": len(y)}
    for name in METRICS:
        result[name] = score(name, y, probabilities, task)
    result["calibration_error"] = calibration_error(y, probabilities, task)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        columns = precision_recall_fscore_support(
            y, task.decide(probabilities), labels=range(len(names)), zero_division=0
        )
    result["per_class"] = {
        name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "support": int(support)}
        for name, precision, recall, f1, support in zip(names, *columns, strict=True)
    }
    return result
