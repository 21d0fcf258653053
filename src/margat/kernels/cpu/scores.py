"""The scorers on the CPU, forward and backward.

A backward pass serves one end of the edges: the targets on the adjacency, the sources on its
transpose. Each thread then writes its own rows, so no atomics are needed.
"""

from typing import Any

from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.cpu.attention import AHEAD, edge_work
from margat.kernels.cpu.launch import Kernel, Work, empty
from margat.kernels.cpu.vector import full, head_sum, if_greater, prefetch, total
from margat.kernels.scorer import End, Scorer


@Kernel
def _node_terms(chunk: int, start: int, stop: int, nodes: Any, att: Any, out: Any) -> None:
    for i in range(start, stop):
        out[i] = head_sum(nodes[i] * att[0])


@Kernel
def _additive(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    source_terms: Any,
    target: Any,
    att: Any,
    edge: Any,
    slope: Any,
    scores: Any,
) -> None:
    final = pointer[stop] - 1
    for i in range(start, stop):
        own = head_sum(target[i] * att[0])
        for e in range(pointer[i], pointer[i + 1]):
            prefetch(source_terms, sources[min(e + 2 * AHEAD, final)])
            score = source_terms[sources[e]] + own
            if edge is not None:
                score += edge[e]
            scores[e] = if_greater(score, 0.0, score, score * slope)


