"""Learns to tell decoys from the given edges. The given edges that it still takes for decoys are the suspects."""

import warnings

import numpy as np
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_PLAINEST = 0.4  # the share of each kind of decoy that looks so false that hardly any true edge does
_CLEARLY_MORE = 1.6


class Judge:
    """The given edges are taken to be a mix of true ones, and of false ones like each kind of decoy."""

    def __init__(
        self, given: np.ndarray, decoys: list[np.ndarray], seed: int, trusted: np.ndarray | None = None
    ) -> None:
        """Each array has the features of some edges. It learns from the given ones that are `trusted`, or from all."""
        groups, self._from_all = [given if trusted is None else given[trusted], *decoys], trusted is None
        self._sizes = np.array([len(each) for each in groups])
        x, y = np.concatenate(groups).astype(np.float64), np.repeat(np.arange(len(groups)), self._sizes)
        models = [LogisticRegression(max_iter=300)]
        if self._sizes[1:].sum() > 1000 and self._from_all:  # enough to learn how the features interact
            options = {"alpha": 0.03, "batch_size": 512, "learning_rate_init": 0.005, "max_iter": 25}
            models.append(MLPClassifier((32,), random_state=seed % 2**32, **options))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._models = [make_pipeline(StandardScaler(), model).fit(x, y) for model in models]

        # Among the plainest decoys of each kind, the given edges are as frequent as their false part makes them.
        # Only the linear model is asked, since the other has partly learned the given edges by heart.
        ratios = [self._ratios(each, 1) for each in (given, *decoys)]
        bounds = [np.quantile(each[:, kind], 1 - _PLAINEST) for kind, each in enumerate(ratios[1:])]
        of_given, *of_decoys = ((each >= bounds).mean(0) for each in ratios)
        shares = nnls(np.stack(of_decoys, 1), of_given)[0].clip(1 / len(given))
        self.shares = shares / max(1.0, shares.sum())
        for _ in range(0 if self._from_all else 10):  # with true edges to compare with, the mix can be fitted
            self.shares = self._chances(ratios[0]).mean(0)

    def _chances(self, ratios: np.ndarray) -> np.ndarray:
        """Of being false in each way, from ratios to trusted edges."""
        weighted = ratios * self.shares
        return weighted / (weighted.sum(1, keepdims=True) + 1.001 - self.shares.sum())

    def _ratios(self, features: np.ndarray, models: int | None = None) -> np.ndarray:
        """How much more typical of each kind of decoy than of a given edge."""
        logs = [
            np.log(model.predict_proba(features[:, -self._models[0].n_features_in_ :].astype(np.float64)).clip(1e-12))
            for model in self._models[:models]
        ]
        likelihoods = np.mean(logs, 0) - np.log(self._sizes)
        return np.exp(likelihoods[:, 1:] - likelihoods[:, :1])

    def suspicion(self, features: np.ndarray) -> np.ndarray:
        if not self._from_all:
            return self._chances(self._ratios(features)).sum(1)
        chance = self._ratios(features) @ self.shares  # Bayes' rule
        return chance / (1 + chance**4) ** 0.25  # kept below 1, without ties


def best_judge(
    given: np.ndarray, decoys: list[np.ndarray], seed: int, trusted: np.ndarray, widths: tuple[int, ...]
) -> Judge:
    """Forged edges may differ from every decoy in some way that doesn't matter, and then pass for true.

    So where some edges are not `trusted`, a judge that reads only the last few features takes over if it finds
    clearly more false edges. `widths` are the counts of features to try.
    """
    judge = Judge(given, decoys, seed)
    for width in widths if 0 < trusted.sum() < len(trusted) else ():
        other = Judge(given[:, -width:], [each[:, -width:] for each in decoys], seed, trusted)
        judge = other if other.shares.sum() > _CLEARLY_MORE * judge.shares.sum() else judge
    return judge
