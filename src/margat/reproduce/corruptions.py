"""The ways in which experiments change a graph. A change is written `name:amount`, as in `random:0.5`."""

from collections.abc import Callable

import numpy as np
import torch

from margat.database import Database
from margat.database.noise import add_edges, add_random_edges, random_pairs, random_partners
from margat.features.scaling import Scaler
from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.evidence import Cosine
from margat.reading.graph import Graph

Random = np.random.Generator
_LOOKALIKE_DRAWS = 50
_HUB_SHARE = 0.005


def similarity(graph: Database, pairs: np.ndarray) -> np.ndarray:
    """The TF-IDF cosine of each pair's features."""
    scaler = Scaler.fit(graph.x, "auto")
    rows = Adjacency.from_arrays(np.arange(pairs.shape[1] + 1), pairs[0], graph.num_nodes)
    return Cosine(scaler.storage(graph.x), scaler.shift, scaler.scale)(
        rows, torch.tensor(pairs[1], dtype=torch.int64)
    ).numpy()


def _per_node(graph: Database, share: float, random: Random) -> Database:
    """The paper's procedure: choose a share of the nodes, and give each one random edge."""
    nodes = random.permutation(graph.num_nodes)[: round(share * graph.num_nodes)]
    return add_edges(graph, np.stack([nodes, random_partners(graph, nodes, random)]), random)


def _dropped(graph: Database, share: float, random: Random) -> Database:
    return graph.with_edges(graph.edge_index[:, random.permutation(graph.num_edges)[round(share * graph.num_edges) :]])


def _rewired(graph: Database, share: float, random: Random) -> Database:
    return add_edges(
        _dropped(graph, share, random), random_pairs(graph, round(share * graph.num_edges), random), random
    )


def _lookalikes(graph: Graph, ratio: float, random: Random) -> Graph:
    """Each edge joins a node to the most similar of 50 random nodes that is of another class.

    This attacker knows every label. The model sees only the edges.
    """
    ends = random.integers(graph.num_nodes, size=round(ratio * graph.num_edges))
    others = random.integers(graph.num_nodes, size=(len(ends), _LOOKALIKE_DRAWS))
    cosines = similarity(graph._database(), np.stack([others.ravel(), ends.repeat(_LOOKALIKE_DRAWS)])).reshape(
        others.shape
    )
    cosines[graph.y[others] == graph.y[ends, None]] = -2
    pairs = np.stack([ends, others[np.arange(len(ends)), cosines.argmax(1)]])
    return Graph._of(add_edges(graph._database(), pairs, random), graph._examples())


def _hubs(graph: Database, ratio: float, random: Random) -> Database:
    """One node in 200 turns spammer, and links to random nodes."""
    hubs = random.permutation(graph.num_nodes)[: max(1, round(_HUB_SHARE * graph.num_nodes))]
    ends = random.choice(hubs, round(ratio * graph.num_edges))
    return add_edges(graph, np.stack([ends, random_partners(graph, ends, random)]), random)


def _pruned(graph: Database, threshold: float, random: Random) -> Database:
    """A defence, not a corruption: drop the edges whose ends are less similar than this."""
    return graph.with_edges(graph.edge_index[:, similarity(graph, graph.edge_index) >= threshold])


def _few_labels(graph: Graph, per_class: float, random: Random) -> Graph:
    """Keep the first training nodes of each class. On Planetoid, 20 gives the split of Yang et al."""
    train = np.zeros(graph.num_nodes, bool)
    for label in np.unique(graph.y[graph.train_mask]):
        train[np.flatnonzero(graph.train_mask & (graph.y == label))[: int(per_class)]] = True
    return graph._with(train_mask=train)


def _fold(graph: Graph, fold: int) -> Graph:
    """Validate on another part, at least a fifth, of the training and validation nodes. The test nodes stay."""
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(graph.train_mask | graph.val_mask))
    size = max(graph.val_mask.sum(), len(nodes) // 5)
    val = np.isin(np.arange(graph.num_nodes), np.roll(nodes, -fold * size)[:size])
    return graph._with(val_mask=val, train_mask=(graph.train_mask | graph.val_mask) & ~val)


def _flipped(graph: Graph, share: float, random: Random) -> Graph:
    nodes, y = np.flatnonzero(graph.train_mask), graph.y.copy()
    classes, nodes = y[nodes].max() + 1, random.permutation(nodes)[: round(share * len(nodes))]
    y[nodes] = (y[nodes] + random.integers(1, classes, len(nodes))) % classes
    return graph._with(y=y)


_EDGE_CHANGES: dict[str, Callable[[Database, float, Random], Database]] = {
    "random": add_random_edges,
    "per-node": _per_node,
    "dropped": _dropped,
    "rewired": _rewired,
    "hubs": _hubs,
    "pruned": _pruned,
}
_CHANGES: dict[str, Callable[[Graph, float, Random], Graph]] = {
    "lookalikes": _lookalikes,
    "labels": _few_labels,
    "flipped": _flipped,
    "featureless": lambda graph, *_: graph._with(x=np.empty((graph.num_nodes, 0), np.float32)),
    "fold": lambda graph, fold, _: _fold(graph, int(fold)),
}


def corrupt(graph: Graph, changes: str, seed: int) -> Graph:
    """Apply the space-separated `changes` in turn. A seed gives every model the same graph."""
    random = np.random.default_rng([seed, 1_000_003])  # apart from the streams that draw training's decoys
    for change in changes.split():
        name, amount = change.split(":")
        if name in _EDGE_CHANGES:
            graph = Graph._of(_EDGE_CHANGES[name](graph._database(), float(amount), random), graph._examples())
        else:
            graph = _CHANGES[name](graph, float(amount), random)
    return graph
