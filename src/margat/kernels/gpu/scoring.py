"""The scorers, as seen from one end of the edges."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from margat.kernels.call import AttentionCall, Inputs
from margat.kernels.gpu.tiles import Tile, gather, own_heads, per_head, per_lane, read, tiles


class Scoring(NamedTuple):
    """A `Scorer`, as kernels take it. `own` is the end whose edges they walk. For given scores, all is None."""

    own: Any
    own_stride: Any
    other: Any
    other_stride: Any
    att: Any
    other_att: Any  # GAT's alone
    edge: Any
    edge_weight: Any
    offset: Any


def from_targets(inputs: Inputs) -> Scoring:
    if inputs.scores is not None:
        return Scoring(*[None] * len(Scoring._fields))
    source, target, att, att_target, *rest, _ = inputs.scorer(0)
    vectors = (att, None) if att_target is None else (att_target, att)
    return Scoring(target, target.stride(0), source, source.stride(0), *vectors, *rest)


def from_other_end(scoring: Scoring) -> Scoring:
    own, own_stride, other, other_stride, att, other_att, *rest = scoring
    vectors = (att, None) if other_att is None else (other_att, att)
    return Scoring(other, other_stride, own, own_stride, *vectors, *rest)


def tiles_for(call: AttentionCall, inputs: Inputs) -> tuple[Tile, Tile]:
    rows = inputs.att if inputs.values is None else inputs.values
    assert rows is not None
    _, heads, channels = rows.shape
    scorer_channels = 1 if inputs.att is None else inputs.att.shape[2]
    features = 0 if inputs.edge_weight is None else inputs.edge_weight.shape[0]
    dropout = call.dropout
    return tiles(heads, channels, scorer_channels, features, call.slope, call.top_k, dropout.threshold, dropout.scale)


@triton.jit
def leaky(x: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, x, x * T.slope)


@triton.jit
def through_leaky(grad: tl.tensor, x: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, grad, grad * T.slope)


@triton.jit
def own_row(scoring: Scoring, node: tl.tensor, T: tl.constexpr) -> tl.tensor:
    lanes, live = per_lane(T.S, T.BS, T)
    return read(scoring.own + node * scoring.own_stride + lanes, live)


@triton.jit
def hidden(
    scoring: Scoring, own: tl.tensor, edges: tl.tensor, others: tl.tensor, there: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    """What GATv2 and C-GAT feed their inner LeakyReLU: `[edges, heads, channels]`."""
    lanes, live = per_lane(T.S, T.BS, T)
    total = gather(scoring.other, scoring.other_stride, others, there, lanes, live) + own
    if scoring.edge is not None:
        for d in range(T.D):
            feature = read(scoring.edge + edges * T.D + d, there)
            total += feature[:, None, None] * read(scoring.edge_weight + d * (T.H * T.S) + lanes, live)[None, :, :]
    return total


@triton.jit
def edge_scores(
    scoring: Scoring, own: tl.tensor, edges: tl.tensor, others: tl.tensor, there: tl.tensor, T: tl.constexpr
) -> tl.tensor:
    """`[edges, heads]`, for edges that share the row `own`."""
    lanes, live = per_lane(T.S, T.BS, T)
    att = read(scoring.att + lanes, live)
    if scoring.other_att is not None:
        rows = gather(scoring.other, scoring.other_stride, others, there, lanes, live)
        total = tl.sum(rows * read(scoring.other_att + lanes, live)[None, :, :], 2) + tl.sum(own * att, 1)[None, :]
        if scoring.edge is not None:
            offsets, used = per_head(edges, there, T)
            total += read(scoring.edge + offsets, used)
        total = leaky(total, T)
    else:
        total = tl.sum(leaky(hidden(scoring, own[None, :, :], edges, others, there, T), T) * att[None, :, :], 2)
        if scoring.offset is not None:
            total = leaky(total + read(scoring.offset + own_heads(T), own_heads(T) < T.H)[None, :], T)
    return total