def additive_scores(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    nodes, heads, channels = scorer.source.shape
    terms, scores = empty(scorer.source, nodes, heads), empty(scorer.source, adjacency.num_edges, heads)
    _node_terms(Work(nodes, heads * channels // 2), scorer.source, scorer.att, terms)
    _additive(
        edge_work(adjacency, scorer.target),
        adjacency.pointer,
        adjacency.sources,
        terms,
        scorer.target,
        scorer.att_target,
        scorer.edge,
        scorer.slope,
        scores,
    )
    return scores


@Kernel
def _additive_backward(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    order: Any,
    grad_scores: Any,
    scores: Any,
    slope: Any,
    nodes: Any,
    att: Any,
    previous: Any,
    grad: Any,
    grad_att: Any,
) -> None:
    final = pointer[stop] - 1
    grad_att[chunk] = 0.0
    for i in range(start, stop):
        term = full(grad_scores, 0.0)
        for e in range(pointer[i], pointer[i + 1]):
            if scores is not None:
                grad_scores[e] *= if_greater(scores[e], 0.0, 1.0, slope)
                term += grad_scores[e]
            if order is not None:
                prefetch(grad_scores, order[min(e + 2 * AHEAD, final)])
                term += grad_scores[order[e]]
        grad_att[chunk] += term * nodes[i]
        result = term * att[0]
        if previous is not None:
            result += previous[i]
        grad[i] = result


def additive_backward(end: End, scorer: Scorer, grad_scores: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of this end's nodes and of its attention vector."""
    work = edge_work(end.adjacency, end.own)
    grad = empty(end.own, *end.own.shape) if end.into is None else end.into
    grad_att = grad.new_empty(work.chunks, *grad.shape[1:])
    _additive_backward(
        work,
        end.adjacency.pointer,
        end.order,
        grad_scores,
        end.scores,
        scorer.slope,
        end.own,
        end.att,
        end.into,
        grad,
        grad_att,
    )
    return grad, grad_att.sum(0, keepdim=True)


@Kernel
def _pair(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    source: Any,
    target: Any,
    att: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    offset: Any,
    slope: Any,
    scores: Any,
) -> None:
    final = pointer[stop] - 1
    for i in range(start, stop):
        for e in range(pointer[i], pointer[i + 1]):
            prefetch(source, sources[min(e + AHEAD, final)])
            hidden = source[sources[e]] + target[i]
            if edge is not None:
                for d in range(edge_dim):
                    hidden += edge[e * edge_dim + d] * edge_weight[d]
            score = head_sum(att[0] * if_greater(hidden, 0.0, hidden, hidden * slope))
            if offset is not None:
                score += offset[0]
                score = if_greater(score, 0.0, score, score * slope)
            scores[e] = score


def _edge_arguments(scorer: Scorer) -> tuple[Tensor | None, Tensor | None, int]:
    if scorer.edge is None:
        return None, None, 0
    return scorer.edge.view(-1), scorer.edge_weight, scorer.edge.shape[1]


def pair_scores(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    scores = empty(scorer.source, adjacency.num_edges, scorer.source.shape[1])
    _pair(
        edge_work(adjacency, scorer.source),
        adjacency.pointer,
        adjacency.sources,
        scorer.source,
        scorer.target,
        scorer.att,
        *_edge_arguments(scorer),
        scorer.offset,
        scorer.slope,
        scores,
    )
    return scores


@Kernel
def _pair_backward(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    others: Any,
    order: Any,
    grad_scores: Any,
    scores: Any,
    slope: Any,
    own: Any,
    other: Any,
    att: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    previous: Any,
    grad: Any,
    grad_att: Any,
    grad_offset: Any,
    edge_sums: Any,
    grad_edge: Any,
) -> None:
    final = pointer[stop] - 1
    grad_att[chunk] = 0.0
    for i in range(start, stop):
        flow = full(grad, 0.0)
        for slot in range(pointer[i], pointer[i + 1]):
            ahead = min(slot + AHEAD, final)
            prefetch(other, others[ahead])
            e = slot
            if order is not None:
                prefetch(grad_scores, order[ahead])
                e = order[slot]
            upstream = grad_scores[e]
            if scores is not None:
                upstream *= if_greater(scores[e], 0.0, 1.0, slope)
                grad_scores[e] = upstream
                grad_offset[chunk] += upstream
            hidden = own[i] + other[others[slot]]
            if edge is not None:
                for d in range(edge_dim):
                    hidden += edge[e * edge_dim + d] * edge_weight[d]
            through = upstream * if_greater(hidden, 0.0, 1.0, slope)
            flow += through
            if edge_sums is not None:
                for d in range(edge_dim):
                    edge_sums[chunk * edge_dim + d] += edge[e * edge_dim + d] * through
            if grad_edge is not None:
                for d in range(edge_dim):
                    grad_edge[e * edge_dim + d] = total(through * att[0] * edge_weight[d])
        # LeakyReLU(z) = z LeakyReLU'(z), so the attention vector's gradient splits by node too.
        grad_att[chunk] += flow * own[i]
        result = flow * att[0]
        if previous is not None:
            result += previous[i]
        grad[i] = result


def pair_backward(
    end: End, scorer: Scorer, grad_scores: Tensor, grad_edge: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradient of this end's nodes, and its share of the attention vector's.

    The targets' pass adds the offset's gradient and the sums that give the edge weight's, and fills
    `grad_edge`.
    """
    work, shape = edge_work(end.adjacency, end.own), end.own.shape[1:]
    edge, edge_weight, edge_dim = _edge_arguments(scorer)
    grad = empty(end.own, *end.own.shape) if end.into is None else end.into
    grad_att = grad.new_empty(work.chunks, *shape)
    grad_offset = None if end.scores is None else grad.new_zeros(work.chunks, shape[0])
    edge_sums = grad.new_zeros(work.chunks * edge_dim, *shape) if edge_dim and end.order is None else None
    _pair_backward(
        work,
        end.adjacency.pointer,
        end.adjacency.sources,
        end.order,
        grad_scores,
        end.scores,
        scorer.slope,
        end.own,
        end.other,
        end.att,
        edge,
        edge_weight,
        edge_dim,
        end.into,
        grad,
        grad_att,
        grad_offset,
        edge_sums,
        None if grad_edge is None else grad_edge.view(-1),
    )
    return (
        grad,
        grad_att.sum(0, keepdim=True),
        None if grad_offset is None else grad_offset.sum(0, keepdim=True),
        None if edge_sums is None else edge_sums.view(work.chunks, edge_dim, *shape).sum(0),
    )
