"""ELU and dropout in one pass, with no stored mask."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from margat.kernels.cpu.launch import Kernel, Work, empty
from margat.kernels.cpu.vector import drop, exp, if_greater
from margat.kernels.dropout import Dropout

LANES = 16


@Kernel
def _activate(
    chunk: int, start: int, stop: int, x: Any, grad: Any, elu: int, first: int, seed: int, threshold: int,
    scale: Any, out: Any,
) -> None:  # fmt: skip
    for i in range(start, stop):
        value = x[i]
        if elu:
            curve = exp(if_greater(value, 0.0, 0.0, value))
            value = if_greater(value, 0.0, value, curve - 1.0)
            if grad is not None:
                value = grad[i] * curve
        out[i] = drop(value, first + i, seed, threshold, scale)


def _blocks(x: Tensor, grad: Tensor | None, elu: bool, dropout: Dropout) -> Tensor:
    """Run over the flat tensor in blocks, so that one compiled kernel serves every shape."""
    out = empty(x, *x.shape)
    rows, rest = divmod(x.numel(), LANES)
    flat = [None if tensor is None else tensor.contiguous().view(-1) for tensor in (x, grad, out)]
    whole = [None if tensor is None else tensor[: rows * LANES].view(rows, LANES) for tensor in flat]
    _activate(Work(rows, LANES // 4), *whole[:2], int(elu), 0, *dropout.words(), whole[2])
    if rest:
        tail = [None if t is None else functional.pad(t[-rest:], (0, LANES - rest))[None] for t in flat]
        _activate(Work(1, 1), *tail[:2], int(elu), rows, *dropout.words(), tail[2])
        out.view(-1)[-rest:] = tail[2][0, :rest]  # type: ignore[index]
    return out


class Activate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, elu: bool, dropout: Dropout) -> Tensor:
        context.dropout, context.elu = dropout, elu
        if elu:
            context.save_for_backward(x)
        return _blocks(x, None, elu, dropout)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, upstream = (context.saved_tensors[0], grad) if context.elu else (grad, None)
        return _blocks(x, upstream, context.elu, context.dropout), None, None
