"""A linear model on the logarithms of a few inputs. With one input it is a plain rule, on the task's own scale."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.linalg import block_diag

from margat.database import Examples
from margat.inputs import Input
from margat.inputs.offers import Offers
from margat.inputs.rules import MEAN_OF_THREE, MEAN_SO_FAR, best_rule
from margat.tasks import Amounts, Numbers, Task
from margat.tasks.net_amounts import NetAmounts

# Chosen on earlier periods of a shop and of a question site.
_RIDGE, _RIDGE_OF_AMOUNTS = 0.01, 0.2
_FLOOR = 0.03  # of the mean amount: what an entity is expected to have after three empty windows
_MOST_ROWS, _STEPS = 50_000, 12


def main_output(task: Task) -> int | slice:
    """Where a `Linear` adds to the task's outputs. Of two classes, one logit serves both."""
    if isinstance(task, NetAmounts):
        return slice(None)
    return task.outputs - 1 if task.kind == "classes" else 0


def log_spread(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    """For a number, the second output: one for all rows, from the errors on held-out `labels`."""
    return np.log(np.abs(outputs[:, 0] - task.targets(labels)).mean() + 1e-3)


@dataclass(frozen=True)
class Linear:
    places: np.ndarray  # of its inputs among the columns
    floors: np.ndarray  # an input counts in proportion below its floor, and by its logarithm above. A sign turns it.
    lowest: np.ndarray  # in floors
    usual: np.ndarray  # each logarithm's mean, which stands in for a missing one
    weights: np.ndarray  # [inputs], or [inputs, outputs] for several
    bias: np.ndarray

    def _logarithms(self, x: np.ndarray) -> np.ndarray:
        values = np.maximum(x[:, self.places] / self.floors, self.lowest)
        return np.sign(values) * np.log1p(np.abs(values))

    def predict(self, x: np.ndarray) -> np.ndarray:
        logarithms = self._logarithms(x)
        return np.where(np.isnan(logarithms), self.usual, logarithms) @ self.weights + self.bias.sum(0)

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def plus(self, other: "Linear") -> "Linear":
        return Linear(
            *(np.r_[ours, theirs] for ours, theirs in zip(self.arrays().values(), other.arrays().values(), strict=True))
        )


def _slopes(task: Task, sums: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first and second derivative of the task's mean loss."""

    def slope(sums: np.ndarray) -> np.ndarray:
        outputs = np.zeros((len(sums), task.outputs))
        outputs[:, main_output(task)] = sums
        return task.blend_loss(outputs, targets)[1][:, main_output(task)] / len(sums)

    first, step = slope(sums), 1e-5
    if isinstance(task, Numbers) and task.median:  # whose loss hardly bends. This is reweighted least squares.
        return first, first / np.where(sums == targets, np.inf, sums - targets)
    return first, (slope(sums + step) - first) / step


def _fitted(
    task: Task, x: np.ndarray, labels: np.ndarray, places: np.ndarray, start: Linear | None, ridge: float
) -> Linear:
    """By Newton's method, on what `start` leaves over."""
    x, targets = x[:: 1 + len(x) // _MOST_ROWS], task.targets(labels[:: 1 + len(x) // _MOST_ROWS])
    sizes = [column[column > 0] for column in np.abs(x[:, places]).T]
    floors, blank = (
        np.array([np.median(each) / 4 if len(each) else 1.0 for each in sizes], float),
        np.zeros(len(places)),
    )
    logarithms = Linear(places, floors, blank - np.inf, blank, blank, np.zeros(1))._logarithms(x)
    present = ~np.isnan(logarithms)
    usual = np.nansum(logarithms, 0) / present.sum(0).clip(1)
    centred = np.where(present, logarithms - usual, 0)
    spreads = np.where(centred.std(0) > 1e-6, centred.std(0), np.inf)
    inputs, offsets = np.c_[centred / spreads, np.ones(len(x))], 0 if start is None else start.predict(x)
    weights, pulls = np.zeros(inputs.shape[1]), np.r_[blank + ridge, 1e-6]
    for _ in range(_STEPS):
        first, second = _slopes(task, inputs @ weights + offsets, targets)
        step = np.linalg.solve((inputs.T * second) @ inputs + np.diag(pulls), inputs.T @ first + pulls * weights)
        change = np.abs(inputs @ step).max()
        weights -= step / max(1, change / 3)
        if change < 0.01:
            break
    slopes = weights[:-1] / spreads
    model = Linear(places, floors, blank - np.inf, usual, slopes, weights[-1:] - slopes @ usual)
    return model if start is None else start.plus(model)


def _rule_of_amounts(task: Amounts, place: int, floor: float, sign: int = 1) -> Linear:
    """An input as it is, above a floor: fitting it to the many small entities would spoil it for the few large."""
    zero = np.zeros(1)
    return Linear(np.array([place]), np.array([sign * floor * task.scale]), zero, zero, np.ones(1), np.log([floor]))


def _rule_of_losses(task: NetAmounts, x: np.ndarray, train: Examples, rules: dict[str, int]) -> Linear:
    """Losses are rare, so it looks far back. Its floor is what those who had lost nothing went on to lose."""
    place = rules[MEAN_SO_FAR]
    unforeseen = task.losses.targets(-train.labels[~(x[:, place] < 0)])
    return _rule_of_amounts(task.losses, place, max(_FLOOR, unforeseen.sum() / max(1, len(unforeseen))), sign=-1)


def _side_by_side(gains: Linear, losses: Linear) -> Linear:
    weights = block_diag(gains.weights[:, None], losses.weights[:, None])
    return replace(gains.plus(losses), weights=weights, bias=np.c_[gains.bias, losses.bias])


def rule_places(inputs: list[Input], offers: Offers) -> dict[str, int]:
    """Where each rule that a model may begin from lies among these inputs."""
    return {name: inputs.index(rule) for name, rule in offers.starting_rules().items()}


def fit_rule(task: Task, x: np.ndarray, train: Examples, rules: dict[str, int]) -> Linear:
    """The best of the `rules`, which are columns of `x`."""
    if isinstance(task, NetAmounts):
        return _side_by_side(fit_rule(task.gains, x, train, rules), _rule_of_losses(task, x, train, rules))
    if isinstance(task, Amounts):
        return _rule_of_amounts(task, rules[MEAN_OF_THREE], _FLOOR)
    sample = np.arange(0, len(x), 1 + len(x) // _MOST_ROWS)
    rule = best_rule({name: x[sample, place] for name, place in rules.items()}, train[sample])
    return _fitted(task, x, train.labels, np.array([rules[rule.name]]), None, 1e-4)


def fit_linear(task: Task, x: np.ndarray, train: Examples, rules: dict[str, int]) -> Linear:
    """On all columns, beginning from the best of the `rules`."""
    ridge, places = _RIDGE_OF_AMOUNTS if isinstance(task, Amounts) else _RIDGE, np.arange(x.shape[1])
    if isinstance(task, NetAmounts):
        losses = _fitted(task.losses, x, -train.labels, places, _rule_of_losses(task, x, train, rules), ridge)
        return _side_by_side(fit_linear(task.gains, x, train, rules), losses)
    return _fitted(task, x, train.labels, places, fit_rule(task, x, train, rules), ridge)
