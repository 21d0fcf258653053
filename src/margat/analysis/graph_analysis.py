"""One pass of a run over a graph, with what the audits and the report all read."""

import copy
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from margat import _workers
from margat.analysis.smoothing import spread
from margat.database import Database
from margat.features.topics import topics
from margat.models.predictor import Internals
from margat.run.run import Prepared, Run
from margat.tables.split_names import TRAIN
from margat.training.memory import large_zeros

MOST_PLOTTED = 3000
_TOPICS = 64


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)


class GraphAnalysis:
    def __init__(self, run: Run, prepared: Prepared, rows: np.ndarray | None = None) -> None:
        """If only some `rows` are wanted, the others' outputs are 0."""
        self.run, self.prepared, self.examples, encoded = run, prepared, prepared.examples, prepared.encoded
        self.encoded, self.database = encoded, encoded.database
        self.given = (encoded.given or encoded).database  # with the edges set aside too
        self.task, self.seed = run.task, run.request.seed
        self.spreads: list[float] = []  # of each layer's output
        self.plotted = np.sort(np.random.default_rng(0).permutation(self.database.num_nodes)[:MOST_PLOTTED])
        self.hidden: list[np.ndarray] = []  # each layer's output for the plotted nodes
        internals = Internals(self._watch)
        if rows is None:
            self.outputs = run.outputs(encoded, internals=internals)
        else:
            self.outputs = np.zeros((self.database.num_nodes, self.task.outputs), np.float32)
            self.outputs[rows] = run.outputs(encoded, rows)
        self.predictions = self.task.predictions(self.outputs)
        self.decided = self.task.decide(self.predictions)
        self.attention = internals.attention  # None if no member has any

    def of_other_edges(self, database: Database) -> "GraphAnalysis":
        return GraphAnalysis(self.run, self.prepared._replace(encoded=self.encoded.with_database(database)))

    def made_fair(self) -> "GraphAnalysis":
        """To score by: no row's own label has moved its prediction, unless it is a training row."""
        fair = copy.copy(self)
        fair.examples, fair.outputs = self.run.fair(self.prepared, self.outputs)
        fair.predictions = self.task.predictions(fair.outputs)
        fair.decided = self.task.decide(fair.predictions)
        return fair

    def _watch(self, hidden: np.ndarray) -> None:
        self.spreads.append(spread(hidden))
        self.hidden.append(hidden[self.plotted])

    @cached_property
    def _class_words(self) -> list[str] | None:
        classes = self.examples.classes
        return classes and list(map(self.run.target.class_words, classes))

    def text(self, labels: np.ndarray, nodes: np.ndarray | None = None) -> pl.Series:
        """These labels as the user reads them; or those of some `nodes`, with null for a node of another table."""
        text = self.task.text(labels, self._class_words)
        return text if nodes is None else text.extend_constant(None, 1).gather(np.minimum(nodes, len(text)))

    @cached_property
    def topics(self) -> np.ndarray:
        """The scaled features in a few dimensions, as unit rows."""
        return unit_rows(topics(self.encoded, _TOPICS))

    @cached_property
    def topics_around(self) -> np.ndarray:
        """The weighted sum of each node's `neighbours`' topics."""
        return self.summed_around(self.topics)

    def summed_around(self, rows: np.ndarray) -> np.ndarray:
        from margat.models.layerwise import node_chunks  # which loads PyTorch

        neighbours, parts = self.neighbours, node_chunks(self.database.topology.adjacency)
        chunks = _workers.in_turns(parts, lambda part: [neighbours[part] @ rows])
        sums = large_zeros(*rows.shape)
        for part, (chunk,) in zip(parts, chunks, strict=True):
            sums[part] = chunk
        return sums

    def _for_all_tables(self, memberships: np.ndarray) -> np.ndarray:
        """A node of another table gets the mean of its neighbours that are predicted."""
        if len(memberships) == self.database.topology.num_nodes:
            return memberships
        weights = self.neighbours[len(memberships) :, : len(memberships)]
        return np.concatenate([memberships, weights @ memberships / weights.sum(1).clip(1e-9)[:, None]])

    @cached_property
    def memberships(self) -> np.ndarray:
        return self._for_all_tables(self.task.memberships(self.predictions))

    @cached_property
    def beliefs(self) -> np.ndarray:
        """The memberships, with the training labels put in."""
        beliefs = self.task.memberships(self.predictions).copy()
        rows = (self.examples.part == TRAIN) & self.task.learnable(self.examples.labels)
        beliefs[rows] = self.task.label_memberships(self.examples.labels[rows])
        return self._for_all_tables(beliefs)

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """A row per node that weighs its neighbours, itself aside: by attention, where the model has any."""
        topology = self.database.topology
        pointer, sources = topology.neighbours.arrays()
        weights = large_zeros(len(sources))
        np.add(1 if self.attention is None else self.attention, np.float32(1e-6), weights, where=topology.edge_ids >= 0)
        pointer = pointer.astype(np.int32) if len(sources) < 2**31 else pointer
        shape = (topology.num_nodes, topology.num_nodes)
        return sparse.csr_array((weights, sources, pointer), shape=shape)
