"""A graph's distinct edges, and the adjacency that a network reads them through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from margat._jit import jit
from margat.errors import MargatError
from margat.graph.adjacency import Adjacency, check_edges


@dataclass(frozen=True)
class Edges:
    index: np.ndarray  # [2, edges] int32: each distinct edge as first given
    attr: np.ndarray | None  # [edges, features]
    merged: int
    directed: bool
    adjacency: Adjacency  # both directions unless directed, and exactly one loop per node
    edge_of: np.ndarray  # the edge behind each entry of the adjacency; -1 for the loops

    @classmethod
    def merge(cls, index: np.ndarray, attr: np.ndarray | None, nodes: int, *, directed: bool) -> "Edges":
        if index.size == 0:
            index = np.empty((2, 0), np.int32)
        if index.dtype.kind not in "iu":
            raise MargatError(f"edge_index must hold node numbers, not {index.dtype}. For ids, use read_graph.")
        if index.ndim == 2 and index.shape[0] != 2 and index.shape[1] == 2:
            index = index.T
        index = np.array(index, np.int32 if index.dtype == np.int32 else np.int64, order="C")
        check_edges(torch.from_numpy(index), nodes, nodes)
        index = index.astype(np.int32, copy=False)
        if attr is not None and len(attr) != index.shape[1]:
            raise MargatError(f"edge_attr has {len(attr)} rows, but there are {index.shape[1]} edges.")

        first = _first_of(index if directed else np.stack([index.min(0), index.max(0)]), nodes)
        rows = np.flatnonzero(first == np.arange(len(first), dtype=np.int32)).astype(np.int32)
        if attr is not None and len(rows) < len(first):
            group, sums = np.searchsorted(rows, first), np.zeros((len(rows), attr.shape[1]))
            np.add.at(sums, group, attr)
            attr = (sums / np.bincount(group)[:, None]).astype(np.float32)
        index = index[:, rows]

        proper = np.flatnonzero(index[0] != index[1]).astype(np.int32)
        entries = index[:, proper] if directed else np.concatenate([index[:, proper], index[::-1, proper]], 1)
        built = Adjacency.from_edges(torch.from_numpy(entries), nodes, nodes, loops=True)
        del entries
        behind = np.concatenate([proper] * (1 if directed else 2) + [np.full(nodes, -1, np.int32)])
        assert built.order is not None
        adjacency = Adjacency(built.pointer, built.sources, nodes)
        return cls(index, attr, len(first) - len(rows), directed, adjacency, behind[built.order.numpy()])

    @cached_property
    def in_degree(self) -> np.ndarray:
        """Neighbours that each node receives from, itself aside."""
        return (np.diff(self.adjacency.pointer.numpy()) - 1).astype(np.int32)

    @cached_property
    def out_degree(self) -> np.ndarray:
        if not self.directed:
            return self.in_degree
        return (torch.bincount(self.adjacency.sources, minlength=self.adjacency.num_sources) - 1).int().numpy()

    def both_ways(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The edge list and its features, with undirected edges in both directions."""
        mirrored = np.flatnonzero((self.index[0] != self.index[1]) & (not self.directed))
        attr = None if self.attr is None else np.concatenate([self.attr, self.attr[mirrored]])
        return np.concatenate([self.index, self.index[::-1, mirrored]], 1), attr


def _first_of(index: np.ndarray, nodes: int) -> np.ndarray:
    """For each edge of the list, the place of the first one equal to it."""
    built = Adjacency.from_edges(torch.from_numpy(index), nodes, nodes, loops=False)
    assert built.order is not None
    return _run_starts(*built.arrays(), built.order.numpy())


@jit
def _run_starts(pointer: Any, sources: Any, order: Any) -> Any:
    first = np.empty_like(order)
    for row in range(len(pointer) - 1):
        start = pointer[row]
        for e in range(pointer[row], pointer[row + 1]):
            if sources[e] != sources[start]:
                start = e
            first[order[e]] = order[start]
    return first
