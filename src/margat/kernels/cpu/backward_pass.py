"""Attention's gradients on the CPU: one walk over the targets, then one over the sources.

Walking the transpose gives each thread its own rows, so no atomics are needed.

The first walk leaves two rows per edge in `per_edge`, side by side so that the second walk fetches
them together: row `2e` is the score's gradient, and row `2e + 1` the weight that the message had.

The margin losses' negatives are further edges of both walks, which have a score and no message.
"""

from typing import Any

from torch import Tensor

from margat.kernels.call import AttentionCall, Inputs, NegativeGradients, Upstream
from margat.kernels.cpu.forward_pass import scorer_arguments
from margat.kernels.cpu.launch import Kernel, Rows, Total, Work, inlined
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import AHEAD, any_greater, drop, full, head_sum, if_greater, prefetch, total


@inlined
def _through(
    grad: Any, ends: Any, slope: Any, edge: Any, e: int, edge_weight: Any, edge_dim: int, edge_sums: Any, chunk: int
) -> Any:
    """A score's gradient, back through a pair scorer's LeakyReLU. `ends` is the sum of the two nodes' rows."""
    hidden = ends
    if edge is not None:
        for d in range(edge_dim):
            hidden += edge[e * edge_dim + d] * edge_weight[d]
    through = grad * if_greater(hidden, 0.0, 1.0, slope)
    if edge_sums is not None:
        for d in range(edge_dim):
            edge_sums[chunk * edge_dim + d] += edge[e * edge_dim + d] * through
    return through


@Kernel
def _backward_targets(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    per_edge: Any,
    grad_out: Any,
    values: Any,
    weights: Any,
    mask: Any,
    seed: int,
    threshold: int,
    scale: Any,
    grad_bias: Any,
    grad_mask: Any,
    outer: Any,
    scores: Any,
    slope: Any,
    grad_offset: Any,
    source: Any,
    target: Any,
    att: Any,
    pair: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    grad_target: Any,
    grad_att: Any,
    edge_sums: Any,
    grad_edge: Any,
    negatives: Any,
    count: int,
    negative_edge: Any,
    negative_scores: Any,
    negative_outer: Any,
    per_negative: Any,
) -> None:
    """`outer` reaches the scores from outside. `scores` are given if their last step was a LeakyReLU.

    `att` is the vector that multiplies this end.
    """
    final = pointer[stop] - 1
    for i in range(start, stop):
        first, last = pointer[i], pointer[i + 1]
        mean = full(per_edge, 0.0)
        if grad_out is not None:
            grad = grad_out[i]
            if grad_bias is not None:
                grad_bias[chunk] += grad
            for e in range(first, last):
                prefetch(values, sources[min(e + AHEAD, final)])
                weight = weights[e]
                if threshold:
                    weight = drop(weight, e, seed, threshold, scale)
                dot = weight
                if any_greater(weight, 0.0):
                    dot *= head_sum(grad * values[sources[e]])
                if mask is not None:
                    grad_mask[e] = total(dot)
                    dot *= mask[e]
                    weight *= mask[e]
                per_edge[2 * e] = dot
                per_edge[2 * e + 1] = weight
                mean += dot

        score_sum = full(per_edge, 0.0)
        if pair is not None:
            flow = full(source, 0.0)
        for e in range(first, last):
            grad_score = full(per_edge, 0.0)
            if grad_out is not None:
                grad_score = per_edge[2 * e] - weights[e] * mean
            if outer is not None:
                grad_score += outer[e]
            if scores is not None:
                grad_score *= if_greater(scores[e], 0.0, 1.0, slope)
            per_edge[2 * e] = grad_score
            score_sum += grad_score
            if pair is not None:
                prefetch(source, sources[min(e + AHEAD, final)])
                ends = source[sources[e]] + target[i]
                through = _through(grad_score, ends, slope, edge, e, edge_weight, edge_dim, edge_sums, chunk)
                flow += through
                if grad_edge is not None:
                    for d in range(edge_dim):
                        grad_edge[e * edge_dim + d] = total(through * att[0] * edge_weight[d])
        if negatives is not None:
            for k in range(i * count, (i + 1) * count):
                grad_score = negative_outer[k]
                if scores is not None:
                    grad_score *= if_greater(negative_scores[k], 0.0, 1.0, slope)
                per_negative[k] = grad_score
                score_sum += grad_score
                if pair is not None:
                    prefetch(source, negatives[min(k + AHEAD, stop * count - 1)])
                    ends = source[negatives[k]] + target[i]
                    flow += _through(grad_score, ends, slope, negative_edge, k, edge_weight, edge_dim, edge_sums, chunk)
        if grad_offset is not None:
            grad_offset[chunk] += score_sum
        if target is not None:
            slopes = full(target, 0.0) + score_sum
            if pair is not None:
                slopes = flow
            # LeakyReLU(z) = z LeakyReLU'(z), so a pair scorer's attention vector has a gradient per node too.
            grad_att[chunk] += slopes * target[i]
            grad_target[i] = slopes * att[0]


