"""Numba compilation that is cached on disk wherever a folder is writable."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import types
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

from margat import _progress
from margat._threads import keep_to_cpu_limit

# For a small function that is given arrays in an inner loop. Counting references to them would treble the loop's time.
IN_LOOPS = {"forceinline": True, "_nrt": False}
_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError)
_with_kernels: set[str] = set()  # modules

keep_to_cpu_limit()  # here, since all that computes imports this module, and `margat --help` doesn't


class _OptionalCache(FunctionCache):
    """Numba's own ends the program if its disk is full or read-only, or a file of it was cut off."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _CACHE_FAULTS:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_FAULTS):
            super().save_overload(signature, compiled)


def with_cache(compilable: Any, function: Callable[..., Any]) -> Any:
    """In place of Numba's `cache=True`, which has no way to choose the class."""
    with suppress(RuntimeError):  # no folder is writable
        compilable._cache = _OptionalCache(function)
    return compilable


class _Callee(CPUDispatcher):
    """A kernel as other kernels call it."""

    def get_call_template(self, arguments: Any, named: Any) -> Any:
        """Numba would compile it again for each constant, and for each width of integer, that it is given."""
        plain = map(types.unliteral, arguments)
        return super().get_call_template(tuple(types.int64 if each == types.int32 else each for each in plain), named)


class _Kernel(CPUDispatcher):
    """Other kernels call a twin that has no entry from Python, which can take longer to compile than the rest."""

    @cached_property
    def _twin(self) -> _Callee:
        return _Callee(self.py_func, targetoptions={**self.targetoptions, "no_cpython_wrapper": True})

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._twin)


class Announcer(event.Listener):
    """Explains the pause when the cache on disk lacks a kernel: in words the first time, and in the progress line."""

    spoke = False

    def __init__(self, *, of_any: bool) -> None:
        self.of_any = of_any  # or else only of the functions that `jit` made

    def on_start(self, event: Any) -> None:
        if not (self.of_any or isinstance(event.data["dispatcher"], _Kernel)):
            return
        _progress.compiler.begin(id(event.data))
        if not Announcer.spoke:
            Announcer.spoke = True
            _progress.erase()
            print("margat: compiling kernels for this CPU. They are kept, so only this run waits.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        _progress.compiler.end(id(event.data))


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
    """Compile on first call. The result releases the GIL and, unless told otherwise, is serial.

    Write plain loops. To assign one array to a slice of another takes five seconds to compile, and most of NumPy's
    functions take up to one, so call those outside. `benchmarks/first_run.py` lists what a job compiles.
    """
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    _with_kernels.add(function.__module__)
    function.__qualname__ += f"_{_checksum(function.__module__):x}"  # which names its files in the cache
    return with_cache(_Kernel(function, targetoptions=options), function)
