"""The order of a fused backend's passes, forward and backward, and their place in autograd."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels import reference
from margat.kernels.dropout import Dropout
from margat.kernels.scorer import End, Scorer

Maybe = Tensor | None


class Inputs(NamedTuple):
    """Everything that attention can be differentiated by.

    Without `values`, only scores are computed. A `source` or `target` of None is the values
    themselves, which lets their gradients be added in place.
    """

    values: Maybe
    bias: Maybe
    source: Maybe
    target: Maybe
    att: Tensor
    att_target: Maybe
    edge: Maybe
    edge_weight: Maybe
    offset: Maybe

    def scorer(self, slope: float) -> Scorer:
        source, target = (self.values if nodes is None else nodes for nodes in (self.source, self.target))
        assert source is not None and target is not None
        return Scorer(source, target, *self[4:], slope=slope)


class AttentionCall(NamedTuple):
    backend: ModuleType
    adjacency: Adjacency
    slope: float
    top_k: int
    dropout: Dropout


def forward(call: AttentionCall, inputs: Inputs) -> tuple[Maybe, Tensor, Maybe]:
    backend, adjacency = call.backend, call.adjacency
    score = backend.pair_scores if inputs.att_target is None else backend.additive_scores
    scores = score(adjacency, inputs.scorer(call.slope))
    if inputs.values is None:
        return None, scores, None
    out, weights = backend.attend(adjacency, scores, inputs.values, inputs.bias, call.top_k, call.dropout)
    return out, scores, weights


def backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Maybe, grad_out: Maybe, outer: Maybe, for_edge: bool
) -> Inputs:
    """The inputs' gradients. `outer` is what reaches the scores from outside: the margin losses."""
    backend, adjacency, transposed = call.backend, call.adjacency, call.adjacency.transposed
    scorer = inputs.scorer(call.slope)
    grad_values = grad_bias = None
    if grad_out is None:
        assert outer is not None
        grad_scores = outer.clone(memory_format=torch.contiguous_format)
    else:
        grad_out = grad_out.contiguous()
        grad_scores, grad_bias = backend.attend_backward(adjacency, weights, inputs.values, grad_out, call.dropout)
        grad_values = backend.aggregate(transposed, transposed.order, weights, grad_out, call.dropout)
        if outer is not None:
            grad_scores += outer
    if grad_values is None and inputs.values is not None:
        grad_values = scores.new_zeros(inputs.values.shape)

    curved = scorer.att_target is not None or scorer.offset is not None
    targets = End(
        adjacency,
        None,
        scorer.target,
        scorer.source,
        scorer.att if scorer.att_target is None else scorer.att_target,
        scores if curved else None,
        grad_values if inputs.target is None else None,
    )
    sources = End(
        transposed,
        transposed.order,
        scorer.source,
        scorer.target,
        scorer.att,
        None,
        grad_values if inputs.source is None else None,
    )
    grad_att_target = grad_edge = grad_edge_weight = grad_offset = None
    if scorer.att_target is not None:
        grad_target, grad_att_target = backend.additive_backward(targets, scorer, grad_scores)
        grad_source, grad_att = backend.additive_backward(sources, scorer, grad_scores)
        grad_edge = grad_scores
    else:
        if for_edge and scorer.edge is not None:
            grad_edge = torch.empty_like(scorer.edge)
        grad_target, grad_att, grad_offset, sums = backend.pair_backward(targets, scorer, grad_scores, grad_edge)
        grad_source, share, _, _ = backend.pair_backward(sources, scorer, grad_scores)
        grad_att += share
        if sums is not None:
            grad_att += (sums * scorer.edge_weight).sum(0)
            grad_edge_weight = sums * scorer.att
    grads = (
        grad_values,
        grad_bias,
        grad_source,
        grad_target,
        grad_att,
        grad_att_target,
        grad_edge,
        grad_edge_weight,
        grad_offset,
    )
    return Inputs(*(None if given is None else grad for given, grad in zip(inputs, grads, strict=True)))  # type: ignore[arg-type]


def _differentiable_backward(call: AttentionCall, inputs: Inputs, grad_out: Maybe, outer: Maybe) -> list[Maybe]:
    """Second derivatives are rare enough to take from the reference."""
    inputs = Inputs(*(x if x is None else x.view_as(x) for x in inputs))  # type: ignore[arg-type]
    scores = reference.score(call.adjacency, inputs.scorer(call.slope))
    outputs = [] if outer is None else [(scores, outer)]
    if grad_out is not None and inputs.values is not None:
        weights = reference.normalise(call.adjacency, scores, call.top_k)
        out = reference.aggregate(call.adjacency, weights, inputs.values, call.dropout)
        outputs.append((out if inputs.bias is None else out + inputs.bias, grad_out))
    results, upstream = zip(*outputs, strict=True)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    grads = iter(torch.autograd.grad(results, wanted, upstream, create_graph=True, allow_unused=True))
    return [next(grads) if x is not None and x.requires_grad else None for x in inputs]


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: AttentionCall, *tensors: Any) -> tuple[Maybe, Tensor, Maybe]:
        out, scores, weights = forward(call, Inputs(*tensors))
        context.call = call
        context.save_for_backward(scores, weights, *tensors)
        context.set_materialize_grads(False)
        if weights is not None:
            context.mark_non_differentiable(weights)
        return out, scores, weights

    @staticmethod
    def backward(context: Any, grad_out: Maybe, outer: Maybe, _: None) -> tuple[Maybe, ...]:
        scores, weights, *tensors = context.saved_tensors
        inputs = Inputs(*tensors)
        if grad_out is None and outer is None:
            return (None,) * (1 + len(inputs))
        if torch.is_grad_enabled():
            return None, *_differentiable_backward(context.call, inputs, grad_out, outer)
        for_edge = inputs.edge is not None and inputs.edge.requires_grad
        return None, *backward(context.call, inputs, scores, weights, grad_out, outer, for_edge)


class Aggregate(torch.autograd.Function):
    """Weighted sums whose weights are constants: GCN, GraphSAGE, and sparse features times a matrix."""

    @staticmethod
    def forward(
        context: Any, backend: ModuleType, adjacency: Adjacency, weights: Tensor, values: Tensor, dropout: Dropout
    ) -> Tensor:
        context.arguments = backend, adjacency, weights, dropout
        return backend.aggregate(adjacency, None, weights, values, dropout)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Maybe, ...]:
        backend, adjacency, weights, dropout = context.arguments
        transposed = adjacency.transposed
        if torch.is_grad_enabled():
            grad = reference.aggregate(transposed, dropout.apply(weights)[transposed.order], grad)
        else:
            grad = backend.aggregate(transposed, transposed.order, weights, grad.contiguous(), dropout)
        return None, None, None, grad, None
