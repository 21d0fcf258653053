"""What training may see: nothing of a held-out graph, and nothing after the last label that it learns from."""

import numpy as np

from margat._arrays import labelled
from margat.graph.graph import MASKS, Graph, changed
from margat.graph.merging import edge_attr_of, topology_of


def horizon(graph: Graph) -> float:
    """The time of the last row that trains or validates; infinite if rows are not predicted as of a time."""
    learned = (graph.train_mask | graph.val_mask) & labelled(graph.y)
    if graph.links is None or graph.links.time is None or not graph.links.timed or not learned.any():
        return np.inf
    return float(graph.links.time[: graph.num_nodes][learned].max())


def visible_nodes(graph: Graph) -> np.ndarray:
    """A flag for each node of the topology."""
    if graph.links is not None and graph.links.time is not None and graph.links.timed:
        return graph.links.time <= horizon(graph)
    if graph.graph_id is None or not graph.train_mask.any():
        return np.ones(graph.topology.num_nodes, bool)
    return np.isin(graph.graph_id, graph.graph_id[graph.train_mask])


def upto_horizon(graph: Graph) -> Graph:
    """The graph as it stood then. Even its size must not depend on what came later, since random draws do."""
    if graph.links is None or np.isinf(last := horizon(graph)):
        return graph
    links, kept = graph.links.upto(last)
    topology, predicted = topology_of(links), kept[: graph.num_nodes]
    rows = {name: getattr(graph, name)[predicted] for name in ("y", "ids", *MASKS)}
    x, attr = graph.x[np.flatnonzero(kept)], edge_attr_of(links, topology)
    return changed(graph, **rows, x=x, edge_attr=attr, links=links, topology=topology, tables=None)
