"""The numbers from which the audit judges an edge. None depends on which end was written first."""

import numpy as np
import torch

from margat.analysis.survey import Survey, unit_rows
from margat.graph import Adjacency
from margat.graph.adjacency import view
from margat.kernels.cpu.evidence import structure
from margat.kernels.cpu.paths import three_step_paths

SHOWN = ("attention", "similarity", "shared_neighbours", "agreement")
_LARGE = 2_000_000  # edges, beyond which paths are sampled more thinly


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _both(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [np.minimum(first, second), np.maximum(first, second)]


class Clues:
    def __init__(self, survey: Survey, topics: np.ndarray) -> None:
        self.survey, self.topics, self.edges = survey, topics, survey.graph._edges
        self.around = survey.neighbours @ topics
        # Each edge's weight at its second end and at its first; 0 where no message flows.
        self.weights = np.zeros((2, survey.graph.num_edges), np.float32)
        pointer, sources = self.edges.adjacency.arrays()
        for start in range(0, len(sources), 1 << 22):
            entries = start + np.flatnonzero(self.edges.edge_of[start : start + (1 << 22)] >= 0)
            edge = self.edges.edge_of[entries]
            self.weights[(sources[entries] != self.edges.index[0, edge]).astype(int), edge] = survey.neighbours.data[
                entries
            ]
        self.sizes = np.diff(pointer).astype(np.float32)

    def of(self, chosen: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """`[edges, len(SHOWN)]` for the reader, and `[edges, clues]` for the judge."""
        survey, (first, second) = self.survey, np.ascontiguousarray(self.edges.index[:, chosen])
        pairs, targets = (
            Adjacency.from_arrays(np.arange(len(first) + 1), first, len(self.sizes)),
            view(second, np.int64),
        )
        shared, *degrees = structure(self.edges, pairs, targets).numpy()
        cosine = survey.inputs.cosine(pairs, targets).numpy()
        most = 8 if survey.graph.num_edges > _LARGE else 32
        paths = three_step_paths(self.edges.adjacency, pairs.sources, torch.tensor(second), most).numpy()

        at_second, at_first = self.weights[:, chosen]
        # Beside the uniform weight, which is 1.
        relative = [at_second * self.sizes[second], at_first * self.sizes[first]]
        relative = [relative[0]] * 2 if self.edges.directed else relative
        attention = np.full_like(cosine, np.nan) if survey.attention is None else (relative[0] + relative[1]) / 2
        scale = survey.beliefs.shape[1] if survey.model.task.multi_label else 1
        agreement, predicted = (_dot(p[first], p[second]) / scale for p in (survey.beliefs, survey.probabilities))

        # Each end's other neighbours: the edge must not vouch for itself.
        own, other = self.topics[first], self.topics[second]
        near, far = (self.around[first] - at_first[:, None] * other, self.around[second] - at_second[:, None] * own)
        near, far = (x * (np.abs(x).max(1, keepdims=True) > 1e-5) for x in (near, far))
        wide = _dot(unit_rows(unit_rows(near) + own), unit_rows(unit_rows(far) + other))
        near, far = unit_rows(near), unit_rows(far)
        clues = [
            cosine, np.log1p(shared), shared > 0, np.log(paths + 0.01), paths > 0, *_both(*np.log1p(degrees)),
            np.minimum(*degrees) == 0, agreement, np.log(agreement + 0.001), predicted, _dot(own, other), wide,
            _dot(near, far), *_both(_dot(near, other), _dot(far, own)), *_both(_dot(near, own), _dot(far, other)),
            *(() if survey.attention is None else _both(*np.log(np.add(relative, 0.01)))),
        ]  # fmt: skip
        return np.stack([attention, cosine, shared, agreement], 1), np.stack(clues, 1, dtype=np.float32)
