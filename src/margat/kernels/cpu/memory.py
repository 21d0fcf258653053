"""Memory for the kernels' results.

A large block from the system costs a page fault at each first touch, which can take longer than the
kernel that fills it. So large blocks come from NumPy, which asks Linux for huge pages, and freed ones
are kept for the next step.
"""

import math
import weakref

import numpy as np
import torch
from torch import Tensor

_LARGE = 1 << 20  # bytes
_MOST_IDLE = 1 << 28
_HUGE_PAGE = 1 << 21
_FLOAT32 = torch.empty(0, dtype=torch.float32, device="cpu")

# By id, oldest first. Blocks come back on any thread, so each use is a single operation on the dictionary.
_idle: dict[int, np.ndarray] = {}


def _take(size: int) -> np.ndarray:
    for key, block in reversed(_idle.copy().items()):
        if size <= block.size <= 1.25 * size and _idle.pop(key, None) is block:
            return block
    raw = np.empty(size + _HUGE_PAGE, np.uint8)
    start = -raw.ctypes.data % _HUGE_PAGE
    return raw[start : start + size]


def _give_back(block: np.ndarray) -> None:
    if block.size > _MOST_IDLE:
        return
    _idle[id(block)] = block
    kept = 0
    for key, each in reversed(_idle.copy().items()):
        kept += each.size
        if kept > _MOST_IDLE:
            _idle.pop(key, None)


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor of `like`'s floating-point type, or of float32 if that is narrower."""
    dtype = like.dtype
    if dtype is not torch.float32 and dtype is not torch.float64:
        return empty(_FLOAT32, *shape)
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE:
        return like.new_empty(*shape) if shape else like.new_empty(())
    block = _take(size)
    array = block[:size].view(np.float32 if dtype == torch.float32 else np.float64).reshape(shape)
    weakref.finalize(array, _give_back, block)  # the tensor's storage holds `array` until its last view is gone
    return torch.from_numpy(array)
