"""Each node has a number. Outputs are its place and its log spread, on the scale of a `Transform`.

A prediction is three numbers: the expected value or the median, and the low and high end of an interval.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from pydantic import Field

from margat.config import Settings
from margat.database import Examples
from margat.errors import MargatError
from margat.tasks.task import Task
from margat.tasks.transform import Transform

if TYPE_CHECKING:
    from torch import Tensor

COVERAGE = 0.9  # of the interval
_FEWEST_FOR_INTERVAL = 9  # held-out labels: a new error exceeds the largest of n one time in n + 1
_LEVELS = (np.arange(32) + 0.5) / 32  # the quantiles that stand for the errors' distribution
_FEWEST_ERRORS = 100  # from which that distribution is measured, and not taken to be normal
_SPREAD_WEIGHT = 0.05  # of the spread's loss, which shares the network with the value's
_SMOOTH = 0.05  # in standard deviations: within this, the absolute error is rounded off so that it has a slope
_BEYOND = 1.0  # how far outside the training labels a prediction may lie, in standard deviations
_ANCHORS = np.linspace(-2, 2, 9)  # the centres of the groups that analysis sorts nodes into
_ALIKE = 0.5  # in standard deviations, for analysis; training has the setting `label_tolerance`


def _squared_error(outputs: "Tensor", targets: "Tensor") -> "Tensor":
    return (outputs[:, 0] - targets).square().sum() / max(1, len(outputs))


def _absolute_error(outputs: "Tensor", targets: "Tensor") -> "Tensor":
    return ((outputs[:, 0] - targets).square() + _SMOOTH**2).sqrt().sum() / max(1, len(outputs))


class Numbers(Task):
    kind = "numbers"
    metrics = ("rmse", "mae", "r2")

    transform: Transform
    median: bool = False  # whether it predicts that, which makes the absolute error least, in place of the mean
    lowest: float  # that a prediction can be
    highest: float
    # Errors, in units of the predicted spread: their quantiles, and how far `COVERAGE` of them reach.
    errors: tuple[float, ...] = tuple(map(NormalDist().inv_cdf, _LEVELS))
    reach: float = NormalDist().inv_cdf((1 + COVERAGE) / 2)
    held_out: int | None = Field(
        default=None, exclude=True
    )  # the labels that those were measured on; the run keeps the count

    @classmethod
    def fit(cls, train: Examples) -> Self:
        y = train.labels
        if y.min() == y.max():
            raise MargatError("The training nodes all have the same value. Label some nodes with another.")
        transform = Transform.fit(y)
        ends = transform.forward(np.array([y.min(), y.max()])) + np.array([-_BEYOND, _BEYOND])
        lowest, highest = transform.inverse(ends).tolist()
        # An amount that is never negative in training isn't so later.
        return cls(transform=transform, lowest=max(lowest, 0) if y.min() >= 0 else lowest, highest=highest)

    def for_metric(self, metric: str | None, train: Examples) -> Task:
        return Numbers.fit(train).model_copy(update={"median": True}) if metric == "mae" else self

    @classmethod
    def _homophily(cls, edges: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        """The share of edges that stay on one side of the median, and the correlation of their ends' ranks."""
        ends = y[edges]
        ordered = np.sort(ends, axis=None)
        ranks = (np.searchsorted(ordered, ends, "left") + np.searchsorted(ordered, ends, "right")) / 2
        ranks -= ranks.mean()
        correlation = np.mean(ranks[0] * ranks[1]) / max(np.mean(ranks**2), 1e-9)
        return float(np.mean((ranks[0] > 0) == (ranks[1] > 0))), float(correlation)

    def profile(self, y: np.ndarray) -> dict[str, Any]:
        return {"metric": "rmse", "paper_metric": "rmse"}

    @classmethod
    def values_of(cls, examples: Examples) -> np.ndarray:
        """The labels as numbers, though they may have passed for classes."""
        if examples.labels.ndim == 2:
            raise MargatError("The graph has several labels per node. To predict a number, give it one column.")
        if examples.labels.dtype.kind == "f":
            return examples.labels
        try:
            values = (
                examples.labels if examples.classes is None else np.array(examples.classes, np.float64)[examples.labels]
            )
        except ValueError as error:
            raise MargatError(f"The graph's labels are not numbers ({error}). Use NodeClassifier.") from None
        return np.where(examples.labels >= 0, values, np.nan)

    def aligned(self, examples: Examples) -> Examples:
        return replace(examples, labels=self.values_of(examples), classes=None)

    def text(self, y: np.ndarray, classes: list[str] | None = None) -> pl.Series:
        return pl.Series(y, nan_to_null=True)

    @property
    def outputs(self) -> int:
        return 2

    def as_inputs(self, y: np.ndarray) -> np.ndarray:
        return np.stack([self.transform.forward(y), np.ones(len(y))], 1, dtype=np.float32)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return self.transform.forward(y).astype(np.float32)

    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        errors = outputs[:, 0] - targets
        if self.median:
            sizes = np.hypot(errors, _SMOOTH)
            return float(sizes.sum()), np.stack([errors / sizes, np.zeros(len(errors))], 1)
        return float(np.square(errors).sum()), np.stack([2 * errors, np.zeros(len(errors))], 1)

    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        """The squared or the absolute error, and the spread's Laplace likelihood, which doesn't move the value."""
        errors, log_spread = (outputs[:, 0].detach() - targets).abs(), outputs[:, 1].clamp(-7, 3)
        surprise = (errors * (-log_spread).exp() + log_spread).sum() / max(1, len(outputs))
        error = _absolute_error if self.median else _squared_error
        return error(outputs, targets) + _SPREAD_WEIGHT * surprise

    def disagreement(self, outputs: "Tensor", teacher: "Tensor") -> "Tensor":
        return _squared_error(outputs, teacher[:, 0])

    def alike(self, targets: "Tensor", first: "Tensor", second: "Tensor", settings: Settings) -> "Tensor":
        return (targets[first] - targets[second]).abs() <= settings.label_tolerance

    @staticmethod
    def _spread(outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs[:, 1].clip(-7, 3), dtype=np.float64)

    def calibrated(self, outputs: np.ndarray, y: np.ndarray) -> Self:
        """Split conformal prediction, on errors in units of the predicted spread."""
        errors = (self.transform.forward(y) - outputs[:, 0]) / self._spread(outputs)
        rank = min(len(errors), math.ceil(COVERAGE * (len(errors) + 1)))
        reach = float(np.sort(np.abs(errors))[rank - 1])
        scaled_normal = np.array(self.errors) * reach / self.reach
        quantiles = np.quantile(errors, _LEVELS) if len(errors) >= _FEWEST_ERRORS else scaled_normal
        return self.model_copy(update={"errors": tuple(quantiles.tolist()), "reach": reach})

    def checked_on(self, labels: int) -> Self:
        return self.model_copy(update={"held_out": labels})

    def why_no_interval(self) -> str | None:
        if self.held_out is None or self.held_out >= _FEWEST_FOR_INTERVAL:
            return None
        return (
            f"There is no {COVERAGE:.0%} interval: it takes {_FEWEST_FOR_INTERVAL} validation labels, and the model "
            f"had {self.held_out}. Train with more, or ask for a lower --coverage."
        )

    def _values(self, outputs: np.ndarray, errors: Sequence[float]) -> np.ndarray:
        """`[nodes, errors]`: each node's value, had its error been each of these."""
        offsets = self._spread(outputs)[:, None] * np.array(errors)
        return self.transform.inverse(outputs[:, :1] + offsets).clip(self.lowest, self.highest)

    def _expected(self, outputs: np.ndarray) -> np.ndarray:
        # Undoing a curved transform gives the median, which is too low for a skewed amount. So average instead.
        return self._values(outputs, [0.0] if self.median or self.transform.width is None else self.errors).mean(1)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        expected, (low, high) = self._expected(outputs), self._values(outputs, [-self.reach, self.reach]).T
        return np.stack([expected, np.minimum(low, expected), np.maximum(high, expected)], 1)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0].copy()

    def certainty(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        if self.why_no_interval():
            return {}
        return {"low": predictions[:, 1], "high": predictions[:, 2]}

    def score(self, metric: str, y: np.ndarray, predictions: np.ndarray) -> float | None:
        errors = predictions[:, 0] - y
        if metric == "mae":
            return float(np.abs(errors).mean())
        if metric == "rmse":
            return float(np.sqrt(np.mean(errors**2)))
        return float(1 - np.mean(errors**2) / y.var()) if y.min() < y.max() else None

    def merit(self, metric: str, score: float | None) -> float:
        return super().merit(metric, score) * (1 if metric == "r2" else -1)

    def scores(self, y: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
        covered = (predictions[:, 1] <= y) & (y <= predictions[:, 2])
        return {
            "nodes": len(y),
            **{metric: self.score(metric, y, predictions) for metric in self.metrics},
            "coverage": None if self.why_no_interval() else float(covered.mean()),
        }

    def baseline(self, y: np.ndarray) -> np.ndarray:
        return np.array(
            [np.median(y) if self.median else y.mean(), *np.quantile(y, ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2))]
        )

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 2] - predictions[:, 1]

    def nonconformity(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(self.transform.forward(y) - outputs[:, 0]) / self._spread(outputs)

    def covering(self, outputs: np.ndarray, bound: float) -> dict[str, pl.Series | np.ndarray]:
        _, low, high = self.model_copy(update={"reach": bound}).predictions(outputs).T
        return {"low": low, "high": high}

    def memberships(self, predictions: np.ndarray) -> np.ndarray:
        return self.label_memberships(predictions[:, 0])

    def label_memberships(self, y: np.ndarray) -> np.ndarray:
        distances = self.transform.forward(y).clip(_ANCHORS[0], _ANCHORS[-1])[:, None] - _ANCHORS
        closeness = np.exp(-np.square(distances / _ALIKE), dtype=np.float32)
        return closeness / np.linalg.norm(closeness, axis=1, keepdims=True)

    def group_names(self) -> list[str]:
        values = self.transform.inverse(_ANCHORS).clip(self.lowest, self.highest)
        return [f"about {np.format_float_positional(value, 3, fractional=False, trim='-')}" for value in values]
