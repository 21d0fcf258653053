"""Chooses the kernels for a device."""

import os
from importlib import import_module
from types import ModuleType

from torch import Tensor

from margat.errors import MargatError, choices
from margat.kernels import cpu

NAMES = ("reference", "numba", "triton")
MAX_WIDTH = 4096  # heads × channels; a fused kernel holds one such row at a time


def backend_name(x: Tensor) -> str:
    """`MARGAT_BACKEND` if it is set, else the fastest backend that works on `x`'s device."""
    name = os.environ.get("MARGAT_BACKEND")
    if not name:
        if x.is_cuda:
            return "triton" if import_module("margat.kernels.selfcheck").triton_works(x.device) else "reference"
        return "numba" if x.is_cpu else "reference"
    if name not in NAMES:
        raise MargatError(f"MARGAT_BACKEND is {name!r}. {choices(name, NAMES)}")
    if name == "numba" and not x.is_cpu:
        raise MargatError(f"MARGAT_BACKEND=numba runs on the CPU only, not on {x.device}. Unset it.")
    if name == "triton" and not x.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise MargatError("MARGAT_BACKEND=triton needs a CUDA device, or TRITON_INTERPRET=1. Unset it.")
    return name


def fused_backend(x: Tensor) -> ModuleType | None:
    """The backend's module, or None for the reference."""
    name = backend_name(x)
    if name != "triton":
        return cpu if name == "numba" else None
    try:
        return import_module("margat.kernels.gpu")
    except ImportError as error:
        raise MargatError("MARGAT_BACKEND=triton needs Triton: pip install triton.") from error
