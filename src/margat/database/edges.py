"""A database's links in their two forms: the rows that an index reads, and the distinct edges that a network walks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from margat.database.links import Links
from margat.database.merging import edge_attr_of, edge_cells_of, links_without, rows_of_edges, topology_of
from margat.graph.topology import Topology


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(ABC):
    attr: np.ndarray | None = None  # each edge's features
    cells: np.ndarray | None = None  # and its real cells, where the edges are of one kind and come from tables

    if TYPE_CHECKING:  # since one kind has it as a field

        @property
        def topology(self) -> Topology: ...

    @property
    @abstractmethod
    def links(self) -> Links: ...

    @property
    @abstractmethod
    def directed(self) -> bool: ...

    @abstractmethod
    def with_topology(self, topology: Topology) -> Self:
        """Its rows stay as they are."""

    @abstractmethod
    def merged(self) -> "PlainEdges":
        """With the distinct edges alone."""

    @abstractmethod
    def times_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Of these rows of the table to predict, if it has a time."""

    @abstractmethod
    def with_links(self, links: Links) -> "Edges":
        """Those of a part of the same database, or of one with new rows."""

    @abstractmethod
    def with_columns(self, values: dict[str, np.ndarray], cells: dict[str, np.ndarray]) -> Self:
        """Given, for each table of edges, the features and the real cells of the user's rows."""

    @abstractmethod
    def with_cells(self, cells: dict[str, np.ndarray]) -> Self:
        """Given the real cells behind `links.values`."""

    @abstractmethod
    def without(self, flags: np.ndarray) -> "Edges":
        """Less the edges that are flagged, and their rows. The others keep their order."""

    @abstractmethod
    def rows_of(self, flags: np.ndarray, table: str) -> np.ndarray:
        """The places in one of the user's tables of the rows that the flagged edges were made of."""

    @abstractmethod
    def origins(self, edges: np.ndarray) -> dict[str, pl.Series]:
        """What there is to say of these edges besides their ends. An edge of -1 is a loop, and has empty cells."""

    def with_features_of(self, other: "Edges", edges: np.ndarray) -> Self:
        """Each edge takes the features of one of the `other`'s. `edges` flags those, or lists them."""
        attr = None if other.attr is None else other.attr[edges]
        cells = None if other.cells is None else other.cells[edges]
        return replace(self, attr=attr, cells=cells)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainEdges(Edges):
    """Of one kind, with no times and no repeats. They stand for their own rows, so that nothing is kept twice."""

    topology: Topology
    table: str = "edges"

    @cached_property
    def links(self) -> Links:
        return Links.of_plain_graph(self.topology, self.table, self.attr, self.cells)

    @property
    def directed(self) -> bool:
        return self.topology.directed

    def with_topology(self, topology: Topology) -> Self:
        return replace(self, topology=topology)

    def merged(self) -> Self:
        return self

    def times_of(self, rows: np.ndarray) -> None:
        return None

    def with_links(self, links: Links) -> Edges:
        edges = LinkedEdges.of(links, Merger(links, topology_of(links, repeats_are_rare=True)))
        return edges.merged() if edges.topology.history is None else edges

    def with_columns(self, values: dict[str, np.ndarray], cells: dict[str, np.ndarray]) -> Self:
        if not values:
            return self
        mean = self.topology.mean_per_edge
        return replace(self, attr=mean(values[self.table]), cells=mean(cells[self.table]))

    def with_cells(self, cells: dict[str, np.ndarray]) -> Self:
        return replace(self, cells=cells.get(self.table))

    def without(self, flags: np.ndarray) -> Self:
        whole = self.topology
        topology = Topology.of(whole.index[:, ~flags], whole.num_nodes, directed=whole.directed)
        topology = replace(topology, first_line=None if whole.first_line is None else whole.first_line[~flags])
        return replace(self, topology=topology).with_features_of(self, ~flags)

    def rows_of(self, flags: np.ndarray, table: str) -> np.ndarray:
        edge_of_row = self.topology.edge_of_row
        return np.flatnonzero(flags if edge_of_row is None else flags[edge_of_row])

    def origins(self, edges: np.ndarray) -> dict[str, pl.Series]:
        return {}


class Merger:
    """Merges rows into distinct edges when those are first asked for, since trees read only the rows."""

    def __init__(self, links: Links, topology: Topology | None = None) -> None:
        self._links, self._topology = links, topology

    @property
    def topology(self) -> Topology:
        if self._topology is None:
            self._topology = topology_of(self._links)
        return self._topology


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedEdges(Edges):
    """With kinds, repeats or times. They keep the rows that they were merged from."""

    rows: Links
    merger: Merger  # which its copies share

    @classmethod
    def of(cls, links: Links, merger: Merger) -> Self:
        if not links.values:
            return cls(rows=links, merger=merger)
        attr, cells = edge_attr_of(links, merger.topology), edge_cells_of(links, merger.topology)
        return cls(rows=links, merger=merger, attr=attr, cells=cells)

    @property
    def topology(self) -> Topology:
        return self.merger.topology

    @property
    def links(self) -> Links:
        return self.rows

    @property
    def directed(self) -> bool:
        return self.rows.directed

    def with_topology(self, topology: Topology) -> Self:
        return replace(self, merger=Merger(self.rows, topology))

    def merged(self) -> PlainEdges:
        main = self.rows.tables[0].name
        table = next((each.table for each in self.rows.relations if each.table != main), "edges")
        return PlainEdges(topology=self.topology, attr=self.attr, cells=self.cells, table=table)

    def times_of(self, rows: np.ndarray) -> np.ndarray | None:
        times = self.rows.times
        return times.at[rows] if times is not None and self.rows.tables[0].dating == "own" else None

    def with_links(self, links: Links) -> Self:
        return self.of(links, Merger(links))

    def with_columns(self, values: dict[str, np.ndarray], cells: dict[str, np.ndarray]) -> Self:
        return self.of(self.rows.with_values(values, cells), self.merger)

    def with_cells(self, cells: dict[str, np.ndarray]) -> Self:
        links = self.rows.with_values(self.rows.values, cells)
        return replace(self, rows=links, cells=edge_cells_of(links, self.topology))

    def without(self, flags: np.ndarray) -> Self:
        return self.with_links(links_without(self.rows, self.topology, flags))

    def rows_of(self, flags: np.ndarray, table: str) -> np.ndarray:
        return rows_of_edges(self.rows, self.topology, flags).get(table, np.empty(0, np.int64))

    def origins(self, edges: np.ndarray) -> dict[str, pl.Series]:
        """Their kind, their table, their first row in it, and their count of rows."""
        topology = self.topology
        assert topology.first_line is not None
        real, kinds = edges[edges >= 0], topology.kinds or self.rows.relations
        types = np.zeros(len(real), np.int16) if topology.edge_type is None else topology.edge_type[real]
        counts = np.ones(len(real)) if topology.history is None else topology.history[real, 0]
        columns = {
            "link": pl.Series([kind.name for kind in kinds], dtype=pl.String).gather(types),
            "table": pl.Series([kind.table for kind in kinds], dtype=pl.String).gather(types),
            "row": pl.Series(topology.first_line[real]),
            "rows": pl.Series(counts).cast(pl.Int64),
        }
        if len(real) == len(edges):
            return columns
        places = pl.Series(np.cumsum(edges >= 0) - 1).set(pl.Series(edges < 0), None)
        return {name: column.gather(places) for name, column in columns.items()}
