"""Samples the neighbourhoods of a batch of nodes. It is serial, so a forked worker can run it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from margat._jit import jit
from margat.database import Database
from margat.database.noise import random_partners
from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.search import contains

_FIRST_DECOY = -3  # `_choose` numbers the decoys down from here; -2 is a sampled row's loop


class Hop(NamedTuple):
    adjacency: Adjacency  # in the batch's numbering
    # Each edge's place in the graph's adjacency, or that of the edge that a decoy imitates; negative for none.
    entries: np.ndarray
    false: np.ndarray  # flags the decoys


class Sampler:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._local = np.full(database.topology.num_nodes, -1, np.int32)

    def _decoys(self, targets: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A random source for each target and, where edges have kinds, the entry of its row that the decoy imitates."""
        if not self.database.topology.typed:
            return random_partners(self.database, targets, random), np.full(len(targets), -1)
        pointer, sources = self.database.topology.neighbours.arrays()
        entries = random.integers(pointer[targets], pointer[targets + 1] - 1)
        entries = np.where(sources[entries] == targets, pointer[targets + 1] - 1, entries)  # any but the loop
        return random_partners(self.database, sources[entries], random), entries

    def sample(
        self, seeds: np.ndarray, fanouts: tuple[int, ...], random: np.random.Generator, decoys: float = 0.0
    ) -> tuple[np.ndarray, list[Hop]]:
        """The batch's nodes, `seeds` first, and each layer's edges, the first layer's first.

        A node keeps its loop and up to `fanout` neighbours, and gains `decoys` random ones for each.
        """
        pointer, sources = self.database.topology.neighbours.arrays()
        nodes, hops = seeds.astype(np.int64), []
        for fanout in reversed(fanouts):
            taken = pointer[nodes + 1] - pointer[nodes] - 1
            taken = taken if fanout < 0 else np.minimum(taken, fanout)
            extra = (decoys * taken + random.random(len(nodes))).astype(np.int64)
            strangers, imitated = self._decoys(np.repeat(nodes, extra), random)
            state = np.uint64(random.integers(2**63))
            starts, entries, chosen = _choose(pointer, sources, nodes, taken, extra, strangers, state)
            false = entries <= _FIRST_DECOY
            entries[false] = imitated[_FIRST_DECOY - entries[false]]
            nodes = _renumber(chosen, nodes, self._local)
            hops.append(Hop(Adjacency(torch.from_numpy(starts), torch.from_numpy(chosen), len(nodes)), entries, false))
        return nodes, hops[::-1]


@jit
def _choose(pointer: Any, sources: Any, nodes: Any, taken: Any, extra: Any, strangers: Any, state: Any) -> Any:
    starts = np.zeros(len(nodes) + 1, np.int64)
    entries = np.empty(len(nodes) + taken.sum() + len(strangers), np.int64)
    chosen = np.empty(len(entries), np.int32)
    count = used = 0
    for row, node in enumerate(nodes):
        first, last = pointer[node], pointer[node + 1]
        degree, start = last - first - 1, count
        if taken[row] == degree:  # in the graph's own order, so that top-k breaks ties the same way
            for entry in range(first, last):
                entries[count] = entry
                count += 1
        else:
            # Floyd's sampling without replacement, over all entries but the last.
            for bound in range(degree - taken[row], degree):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                entry = first + np.int64(((state >> np.uint64(32)) * np.uint64(bound + 1)) >> np.uint64(32))
                repeated = False
                for place in range(start, count):
                    repeated |= entries[place] == entry
                entries[count] = first + bound if repeated else entry
                count += 1
            entries[count] = -2  # the loop, whose place is not needed
            count += 1
        for decoy in range(used, used + extra[row]):
            if not contains(sources, first, last, strangers[decoy]):
                entries[count], chosen[count] = _FIRST_DECOY - decoy, strangers[decoy]
                count += 1
        used += extra[row]
        starts[row + 1] = count
    # A pass of its own, in which the cache misses overlap.
    for row, node in enumerate(nodes):
        last = pointer[node + 1] - 1
        sampled = taken[row] < last - pointer[node]
        for place in range(starts[row], starts[row + 1]):
            entry = entries[place]
            if entry == -2:
                chosen[place] = node
            elif entry >= 0:
                if sampled and sources[entry] == node:  # the loop was drawn: take the entry left out
                    entries[place] = entry = last
                chosen[place] = sources[entry]
    return starts, entries[:count], chosen[:count]


@jit
def _renumber(chosen: Any, nodes: Any, local: Any) -> Any:
    """Replace node numbers by places in the returned list, which extends `nodes`."""
    result = np.empty(len(nodes) + len(chosen) + 1, np.int64)
    count = len(nodes)
    for place in range(count):
        result[place] = nodes[place]
        local[nodes[place]] = place
    for e in range(len(chosen)):
        node = chosen[e]
        new = local[node] < 0
        place = count if new else local[node]
        result[count], local[node], chosen[e] = node, place, place
        count += new
    for place in range(count):
        local[result[place]] = -1
    return result[:count]
