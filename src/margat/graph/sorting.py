"""Checks a list of edges, sorts it by target or by source, and searches what is sorted."""

from typing import Any

import numpy as np

from margat._jit import jit
from margat.errors import MargatError

MAX_INDEX = 2**31 - 1
_NO_PLACES = np.empty(0, np.int32)

Sorted = tuple[np.ndarray, np.ndarray, np.ndarray]  # `pointer`, the other ends and `order`, as in an `Adjacency`


def check_size(edges: Any, num_targets: int) -> None:
    """Of an array or a tensor."""
    if edges.ndim != 2 or edges.shape[0] != 2:
        raise MargatError(f"edge_index must have shape [2, edges], not {list(edges.shape)}.")
    if edges.shape[1] + num_targets > MAX_INDEX:
        raise MargatError(f"One adjacency holds at most {MAX_INDEX:,} edges. Train in sampled batches.")


def check_bounds(edges: Any, num_sources: int, num_targets: int) -> None:
    """Of an array or a tensor."""
    if edges.shape[1] == 0:
        return
    for role, row, count in (("source", edges[0], num_sources), ("target", edges[1], num_targets)):
        low, high = int(row.min()), int(row.max())
        if low < 0 or high >= count:
            raise MargatError(
                f"edge_index names {role} node {low if low < 0 else high}, but there are {count} {role} "
                f"nodes. Indices must lie between 0 and {count - 1}."
            )


@jit
def first_from(values: Any, start: int, stop: int, least: Any) -> int:
    """The first place in `start:stop` whose value is `least` or more. `np.searchsorted` compiles far slower."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < least:
            start = middle + 1
        else:
            stop = middle
    return start


def sort_edges(indices: np.ndarray, num_sources: int, num_targets: int, loops: int) -> Sorted:
    """Two stable counting sorts. `loops` is how many to add, or -1 to keep the list as it is."""
    room = indices.shape[1] + max(loops, 0)
    start, targets, places = np.zeros(num_sources + 2, np.int64), np.empty(room, np.int32), np.empty(room, np.int32)
    if not _group_by_source(indices, num_targets, loops, start, targets, places):
        check_bounds(indices, num_sources, num_targets)
    return transpose(start[:-1], targets[: start[-2]], num_targets, places)


def transpose(pointer: np.ndarray, columns: np.ndarray, num_columns: int, places: np.ndarray = _NO_PLACES) -> Sorted:
    """The `order` gives each entry's former place, or its entry of `places` if those are given."""
    start = np.zeros(num_columns + 2, np.int64)
    rows, order = np.empty(len(columns), np.int32), np.empty(len(columns), np.int32)
    _group_by_column(pointer, columns, places, start, rows, order)
    return start[:-1], rows, order


# In both kernels, `start[node + 2]` first counts a node's entries. `start[node + 1]` is then its next free slot.
@jit
def _group_by_source(indices: Any, num_targets: int, loops: int, start: Any, targets: Any, places: Any) -> bool:
    """False if an index is out of bounds."""
    edges, num_sources = indices.shape[1], len(start) - 2
    for e in range(edges):
        source, target = indices[0, e], indices[1, e]
        if not (0 <= source < num_sources and 0 <= target < num_targets):
            return False
        start[source + 2] += loops < 0 or source != target
    for node in range(num_sources):
        start[node + 2] += start[node + 1] + (node < loops)
    for e in range(len(places)):
        source = target = e - edges
        if e < edges:
            source, target = indices[0, e], indices[1, e]
            if loops >= 0 and source == target:
                continue
        slot = start[source + 1]
        start[source + 1] = slot + 1
        targets[slot], places[slot] = target, e
    return True


@jit
def _group_by_column(pointer: Any, columns: Any, places: Any, start: Any, rows: Any, order: Any) -> None:
    for e in range(len(columns)):
        start[columns[e] + 2] += 1
    for column in range(2, len(start)):
        start[column] += start[column - 1]
    for row in range(len(pointer) - 1):
        for e in range(pointer[row], pointer[row + 1]):
            slot = start[columns[e] + 1]
            start[columns[e] + 1] = slot + 1
            rows[slot], order[slot] = row, places[e] if len(places) else e
