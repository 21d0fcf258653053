"""The numbers from which the audit judges an edge. None depends on which end was written first."""

from functools import cached_property

import numpy as np

from margat.analysis.graph_analysis import GraphAnalysis, unit_rows
from margat.features.evidence import PairClues
from margat.training.memory import large_zeros

SHOWN = ("attention", "similarity", "shared_neighbours", "agreement")
_CHUNK = 1 << 22


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def _sorted(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [np.minimum(first, second), np.maximum(first, second)]


def _without_rounding(rows: np.ndarray) -> np.ndarray:
    """With zeros for a row that is only what a subtraction left over."""
    return rows * (np.abs(rows).max(1, keepdims=True) > 1e-5)


class EdgeFeatures:
    def __init__(self, analysis: GraphAnalysis, original: GraphAnalysis) -> None:
        """`analysis` is of all the given edges, and perhaps of decoys too. The `original` lacks any set aside."""
        self.analysis, self.original, self.topology = analysis, original, analysis.database.topology
        pointer, sources = self.topology.neighbours.arrays()
        self.sizes = np.diff(pointer).astype(np.float32)
        # Each edge's weight at its second end and at its first; 0 where no message flows.
        self.weights = large_zeros(2, self.topology.num_edges)
        for start in range(0, len(sources), _CHUNK):
            entries = start + np.flatnonzero(self.topology.edge_ids[start : start + _CHUNK] >= 0)
            edges = self.topology.edge_ids[entries]
            reversed_ = (sources[entries] != self.topology.index[0, edges]).astype(int)
            self.weights[reversed_, edges] = analysis.neighbours.data[entries]

    @cached_property
    def around(self) -> np.ndarray:
        if self.analysis is self.original:
            return self.original.topics_around
        return self.analysis.summed_around(self.original.topics)

    def prepare(self) -> np.ndarray:
        """Before the workers share out calls of `of`, since they make this together."""
        return self.around

    def _topic_features(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """How alike the ends are, and each end's other neighbours. The edge must not vouch for itself."""
        at_second, at_first = weights
        own, other = self.original.topics[first], self.original.topics[second]
        near = unit_rows(_without_rounding(self.around[first] - at_first[:, None] * other))
        far = unit_rows(_without_rounding(self.around[second] - at_second[:, None] * own))
        return [
            _dot(own, other),
            _dot(unit_rows(near + own), unit_rows(far + other)),
            _dot(near, far),
            *_sorted(_dot(near, other), _dot(far, own)),
            *_sorted(_dot(near, own), _dot(far, other)),
        ]

    def _attention(self, edges: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """In each direction, beside the uniform weight, which is 1."""
        (first, second), weights = self.topology.index[:, edges], self.weights[:, edges]
        forward = weights[0] * self.sizes[second]
        return forward, forward if self.topology.directed else weights[1] * self.sizes[first]

    def _shown(self, edges: np.ndarray | slice, clues: PairClues) -> np.ndarray:
        analysis, attention = self.analysis, np.full_like(clues.cosine, np.nan)
        if analysis.attention is not None:
            attention = np.mean(self._attention(edges), 0)
        agreement = analysis.task.agreement(*analysis.beliefs[self.topology.index[:, edges]])
        return np.stack([attention, clues.cosine, clues.shared, agreement], 1)

    def shown(self, edges: np.ndarray) -> np.ndarray:
        """`[edges, len(SHOWN)]`"""
        return self._shown(edges, PairClues.of(self.analysis.encoded, self.topology.index[:, edges]))

    def of(self, edges: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """`[edges, len(SHOWN)]` for the reader, and `[edges, features]` for the judge."""
        ends, weights = self.topology.index[:, edges], self.weights[:, edges]
        analysis, (first, second), clues = self.analysis, ends, PairClues.of(self.analysis.encoded, ends)
        agreement = analysis.task.agreement(analysis.beliefs[first], analysis.beliefs[second])
        predicted = analysis.task.agreement(analysis.memberships[first], analysis.memberships[second])
        features = [clues.cosine, *clues.of_structure(), agreement, np.log(agreement + 0.001), predicted]
        features += self._topic_features(first, second, weights)
        if analysis.attention is not None:
            features += _sorted(*np.log(np.add(self._attention(edges), 0.01)))
        return self._shown(edges, clues), np.stack(features, 1, dtype=np.float32)
