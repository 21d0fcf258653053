"""Transposes the matrices that multiply sparse rows. On Cora, PyTorch took twice as long over it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat.graph.tracing import needs_plain_backward
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import numbers_at

_LINE = 16  # float32 numbers in a cache line


@Kernel
def _transpose(
    chunk: int, start: int, stop: int, given: int, stride: int, out: int, out_stride: int, width: int
) -> None:
    """`given` and `out` are addresses, so that one kernel serves every shape."""
    source, result = numbers_at(given, np.float32), numbers_at(out, np.float32)
    whole = width - width % _LINE
    for first in range(0, whole, _LINE):
        for row in range(start, stop):
            for n in range(_LINE):
                result[row * out_stride + first + n] = source[(first + n) * stride + row]
    for column in range(whole, width):
        for row in range(start, stop):
            result[row * out_stride + column] = source[column * stride + row]


def _transposed_into(out: Tensor, matrix: Tensor) -> Tensor:
    """The rows of both must be contiguous."""
    rows, width = out.shape
    _transpose(Work(rows, width), matrix.data_ptr(), matrix.stride(0), out.data_ptr(), out.stride(0), width)
    return out


class SideBySide(torch.autograd.Function):
    """`torch.cat(matrices).T`, with contiguous rows. All must be float32, and have the same number of columns."""

    @staticmethod
    def forward(context: Any, *matrices: Tensor) -> Tensor:
        context.heights = [matrix.shape[0] for matrix in matrices]
        out = empty(matrices[0], matrices[0].shape[1], sum(context.heights))
        for part, matrix in zip(out.split(context.heights, 1), matrices, strict=True):
            _transposed_into(part, matrix.contiguous())
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, ...]:
        if needs_plain_backward(grad):
            return grad.T.split(context.heights)
        parts = grad.contiguous().split(context.heights, 1)
        return tuple(_transposed_into(empty(grad, part.shape[1], part.shape[0]), part) for part in parts)
