"""Adds false edges to a graph: decoys for training, and noise for experiments."""

import numpy as np

from margat.graph.graph import Graph, with_edges


def random_partners(graph: Graph, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each of `nodes`, a uniform draw from its own graph."""
    if graph.graph_id is None:
        return random.integers(graph.num_nodes, size=len(nodes))
    sizes = np.bincount(graph.graph_id)
    group = graph.graph_id[nodes]
    members = np.argsort(graph.graph_id, kind="stable")
    return members[(np.cumsum(sizes) - sizes)[group] + random.integers(sizes[group])]


def random_pairs(graph: Graph, count: int, random: np.random.Generator) -> np.ndarray:
    ends = random.integers(graph.num_nodes, size=count)
    return np.stack([ends, random_partners(graph, ends, random)])


def add_edges(graph: Graph, pairs: np.ndarray, random: np.random.Generator) -> Graph:
    """The graph's own edges, in place, followed by those `pairs` that are new.

    They borrow the features of real edges, so that those don't give them away.
    """
    pairs = pairs[:, pairs[0] != pairs[1]].astype(np.int32)
    attr = graph.edge_attr
    if attr is not None:
        if len(attr) == 0:
            return graph
        attr = np.concatenate([attr, attr[random.integers(len(attr), size=pairs.shape[1])]])
    noisy = with_edges(graph, np.concatenate([graph.edge_index, pairs], 1), attr)
    if noisy.edge_attr is not None:  # a pair that repeated a real edge must not blur its features
        noisy.edge_attr[: graph.num_edges] = graph.edge_attr
    return noisy


def add_random_edges(graph: Graph, ratio: float, random: np.random.Generator) -> Graph:
    """Add about `ratio` random edges for each real one."""
    return add_edges(graph, random_pairs(graph, round(ratio * graph.num_edges), random), random)
