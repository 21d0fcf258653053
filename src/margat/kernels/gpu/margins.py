"""Both margin losses on a GPU. One launch gives their weighted sum and its gradients."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from margat.kernels import reference
from margat.kernels.gpu.tiles import Pointer, own_heads, per_head, read, tiles
from margat.kernels.gpu.walk import Walk, hubs_of, own_node, visit, visitor
from margat.kernels.pairs import Margins

_MOST_PAIRS = 1 << 24  # of one target, beyond which sorting beats visiting every pair
_FEW = tl.constexpr(4)


class _Side(NamedTuple):
    """The scores that should be the higher ones of a loss's pairs, or the lower."""

    scores: Any
    grads: Any
    pointer: Any
    edges: Any  # rows of `scores`, or None for all of them in order
    found: Any  # a flag per row, or None where all count


class _Loss(NamedTuple):
    high: Any
    low: Any
    margin: Any
    weight: Any
    pairs: Any  # to divide by, or None


_NO_LOSS = _Loss(None, None, None, None, None)


@triton.jit
def _members(
    side: _Side, at: tl.tensor, stop: tl.tensor, B: tl.constexpr, T: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    rows = at + tl.arange(0, B)
    there = rows < stop
    if side.edges is not None:
        rows = tl.load(side.edges + rows, mask=there, other=0)
    if side.found is not None:
        there &= tl.load(side.found + rows, mask=there, other=0) != 0
    return per_head(rows, there, T)


@triton.jit
def _hinge(loss: _Loss, node: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """One target's loss per head. Its gradients are added to both sides'."""
    high, low = loss.high, loss.low
    total = tl.zeros(own_heads(T).shape, high.scores.dtype.element_ty)
    factor = total + loss.weight
    if loss.pairs is not None:
        factor /= tl.maximum(tl.load(loss.pairs) * T.H, 1).to(total.dtype)
    at, stop = tl.load(high.pointer + node), tl.load(high.pointer + node + 1)
    first_low, last_low = tl.load(low.pointer + node), tl.load(low.pointer + node + 1)
    while (at < stop) & (first_low < last_low):
        highs, high_used = _members(high, at, stop, T.BE, T)
        scores = read(high.scores + highs, high_used)
        violations, low_at = tl.zeros_like(scores), first_low
        while low_at < last_low:
            lows, low_used = _members(low, low_at, last_low, _FEW, T)
            short = (read(low.scores + lows, low_used) + loss.margin)[:, None, :] - scores[None, :, :]
            violated = (short > 0) & low_used[:, None, :] & high_used[None, :, :]
            total += tl.sum(tl.sum(tl.where(violated, short, 0.0), 0), 0)
            violations += tl.sum(violated.to(total.dtype), 0)
            grads = read(low.grads + lows, low_used) + tl.sum(violated.to(total.dtype), 1) * factor[None, :]
            tl.store(low.grads + lows, grads, mask=low_used)
            low_at += _FEW
        tl.store(high.grads + highs, read(high.grads + highs, high_used) - violations * factor[None, :], mask=high_used)
        tl.debug_barrier()  # other threads may next add to these gradients
        at += T.BE
    return total * factor


@visitor
def _margins(
    walk: Walk, count: tl.tensor, longest: tl.tensor, structure: _Loss, boundary: _Loss, out: Pointer, T: tl.constexpr
) -> None:
    node, start, stop = own_node(walk, tl.program_id(0), longest)
    total = tl.zeros(own_heads(T).shape, out.dtype.element_ty)
    if start < stop:
        if structure.weight is not None:
            total += _hinge(structure, node, T)
        if boundary.weight is not None:
            total += _hinge(boundary, node, T)
    tl.store(out + node * T.H + own_heads(T), total, mask=own_heads(T) < T.H)


class _MarginLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, scores: Tensor, negative_scores: Tensor | None, found: Tensor, margins: Margins
    ) -> Tensor:
        relations, targets, heads = margins.relations, margins.adjacency.num_targets, scores.shape[1]
        grads, negative_grads, structure, boundary = torch.zeros_like(scores), None, _NO_LOSS, _NO_LOSS
        if negative_scores is not None:
            negative_grads, slots = torch.zeros_like(negative_scores), found.shape[0]
            pointer = torch.arange(0, slots + 1, slots // targets, device=scores.device)
            structure = _Loss(
                _Side(scores, grads, *relations.trusted, None),
                _Side(negative_scores, negative_grads, pointer, None, found),
                float(margins.structure_margin),
                float(margins.structure_weight),
                (relations.trusted_counts * found.view(targets, -1).T).sum() if margins.mean else None,
            )
        if margins.boundary_weight:
            boundary = _Loss(
                _Side(scores, grads, *relations.same, None),
                _Side(scores, grads, *relations.different, None),
                float(margins.boundary_margin),
                float(margins.boundary_weight),
                relations.boundary_pairs if margins.mean else None,
            )
        losses = scores.new_empty(targets, heads)
        visit(_margins, margins.adjacency, None, tiles(heads), structure, boundary, losses)
        context.grads = grads, negative_grads
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads, negative_grads = context.grads
        return grads * grad, None if negative_grads is None else negative_grads * grad, None, None


def _has_too_many_pairs(margins: Margins) -> bool:
    if not margins.boundary_weight or hubs_of(margins.adjacency) is None:
        return False
    return int((margins.relations.same.pointer.diff() * margins.relations.different.pointer.diff()).max()) > _MOST_PAIRS


def margin_loss(scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins) -> Tensor:
    if _has_too_many_pairs(margins):
        return reference.margin_loss(scores, negative_scores, found, margins)
    if negative_scores is not None:
        negative_scores = negative_scores.to(scores.dtype).contiguous()
    return _MarginLoss.apply(scores.contiguous(), negative_scores, found, margins)
