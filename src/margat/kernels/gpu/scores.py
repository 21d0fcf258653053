"""The scorers on a GPU, forward and backward."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.gpu.attention import row_sums
from margat.kernels.gpu.segments import merged, segments_of
from margat.kernels.gpu.tiles import (
    Pointer,
    blocks,
    gather,
    launch,
    leaky,
    own_heads,
    own_rows,
    per_head,
    per_lane,
    tile,
    wide,
)
from margat.kernels.scorer import Scorer

_MOST_PROGRAMS = 1024  # that sum the edge weight's gradient, each into a buffer of its own


class End(NamedTuple):
    """One end of the edges, for a scorer's backward pass."""

    adjacency: Adjacency  # grouped by this end
    order: Tensor | None  # each edge's row in the per-edge tensors, where it is not its own
    own: Tensor
    other: Tensor
    att: Tensor
    scores: Tensor | None  # given once, to take the scores' gradient back through the outer `f` in place
    into: Tensor | None  # a gradient to add to, in place


@triton.jit
def _node_terms(
    nodes: Pointer,
    stride: tl.tensor,
    att: Pointer,
    out: Pointer,
    count: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    rows = own_rows(BR)
    lanes, live = per_lane(H, C, BH, BC)
    products = (
        gather(nodes, stride, rows, rows < count, lanes, live) * tl.load(att + lanes, mask=live, other=0.0)[None, :, :]
    )
    offsets, used = per_head(rows, rows < count, H, BH)
    tl.store(out + offsets, tl.sum(products, 2), mask=used)


@triton.jit
def _additive(
    source_terms: Pointer,
    target_terms: Pointer,
    sources: Pointer,
    targets: Pointer,
    edge: Pointer,
    scores: Pointer,
    count: tl.tensor,
    SLOPE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    edges = own_rows(BR)
    there = edges < count
    offsets, used = per_head(edges, there, H, BH)
    of_source, _ = per_head(tl.load(sources + edges, mask=there, other=0), there, H, BH)
    of_target, _ = per_head(tl.load(targets + edges, mask=there, other=0), there, H, BH)
    total = tl.load(source_terms + of_source, mask=used, other=0.0) + tl.load(
        target_terms + of_target, mask=used, other=0.0
    )
    if edge is not None:
        total += tl.load(edge + offsets, mask=used, other=0.0)
    tl.store(scores + offsets, leaky(total, SLOPE), mask=used)


def additive_scores(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    heads, sizes, terms = scorer.source.shape[1], tile(*scorer.source.shape[1:]), []
    for nodes, att in ((scorer.source, scorer.att), (scorer.target, scorer.att_target)):
        terms.append(scorer.att.new_empty(len(nodes), heads))
        launch(_node_terms, blocks(len(nodes), sizes), sizes, nodes, nodes.stride(0), att, terms[-1], len(nodes))
    scores, sizes = scorer.att.new_empty(adjacency.num_edges, heads), tile(heads, 1)
    launch(
        _additive,
        blocks(len(scores), sizes),
        sizes,
        *terms,
        adjacency.sources,
        adjacency.targets,
        scorer.edge,
        scores,
        len(scores),
        SLOPE=scorer.slope,
    )
    return scores


def _through_outer(end: End, scorer: Scorer, grad_scores: Tensor) -> None:
    if end.scores is not None:
        torch.where(end.scores > 0, grad_scores, grad_scores * scorer.slope, out=grad_scores)


def _node_gradients(end: End, flow: Tensor) -> tuple[Tensor, Tensor]:
    grad_att = (flow * end.own).sum(0, keepdim=True)
    return flow * end.att if end.into is None else end.into.addcmul_(flow, end.att), grad_att


def additive_backward(end: End, scorer: Scorer, grad_scores: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of this end's nodes and of its attention vector."""
    _through_outer(end, scorer, grad_scores)
    return _node_gradients(end, row_sums(end.adjacency, end.order, grad_scores).unsqueeze(2))


@triton.jit
def _hidden(
    own: Pointer,
    own_stride: tl.tensor,
    other: Pointer,
    other_stride: tl.tensor,
    edge: Pointer,
    edge_weight: Pointer,
    own_nodes: tl.tensor,
    other_nodes: tl.tensor,
    edges: tl.tensor,
    there: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> tl.tensor:
    lanes, live = per_lane(H, C, BH, BC)
    hidden = gather(other, other_stride, other_nodes, there, lanes, live) + gather(
        own, own_stride, own_nodes, there, lanes, live
    )
    if edge is not None:
        for d in range(D):
            feature = tl.load(edge + edges * D + d, mask=there, other=0.0)
            hidden += (
                feature[:, None, None] * tl.load(edge_weight + d * (H * C) + lanes, mask=live, other=0.0)[None, :, :]
            )
    return hidden


@triton.jit
def _through(
    grad_scores: Pointer,
    hidden: tl.tensor,
    edges: tl.tensor,
    there: tl.tensor,
    SLOPE: tl.constexpr,
    H: tl.constexpr,
    BH: tl.constexpr,
) -> tl.tensor:
    """The scores' gradient, taken back through the inner LeakyReLU."""
    offsets, used = per_head(edges, there, H, BH)
    upstream = tl.load(grad_scores + offsets, mask=used, other=0.0)[:, :, None]
    return tl.where(hidden > 0, upstream, upstream * SLOPE)


def _operands(own: Tensor, other: Tensor, scorer: Scorer) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What `_hidden` reads."""
    options = {"D": 0 if scorer.edge is None else scorer.edge.shape[1], "SLOPE": scorer.slope}
    return (own, own.stride(0), other, other.stride(0), scorer.edge, scorer.edge_weight), options


@triton.jit
def _pair(
    own: Pointer,
    own_stride: tl.tensor,
    other: Pointer,
    other_stride: tl.tensor,
    edge: Pointer,
    edge_weight: Pointer,
    sources: Pointer,
    targets: Pointer,
    att: Pointer,
    offset: Pointer,
    scores: Pointer,
    count: tl.tensor,
    D: tl.constexpr,
    SLOPE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    edges = own_rows(BR)
    there = edges < count
    i, j = tl.load(targets + edges, mask=there, other=0), tl.load(sources + edges, mask=there, other=0)
    hidden = _hidden(own, own_stride, other, other_stride, edge, edge_weight, i, j, edges, there, D, H, C, BH, BC)
    lanes, live = per_lane(H, C, BH, BC)
    total = tl.sum(leaky(hidden, SLOPE) * tl.load(att + lanes, mask=live, other=0.0)[None, :, :], 2)
    if offset is not None:
        total = leaky(total + tl.load(offset + own_heads(BH), mask=own_heads(BH) < H, other=0.0)[None, :], SLOPE)
    offsets, used = per_head(edges, there, H, BH)
    tl.store(scores + offsets, total, mask=used)


def pair_scores(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    scores, sizes = (scorer.att.new_empty(adjacency.num_edges, scorer.att.shape[1]), tile(*scorer.att.shape[1:]))
    operands, options = _operands(scorer.target, scorer.source, scorer)
    launch(
        _pair,
        blocks(len(scores), sizes),
        sizes,
        *operands,
        adjacency.sources,
        adjacency.targets,
        scorer.att,
        scorer.offset,
        scores,
        len(scores),
        **options,
    )
    return scores


@triton.jit
def _pair_flow(
    own: Pointer,
    own_stride: tl.tensor,
    other: Pointer,
    other_stride: tl.tensor,
    edge: Pointer,
    edge_weight: Pointer,
    rows: Pointer,
    starts: Pointer,
    stops: Pointer,
    others: Pointer,
    order: Pointer,
    grad_scores: Pointer,
    sums: Pointer,
    D: tl.constexpr,
    SLOPE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    segment = tl.program_id(0).to(tl.int64)
    i = tl.load(rows + segment) + tl.zeros((BR,), tl.int64)
    at, stop = tl.load(starts + segment), tl.load(stops + segment)
    total = tl.zeros((BR, BH, BC), sums.dtype.element_ty)
    while at < stop:
        edges = at + tl.arange(0, BR)
        there = edges < stop
        j = tl.load(others + edges, mask=there, other=0)
        if order is not None:
            edges = tl.load(order + edges, mask=there, other=0).to(tl.int64)
        hidden = _hidden(own, own_stride, other, other_stride, edge, edge_weight, i, j, edges, there, D, H, C, BH, BC)
        total += _through(grad_scores, hidden, edges, there, SLOPE, H, BH)
        at += BR
    lanes, live = per_lane(H, C, BH, BC)
    tl.store(sums + segment * (H * C) + lanes, tl.sum(total, 0), mask=live)


@triton.jit
def _edge_backward(
    own: Pointer,
    own_stride: tl.tensor,
    other: Pointer,
    other_stride: tl.tensor,
    edge: Pointer,
    edge_weight: Pointer,
    sources: Pointer,
    targets: Pointer,
    att: Pointer,
    grad_scores: Pointer,
    sums: Pointer,
    grad_edge: Pointer,
    count: tl.tensor,
    D: tl.constexpr,
    SLOPE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    lanes, live = per_lane(H, C, BH, BC)
    at = program * BR
    while at < count:
        edges = at + tl.arange(0, BR)
        there = edges < count
        i, j = tl.load(targets + edges, mask=there, other=0), tl.load(sources + edges, mask=there, other=0)
        hidden = _hidden(own, own_stride, other, other_stride, edge, edge_weight, i, j, edges, there, D, H, C, BH, BC)
        through = _through(grad_scores, hidden, edges, there, SLOPE, H, BH)
        for d in range(D):
            place = sums + (program * D + d) * (H * C) + lanes
            feature = tl.load(edge + edges * D + d, mask=there, other=0.0)
            updated = tl.load(place, mask=live, other=0.0) + tl.sum(feature[:, None, None] * through, 0)
            tl.debug_barrier()  # several threads may hold a copy of one sum: all read before any writes
            tl.store(place, updated, mask=live)
            if grad_edge is not None:
                factor = tl.load(att + lanes, mask=live, other=0.0) * tl.load(
                    edge_weight + d * (H * C) + lanes, mask=live, other=0.0
                )
                share = tl.sum(tl.sum(through * factor[None, :, :], 2), 1)
                tl.store(grad_edge + (edges * D + d) * tl.num_programs(1) + tl.program_id(1), share, mask=there)
        tl.debug_barrier()
        at += tl.num_programs(0) * BR


def _edge_sums(adjacency: Adjacency, scorer: Scorer, grad_scores: Tensor, grad_edge: Tensor | None) -> Tensor:
    operands, options = _operands(scorer.target, scorer.source, scorer)
    shape, count = scorer.att.shape[1:], len(grad_scores)
    sizes = tile(*shape)
    sums = grad_scores.new_zeros(min(_MOST_PROGRAMS, blocks(count, sizes)), options["D"], *shape)
    shares = None if grad_edge is None else grad_edge.new_empty(*grad_edge.shape, triton.cdiv(shape[0], sizes["BH"]))
    launch(
        _edge_backward,
        len(sums),
        sizes,
        *operands,
        adjacency.sources,
        adjacency.targets,
        scorer.att,
        grad_scores,
        sums,
        shares,
        count,
        **options,
    )
    if shares is not None:
        torch.sum(shares, 2, out=grad_edge)
    return sums.sum(0)


def pair_backward(
    end: End, scorer: Scorer, grad_scores: Tensor, grad_edge: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradient of this end's nodes, and its share of the attention vector's.

    The targets' pass adds the offset's gradient and the sums that give the edge weight's, and fills
    `grad_edge`.
    """
    _through_outer(end, scorer, grad_scores)
    parts, shape = segments_of(end.adjacency), end.own.shape[1:]
    operands, options = _operands(end.own, end.other, scorer)
    flow = end.own.new_empty(len(parts.rows), *shape, dtype=wide(end.own))
    launch(
        _pair_flow,
        len(flow),
        tile(*shape, most_rows=16),
        *operands,
        *parts[:3],
        end.adjacency.sources,
        end.order,
        grad_scores,
        flow,
        **options,
        num_warps=2,
    )
    return (
        *_node_gradients(end, merged(flow, parts)),
        None if end.scores is None else grad_scores.sum(0, keepdim=True),
        _edge_sums(end.adjacency, scorer, grad_scores, grad_edge) if options["D"] and end.order is None else None,
    )
