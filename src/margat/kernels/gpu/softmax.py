"""Top-k and the softmax's numerators.

Edges are ranked by score and then by place. A target's cut is its k-th edge, found by taking the next
best k times. A hub's extra segments first name their own k best, all at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.gpu import segments
from margat.kernels.gpu.tiles import Pointer, blocks, launch, own_heads, own_rows, per_head, tile

_NOWHERE = tl.constexpr(2**31 - 1)


@triton.jit
def _better(
    scores: Pointer,
    edges: tl.tensor,
    used: tl.tensor,
    cut: tl.tensor,
    cut_edge: tl.tensor,
    best: tl.tensor,
    best_edge: tl.tensor,
    H: tl.constexpr,
    BH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Per head, the better of `best` and the best of these `[rows, heads]` edges that rank after `cut`."""
    values = tl.load(scores + edges.to(tl.int64) * H + own_heads(BH)[None, :], mask=used, other=0.0)
    used = used & ((values < cut[None, :]) | ((values == cut[None, :]) & (edges > cut_edge[None, :])))
    top = tl.max(tl.where(used, values, float("-inf")), 0)
    top_edge = tl.min(tl.where(used & (values == top[None, :]), edges, _NOWHERE), 0)
    wins = (top > best) | ((top == best) & (top_edge < best_edge))
    return tl.where(wins, top, best), tl.where(wins, top_edge, best_edge)


@triton.jit
def _rank(
    scores: Pointer,
    starts: Pointer,
    stops: Pointer,
    extras: Pointer,
    named: Pointer,
    bests: Pointer,
    cuts: Pointer,
    first: tl.tensor,
    top_k: tl.tensor,
    each: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """With `extras`, find each target's best score and cut. Without, fill `named` for the extras."""
    own, heads = tl.program_id(0).to(tl.int64), own_heads(BH)
    start, stop, live = tl.load(starts + first + own), tl.load(stops + first + own), heads < H
    rounds = each + start * 0
    if extras is not None:
        named_start, named_stop = tl.load(extras + own) * each, tl.load(extras + own + 1) * each
        keeps_all = (stop - start <= top_k) & (named_start == named_stop)
        rounds = tl.where(keeps_all | (top_k == 0), 1, top_k).to(tl.int64)
    cut = tl.full((BH,), float("inf"), scores.dtype.element_ty)
    cut_edge = tl.full((BH,), -1, tl.int32)
    taken = start * 0
    while taken < rounds:
        best = tl.full((BH,), float("-inf"), scores.dtype.element_ty)
        best_edge = tl.full((BH,), _NOWHERE, tl.int32)
        at = start
        while at < stop:
            places = at + tl.arange(0, BR)
            edges = tl.broadcast_to(places.to(tl.int32)[:, None], (BR, BH))
            best, best_edge = _better(
                scores, edges, (places < stop)[:, None] & live[None, :], cut, cut_edge, best, best_edge, H, BH
            )
            at += BR
        if extras is not None:
            at = named_start
            while at < named_stop:
                slots = at + tl.arange(0, BR)
                offsets, used = per_head(slots, slots < named_stop, H, BH)
                listed = tl.load(named + offsets, mask=used, other=_NOWHERE)
                best, best_edge = _better(scores, listed, listed != _NOWHERE, cut, cut_edge, best, best_edge, H, BH)
                at += BR
            tl.store(bests + own * H + heads, best, mask=live & (taken + heads * 0 == 0))
        else:
            tl.store(named + (own * each + taken) * H + heads, best_edge, mask=live)
        cut, cut_edge = best, best_edge
        taken += 1
    if extras is not None:
        tl.store(cuts + own * H + heads, tl.where(keeps_all | (top_k == 0), _NOWHERE, cut_edge), mask=live)


@triton.jit
def _numerators(
    scores: Pointer,
    targets: Pointer,
    bests: Pointer,
    cuts: Pointer,
    out: Pointer,
    count: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    edges = own_rows(BR)
    offsets, used = per_head(edges, edges < count, H, BH)
    of_target, _ = per_head(tl.load(targets + edges, mask=edges < count, other=0), edges < count, H, BH)
    values = tl.load(scores + offsets, mask=used, other=0.0)
    cut_edge = tl.load(cuts + of_target, mask=used, other=_NOWHERE)
    cut = tl.load(
        scores + cut_edge.to(tl.int64) * H + own_heads(BH)[None, :], mask=cut_edge != _NOWHERE, other=float("-inf")
    )
    dropped = (values < cut) | ((values == cut) & (edges[:, None] > cut_edge))
    tl.store(
        out + offsets,
        tl.where(dropped, 0.0, tl.exp(values - tl.load(bests + of_target, mask=used, other=0.0))),
        mask=used,
    )


def numerators(adjacency: Adjacency, scores: Tensor, top_k: int) -> Tensor:
    """`exp(score - the target's best)`, or 0 outside the top k."""
    parts, (count, heads), targets = segments.segments_of(adjacency), scores.shape, adjacency.num_targets
    top_k = top_k if top_k < count else 0
    extras, each = len(parts.rows) - targets, min(max(top_k, 1), segments.LENGTH)
    named = scores.new_empty(max(1, extras * each), heads, dtype=torch.int32)
    bests, cuts = scores.new_empty(targets, heads), named.new_empty(targets, heads)
    sizes, spans = tile(heads, 1, most_rows=32), (scores, parts.starts, parts.stops)
    launch(_rank, extras, sizes, *spans, None, named, None, None, targets, top_k, each, num_warps=1)
    launch(_rank, targets, sizes, *spans, parts.extras, named, bests, cuts, 0, top_k, each, num_warps=1)
    out, sizes = torch.empty_like(scores), tile(heads, 1)
    launch(_numerators, blocks(count, sizes), sizes, scores, adjacency.targets, bests, cuts, out, count)
    return out
