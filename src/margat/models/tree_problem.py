"""Each task as boosted trees learn it, and the rows that they learn it from."""

from typing import NamedTuple

import numpy as np

from margat.tasks import Amounts, Classes, MultiLabel, Numbers, Task
from margat.tasks.amounts import POWER
from margat.tasks.net_amounts import NetAmounts

_MOST_ROWS = 200_000  # which bounds the trees' time and memory
_TWEEDIE = f"Tweedie:variance_power={POWER}"


class TreeProblem(NamedTuple):
    loss: str  # by CatBoost's name
    targets: np.ndarray
    outputs: list[int]  # the task's output for each of the trees' own
    constant: np.ndarray  # all the task's outputs, for where there is nothing to learn from
    held_rows: np.ndarray  # flags the held-out labels that can check the trees
    held_targets: np.ndarray  # of those
    weights: np.ndarray | None = None  # of the training rows
    held_weights: np.ndarray | None = None
    starts: tuple[np.ndarray, np.ndarray] | None = None  # the outputs that the trees add to: in training, and held out
    depth: int | None = None  # at most, where the usual doesn't suit

    def parts(self) -> list["TreeProblem"]:
        """Itself, or one for each output: CatBoost has Tweedie's loss for a single output only."""
        if self.loss != _TWEEDIE or self.targets.ndim == 1 or not self.outputs:
            return [self]
        return [
            self._replace(
                targets=self.targets[:, output],
                outputs=[output],
                held_targets=self.held_targets[:, output],
                starts=self.starts and (self.starts[0][:, output], self.starts[1][:, output]),
            )
            for output in self.outputs
        ]


def _of_classes(task: Classes, y: np.ndarray, held: np.ndarray) -> TreeProblem:
    present, targets = np.unique(y, return_inverse=True)
    with np.errstate(divide="ignore"):
        constant = np.log(task.baseline(y))
    # One logit serves two classes.
    loss, outputs = ("MultiClass", present) if len(present) > 2 else ("Logloss", present[1:])
    if len(present) == 2:
        constant -= constant[present[0]]
    rows = np.isin(held, present)
    return TreeProblem(loss, targets, outputs.tolist(), constant, rows, np.searchsorted(present, held[rows]))


def _of_several_labels(task: MultiLabel, y: np.ndarray, held: np.ndarray) -> TreeProblem:
    shares = task.baseline(y)
    varied = np.flatnonzero((shares > 0) & (shares < 1))
    with np.errstate(divide="ignore"):
        constant = np.log(shares) - np.log1p(-shares)
    loss = "MultiLogloss" if len(varied) > 1 else "Logloss"
    return TreeProblem(loss, y[:, varied], varied.tolist(), constant, np.ones(len(held), bool), held[:, varied])


def _of_net_amounts(task: NetAmounts, y: np.ndarray, held: np.ndarray) -> TreeProblem:
    targets, held_targets = (np.c_[task.gains.targets(each), task.losses.targets(-each)] for each in (y, held))
    larger_first = [0, 1] if task.scale >= task.loss_scale else [1, 0]
    outputs = [output for output in larger_first if np.ptp(targets[:, output])]
    return TreeProblem(_TWEEDIE, targets, outputs, np.zeros(2), np.ones(len(held), bool), held_targets)


def tree_problem(task: Task, y: np.ndarray, held: np.ndarray) -> TreeProblem:
    if isinstance(task, Classes):
        return _of_classes(task, y, held)
    if isinstance(task, MultiLabel):
        return _of_several_labels(task, y, held)
    if isinstance(task, NetAmounts):
        return _of_net_amounts(task, y, held)
    targets = task.targets(y)
    loss, usual = _TWEEDIE if isinstance(task, Amounts) else "RMSE", targets.mean()
    if isinstance(task, Numbers) and task.median:
        loss, usual = "MAE", np.median(targets)
    outputs, constant = [0] if np.ptp(targets) else [], np.array([usual, 0])[: task.outputs]
    return TreeProblem(loss, targets, outputs, constant, np.ones(len(held), bool), task.targets(held))


def _rarity_groups(y: np.ndarray) -> np.ndarray:
    """A row's class, or its rarest label. Amounts are in two groups if most are the same, as zeros often are."""
    if y.ndim == 2:
        return np.where(y > 0, y.sum(0, np.int64), len(y) + 1).min(1)
    if y.dtype.kind != "f":
        return y
    usual = y == np.median(y)
    return usual & (usual.mean() > 0.5)


def sample_rows(y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The places of the labels to learn from, and their weights. Only common kinds of label are thinned."""
    if len(y) <= _MOST_ROWS:
        return np.arange(len(y)), None
    _, groups, sizes = np.unique(_rarity_groups(y), return_inverse=True, return_counts=True)
    room, chances = _MOST_ROWS, np.ones(len(sizes))
    for done, group in enumerate(np.argsort(sizes)):
        chances[group] = min(1, room / (len(sizes) - done) / sizes[group])
        room -= chances[group] * sizes[group]
    places = np.flatnonzero(np.random.default_rng(seed).random(len(y)) < chances[groups])
    weights = 1 / chances[groups[places]]
    return places, weights / weights.mean()
