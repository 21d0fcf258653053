"""The tables that a model reads, and their links. It holds no label, and it never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from margat._arrays import Matrix, rows_of
from margat.database.blocks import Blocks, whole_matrix
from margat.database.edges import Edges, PlainEdges
from margat.database.examples import Examples
from margat.database.links import Links
from margat.graph.topology import Topology
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import NO_PART


class LinkDoubt(Protocol):
    """The chance that a row of one link is wrong, as a run has learned it."""

    @property
    def width(self) -> int:
        """How many clues it comes from."""

    def with_clues(self, database: "Database", rows: np.ndarray) -> np.ndarray:
        """`[rows, 1 + width]`, for the rows at these places in the link's relation."""


@dataclass(frozen=True, eq=False)
class Database:
    ids: np.ndarray  # of the table to predict
    edges: Edges
    features: Matrix | Blocks = None  # a row for each node of every table; None until the tables are encoded
    graph_id: np.ndarray | None = None  # in a collection, each node's graph
    graph_names: np.ndarray | None = None
    # A graph of arrays has none of these.
    cells: tuple[Matrix, ...] = ()  # by table of nodes: its numbers, flags and dates as they are, with NaN for empty
    measures: np.ndarray | None = None  # by node: what a question aggregates, then codes to count distinct values by
    schema: Schema | None = None
    tables: MatchedTables | None = None
    encoder: Any = None  # the `Encoder` that made `features` and `edge_attr`
    notes: list[str] = field(default_factory=list)
    doubts: Mapping[str, LinkDoubt] = field(default_factory=dict)  # of the links that a run found noisy, by name

    @property
    def x(self) -> Matrix:
        """All the `features` as one matrix, which for linked tables is costly and is made only now."""
        return whole_matrix(self.features)

    @property
    def links(self) -> Links:
        return self.edges.links

    @property
    def topology(self) -> Topology:
        return self.edges.topology

    @property
    def edge_attr(self) -> np.ndarray | None:
        return self.edges.attr

    @cached_property
    def merged(self) -> "Database":
        """Of a graph with one kind of link: with its distinct edges alone."""
        return replace(self, edges=self.edges.merged())

    @property
    def num_nodes(self) -> int:
        """The rows of the table to predict. `x` and `edge_index` go on to the other tables' rows."""
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        return self.topology.num_edges

    @property
    def edge_index(self) -> np.ndarray:
        return self.topology.index

    @property
    def directed(self) -> bool:
        return self.edges.directed

    @property
    def ids_repeat(self) -> bool:
        """Whether the graphs of a collection reuse ids."""
        return self.graph_id is not None and len(set(self.ids.tolist())) < len(self.ids)

    def examples(self, rows: np.ndarray | None = None) -> Examples:
        """These rows of the table to predict, or all, each asked at its own time. None has a label."""
        if rows is None:
            rows = np.arange(self.num_nodes)
        time = self.edges.times_of(rows)
        part = np.full(len(rows), NO_PART, np.int8)
        return Examples(rows, time, labels=np.full(len(rows), -1), known_at=None, part=part)

    def with_links(self, links: Links) -> "Database":
        return replace(self, edges=self.edges.with_links(links))

    def without_edges(self, flags: np.ndarray) -> "Database":
        return replace(self, edges=self.edges.without(flags))

    def with_edges(self, pairs: np.ndarray) -> "Database":
        """A plain graph of the same nodes, whose edges have no features."""
        topology = Topology.of(pairs, self.num_nodes, directed=self.directed)
        return replace(self, edges=PlainEdges(topology=topology), tables=None)

    def cells_of(self, nodes: np.ndarray) -> tuple[Matrix, ...]:
        """The `cells` of these nodes, table by table."""
        starts = np.cumsum([0, *(cells.shape[0] for cells in self.cells)])
        return tuple(
            rows_of(cells, nodes[(start <= nodes) & (nodes < stop)] - start)
            for cells, start, stop in zip(self.cells, starts, starts[1:], strict=False)
        )

    def only(self, nodes: np.ndarray) -> "Database":
        """The ids and features of these nodes, which are in order of table. The caller gives them their links."""
        rows = nodes[nodes < self.num_nodes]
        return replace(
            self,
            ids=self.ids[rows],
            features=self.features.only(nodes) if isinstance(self.features, Blocks) else rows_of(self.features, nodes),
            cells=self.cells_of(nodes),
            measures=None if self.measures is None else self.measures[nodes],
            graph_id=None if self.graph_id is None else self.graph_id[rows],
            tables=None,
        )

    def subgraph(self, nodes: np.ndarray) -> "Database":
        """Of a graph with one kind of node and edge: these nodes, in ascending order, and the edges among them."""
        number = np.full(self.num_nodes, -1, np.int32)
        number[nodes] = np.arange(len(nodes))
        index = number[self.edge_index]
        inside = (index >= 0).all(0)
        topology = Topology.of(index[:, inside], len(nodes), directed=self.directed)
        if self.topology.history is not None:
            topology = replace(topology, history=self.topology.history[inside])
        edges = replace(self.edges.merged(), topology=topology).with_features_of(self.edges, inside)
        return replace(self.only(nodes), edges=edges)
