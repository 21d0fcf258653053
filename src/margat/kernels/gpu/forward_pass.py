"""Score, select, normalise and aggregate on a GPU, in one launch."""

import torch
import triton
import triton.language as tl

from margat.kernels.call import AttentionCall, Inputs, Results
from margat.kernels.gpu.scoring import Scoring, edge_scores, from_targets, own_row, tiles_for
from margat.kernels.gpu.selection import find_cut, numerators
from margat.kernels.gpu.tiles import Pointer, drop, gather, masked, own_heads, per_head, per_lane, read
from margat.kernels.gpu.walk import Walk, next_edges, own_node, visit, visitor


@triton.jit
def _store_scores(
    walk: Walk,
    node: tl.tensor,
    at: tl.tensor,
    stop: tl.tensor,
    scoring: Scoring,
    given: Pointer,
    ignored: Pointer,
    scores: Pointer,
    T: tl.constexpr,
) -> tl.tensor:
    """The result is each head's best."""
    best = tl.full(own_heads(T).shape, float("-inf"), scores.dtype.element_ty)
    if given is None:
        own = own_row(scoring, node, T)
    while at < stop:
        edges, sources, there = next_edges(walk, at, stop, T.BE)
        offsets, used = per_head(edges, there, T)
        values = edge_scores(scoring, own, edges, sources, there, T) if given is None else read(given + offsets, used)
        if ignored is not None:
            values = tl.where(tl.load(ignored + edges, mask=there, other=0)[:, None] != 0, float("-inf"), values)
        tl.store(scores + offsets, values, mask=used)
        best = tl.maximum(best, tl.max(tl.where(used, values, float("-inf")), 0))
        at += T.BE
    return best


@visitor
def _forward(
    walk: Walk,
    count: tl.tensor,
    longest: tl.tensor,
    scoring: Scoring,
    given: Pointer,
    ignored: Pointer,
    values: Pointer,
    stride: tl.tensor,
    bias: Pointer,
    mask: Pointer,
    seed: tl.tensor,
    scores: Pointer,
    weights: Pointer,
    out: Pointer,
    T: tl.constexpr,
) -> None:
    node, start, stop = own_node(walk, tl.program_id(0), longest)
    best = _store_scores(walk, node, start, stop, scoring, given, ignored, scores, T)
    if values is not None:
        tl.debug_barrier()  # threads now read scores that others wrote
        cut, cut_edge = find_cut(scores, start, stop, T)
        denominator, at = tl.zeros_like(best), start
        while at < stop:
            some = at + tl.arange(0, T.BK)
            denominator += tl.sum(numerators(scores, some, some < stop, best, cut, cut_edge, T), 0)
            at += T.BK

        lanes, live = per_lane(T.C, T.BC, T)
        total, at = tl.zeros(lanes.shape, best.dtype), start
        while at < stop:
            edges, sources, there = next_edges(walk, at, stop, T.BE)
            offsets, used = per_head(edges, there, T)
            shares = numerators(scores, edges, there, best, cut, cut_edge, T) / tl.where(used, denominator[None, :], 1)
            tl.store(weights + offsets, shares, mask=used)
            shares = masked(drop(shares, offsets, seed, T), mask, edges, there)
            total += tl.sum(shares[:, :, None] * gather(values, stride, sources, there, lanes, live), 0)
            at += T.BE
        if bias is not None:
            total += read(bias + lanes, live)
        tl.store(out + node * (T.H * T.C) + lanes, total, mask=live)


def forward(call: AttentionCall, inputs: Inputs) -> Results:
    adjacency, values, sizes = call.adjacency, inputs.values, tiles_for(call, inputs)
    like, heads, channels = inputs.att if inputs.scores is None else inputs.scores, sizes[0].H, sizes[0].C
    assert like is not None
    scores, weights, out = like.new_empty(adjacency.num_edges, heads), None, None
    if values is not None:
        weights = torch.empty_like(scores)
        out = like.new_empty(adjacency.num_targets, *((heads * channels,) if call.flat else (heads, channels)))
    visit(
        _forward,
        adjacency,
        None,
        sizes,
        *(from_targets(inputs), inputs.scores, adjacency.ignored),
        *(values, None if values is None else values.stride(0), inputs.bias, inputs.mask, call.dropout.words()[0]),
        *(scores, weights, out),
    )
    return Results(out, scores, weights)
