"""The scale on which a number is learned: about normal, with mean 0 and spread 1."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat

_SKEWED, _HEAVY = 1.5, 9.0  # the skewness and the kurtosis beyond which the tails are drawn in
_MOST_FITTED = 100_000


class Transform(BaseModel):
    """`(f(y) - mean) / deviation`, where `f` is `asinh((y - origin) / width)` or, with no width, the identity.

    Far from the origin asinh is a logarithm, yet it takes zeros and negative numbers too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    origin: float = 0.0
    width: PositiveFloat | None = None
    mean: float = 0.0
    deviation: PositiveFloat = 1.0

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        standard, best = (y - y.mean()) / y.std(), cls()
        if abs(np.mean(standard**3)) > _SKEWED or np.mean(standard**4) > _HEAVY:
            sample = np.sort(y)[:: 1 + len(y) // _MOST_FITTED]
            best = max(cls._candidates(y), key=lambda candidate: candidate._log_likelihood(sample))
        squashed = best.forward(y)
        return best.model_copy(update={"mean": float(squashed.mean()), "deviation": float(squashed.std())})

    @classmethod
    def _candidates(cls, y: np.ndarray) -> list[Self]:
        """For a tail to the right, on both sides, and to the left."""
        candidates = []
        for origin in np.quantile(y, (0, 0.5, 1)):
            distances = np.abs(y - origin)
            widths = np.quantile(distances[distances > 0], (0.05, 0.25, 0.5))
            candidates += [cls(origin=origin, width=width) for width in widths]
        return candidates

    def _log_likelihood(self, y: np.ndarray) -> float:
        """Per value, if the transformed values are normal. The second term is the change of variables."""
        assert self.width is not None
        return float(-np.log(self.forward(y).std() + 1e-300) - np.log(np.hypot(y - self.origin, self.width)).mean())

    def forward(self, y: np.ndarray) -> np.ndarray:
        squashed = y if self.width is None else np.arcsinh((y - self.origin) / self.width)
        return (squashed - self.mean) / self.deviation

    def inverse(self, standard: np.ndarray) -> np.ndarray:
        squashed = standard.astype(np.float64) * self.deviation + self.mean
        with np.errstate(over="ignore"):
            return squashed if self.width is None else np.sinh(squashed) * self.width + self.origin
