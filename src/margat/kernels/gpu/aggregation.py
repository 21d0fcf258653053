"""Weighted sums of neighbours' rows, with weights that are given."""

import triton
import triton.language as tl
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.gpu.tiles import Pointer, drop, gather, masked, per_head, per_lane, read, tiles
from margat.kernels.gpu.walk import Walk, next_edges, own_node, visit, visitor


@triton.jit
def weighted_sum(
    walk: Walk,
    at: tl.tensor,
    stop: tl.tensor,
    weights: Pointer,
    mask: Pointer,
    seed: tl.tensor,
    values: Pointer,
    stride: tl.tensor,
    T: tl.constexpr,
) -> tl.tensor:
    lanes, live = per_lane(T.C, T.BC, T)
    total = tl.zeros(lanes.shape, weights.dtype.element_ty)
    while at < stop:
        edges, others, there = next_edges(walk, at, stop, T.BE)
        offsets, used = per_head(edges, there, T)
        terms = masked(drop(read(weights + offsets, used), offsets, seed, T), mask, edges, there)[:, :, None]
        if values is not None:
            terms = terms * gather(values, stride, others, there, lanes, live)
        total += tl.sum(terms, 0)
        at += T.BE
    return total


@visitor
def _aggregate(
    walk: Walk,
    count: tl.tensor,
    longest: tl.tensor,
    weights: Pointer,
    seed: tl.tensor,
    values: Pointer,
    stride: tl.tensor,
    out: Pointer,
    T: tl.constexpr,
) -> None:
    node, start, stop = own_node(walk, tl.program_id(0), longest)
    lanes, live = per_lane(T.C, T.BC, T)
    total = weighted_sum(walk, start, stop, weights, None, seed, values, stride, T)
    tl.store(out + node * (T.H * T.C) + lanes, total, mask=live)


def aggregate(
    adjacency: Adjacency, order: Tensor | None, weights: Tensor, values: Tensor | None, dropout: Dropout = NO_DROPOUT
) -> Tensor:
    """Weighted sums of the sources' values; or, with no values, the sums of the weights."""
    heads, channels = (weights.shape[1], 1) if values is None else values.shape[1:]
    out, (seed, threshold, scale) = weights.new_empty(adjacency.num_targets, heads, channels), dropout.words()
    sizes, stride = (
        tiles(heads, channels, threshold=threshold, scale=scale),
        None if values is None else values.stride(0),
    )
    visit(_aggregate, adjacency, order, sizes, weights, seed, values, stride, out)
    return out
