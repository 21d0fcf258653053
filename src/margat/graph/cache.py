"""Remembers the adjacency of an edge list for as long as the list lives and stays the same."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat import _borrowed
from margat._jit import jit
from margat.graph.adjacency import Adjacency, append_loops

_entries: dict[tuple[int, int, int, bool, bool], tuple[object, Adjacency, object]] = {}


def cached_adjacency(
    edges: Tensor, num_sources: int, num_targets: int, *, loops: bool, keep_given_loops: bool = False
) -> Adjacency:
    key = (id(edges), num_sources, num_targets, loops, keep_given_loops)
    stamp = (edges.shape, _contents(edges))
    entry = _entries.get(key)
    if entry is not None and entry[0] == stamp:
        return entry[1]
    with torch.inference_mode(False):  # a later call may need gradients
        if loops and keep_given_loops:
            listed = append_loops(edges, num_sources, num_targets)
            adjacency = Adjacency.from_edges(listed, num_sources, num_targets, loops=False)
        else:
            adjacency = Adjacency.from_edges(edges, num_sources, num_targets, loops=loops)
    forget = _entries.pop
    _entries[key] = (stamp, adjacency, weakref.ref(edges, lambda _: forget(key, None)))
    return adjacency


def _contents(edges: Tensor) -> object:
    """A value that changes when the list does."""
    if edges.is_cpu and edges.dtype in (torch.int64, torch.int32):
        # The version counter misses writes through NumPy or `.data`, so read the list itself.
        return _fingerprint(edges.numpy().ravel())
    # Reading would stall an accelerator. Inference tensors have no counter, and are never reused.
    return object() if edges.is_inference() or not _borrowed.HAS_VERSION_COUNTER else (edges.data_ptr(), edges._version)


@jit
def _fingerprint(indices: Any) -> Any:
    total = np.uint64(0)
    salt = np.uint64(0)
    for e in range(len(indices)):
        salt += np.uint64(0x9E3779B97F4A7C15)
        word = np.uint64(indices[e]) ^ salt
        low, high = word & np.uint64(0xFFFFFFFF), word >> np.uint64(32)
        word = (low * high) ^ word
        total += word ^ (word >> np.uint64(29))
    return total
