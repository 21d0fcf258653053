"""A cheap second model, which judges an edge by all that is known of its two ends without it.

It is belief propagation on a block model. Each edge has a chance of joining two nodes of one class. That chance
is a logistic function of the edge's clues, and is fitted by expectation maximisation.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

_TEMPER = 0.6  # of each message, since the graph's cycles count the same evidence again
_KEPT = 0.3  # of the previous message, so that updates settle
_CERTAIN = 1e4  # the logit of a known label
_FIRST_GUESS = 0.7
_ROUNDS = 4
_RIDGE = 0.3


def own_opinions(x: np.ndarray, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Logits from a ridge regression on the features. A training node's are those of a fit without it."""
    classes = y[train]
    targets = np.eye(classes.max() + 1)[classes]
    shares = targets.mean(0)
    prior = np.log(shares + 1e-6)
    x = x / np.sqrt(np.square(x, dtype=np.float64).sum(1).mean()).clip(1e-12)
    rows = x[train]
    inverse = np.linalg.inv(rows.T @ rows + _RIDGE * np.eye(x.shape[1]))
    scores, leverage = x @ (inverse @ rows.T @ (targets - shares)), ((rows @ inverse) * rows).sum(1, keepdims=True)
    scores[train] = (scores[train] - leverage * (targets - shares)) / (1 - leverage)

    def likelihood(sharpness: float) -> float:
        return float(np.log((softmax(scores[train] * sharpness + prior, 1) * targets).sum(1) + 1e-12).sum())

    return scores * max(np.geomspace(0.5, 40, 12), key=likelihood) + prior


def _logistic_steps(clues: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Two steps of Newton's method, on targets that are probabilities."""
    for _ in range(2):
        chances = expit(clues @ weights)
        curvature = (clues.T * (chances * (1 - chances))) @ clues + np.eye(len(weights))
        weights = weights + np.linalg.solve(curvature, clues.T @ (targets - chances) - weights)
    return weights


class Witness:
    """Message `m` goes from `senders[m]` to `receivers[m]`. The second half are the first half's replies."""

    def __init__(
        self, ends: np.ndarray, opinions: np.ndarray, y: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> None:
        """It starts from the edges that touch no training node. Validation labels tell it which class is which."""
        self.opinions, self.y, self.train, self.val = opinions, y, train, val
        self.senders, self.receivers = ends.ravel(), ends[::-1].ravel()
        self.at_training = train[ends].any(0)
        count = len(self.senders)
        self._inbox = sparse.csr_array((np.ones(count), (self.receivers, np.arange(count))), shape=(len(y), count))
        self.shares = softmax(opinions, 1).mean(0).clip(1e-6, 1 - 1e-6)
        self._messages = np.zeros((count, opinions.shape[1]))
        self._pass(np.full(ends.shape[1], _FIRST_GUESS), train | val, 6, silent=self.at_training)

    def beliefs(self, known: np.ndarray) -> np.ndarray:
        """For each message, its sender's class as all but its receiver have it, given the `known` labels."""
        logits = self.opinions + self._inbox @ self._messages
        logits[known, self.y[known]] += _CERTAIN
        return softmax(logits[self.senders] - np.roll(self._messages, len(self.senders) // 2, 0), 1)

    def _pass(self, chances: np.ndarray, known: np.ndarray, times: int, silent: np.ndarray | None = None) -> None:
        chances = np.tile(chances, 2)[:, None]
        for _ in range(times):
            beliefs = self.beliefs(known)
            ratios = chances * beliefs / self.shares + (1 - chances) * (1 - beliefs) / (1 - self.shares)
            self._messages = _KEPT * self._messages + (1 - _KEPT) * _TEMPER * np.log(ratios + 1e-9)
            if silent is not None:
                self._messages[np.tile(silent, 2)] = 0

    def _likelihoods(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each edge's two ends, if it stays within a class and if it doesn't."""
        first, second = np.split(self.beliefs(known), 2)
        across = (first * (1 - second) + second * (1 - first)) / (1 - self.shares)
        return (first * second / self.shares).sum(1), across.sum(1) / 2

    def verdicts(self, clues: np.ndarray, *, aimed: bool) -> np.ndarray:
        """Each edge's chance of staying within a class. Validation labels weigh the clues, and judge no edge.

        If false edges were `aimed` at training nodes, those edges carry no message, and the labels judge them.
        Otherwise no edge is judged by its ends' labels, or it would be cleaner in training than elsewhere.
        """
        weights, chances = np.zeros(clues.shape[1]), np.full(len(clues), 0.5)
        for number in range(_ROUNDS):
            if number and not aimed:
                self._pass(chances, self.train, 3)
            within, across = self._likelihoods(self.train | self.val)
            for _ in range(4):
                weights = _logistic_steps(clues, _posterior(chances, within, across), weights)
                chances = expit(clues @ weights).clip(0.02, 0.95)
        return _posterior(chances, *self._likelihoods(self.train & aimed))


def _posterior(chances: np.ndarray, within: np.ndarray, across: np.ndarray) -> np.ndarray:
    return chances * within / (chances * within + (1 - chances) * across)
