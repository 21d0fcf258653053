"""How likely each class label is to be wrong, given predictions that never saw it."""

from typing import NamedTuple

import numpy as np

DOUBTFUL = 0.8  # a label's suspicion

_SUREST = 0.5  # of the nodes that are predicted to be of each class
_POOLED = 200  # nodes' worth of weight, with which a class's rate of errors is drawn to that of all
_MARGIN = 4.0  # times that rate, under which a label's probability makes it doubtful
_TOO_WEAK = 1 / 3  # the rate, as a part of the class's share


class Doubts(NamedTuple):
    suspicion: np.ndarray  # from 0 to 1, for each label
    unjudged: list[int]  # the classes that the model tells too poorly from the others; none of theirs is doubtful


def class_doubts(given: np.ndarray, predictions: np.ndarray) -> Doubts:
    """`given` has a flag per node and class.

    Where the model is surest of another class, a label can only be an error. How often each class is given there sets
    its threshold. So a class that is hard to recognise, but never given in error, is not doubted.
    """
    decided, confidence, classes = predictions.argmax(1), predictions.max(1), predictions.shape[1]
    sure = np.zeros(len(given), bool)
    for each in np.unique(decided):
        sure[decided == each] = confidence[decided == each] >= np.quantile(confidence[decided == each], 1 - _SUREST)
    elsewhere = decided[sure, None] != np.arange(classes)
    errors, chances = (given[sure] & elsewhere).sum(0), elsewhere.sum(0)
    overall = (errors.sum() + 0.5) / max(1, chances.sum())
    rates = (errors + _POOLED * overall) / (chances + _POOLED)
    weak = (errors > _TOO_WEAK * given.mean(0) * chances) | (chances == 0)
    own, rival = (predictions * given).sum(1), (predictions * ~given).max(1)
    against = rival * _MARGIN * DOUBTFUL / (1 - DOUBTFUL) * np.where(given.any(1), given @ rates, 1)
    suspicion = against / (against + own + 1e-300)
    return Doubts(np.where(given @ weak, DOUBTFUL * suspicion, suspicion), np.flatnonzero(weak & given.any(0)).tolist())
