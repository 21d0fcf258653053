"""Top-k and the softmax, for one target's scores.

Edges are ranked by score and then by place. The cut is the k-th edge, found by taking the next best k times.
"""

import triton
import triton.language as tl

from margat.kernels.gpu.tiles import Pointer, own_heads, per_head, read

_NOWHERE = tl.constexpr(2**31 - 1)


@triton.jit
def _after(values: tl.tensor, edges: tl.tensor, cut: tl.tensor, cut_edge: tl.tensor) -> tl.tensor:
    """Whether these `[edges, heads]` rank after each head's cut."""
    return (values < cut[None, :]) | ((values == cut[None, :]) & (edges.to(tl.int32)[:, None] > cut_edge[None, :]))


@triton.jit
def _next_best(
    scores: Pointer, start: tl.tensor, stop: tl.tensor, cut: tl.tensor, cut_edge: tl.tensor, T: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    best = tl.full(own_heads(T).shape, float("-inf"), cut.dtype)
    best_edge = tl.full(own_heads(T).shape, _NOWHERE, tl.int32)
    at = start
    while at < stop:
        edges = at + tl.arange(0, T.BK)
        offsets, used = per_head(edges, edges < stop, T)
        values = read(scores + offsets, used)
        used &= _after(values, edges, cut, cut_edge)
        top = tl.max(tl.where(used, values, float("-inf")), 0)
        top_edge = tl.min(tl.where(used & (values == top[None, :]), edges.to(tl.int32)[:, None], _NOWHERE), 0)
        wins = (top > best) | ((top == best) & (top_edge < best_edge))
        best, best_edge = tl.where(wins, top, best), tl.where(wins, top_edge, best_edge)
        at += T.BK
    return best, best_edge


@triton.jit
def find_cut(scores: Pointer, start: tl.tensor, stop: tl.tensor, T: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Per head, the score and the place of the last edge to keep."""
    cut = tl.full(own_heads(T).shape, float("-inf"), scores.dtype.element_ty)
    cut_edge = tl.full(own_heads(T).shape, _NOWHERE, tl.int32)
    if T.top_k > 0:  # noqa: SIM102, since this is decided when compiling
        if stop - start > T.top_k:
            cut, cut_edge = -cut, -cut_edge
            for _ in range(T.top_k):
                cut, cut_edge = _next_best(scores, start, stop, cut, cut_edge, T)
    return cut, cut_edge


@triton.jit
def numerators(
    scores: Pointer,
    edges: tl.tensor,
    there: tl.tensor,
    best: tl.tensor,
    cut: tl.tensor,
    cut_edge: tl.tensor,
    T: tl.constexpr,
) -> tl.tensor:
    """`exp(score - best)`, or 0 outside the top k."""
    offsets, used = per_head(edges, there, T)
    values = read(scores + offsets, used)
    if T.top_k > 0:
        used &= ~_after(values, edges, cut, cut_edge)
    return tl.where(used, tl.exp(values - best[None, :]), 0.0)
