"""Weighs the graph's logits and the own path's on validation data."""

import numpy as np
import torch

from margat.training.inference import Outputs
from margat.training.model import Task
from margat.training.objective import mean_loss

_PULL = 1.0  # towards (1, 0), in nodes' worth of loss: a handful of right answers must not mean certainty


def calibrate(result: Outputs, labels: np.ndarray, task: Task) -> tuple[float, float]:
    """The two weights, at least 0, of least cross-entropy. With no own path this is temperature scaling."""
    from scipy.optimize import minimize

    rows = task.covered(labels)
    both = torch.stack([result.logits, torch.zeros_like(result.logits) if result.own is None else result.own], -1)
    both, truth = both[rows].double(), torch.from_numpy(labels[rows])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            mix = torch.tensor(weights, requires_grad=True)
            value = mean_loss(both @ mix, truth, task) + _PULL * ((mix[0] - 1) ** 2 + mix[1] ** 2) / max(1, len(rows))
            return value.item(), torch.autograd.grad(value, mix)[0].numpy()

    best = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.01, 20), (0, 20)]).x
    return float(best[0]), float(best[1])
