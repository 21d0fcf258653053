"""Attention's gradients on the CPU: one walk over the targets, then one over the sources.

Walking the transpose gives each thread its own rows, so no atomics are needed. A parameter's gradient
is summed per chunk, and the chunks are added up afterwards.

The first walk leaves two rows per edge in `per_edge`, side by side so that the second walk fetches
them together: row `2e` is the score's gradient, and row `2e + 1` the weight that the message had.
"""

from typing import Any

from torch import Tensor

from margat.kernels.call import AttentionCall, Inputs, Upstream
from margat.kernels.cpu.forward_pass import pair_arguments
from margat.kernels.cpu.launch import Kernel, Work, empty
from margat.kernels.cpu.vector import AHEAD, any_greater, drop, full, head_sum, if_greater, prefetch, total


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
    score_sums: Any,
    grad_offset: Any,
    source: Any,
    target: Any,
    att: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    grad_target: Any,
    grad_att: Any,
    edge_sums: Any,
    grad_edge: Any,
) -> None:
    """`outer` reaches the scores from outside. `scores` are given if their last step was a LeakyReLU."""
    final = pointer[stop] - 1
    if grad_bias is not None:
        grad_bias[chunk] = 0.0
    if grad_offset is not None:
        grad_offset[chunk] = 0.0
    if source is not None:
        grad_att[chunk] = 0.0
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
        if source is not None:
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
            if source is not None:
                prefetch(source, sources[min(e + AHEAD, final)])
                hidden = source[sources[e]] + target[i]
                if edge is not None:
                    for d in range(edge_dim):
                        hidden += edge[e * edge_dim + d] * edge_weight[d]
                through = grad_score * if_greater(hidden, 0.0, 1.0, slope)
                flow += through
                if edge is not None:
                    for d in range(edge_dim):
                        edge_sums[chunk * edge_dim + d] += edge[e * edge_dim + d] * through
                if grad_edge is not None:
                    for d in range(edge_dim):
                        grad_edge[e * edge_dim + d] = total(through * att[0] * edge_weight[d])
        if score_sums is not None:
            score_sums[i] = score_sum
        if grad_offset is not None:
            grad_offset[chunk] += score_sum
        if source is not None:
            # LeakyReLU(z) = z LeakyReLU'(z), so the attention vector's gradient splits by node too.
            grad_att[chunk] += flow * target[i]
            grad_target[i] = flow * att[0]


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
    previous: Any,
    grad_values: Any,
    source: Any,
    target: Any,
    att: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    grad_source: Any,
    source_is_values: Any,
    grad_att: Any,
    score_sums: Any,
    att_target: Any,
    grad_att_target: Any,
) -> None:
    """`target` is given for a pair scorer only.

    Where the targets are the values too, the first walk's findings are added in: a pair scorer's
    are `previous`, and GAT's follow from its `score_sums`.
    """
    final = pointer[stop] - 1
    if source is not None:
        grad_att[chunk] = 0.0
    if score_sums is not None:
        grad_att_target[chunk] = 0.0
    for j in range(start, stop):
        if grad_values is not None:
            result = full(grad_values, 0.0)
        if source is not None:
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
            if target is not None:
                prefetch(target, targets[ahead])
                hidden = source[j] + target[i]
                if edge is not None:
                    for d in range(edge_dim):
                        hidden += edge[e * edge_dim + d] * edge_weight[d]
                flow += per_edge[2 * e] * if_greater(hidden, 0.0, 1.0, slope)
        if source is not None:
            if target is None:
                flow += score_sum
            grad_att[chunk] += flow * source[j]
            if grad_source is not None:
                grad_source[j] = flow * att[0]
            if source_is_values is not None:
                result += flow * att[0]
        if grad_values is not None:
            if previous is not None:
                result += previous[j]
            if score_sums is not None:
                grad_att_target[chunk] += score_sums[j] * source[j]
                result += score_sums[j] * att_target[0]
            grad_values[j] = result


@Kernel
def _additive_targets(
    chunk: int, start: int, stop: int, score_sums: Any, target: Any, att: Any, grad_target: Any, grad_att: Any
) -> None:
    """GAT's gradients for targets that are not the values."""
    grad_att[chunk] = 0.0
    for i in range(start, stop):
        grad_att[chunk] += score_sums[i] * target[i]
        grad_target[i] = score_sums[i] * att[0]


def _per_chunk(work: Work, parameter: Tensor) -> Tensor:
    return parameter.new_empty(work.chunks, *parameter.shape[1:])


def _summed(per_chunk: Tensor) -> Tensor:
    return per_chunk.sum(0, keepdim=True)


