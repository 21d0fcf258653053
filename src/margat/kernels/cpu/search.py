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