@Kernel
def _backward_sources(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    targets: Any,
    order: Any,
    per_edge: Any,
    slope: Any,
    grad_out: Any,
    grad_values: Any,
    source: Any,
    target: Any,
    att: Any,
    pair: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    grad_source: Any,
    grad_att: Any,
    source_is_values: Any,
    target_is_values: Any,
    negative_pointer: Any,
    negative_targets: Any,
    negative_order: Any,
    negative_edge: Any,
    per_negative: Any,
) -> None:
    """Where the targets are the values, the first walk has left their gradient in `grad_values`."""
    final = pointer[stop] - 1
    for j in range(start, stop):
        if grad_values is not None:
            result = full(grad_values, 0.0)
        if pair is not None:
            flow = full(source, 0.0)
        score_sum = full(per_edge, 0.0)
        for slot in range(pointer[j], pointer[j + 1]):
            ahead = min(slot + AHEAD, final)
            prefetch(per_edge, 2 * order[ahead])
            e, i = order[slot], targets[slot]
            if grad_out is not None:
                prefetch(grad_out, targets[ahead])
                result += per_edge[2 * e + 1] * grad_out[i]
            score_sum += per_edge[2 * e]
            if pair is not None:
                prefetch(target, targets[ahead])
                ends = source[j] + target[i]
                flow += _through(per_edge[2 * e], ends, slope, edge, e, edge_weight, edge_dim, None, chunk)
        if per_negative is not None:
            for slot in range(negative_pointer[j], negative_pointer[j + 1]):
                ahead = min(slot + AHEAD, negative_pointer[stop] - 1)
                prefetch(per_negative, negative_order[ahead])
                k = negative_order[slot]
                score_sum += per_negative[k]
                if pair is not None:
                    prefetch(target, negative_targets[ahead])
                    ends = source[j] + target[negative_targets[slot]]
                    flow += _through(per_negative[k], ends, slope, negative_edge, k, edge_weight, edge_dim, None, chunk)
        if source is not None:
            slopes = full(source, 0.0) + score_sum
            if pair is not None:
                slopes = flow
            grad_att[chunk] += slopes * source[j]
            if grad_source is not None:
                grad_source[j] = slopes * att[0]
            if source_is_values is not None:
                result += slopes * att[0]
        if target_is_values is not None:
            result += grad_values[j]
        if grad_values is not None:
            grad_values[j] = result


def _like(x: Tensor) -> Tensor:
    return empty(x, *x.shape)


def backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Tensor | None, upstream: Upstream, for_edge: bool
) -> Inputs:
    adjacency, transposed, values = call.adjacency, call.adjacency.transposed, inputs.values
    rows = inputs.source if values is None else values
    assert rows is not None
    _, heads, channels = rows.shape
    per_edge = empty(scores, 2 * adjacency.num_edges, heads)
    grads: dict[str, Any] = {"values": None if values is None else _like(values)}
    for_targets: dict[str, Any] = {"outer": upstream.scores, "slope": call.slope}
    for_sources: dict[str, Any] = {"grad_values": grads["values"], "slope": call.slope}

    if upstream.out is not None:
        for_targets["grad_out"] = for_sources["grad_out"] = Rows(upstream.out, heads, channels)
        for_targets["seed"], for_targets["threshold"], for_targets["scale"] = call.dropout.words()
        for_targets.update(values=values, weights=weights, mask=inputs.mask)
        if inputs.bias is not None:
            grads["bias"] = _like(inputs.bias)
            for_targets["grad_bias"] = Total(grads["bias"], heads, channels)
        if inputs.mask is not None:
            for_targets["grad_mask"] = grads["mask"] = _like(inputs.mask)
    if inputs.scores is not None:
        grads["scores"] = per_edge[::2]
    else:
        _add_scorer(inputs, scores, grads, for_targets, for_sources)
    if upstream.negatives is not None:
        _add_negatives(upstream.negatives, for_targets, for_sources)
    edge_sums = None
    if inputs.edge_weight is not None and inputs.edge is not None:
        edge_sums = _like(inputs.edge_weight)
        for_targets["edge_sums"] = Total(edge_sums, *edge_sums.shape[1:])  # type: ignore[arg-type]
        if for_edge:
            grads["edge"] = _like(inputs.edge)
            for_targets["grad_edge"] = grads["edge"].view(-1)
    elif for_edge:
        grads["edge"] = per_edge[::2]

    width = heads * channels
    _backward_targets(Work.over(adjacency, width), adjacency.pointer, adjacency.sources, per_edge, **for_targets)
    _backward_sources(
        Work.over(transposed, width), transposed.pointer, transposed.sources, transposed.order, per_edge, **for_sources
    )
    if edge_sums is not None and inputs.edge_weight is not None and inputs.att is not None:
        grads["att"] += (edge_sums * inputs.edge_weight).sum(0)
        grads["edge_weight"] = edge_sums * inputs.att
    return Inputs(**grads)


def _add_scorer(
    inputs: Inputs, scores: Tensor, grads: dict[str, Any], for_targets: dict[str, Any], for_sources: dict[str, Any]
) -> None:
    """Add a built-in scorer's gradients to `grads`, and what each walk needs to fill them."""
    assert inputs.att is not None
    _, heads, channels = inputs.att.shape
    scorer = scorer_arguments(inputs)
    for_targets.update(scorer)
    for_sources.update(scorer)

    grads["att"] = _like(inputs.att)
    if inputs.att_target is not None:
        grads["att_target"] = _like(inputs.att_target)
        for_targets.update(att=inputs.att_target, grad_att=Total(grads["att_target"], heads, channels), scores=scores)
        for_sources["grad_att"] = Total(grads["att"], heads, channels)
    else:
        for_targets["grad_att"] = Total(grads["att"], heads, channels)
        for_sources["grad_att"] = Total(grads["att"], heads, channels, keep=True)
    if inputs.offset is not None:
        grads["offset"] = _like(inputs.offset)
        for_targets.update(grad_offset=Total(grads["offset"], heads, 1), scores=scores)

    if inputs.target is None:
        for_targets["grad_target"], for_sources["target_is_values"] = grads["values"], 1
    else:
        for_targets["grad_target"] = grads["target"] = _like(inputs.target)
    if inputs.source is None:
        for_sources["source_is_values"] = 1
    else:
        for_sources["grad_source"] = grads["source"] = _like(inputs.source)


def _add_negatives(negatives: NegativeGradients, for_targets: dict[str, Any], for_sources: dict[str, Any]) -> None:
    pairs, transposed = negatives.pairs, negatives.pairs.transposed
    for_targets["per_negative"] = for_sources["per_negative"] = _like(negatives.grad)
    if negatives.edge is not None:
        for_targets["negative_edge"] = for_sources["negative_edge"] = negatives.edge.view(-1)
    for_targets.update(
        negatives=pairs.sources,
        count=pairs.num_edges // pairs.num_targets,
        negative_scores=negatives.scores,
        negative_outer=negatives.grad,
    )
    for_sources.update(
        negative_pointer=transposed.pointer, negative_targets=transposed.sources, negative_order=transposed.order
    )
