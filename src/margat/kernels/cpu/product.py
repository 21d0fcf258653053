"""The dense product of a layer that is too wide for `projection`. Once attention is fused, it is much of the time."""

import platform
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from margat import _borrowed
from margat.kernels.cpu.memory import empty


@cache
def prefers_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, and oneDNN doesn't."""
    vendor = platform.processor()
    with suppress(OSError), open("/proc/cpuinfo") as info:
        vendor = info.read(200)
    return (
        "AuthenticAMD" in vendor
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and _borrowed.HAS_ONEDNN_PRODUCT
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if torch.is_grad_enabled():  # a gradient that is itself being differentiated
        return functional.linear(x, weight, bias)
    if prefers_onednn() and x.dtype == torch.float32 and min(weight.shape) >= 16:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    out = empty(x, x.shape[0], weight.shape[0])
    return torch.mm(x, weight.T, out=out) if bias is None else torch.addmm(bias, x, weight.T, out=out)


class Linear(torch.autograd.Function):
    """`functional.linear` for many rows, with its large results on huge pages."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            _product(grad, weight.T, None) if for_x else None,
            _product(grad.T, x.T, None) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )
