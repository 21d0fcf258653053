"""Select, normalise and aggregate on the CPU, forward and backward."""

from typing import Any

import numpy as np
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.cpu.launch import Kernel, Work, empty
from margat.kernels.cpu.vector import any_greater, drop, exp, full, head_sum, if_greater, prefetch
from margat.kernels.dropout import Dropout

AHEAD = 8  # how many edges ahead to prefetch


def edge_work(adjacency: Adjacency, rows: Tensor) -> Work:
    width = rows.shape[1] * rows.shape[2]
    return Work(adjacency.num_targets, width, adjacency.pointer, adjacency.num_edges)


@Kernel
def _attend(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    scores: Any,
    values: Any,
    bias: Any,
    top_k: int,
    seed: int,
    threshold: int,
    scale: Any,
    weights: Any,
    out: Any,
) -> None:
    final = pointer[stop] - 1
    for i in range(start, stop):
        first, last = pointer[i], pointer[i + 1]
        mass = full(scores, 0.0)
        if 0 < top_k < last - first:
            # The row's first k weights serve as a list of its best scores, in descending order.
            for slot in range(first, first + top_k):
                weights[slot] = -np.inf
            for e in range(first, last):
                score = scores[e]
                if any_greater(score, weights[first + top_k - 1]):
                    for slot in range(first, min(e + 1, first + top_k)):
                        held = weights[slot]
                        weights[slot] = if_greater(score, held, score, held)
                        score = if_greater(score, held, held, score)
            best, cut = weights[first], weights[first + top_k - 1]
            ties = full(scores, 0.0)  # places left for scores equal to the cut; low sources win
            for slot in range(first, first + top_k):
                ties += if_greater(weights[slot], cut, 0.0, 1.0)
            for e in range(first, last):
                score = scores[e]
                tied = if_greater(cut, score, 0.0, if_greater(score, cut, 0.0, if_greater(ties, 0.0, 1.0, 0.0)))
                ties -= tied
                weight = exp(score - best) * if_greater(score, cut, 1.0, tied)
                weights[e] = weight
                mass += weight
        else:
            best = full(scores, -np.inf)
            for e in range(first, last):
                best = if_greater(scores[e], best, scores[e], best)
            for e in range(first, last):
                weight = exp(scores[e] - best)
                weights[e] = weight
                mass += weight
        share = 1.0 / mass
        result = full(out, 0.0)
        for e in range(first, last):
            prefetch(values, sources[min(e + AHEAD, final)])
            weight = weights[e] * share
            weights[e] = weight
            if threshold:
                weight = drop(weight, e, seed, threshold, scale)
            if any_greater(weight, 0.0):
                result += weight * values[sources[e]]
        if bias is not None:
            result += bias[0]
        out[i] = result


def attend(
    adjacency: Adjacency, scores: Tensor, values: Tensor, bias: Tensor | None, top_k: int, dropout: Dropout
) -> tuple[Tensor, Tensor]:
    """The output, and the weights before dropout."""
    weights, out = empty(scores, *scores.shape), empty(values, adjacency.num_targets, *values.shape[1:])
    _attend(
        edge_work(adjacency, values),
        adjacency.pointer,
        adjacency.sources,
        scores,
        values,
        bias,
        top_k,
        *dropout.words(),
        weights,
        out,
    )
    return out, weights


@Kernel
def _attend_backward(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    weights: Any,
    values: Any,
    grad_out: Any,
    seed: int,
    threshold: int,
    scale: Any,
    grad_scores: Any,
    grad_bias: Any,
) -> None:
    final = pointer[stop] - 1
    grad_bias[chunk] = 0.0
    for i in range(start, stop):
        grad = grad_out[i]
        grad_bias[chunk] += grad
        mean = full(weights, 0.0)
        for e in range(pointer[i], pointer[i + 1]):
            prefetch(values, sources[min(e + AHEAD, final)])
            weight = weights[e]
            if threshold:
                weight = drop(weight, e, seed, threshold, scale)
            if any_greater(weight, 0.0):
                weight *= head_sum(grad * values[sources[e]])
            grad_scores[e] = weight
            mean += weight
        for e in range(pointer[i], pointer[i + 1]):
            grad_scores[e] -= weights[e] * mean


def attend_backward(
    adjacency: Adjacency, weights: Tensor, values: Tensor, grad_out: Tensor, dropout: Dropout
) -> tuple[Tensor, Tensor]:
    """The gradients of the scores and of the bias."""
    work = edge_work(adjacency, values)
    grad_scores, grad_bias = empty(weights, *weights.shape), values.new_empty(work.chunks, *values.shape[1:])
    _attend_backward(
        work, adjacency.pointer, adjacency.sources, weights, values, grad_out, *dropout.words(), grad_scores, grad_bias
    )
    return grad_scores, grad_bias.sum(0, keepdim=True)


@Kernel
def _aggregate(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    order: Any,
    weights: Any,
    values: Any,
    seed: int,
    threshold: int,
    scale: Any,
    out: Any,
) -> None:
    final = pointer[stop] - 1
    for i in range(start, stop):
        result = full(out, 0.0)
        for slot in range(pointer[i], pointer[i + 1]):
            ahead = min(slot + AHEAD, final)
            prefetch(values, sources[ahead])
            e = slot
            if order is not None:
                prefetch(weights, order[ahead])
                e = order[slot]
            weight = weights[e]
            if threshold:
                weight = drop(weight, e, seed, threshold, scale)
            result += weight * values[sources[slot]]
        out[i] = result


def aggregate(adjacency: Adjacency, order: Tensor | None, weights: Tensor, values: Tensor, dropout: Dropout) -> Tensor:
    """Weighted sums of the sources' values. With `order`, edge `e` weighs `weights[order[e]]`."""
    out = empty(values, adjacency.num_targets, *values.shape[1:])
    _aggregate(
        edge_work(adjacency, values),
        adjacency.pointer,
        adjacency.sources,
        order,
        weights,
        values,
        *dropout.words(),
        out,
    )
    return out
