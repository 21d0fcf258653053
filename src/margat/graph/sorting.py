"""Checks a list of edges, sorts it by target or by source, and searches what is sorted."""

from typing import Any

import numpy as np

from margat._jit import jit
from margat.errors import MargatError

MAX_INDEX = 2**31 - 1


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


@jit
def sort_edges(indices: Any, num_sources: int, num_targets: int, loops: int) -> Any:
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
    pointer, sources, order = transpose(start, targets, num_targets)
    for e in range(len(order)):
        order[e] = places[order[e]]
    return pointer, sources, order


@jit
def transpose(pointer: Any, columns: Any, num_columns: int) -> Any:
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
