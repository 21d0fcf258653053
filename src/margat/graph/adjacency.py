"""Edges grouped by target (CSR), with their transpose and their original order."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat._jit import jit
from margat.errors import MargatError
from margat.graph.tracing import needs_plain_operations

MAX_INDEX = 2**31 - 1
_HOST_SORTS = 1 << 14  # edges, up to which the host sorts for a GPU, to spare it some twenty launches


class Adjacency:
    """Target `i` receives from `sources[pointer[i]:pointer[i + 1]]`.

    Per-edge tensors follow this order. `order[e]` is where edge `e` stood in the list that this
    was built from; for a transpose, that list is the adjacency it transposes.

    In a traced or compiled program, no size may depend on the edges' values. The list's own loops
    then stay beside the added ones, flagged as `ignored`, and get no attention.
    """

    def __init__(
        self,
        pointer: Tensor,  # [targets + 1], int64
        sources: Tensor,  # [edges], int32
        num_sources: int,
        order: Tensor | None = None,  # [edges], int32
        transposed: "Adjacency | None" = None,
    ) -> None:
        self.pointer, self.sources, self.order = pointer, sources, order
        self.num_sources, self.num_targets = num_sources, pointer.shape[0] - 1
        self.num_edges = sources.shape[0]
        self.ignored: Tensor | None = None  # [edges], bool
        self._transposed = transposed
        self._targets: Tensor | None = None

    @classmethod
    def from_arrays(cls, pointer: np.ndarray, sources: np.ndarray, num_sources: int) -> "Adjacency":
        """Wrap CSR arrays, without a copy where the types fit."""
        return cls(view(pointer, np.int64), view(sources, np.int32), num_sources)

    @classmethod
    def from_edges(cls, edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> "Adjacency":
        """Sort a `[2, edges]` list by target, then source, so that its order changes no result.

        With `loops`, the list's own loops are left out, and each node gets one. `order` then refers
        to `append_loops` of the list.
        """
        _check_list(edges)
        if edges.shape[1] + num_targets > MAX_INDEX:
            raise MargatError(f"One adjacency holds at most {MAX_INDEX:,} edges. Train in sampled batches.")
        if edges.is_cuda and edges.shape[1] > _HOST_SORTS:
            return cls._sorted_on_device(edges, num_sources, num_targets, loops=loops)
        indices = (edges if edges.dtype == torch.int32 else edges.long()).cpu().contiguous().numpy()
        if not _within_bounds(indices, num_sources, num_targets):
            check_edges(edges, num_sources, num_targets)
        arrays = _sort(indices, num_sources, num_targets, min(num_sources, num_targets) if loops else -1)
        pointer, sources, order = map(torch.from_numpy, arrays)
        adjacency = cls(pointer, sources, num_sources, order)
        if edges.is_cpu:
            return adjacency
        moved = adjacency.to(edges.device)
        moved._transposed = adjacency.transposed.to(edges.device)
        return moved

    @classmethod
    def _sorted_on_device(cls, edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> "Adjacency":
        check_edges(edges, num_sources, num_targets)
        sources, targets = (append_loops(edges, num_sources, num_targets) if loops else edges).long()
        keys, beyond = torch.add(sources, targets, alpha=num_sources), num_sources * num_targets
        if loops:
            keys[: edges.shape[1]].masked_fill_(edges[0] == edges[1], beyond)
        keys, order = keys.sort(stable=True)
        pointer = torch.searchsorted(keys, torch.arange(0, beyond + 1, num_sources, device=edges.device))
        count = int(pointer[-1])
        return cls(pointer, (keys[:count] % num_sources).int(), num_sources, order[:count].int())

    @classmethod
    def traced(cls, edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> "Adjacency":
        """As `from_edges`, in plain PyTorch operations."""
        listed = append_loops(edges, num_sources, num_targets) if loops else edges.long()
        order = (listed[1] * num_sources + listed[0]).argsort()
        sources, targets = listed[0].index_select(0, order), listed[1].index_select(0, order)
        counts = targets.new_zeros(num_targets + 1).scatter_add(0, targets + 1, torch.ones_like(targets))
        adjacency = cls(counts.cumsum(0), sources, num_sources, order)
        adjacency._targets = targets
        if loops:
            adjacency.ignore_given_loops(edges.shape[1])
        return adjacency

    def ignore_given_loops(self, given: int) -> None:
        """Flag the loops among the first `given` edges of the list."""
        assert self.order is not None
        self.ignored = (self.sources == self.targets) & (self.order < given)

    def select(self, edges: Tensor) -> "Adjacency":
        """Only these edges, whose numbers must ascend."""
        return Adjacency(torch.searchsorted(edges, self.pointer), self.sources[edges], self.num_sources)

    @property
    def targets(self) -> Tensor:
        """The target of each edge, as int64."""
        if self._targets is None:
            with torch.inference_mode(False):  # this outlives the caller's mode
                self._targets = torch.repeat_interleave(self.pointer.diff(), output_size=self.num_edges)
        return self._targets

    @property
    def transposed(self) -> "Adjacency":
        """The same edges grouped by source."""
        if self._transposed is None:
            if self.sources.is_cpu and not needs_plain_operations():
                arrays = _transpose(*self.arrays(), self.num_sources)
                pointer, targets, order = map(torch.from_numpy, arrays)
            else:
                keys, order = self.sources.sort(stable=True)
                rows = torch.arange(self.num_sources + 1, device=keys.device, dtype=keys.dtype)
                pointer, targets, order = torch.searchsorted(keys, rows), self.targets[order].int(), order.int()
            self._transposed = Adjacency(pointer, targets, self.num_targets, order)
        return self._transposed

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """`pointer` and `sources` as NumPy views."""
        return self.pointer.numpy(), self.sources.numpy()

    def rows(self, start: int, stop: int) -> "Adjacency":
        """The edges into targets `start` to `stop`. Sources keep their numbers."""
        if start == 0 and stop == self.num_targets:
            return self
        pointer = self.pointer[start : stop + 1]
        first, last = int(pointer[0]), int(pointer[-1])
        return Adjacency(pointer - first, self.sources[first:last], self.num_sources)

    def to(self, device: torch.device) -> "Adjacency":
        if self.pointer.device == device:
            return self
        order = None if self.order is None else self.order.to(device)
        return Adjacency(self.pointer.to(device), self.sources.to(device), self.num_sources, order)


def view(array: np.ndarray, dtype: type) -> Tensor:
    """A tensor for reading `array`, which may be a read-only map."""
    array = np.ascontiguousarray(array, dtype)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def append_loops(edges: Tensor, num_sources: int, num_targets: int) -> Tensor:
    """The list, followed by a loop for each node that is both a source and a target."""
    # Under `torch.jit.trace` a size is a tensor, and `min` would freeze its choice.
    nodes = num_sources.clamp(max=num_targets) if isinstance(num_sources, Tensor) else min(num_sources, num_targets)
    loops = torch.arange(nodes, device=edges.device).unsqueeze(0)
    return torch.cat([edges, torch.cat([loops, loops])], 1)


def _check_list(edges: Tensor) -> None:
    if edges.dim() != 2 or edges.shape[0] != 2:
        raise MargatError(f"edge_index must have shape [2, edges], not {list(edges.shape)}.")
    if (edges.is_floating_point() or edges.dtype == torch.bool) and edges.numel():
        raise MargatError(f"edge_index must hold integers, not {edges.dtype}.")


def check_edges(edges: Tensor, num_sources: int, num_targets: int) -> None:
    _check_list(edges)
    if edges.numel() == 0:
        return
    for role, row, count in (("source", edges[0], num_sources), ("target", edges[1], num_targets)):
        low, high = (int(bound) for bound in torch.aminmax(row))
        if low < 0 or high >= count:
            raise MargatError(
                f"edge_index names {role} node {low if low < 0 else high}, but there are {count} {role} "
                f"nodes. Indices must lie between 0 and {count - 1}."
            )


@jit
def _within_bounds(indices: Any, num_sources: int, num_targets: int) -> bool:
    fine = True
    for e in range(indices.shape[1]):
        source, target = indices[0, e], indices[1, e]
        fine &= (source >= 0) & (source < num_sources) & (target >= 0) & (target < num_targets)
    return fine


@jit
def _sort(indices: Any, num_sources: int, num_targets: int, loops: int) -> Any:
    """Two stable counting sorts. `loops` is how many to add, or -1 to keep the list as it is."""
    source, target = indices[0], indices[1]
    start = np.zeros(num_sources + 1, np.int64)
    for e in range(len(source)):
        if loops < 0 or source[e] != target[e]:
            start[source[e] + 1] += 1
    for node in range(num_sources):
        start[node + 1] += start[node] + (node < loops)
    targets = np.empty(start[-1], np.int32)
    places = np.empty(start[-1], np.int32)
    cursor = start.copy()
    for e in range(len(source) + max(loops, 0)):
        if e < len(source):
            s, t = source[e], target[e]
            if loops >= 0 and s == t:
                continue
        else:
            s = t = e - len(source)
        targets[cursor[s]] = t
        places[cursor[s]] = e
        cursor[s] += 1
    pointer, sources, order = _transpose(start, targets, num_targets)
    for e in range(len(order)):
        order[e] = places[order[e]]
    return pointer, sources, order


@jit
def _transpose(pointer: Any, columns: Any, num_columns: int) -> Any:
    start = np.zeros(num_columns + 2, np.int64)
    for e in range(len(columns)):
        start[columns[e] + 2] += 1
    for column in range(num_columns):
        start[column + 2] += start[column + 1]
    rows = np.empty(len(columns), np.int32)
    order = np.empty(len(columns), np.int32)
    for row in range(len(pointer) - 1):
        for e in range(pointer[row], pointer[row + 1]):
            slot = start[columns[e] + 1]
            start[columns[e] + 1] = slot + 1
            rows[slot] = row
            order[slot] = e
    return start[:-1], rows, order
