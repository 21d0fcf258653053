"""A total over a window, which is mostly zero and has a long tail. The output is its expected value's logarithm."""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import PositiveFloat

from margat.database import Examples
from margat.tasks.numbers import COVERAGE, Numbers

if TYPE_CHECKING:
    from torch import Tensor

# Of Tweedie's loss. Near 1 it keeps the total right; at 1.5, the shop's largest buyers were predicted far too low.
POWER = 1.2
_ROWS_PER_BIN, _MOST_BINS = 200, 10
BEYOND = 10  # times the greatest training label, which no prediction exceeds


def signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


class Amounts(Numbers):
    kind = "amounts"

    scale: PositiveFloat = 1.0  # the mean training label
    # An error is measured between square roots. These are some predictions' roots, and the usual error at each.
    roots: tuple[float, ...] = (1.0,)
    spreads: tuple[float, ...] = (1.0,)

    @classmethod
    def fit(cls, train: Examples) -> Self:
        amounts = train.labels.clip(0)
        changes = {"scale": float(amounts.mean()), "lowest": 0.0, "highest": BEYOND * float(amounts.max())}
        return super().fit(train).model_copy(update=changes)

    @property
    def outputs(self) -> int:
        return 1

    @property
    def input_width(self) -> int:
        return 2

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (y.clip(0) / self.scale).astype(np.float32)

    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        logs = outputs[:, 0].clamp(-20, 20)
        losses = targets * ((1 - POWER) * logs).exp() / (POWER - 1) + ((2 - POWER) * logs).exp() / (2 - POWER)
        return losses.sum() / max(1, len(outputs))

    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        logs = outputs[:, 0].clip(-20, 20)
        too_low, too_high = targets * np.exp((1 - POWER) * logs), np.exp((2 - POWER) * logs)
        return float((too_low / (POWER - 1) + too_high / (2 - POWER)).sum()), (too_high - too_low)[:, None]

    def disagreement(self, outputs: "Tensor", teacher: "Tensor") -> "Tensor":
        return (outputs - teacher).square().mean()

    def _expected(self, outputs: np.ndarray) -> np.ndarray:
        return np.minimum(self.scale * np.exp(outputs[:, 0].clip(max=100), dtype=np.float64), self.highest)

    def _usual_error(self, roots: np.ndarray) -> np.ndarray:
        """Beyond the greatest predictions that were checked, it grows in proportion."""
        sizes = np.abs(roots)
        return np.interp(sizes, self.roots, self.spreads) * np.maximum(1, sizes / self.roots[-1])

    def nonconformity(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A negative label lies in no interval."""
        roots = np.sqrt(self._expected(outputs))
        return np.where(y < 0, 1e9, np.abs(np.sqrt(y.clip(0)) - roots) / self._usual_error(roots))

    def calibrated(self, outputs: np.ndarray, y: np.ndarray) -> Self:
        """Split conformal prediction, in bins of the prediction, so that small and large entities are both covered."""
        roots = signed_root(self._expected(outputs))
        errors, sizes = np.abs(signed_root(y.clip(self.lowest)) - roots), np.abs(roots)
        bins = np.array_split(np.argsort(sizes), int(np.clip(len(y) // _ROWS_PER_BIN, 1, _MOST_BINS)))
        spreads = [float(np.quantile(errors[rows], COVERAGE)) + 1e-6 * math.sqrt(self.scale) for rows in bins]
        task = self.model_copy(
            update={"roots": tuple(float(sizes[rows].mean()) for rows in bins), "spreads": tuple(spreads)}
        )
        distances = np.sort(task.nonconformity(outputs, y))
        rank = min(int((y >= self.lowest).sum()), math.ceil(COVERAGE * (len(y) + 1)))
        return task.model_copy(update={"reach": float(distances[rank - 1])})

    def _ends(self, outputs: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Of intervals, from their roots."""
        return np.square(roots.clip(0))

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        expected = self._expected(outputs)
        roots = signed_root(expected)
        reach = self.reach * self._usual_error(roots)
        return np.stack([expected, self._ends(outputs, roots - reach), self._ends(outputs, roots + reach)], 1)
