"""Adds false edges to a graph: decoys for training, and noise for experiments."""

from dataclasses import replace

import numpy as np

from margat.database.database import Database
from margat.graph.topology import Topology


def random_partners(database: Database, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each of `nodes`, a uniform draw from its own graph and its own table."""
    if (types := database.topology.node_type) is not None:
        return random.integers(*(np.searchsorted(types, types[nodes], side) for side in ("left", "right")))
    if database.graph_id is None:
        return random.integers(database.num_nodes, size=len(nodes))
    sizes = np.bincount(database.graph_id)
    group = database.graph_id[nodes]
    members = np.argsort(database.graph_id, kind="stable")
    return members[(np.cumsum(sizes) - sizes)[group] + random.integers(sizes[group])]


def random_pairs(database: Database, count: int, random: np.random.Generator) -> np.ndarray:
    ends = random.integers(database.num_nodes, size=count)
    return np.stack([ends, random_partners(database, ends, random)])


def _lent(real: np.ndarray | None, lenders: np.ndarray, noisy: Topology) -> np.ndarray | None:
    """For each edge, the mean of its lenders' values. A pair that repeated a real edge must not blur that one's."""
    if real is None:
        return None
    return np.concatenate([real, noisy.mean_per_edge(real[lenders])[len(real) :]])


def add_edges(database: Database, pairs: np.ndarray, random: np.random.Generator) -> Database:
    """The graph's own edges, in place, followed by those `pairs` that are new.

    They borrow the features of real edges, so that those don't give them away.
    """
    pairs = pairs[:, pairs[0] != pairs[1]].astype(np.int32)
    if database.edge_attr is not None and not database.num_edges:
        return database
    real = database.edges.merged()
    topology = Topology.of(
        np.concatenate([database.edge_index, pairs], 1), database.num_nodes, directed=database.directed
    )
    if (history := real.topology.history) is not None:
        borrowed = history[topology.index[0, database.num_edges :] % len(history)]
        topology = replace(topology, history=np.concatenate([history, borrowed]))
    noisy = replace(real, topology=topology)
    if real.attr is not None:
        lenders = np.r_[: database.num_edges, random.integers(database.num_edges, size=pairs.shape[1])]
        noisy = replace(noisy, attr=_lent(real.attr, lenders, topology), cells=_lent(real.cells, lenders, topology))
    return replace(database, edges=noisy, tables=None)


def add_decoys(database: Database, count: int, random: np.random.Generator) -> Database:
    """Add about `count` random edges. Where edges have kinds, each copies a real one but for its ends."""
    topology = database.topology
    if not topology.typed:
        return add_edges(database, random_pairs(database, count, random), random)
    originals = random.integers(database.num_edges, size=count if database.num_edges else 0)
    pairs = np.stack([random_partners(database, ends, random) for ends in topology.index[:, originals]])
    return add_copies(database, pairs, originals)[0]


def add_copies(database: Database, pairs: np.ndarray, originals: np.ndarray) -> tuple[Database, np.ndarray]:
    """With those `pairs` added that are new, each like one of the `originals` but for its ends; and their places."""
    keys = pairs if database.directed else np.sort(pairs, 0)
    new = np.sort(np.unique((keys[0].astype(np.int64) << 32) + keys[1], return_index=True)[1])
    new = new[~database.topology.linked(*pairs[:, new])]
    topology = database.topology.with_copies(pairs[:, new], originals[new])
    lenders = np.r_[: database.num_edges, originals[new]]
    edges = database.edges.with_topology(topology).with_features_of(database.edges, lenders)
    return replace(database, edges=edges), new


def add_random_edges(database: Database, ratio: float, random: np.random.Generator) -> Database:
    """Add about `ratio` random edges for each real one."""
    return add_decoys(database, round(ratio * database.num_edges), random)
