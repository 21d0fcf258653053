"""Compiles a kernel for its arguments' shapes, and runs it on PyTorch's number of threads.

A kernel is a serial function of `(chunk, start, stop, ...)` that handles rows `start` to `stop`.
One parallel loop, compiled once, runs them all. Chunks depend on the input alone, so the number of
threads changes no bit of a result.
"""

import hashlib
import inspect
import os
import struct
import threading
from array import array
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba import types
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import register_jitable
from torch import Tensor

from margat._jit import Announcer, jit, with_cache
from margat.graph.adjacency import Adjacency
from margat.kernels import dropout
from margat.kernels.cpu import search, vector
from margat.kernels.cpu.vector import ARITY, Real, VectorArray, call, numbers_at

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
_NO_WORDS = array("q", [0] * ARITY)
_LINE = 64  # bytes of a cache line

# For a kernel's helpers, which must be in the kernel's own file: Numba's cache watches only that.
inlined = register_jitable(forceinline=True, error_model="numpy")
_called_here = register_jitable(error_model="numpy")  # with no entry from Python, which is slow to compile

# Numba's workqueue layer aborts when entered twice, so a second caller runs serially instead.
_pool = threading.Lock()
_local = threading.local()

if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's pool threads: leave the lock taken there for good.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Work:
    """Rows to process, in chunks of about equal numbers of edges."""

    def __init__(self, rows: int, width: int, pointer: Tensor | None = None, edges: int = 0) -> None:
        self.rows = rows
        self.pointer = pointer
        chunks = (edges + _ROW_COST * rows) * (width + 8) // _CHUNK_COST
        self.chunks = 1 if chunks < 2 else min(_MAX_CHUNKS, chunks + chunks % 2)

    @classmethod
    def over(cls, adjacency: Adjacency, width: int) -> "Work":
        return cls(adjacency.num_targets, width, adjacency.pointer, adjacency.num_edges)


class Rows(NamedTuple):
    """A contiguous tensor of any shape, to be seen as `[rows, heads, channels]`. This costs less than a view."""

    tensor: Tensor
    heads: int
    channels: int


class Total(NamedTuple):
    """A sum over all rows, such as a parameter's gradient.

    Each chunk gets a zeroed copy of `tensor` to add to, as `[rows, heads, channels]`, with the chunks'
    copies end to end. Their sum then replaces the tensor's contents, or with `keep` is added to them.
    """

    tensor: Tensor
    heads: int
    channels: int
    keep: bool = False


_NOT_TENSORS = {int, float, Rows, Total}


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        names = list(inspect.signature(function).parameters)[3:]
        assert len(names) <= ARITY
        self._places = {name: place for place, name in enumerate(names)}
        self._addresses: dict[tuple[Any, ...], int] = {}
        self._compiled: list[Any] = []  # keeps the code behind the addresses alive

    def _specialise(self, key: tuple[Any, ...]) -> int:
        self._compiled.append(compiled := _compile(self._function, list(map(_type, key))))
        self._addresses[key] = compiled.address
        return compiled.address

    def __call__(self, work: Work, *args: Any, **named: Any) -> None:
        """Takes tensors, `Rows`, `Total`, Python's ints and floats, and None, which is the default.

        A tensor's rows must each be contiguous.
        """
        # On a small graph this loop is a fair part of a layer's time, hence the bare type tests.
        places = self._places
        kinds: list[Any] = [None] * len(places)
        words, room = _NO_WORDS[:], 0
        named.update(zip(places, args, strict=False))
        for name, arg in named.items():
            if arg is None:
                continue
            place = places[name]
            kind: Any = type(arg)
            if kind not in _NOT_TENSORS:
                words[place], kind = arg.data_ptr(), arg.dtype
                if arg.ndim > 1:
                    shape = arg.shape
                    kind = (kind, shape[1], shape[2] if arg.ndim == 3 else 1, arg.stride()[0])
            elif kind is int:
                words[place] = arg
            elif kind is float:
                words[place] = _WORD.unpack(_DOUBLE.pack(arg))[0]
            else:
                tensor, heads, channels = arg[:3]
                if kind is Total:
                    words.fromlist([place, tensor.data_ptr(), tensor.numel(), tensor.itemsize, arg.keep])
                    room += work.chunks * tensor.nbytes + _LINE
                words[place], kind = tensor.data_ptr(), (tensor.dtype, heads, channels, heads * channels)
            kinds[place] = kind
        key = tuple(kinds)
        address = self._addresses.get(key) or self._specialise(key)
        pointer = 0 if work.pointer is None else work.pointer.data_ptr()
        count = len(words)
        if room:
            words.frombytes(bytes(room + -room % 8))
        job = (address, words.buffer_info()[0], count, pointer, work.rows, work.chunks)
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
        dtype, *sizes = entry
        return VectorArray(8 * dtype.itemsize, *sizes)
    return types.none if entry is None else Real() if entry is float else types.int64


