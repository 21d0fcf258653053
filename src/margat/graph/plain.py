"""The links of a graph that is no more than its topology."""

import numpy as np
import polars as pl

from margat.graph.graph import Graph, changed
from margat.graph.links import Links, NodeTable, Relation
from margat.graph.topology import Topology


def plain_links(graph: Graph, *, directed: bool) -> Links:
    """Each distinct edge as one row of a table named "edges"."""
    if graph.directed != directed:
        ways = [graph.edge_index, graph.edge_index[::-1]] if directed else [graph.edge_index]
        topology = Topology.of(np.concatenate(ways, 1), graph.num_nodes, directed=directed)
        attr = None if graph.edge_attr is None else topology.mean_per_edge(np.tile(graph.edge_attr, (len(ways), 1)))
        graph = changed(graph, topology=topology, edge_attr=attr)
    rows = np.arange(graph.num_edges, dtype=np.int32)
    edges = Relation("edges", "edges", ("source", "target"), (0, 0), graph.directed, graph.edge_index, rows, rows)
    values = {} if graph.edge_attr is None else {"edges": graph.edge_attr}
    tables = [NodeTable("nodes", pl.int_range(graph.num_nodes, eager=True))]  # ids matter only with several tables
    return Links(tables, [edges], one_way=graph.directed, values=values, topology=graph.topology)


def links_or_plain(graph: Graph) -> Links:
    return graph.links or plain_links(graph, directed=graph.directed)
