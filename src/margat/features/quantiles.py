"""Numbers as their ranks among the training values, which a network learns from whatever their scale or tail."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_QUANTILES = 64
_MOST_ROWS = 5000


@dataclass(frozen=True)
class Quantiles:
    places: np.ndarray  # of the columns that it reads
    bounds: np.ndarray  # [columns, _QUANTILES]
    has_gaps: np.ndarray  # flags the columns that get a second input, for being empty

    @classmethod
    def fit(cls, x: np.ndarray, places: np.ndarray) -> "Quantiles":
        values = np.sort(x[:: 1 + len(x) // _MOST_ROWS][:, places].T)  # with NaN last
        counts = (~np.isnan(values)).sum(1, keepdims=True)
        steps = ((np.arange(_QUANTILES) + 0.5) / _QUANTILES * counts).astype(int)
        return cls(places, np.nan_to_num(np.take_along_axis(values, steps, 1)), counts[:, 0] < values.shape[1])

    @property
    def width(self) -> int:
        return len(self.places) + int(self.has_gaps.sum()) + 1

    def of(self, x: np.ndarray) -> Tensor:
        """From -1 to 1, with equal values at the middle of their ranks. The last input is 1, so there always is one."""
        values, bounds = torch.from_numpy(np.ascontiguousarray(x[:, self.places].T)), torch.tensor(self.bounds)
        below, above = (torch.searchsorted(bounds, values, side=side, out_int32=True) for side in ("left", "right"))
        ranks = torch.where(values.isnan(), 0, (below + above) / _QUANTILES - 1)
        return torch.cat([ranks, values[self.has_gaps].isnan(), torch.ones(1, len(x))]).T.contiguous()
