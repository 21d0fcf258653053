"""The private names of PyTorch that margat uses, each with a slower public way round, which takes over if it moves."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

MISSING: list[str] = []  # which a test expects to be empty


def _has(name: str) -> bool:
    try:
        attrgetter(name)(torch)
    except AttributeError:
        MISSING.append(name)
    return name not in MISSING


def _borrowed(name: str, public: Callable[..., Any]) -> Callable[..., Any]:
    return attrgetter(name)(torch) if _has(name) else public


def _fails(action: Callable[[], object]) -> bool:
    try:
        action()
    except RuntimeError:
        return True
    return False


class _Probe(torch.autograd.Function):
    """`torch.func` refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.clone()


def probe_transforms() -> bool:
    return _fails(lambda: _Probe.apply(torch.zeros(())))


def probe_dual_level() -> bool:
    return not _fails(lambda: forward_ad.make_dual(torch.zeros(()), torch.zeros(())))


def probe_forward_mode() -> bool:
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(torch.zeros(()), torch.ones(())) * 2).tangent is not None


def probe_batched(x: Tensor) -> bool:
    return _fails(x.data_ptr)


def probe_bfloat16() -> bool:
    """It misses the few processors that have it without AVX-512."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def lerp_in_turn(starts: list[Tensor], ends: list[Tensor], weight: float) -> None:
    for start, end in zip(starts, ends, strict=True):
        start.lerp_(end, weight)


transforms_are_active = _borrowed("_C._are_functorch_transforms_active", probe_transforms)
forward_mode_is_enabled = _borrowed("_C._is_fwd_grad_enabled", probe_forward_mode)
is_batched = _borrowed("_C._functorch.is_legacy_batchedtensor", probe_batched)
lerp_all = _borrowed("_foreach_lerp_", lerp_in_turn)
never_compiled = _borrowed("_disable_dynamo", torch.compiler.disable)  # the public one imports the whole compiler
cpu_has_bfloat16 = _borrowed("ops.mkldnn._is_mkldnn_bf16_supported", probe_bfloat16)
HAS_ONEDNN_PRODUCT, HAS_VERSION_COUNTER = _has("ops.mkldnn._linear_pointwise"), _has("Tensor._version")
_HAS_EXPORT_FLAG, _HAS_LEVEL = _has("compiler._is_exporting_flag"), _has("autograd.forward_ad._current_level")


def is_exporting() -> bool:
    """The public function is true under `torch.compile` too, in PyTorch 2.11."""
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


def in_dual_level() -> bool:
    return forward_ad._current_level >= 0 if _HAS_LEVEL else probe_dual_level()


def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply` without its Python wrapper, which serves only `torch.func`."""
    return super(torch.autograd.Function, function).apply if _has("_C._FunctionBase.apply") else function.apply  # type: ignore[attr-defined]
