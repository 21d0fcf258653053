"""The loss of one step: equation 4, and what the default preset adds to it."""

from torch import Tensor, nn

from margat.config import Settings
from margat.nn.margin import Constraints
from margat.tasks import Task
from margat.training.batches import Batch


class Objective(nn.Module):
    """The whole loss is one forward pass, so that DistributedDataParallel sees every use of a weight."""

    def __init__(self, networks: nn.Module, settings: Settings, task: Task, weights: Tensor | None) -> None:
        super().__init__()
        self.networks, self.task, self.weights = networks, task, weights
        self.constraints = Constraints(
            settings.structure_weight,
            settings.boundary_weight,
            settings.structure_margin,
            settings.boundary_margin,
            settings.negatives,
            uniform=settings.negative_sampling == "uniform",
        )

    def forward(self, batch: Batch, teacher: Tensor | None, trust: float) -> Tensor:
        """`teacher` holds outputs for the batch's unknown rows, and `trust` their weight."""
        assert batch.rows is not None and batch.targets is not None and batch.unknown is not None
        outputs, traces = self.networks(batch.x, batch.blocks)
        loss = outputs["network"].new_zeros(())
        for member in outputs.values():
            loss = loss + self.task.loss(member.index_select(0, batch.rows), batch.targets, self.weights)
        if teacher is not None:
            loss = loss + trust * self.task.disagreement(outputs["network"].index_select(0, batch.unknown), teacher)
        for trace, (relations, pool) in zip(traces, batch.constraints, strict=False):
            loss = loss + self.constraints.loss(trace, relations, pool)
        return loss
