"""The gradients that edge features add to those of GATv2 and C-GAT."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.gpu.scoring import Scoring, hidden, through_leaky
from margat.kernels.gpu.tiles import Pointer, Tile, gather, per_head, per_lane, read

_MOST_PROGRAMS = 2048  # each of which sums into a buffer of its own


@triton.jit(do_not_specialize=["count"])
def _edge_backward(
    scoring: Scoring,
    sources: Pointer,
    targets: Pointer,
    count: tl.tensor,
    grad_scores: Pointer,
    sums: Pointer,
    grad_edge: Pointer,
    T: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    lanes, live = per_lane(T.S, T.BS, T)
    at = program * T.BE
    while at < count:
        edges = at + tl.arange(0, T.BE)
        there = edges < count
        i, j = tl.load(targets + edges, mask=there, other=0), tl.load(sources + edges, mask=there, other=0)
        own = gather(scoring.own, scoring.own_stride, i, there, lanes, live)
        offsets, used = per_head(edges, there, T)
        grad = read(grad_scores + offsets, used)[:, :, None]
        through = through_leaky(grad, hidden(scoring, own, edges, j, there, T), T)
        for d in range(T.D):
            place = sums + (program * T.D + d) * (T.H * T.S) + lanes
            updated = read(place, live) + tl.sum(
                read(scoring.edge + edges * T.D + d, there)[:, None, None] * through, 0
            )
            tl.debug_barrier()  # several threads may hold a copy of one sum: all read before any writes
            tl.store(place, updated, mask=live)
            if grad_edge is not None:
                factor = read(scoring.att + lanes, live) * read(scoring.edge_weight + d * (T.H * T.S) + lanes, live)
                share = tl.sum(tl.sum(through * factor[None, :, :], 2), 1)
                tl.store(grad_edge + (edges * T.D + d) * T.groups + tl.program_id(1), share, mask=there)
        tl.debug_barrier()
        at += tl.num_programs(0) * T.BE


def edge_gradients(
    adjacency: Adjacency, scoring: Scoring, grad_scores: Tensor, tile: Tile, for_edge: bool
) -> tuple[Tensor, Tensor | None]:
    """What, times `att`, is the gradient of `edge_weight`; and if asked, the gradient of the features."""
    count = adjacency.num_edges
    programs = max(1, min(_MOST_PROGRAMS // tile.groups, -(-count // tile.BE)))
    sums = grad_scores.new_zeros(programs, tile.D, tile.H, tile.S)
    shares = grad_scores.new_empty(count, tile.D, tile.groups) if for_edge else None
    with torch.cuda.device_of(sums):
        _edge_backward[programs, tile.groups](
            scoring, adjacency.sources, adjacency.targets, count, grad_scores, sums, shares, tile, num_warps=tile.warps
        )
    return sums.sum(0), None if shares is None else shares.sum(2)
