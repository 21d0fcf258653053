"""How likely each class label is to be wrong, given predictions that never saw it."""

from typing import NamedTuple

import numpy as np

DOUBTFUL = 0.8  # a label's suspicion

_SUREST = 0.2  # of the nodes that are predicted to be of each class
_MARGIN = 8.0  # times the rate of errors, under which a label's probability makes it doubtful
_TOO_WEAK = 0.4  # that rate, as a part of the class's share


class Doubts(NamedTuple):
    suspicion: np.ndarray  # from 0 to 1, for each label
    unjudged: list[int]  # the classes that the model tells too poorly from the others; none of theirs is doubtful


def _at_least(counts: np.ndarray) -> np.ndarray:
    """What chance alone can't explain of these counts."""
    return np.maximum(0, counts - 2.5 * np.sqrt(counts))


def class_doubts(given: np.ndarray, predictions: np.ndarray) -> Doubts:
    """`given` has a flag per node and class. A label is doubtful if its probability is under its class's threshold.

    Where the model is surest of another class, a label can only be an error. The threshold rises with the rate of
    such errors, and with how well the model knows the class. So a class that is merely hard to tell is not doubted.
    """
    decided, confidence, own = predictions.argmax(1), predictions.max(1), (predictions * given).sum(1)
    sure = np.zeros(len(given), bool)
    for each in np.unique(decided):
        sure[decided == each] = confidence[decided == each] >= np.quantile(confidence[decided == each], 1 - _SUREST)
    elsewhere = decided[sure, None] != np.arange(given.shape[1])
    errors, chances, sizes = (given[sure] & elsewhere).sum(0), elsewhere.sum(0), given.sum(0)
    shares, known = sizes / max(1, len(given)), own @ given / sizes.clip(1)
    by_errors = np.minimum(_MARGIN * _at_least(errors.sum()) / max(1, chances.sum()), shares)
    thresholds = np.maximum(by_errors, 0.2 * known**3 * np.minimum(1, 3 * shares)) + 1e-9
    weak = (_at_least(errors) > _TOO_WEAK * shares * chances) | (known < shares + 0.05 * (1 - shares))
    against = DOUBTFUL / (1 - DOUBTFUL) * np.where(given.any(1), given @ thresholds, 1)
    suspicion = against / (against + own)
    return Doubts(np.where(given @ weak, DOUBTFUL * suspicion, suspicion), np.flatnonzero(weak & (sizes > 0)).tolist())
