"""ELU or ReLU, and dropout, in one pass, with no stored mask."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import drop, exp, if_greater
from margat.kernels.dropout import Dropout

LANES = 16
KINDS = (None, "elu", "relu")
_ELU = 1


@Kernel
def _activate(
    chunk: int,
    start: int,
    stop: int,
    x: Any,
    grad: Any,
    kind: int,
    first: int,
    seed: int,
    threshold: int,
    scale: Any,
    out: Any,
) -> None:
    for i in range(start, stop):
        value = x[i]
        if kind:
            slope = if_greater(value, 0.0, 1.0, 0.0)
            if kind == _ELU:
                slope = exp(if_greater(value, 0.0, 0.0, value))
                value = if_greater(value, 0.0, value, slope - 1.0)
            else:
                value *= slope
            if grad is not None:
                value = grad[i] * slope
        out[i] = drop(value, first + i, seed, threshold, scale)


def _blocks(x: Tensor, grad: Tensor | None, kind: int, dropout: Dropout) -> Tensor:
    """Run over the flat tensor in blocks, so that one compiled kernel serves every shape."""
    out = empty(x, *x.shape)
    rows, rest = divmod(x.numel(), LANES)
    flat = [None if tensor is None else tensor.contiguous().view(-1) for tensor in (x, grad, out)]
    whole = [None if tensor is None else tensor[: rows * LANES].view(rows, LANES) for tensor in flat]
    _activate(Work(rows, LANES // 4), *whole[:2], kind, 0, *dropout.words(), whole[2])
    if rest:
        tail = [None if t is None else functional.pad(t[-rest:], (0, LANES - rest))[None] for t in flat]
        _activate(Work(1, 1), *tail[:2], kind, rows, *dropout.words(), tail[2])
        out.view(-1)[-rest:] = tail[2][0, :rest]  # type: ignore[index]
    return out


class Activate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, kind: int, dropout: Dropout) -> Tensor:
        context.dropout, context.kind = dropout, kind
        if kind:
            context.save_for_backward(x)
        return _blocks(x, None, kind, dropout)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, upstream = (context.saved_tensors[0], grad) if context.kind else (grad, None)
        return _blocks(x, upstream, context.kind, context.dropout), None, None
