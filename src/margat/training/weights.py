"""The weights by which some members' outputs add up to the least loss on held-out labels."""

import numpy as np

from margat.tasks import Amounts, Task

PULL = 1.0  # towards the first weights, in nodes' worth of loss: a few right answers must not mean certainty
_OFFSET_PULL = 0.05
LEAST = 0.01  # the first member's weight, since explanations and audits read its attention


def best_weights(
    outputs: list[np.ndarray],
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

    rows, count = task.learnable(labels), len(outputs)
    extra = task.outputs if offsets else 0
    stacked = np.stack([each[rows] for each in outputs], dtype=np.float64)  # [members, rows, outputs]
    targets = task.targets(labels[rows])
    start, pulls = np.pad(start, (0, extra)), np.array([pull] * count + [_OFFSET_PULL] * extra)
    # Amounts add up as logarithms, so weights that sum to more than 1 would raise the largest to a power.
    sum_to_one = isinstance(task, Amounts)

    def shares(weights: np.ndarray) -> np.ndarray:
        return weights / weights.sum() if sum_to_one else weights

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = values[:count]
        blended = np.einsum("m,mro->ro", shares(weights), stacked) + (values[count:] if offsets else 0)
        total, slopes = task.blend_loss(blended, targets)
        by_weight = np.einsum("mro,ro->m", stacked, slopes)
        if sum_to_one:
            by_weight = (by_weight - by_weight @ shares(weights)) / weights.sum()
        gradient = np.r_[by_weight, slopes.sum(0)[:extra]] + 2 * pulls * (values - start)
        total += pulls @ np.square(values - start)
        return total / max(1, len(targets)), gradient / max(1, len(targets))

    bounds = [(LEAST, most_for_first)] + [(0, 20)] * (count - 1) + [(-20, 20)] * extra
    best = minimize(loss, start, jac=True, bounds=bounds).x
    return shares(best[:count]), best[count:]
