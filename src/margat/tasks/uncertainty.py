"""How far a score might lie from what many more labels would give."""

import numpy as np

from margat.tasks.task import Task

_DRAWS = 120
_MOST_VALUES = 20_000  # in one draw


def confidence_intervals(
    task: Task, y: np.ndarray, predictions: np.ndarray, scores: dict[str, float | None]
) -> dict[str, list[float]]:
    """For each of these scores, the 95% interval of a bootstrap over the nodes."""
    random, size = np.random.default_rng(0), min(len(y), max(200, _MOST_VALUES // task.outputs))
    # Ranking metrics cost a sort per class, so with many classes there are fewer draws.
    draws = random.integers(len(y), size=(max(40, 2 * _DRAWS // max(2, task.outputs)), size))
    intervals = {}
    for metric, score in scores.items():
        drawn = [value for rows in draws if (value := task.score(metric, y[rows], predictions[rows])) is not None]
        if score is None or not drawn:
            continue
        # A smaller draw varies more than the whole would.
        low, high = score + (np.quantile(drawn, (0.025, 0.975)) - np.mean(drawn)) * np.sqrt(size / len(y))
        if metric == "accuracy":  # the bootstrap is too sure of a few answers that are all right
            low, high = share_interval(score, len(y))
        lowest = -np.inf if metric == "r2" else 0
        highest = np.inf if task.merit(metric, 1.0) < 0 else 1
        intervals[metric] = [float(np.clip(low, lowest, score)), float(np.clip(high, score, highest))]
    return intervals


def share_interval(share: float, count: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's."""
    from scipy.stats import binomtest

    return tuple(binomtest(round(share * count), count).proportion_ci(level, "wilson"))
