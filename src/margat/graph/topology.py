"""A graph's nodes and distinct edges, and the adjacency that a network reads them through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from margat._jit import jit
from margat.errors import MargatError
from margat.graph.adjacency import Adjacency, check_edges


@dataclass(frozen=True)
class Topology:
    """All nodes share one numbering, whatever their type. An edge is its source, its target and its type."""

    index: np.ndarray  # [2, edges] int32: each distinct edge as first given
    directed: bool
    adjacency: Adjacency  # both directions unless directed, and exactly one loop per node
    edge_ids: np.ndarray  # the edge of each entry of the adjacency; -1 for the loops
    merged: int = 0  # how many of the given edges repeated an earlier one
    edge_of_row: np.ndarray | None = None  # the edge that each given one became; None if none was merged
    node_type: np.ndarray | None = None  # [nodes] int16; None if there is one type
    edge_type: np.ndarray | None = None  # [edges] int16; likewise

    @classmethod
    def of(
        cls,
        pairs: np.ndarray,
        nodes: int,
        *,
        directed: bool,
        node_type: np.ndarray | None = None,
        edge_type: np.ndarray | None = None,
    ) -> "Topology":
        """From a `[2, rows]` list that may repeat edges. `edge_type` has an entry per row."""
        pairs = _checked(pairs, nodes)
        keys = pairs if directed else np.stack([pairs.min(0), pairs.max(0)])
        first = _first_equal(keys, nodes) if edge_type is None else _first_equal_by_type(keys, edge_type, nodes)
        del keys
        is_first = first == np.arange(len(first), dtype=np.int32)
        merged = len(first) - int(np.count_nonzero(is_first))
        edge_of_row = (np.cumsum(is_first, dtype=np.int32) - 1)[first] if merged else None
        del first
        index = np.ascontiguousarray(pairs[:, is_first]) if merged else pairs
        adjacency, edge_ids = _with_loops(index, nodes, directed=directed)
        types = None if edge_type is None else edge_type[is_first]
        return cls(index, directed, adjacency, edge_ids, merged, edge_of_row, node_type, types)

    @property
    def num_nodes(self) -> int:
        return self.adjacency.num_targets

    @property
    def num_edges(self) -> int:
        return self.index.shape[1]

    @cached_property
    def in_degree(self) -> np.ndarray:
        """Neighbours that each node receives from, itself aside."""
        return (np.diff(self.adjacency.pointer.numpy()) - 1).astype(np.int32)

    @cached_property
    def out_degree(self) -> np.ndarray:
        if not self.directed:
            return self.in_degree
        return (torch.bincount(self.adjacency.sources, minlength=self.adjacency.num_sources) - 1).int().numpy()

    def mean_per_edge(self, values: np.ndarray) -> np.ndarray:
        """`[rows, features]` of the given list, as `[edges, features]`."""
        if len(values) != self.num_edges + self.merged:
            raise MargatError(f"edge_attr has {len(values)} rows, but there are {self.num_edges + self.merged} edges.")
        if self.edge_of_row is None:
            return values
        sums = np.zeros((self.num_edges, values.shape[1]))
        np.add.at(sums, self.edge_of_row, values)
        return (sums / np.bincount(self.edge_of_row)[:, None]).astype(np.float32)


def _checked(pairs: np.ndarray, nodes: int) -> np.ndarray:
    if pairs.size == 0:
        pairs = np.empty((2, 0), np.int32)
    if pairs.dtype.kind not in "iu":
        raise MargatError(f"edge_index must hold node numbers, not {pairs.dtype}. For ids, use read_graph.")
    if pairs.ndim == 2 and pairs.shape[0] != 2 and pairs.shape[1] == 2:
        pairs = pairs.T
    pairs = np.array(pairs, np.int32 if pairs.dtype == np.int32 else np.int64, order="C")
    check_edges(torch.from_numpy(pairs), nodes, nodes)
    return pairs.astype(np.int32, copy=False)


def _with_loops(index: np.ndarray, nodes: int, *, directed: bool) -> tuple[Adjacency, np.ndarray]:
    """The adjacency, and the edge of each of its entries."""
    proper = np.flatnonzero(index[0] != index[1]).astype(np.int32)
    entries = index[:, proper] if directed else np.concatenate([index[:, proper], index[::-1, proper]], 1)
    built = Adjacency.from_edges(torch.from_numpy(entries), nodes, nodes, loops=True)
    del entries
    directions = [proper] if directed else [proper, proper]
    edge_ids = np.concatenate([*directions, np.full(nodes, -1, np.int32)])
    assert built.order is not None
    return Adjacency(built.pointer, built.sources, nodes), edge_ids[built.order.numpy()]


def _first_equal(pairs: np.ndarray, nodes: int) -> np.ndarray:
    """For each edge of the list, the place of the first one equal to it."""
    built = Adjacency.from_edges(torch.from_numpy(pairs), nodes, nodes, loops=False)
    assert built.order is not None
    return _run_starts(*built.arrays(), built.order.numpy())


def _first_equal_by_type(pairs: np.ndarray, edge_type: np.ndarray, nodes: int) -> np.ndarray:
    first = np.empty(pairs.shape[1], np.int32)
    for kind in np.flatnonzero(np.bincount(edge_type)):
        rows = np.flatnonzero(edge_type == kind)
        first[rows] = rows[_first_equal(pairs[:, rows], nodes)]
    return first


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
