"""What the training labels and the graph look like. Nothing here reads a held-out label."""

import numpy as np

from margat.config import Profile
from margat.errors import MargatError, warn
from margat.features.scaling import is_bag_of_words, sample_step
from margat.features.structure import STRUCTURE_NAMES
from margat.graph import Graph
from margat.graph.arrays import Matrix
from margat.graph.splits import draw_split, labelled
from margat.tables.limits import CLASSES
from margat.training.model import Task

_MOST_EDGES = 1 << 20
_MOST_VALIDATION = 50_000
_TELLING = 0.2  # the share of the variance that the classes explain


def training_masks(graph: Graph, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labelled nodes that train, and those that validate."""
    train, val = graph.train_mask & labelled(graph.y), graph.val_mask & labelled(graph.y)
    if not train.any():
        raise MargatError("No training node has a label. Check the label and split columns, or y and train_mask.")
    if not val.any():
        train, val, _ = draw_split(graph.y, train, graph.graph_id, seed, test=False)
        if val.any():
            warn(f"No validation node has a label, so {val.sum():,} training nodes choose the epoch instead.")
        else:
            val = train
            warn("There are too few labels to hold any out, so the training nodes choose the epoch.")
    if val.sum() > _MOST_VALIDATION:  # more would slow each epoch and tell no more
        val = val & (np.random.default_rng(seed).random(len(val)) < _MOST_VALIDATION / val.sum())
    return train, val


def task_of(labels: np.ndarray) -> Task:
    """`labels` are the training nodes'. A class beyond them gets no output."""
    if labels.ndim == 2:
        return Task(labels.shape[1], multi_label=True)
    if labels.max() >= CLASSES:
        raise MargatError(f"Class numbers reach {labels.max():,}, and the limit is {CLASSES:,}. Number them from 0.")
    counts = np.bincount(labels)
    if np.count_nonzero(counts) < 2:
        raise MargatError("The training nodes all have the same class. Label some nodes of another.")
    return Task(len(counts), multi_label=False, positive=int(counts[1] <= counts[0]))


def homophily(edges: np.ndarray, labels: np.ndarray) -> tuple[float, float] | None:
    """The share of edges within a class, and that share adjusted for chance. None if no edge tells."""
    edges = edges[:, :: max(1, edges.shape[1] // _MOST_EDGES)]
    edges = edges[:, labelled(labels)[edges].all(0) & (edges[0] != edges[1])]
    if edges.shape[1] == 0:
        return None
    if labels.ndim == 2:
        edges = edges[:, :: max(1, edges.shape[1] * labels.shape[1] >> 24)]
    ends = labels[edges]
    shares = np.bincount(ends.ravel()) / ends.size if labels.ndim == 1 else ends.mean((0, 1))
    chance = shares @ shares if labels.ndim == 1 else np.mean(shares**2 + (1 - shares) ** 2)
    within = float((ends[0] == ends[1]).mean())
    return within, float((within - chance) / max(1 - chance, 1e-9))


def length_tells_class(x: Matrix, labels: np.ndarray) -> bool:
    """Whether the classes of a bag of words differ much in length, which scaling rows to length 1 would hide."""
    known = np.flatnonzero(labelled(labels))[:: sample_step(x)]
    if labels.ndim == 2 or not is_bag_of_words(rows := x[known]):
        return False
    lengths = np.log1p(np.asarray((rows != 0).sum(1)).ravel())
    _, classes, sizes = np.unique(labels[known], return_inverse=True, return_counts=True)
    if len(lengths) <= len(sizes):
        return False
    within = np.square(lengths - (np.bincount(classes, lengths) / sizes)[classes]).sum() / (len(lengths) - len(sizes))
    return bool(within < (1 - _TELLING) * lengths.var(ddof=1) - 1e-12)


def profile(graph: Graph, labels: np.ndarray, task: Task) -> Profile:
    """`labels` holds -1 outside the training nodes."""
    known = labels[labelled(labels)]
    counts = np.ones(1) if task.multi_label else np.unique(known, return_counts=True)[1]
    measured = homophily(graph.edge_index, labels)
    return Profile(
        train_nodes=len(known),
        features=graph.x.shape[1] or len(STRUCTURE_NAMES),
        classes=task.classes,
        multi_label=task.multi_label,
        imbalance=float(counts.max() / counts.min()),
        homophily=1.0 if measured is None else measured[1],
        collection=graph.graph_id is not None,
        graphs=1 if graph.graph_id is None else len(np.unique(graph.graph_id[labelled(labels)])),
    )
