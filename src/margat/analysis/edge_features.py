"""The numbers from which the audit judges an edge. None depends on which end was written first."""

import numpy as np
import torch

from margat.analysis.graph_analysis import GraphAnalysis, unit_rows
from margat.graph import Adjacency
from margat.graph.adjacency import view
from margat.kernels.cpu.evidence import structure
from margat.kernels.cpu.paths import three_step_paths

SHOWN = ("attention", "similarity", "shared_neighbours", "agreement")
_LARGE = 2_000_000  # edges, beyond which paths are sampled more thinly
_CHUNK = 1 << 22


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def _sorted(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [np.minimum(first, second), np.maximum(first, second)]


def _without_rounding(rows: np.ndarray) -> np.ndarray:
    """With zeros for a row that is only what a subtraction left over."""
    return rows * (np.abs(rows).max(1, keepdims=True) > 1e-5)


class EdgeFeatures:
    def __init__(self, analysis: GraphAnalysis, topics: np.ndarray) -> None:
        self.analysis, self.topics, self.topology = analysis, topics, analysis.graph.topology
        self.around = analysis.neighbours @ topics
        pointer, sources = self.topology.adjacency.arrays()
        self.sizes = np.diff(pointer).astype(np.float32)
        # Each edge's weight at its second end and at its first; 0 where no message flows.
        self.weights = np.zeros((2, self.topology.num_edges), np.float32)
        for start in range(0, len(sources), _CHUNK):
            entries = start + np.flatnonzero(self.topology.edge_ids[start : start + _CHUNK] >= 0)
            edges = self.topology.edge_ids[entries]
            reversed_ = (sources[entries] != self.topology.index[0, edges]).astype(int)
            self.weights[reversed_, edges] = analysis.neighbours.data[entries]

    def _topic_features(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """How alike the ends are, and each end's other neighbours. The edge must not vouch for itself."""
        at_second, at_first = weights
        own, other = self.topics[first], self.topics[second]
        near = unit_rows(_without_rounding(self.around[first] - at_first[:, None] * other))
        far = unit_rows(_without_rounding(self.around[second] - at_second[:, None] * own))
        return [
            _dot(own, other),
            _dot(unit_rows(near + own), unit_rows(far + other)),
            _dot(near, far),
            *_sorted(_dot(near, other), _dot(far, own)),
            *_sorted(_dot(near, own), _dot(far, other)),
        ]

    def of(self, chosen: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """`[edges, len(SHOWN)]` for the reader, and `[edges, features]` for the judge."""
        analysis, topology = self.analysis, self.topology
        first, second = np.ascontiguousarray(topology.index[:, chosen])
        pairs = Adjacency.from_arrays(np.arange(len(first) + 1), first, topology.num_nodes)
        targets = view(second, np.int64)
        shared, *degrees = structure(topology, pairs, targets).numpy()
        cosine = analysis.encoded.cosine(pairs, targets).numpy()
        most = 8 if topology.num_edges > _LARGE else 32
        paths = three_step_paths(topology.adjacency, pairs.sources, torch.tensor(second), most).numpy()
        agreement = analysis.task.agreement(analysis.beliefs[first], analysis.beliefs[second])
        predicted = analysis.task.agreement(analysis.memberships[first], analysis.memberships[second])

        weights = self.weights[:, chosen]
        features = [cosine, np.log1p(shared), shared > 0, np.log(paths + 0.01), paths > 0]
        features += [*_sorted(*np.log1p(degrees)), np.minimum(*degrees) == 0]
        features += [agreement, np.log(agreement + 0.001), predicted, *self._topic_features(first, second, weights)]
        if topology.edge_type is not None:
            features += [topology.edge_type[chosen] == kind for kind in range(len(topology.kinds))]
        attention = np.full_like(cosine, np.nan)
        if analysis.attention is not None:
            forward = weights[0] * self.sizes[second]  # beside the uniform weight, which is 1
            backward = forward if topology.directed else weights[1] * self.sizes[first]
            attention = (forward + backward) / 2
            features += _sorted(np.log(forward + 0.01), np.log(backward + 0.01))
        return np.stack([attention, cosine, shared, agreement], 1), np.stack(features, 1, dtype=np.float32)
