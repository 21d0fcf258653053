"""Learns to tell decoys from the given edges. The given edges that it still takes for decoys are the suspects."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from margat.trust.mixture import doubt_from, wrong_shares

_PLAINEST = 0.4  # the share of each kind of decoy that looks so false that hardly any true edge does


class Judge:
    """The given edges are taken to be a mix of true ones, and of false ones like each kind of decoy."""

    def __init__(self, given: np.ndarray, decoys: list[np.ndarray], seed: int) -> None:
        """Each array has the features of some edges."""
        groups = [given, *decoys]
        self._sizes = np.array([len(each) for each in groups])
        x, y = np.concatenate(groups).astype(np.float64), np.repeat(np.arange(len(groups)), self._sizes)
        models = [LogisticRegression(max_iter=300)]
        if self._sizes[1:].sum() > 1000:  # enough to learn how the features interact
            options = {"alpha": 0.03, "batch_size": 512, "learning_rate_init": 0.005, "max_iter": 25}
            models.append(MLPClassifier((32,), random_state=seed % 2**32, **options))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._models = [make_pipeline(StandardScaler(), model).fit(x, y) for model in models]

        # Only the linear model is asked, since the other has partly learned the given edges by heart.
        of_given, *of_decoys = (self._ratios(each, 1) for each in (given, *decoys))
        self.shares = wrong_shares(of_given, of_decoys, _PLAINEST)

    def _ratios(self, features: np.ndarray, models: int | None = None) -> np.ndarray:
        """How much more typical of each kind of decoy than of a given edge."""
        logs = [np.log(model.predict_proba(features.astype(np.float64)).clip(1e-12)) for model in self._models[:models]]
        likelihoods = np.mean(logs, 0) - np.log(self._sizes)
        return np.exp(likelihoods[:, 1:] - likelihoods[:, :1])

    def suspicion(self, features: np.ndarray) -> np.ndarray:
        return doubt_from(self._ratios(features), self.shares)
