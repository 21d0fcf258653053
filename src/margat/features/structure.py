"""Features for a graph that has none."""

import zlib

import numpy as np
from scipy import sparse

from margat.database import Database

_SIGNS = 64
_HOPS = (1, 3, 7)
STRUCTURE_WIDTH = 4 + _SIGNS * len(_HOPS)


def structure_features(database: Database) -> np.ndarray:
    """Degrees, and random signs per node averaged over ever wider neighbourhoods.

    The signs are a hash of the node's id, so a node keeps about the same features in a new graph.
    """
    topology = database.topology
    pointer, sources = topology.neighbours.arrays()
    sizes = np.diff(pointer)
    average = sparse.csr_array((np.repeat(1 / sizes, sizes).astype(np.float32), sources, pointer))
    state = np.array([zlib.crc32(str(name).encode(errors="replace")) for name in database.ids], np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        state = (state ^ (state >> np.uint64(29))) * np.uint64(factor)
    walk = np.unpackbits(state.astype("<u8").view(np.uint8).reshape(-1, 8), axis=1).astype(np.float32) * 2 - 1

    degree = np.log1p(topology.in_degree, dtype=np.float32)
    around = average @ degree
    blocks = [np.stack([degree, np.log1p(topology.out_degree, dtype=np.float32), around, average @ around], 1)]
    for hops in range(1, max(_HOPS) + 1):
        walk = average @ walk
        walk -= walk.mean(0)
        if hops in _HOPS:
            blocks.append(walk / np.linalg.norm(walk, axis=1, keepdims=True).clip(1e-12))
    return np.hstack(blocks)