@cache
def _helpers() -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in (vector, search, dropout))


def _compile(function: Any, arguments: list[Any]) -> Any:
    # A name per specialisation gives each its own cache file, which processes can't mix up by
    # writing at once. The helpers' source is in it because Numba watches only the kernel's file.
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    digest = hashlib.sha256(repr(arguments).encode() + _helpers()).hexdigest()[:16]
    copy.__qualname__ = f"{function.__name__}_{digest}"
    signature = (types.int64, types.int64, types.int64, *arguments), types.void

    compiled = with_cache(CFunc(copy, signature, locals={}, options={"error_model": "numpy"}), copy)
    with event.install_listener("numba:run_pass", Announcer(of_any=True)):
        compiled.compile()
    return compiled


def _follow_torch() -> None:
    wanted = torch.get_num_threads()
    if getattr(_local, "threads", None) != wanted:
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(wanted)  # starting Numba's OpenMP layer resets it
        _local.threads = wanted


@_called_here
def _run(address: int, words: int, pointer: int, rows: int, chunk: int, chunks: int) -> None:
    start = stop = 0
    for side in range(2):
        low = rows * (chunk + side) // chunks
        if pointer:
            starts = numbers_at(pointer, np.int64)
            goal = (starts[rows] + _ROW_COST * rows) * (chunk + side) // chunks
            low, high = 0, rows
            while low < high:
                middle = (low + high) // 2
                if starts[middle] + _ROW_COST * middle < goal:
                    low = middle + 1
                else:
                    high = middle
        start, stop = stop, low
    call(address, numbers_at(words, np.int64), chunk, start, stop)


@_called_here
def _point_to_copies(address: int, count: int, chunks: int) -> None:
    """After the kernel's own words come five for each `Total`: its place, address, length, item size and `keep`.

    After all `count` words come zeros, for the chunks' copies.
    """
    words, free = numbers_at(address, np.int64), address + 8 * count
    for at in range(ARITY, count, 5):
        free += -free % _LINE
        words[words[at]] = free
        free += chunks * words[at + 2] * words[at + 3]


@_called_here
def _add_up(total: Any, copies: Any, length: int, keep: int, chunks: int) -> None:
    for chunk in range(chunks):
        for n in range(length):
            total[n] = total[n] + copies[chunk * length + n] if keep or chunk else copies[n]


@_called_here
def _add_up_copies(address: int, count: int, chunks: int) -> None:
    words = numbers_at(address, np.int64)
    for at in range(ARITY, count, 5):
        copies, total, length, keep = words[words[at]], words[at + 1], words[at + 2], words[at + 4]
        if words[at + 3] == 4:
            _add_up(numbers_at(total, np.float32), numbers_at(copies, np.float32), length, keep, chunks)
        else:
            _add_up(numbers_at(total, np.float64), numbers_at(copies, np.float64), length, keep, chunks)


@jit
def _serial(address: int, words: int, count: int, pointer: int, rows: int, chunks: int) -> None:
    _point_to_copies(words, count, chunks)
    for chunk in range(chunks):
        _run(address, words, pointer, rows, chunk, chunks)
    _add_up_copies(words, count, chunks)


def _spread(address: int, words: int, count: int, pointer: int, rows: int, chunks: int) -> None:
    _point_to_copies(words, count, chunks)
    for chunk in numba.prange(chunks):
        _run(address, words, pointer, rows, np.int64(chunk), chunks)
    _add_up_copies(words, count, chunks)


_parallel = jit(_spread, parallel=True)
