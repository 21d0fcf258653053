"""Scores of classes, by scikit-learn's definitions. Its checks take longer than a small graph's epoch."""

import numpy as np


def _counts_by_score(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives that have each distinct score, from the highest."""
    order = np.argsort(scores)[::-1]
    ranked = scores[order]
    starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    positives = np.add.reduceat(truth[order], starts, dtype=np.int64)
    return positives, np.diff(starts, append=len(scores)) - positives


def roc_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outranks a negative. A tie counts as half."""
    positives, negatives = _counts_by_score(truth, scores)
    return float(negatives @ (np.cumsum(positives) - positives / 2) / (positives.sum() * negatives.sum()))


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = _counts_by_score(truth, scores)
    precision = np.cumsum(positives) / np.cumsum(positives + negatives)
    return float(positives @ precision / positives.sum())


def class_scores(y: np.ndarray, decided: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """For at least so many classes. `y` and `decided` hold a class per node, or a column of 0 and 1 per class."""
    if y.ndim == 1:
        size = max(classes, y.max(initial=0) + 1)
        right, support, chosen = (np.bincount(each, minlength=size) for each in (y[y == decided], y, decided))
    else:
        right, support, chosen = (np.count_nonzero(each, axis=0) for each in (y * decided, y, decided))
    return {
        "precision": right / chosen.clip(1),
        "recall": right / support.clip(1),
        "f1": 2 * right / (support + chosen).clip(1),
        "support": support,
    }


def macro_f1(y: np.ndarray, decided: np.ndarray, classes: int) -> float:
    """Where each node has one class, a class that no node has or is given doesn't count."""
    f1 = class_scores(y, decided, classes)["f1"]
    return float(f1[np.union1d(y, decided)].mean() if y.ndim == 1 else f1.mean())
