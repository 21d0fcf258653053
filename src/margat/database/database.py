"""The tables that a model reads, and their links. It holds no label, and it never changes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from margat._arrays import Matrix, rows_of
from margat.database.edges import edge_attr_of, edge_cells_of, topology_of
from margat.database.examples import Examples
from margat.database.links import Links
from margat.graph.topology import Topology
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import LinkQuestion, Question, Schema
from margat.tables.split_names import NO_PART


@dataclass(frozen=True, eq=False)
class Database:
    """A plain graph is the case with one table of nodes and one of edges, none of them dated or repeated."""

    ids: np.ndarray  # of the table to predict
    topology: Topology  # the links that the index lets each node see, merged into edges for the kernels
    typed_links: Links | None = None  # None for a plain graph, whose topology says all
    x: Matrix = None  # a row for each node of every table; None until the tables are encoded
    edge_attr: np.ndarray | None = None
    graph_id: np.ndarray | None = None  # in a collection, each node's graph
    graph_names: np.ndarray | None = None
    # A graph of arrays has none of these.
    cells: tuple[Matrix, ...] = ()  # by table of nodes: its numbers, flags and dates as they are, with NaN for empty
    edge_cells: np.ndarray | None = None  # the same by edge, if those are of one kind
    measures: np.ndarray | None = None  # by node: what a question aggregates, then codes to count distinct values by
    schema: Schema | None = None
    tables: MatchedTables | None = None
    encoder: Any = None  # the `Encoder` that made `x` and `edge_attr`
    notes: list[str] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        return self.typed_links is None

    @cached_property
    def links(self) -> Links:
        return self.typed_links or Links.of_plain_graph(self.topology, self.edge_attr, self.edge_cells)

    @cached_property
    def _merged(self) -> "Database":
        return replace(self, typed_links=None)

    def as_plain_graph(self) -> "Database":
        """With its distinct edges alone."""
        return self if self.is_plain else self._merged

    @property
    def question(self) -> Question | None:
        return None if self.schema is None else self.schema.question

    @property
    def link_question(self) -> LinkQuestion | None:
        return None if self.schema is None else self.schema.links

    @property
    def timed(self) -> bool:
        """Whether each example sees only what was known before its time."""
        return self.topology.timed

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
        return self.topology.directed

    @property
    def ids_repeat(self) -> bool:
        """Whether the graphs of a collection reuse ids."""
        return self.graph_id is not None and len(set(self.ids.tolist())) < len(self.ids)

    def examples(self, rows: np.ndarray | None = None) -> Examples:
        """These rows of the table to predict, or all, each asked at its own time. None has a label."""
        if rows is None:
            rows = np.arange(self.num_nodes)
        links = self.typed_links
        time = None
        if links is not None and links.times is not None and links.tables[0].dating == "own":
            time = links.times.at[rows]
        part = np.full(len(rows), NO_PART, np.int8)
        return Examples(rows, time, labels=np.full(len(rows), -1), known_at=None, part=part)

    def with_links(self, links: Links) -> "Database":
        topology = topology_of(links, repeats_are_rare=self.is_plain)
        stays_plain = self.is_plain and topology.history is None
        return replace(
            self,
            topology=topology,
            typed_links=None if stays_plain else links,
            edge_attr=edge_attr_of(links, topology),
            edge_cells=edge_cells_of(links, topology),
        )

    def with_edges(self, pairs: np.ndarray) -> "Database":
        """A plain graph of the same nodes, whose edges have no features."""
        topology = Topology.of(pairs, self.num_nodes, directed=self.directed)
        return replace(self, topology=topology, edge_attr=None, edge_cells=None, typed_links=None, tables=None)

    def with_features_of(self, other: "Database", edges: np.ndarray) -> "Database":
        """Each edge takes the features of one of the `other`'s. `edges` flags those, or lists them."""
        attr, cells = (None if each is None else each[edges] for each in (other.edge_attr, other.edge_cells))
        return replace(self, edge_attr=attr, edge_cells=cells)

    def cells_of(self, nodes: np.ndarray) -> tuple[Matrix, ...]:
        """The `cells` of these nodes, table by table."""
        starts = [0, self.num_nodes] if self.typed_links is None else self.typed_links.starts
        return tuple(
            rows_of(cells, nodes[(start <= nodes) & (nodes < stop)] - start)
            for cells, start, stop in zip(self.cells, starts, starts[1:], strict=False)
        )

    def with_rows(self, nodes: np.ndarray) -> "Database":
        """The ids and features of these nodes, which are in order of table. The caller gives them their links."""
        rows = nodes[nodes < self.num_nodes]
        return replace(
            self,
            ids=self.ids[rows],
            x=self.x[nodes],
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
        part = self.with_rows(nodes).with_edges(index[:, inside]).with_features_of(self, inside)
        if self.topology.history is None:
            return part
        return replace(part, topology=replace(part.topology, history=self.topology.history[inside]))
