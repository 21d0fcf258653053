"""Membership in a sorted row of an adjacency."""

from typing import Any

from numba.extending import register_jitable


@register_jitable
def contains(sources: Any, first: int, last: int, node: Any) -> bool:
    """A binary search whose only branch is its loop."""
    size = last - first
    if size == 0:
        return False
    while size > 1:
        half = size >> 1
        first += half * (sources[first + half] <= node)
        size -= half
    return bool(sources[first] == node)


@register_jitable
def common(sources: Any, start: int, stop: int, step: int, first: int, last: int, scratch: Any) -> Any:
    """Those of `sources[start:stop:step]` that are in `sources[first:last]`, which is not empty.

    The searches advance together, so that none waits for its own last step. `scratch` is `[2, searches]` of int64.
    """
    count, nodes, places = (stop - start + step - 1) // step, scratch[0], scratch[1]
    for k in range(count):
        nodes[k], places[k] = sources[start + k * step], first
    size = last - first
    while size > 1:
        half = size >> 1
        for k in range(count):
            places[k] += half & ((sources[places[k] + half] - nodes[k] - 1) >> 63)
        size -= half
    found = 0
    for k in range(count):
        nodes[found] = nodes[k]
        found += sources[places[k]] == nodes[k]
    return nodes[:found]
