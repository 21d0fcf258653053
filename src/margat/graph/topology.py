"""A graph's nodes and distinct edges, and the adjacency that a network reads them through."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from margat._jit import jit
from margat.errors import MargatError
from margat.graph.neighbours import Neighbours
from margat.graph.sorting import check_bounds, check_size, first_from, sort_edges

if TYPE_CHECKING:
    from margat.graph.adjacency import Adjacency


class EdgeKind(NamedTuple):
    name: str
    table: str  # whose rows these edges are made of
    source_type: int
    target_type: int
    oriented: bool  # whether it matters which end is which
    shortcut: bool = False  # whether it leads from an earlier row past a shared node, and is no link of the user's


@dataclass(frozen=True)
class Topology:
    """All nodes share one numbering, whatever their type. An edge is its source, its target and its type."""

    index: np.ndarray  # [2, edges] int32: each distinct edge as first given
    directed: bool
    neighbours: Neighbours  # both directions unless directed, and exactly one loop per node
    edge_ids: np.ndarray  # the edge of each entry of `neighbours`; -1 for the loops
    merged: int = 0  # how many of the given edges repeated an earlier one
    edge_of_row: np.ndarray | None = None  # the edge that each given one became; None if none was merged
    # These three are set together, for a graph with several kinds of node or edge.
    kinds: tuple[EdgeKind, ...] = ()
    node_type: np.ndarray | None = None  # [nodes] int16
    edge_type: np.ndarray | None = None  # [edges] int16: its place among `kinds`
    timed: bool = False  # whether all edges lead from the past
    # [edges, 3]: its rows' count, the time from the first to the last, and from the last to its target's time.
    history: np.ndarray | None = None
    first_line: np.ndarray | None = None  # [edges]: the number of its first row in the user's file
    left_out: np.ndarray | None = None  # of an undirected part of a graph: each node's neighbours beyond these edges

    @classmethod
    def of(
        cls,
        pairs: np.ndarray,
        nodes: int,
        *,
        directed: bool,
        kinds: tuple[EdgeKind, ...] = (),
        edge_type: np.ndarray | None = None,
    ) -> "Topology":
        """From a `[2, rows]` list that may repeat edges. `edge_type` has an entry per row."""
        pairs = _checked(pairs, nodes)
        if edge_type is None:
            first = _first_equal(pairs, nodes, oriented=directed)
        else:
            first = np.empty(pairs.shape[1], np.int32)
            for number, kind in enumerate(kinds):
                rows = np.flatnonzero(edge_type == number)
                first[rows] = rows[_first_equal(pairs[:, rows], nodes, oriented=kind.oriented)]
        is_first = first == np.arange(len(first), dtype=np.int32)
        merged = len(first) - int(np.count_nonzero(is_first))
        edge_of_row = (np.cumsum(is_first, dtype=np.int32) - 1)[first] if merged else None
        del first
        index = pairs.compress(is_first, 1) if merged else pairs.copy()
        neighbours, edge_ids = _with_loops(index, nodes, directed=directed)
        types = None if edge_type is None else edge_type[is_first]
        return cls(index, directed, neighbours, edge_ids, merged, edge_of_row, kinds, edge_type=types)

    @classmethod
    def of_distinct(cls, pairs: np.ndarray, nodes: int, *, directed: bool) -> "Topology":
        """As `of`. It saves a sort where no edge is repeated, and costs one where any is."""
        pairs = _checked(pairs, nodes)
        neighbours, edge_ids = _with_loops(pairs, nodes, directed=directed)
        loops = pairs[0, pairs[0] == pairs[1]]
        if _has_repeats(*neighbours.arrays()) or len(set(loops.tolist())) < len(loops):
            return cls.of(pairs, nodes, directed=directed)
        return cls(pairs, directed, neighbours, edge_ids)

    def with_copies(self, pairs: np.ndarray, originals: np.ndarray) -> "Topology":
        """With these new edges after its own, each like one of the `originals` in all but its ends."""
        index = np.concatenate([self.index, pairs.astype(np.int32)], 1)
        neighbours, edge_ids = self._with_entries(index[:, self.num_edges :])
        extended: dict[str, Any] = {}
        for name in ("edge_type", "history", "first_line"):
            values = getattr(self, name)
            extended[name] = None if values is None else np.concatenate([values, values[originals]])
        return replace(
            self, index=index, neighbours=neighbours, edge_ids=edge_ids, merged=0, edge_of_row=None, **extended
        )

    def _with_entries(self, pairs: np.ndarray) -> tuple[Neighbours, np.ndarray]:
        """`neighbours` and `edge_ids`, with new edges that are no loops. Sorting anew takes thrice the memory."""
        ids = self.num_edges + np.arange(pairs.shape[1], dtype=np.int32)
        if not self.directed:
            pairs, ids = np.concatenate([pairs, pairs[::-1]], 1), np.tile(ids, 2)
        order = np.lexsort(pairs)
        (sources, targets), (pointer, neighbours) = pairs[:, order], self.neighbours.arrays()
        places = _places_after(pointer, neighbours, sources, targets)
        pointer = pointer + np.searchsorted(targets, np.arange(len(pointer)))
        return Neighbours(pointer, np.insert(neighbours, places, sources)), np.insert(self.edge_ids, places, ids[order])

    @property
    def adjacency(self) -> "Adjacency":
        return self.neighbours.adjacency

    @property
    def typed(self) -> bool:
        return self.node_type is not None

    @property
    def num_nodes(self) -> int:
        return len(self.neighbours.pointer) - 1

    @property
    def num_edges(self) -> int:
        return self.index.shape[1]

    @cached_property
    def in_degree(self) -> np.ndarray:
        """Neighbours that each node receives from, itself aside."""
        listed = np.diff(self.neighbours.pointer) - 1
        return (listed if self.left_out is None else listed + self.left_out).astype(np.int32)

    @cached_property
    def out_degree(self) -> np.ndarray:
        """Under `timed` a node sends only to its future, which no input may count. So there it is the in-degree."""
        if not self.directed or self.timed:
            return self.in_degree
        return _counts(self.neighbours.sources, self.num_nodes) - 1

    def linked(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Whether each target receives from its source, as it does from itself."""
        pointer, neighbours = self.neighbours.arrays()
        places = _places_after(pointer, neighbours, sources, targets)
        return (places > pointer[targets]) & (neighbours[places - 1] == sources)

    def message_kinds(self, sources: np.ndarray, edge_ids: np.ndarray) -> np.ndarray:
        """For messages from `sources` along these edges: 0 on a loop, and else two numbers per kind, one each way."""
        assert self.edge_type is not None and self.node_type is not None
        real = np.flatnonzero(edge_ids >= 0)
        sources, types, first = sources[real], self.edge_type[edge_ids[real]], self.index[0, edge_ids[real]]
        has_way_back = np.array([kind.oriented and not self.directed for kind in self.kinds], bool)
        one_table = np.array([kind.source_type == kind.target_type for kind in self.kinds], bool)
        backward = np.where(one_table[types], sources != first, self.node_type[sources] != self.node_type[first])
        result = np.zeros(len(edge_ids), np.int64)
        result[real] = 1 + 2 * types + (backward & has_way_back[types])
        return result

    def is_oriented(self, edge: int) -> bool:
        """Whether the user's rows say which end is which. In time, every edge only leads from the past."""
        if self.edge_type is None:
            return self.directed
        return self.kinds[self.edge_type[edge]].oriented and not self.timed

    def mean_per_edge(self, values: np.ndarray) -> np.ndarray:
        """`[rows, features]` of the given list, as `[edges, features]`."""
        if len(values) != self.num_edges + self.merged:
            raise MargatError(f"edge_attr has {len(values)} rows, but there are {self.num_edges + self.merged} edges.")
        if self.edge_of_row is None:
            return values
        counts, means = np.bincount(self.edge_of_row), np.empty((self.num_edges, values.shape[1]), np.float32)
        for column in range(values.shape[1]):
            means[:, column] = np.bincount(self.edge_of_row, values[:, column]) / counts
        return means


