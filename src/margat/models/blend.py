"""A weighted sum of the members' outputs. The weights are fitted on held-out labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from margat.features.encoded import EncodedGraph
from margat.models.network import GraphNetwork
from margat.models.own import OwnFeatures
from margat.models.predictor import Driver, EdgeWeights, Internals, LocalView, Predictor
from margat.models.trees import BoostedTrees
from margat.tasks import Task
from margat.training.job import Job

PREDICTORS: dict[str, type[Predictor]] = {each.kind: each for each in (GraphNetwork, OwnFeatures, BoostedTrees)}

_PULL = 1.0  # towards the first weights, in nodes' worth of loss: a few right answers must not mean certainty


def fit_members(job: Job, drive: Driver) -> list[Predictor]:
    return [member for predictor in PREDICTORS.values() for member in predictor.fit(job, drive)]


def best_weights(outputs: list[Tensor], labels: np.ndarray, task: Task, start: np.ndarray) -> list[float]:
    """The weights, none below 0, of least loss. For one member this is temperature scaling."""
    from scipy.optimize import minimize

    rows = task.learnable(labels)
    stacked, targets = torch.stack(outputs, -1)[rows].double(), torch.from_numpy(task.targets(labels[rows]))

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        pull = _PULL * (weights - torch.from_numpy(start)).square().sum() / max(1, len(targets))
        total = task.blend_loss(stacked @ weights, targets) + pull
        return total.item(), torch.autograd.grad(total, weights)[0].numpy()

    return minimize(loss, start, jac=True, bounds=[(0.01, 20)] + [(0, 20)] * (len(outputs) - 1)).x.tolist()


@dataclass(frozen=True)
class Blend:
    members: list[Predictor]
    weights: list[float]

    @classmethod
    def weighed(cls, members: list[Predictor], outputs: list[Tensor], job: Job) -> "Blend":
        """`outputs` are the members' for the job's validation nodes."""
        # The own path is a fallback, and has no say until the labels give it one.
        start = np.array([not isinstance(member, OwnFeatures) for member in members], float)
        start /= start.sum()
        return cls(
            members,
            best_weights(outputs, job.val_labels, job.task, start) if job.settings.calibrate else start.tolist(),
        )

    @property
    def reads_labels(self) -> bool:
        return any(member.reads_labels for member in self.members)

    def combine(self, outputs: list[Tensor]) -> Tensor:
        return torch.stack([weight * each for weight, each in zip(self.weights, outputs, strict=True)]).sum(0)

    def predict(
        self, encoded: EncodedGraph, nodes: np.ndarray | None = None, internals: Internals | None = None
    ) -> Tensor:
        return self.combine([member.predict(encoded, nodes, internals) for member in self.members])

    def local_view(self, encoded: EncodedGraph, node: int) -> LocalView:
        return _BlendView(self, [member.local_view(encoded, node) for member in self.members])


@dataclass(frozen=True)
class _BlendView(LocalView):
    blend: Blend
    views: list[LocalView]

    def outputs(self, own: bool = True, others: bool = True, without: int | None = None) -> Tensor:
        return self.blend.combine([view.outputs(own, others, without) for view in self.views])

    def feature_effects(self, direction: Tensor) -> np.ndarray:
        pairs = zip(self.blend.weights, self.views, strict=True)
        return np.sum([view.feature_effects(weight * direction) for weight, view in pairs], 0)

    def edge_weights(self) -> EdgeWeights | None:
        return next(filter(None, (view.edge_weights() for view in self.views)), None)
