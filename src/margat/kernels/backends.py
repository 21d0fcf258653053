"""Chooses the kernels for a device."""

import os
from types import ModuleType

import torch
from torch import Tensor

from margat.errors import MargatError, choices
from margat.graph.tracing import needs_plain_operations
from margat.kernels import cpu, selfcheck

NAMES = ("reference", "numba", "triton")
MAX_WIDTH = 4096  # heads × channels; a fused kernel holds one such row at a time


def _requested() -> str | None:
    if needs_plain_operations():
        return "reference"
    name = os.environ.get("MARGAT_BACKEND")
    if name and name not in NAMES:
        raise MargatError(f"MARGAT_BACKEND is {name!r}. {choices(name, NAMES)}")
    return name


def gpu_backend_name(device: torch.device) -> str:
    return "triton" if selfcheck.triton_works(device) else "reference"


# Dynamo runs the check and keeps its answer. `torch.compiler.assume_constant_result` sets this same
# flag, but takes seconds to import the compiler.
gpu_backend_name._dynamo_marked_constant = True  # type: ignore[attr-defined]


def backend_name(x: Tensor) -> str:
    """`MARGAT_BACKEND` if it is set, else the fastest backend that works on `x`'s device."""
    name = _requested()
    if not name:
        if x.is_cpu:
            return "numba"
        return gpu_backend_name(x.device) if x.is_cuda else "reference"
    if name == "numba" and not x.is_cpu:
        raise MargatError(f"MARGAT_BACKEND=numba runs on the CPU only, not on {x.device}. Unset it.")
    if name == "triton" and not x.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise MargatError("MARGAT_BACKEND=triton needs a CUDA device, or TRITON_INTERPRET=1. Unset it.")
    return name


def numba_serves(x: Tensor) -> bool:
    """For work that the host also does on behalf of a GPU."""
    return x.is_cpu and _requested() != "reference"


def load_backend(name: str) -> ModuleType:
    """The module with a fused backend's `forward`, `backward` and `aggregate`."""
    if name == "numba":
        return cpu
    try:
        from margat.kernels import gpu
    except ImportError as error:
        raise MargatError("MARGAT_BACKEND=triton needs Triton: pip install triton.") from error
    return gpu
