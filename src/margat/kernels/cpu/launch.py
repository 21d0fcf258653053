"""Compiles a kernel for its arguments' shapes, and runs it on PyTorch's number of threads.

A kernel is a serial function of `(chunk, start, stop, ...)` that handles rows `start` to `stop`.
One parallel loop, compiled once, runs them all. Chunks depend on the input alone, so the number of
threads changes no bit of a result.
"""

import hashlib
import inspect
import os
import struct
import sys
import threading
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from numba.core import event
from numba.extending import register_jitable
from torch import Tensor

from margat._jit import jit
from margat.graph import Adjacency
from margat.kernels import dropout
from margat.kernels.cpu import search, vector
from margat.kernels.cpu.vector import ARITY, Real, VectorArray, call, word_at

_MAX_CHUNKS = 192
_CHUNK_COST = 1 << 16  # in floats touched
_ROW_COST = 3  # in edges
_SCALARS: dict[torch.dtype, Any] = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.int32: types.int32,
    torch.int64: types.int64,
    torch.uint8: types.uint8,
    torch.bool: types.uint8,
}
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")
_NO_WORDS = [0] * ARITY
_WORDS = struct.Struct(f"{ARITY}q")

# For a kernel's helpers, which must be in the kernel's own file: Numba's cache watches only that.
inlined = register_jitable(forceinline=True, error_model="numpy")

# Numba's workqueue layer aborts when entered twice, so a second caller runs serially instead.
_pool = threading.Lock()
_local = threading.local()

if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's pool threads: leave the lock taken there for good.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Work:
    """VectorArray to process, in chunks of about equal numbers of edges."""

    def __init__(self, rows: int, width: int, pointer: Tensor | None = None, edges: int = 0) -> None:
        self.rows = rows
        self.pointer = pointer
        chunks = (edges + _ROW_COST * rows) * (width + 8) // _CHUNK_COST
        self.chunks = 1 if chunks < 2 else min(_MAX_CHUNKS, chunks + chunks % 2)

    @classmethod
    def over(cls, adjacency: Adjacency, width: int) -> "Work":
        return cls(adjacency.num_targets, width, adjacency.pointer, adjacency.num_edges)


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        names = list(inspect.signature(function).parameters)[3:]
        self._places = {name: place for place, name in enumerate(names)}
        self._addresses: dict[tuple[Any, ...], int] = {}
        self._compiled: list[Any] = []  # keeps the code behind the addresses alive

    def _specialise(self, key: tuple[Any, ...]) -> int:
        self._compiled.append(compiled := _compile(self._function, list(map(_type, key))))
        self._addresses[key] = compiled.address
        return compiled.address

    def __call__(self, work: Work, *args: Any, **named: Any) -> None:
        """Takes tensors, Python's ints and floats, and None, which is the default.

        A tensor's rows must each be contiguous.
        """
        # On a small graph this loop is a fair part of a layer's time, hence the bare type tests.
        kinds: list[Any] = [None] * len(self._places)
        words = _NO_WORDS.copy()
        for place, arg in chain(
            enumerate(args), zip(map(self._places.__getitem__, named), named.values(), strict=True)
        ):
            if arg is None:
                continue
            kind: Any = type(arg)
            if kind is int:
                words[place] = arg
            elif kind is float:
                words[place] = _WORD.unpack(_DOUBLE.pack(arg))[0]
            else:
                words[place], shape = arg.data_ptr(), arg.shape
                kind = arg.dtype if len(shape) == 1 else (arg.dtype, len(shape), shape[1], shape[-1], arg.stride()[0])
            kinds[place] = kind
        key = tuple(kinds)
        address = self._addresses.get(key) or self._specialise(key)
        pointer = 0 if work.pointer is None else work.pointer.data_ptr()
        job = (address, np.frombuffer(_WORDS.pack(*words), np.int64), pointer, work.rows, work.chunks)
        if work.chunks > 1 and torch.get_num_threads() > 1 and _pool.acquire(blocking=False):
            try:
                _follow_torch()
                _parallel(*job)
            finally:
                _pool.release()
        else:
            _serial(*job)


def _type(entry: Any) -> Any:
    if isinstance(entry, torch.dtype):
        return types.CPointer(_SCALARS[entry])
    if isinstance(entry, tuple):
        dtype, dimensions, heads, channels, stride = entry
        return VectorArray(_SCALARS[dtype].bitwidth, heads, channels if dimensions == 3 else 1, stride)
    return types.none if entry is None else Real() if entry is float else types.int64


class _Announcer(event.Listener):
    """Explains the pause, the first time that the cache on disk lacks a kernel."""

    spoke = False

    def on_start(self, event: Any) -> None:
        if not self.spoke:
            self.spoke = True
            print("margat: compiling kernels for this CPU and layer shape (once).", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


_announcer = _Announcer()


@cache
def _helpers() -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in (vector, search, dropout))


def _compile(function: Any, arguments: list[Any]) -> Any:
    # A name per specialisation gives each its own cache file, which processes can't mix up by
    # writing at once. The helpers' source is in it because Numba watches only the kernel's file.
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    digest = hashlib.sha256(repr(arguments).encode() + _helpers()).hexdigest()[:16]
    copy.__qualname__ = f"{function.__name__}_{digest}"
    signature = types.void(types.int64, types.int64, types.int64, *arguments)

    with event.install_listener("numba:run_pass", _announcer):
        try:
            return numba.cfunc(signature, cache=True, error_model="numpy")(copy)
        except (RuntimeError, OSError):  # nowhere to cache it
            return numba.cfunc(signature, error_model="numpy")(copy)


def _follow_torch() -> None:
    wanted = torch.get_num_threads()
    if getattr(_local, "threads", None) != wanted:
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(wanted)  # starting Numba's OpenMP layer resets it
        _local.threads = wanted


@jit
def _boundary(pointer: int, rows: int, chunk: int, chunks: int) -> int:
    if pointer == 0:
        return rows * chunk // chunks
    goal = (word_at(pointer, rows) + _ROW_COST * rows) * chunk // chunks
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if word_at(pointer, middle) + _ROW_COST * middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


@jit
def _run(address: int, words: Any, pointer: int, rows: int, chunk: int, chunks: int) -> None:
    start, stop = _boundary(pointer, rows, chunk, chunks), _boundary(pointer, rows, chunk + 1, chunks)
    call(address, words, chunk, start, stop)


@jit
def _serial(address: int, words: Any, pointer: int, rows: int, chunks: int) -> None:
    for chunk in range(chunks):
        _run(address, words, pointer, rows, chunk, chunks)


def _spread(address: int, words: Any, pointer: int, rows: int, chunks: int) -> None:
    for chunk in numba.prange(chunks):
        _run(address, words, pointer, rows, np.int64(chunk), chunks)


_parallel = jit(_spread, parallel=True)


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor of `like`'s type.

    Large ones come from NumPy, which asks Linux for huge pages: far fewer page faults and TLB misses.
    """
    size = like.element_size()
    for length in shape:
        size *= length
    if size < 1 << 22:
        return like.new_empty(shape)
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    kind = np.float32 if like.dtype == torch.float32 else np.float64
    return torch.from_numpy(raw[start : start + size].view(kind).reshape(shape))
