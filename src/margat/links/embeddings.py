"""Embeddings of the links themselves: the main singular vectors of their matrix.

They remember the links that they were made from. So a pair that is linked gets them from the graph without its fold.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from margat._jit import jit
from margat._threads import in_threads
from margat.database import Examples
from margat.links.graph import LinkGraph, mixed

RANKS = np.array([8, 16, 32, 64, 128])
_SPARE, _PASSES, _FOLDS = 12, 3, 16
# A link is divided by this power of each end's degree. At 0.5, the embeddings alone found a third fewer of lastfm's.
_DAMPING = 0.25
# A smaller cosine counts as 0. At a small graph's full rank it is only rounding, which differs between processors.
_ROUNDING = 2e-5


def _factors(graph: LinkGraph, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's as a source and as a target. Their product is nearest to the matrix of the `kept` links."""
    ends = graph.links.ends[:, kept]
    sources, targets = ends if graph.links.oriented else np.hstack([ends, ends[::-1]])
    weights = (np.bincount(sources)[sources] * np.bincount(targets)[targets].astype(np.float32)) ** -_DAMPING
    (rows, sources), (columns, targets) = (np.unique(each, return_inverse=True) for each in (sources, targets))
    width = min(RANKS[-1] + _SPARE, len(rows), len(columns))
    left, right = np.zeros((2, graph.size, RANKS[-1]), np.float32)
    if not width:
        return left, right
    matrix = sparse.csr_array((weights.astype(np.float32), (sources, targets)))
    # Subspace iteration, from a start that follows the ids, so that the order of the rows changes nothing.
    basis = mixed(graph.hashes[columns, None] + np.arange(width, dtype=np.uint64)).astype(np.float32) / 2**63 - 1
    for _ in range(_PASSES):
        basis = linalg.qr(matrix.T @ (matrix @ basis), mode="economic", check_finite=False)[0]
    vectors, values, turn = linalg.svd(matrix @ basis, full_matrices=False, check_finite=False)
    roots, rank = np.sqrt(values), min(width, RANKS[-1])
    left[rows, :rank], right[columns, :rank] = (vectors * roots)[:, :rank], (basis @ turn.T * roots)[:, :rank]
    return left, right


class Embeddings:
    def __init__(self, graph: LinkGraph) -> None:
        self.graph, self._made = graph, dict[float, tuple[np.ndarray, np.ndarray]]()

    def _folds(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (mixed(self.graph.hashes[sources] ^ self.graph.hashes[targets]) % np.uint64(_FOLDS)).astype(np.int64)

    def _without(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        if fold not in self._made:
            left, right = _factors(self.graph, (self._folds(*self.graph.links.ends) != fold) & ~self.graph.is_loop)
            self._made[fold] = (left + right,) * 2 if self.graph.has_two_tables else (left, right)  # which saves memory
        return self._made[fold]

    def products(self, pairs: Examples) -> np.ndarray:
        """`[pairs, RANKS, 2]`: the product of the two ends' factors up to each rank, and their cosine."""
        (sources, targets), out = pairs.ends, np.empty((len(pairs), len(RANKS), 2), np.float32)
        folds = np.where(self.graph.are_linked(sources, targets), self._folds(sources, targets), -1)
        for fold in np.flatnonzero(np.bincount(folds + 1)) - 1:
            places = np.flatnonzero(folds == fold)
            in_threads(_products, len(places), *self._without(int(fold)), sources, targets, places, out)
        return out


def _sum_products(
    first: int, last: int, left: Any, right: Any, sources: Any, targets: Any, places: Any, out: Any
) -> None:
    for pair in places[first:last]:
        source, target, start = sources[pair], targets[pair], 0
        product = ours = theirs = np.float32(0)
        for number in range(len(RANKS)):
            for column in range(start, RANKS[number]):
                product += left[source, column] * right[target, column]
                ours += left[source, column] ** 2
                theirs += right[target, column] ** 2
            lengths = np.sqrt(ours * theirs) + 1e-4
            kept = product if abs(product) > _ROUNDING * lengths else np.float32(0)
            out[pair, number, 0], out[pair, number, 1] = kept, kept / lengths
            start = RANKS[number]


_products = jit(_sum_products, fastmath=True)
