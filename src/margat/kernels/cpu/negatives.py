"""Draws negatives on the CPU: an alias table per graph, and rejection of neighbours."""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from margat._jit import jit
from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.search import contains

_TRIES = 32
_CERTAIN = 1 << 24
_NO_GROUPS = np.empty(0, np.int64)


@jit
def _add_to_columns(sources: Any, weights: Any, sums: Any) -> None:
    for e in range(len(sources)):
        weight = 0.0
        for head in range(weights.shape[1]):
            weight += weights[e, head]
        sums[sources[e]] += weight


def column_sums(adjacency: Adjacency, weights: Tensor) -> Tensor:
    sums = np.zeros(adjacency.num_sources)
    _add_to_columns(adjacency.sources.numpy(), weights.numpy(), sums)
    return torch.from_numpy(sums)


@jit
def _alias_tables(importance: Any, groups: Any) -> Any:
    """Group `g` has the slots from `starts[g]` to `starts[g + 1]`. With no `groups`, all nodes are in one.

    A slot is three numbers: a node, its alias, and the chance in `_CERTAIN` that the slot yields the former.
    """
    count, last_group = len(importance), 0
    for node in range(len(groups)):
        last_group = max(last_group, groups[node])
    starts, slots = np.empty(last_group + 3, np.int64), np.empty(3 * count, np.int32)
    for group in range(len(starts)):
        starts[group] = 0
    for node in range(count):
        starts[(groups[node] if len(groups) else 0) + 2] += 1
    for group in range(last_group + 1):
        starts[group + 2] += starts[group + 1]
    for node in range(count):
        after = (groups[node] if len(groups) else 0) + 1
        slot = starts[after]
        slots[3 * slot], slots[3 * slot + 1], slots[3 * slot + 2] = node, node, _CERTAIN
        starts[after] += 1

    shares, pending = np.empty(count, np.int64), np.empty(count, np.int32)
    for group in range(last_group + 1):
        first, last = starts[group], starts[group + 1]
        mass = 0.0
        for slot in range(first, last):
            mass += importance[slots[3 * slot]]
        if not 0 < mass < np.inf:
            continue
        small, large = first, last  # two stacks, from either end
        for slot in range(first, last):
            shares[slot] = importance[slots[3 * slot]] * (_CERTAIN * (last - first) / mass) + 0.5
            pending[small] = pending[large - 1] = slot
            is_short = shares[slot] < _CERTAIN
            small, large = small + is_short, large - (not is_short)
        while small > first and large < last:
            short, donor = pending[small - 1], pending[large]
            slots[3 * short + 1], slots[3 * short + 2] = slots[3 * donor], shares[short]
            shares[donor] -= _CERTAIN - shares[short]
            is_short = shares[donor] < _CERTAIN
            pending[small - 1] = donor  # which stays on this stack only if it is now short itself
            small, large = small - (not is_short), large + is_short
    return starts, slots


@register_jitable
def _mix(state: Any) -> Any:
    """The SplitMix64 finaliser."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@Kernel
def _draw(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    neighbours: Any,
    ids: Any,
    groups: Any,
    starts: Any,
    slots: Any,
    count: int,
    seed: int,
    drawn: Any,
    found: Any,
) -> None:
    for i in range(start, stop):
        node, group = i, 0
        if ids is not None:
            node = ids[i]
        if groups is not None:
            group = groups[i]
        first, size = starts[group], np.uint64(starts[group + 1] - starts[group])
        state = _mix(np.uint64(seed) + np.uint64(i))
        for place in range(i * count, (i + 1) * count):
            drawn[place], found[place] = i, 0
            for _ in range(_TRIES):
                state += np.uint64(0x9E3779B97F4A7C15)
                bits = _mix(state)
                slot = first + np.int64(((bits >> np.uint64(32)) * size) >> np.uint64(32))
                is_alias = np.int64(bits & np.uint64(_CERTAIN - 1)) >= slots[3 * slot + 2]
                candidate = source = slots[3 * slot + is_alias]
                if ids is not None:
                    candidate = ids[source]
                if candidate != node and not contains(neighbours, pointer[node], pointer[node + 1], candidate):
                    drawn[place], found[place] = source, 1
                    break


def draw_negatives(
    importance: Tensor, targets: int, count: int, neighbours: Adjacency, ids: Tensor | None, groups: Tensor | None
) -> tuple[Tensor, Tensor]:
    groups = None if groups is None else groups.long().contiguous()
    tables = _alias_tables(importance.double().numpy(), _NO_GROUPS if groups is None else groups.numpy())
    drawn, found = (
        torch.from_numpy(np.empty(targets * count, np.int32)),
        torch.from_numpy(np.empty(targets * count, np.uint8)),
    )
    seed = int(torch.randint(2**62, ()))
    sampling = ids, groups, *map(torch.from_numpy, tables), int(count), seed
    _draw(Work(targets, 16 * count), neighbours.pointer, neighbours.sources, *sampling, drawn, found)
    return drawn, found
