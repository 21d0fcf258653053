"""Both margin losses on the CPU. One pass gives their weighted sum and its gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from margat._jit import jit
from margat.kernels import reference
from margat.kernels.cpu.launch import Kernel, Work, inlined
from margat.kernels.cpu.memory import empty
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
    pointer: Any,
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
    for e in range(pointer[start], pointer[stop]):
        grad_scores[e] = 0.0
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


def with_gradients(
    scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins
) -> tuple[float, Tensor, Tensor | None]:
    """The loss, and its gradients by both kinds of score, which must be contiguous."""
    relations, targets = margins.relations, margins.adjacency.num_targets
    arguments: dict[str, Any] = {}
    grad_scores, grad_negative_scores = empty(scores, *scores.shape), None
    if negative_scores is not None and found is not None:
        count = found.shape[0] // targets
        pairs = _structure_pairs(relations.trusted_counts.numpy(), found.numpy(), count)
        grad_negative_scores = empty(scores, *negative_scores.shape)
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
    work = Work.over(margins.adjacency, 4 * scores.shape[1])
    per_chunk = torch.empty(2 * work.chunks, dtype=torch.float64)
    _margins(work, margins.adjacency.pointer, scores, grad_scores, per_chunk, **arguments)
    totals = per_chunk.tolist()
    loss = sum(totals[::2])
    if any(totals[1::2]):
        loss += _add_hubs(scores.detach(), grad_scores, margins, arguments["boundary_factor"])
    return loss, grad_scores, grad_negative_scores


def _add_hubs(scores: Tensor, grad_scores: Tensor, margins: Margins, factor: float) -> float:
    """The L_b that the kernel left out. Its gradient is added to `grad_scores`."""
    relations = margins.relations
    hubs = torch.minimum(relations.same.pointer.diff(), relations.different.pointer.diff()) > _MOST_PAIRED
    same, different = relations.same.of_targets(hubs), relations.different.of_targets(hubs)
    values, slopes = reference.hinge_terms(scores, same, scores, different, None, margins.boundary_margin)
    grad_scores.index_add_(0, torch.cat([different.edges, same.edges]), slopes.to(scores.dtype), alpha=factor)
    return factor * float((values * slopes).sum())


class _MarginLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins
    ) -> Tensor:
        loss, *context.grads = with_gradients(scores, negative_scores, found, margins)
        return scores.new_full((), loss)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_scores, grad_negative_scores = context.grads
        return grad_scores * grad, None if grad_negative_scores is None else grad_negative_scores * grad, None, None


def margin_loss(scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins) -> Tensor:
    if negative_scores is not None:
        negative_scores = negative_scores.to(scores.dtype).contiguous()
    return _MarginLoss.apply(scores.contiguous(), negative_scores, found, margins)
