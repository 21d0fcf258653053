"""Multiplies many rows by a few small matrices, in one pass over the rows and one node of autograd.

BLAS is tuned for large square matrices, and took up to three times as long over these. One kernel serves every shape.
"""

from array import array
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat import _borrowed
from margat.graph.tracing import needs_plain_backward
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import STRIP, load_strip, numbers_at, scratch_strips, store_strip

SUITS_CPU = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")  # Apple's BLAS has a unit of its own
MOST_WEIGHTS = 256 * 256  # in one matrix. Beyond, oneDNN was as fast on an AMD EPYC.
_TILE = 6  # rows of a result, whose strips stay in registers
_DEPTH = 128  # strips of the right matrix, which stay in the first cache
_BLOCK = 768  # rows, which stay in the second
_ROWS = -1  # in place of the size that the chunks share out
_WORDS = 11  # per product
_ONE = torch.ones(1, dtype=torch.float32, device="cpu")
_ONES = (_ONE.data_ptr(), 0, 0)


@Kernel
def _multiply(chunk: int, start: int, stop: int, table: Any, products: int) -> None:
    """Works out `left @ right` for each product of the table.

    A product is its two matrices, each as an address and two strides; the address of `out`; the sizes `height`,
    `depth` and `width`; and whether to add to `out`. Where `height` is `_ROWS`, a chunk fills its own rows of `out`.
    Where `depth` is, it sums its rows into its own copy.
    """
    panel = scratch_strips(_DEPTH)
    zeros = load_strip(panel, 0, 0)
    for first in range(start, stop, _BLOCK):
        for at in range(0, products * _WORDS, _WORDS):
            left, down, along = numbers_at(table[at], np.float32), table[at + 1], table[at + 2]
            right, right_down, right_along = numbers_at(table[at + 3], np.float32), table[at + 4], table[at + 5]
            out, height, depth, width = (
                numbers_at(table[at + 6], np.float32),
                table[at + 7],
                table[at + 8],
                table[at + 9],
            )
            top, bottom, front, back = first, min(first + _BLOCK, stop), 0, depth
            corner, overwrites_at = 0, -1 if table[at + 10] else 0
            if depth == _ROWS:
                top, bottom, front, back = 0, height, top, bottom
                corner, overwrites_at = chunk * height * width, start

            for k in range(front, back, _DEPTH):
                deep, last = min(_DEPTH, back - k), bottom - 1
                for column in range(0, width, STRIP):
                    wide, origin = min(STRIP, width - column), k * right_down + column * right_along
                    for n in range(deep):
                        strip = load_strip(right, origin + n * right_down, wide if right_along == 1 else 0)
                        store_strip(panel, n * STRIP, STRIP, strip)
                    for lane in range(0 if right_along == 1 else wide):
                        for n in range(deep):
                            panel[n * STRIP + lane] = right[origin + n * right_down + lane * right_along]

                    for row in range(top, bottom, _TILE):
                        a = b = c = d = e = f = zeros
                        for n in range(deep):
                            strip, place = load_strip(panel, n * STRIP, STRIP), (k + n) * along
                            a += left[row * down + place] * strip
                            b += left[min(row + 1, last) * down + place] * strip
                            c += left[min(row + 2, last) * down + place] * strip
                            d += left[min(row + 3, last) * down + place] * strip
                            e += left[min(row + 4, last) * down + place] * strip
                            f += left[min(row + 5, last) * down + place] * strip
                        sums = (a, b, c, d, e, f)
                        for n in range(_TILE):
                            if row + n <= last:
                                place, strip = corner + (row + n) * width + column, sums[n]
                                if k != overwrites_at:
                                    strip += load_strip(out, place, wide)
                                store_strip(out, place, wide, strip)


def _matrix(x: Tensor) -> tuple[int, ...]:
    return x.data_ptr(), *x.stride()


def _transposed(x: Tensor) -> tuple[int, ...]:
    down, along = x.stride()
    return x.data_ptr(), along, down


def _work(rows: int) -> Work:
    return Work(rows, 56)  # about 340 rows to a chunk, each of which copies the matrices


def _run(work: Work, table: list[int]) -> None:
    _multiply(work, torch.frombuffer(array("q", table), dtype=torch.int64), len(table) // _WORDS)


class Project(torch.autograd.Function):
    """`x @ weight.T + bias` for each weight and bias in turn, as `[rows, heads, channels]` unless `heads` is None.

    All must be float32, and of sizes that fit each other and are not 0.
    """

    @staticmethod
    def forward(context: Any, heads: int | None, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        context.save_for_backward(x, *parameters[::2])
        rows, inputs = x.shape
        table: list[int] = []
        results = []
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            width = weight.shape[0]
            out = empty(x, rows, width) if heads is None else empty(x, rows, heads, width // heads)
            results.append(out)
            table += (*_matrix(x), *_transposed(weight), out.data_ptr(), _ROWS, inputs, width, False)
            if bias is not None:
                table += (*_ONES, bias.data_ptr(), 0, bias.stride(0), out.data_ptr(), _ROWS, 1, width, True)
        _run(_work(rows), table)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = context.saved_tensors
        _, for_x, *wanted = context.needs_input_grad
        if needs_plain_backward(*upstream):
            return None, *_plain_backward(x, weights, upstream, wanted)
        rows, inputs = x.shape
        work, grads = _work(rows), [grad.contiguous() for grad in upstream]
        copies = (work.chunks,) if work.chunks > 1 else ()
        grad_x = empty(x, rows, inputs) if for_x else None
        table: list[int] = []
        sums: list[Tensor | None] = []
        for number, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
            width, address = weight.shape[0], grad.data_ptr()
            grad_weight = empty(x, *copies, width, inputs) if wanted[2 * number] else None
            grad_bias = empty(x, *copies, width) if wanted[2 * number + 1] else None
            sums += (grad_weight, grad_bias)
            if grad_x is not None:
                table += (address, width, 1, *_matrix(weight), grad_x.data_ptr(), _ROWS, width, inputs, number > 0)
            if grad_weight is not None:
                table += (address, 1, width, *_matrix(x), grad_weight.data_ptr(), width, _ROWS, inputs, False)
            if grad_bias is not None:
                table += (*_ONES, address, width, 1, grad_bias.data_ptr(), 1, _ROWS, width, False)
        _run(work, table)
        return None, grad_x, *(each.sum(0) if copies and each is not None else each for each in sums)


def _plain_backward(
    x: Tensor, weights: list[Tensor], upstream: tuple[Tensor, ...], wanted: list[bool]
) -> list[Tensor | None]:
    grad_x, grads = torch.zeros_like(x), list[Tensor]()
    for weight, by_head in zip(weights, upstream, strict=True):
        grad = by_head.reshape(len(x), -1)
        grad_x = grad_x + grad @ weight
        grads += (grad.T @ x, grad.sum(0))
    return [grad_x, *(grad if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=True))]


project = _borrowed.bare_apply(Project)
