"""The links of a graph that is no more than its topology."""

import numpy as np

from margat.graph.graph import Graph
from margat.graph.ids import id_series
from margat.graph.links import Links, NodeTable, Relation


def links_or_plain(graph: Graph) -> Links:
    """The graph's own links, or else each distinct edge as one row of a table named "edges"."""
    if graph.links is not None:
        return graph.links
    rows = np.arange(graph.num_edges, dtype=np.int32)
    edges = Relation("edges", "edges", ("source", "target"), (0, 0), graph.directed, graph.edge_index, rows, rows)
    values = {} if graph.edge_attr is None else {"edges": graph.edge_attr}
    return Links([NodeTable("nodes", id_series(graph))], [edges], one_way=graph.directed, values=values)
