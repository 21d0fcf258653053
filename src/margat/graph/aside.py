"""Edges that a run has set aside as false. They are kept by their ends' ids, so that any order of rows finds them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from margat.graph.graph import Graph, changed, with_edges
from margat.graph.ids import id_series
from margat.graph.merging import edge_attr_of, links_without, topology_of


def without_edges(graph: Graph, flags: np.ndarray) -> Graph:
    """The graph less the edges that are flagged, and their rows. The others keep their order."""
    if graph.links is None:
        attr = None if graph.edge_attr is None else graph.edge_attr[~flags]
        topology, lines = with_edges(graph, graph.edge_index[:, ~flags]).topology, graph.topology.first_line
        topology = replace(topology, first_line=None if lines is None else lines[~flags])
        return changed(graph, topology=topology, edge_attr=attr)
    links = links_without(graph.links, graph.topology, flags)
    topology = topology_of(links)
    return changed(graph, links=links, topology=topology, edge_attr=edge_attr_of(links, topology))


def _ends(graph: Graph) -> pl.DataFrame:
    ids = id_series(graph).cast(pl.String)
    ends = pl.DataFrame({"source": ids.gather(graph.edge_index[0]), "target": ids.gather(graph.edge_index[1])})
    if graph.directed:
        return ends
    return ends.select(source=pl.min_horizontal(pl.all()), target=pl.max_horizontal(pl.all()))


@dataclass(frozen=True)
class SetAside:
    ends: pl.DataFrame  # `source` and `target`
    evidence: str  # why, in a sentence

    @classmethod
    def of(cls, graph: Graph, flags: np.ndarray, evidence: str) -> "SetAside":
        return cls(_ends(graph).filter(flags), evidence)

    def flags(self, graph: Graph) -> np.ndarray:
        """Which of the graph's edges are among them."""
        listed = self.ends.with_columns(listed=True)
        found = _ends(graph).join(listed, on=["source", "target"], how="left", maintain_order="left")
        return found["listed"].is_not_null().to_numpy()

    def __str__(self) -> str:
        return f"{self.evidence} The model does without {len(self.ends):,} edges; screening=false keeps them."
