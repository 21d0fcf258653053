"""What really happens to a prediction without one of its node's edges: everything is computed anew."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from margat.database.parts import Part, joined
from margat.models.predictor import EdgeWeights
from margat.run.local import LocalModel

_BATCH = 200_000  # nodes and rows, in the copies that are predicted together
_WORK = 3_000_000  # in all the copies for one node
_FEWEST_REMOVED, _MOST_REMOVED = 4, 200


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


def _outputs_without(model: LocalModel, removals: list[Removal]) -> np.ndarray:
    """`[removals, outputs]`. Each has its own copy of the node's surroundings."""
    outputs = [np.empty((0, model.run.task.outputs), np.float32)]
    for batch in _batches(removals, alone=model.hops is None):
        part, copies = joined([each.around for each in batch]), np.arange(len(batch))
        nodes = part.places(np.array([each.node for each in batch]), copies)
        neighbours = part.places(np.array([each.neighbour for each in batch]), copies)
        cut = np.stack([np.where([each.whole_row for each in batch], -1, nodes), neighbours])
        outputs.append(model.outputs(part.without(cut), nodes))
    return np.concatenate(outputs)


def _removals(model: LocalModel, node: int, edges: EdgeWeights) -> list[Removal]:
    """Of the neighbours that weigh most, as many as the work allows."""
    topology, around = model.encoded.topology, model.around(np.array([node]))
    heaviest = np.argsort(-edges.weights.mean((0, 2)), kind="stable")
    direct: dict[int, bool] = {}
    for place in heaviest[edges.sources[heaviest] != node]:
        kind = None if topology.edge_type is None else topology.kinds[topology.edge_type[edges.edge_ids[place]]]
        neighbour = int(edges.sources[place])
        direct[neighbour] = direct.get(neighbour, False) or kind is None or not kind.shortcut
    count = int(np.clip(_WORK // around.size, _FEWEST_REMOVED, _MOST_REMOVED))
    return [Removal(node, around, other, not is_direct) for other, is_direct in list(direct.items())[:count]]


def link_effects(model: LocalModel, node: int, edges: EdgeWeights, score: float, toward: int) -> np.ndarray:
    """How far the node's `score` falls without each edge. It is NaN for the loop, and where it was not measured."""
    removals, effects = _removals(model, node, edges), np.full(len(edges.sources), np.nan)
    scores = model.run.task.predictions(_outputs_without(model, removals).astype(np.float64))[:, toward]
    for removal, without in zip(removals, scores, strict=True):
        effects[edges.sources == removal.neighbour] = score - without
    return effects