class _Walks:
    """The two walks, with the arguments that don't depend on the scorer."""

    def __init__(
        self, call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Tensor | None, upstream: Upstream
    ) -> None:
        self.call, self.values, self.weights, self.upstream = call, inputs.values, weights, upstream
        rows = inputs.source if inputs.values is None else inputs.values
        assert rows is not None
        _, heads, channels = rows.shape
        self.target_work = Work.over(call.adjacency, heads * channels)
        self.source_work = Work.over(call.adjacency.transposed, heads * channels)
        self.per_edge = empty(scores, 2 * call.adjacency.num_edges, heads)
        self.grad_values = None if self.values is None else empty(rows, *rows.shape)
        self.mask = self.grad_mask = self.grad_bias = None
        if upstream.out is not None and inputs.mask is not None:
            self.mask, self.grad_mask = inputs.mask, inputs.mask.new_empty(inputs.mask.shape)
        if upstream.out is not None and inputs.bias is not None:
            self.grad_bias = _per_chunk(self.target_work, inputs.bias)

    def targets(self, **for_scorer: Any) -> None:
        adjacency, (seed, threshold, scale) = self.call.adjacency, self.call.dropout.words()
        _backward_targets(
            self.target_work,
            adjacency.pointer,
            adjacency.sources,
            self.per_edge,
            grad_out=self.upstream.out,
            values=self.values,
            weights=self.weights,
            mask=self.mask,
            seed=seed,
            threshold=threshold,
            scale=scale,
            grad_bias=self.grad_bias,
            grad_mask=self.grad_mask,
            outer=self.upstream.scores,
            slope=self.call.slope,
            **for_scorer,
        )

    def sources(self, **for_scorer: Any) -> None:
        transposed = self.call.adjacency.transposed
        _backward_sources(
            self.source_work,
            transposed.pointer,
            transposed.sources,
            transposed.order,
            self.per_edge,
            slope=self.call.slope,
            grad_out=self.upstream.out,
            grad_values=self.grad_values,
            **for_scorer,
        )

    def gradients(self, **of_scorer: Tensor | None) -> Inputs:
        grad_bias = None if self.grad_bias is None else _summed(self.grad_bias)
        return Inputs(self.grad_values, grad_bias, self.grad_mask, **of_scorer)


def backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Tensor | None, upstream: Upstream, for_edge: bool
) -> Inputs:
    walks = _Walks(call, inputs, scores, weights, upstream)
    if inputs.scores is not None:
        walks.targets()
        walks.sources()
        return walks.gradients(scores=walks.per_edge[::2])
    if inputs.att_target is not None:
        return _additive_backward(walks, inputs, scores, for_edge)
    return _pair_backward(walks, inputs, scores, for_edge)


def _source_arguments(inputs: Inputs) -> dict[str, Any]:
    if inputs.source is None:
        return {"source_is_values": 1}
    return {"grad_source": empty(inputs.source, *inputs.source.shape)}


def _additive_backward(walks: _Walks, inputs: Inputs, scores: Tensor, for_edge: bool) -> Inputs:
    scorer = inputs.scorer(walks.call.slope)
    targets, heads, channels = scorer.target.shape
    score_sums = empty(scores, targets, heads)
    walks.targets(scores=scores, score_sums=score_sums)

    arguments, grad_att = _source_arguments(inputs), _per_chunk(walks.source_work, scorer.att)
    if inputs.target is None:
        grad_target, grad_att_target = None, _per_chunk(walks.source_work, scorer.att)
        arguments.update(score_sums=score_sums, att_target=scorer.att_target, grad_att_target=grad_att_target)
    else:
        work = Work(targets, heads * channels)
        grad_target, grad_att_target = empty(scores, targets, heads, channels), _per_chunk(work, scorer.att)
        _additive_targets(work, score_sums, scorer.target, scorer.att_target, grad_target, grad_att_target)
    walks.sources(source=scorer.source, att=scorer.att, grad_att=grad_att, **arguments)
    return walks.gradients(
        source=arguments.get("grad_source"),
        target=grad_target,
        att=_summed(grad_att),
        att_target=_summed(grad_att_target),
        edge=walks.per_edge[::2] if for_edge else None,
    )


def _pair_backward(walks: _Walks, inputs: Inputs, scores: Tensor, for_edge: bool) -> Inputs:
    scorer = inputs.scorer(walks.call.slope)
    pair, chunks, shape = pair_arguments(scorer), walks.target_work.chunks, scorer.att.shape[1:]
    # One buffer holds both walks' shares of the attention vector's gradient.
    shares = scores.new_empty(chunks + walks.source_work.chunks, *shape)
    grad_target = walks.grad_values if inputs.target is None else empty(scores, *scorer.target.shape)
    grad_offset = None if scorer.offset is None else _per_chunk(walks.target_work, scorer.offset)
    edge_sums = grad_edge = None
    if scorer.edge is not None:
        edge_sums = scores.new_zeros(chunks * scorer.edge.shape[1], *shape)
        grad_edge = scores.new_empty(scorer.edge.shape) if for_edge else None
    walks.targets(
        **pair,
        scores=None if scorer.offset is None else scores,
        grad_offset=grad_offset,
        grad_target=grad_target,
        grad_att=shares,
        edge_sums=edge_sums,
        grad_edge=None if grad_edge is None else grad_edge.view(-1),
    )

    arguments = _source_arguments(inputs)
    walks.sources(
        **pair, **arguments, previous=grad_target if inputs.target is None else None, grad_att=shares[chunks:]
    )
    grad_att, grad_edge_weight = _summed(shares), None
    if edge_sums is not None and scorer.edge_weight is not None:
        sums = edge_sums.view(chunks, *scorer.edge_weight.shape).sum(0)
        grad_att += (sums * scorer.edge_weight).sum(0)
        grad_edge_weight = sums * scorer.att
    return walks.gradients(
        source=arguments.get("grad_source"),
        target=None if inputs.target is None else grad_target,
        att=grad_att,
        edge=grad_edge,
        edge_weight=grad_edge_weight,
        offset=None if grad_offset is None else _summed(grad_offset),
    )
