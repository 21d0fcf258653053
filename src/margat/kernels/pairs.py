"""The sets of edges that a margin loss compares."""

from typing import NamedTuple

import torch
from torch import Tensor

from margat.graph import Adjacency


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
        return Members(pointer, self.edges[chosen[self.targets()]])
