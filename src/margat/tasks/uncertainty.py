"""How far a score might lie from what many more labels would give, and whether one score is really above another.

Rows of one entity rise and fall together. So where `entities` gives each row's, whole entities are drawn.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.database.index import ranges
from margat.tasks.categorical import FEWEST_RANKED
from margat.tasks.numbers import Numbers
from margat.tasks.task import METRIC_NAMES, Task

_DRAWS = 120
_MOST_VALUES = 20_000  # in one draw


class Comparison(BaseModel):
    """A model against a rival, on the same rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    metric: str
    difference: float  # the model's score less the rival's
    low: float  # the ends of its 95% interval
    high: float
    verdict: Literal["helped", "hurt", "made no clear difference"]

    @property
    def figures(self) -> str:
        is_amount = self.metric in ("rmse", "mae")
        difference, low, high = (
            f"{float(f'{each:.4g}'):+,.15g}" if is_amount else f"{each:+.3f}"
            for each in (self.difference, self.low, self.high)
        )
        return f"{difference} in {METRIC_NAMES[self.metric]} (95% interval {low} to {high})"


def _numbered(entities: np.ndarray | None, rows: int) -> np.ndarray:
    return np.arange(rows) if entities is None else np.unique(entities, return_inverse=True)[1]


def _deviations(task: Task, entities: np.ndarray, measure: Callable[[np.ndarray], float | None]) -> np.ndarray:
    """A bootstrap: how a `measure` of some rows varies about its mean. It is empty if no draw can be measured."""
    order, bounds = np.argsort(entities, kind="stable"), np.r_[0, np.cumsum(np.bincount(entities))]
    count = len(bounds) - 1
    size = min(count, max(200, _MOST_VALUES // task.outputs * count // len(entities)))
    # Ranking metrics cost a sort per class, so with many classes there are fewer draws.
    draws = np.random.default_rng(0).integers(count, size=(max(40, 2 * _DRAWS // max(2, task.outputs)), size))
    measured = (measure(order[ranges(bounds[draw], bounds[draw + 1])[1]]) for draw in draws)
    values = np.array([value for value in measured if value is not None])
    # A smaller draw varies more than the whole would.
    return (values - values.mean()) * np.sqrt(size / count) if len(values) else values


def _witnesses(task: Task, metric: str, y: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """How many entities a score rests on. If it goes by class: each class's, or the others' if they are fewer."""
    everyone = np.array([entities.max() + 1])
    if isinstance(task, Numbers) or metric in ("accuracy", "micro_f1"):
        return everyone
    counts = [
        min(np.count_nonzero(np.bincount(entities[flags])) for flags in (members, ~members))
        for members in task.label_memberships(y).T.astype(bool)
    ]
    return np.array([count for count in counts if count]) if any(counts) else everyone


def _interval(
    task: Task, metric: str, score: float, y: np.ndarray, predictions: np.ndarray, entities: np.ndarray
) -> list[float] | None:
    if metric == "accuracy" and entities.max() + 1 == len(y):
        return list(share_interval(score, len(y)))
    deviations = _deviations(task, entities, lambda rows: task.score(metric, y[rows], predictions[rows]))
    if not len(deviations):
        return None
    low, high = score + np.quantile(deviations, (0.025, 0.975))
    if not isinstance(task, Numbers):
        # No draw holds a kind of row that the sample lacks, as a mistake where every answer is right. One time in
        # forty, a sample of this size misses a kind that has this share, and the score on those may be 0 or 1.
        missed = np.mean(1 - 0.025 ** (1 / _witnesses(task, metric, y, entities)))
        low, high = min(low, score * (1 - missed)), max(high, score + (1 - score) * missed)
    lowest = -np.inf if metric == "r2" else 0
    highest = np.inf if task.merit(metric, 1.0) < 0 else 1
    return [float(np.clip(low, lowest, score)), float(np.clip(high, score, highest))]


def confidence_intervals(
    task: Task,
    y: np.ndarray,
    predictions: np.ndarray,
    scores: dict[str, float | None],
    entities: np.ndarray | None = None,
) -> dict[str, list[float]]:
    """The 95% interval of each of these scores that has one."""
    intervals, entities = {}, _numbered(entities, len(y))
    for metric, score in scores.items():
        if score is not None and (interval := _interval(task, metric, score, y, predictions, entities)):
            intervals[metric] = interval
    return intervals


def compare(
    task: Task, metric: str, y: np.ndarray, ours: np.ndarray, theirs: np.ndarray, entities: np.ndarray | None = None
) -> Comparison | None:
    """A paired test of two sets of predictions: both are scored on each draw. None if the rows are too few for one."""
    from scipy.special import stdtrit

    def difference(rows: np.ndarray) -> float | None:
        first, second = (task.score(metric, y[rows], predictions[rows]) for predictions in (ours, theirs))
        return None if first is None or second is None else first - second

    entities = _numbered(entities, len(y))
    count = float(_witnesses(task, metric, y, entities).mean())
    if count < FEWEST_RANKED or (whole := difference(np.arange(len(y)))) is None:
        return None
    # Student's interval, since a bootstrap's own quantiles are too close where the entities are few.
    reach = stdtrit(count - 1, 0.975) * _deviations(task, entities, difference).std() * np.sqrt(count / (count - 1))
    gain = task.merit(metric, whole)
    return Comparison(
        metric=metric,
        difference=whole,
        low=whole - reach,
        high=whole + reach,
        verdict="made no clear difference" if abs(gain) <= reach else "helped" if gain > 0 else "hurt",
    )


def why_no_ranking(rarer: int, name: str) -> str:
    """`rarer` counts the rows of the rarer class, which has this `name`."""
    count = f"only {rarer} of the labels {'is' if rarer == 1 else 'are'}" if rarer else "none of the labels is"
    return f"{count} {name}, and a ranking needs {FEWEST_RANKED} of each class"


def share_interval(share: float, count: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's."""
    from scipy.stats import binomtest

    return tuple(binomtest(round(share * count), count).proportion_ci(level, "wilson"))
