"""What really happens to a prediction without one of its node's edges: everything is computed anew."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from margat.database.parts import Part, joined
from margat.run.local import LocalModel

_BATCH = 200_000  # nodes and rows, in the copies that are predicted together


class Removal(NamedTuple):
    node: int
    around: Part
    neighbour: int
    whole_row: bool  # for a shortcut from an earlier row, which is no link of its own: that row loses all its links


def _batches(removals: list[Removal], *, alone: bool) -> Iterator[list[Removal]]:
    batch, size = list[Removal](), 0
    for removal in removals:
        if batch and (alone or size + removal.around.size > _BATCH):
            yield batch
            batch, size = [], 0
        batch.append(removal)
        size += removal.around.size
    if batch:
        yield batch


def outputs_without(model: LocalModel, removals: list[Removal]) -> np.ndarray:
    """`[removals, outputs]`. Each has its own copy of the node's surroundings."""
    outputs = [np.empty((0, model.run.task.outputs), np.float32)]
    for batch in _batches(removals, alone=model.hops is None):
        part, copies = joined([each.around for each in batch]), np.arange(len(batch))
        nodes = part.places(np.array([each.node for each in batch]), copies)
        neighbours = part.places(np.array([each.neighbour for each in batch]), copies)
        cut = np.stack([np.where([each.whole_row for each in batch], -1, nodes), neighbours])
        outputs.append(model.outputs(part.without(cut), nodes))
    return np.concatenate(outputs)
