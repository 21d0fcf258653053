"""Sorts the edges by their ends' labels on the CPU, in one pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat._jit import jit
from margat.graph.adjacency import Adjacency
from margat.kernels.pairs import Members, Relations

_NO_FLAGS = np.empty(0, np.bool_)


@jit
def _sort_edges(pointer: Any, sources: Any, known: Any, alike: Any, false: Any, pointers: Any, edges: Any) -> int:
    """Fills the pointers and edges of the three sets: same, different and trusted. Returns the boundary's pairs.

    A fourth row of `pointers` gets each target's count of trusted edges.
    """
    same = different = trusted = boundary_pairs = 0
    for i in range(len(pointer) - 1):
        for e in range(pointer[i], pointer[i + 1]):
            judged = known[i] & known[sources[e]]
            is_same = (judged & alike[e]) | (sources[e] == i)
            is_different = judged & (not alike[e])
            if len(false) and false[e]:
                is_same, is_different = False, True
            # Writing to every set, and advancing only the right ones, leaves no branch to mispredict.
            edges[0, same] = edges[1, different] = edges[2, trusted] = e
            same += is_same
            different += is_different
            trusted += not is_different
        pointers[0, i + 1], pointers[1, i + 1], pointers[2, i + 1] = same, different, trusted
        pointers[3, i] = trusted - pointers[2, i]
        boundary_pairs += (same - pointers[0, i]) * (different - pointers[1, i])
    return boundary_pairs


def sort_edges(adjacency: Adjacency, known: Tensor, alike: Tensor, false: Tensor | None) -> Relations:
    flags = known.numpy(), alike.numpy(), _NO_FLAGS if false is None else false.numpy()
    pointers, edges = np.zeros((4, adjacency.num_targets + 1), np.int64), np.empty((3, adjacency.num_edges), np.int64)
    boundary_pairs = _sort_edges(*adjacency.arrays(), *flags, pointers, edges)
    # Copies, so that the unused room is freed.
    same, different, trusted = (
        Members(torch.from_numpy(pointer), torch.from_numpy(listed[: pointer[-1]].copy()))
        for pointer, listed in zip(pointers[:3], edges, strict=True)
    )
    return Relations(
        same, different, trusted, torch.from_numpy(pointers[3, :-1]), torch.from_numpy(np.array(boundary_pairs))
    )
