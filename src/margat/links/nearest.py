"""The nodes whose vectors are nearest to a given one. Only a few cells of them are searched."""

from typing import Any

import numpy as np

from margat._jit import IN_LOOPS, jit
from margat._threads import in_threads
from margat.links.graph import Views
from margat.links.heap import new_heap, replace_lowest, sort_heap

_PER_CELL, _PROBES, _MOST_CELLS = 250, 3, 1000
_FEWEST = 2000  # nodes, up to which all are searched


def fit_centres(vectors: np.ndarray) -> np.ndarray:
    """Of the cells, which have unit length as the vectors do."""
    if len(vectors) <= _FEWEST or not vectors.shape[1]:
        return np.ones((1, vectors.shape[1]), np.float32)
    from sklearn.cluster import MiniBatchKMeans

    count = min(len(vectors) // _PER_CELL, _MOST_CELLS)
    centres = MiniBatchKMeans(count, init="random", max_iter=5, random_state=0, compute_labels=False).fit(vectors)
    return unit_rows(centres.cluster_centers_)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)).astype(np.float32)


class Cells:
    def __init__(self, centres: np.ndarray, vectors: np.ndarray, nodes: range) -> None:
        members = nodes.start + np.flatnonzero(vectors[nodes.start : nodes.stop].any(1))
        parts = np.array_split(members, 1 + len(members) // 10_000)
        cells = np.concatenate([(vectors[part] @ centres.T).argmax(1) for part in parts])
        self.centres, self.members = centres, members[np.argsort(cells, kind="stable")]
        self.pointer, self.vectors = (
            np.r_[0, np.bincount(cells, minlength=len(centres)).cumsum()],
            vectors[self.members],
        )

    def nearest(
        self, wanted: np.ndarray, views: Views, known_from: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each view and its `wanted` vector: cosines above 0 and their nodes, the nearest first, and then -1."""
        cosines, nodes = np.zeros((len(wanted), count), np.float32), np.full((len(wanted), count), -1)
        cells = self.centres, self.pointer, self.members, self.vectors
        if len(self.members):
            in_threads(_search, len(wanted), cells, wanted, views, known_from, cosines, nodes, per_thread=100)
        return cosines, nodes


def _dot_of_rows(first: Any, row: int, second: Any, other: int) -> float:
    total = np.float32(0)
    for place in range(first.shape[1]):
        total += first[row, place] * second[other, place]
    return float(total)


dot_of_rows = jit(_dot_of_rows, fastmath=True, **IN_LOOPS)


@jit
def _search(
    first: int, last: int, cells: Any, wanted: Any, views: Any, known_from: Any, cosines: Any, nodes: Any
) -> None:
    centres, pointer, members, vectors = cells
    for view in range(first, last):
        closeness, probed = new_heap(_PROBES)
        for cell in range(len(centres)):
            score = 1e4 + dot_of_rows(wanted, view, centres, cell)
            if score > closeness[0] and pointer[cell + 1] > pointer[cell]:
                replace_lowest(closeness, probed, score, cell)
        scores, found, own, time = cosines[view], nodes[view], views.nodes[view], views.times[view]
        for cell in probed:
            if cell < 0:
                continue
            # Thousands of nodes with the same columns share a cell, and any of them will do.
            for place in range(pointer[cell], min(pointer[cell + 1], pointer[cell] + 16 * _PER_CELL)):
                score, node = dot_of_rows(wanted, view, vectors, place), members[place]
                if score > scores[0] and node != own and known_from[node] < time:
                    replace_lowest(scores, found, score, node)
        sort_heap(scores, found)
