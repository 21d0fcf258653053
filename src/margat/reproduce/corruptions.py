"""The ways in which experiments change a graph. A change is written `name:amount`, as in `random:0.5`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from margat.database import Database, Examples
from margat.database.noise import add_edges, add_random_edges, random_pairs, random_partners
from margat.features.scaling import Scaler
from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.evidence import Cosine
from margat.reading.dataset import Dataset
from margat.tables.split_names import NO_PART, TRAIN, VAL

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


def _lookalikes(dataset: Dataset, ratio: float, random: Random) -> Dataset:
    """Each edge joins a node to the most similar of 50 random nodes that is of another class.

    This attacker knows every label. The model sees only the edges.
    """
    graph, y = dataset.encoded, dataset.examples.labels
    ends = random.integers(graph.num_nodes, size=round(ratio * graph.num_edges))
    others = random.integers(graph.num_nodes, size=(len(ends), _LOOKALIKE_DRAWS))
    cosines = similarity(graph, np.stack([others.ravel(), ends.repeat(_LOOKALIKE_DRAWS)])).reshape(others.shape)
    cosines[y[others] == y[ends, None]] = -2
    pairs = np.stack([ends, others[np.arange(len(ends)), cosines.argmax(1)]])
    return Dataset(add_edges(graph, pairs, random), dataset.examples)


def _hubs(graph: Database, ratio: float, random: Random) -> Database:
    """One node in 200 turns spammer, and links to random nodes."""
    hubs = random.permutation(graph.num_nodes)[: max(1, round(_HUB_SHARE * graph.num_nodes))]
    ends = random.choice(hubs, round(ratio * graph.num_edges))
    return add_edges(graph, np.stack([ends, random_partners(graph, ends, random)]), random)


def _pruned(graph: Database, threshold: float, random: Random) -> Database:
    """A defence, not a corruption: drop the edges whose ends are less similar than this."""
    return graph.with_edges(graph.edge_index[:, similarity(graph, graph.edge_index) >= threshold])


def _few_labels(examples: Examples, per_class: float, random: Random) -> Examples:
    """Keep the first training nodes of each class. On Planetoid, 20 gives the split of Yang et al."""
    part, trains = examples.part.copy(), examples.part == TRAIN
    for label in np.unique(examples.labels[trains]):
        part[np.flatnonzero(trains & (examples.labels == label))[int(per_class) :]] = NO_PART
    return replace(examples, part=part, drawn=None)


def _fold(examples: Examples, fold: float, random: Random) -> Examples:
    """Validate on another part, at least a fifth, of the training and validation nodes. The test nodes stay."""
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(examples.part, (TRAIN, VAL))))
    size = max(int((examples.part == VAL).sum()), len(nodes) // 5)
    part = examples.part.copy()
    part[nodes] = TRAIN
    part[np.roll(nodes, -int(fold) * size)[:size]] = VAL
    return replace(examples, part=part, drawn=None)


def _flipped(examples: Examples, share: float, random: Random) -> Examples:
    nodes, y = np.flatnonzero(examples.part == TRAIN), examples.labels.copy()
    classes, nodes = y[nodes].max() + 1, random.permutation(nodes)[: round(share * len(nodes))]
    y[nodes] = (y[nodes] + random.integers(1, classes, len(nodes))) % classes
    return replace(examples, labels=y)


_GRAPH_CHANGES: dict[str, Callable[[Database, float, Random], Database]] = {
    "random": add_random_edges,
    "per-node": _per_node,
    "dropped": _dropped,
    "rewired": _rewired,
    "hubs": _hubs,
    "pruned": _pruned,
    "featureless": lambda graph, *_: replace(graph, features=np.empty((graph.num_nodes, 0), np.float32)),
}
_LABEL_CHANGES = {"labels": _few_labels, "flipped": _flipped, "fold": _fold}


def corrupt(dataset: Dataset, changes: str, seed: int) -> Dataset:
    """Apply the space-separated `changes` in turn. A seed gives every model the same graph."""
    random = np.random.default_rng([seed, 1_000_003])  # apart from the streams that draw training's decoys
    for change in changes.split():
        name, amount = change.split(":")
        if name == "lookalikes":
            dataset = _lookalikes(dataset, float(amount), random)
        elif name in _LABEL_CHANGES:
            dataset = Dataset(dataset.encoded, _LABEL_CHANGES[name](dataset.examples, float(amount), random))
        else:
            dataset = Dataset(_GRAPH_CHANGES[name](dataset.encoded, float(amount), random), dataset.examples)
    return dataset
