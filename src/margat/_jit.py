"""Numba compilation that is cached on disk wherever a folder is writable."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call. The result releases the GIL and, unless told otherwise, is serial."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no writable home
        return numba.njit(**options)(function)
