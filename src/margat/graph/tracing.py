"""Tells when a tensor's memory can't be handed to a kernel."""

import torch
from torch import Tensor

from margat import _borrowed


def needs_plain_operations() -> bool:
    """Whether `torch.func`, forward-mode AD, `torch.jit.trace` or an exporter is following the operations.

    None of them can see into a kernel. `torch.compile` is not among them: it calls custom operators.
    """
    return (
        _borrowed.transforms_are_active()
        or torch.jit.is_tracing()
        or _borrowed.is_exporting()
        or _borrowed.in_dual_level()
    )


def needs_plain_backward(*grads: Tensor) -> bool:
    """Whether a gradient is itself being differentiated, or is one of a vectorised Jacobian's."""
    return torch.is_grad_enabled() or needs_plain_operations() or any(map(_borrowed.is_batched, grads))