def _checked(pairs: np.ndarray, nodes: int) -> np.ndarray:
    if pairs.size == 0:
        pairs = np.empty((2, 0), np.int32)
    if pairs.dtype.kind not in "iu":
        raise MargatError(f"edge_index must hold node numbers, not {pairs.dtype}. For ids, use read_graph.")
    if pairs.ndim == 2 and pairs.shape[0] != 2 and pairs.shape[1] == 2:
        pairs = pairs.T
    check_size(pairs, nodes)
    check_bounds(pairs, nodes, nodes)
    return np.ascontiguousarray(pairs, np.int32)


def _with_loops(index: np.ndarray, nodes: int, *, directed: bool) -> tuple[Neighbours, np.ndarray]:
    """The neighbours, and the edge of each entry."""
    proper = np.arange(index.shape[1], dtype=np.int32)[index[0] != index[1]]
    entries = index if len(proper) == index.shape[1] else index.take(proper, 1)
    entries = entries if directed else np.concatenate([entries, entries[::-1]], 1)
    check_size(entries, nodes)
    pointer, sources, order = sort_edges(entries, nodes, nodes, nodes)
    del entries
    directions = [proper] if directed else [proper, proper]
    edge_ids = np.concatenate([*directions, np.full(nodes, -1, np.int32)])
    return Neighbours(pointer, sources), edge_ids[order]


def _first_equal(pairs: np.ndarray, nodes: int, *, oriented: bool) -> np.ndarray:
    """For each edge of the list, the place of the first one equal to it."""
    keys = pairs if oriented else np.stack([pairs.min(0), pairs.max(0)])
    return _run_starts(*sort_edges(np.ascontiguousarray(keys), nodes, nodes, -1))


def _counts(values: np.ndarray, length: int) -> np.ndarray:
    """As `np.bincount`, which would copy all the values to 64 bits."""
    counts = np.zeros(length, np.int32)
    np.add.at(counts, values, np.int32(1))
    return counts


@jit
def _places_after(pointer: Any, neighbours: Any, sources: Any, targets: Any) -> Any:
    """For each pair, the entry that follows those of the target's up to this source."""
    places = np.empty(len(sources), np.int64)
    for pair in range(len(sources)):
        start, stop = pointer[targets[pair]], pointer[targets[pair] + 1]
        places[pair] = first_from(neighbours, start, stop, sources[pair] + 1)
    return places


@jit
def _has_repeats(pointer: Any, sources: Any) -> bool:
    repeats = False
    for row in range(len(pointer) - 1):
        for e in range(pointer[row] + 1, pointer[row + 1]):
            repeats |= sources[e] == sources[e - 1]
    return repeats


@jit
def _run_starts(pointer: Any, sources: Any, order: Any) -> Any:
    first = np.empty(len(order), np.int32)
    for row in range(len(pointer) - 1):
        start = pointer[row]
        for e in range(pointer[row], pointer[row + 1]):
            if sources[e] != sources[start]:
                start = e
            first[order[e]] = order[start]
    return first
