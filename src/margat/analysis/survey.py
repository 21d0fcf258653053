"""One pass of a model over a graph, with what the audits and the report all read."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from margat.analysis.smoothing import spread
from margat.features.scaling import sample_rows
from margat.graph import Graph
from margat.graph.arrays import row_chunks
from margat.graph.splits import labelled
from margat.training import inference
from margat.training.inputs import Inputs
from margat.training.model import Model

_TOPICS = 64
MOST_PLOTTED = 3000


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)


class Survey:
    """`graph` has the model's features and class numbers."""

    def __init__(self, model: Model, graph: Graph, inputs: Inputs | None = None) -> None:
        self.model, self.graph, self.inputs = model, graph, inputs or model.inputs(graph)
        self.classes = graph.classes or list(map(str, range(model.task.classes)))
        adjacency = graph._edges.adjacency
        self.spreads: list[float] = []
        self.plotted = np.sort(np.random.default_rng(0).permutation(graph.num_nodes)[:MOST_PLOTTED])
        self.hidden: list[np.ndarray] = []  # each layer's output for the plotted nodes
        # For each entry of the adjacency, the mean over layers and heads. None for a model with no attention.
        self.attention = np.zeros(adjacency.num_edges, np.float32) if model.settings.attends else None
        self.outputs = inference.outputs(model, self.inputs, attention=self.attention, watch=self._watch)
        self.probabilities = inference.probabilities(model, self.outputs)
        self.predicted = model.task.decide(self.probabilities)

    def _watch(self, hidden: torch.Tensor) -> None:
        self.spreads.append(spread(hidden))
        self.hidden.append(hidden[self.plotted].numpy())

    @cached_property
    def topics(self) -> np.ndarray:
        """The scaled features in a few dimensions, as unit rows."""
        from sklearn.utils.extmath import randomized_svd

        x, scale = self.inputs.x, self.model.scales.nodes.apply
        basis = np.eye(x.shape[1], dtype=np.float32) if x.shape[1] <= _TOPICS else None
        if basis is None:
            sample = sample_rows(x)
            basis = randomized_svd(scale(sample[:: 1 + sample.shape[0] // 50_000]), _TOPICS, n_iter=3, random_state=0)[
                2
            ].T
        topics = np.concatenate([scale(x[rows]) @ basis for rows in row_chunks(x)])
        topics -= topics.mean(0)
        return unit_rows(topics)

    @cached_property
    def beliefs(self) -> np.ndarray:
        """Class probabilities, with the training labels put in."""
        y, beliefs = self.graph.y, self.probabilities.copy()
        rows = self.graph.train_mask & labelled(y) & (y.ndim == 2 or y < beliefs.shape[1])
        beliefs[rows] = y[rows] if y.ndim == 2 else y[rows, None] == np.arange(beliefs.shape[1])
        return beliefs

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """A row per node that weighs its neighbours, itself aside: by attention, where the model has any."""
        edges = self.graph._edges
        pointer, sources = edges.adjacency.arrays()
        weights = (edges.edge_of >= 0) * (
            np.float32(1) if self.attention is None else self.attention + np.float32(1e-6)
        )
        pointer = pointer.astype(np.int32) if len(sources) < 2**31 else pointer
        return sparse.csr_array((weights, sources, pointer), shape=(self.graph.num_nodes,) * 2)
