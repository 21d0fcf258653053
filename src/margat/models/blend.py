"""A weighted sum of the members' outputs. The weights are fitted on held-out labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat.config import Settings
from margat.database import Examples
from margat.errors import MargatError
from margat.features.encoded import EncodedDatabase
from margat.models.network import GraphNetwork
from margat.models.own import OwnFeatures
from margat.models.plain import LinearModel, PlainRule
from margat.models.predictor import Driver, EdgeWeights, Internals, LocalView, Predictor, Reading
from margat.models.propagation import LabelPropagation
from margat.models.trees import BoostedTrees
from margat.tasks import Amounts, Task
from margat.training.job import Job, Plan

PREDICTORS: dict[str, type[Predictor]] = {
    each.kind: each for each in (GraphNetwork, OwnFeatures, BoostedTrees, LinearModel, PlainRule, LabelPropagation)
}

_PULL = 1.0  # towards the first weights, in nodes' worth of loss: a few right answers must not mean certainty
_OFFSET_PULL = 0.05
# A question validates on one period, whose entities rise and fall together, and its trees have yet to learn from the
# latest. So its weights stay near these, by this share of the rows' worth of loss.
_FOR_A_QUESTION, _QUESTION_PULL = {"network": 0.05, "trees": 0.75, "linear": 0.15, "rule": 0.05}, 0.02
_FOR_AMOUNTS = {"network": 0.01, "trees": 0.33, "linear": 0.33, "rule": 0.33}


@dataclass(frozen=True)
class Member:
    """The mean of some predictors of one kind, each trained without another fold of the labels."""

    copies: list[Predictor]
    changes: dict[str, Any] = field(default_factory=dict)  # where its settings differ from the run's

    @property
    def kind(self) -> str:
        return self.copies[0].kind

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> Tensor:
        first, *others = self.copies
        total = sum((each.predict(database, examples) for each in others), first.predict(database, examples, internals))
        return total / len(self.copies)


def fit_predictors(job: Job, drive: Driver) -> list[Predictor]:
    return [
        each
        for predictor in PREDICTORS.values()
        for each in predictor.fit(job.encoded, job.train, job.val, job.plan, drive)
    ]


def best_weights(
    outputs: list[Tensor],
    labels: np.ndarray,
    task: Task,
    start: np.ndarray,
    *,
    offsets: bool = False,
    pull: float = _PULL,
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

    # On a long tail, a member that is a little better for the many small entities may be far off for the few large.
    first = (0.002, 0.002) if isinstance(task, Amounts) and start[0] < 0.1 else (0.01, 20)
    bounds = [first] + [(0, 20)] * (count - 1) + [(-20, 20)] * extra
    best = minimize(loss, start, jac=True, bounds=bounds).x
    return shares(best[:count]), best[count:]


def weigh(
    members: list[Member], outputs: list[Tensor], labels: np.ndarray, task: Task, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """A blend's weights and offsets, from the members' `outputs` for nodes that they didn't learn from."""
    # The own path is a fallback, and has no say until the labels give it one.
    start = np.array([member.kind != OwnFeatures.kind for member in members], float)
    pull = _PULL
    if any(member.kind == PlainRule.kind for member in members):
        shares = _FOR_AMOUNTS if isinstance(task, Amounts) else _FOR_A_QUESTION
        start, pull = np.array([shares.get(member.kind, 0) for member in members]), _QUESTION_PULL * len(labels)
    start /= start.sum()
    if not settings.calibrate:
        return start, np.empty(0)
    offsets = settings.class_weights and task.loss_weights(labels[task.learnable(labels)]) is not None
    return best_weights(outputs, labels, task, start, offsets=offsets, pull=pull)


@dataclass(frozen=True)
class Blend:
    members: list[Member]
    weights: list[float]
    offsets: list[float] = field(default_factory=list)  # added to the outputs, to undo class weights

    @property
    def predictors(self) -> list[tuple[float, Predictor]]:
        """Each one that has any weight, with that weight."""
        pairs = zip(self.weights, self.members, strict=True)
        return [(weight / len(member.copies), each) for weight, member in pairs if weight for each in member.copies]

    @property
    def reads_labels(self) -> bool:
        return any(each.reads_labels for _, each in self.predictors)

    def _total(self, terms: Iterable[tuple[float, Tensor]]) -> Tensor:
        total = torch.stack([weight * outputs for weight, outputs in terms]).sum(0)
        return total + torch.tensor(self.offsets) if self.offsets else total

    def combine(self, outputs: list[Tensor]) -> Tensor:
        """From each member's."""
        return self._total(zip(self.weights, outputs, strict=True))

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> Tensor:
        """`internals` are those of the first member."""
        outputs = self._total(
            (weight, member.predict(database, examples, None if place else internals))
            for place, (weight, member) in enumerate(zip(self.weights, self.members, strict=True))
            if weight
        )
        if outputs.isnan().any():  # a store of format 1 has no checksums
            raise MargatError(
                "Some predictions are not numbers. If the graph is a store, it is damaged: convert it again."
            )
        return outputs

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> "Blend":
        """With the same weights. A member that has none stays as it is."""
        members = [
            replace(member, copies=[each.refitted(database, train, plan, drive) for each in member.copies])
            if weight
            else member
            for weight, member in zip(self.weights, self.members, strict=True)
        ]
        return replace(self, members=members)

    def local_view(self, encoded: EncodedDatabase, node: int, most_edges: int) -> LocalView:
        return _BlendView(
            self, [(weight, each.local_view(encoded, node, most_edges)) for weight, each in self.predictors]
        )


@dataclass(frozen=True)
class _BlendView(LocalView):
    blend: Blend
    views: list[tuple[float, LocalView]]

    def outputs(self, own: bool = True, others: bool = True) -> Tensor:
        return self.blend._total((weight, view.outputs(own, others)) for weight, view in self.views)

    def feature_effects(self, direction: Tensor) -> np.ndarray:
        return np.sum([view.feature_effects(weight * direction) for weight, view in self.views], 0)

    def reads_labels_of(self, others: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([view.reads_labels_of(others) for _, view in self.views])

    def readings(self, direction: Tensor) -> list[Reading]:
        totals: dict[str, Reading] = {}
        for weight, view in self.views:
            for each in view.readings(weight * direction):
                earlier = totals[each.name].effect if each.name in totals else 0
                totals[each.name] = each._replace(effect=each.effect + earlier)
        return list(totals.values())

    def edge_weights(self) -> EdgeWeights | None:
        return next(filter(None, (view.edge_weights() for _, view in self.views)), None)
