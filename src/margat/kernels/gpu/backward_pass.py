"""Attention's gradients on a GPU: a walk over each target's edges, and then one over each source's.

A program visits several nodes, and adds their parts of the parameters' gradients to its row of `shares`:
first the bias's, then those of `att`, and then those of `att_target` or of the offset.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.kernels.call import AttentionCall, Inputs, Upstream
from margat.kernels.gpu.aggregation import weighted_sum
from margat.kernels.gpu.edge_features import edge_gradients
from margat.kernels.gpu.scoring import Scoring, from_other_end, from_targets, hidden, own_row, through_leaky, tiles_for
from margat.kernels.gpu.tiles import Pointer, drop, gather, masked, own_heads, per_head, per_lane, read
from margat.kernels.gpu.walk import Walk, next_edges, own_node, visit, visitor

_MOST_PROGRAMS = 16384


@triton.jit
def _own_shares(shares: Pointer, T: tl.constexpr) -> Pointer:
    return shares + tl.program_id(0).to(tl.int64) * (T.H * (T.C + 2 * T.S))


@triton.jit
def _put(addresses: Pointer, values: tl.tensor, live: tl.tensor, ADD: tl.constexpr) -> None:
    if ADD:
        values += read(addresses, live)
    tl.store(addresses, values, mask=live)


@triton.jit
def _flow(
    scoring: Scoring,
    own: tl.tensor,
    grad: tl.tensor,
    edges: tl.tensor,
    others: tl.tensor,
    there: tl.tensor,
    T: tl.constexpr,
) -> tl.tensor:
    """These edges' part of what, times `att`, is the gradient of `own`; and times `own`, that of `att`."""
    terms = grad[:, :, None]
    if scoring.other_att is None:
        terms = through_leaky(terms, hidden(scoring, own[None, :, :], edges, others, there, T), T)
    return tl.sum(terms, 0)


@visitor
def _by_target(
    walk: Walk,
    count: tl.tensor,
    longest: tl.tensor,
    scoring: Scoring,
    values: Pointer,
    stride: tl.tensor,
    mask: Pointer,
    seed: tl.tensor,
    scores: Pointer,
    weights: Pointer,
    grad_out: Pointer,
    upstream_scores: Pointer,
    dots: Pointer,
    grad_scores: Pointer,
    grad_target: Pointer,
    shares: Pointer,
    T: tl.constexpr,
) -> None:
    """Fills `grad_scores` with the gradient of what the scorer's last LeakyReLU reads, if it ends in one."""
    lanes, live = per_lane(T.C, T.BC, T)
    scorer_lanes, scorer_live = per_lane(T.S, T.BS, T)
    grad_bias = tl.zeros(lanes.shape, scores.dtype.element_ty)
    grad_att = tl.zeros(scorer_lanes.shape, scores.dtype.element_ty)
    grad_offset = tl.zeros(own_heads(T).shape, scores.dtype.element_ty)
    place = tl.program_id(0)
    while place < count:
        node, start, stop = own_node(walk, place, longest)
        mean = tl.zeros_like(grad_offset)
        if grad_out is not None:
            upstream, at = read(grad_out + node * (T.H * T.C) + lanes, live), start
            grad_bias += upstream
            while at < stop:
                edges, sources, there = next_edges(walk, at, stop, T.BE)
                offsets, used = per_head(edges, there, T)
                products = tl.sum(gather(values, stride, sources, there, lanes, live) * upstream[None, :, :], 2)
                products *= drop(read(weights + offsets, used), offsets, seed, T)
                tl.store(dots + offsets, products, mask=used)
                mean += tl.sum(masked(products, mask, edges, there), 0)
                at += T.BE
            tl.debug_barrier()  # threads now read dots that others wrote

        flow, at = tl.zeros_like(grad_att), start
        if scoring.own is not None:
            own = own_row(scoring, node, T)
        while at < stop:
            edges, sources, there = next_edges(walk, at, stop, T.BE)
            offsets, used = per_head(edges, there, T)
            grad = tl.zeros(offsets.shape, mean.dtype)
            if grad_out is not None:
                grad = masked(read(dots + offsets, used), mask, edges, there)
                grad -= read(weights + offsets, used) * mean[None, :]
            if upstream_scores is not None:
                grad += read(upstream_scores + offsets, used)
            if scoring.own is not None:
                if scoring.other_att is not None or scoring.offset is not None:
                    grad = through_leaky(grad, read(scores + offsets, used), T)
                flow += _flow(scoring, own, grad, edges, sources, there, T)
                grad_offset += tl.sum(grad, 0)
            tl.store(grad_scores + offsets, grad, mask=used)
            at += T.BE
        if scoring.own is not None:
            grad_att += flow * own
            grad_own = flow * read(scoring.att + scorer_lanes, scorer_live)
            tl.store(grad_target + node * (T.H * T.S) + scorer_lanes, grad_own, mask=scorer_live)
        place += tl.num_programs(0)

    for_bias = _own_shares(shares, T)
    for_att, for_last = for_bias + T.H * T.C, for_bias + T.H * (T.C + T.S)
    if walk.hubs is None:
        tl.store(for_bias + lanes, grad_bias, mask=live)
    if scoring.own is not None:
        if scoring.other_att is not None:
            _put(for_last + scorer_lanes, grad_att, scorer_live, walk.hubs is not None)
        else:
            _put(for_att + scorer_lanes, grad_att, scorer_live, walk.hubs is not None)
        if scoring.offset is not None:
            _put(for_last + own_heads(T), grad_offset, own_heads(T) < T.H, walk.hubs is not None)


