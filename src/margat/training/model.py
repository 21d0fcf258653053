"""A trained network, with all that it needs to read a graph and to give probabilities."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat.config import Settings
from margat.errors import warn
from margat.graph import Graph
from margat.graph.splits import within_classes
from margat.nn.network import Network
from margat.training.hints import Hints
from margat.training.inputs import EVIDENCE, Inputs, Scales


@dataclass(frozen=True)
class Task:
    classes: int
    multi_label: bool
    positive: int = 1  # of two classes, the rarer in training

    def probabilities(self, logits: Tensor) -> Tensor:
        # Classes first: PyTorch's softmax over a short last dimension is not vectorised.
        return logits.sigmoid() if self.multi_label else logits.T.contiguous().softmax(0).T.contiguous()

    def covered(self, labels: np.ndarray) -> np.ndarray:
        """The rows that can have a loss. A class that training never saw has no logit."""
        return np.flatnonzero(within_classes(labels, self.classes))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities > 0.5).astype(np.int8) if self.multi_label else probabilities.argmax(1)


def build_network(settings: Settings, scales: Scales, task: Task) -> Network:
    edge_dim = (0 if scales.edges is None else len(scales.edges.scale)) + EVIDENCE * settings.evidence
    return Network(settings, len(scales.nodes.scale) + task.classes * settings.label_inputs, task.classes, edge_dim)


@dataclass
class Model:
    settings: Settings
    task: Task
    scales: Scales
    network: Network
    mix: tuple[float, float] = (1.0, 0.0)  # the calibrated weights of the graph's logits and the own path's
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def inputs(self, graph: Graph) -> Inputs:
        hints = Hints.of(graph.y, graph.train_mask, self.task.classes) if self.settings.label_inputs else None
        if hints and not hints.shown.any():
            warn(
                "This model reads the training labels of a node's neighbours, and the graph has none, so it "
                "predicts less well. Give the labels and the split too, or train with label_inputs=false."
            )
        return Inputs(graph, self.scales, self.settings, hints=hints)

    def combine(self, logits: Tensor, own: Tensor | None) -> Tensor:
        return self.mix[0] * logits if own is None else self.mix[0] * logits + self.mix[1] * own
