"""A fused backend's place in autograd."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from margat import _borrowed
from margat.graph.adjacency import Adjacency
from margat.graph.tracing import needs_plain_backward
from margat.kernels import cpu, reference
from margat.kernels.call import AttentionCall, Inputs, NegativeGradients, Upstream
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.pairs import Margins

Maybe = Tensor | None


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
        seeded = [(out, upstream.out), (scores, upstream.scores)]
        if (negatives := upstream.negatives) is not None:
            of_pairs = inputs.scorer(call.slope)._replace(edge=negatives.edge)
            seeded.append((reference.score(negatives.pairs, of_pairs), negatives.grad))
    results, seeds = [], []
    for result, seed in seeded:
        if result is not None and seed is not None and result.requires_grad:
            results.append(result)
            seeds.append(seed)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    grads = iter(torch.autograd.grad(results, wanted, seeds, create_graph=higher_order, allow_unused=True))
    return [next(grads) if x is not None and x.requires_grad else None for x in inputs]


class Attention(torch.autograd.Function):
    """Its results are the output, the scores, the weights, and the zero of a `LossSlot`."""

    @staticmethod
    def forward(context: Any, backend: ModuleType, call: AttentionCall, *tensors: Any) -> tuple[Any, ...]:
        out, scores, weights = backend.forward(call, Inputs(*tensors))
        context.backend, context.call, context.from_loss = backend, call, None
        context.save_for_backward(scores, weights, *tensors)
        context.set_materialize_grads(False)
        if weights is not None:
            context.mark_non_differentiable(weights)
        return out, scores, weights, scores.new_zeros(()) if call.takes_loss else None

    @staticmethod
    def backward(context: Any, grad_out: Maybe, grad_scores: Maybe, _: None, grad_loss: Maybe) -> tuple[Maybe, ...]:
        scores, weights, *tensors = context.saved_tensors
        inputs = Inputs(*tensors)
        given = [grad for grad in (grad_out, grad_scores, grad_loss) if grad is not None]
        if not given:
            return None, None, *Inputs()
        is_plain, negatives = needs_plain_backward(*given), None
        if grad_loss is not None:
            of_scores, negatives = context.from_loss
            if is_plain or grad_loss.item() != 1:
                of_scores = of_scores * grad_loss
                negatives = None if negatives is None else negatives._replace(grad=negatives.grad * grad_loss)
            grad_scores = of_scores if grad_scores is None else grad_scores + of_scores
        if is_plain:
            return None, None, *_reference_backward(context.call, inputs, Upstream(grad_out, grad_scores, negatives))
        upstream = Upstream(
            None if grad_out is None else grad_out.contiguous(),
            None if grad_scores is None else grad_scores.contiguous(),
            negatives,
        )
        for_edge = inputs.edge is not None and inputs.edge.requires_grad
        return None, None, *context.backend.backward(context.call, inputs, scores, weights, upstream, for_edge)


apply_attention = _borrowed.bare_apply(Attention)  # the wrapper's cost counts on a small graph


class LossSlot(NamedTuple):
    """Room for the margin losses in a pass on the CPU, so that the pass's own backward walks carry their gradients.

    The labels come after the pass. So it leaves a `zero`, which is later given the losses' value, and whose gradient
    tells the pass by how much to scale theirs.
    """

    zero: Tensor
    scores: Tensor
    call: AttentionCall
    inputs: Inputs

    def takes(self, edge: Tensor | None) -> bool:
        """Whether it is free, and can score negatives that have these edge features."""
        node: Any = self.zero.grad_fn
        is_constant = edge is None or (self.inputs.edge_weight is not None and not edge.requires_grad)
        return torch.is_grad_enabled() and node is not None and node.from_loss is None and is_constant

    def margin_loss(self, pairs: Adjacency | None, edge: Maybe, found: Maybe, margins: Margins) -> Tensor:
        """As `reference.margin_loss` of the pass's scores and those of the negative `pairs`."""
        negative_scores = negatives = None
        if pairs is not None:
            edge = None if edge is None else edge.to(self.scores.dtype).contiguous()
            source, target, att, att_target, _, edge_weight, offset, slope = self.inputs.scorer(self.call.slope)
            scoring = Inputs(None, None, None, None, source, target, att, att_target, edge, edge_weight, offset)
            negative_scores = cpu.forward(AttentionCall(pairs, slope, 0, NO_DROPOUT), scoring).scores
        loss, of_scores, of_negatives = cpu.margins.with_gradients(self.scores, negative_scores, found, margins)
        if pairs is not None and negative_scores is not None and of_negatives is not None:
            negatives = NegativeGradients(pairs, edge, negative_scores, of_negatives)
        node: Any = self.zero.grad_fn  # the `context` of the pass
        node.from_loss = of_scores, negatives
        self.zero.detach().fill_(loss)
        return self.zero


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
