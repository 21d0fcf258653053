"""The margin losses on a graph with several kinds of edge.

A score says which edges of one kind to trust, and scores of different kinds need not compare. So in each
step a target is constrained on one of its kinds, drawn by their shares of its edges. Its negatives are
nodes that could be at the other end of such an edge: a device is no negative for a payment.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.graph.topology import Topology
from margat.kernels import Members
from margat.kernels.pairs import Relations
from margat.nn.negatives import Negatives
from margat.nn.network import Block


def draw_focus(adjacency: Adjacency, real: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each target one of its `real` entries, or -1 if it has none."""
    entries = np.flatnonzero(real)
    pointer = np.searchsorted(entries, adjacency.pointer.numpy())
    counts = np.diff(pointer)
    return np.where(counts > 0, np.r_[entries, -1][pointer[:-1] + random.integers(counts.clip(1))], -1)


def relations_by_kind(block: Block, verdicts: Tensor, focus: Tensor) -> Relations:
    """Of each target's edges, those of the same kind as its `focus`. A verdict is 1 for alike and -1 for unlike."""
    assert block.kinds is not None
    adjacency, kinds = block.adjacency, block.kinds
    in_focus = (kinds == kinds[focus][adjacency.targets]) & (focus >= 0)[adjacency.targets]
    sets = ((in_focus & (verdicts > 0)) | (kinds == 0), in_focus & (verdicts < 0), in_focus & (verdicts >= 0))
    same, different, trusted = (Members.where(adjacency, chosen) for chosen in sets)
    pairs = (same.pointer.diff() * different.pointer.diff()).sum()
    return Relations(same, different, trusted, trusted.pointer.diff(), pairs)


@dataclass(frozen=True)
class KindPool:
    """Negatives of the table, and with the edge features, of each target's edge in focus."""

    topology: Topology
    block: Block  # on the host
    nodes: np.ndarray  # the graph's number of each of the block's sources
    focus: np.ndarray
    evidence: Callable[[Adjacency], Tensor] | None

    def draw(self, weights: Tensor, targets: int, count: int) -> Negatives:
        assert self.topology.node_type is not None and self.block.edge is not None
        nodes, focus = self.nodes[: len(weights)], np.repeat(self.focus[:targets], count)
        types = self.topology.node_type[nodes]
        wanted = types[self.block.adjacency.sources.numpy()[focus]]
        # With the sources in order of type, one search draws by weight within any type.
        order = np.argsort(types, kind="stable")
        reach = np.r_[0, np.cumsum(weights.detach().cpu().numpy()[order], dtype=np.float64)]
        bounds = np.searchsorted(types[order], np.arange(types.max() + 2))
        first, last = bounds[wanted], bounds[wanted + 1]
        points = reach[first] + torch.rand(len(focus), dtype=torch.float64).numpy() * (reach[last] - reach[first])
        drawn = order[(np.searchsorted(reach, points, "right") - 1).clip(first, last - 1)]

        found = (focus >= 0) & ~self.topology.linked(nodes[drawn], np.repeat(nodes[:targets], count))
        pairs = Adjacency.from_arrays(np.arange(0, len(drawn) + 1, count), drawn, len(weights))
        edge = self.block.edge[focus]
        if self.evidence is not None:
            evidence = self.evidence(pairs)
            edge[:, -evidence.shape[1] :] = evidence
        device = weights.device
        return Negatives(pairs.to(device), torch.from_numpy(found.astype(np.uint8)).to(device), edge.to(device))
