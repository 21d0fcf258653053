"""Normalise and aggregate on a GPU, forward and backward."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.gpu.segments import merged, segments_of
from margat.kernels.gpu.softmax import numerators
from margat.kernels.gpu.tiles import (
    Pointer,
    blocks,
    drop,
    dropout_options,
    gather,
    launch,
    own_rows,
    per_head,
    per_lane,
    tile,
)


@triton.jit(do_not_specialize=["seed"])
def _aggregate(
    weights: Pointer,
    starts: Pointer,
    stops: Pointer,
    sources: Pointer,
    order: Pointer,
    values: Pointer,
    stride: tl.tensor,
    sums: Pointer,
    seed: tl.tensor,
    THRESHOLD: tl.constexpr,
    SCALE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    segment = tl.program_id(0).to(tl.int64)
    at, stop = tl.load(starts + segment), tl.load(stops + segment)
    lanes, live = per_lane(H, C, BH, BC)
    total = tl.zeros((BR, BH, BC), sums.dtype.element_ty)
    while at < stop:
        slots = at + tl.arange(0, BR)
        edges = slots
        if order is not None:
            edges = tl.load(order + slots, mask=slots < stop, other=0).to(tl.int64)
        offsets, used = per_head(edges, slots < stop, H, BH)
        terms = drop(tl.load(weights + offsets, mask=used, other=0.0), offsets, seed, THRESHOLD, SCALE)[:, :, None]
        if values is not None:
            total += terms * gather(
                values, stride, tl.load(sources + slots, mask=slots < stop, other=0), slots < stop, lanes, live
            )
        else:
            total += terms
        at += BR
    tl.store(sums + segment * (H * C) + lanes, tl.sum(total, 0), mask=live)


def aggregate(
    adjacency: Adjacency, order: Tensor | None, weights: Tensor, values: Tensor | None, dropout: Dropout = NO_DROPOUT
) -> Tensor:
    """Weighted sums of the sources' values; or, with no values, the sums of the weights."""
    parts, shape = segments_of(adjacency), (weights.shape[1], 1) if values is None else values.shape[1:]
    sums = weights.new_empty(len(parts.rows), *shape)
    launch(
        _aggregate,
        len(sums),
        tile(*shape, most_rows=16),
        weights,
        parts.starts,
        parts.stops,
        adjacency.sources,
        order,
        values,
        0 if values is None else values.stride(0),
        sums,
        **dropout_options(dropout),
        num_warps=2,
    )
    return merged(sums, parts)


def row_sums(adjacency: Adjacency, order: Tensor | None, x: Tensor) -> Tensor:
    """`[edges, heads]` to `[targets, heads]`."""
    return aggregate(adjacency, order, x, None).squeeze(2)


def normalise(adjacency: Adjacency, scores: Tensor, top_k: int) -> Tensor:
    weights = numerators(adjacency, scores, top_k)
    return weights.div_(row_sums(adjacency, None, weights).index_select(0, adjacency.targets))


@triton.jit(do_not_specialize=["seed"])
def _weighted_dots(
    weights: Pointer,
    sources: Pointer,
    targets: Pointer,
    values: Pointer,
    stride: tl.tensor,
    grad_out: Pointer,
    out: Pointer,
    count: tl.tensor,
    seed: tl.tensor,
    THRESHOLD: tl.constexpr,
    SCALE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    edges = own_rows(BR)
    there = edges < count
    lanes, live = per_lane(H, C, BH, BC)
    products = gather(values, stride, tl.load(sources + edges, mask=there, other=0), there, lanes, live)
    products *= gather(grad_out, H * C, tl.load(targets + edges, mask=there, other=0), there, lanes, live)
    offsets, used = per_head(edges, there, H, BH)
    kept = drop(tl.load(weights + offsets, mask=used, other=0.0), offsets, seed, THRESHOLD, SCALE)
    tl.store(out + offsets, kept * tl.sum(products, 2), mask=used)


def weighted_dots(adjacency: Adjacency, weights: Tensor, values: Tensor, grad_out: Tensor, dropout: Dropout) -> Tensor:
    """Per edge and head, the weight after dropout times `values[source] · grad_out[target]`."""
    dots, sizes = torch.empty_like(weights), tile(*values.shape[1:])
    launch(
        _weighted_dots,
        blocks(len(weights), sizes),
        sizes,
        weights,
        adjacency.sources,
        adjacency.targets,
        values,
        values.stride(0),
        grad_out,
        dots,
        len(weights),
        **dropout_options(dropout),
    )
    return dots
