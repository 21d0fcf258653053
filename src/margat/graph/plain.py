"""The links of a graph that is no more than its topology."""

import numpy as np
import polars as pl

from margat.graph.graph import Graph
from margat.graph.links import Links, NodeTable, Relation


def plain_links(graph: Graph) -> Links:
    """Each distinct edge as one row of a table named "edges"."""
    rows = np.arange(graph.num_edges, dtype=np.int32)
    edges = Relation("edges", "edges", ("source", "target"), (0, 0), graph.directed, graph.edge_index, rows, rows)
    values = {} if graph.edge_attr is None else {"edges": graph.edge_attr}
    tables = [NodeTable("nodes", pl.int_range(graph.num_nodes, eager=True))]  # ids matter only with several tables
    return Links(tables, [edges], one_way=graph.directed, values=values, topology=graph.topology)


def links_or_plain(graph: Graph) -> Links:
    return graph.links or plain_links(graph)
