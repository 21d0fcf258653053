"""A fused backend's place in autograd."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from margat import _borrowed
from margat.graph.adjacency import Adjacency
from margat.graph.tracing import needs_plain_operations
from margat.kernels import reference
from margat.kernels.call import AttentionCall, Inputs, Upstream
from margat.kernels.dropout import Dropout

Maybe = Tensor | None


def needs_plain_backward(grad: Tensor) -> bool:
    """Whether the gradient is itself being differentiated, or is one of a vectorised Jacobian's."""
    return torch.is_grad_enabled() or needs_plain_operations() or _borrowed.is_batched(grad)


def _reference_backward(call: AttentionCall, given: Inputs, upstream: Upstream) -> list[Maybe]:
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = Inputs(*(x if x is None else x.view_as(x) for x in given))
        ready = inputs.scores
        scorer = inputs.scorer(call.slope) if ready is None else lambda _: ready
        if inputs.values is None:
            out, scores = None, reference.score(call.adjacency, scorer)
        else:
            bias = None if inputs.bias is None else inputs.bias.view(1, *inputs.values.shape[1:])
            out, scores, _ = reference.attention(
                call.adjacency, scorer, inputs.values, bias, call.top_k, call.dropout, inputs.mask
            )
            out = out.flatten(1) if call.flat else out
    results, seeds = [], []
    for result, seed in zip((out, scores), upstream, strict=True):
        if result is not None and seed is not None and result.requires_grad:
            results.append(result)
            seeds.append(seed)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    grads = iter(torch.autograd.grad(results, wanted, seeds, create_graph=higher_order, allow_unused=True))
    return [next(grads) if x is not None and x.requires_grad else None for x in inputs]


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, backend: ModuleType, call: AttentionCall, *tensors: Any) -> tuple[Maybe, Tensor, Maybe]:
        out, scores, weights = backend.forward(call, Inputs(*tensors))
        context.backend, context.call = backend, call
        context.save_for_backward(scores, weights, *tensors)
        context.set_materialize_grads(False)
        if weights is not None:
            context.mark_non_differentiable(weights)
        return out, scores, weights

    @staticmethod
    def backward(context: Any, grad_out: Maybe, grad_scores: Maybe, _: None) -> tuple[Maybe, ...]:
        scores, weights, *tensors = context.saved_tensors
        inputs = Inputs(*tensors)
        either = grad_scores if grad_out is None else grad_out
        if either is None:
            return None, None, *Inputs()
        if needs_plain_backward(either):
            return None, None, *_reference_backward(context.call, inputs, Upstream(grad_out, grad_scores))
        upstream = Upstream(
            None if grad_out is None else grad_out.contiguous(),
            None if grad_scores is None else grad_scores.contiguous(),
        )
        for_edge = inputs.edge is not None and inputs.edge.requires_grad
        return None, None, *context.backend.backward(context.call, inputs, scores, weights, upstream, for_edge)


apply_attention = _borrowed.bare_apply(Attention)  # the wrapper's cost counts on a small graph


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
        if needs_plain_backward(grad):
            grad = reference.aggregate(transposed, dropout.apply(weights)[transposed.order], grad)
        else:
            grad = backend.aggregate(transposed, transposed.order, weights, grad.contiguous(), dropout)
        return None, None, None, grad, None
