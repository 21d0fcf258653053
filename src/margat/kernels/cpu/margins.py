"""Both margin losses on the CPU. One pass gives their weighted sum and its gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from margat._jit import jit
from margat.kernels import reference
from margat.kernels.cpu.launch import Kernel, Work, inlined
from margat.kernels.cpu.vector import full, if_greater, total
from margat.kernels.pairs import Margins

# Where both of a target's sets are larger than this, sorting beats visiting every pair.
_MOST_PAIRED = 256


@inlined
def _hinge(bar: Any, scores: Any, edges: Any, first: int, last: int, factor: Any, grad_scores: Any) -> Any:
    """By how much these edges' scores fall short of `bar`, and how many do, both times `factor`."""
    loss, violations = full(scores, 0.0), full(scores, 0.0)
    for place in range(first, last):
        e = edges[place]
        violated = if_greater(bar, scores[e], factor, 0.0)
        loss += violated * (bar - scores[e])
        violations += violated
        grad_scores[e] -= violated
    return loss, violations


@Kernel
def _margins(
    chunk: int,
    start: int,
    stop: int,
    scores: Any,
    grad_scores: Any,
    totals: Any,
    trusted_pointer: Any,
    trusted: Any,
    negative_scores: Any,
    found: Any,
    count: int,
    structure_margin: Any,
    structure_factor: Any,
    grad_negative_scores: Any,
    same_pointer: Any,
    same: Any,
    different_pointer: Any,
    different: Any,
    boundary_margin: Any,
    boundary_factor: Any,
) -> None:
    """`totals` gets two numbers per chunk: its loss, and whether it left a hub's L_b out."""
    chunk_loss, skipped = 0.0, 0.0
    for i in range(start, stop):
        loss = full(scores, 0.0)
        if negative_scores is not None:
            for k in range(i * count, (i + 1) * count):
                first = trusted_pointer[i]
                last = trusted_pointer[i + 1] if found[k] else first
                bar = negative_scores[k] + structure_margin
                short, violations = _hinge(bar, scores, trusted, first, last, structure_factor, grad_scores)
                loss += short
                grad_negative_scores[k] = violations
        if same is not None:
            first, last = same_pointer[i], same_pointer[i + 1]
            if min(last - first, different_pointer[i + 1] - different_pointer[i]) > _MOST_PAIRED:
                skipped = 1.0
            else:
                for slot in range(different_pointer[i], different_pointer[i + 1]):
                    k = different[slot]
                    bar = scores[k] + boundary_margin
                    short, violations = _hinge(bar, scores, same, first, last, boundary_factor, grad_scores)
                    loss += short
                    grad_scores[k] += violations
        chunk_loss += total(loss)
    totals[2 * chunk], totals[2 * chunk + 1] = chunk_loss, skipped


@jit
def _structure_pairs(trusted_counts: Any, found: Any, count: int) -> int:
    pairs = 0
    for i in range(len(trusted_counts)):
        for k in range(i * count, (i + 1) * count):
            pairs += trusted_counts[i] * found[k]
    return pairs


def _factor(weight: float, pairs: int, scores: Tensor, margins: Margins) -> float:
    return weight / max(1, pairs * scores.shape[1]) if margins.mean else float(weight)


class _MarginLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, scores: Tensor, negative_scores: Tensor | None, found: Tensor, margins: Margins
    ) -> tuple[Tensor, bool]:
        relations = margins.relations
        arguments: dict[str, Any] = {}
        targets = relations.trusted_counts.shape[0]
        grad_scores, grad_negative_scores = scores.new_zeros(scores.shape), None
        if negative_scores is not None:
            count = found.shape[0] // targets
            pairs = _structure_pairs(relations.trusted_counts.numpy(), found.numpy(), count)
            grad_negative_scores = negative_scores.new_empty(negative_scores.shape)
            arguments.update(
                trusted_pointer=relations.trusted.pointer,
                trusted=relations.trusted.edges,
                negative_scores=negative_scores,
                found=found,
                count=count,
                structure_margin=float(margins.structure_margin),
                structure_factor=_factor(margins.structure_weight, pairs, scores, margins),
                grad_negative_scores=grad_negative_scores,
            )
        if margins.boundary_weight:
            arguments.update(
                same_pointer=relations.same.pointer,
                same=relations.same.edges,
                different_pointer=relations.different.pointer,
                different=relations.different.edges,
                boundary_margin=float(margins.boundary_margin),
                boundary_factor=_factor(margins.boundary_weight, int(relations.boundary_pairs), scores, margins),
            )
        work = Work(targets, 4 * scores.shape[1], relations.trusted.pointer, relations.trusted.edges.shape[0])
        per_chunk = torch.empty(2 * work.chunks, dtype=torch.float64)
        _margins(work, scores, grad_scores, per_chunk, **arguments)
        context.grads = grad_scores, grad_negative_scores
        totals = per_chunk.tolist()
        return scores.new_full((), sum(totals[::2])), any(totals[1::2])

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
        grad_scores, grad_negative_scores = context.grads
        return grad_scores * grad, None if grad_negative_scores is None else grad_negative_scores * grad, None, None


def margin_loss(scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins) -> Tensor:
    if negative_scores is not None:
        negative_scores = negative_scores.to(scores.dtype).contiguous()
    loss, skipped = _MarginLoss.apply(scores.contiguous(), negative_scores, found, margins)
    if not skipped:
        return loss
    relations = margins.relations
    hubs = torch.minimum(relations.same.pointer.diff(), relations.different.pointer.diff()) > _MOST_PAIRED
    same, different = relations.same.of_targets(hubs), relations.different.of_targets(hubs)
    of_hubs = reference.hinge(scores, same, scores, different, None, margins.boundary_margin)
    return loss + _factor(margins.boundary_weight, int(relations.boundary_pairs), scores, margins) * of_hubs
