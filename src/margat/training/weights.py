"""The weights by which some members' outputs add up to the least loss on held-out labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat.tasks import Amounts, Task

PULL = 1.0  # towards the first weights, in nodes' worth of loss: a few right answers must not mean certainty
_OFFSET_PULL = 0.05
LEAST = 0.01  # the first member's weight, since explanations and audits read its attention


def best_weights(
    outputs: list[Tensor],
    labels: np.ndarray,
    task: Task,
    start: np.ndarray,
    *,
    offsets: bool = False,
    pull: float = PULL,
    most_for_first: float = 20,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, none below 0, of least loss; and, if wanted, a number to add to each output.

    For one member this is temperature scaling. With offsets, each class's mean probability is its share of `labels`.
    """
    from scipy.optimize import minimize

    rows, count, extra = task.learnable(labels), len(outputs), task.outputs if offsets else 0
    stacked, targets = torch.stack(outputs, -1)[rows].double(), torch.from_numpy(task.targets(labels[rows]))
    start, pulls = np.pad(start, (0, extra)), torch.tensor([pull] * count + [_OFFSET_PULL] * extra)

    def shares(weights: Any) -> Any:
        """Amounts add up as logarithms, so weights that sum to more than 1 would raise the largest to a power."""
        return weights / weights.sum() if isinstance(task, Amounts) else weights

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        penalty = (pulls * (weights - torch.from_numpy(start)).square()).sum() / max(1, len(targets))
        blended = stacked @ shares(weights[:count]) + (weights[count:] if offsets else 0)
        total = task.blend_loss(blended, targets) + penalty
        return total.item(), torch.autograd.grad(total, weights)[0].numpy()

    bounds = [(LEAST, most_for_first)] + [(0, 20)] * (count - 1) + [(-20, 20)] * extra
    best = minimize(loss, start, jac=True, bounds=bounds).x
    return shares(best[:count]), best[count:]
