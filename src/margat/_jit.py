"""Numba compilation that is cached on disk wherever a folder is writable."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import event

# For a small function that is given arrays in an inner loop. Counting references to them would treble the loop's time.
IN_LOOPS = {"forceinline": True, "_nrt": False}
_with_kernels: set[str] = set()  # modules


class Announcer(event.Listener):
    """Explains the pause, the first time that the cache on disk lacks a kernel."""

    spoke = False

    def __init__(self, *, of_any: bool) -> None:
        self.of_any = of_any  # or else only of the functions that `jit` made

    def on_start(self, event: Any) -> None:
        if not Announcer.spoke and (self.of_any or event.data["dispatcher"].py_func.__module__ in _with_kernels):
            Announcer.spoke = True
            print("margat: compiling kernels for this CPU. They are kept, so only this run waits.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", Announcer(of_any=False))


@cache
def _checksum(name: str) -> int:
    """Of a module, and of those whose kernels it can call. Numba's cache watches only a kernel's own file."""
    module = sys.modules[name]
    homes = {
        each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", "")
        for each in vars(module).values()
    }
    others = sum(_checksum(home) for home in homes & _with_kernels - {name})
    return zlib.crc32(Path(module.__file__ or "").read_bytes(), others % 2**32)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call. The result releases the GIL and, unless told otherwise, is serial."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    _with_kernels.add(function.__module__)
    function.__qualname__ += f"_{_checksum(function.__module__):x}"  # which names its files in the cache
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no writable home
        return numba.njit(**options)(function)
