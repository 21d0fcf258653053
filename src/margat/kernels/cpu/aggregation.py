"""Weighted sums with given weights, on the CPU."""

from typing import Any

from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import AHEAD, drop, full, prefetch
from margat.kernels.dropout import Dropout


@Kernel
def _aggregate(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    order: Any,
    weights: Any,
    values: Any,
    seed: int,
    threshold: int,
    scale: Any,
    out: Any,
) -> None:
    final = pointer[stop] - 1
    for i in range(start, stop):
        result = full(out, 0.0)
        for slot in range(pointer[i], pointer[i + 1]):
            ahead = min(slot + AHEAD, final)
            prefetch(values, sources[ahead])
            e = slot
            if order is not None:
                prefetch(weights, order[ahead])
                e = order[slot]
            weight = weights[e]
            if threshold:
                weight = drop(weight, e, seed, threshold, scale)
            result += weight * values[sources[slot]]
        out[i] = result


def aggregate(adjacency: Adjacency, order: Tensor | None, weights: Tensor, values: Tensor, dropout: Dropout) -> Tensor:
    """Weighted sums of the sources' values. With `order`, edge `e` weighs `weights[order[e]]`."""
    _, heads, channels = values.shape
    out = empty(values, adjacency.num_targets, heads, channels)
    work = Work.over(adjacency, heads * channels)
    _aggregate(work, adjacency.pointer, adjacency.sources, order, weights, values, *dropout.words(), out)
    return out
