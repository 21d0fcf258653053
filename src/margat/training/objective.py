"""The loss of one step: equation 4, and what the default preset adds to it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from margat.config import Settings
from margat.nn.margin import Constraints
from margat.nn.network import Network
from margat.training.batches import Batch
from margat.training.model import Task

_SHARPEN = 0.5  # the temperature of the teacher's predictions


def mean_loss(logits: Tensor, labels: Tensor, task: Task, weights: Tensor | None = None) -> Tensor:
    """Cross-entropy per node, summed over a node's labels; 0 for no rows."""
    if task.multi_label:
        total = functional.binary_cross_entropy_with_logits(
            logits, labels.to(logits.dtype), reduction="sum", pos_weight=weights
        )
        return total / max(1, len(logits))
    columns = logits.T.contiguous().unsqueeze(0)  # classes first, as in `Task.probabilities`
    return functional.cross_entropy(columns, labels.unsqueeze(0), weights, reduction="sum") / max(1, len(logits))


def class_weights(labels: np.ndarray, task: Task) -> Tensor:
    """The square root of each class's rarity, which lifts rare classes without drowning the rest."""
    if task.multi_label:
        positives = labels.sum(0, np.int64).clip(1)
        return torch.tensor(np.sqrt((len(labels) - positives).clip(1) / positives), dtype=torch.float32)
    weights = np.bincount(labels, minlength=task.classes).clip(1) ** -0.5
    return torch.tensor(weights / weights[labels].mean(), dtype=torch.float32)


class Objective(nn.Module):
    """The whole loss is one forward pass, so that DistributedDataParallel sees every use of a weight."""

    def __init__(self, network: Network, settings: Settings, task: Task, weights: Tensor | None) -> None:
        super().__init__()
        self.network, self.settings, self.task, self.weights = network, settings, task, weights
        self.constraints = Constraints(
            settings.structure_weight, settings.boundary_weight, settings.structure_margin, settings.boundary_margin,
            settings.negatives, settings.negative_sampling == "uniform",
        )  # fmt: skip

    def forward(self, batch: Batch, teacher: Tensor | None, trust: float) -> Tensor:
        """`teacher` holds logits for the batch's unknown rows, and `trust` their weight."""
        assert batch.rows is not None and batch.labels is not None and batch.unknown is not None
        logits, own, traces = self.network(batch.x, batch.blocks)
        loss = logits.new_zeros(())
        for output in (logits, own):
            if output is not None:
                loss = loss + mean_loss(output.index_select(0, batch.rows), batch.labels, self.task, self.weights)
        if teacher is not None:
            guesses, own_view = (
                self.task.probabilities(x) for x in (teacher / _SHARPEN, logits.index_select(0, batch.unknown))
            )
            # A squared error, unlike cross-entropy, lets the labels overrule a confident mistake.
            loss = loss + trust * (own_view - guesses).square().sum() / len(guesses)
        for trace, (relations, pool) in zip(traces, batch.constraints, strict=False):
            loss = loss + self.constraints.loss(trace, relations, pool)
        return loss
