"""A total that may be negative: what an entity gains less what it loses. Each is an `Amounts`, with its own output."""

from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import PositiveFloat

from margat.database import Examples
from margat.tasks.amounts import BEYOND, POWER, Amounts, signed_root

if TYPE_CHECKING:
    from torch import Tensor

_NO_GAINS = 1e-9  # of the mean loss: the scale of the gains, where training has none


class NetAmounts(Amounts):
    kind = "net amounts"

    loss_scale: PositiveFloat = 1.0  # the mean loss in training, as `scale` is the mean gain

    @classmethod
    def fit(cls, train: Examples) -> Self:
        gains, losses = train.labels.clip(0), (-train.labels).clip(0)
        least = _NO_GAINS * float(losses.mean())
        changes = {
            "scale": max(float(gains.mean()), least),
            "highest": BEYOND * max(float(gains.max()), least),
            "loss_scale": float(losses.mean()),
            "lowest": -BEYOND * float(losses.max()),
        }
        return super().fit(train).model_copy(update=changes)

    @property
    def gains(self) -> Amounts:
        return Amounts(transform=self.transform, lowest=0, highest=self.highest, scale=self.scale)

    @property
    def losses(self) -> Amounts:
        """It takes the labels with their signs turned."""
        return Amounts(transform=self.transform, lowest=0, highest=-self.lowest, scale=self.loss_scale)

    @property
    def _worths(self) -> list[float]:
        """Of the two sides, whose targets are each on their own scale. They give an error the same cost on both."""
        return [(each / (self.scale + self.loss_scale)) ** (2 - POWER) for each in (self.scale, self.loss_scale)]

    @property
    def outputs(self) -> int:
        return 2

    def targets(self, y: np.ndarray) -> np.ndarray:
        return self.gains.targets(y) - self.losses.targets(-y)

    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        of_gains = self.gains.loss(outputs[:, :1], targets.relu())
        of_losses = self.losses.loss(outputs[:, 1:], (-targets).relu())
        return self._worths[0] * of_gains + self._worths[1] * of_losses

    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        of_gains, gain_slopes = self.gains.blend_loss(outputs[:, :1], targets.clip(0))
        of_losses, loss_slopes = self.losses.blend_loss(outputs[:, 1:], (-targets).clip(0))
        return float(np.dot(self._worths, [of_gains, of_losses])), np.c_[gain_slopes, loss_slopes] * self._worths

    def _sides(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.gains._expected(outputs[:, :1]), self.losses._expected(outputs[:, 1:])

    def _expected(self, outputs: np.ndarray) -> np.ndarray:
        gains, losses = self._sides(outputs)
        return gains - losses

    def _shrinkage(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """An interval that crosses zero is shrunk there by that side's odds, so a sure gain hardly reaches below 0."""
        gains, losses = self._sides(outputs)
        return np.where(values < 0, losses, gains) / np.maximum(gains, losses)

    def nonconformity(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        roots = signed_root(self._expected(outputs))
        return np.abs(signed_root(y / self._shrinkage(outputs, y)) - roots) / self._usual_error(roots)

    def _ends(self, outputs: np.ndarray, roots: np.ndarray) -> np.ndarray:
        return roots * np.abs(roots) * self._shrinkage(outputs, roots)
