"""Edges grouped by target (CSR), with their transpose and their original order."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat._jit import jit
from margat.errors import MargatError

MAX_INDEX = 2**31 - 1


class Adjacency:
    """Target `i` receives from `sources[pointer[i]:pointer[i + 1]]`.

    Per-edge tensors follow this order. `order[e]` is where edge `e` stood in the list that this
    was built from; for a transpose, that list is the adjacency it transposes.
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
        self._transposed = transposed
        self._targets: Tensor | None = None

    @classmethod
    def from_arrays(cls, pointer: np.ndarray, sources: np.ndarray, num_sources: int) -> "Adjacency":
        """Wrap CSR arrays, without a copy where the types fit."""
        return cls(view(pointer, np.int64), view(sources, np.int32), num_sources)

    @classmethod
    def from_edges(cls, edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> "Adjacency":
        """Sort a `[2, edges]` list by target, then source, so that its order changes no result.

        With `loops`, `order` refers to the list with its loops removed and one per node appended.
        """
        check_edges(edges, num_sources, num_targets)
        if edges.shape[1] + num_targets > MAX_INDEX:
            raise MargatError(f"One adjacency holds at most {MAX_INDEX:,} edges. Train in sampled batches.")
        source, target = (edges if edges.dtype == torch.int32 else edges.long()).cpu().contiguous().numpy()
        looped = min(num_sources, num_targets) if loops else -1
        arrays = _sort(source, target, num_sources, num_targets, looped)
        pointer, sources, order = (torch.from_numpy(array).to(edges.device) for array in arrays)
        return cls(pointer, sources, num_sources, order)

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
            if self.sources.is_cpu:
                arrays = _transpose(*self.arrays(), self.num_sources)
                pointer, targets, order = map(torch.from_numpy, arrays)
            else:
                keys, order = self.sources.sort(stable=True)
                rows = torch.arange(self.num_sources + 1, device=keys.device, dtype=keys.dtype)
                pointer, targets = torch.searchsorted(keys, rows), self.targets[order].int()
            self._transposed = Adjacency(pointer, targets, self.num_targets, order.int())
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
        return Adjacency(self.pointer.to(device), self.sources.to(device), self.num_sources)


def view(array: np.ndarray, dtype: type) -> Tensor:
    """A tensor for reading `array`, which may be a read-only map."""
    array = np.ascontiguousarray(array, dtype)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def check_edges(edges: Tensor, num_sources: int, num_targets: int) -> None:
    if edges.dim() != 2 or edges.shape[0] != 2:
        raise MargatError(f"edge_index must have shape [2, edges], not {list(edges.shape)}.")
    if edges.numel() == 0:
        return
    if edges.is_floating_point() or edges.dtype == torch.bool:
        raise MargatError(f"edge_index must hold integers, not {edges.dtype}.")
    for role, row, count in (("source", edges[0], num_sources), ("target", edges[1], num_targets)):
        low, high = (int(bound) for bound in torch.aminmax(row))
        if low < 0 or high >= count:
            raise MargatError(
                f"edge_index names {role} node {low if low < 0 else high}, but there are {count} {role} "
                f"nodes. Indices must lie between 0 and {count - 1}."
            )


@jit
def _sort(source: Any, target: Any, num_sources: int, num_targets: int, loops: int) -> Any:
    """Two stable counting sorts. `loops` is -1 to keep the list as it is."""
    start = np.zeros(num_sources + 1, np.int64)
    for e in range(len(source)):
        if loops < 0 or source[e] != target[e]:
            start[source[e] + 1] += 1
    for node in range(num_sources):
        start[node + 1] += start[node] + (node < loops)
    targets = np.empty(start[-1], np.int32)
    places = np.empty(start[-1], np.int32)
    cursor = start.copy()
    place = 0
    for e in range(len(source) + max(loops, 0)):
        if e < len(source):
            s, t = source[e], target[e]
            if loops >= 0 and s == t:
                continue
        else:
            s = t = e - len(source)
        targets[cursor[s]] = t
        places[cursor[s]] = place
        cursor[s] += 1
        place += 1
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
