"""Edges grouped by target (CSR), with their transpose and their original order."""

import warnings

import numpy as np
import torch
from torch import Tensor

from margat.errors import MargatError
from margat.graph.sorting import check_bounds, check_size, sort_edges, transpose
from margat.graph.tracing import needs_plain_operations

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
        check_size(edges, num_targets)
        if (edges.is_floating_point() or edges.dtype == torch.bool) and edges.numel():
            raise MargatError(f"edge_index must hold integers, not {edges.dtype}.")
        if edges.is_cuda and edges.shape[1] > _HOST_SORTS:
            return cls._sorted_on_device(edges, num_sources, num_targets, loops=loops)
        indices = (edges if edges.dtype == torch.int32 else edges.long()).cpu().contiguous().numpy()
        arrays = sort_edges(indices, num_sources, num_targets, min(num_sources, num_targets) if loops else -1)
        pointer, sources, order = map(torch.from_numpy, arrays)
        adjacency = cls(pointer, sources, num_sources, order)
        if edges.is_cpu:
            return adjacency
        moved = adjacency.to(edges.device)
        moved._transposed = adjacency.transposed.to(edges.device)
        return moved

    @classmethod
    def _sorted_on_device(cls, edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> "Adjacency":
        check_bounds(edges, num_sources, num_targets)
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
                if self.sources.is_cpu and not needs_plain_operations():  # PyTorch would start its threads
                    pointer = self.pointer.numpy()
                    rows = np.arange(self.num_targets, dtype=np.int64)
                    self._targets = torch.from_numpy(rows.repeat(pointer[1:] - pointer[:-1]))
                else:
                    self._targets = torch.repeat_interleave(self.pointer.diff(), output_size=self.num_edges)
        return self._targets

    @property
    def transposed(self) -> "Adjacency":
        """The same edges grouped by source."""
        if self._transposed is None:
            if self.sources.is_cpu and not needs_plain_operations():
                arrays = transpose(*self.arrays(), self.num_sources)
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
