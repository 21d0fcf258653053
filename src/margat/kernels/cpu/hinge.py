"""The margin losses on the CPU. One pass gives the loss and its gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from margat.kernels import reference
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.vector import full, if_greater, total
from margat.kernels.pairs import Members

# Where both of a target's sets are larger than this, sorting beats visiting every pair.
_MOST_PAIRED = 256


@Kernel
def _hinge(
    chunk: int,
    start: int,
    stop: int,
    high: Any,
    high_pointer: Any,
    high_edges: Any,
    low: Any,
    low_pointer: Any,
    low_edges: Any,
    counted: Any,
    margin: Any,
    grad_high: Any,
    grad_low: Any,
    losses: Any,
    skipped: Any,
) -> None:
    for i in range(start, stop):
        first, last = high_pointer[i], high_pointer[i + 1]
        if min(last - first, low_pointer[i + 1] - low_pointer[i]) > _MOST_PAIRED:
            skipped[chunk] = 1
            continue
        loss = full(high, 0.0)
        for slot in range(low_pointer[i], low_pointer[i + 1]):
            k = low_edges[slot]
            if counted is not None:  # noqa: SIM102 (Numba prunes only a bare test for None)
                if not counted[k]:
                    continue
            bar = low[k] + margin
            violations = full(high, 0.0)
            for place in range(first, last):
                j = high_edges[place]
                violated = if_greater(bar, high[j], 1.0, 0.0)
                loss += violated * (bar - high[j])
                violations += violated
                grad_high[j] -= violated
            grad_low[k] += violations
        losses[chunk] += total(loss)


class _Hinge(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, high: Tensor, highs: Members, low: Tensor, lows: Members, counted: Tensor | None, margin: float
    ) -> tuple[Tensor, bool]:
        work = Work(len(highs.pointer) - 1, 2 * high.shape[1], highs.pointer, len(highs.edges))
        grads = [torch.zeros_like(scores) for scores in ((high,) if low is high else (high, low))]
        losses, skipped = (torch.zeros(work.chunks, dtype=torch.float64), torch.zeros(work.chunks, dtype=torch.uint8))
        _hinge(work, high, *highs, low, *lows, counted, margin, grads[0], grads[-1], losses, skipped)
        context.grads = grads
        return losses.sum().to(high.dtype), bool(skipped.any())

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
        for_high, *for_low = (each * grad for each in context.grads)
        return for_high, None, for_low[0] if for_low else None, None, None, None


def hinge(high: Tensor, highs: Members, low: Tensor, lows: Members, counted: Tensor | None, margin: float) -> Tensor:
    loss, skipped = _Hinge.apply(high.contiguous(), highs, low.contiguous(), lows, counted, float(margin))
    if skipped:
        hubs = torch.minimum(highs.pointer.diff(), lows.pointer.diff()) > _MOST_PAIRED
        loss = loss + reference.hinge(high, highs.of_targets(hubs), low, lows.of_targets(hubs), counted, margin)
    return loss
