"""A database as predictors read it: its features as numbers on a known scale, and the labels that they may see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from margat._arrays import Matrix
from margat.database import Database, Examples
from margat.database.blocks import Blocks, whole_matrix
from margat.errors import MargatError
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.features.structure import structure_features
from margat.graph.topology import Topology

if TYPE_CHECKING:
    from margat.kernels.cpu.evidence import Cosine


def node_matrix(database: Database) -> Matrix | Blocks:
    """The graph's features or, if it has none, some made from its structure."""
    return database.features if database.features.shape[1] else structure_features(database)


def _cosine_of(x: Matrix, scales: Scales) -> "Cosine":
    from margat.kernels.cpu.evidence import Cosine

    return Cosine(x, scales.nodes.shift, scales.nodes.scale)


class GivenEdges(NamedTuple):
    database: Database  # with all its edges
    aside: np.ndarray  # flags those that the model does without


@dataclass(frozen=True)
class EncodedDatabase:
    database: Database
    scales: Scales
    known_labels: LabelInputs
    label_inputs: bool  # whether the network has them among its features
    # These two are made at first use, and shared by all copies with the same nodes.
    _x: Callable[[], Matrix]
    _cosine: Callable[[], "Cosine"]
    given: GivenEdges | None = None  # if `database` lacks some of the user's edges

    @classmethod
    def of(
        cls, database: Database, x: Matrix | Blocks, scales: Scales, known_labels: LabelInputs, *, label_inputs: bool
    ) -> "EncodedDatabase":
        """`x` is the graph's `node_matrix`."""
        if x.shape[1] != len(scales.nodes.scale):
            raise MargatError(
                f"The graph has {database.features.shape[1]} features per node, but the model was trained on "
                f"{len(scales.nodes.scale)}. Give it the same features."
            )
        edge_width = 0 if database.edge_attr is None else database.edge_attr.shape[1]
        if scales.edges is not None and edge_width != scales.edge_width:
            raise MargatError(
                f"The graph has {edge_width} features per edge, but the model was trained on "
                f"{scales.edge_width}. Give it the same features."
            )
        if scales.kinds and scales.kinds != 1 + 2 * len(database.topology.kinds):
            raise MargatError(
                "The graph's kinds of edge are not those that the model was trained on. Give it the same tables."
            )
        stored = cache(lambda: scales.nodes.storage(whole_matrix(x)))
        return cls(database, scales, known_labels, label_inputs, stored, cache(lambda: _cosine_of(stored(), scales)))

    @property
    def x(self) -> Matrix:
        """Not yet scaled, since a large one stays on disk."""
        return self._x()

    @property
    def cosine(self) -> "Cosine":
        return self._cosine()

    @property
    def topology(self) -> Topology:
        return self.database.topology

    def examples(self, rows: np.ndarray | None = None) -> Examples:
        return self.database.examples(rows)

    def has_inputs_of(self, other: "EncodedDatabase") -> bool:
        """Whether two encodings of one graph have kept the same edges, and show the same labels."""
        same_edges = self.database.edges is other.database.edges or self.topology is other.topology
        return same_edges and np.array_equal(self.known_labels.shown, other.known_labels.shown)

    def with_database(self, database: Database) -> "EncodedDatabase":
        """For the same nodes with other edges."""
        return replace(self, database=database, given=None)

    def subgraph(self, nodes: np.ndarray) -> "EncodedDatabase":
        if len(nodes) == self.database.num_nodes:
            return self
        database, labels = self.database.subgraph(nodes), self.known_labels.subset(nodes)
        return EncodedDatabase.of(database, self.x[nodes], self.scales, labels, label_inputs=self.label_inputs)

    def hiding(self, nodes: np.ndarray) -> "EncodedDatabase":
        """With these nodes' labels not shown."""
        return replace(self, known_labels=self.known_labels.hiding(nodes))

    def label_halves(self) -> list[np.ndarray]:
        return self.known_labels.halves(self.database) if self.label_inputs else []

    def seen_from(self, node: int) -> "EncodedDatabase":
        """With the labels that are shown while this node is predicted."""
        return next((self.hiding(half) for half in self.label_halves() if node in half), self)
