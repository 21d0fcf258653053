"""Tells when a tensor's memory can't be handed to a kernel."""

import torch
from torch.autograd import forward_ad


def needs_plain_operations() -> bool:
    """Whether `torch.func`, forward-mode AD, `torch.jit.trace` or an exporter is following the operations.

    None of them can see into a kernel. `torch.compile` is not among them: it calls custom operators.
    """
    return (
        torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
        or torch.compiler._is_exporting_flag  # `is_exporting()` is true under `torch.compile` too, in PyTorch 2.11
        or forward_ad._current_level >= 0
    )
