"""Adds false edges to a graph: decoys for training, and noise for experiments."""

from dataclasses import replace

import numpy as np

from margat.graph.graph import Graph, changed, with_edges


def random_partners(graph: Graph, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each of `nodes`, a uniform draw from its own graph and its own table."""
    if (types := graph.topology.node_type) is not None:
        return random.integers(*(np.searchsorted(types, types[nodes], side) for side in ("left", "right")))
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
    if (history := graph.topology.history) is not None:
        borrowed = history[noisy.edge_index[0, graph.num_edges :] % len(history)]
        noisy.topology = replace(noisy.topology, history=np.concatenate([history, borrowed]))
    return noisy


def add_decoys(graph: Graph, count: int, random: np.random.Generator) -> Graph:
    """Add about `count` random edges. Where edges have kinds, each copies a real one but for its ends."""
    topology = graph.topology
    if not topology.typed:
        return add_edges(graph, random_pairs(graph, count, random), random)
    originals = random.integers(graph.num_edges, size=count if graph.num_edges else 0)
    pairs = np.stack([random_partners(graph, ends, random) for ends in topology.index[:, originals]])
    return add_copies(graph, pairs, originals)[0]


def add_copies(graph: Graph, pairs: np.ndarray, originals: np.ndarray) -> tuple[Graph, np.ndarray]:
    """With those `pairs` added that are new, each like one of the `originals` but for its ends; and their places."""
    keys = pairs if graph.directed else np.sort(pairs, 0)
    new = np.sort(np.unique((keys[0].astype(np.int64) << 32) + keys[1], return_index=True)[1])
    new = new[~graph.topology.linked(*pairs[:, new])]
    attr = None if graph.edge_attr is None else np.concatenate([graph.edge_attr, graph.edge_attr[originals[new]]])
    return changed(
        graph.as_arrays(), topology=graph.topology.with_copies(pairs[:, new], originals[new]), edge_attr=attr
    ), new


def add_random_edges(graph: Graph, ratio: float, random: np.random.Generator) -> Graph:
    """Add about `ratio` random edges for each real one."""
    return add_decoys(graph, round(ratio * graph.num_edges), random)
