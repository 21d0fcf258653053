"""The sets of edges that a margin loss compares."""

from typing import NamedTuple

import torch
from torch import Tensor

from margat.graph.adjacency import Adjacency


class Members(NamedTuple):
    """Some of each target's edges: `edges[pointer[i]:pointer[i + 1]]` are rows of a score tensor."""

    pointer: Tensor  # [targets + 1], int64
    edges: Tensor  # int64

    @classmethod
    def where(cls, adjacency: Adjacency, chosen: Tensor) -> "Members":
        edges = chosen.nonzero().squeeze(1)
        return cls(torch.searchsorted(edges, adjacency.pointer), edges)

    def targets(self) -> Tensor:
        return torch.repeat_interleave(self.pointer.diff(), output_size=self.edges.shape[0])

    def of_targets(self, chosen: Tensor) -> "Members":
        """The same, with no edges for the targets that are not `chosen`."""
        pointer = torch.cat([self.pointer[:1], (self.pointer.diff() * chosen).cumsum(0)])
        skipped = torch.repeat_interleave((self.pointer - pointer)[:-1], pointer.diff())
        return Members(pointer, self.edges[torch.arange(len(skipped), device=pointer.device) + skipped])


class Relations(NamedTuple):
    """What the training labels say about each edge."""

    same: Members  # N⁺: both ends known and alike, and the self-loop
    different: Members  # N⁻: both ends known and unlike
    trusted: Members  # N \ N⁻
    trusted_counts: Tensor  # per target
    boundary_pairs: Tensor  # the sum of |N⁺| |N⁻| over the targets


class Margins(NamedTuple):
    """What one layer's margin losses compare, and how they are weighed.

    - L_g, structure: a target should score its trusted neighbours above nodes that are not its neighbours.
    - L_b, boundary: a target should score neighbours of its own class above those of another.
    """

    adjacency: Adjacency
    relations: Relations
    structure_weight: float
    boundary_weight: float
    structure_margin: float
    boundary_margin: float
    mean: bool  # over pairs and heads; or else the sum
