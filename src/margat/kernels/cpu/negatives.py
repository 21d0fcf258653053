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
_NO_GROUPS = np.empty(0, np.int64)


@jit
def _column_sums(sources: Any, weights: Any, count: int) -> Any:
    sums = np.zeros(count, np.float64)
    for e in range(len(sources)):
        weight = 0.0
        for head in range(weights.shape[1]):
            weight += weights[e, head]
        sums[sources[e]] += weight
    return sums


def column_sums(adjacency: Adjacency, weights: Tensor) -> Tensor:
    return torch.from_numpy(_column_sums(adjacency.sources.numpy(), weights.numpy(), adjacency.num_sources))


@jit
def _alias_tables(importance: Any, groups: Any) -> Any:
    """Group `g` has the slots from `starts[g]` to `starts[g + 1]`, and `members` gives each slot's node.

    Slot `s` yields itself with probability `keep[s]`, and `alias[s]` otherwise. With no `groups`, all
    nodes are in one.
    """
    count, last_group = len(importance), 0
    for group in groups:
        last_group = max(last_group, group)
    cursor = np.zeros(last_group + 3, np.int64)
    for node in range(count):
        cursor[(groups[node] if len(groups) else 0) + 2] += 1
    for group in range(last_group + 1):
        cursor[group + 2] += cursor[group + 1]
    members, weights = np.empty(count, np.int32), np.empty(count, np.float64)
    for node in range(count):
        after = (groups[node] if len(groups) else 0) + 1
        members[cursor[after]], weights[cursor[after]] = node, importance[node]
        cursor[after] += 1
    starts = cursor[:-1]

    keep, alias = np.empty(count, np.float32), np.empty(count, np.int32)
    for slot in range(count):
        keep[slot], alias[slot] = 1, slot
    pending = np.empty(len(weights), np.int32)
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        mass = 0.0
        for slot in range(first, last):
            mass += weights[slot]
        if not mass > 0:
            continue
        small, large = first, last  # two stacks, from either end
        for slot in range(first, last):
            keep[slot] = weights[slot] * (last - first) / mass
            pending[small] = pending[large - 1] = slot
            short = keep[slot] < 1
            small, large = small + short, large - (not short)
        while small > first and large < last:
            short, donor = pending[small - 1], pending[large]
            alias[short] = donor
            keep[donor] -= np.float32(1) - keep[short]
            if keep[donor] < 1:
                pending[small - 1] = donor
                large += 1
            else:
                small -= 1
    return starts, members, keep, alias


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
    members: Any,
    keep: Any,
    alias: Any,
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
                other = np.int64(alias[slot])
                slot = slot if np.float32(bits & np.uint64(0xFFFFFF)) < keep[slot] * np.float32(1 << 24) else other
                if members is not None:
                    slot = members[slot]
                candidate = slot
                if ids is not None:
                    candidate = ids[slot]
                if candidate != node and not contains(neighbours, pointer[node], pointer[node + 1], candidate):
                    drawn[place], found[place] = slot, 1
                    break


def draw_negatives(
    importance: Tensor, targets: int, count: int, neighbours: Adjacency, ids: Tensor | None, groups: Tensor | None
) -> tuple[Tensor, Tensor]:
    tables = _alias_tables(
        importance.double().numpy(), _NO_GROUPS if groups is None else groups.long().contiguous().numpy()
    )
    starts, members, keep, alias = map(torch.from_numpy, tables)
    drawn = torch.empty(targets * count, dtype=torch.int32)
    found = torch.empty(targets * count, dtype=torch.uint8)
    seed = int(torch.randint(2**62, ()))
    sampling = ids, groups, starts, None if groups is None else members, keep, alias, int(count), seed
    _draw(Work(targets, 16 * count), neighbours.pointer, neighbours.sources, *sampling, drawn, found)
    return drawn, found