@visitor
def _by_source(
    walk: Walk,
    count: tl.tensor,
    longest: tl.tensor,
    scoring: Scoring,
    mask: Pointer,
    seed: tl.tensor,
    weights: Pointer,
    grad_out: Pointer,
    grad_scores: Pointer,
    grad_values: Pointer,
    grad_source: Pointer,
    shares: Pointer,
    ADD: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """With no `grad_source`, the sources are the values. With `ADD`, `grad_values` holds the targets' gradient."""
    lanes, live = per_lane(T.C, T.BC, T)
    scorer_lanes, scorer_live = per_lane(T.S, T.BS, T)
    grad_att = tl.zeros(scorer_lanes.shape, shares.dtype.element_ty)
    place = tl.program_id(0)
    while place < count:
        node, start, stop = own_node(walk, place, longest)
        total = tl.zeros(lanes.shape, shares.dtype.element_ty)
        if grad_out is not None:
            total = weighted_sum(walk, start, stop, weights, mask, seed, grad_out, T.H * T.C, T)
        if scoring.own is not None:
            own, flow, at = own_row(scoring, node, T), tl.zeros_like(grad_att), start
            while at < stop:
                edges, targets, there = next_edges(walk, at, stop, T.BE)
                offsets, used = per_head(edges, there, T)
                flow += _flow(scoring, own, read(grad_scores + offsets, used), edges, targets, there, T)
                at += T.BE
            grad_att += flow * own
            grad_own = flow * read(scoring.att + scorer_lanes, scorer_live)
            if grad_source is None:
                total += grad_own
            else:
                tl.store(grad_source + node * (T.H * T.S) + scorer_lanes, grad_own, mask=scorer_live)
        if grad_values is not None:
            _put(grad_values + node * (T.H * T.C) + lanes, total, live, ADD)
        place += tl.num_programs(0)
    if scoring.own is not None:
        for_att = _own_shares(shares, T) + T.H * T.C + scorer_lanes
        _put(for_att, grad_att, scorer_live, walk.hubs is not None or scoring.other_att is None)


def backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Tensor | None, upstream: Upstream, for_edge: bool
) -> Inputs:
    adjacency, transposed, values = call.adjacency, call.adjacency.transposed, inputs.values
    sizes, scoring, seed = tiles_for(call, inputs), from_targets(inputs), call.dropout.words()[0]
    tile, grad_scores = sizes[0], torch.empty_like(scores)
    dots = None if upstream.out is None else torch.empty_like(scores)
    grad_values = None if values is None else scores.new_empty(values.shape)
    grad_source = None if inputs.source is None else scores.new_empty(inputs.source.shape)
    grad_target = None if inputs.target is None else _for_targets(inputs.target, adjacency.num_targets, scores)
    one_gradient = inputs.scores is None and grad_target is None

    programs = max(1, min(max(adjacency.num_targets, adjacency.num_sources), _MOST_PROGRAMS // tile.groups))
    widths = [tile.H * tile.C, tile.H * tile.S, tile.H * tile.S]
    shares = scores.new_empty(programs, sum(widths))
    visit(
        _by_target,
        adjacency,
        None,
        sizes,
        *(scoring, values, None if values is None else values.stride(0), inputs.mask, seed, scores, weights),
        *(upstream.out, upstream.scores, dots, grad_scores, grad_values if one_gradient else grad_target, shares),
        programs=programs,
    )
    visit(
        _by_source,
        transposed,
        transposed.order,
        sizes,
        *(from_other_end(scoring), inputs.mask, seed, weights, upstream.out, grad_scores),
        *(grad_values, grad_source, shares, one_gradient),
        programs=programs,
    )

    grad_bias, grad_att, grad_last = shares.sum(0).split_with_sizes(widths)
    grads = Inputs(
        grad_values,
        None if inputs.bias is None else grad_bias.view_as(inputs.bias),
        None if inputs.mask is None or dots is None else dots.sum(1),
        None if inputs.scores is None else grad_scores,
        grad_source,
        grad_target,
        att=None if inputs.att is None else grad_att.view_as(inputs.att),
        att_target=None if inputs.att_target is None else grad_last.view_as(inputs.att_target),
        edge=grad_scores if for_edge else None,
        offset=None if inputs.offset is None else grad_last[None, : tile.H],
    )
    if scoring.edge_weight is None:
        return grads
    sums, grad_edge = edge_gradients(adjacency, scoring, grad_scores, tile, for_edge)
    grad_att = grads.att + (sums * scoring.edge_weight).sum(0)
    return grads._replace(att=grad_att, edge=grad_edge, edge_weight=sums * scoring.att)


def _for_targets(target: Tensor, visited: int, like: Tensor) -> Tensor:
    """Room for the gradient of the targets' rows, of which only the first may be in the adjacency."""
    return like.new_empty(target.shape) if target.shape[0] == visited else like.new_zeros(target.shape)
