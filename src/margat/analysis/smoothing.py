"""How alike the nodes' representations become, layer by layer."""

import numpy as np
from scipy import sparse

from margat.database import Database

_SAMPLE = 20_000


def spread(hidden: np.ndarray) -> float:
    """The mean cosine distance between two nodes: 0 once all point the same way."""
    rows = np.asarray(hidden[:: max(1, len(hidden) // _SAMPLE)], np.float64)
    centre = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)).mean(0)
    return float(max(0.0, 1 - centre @ centre))


def lazy_walk(database: Database, steps: int) -> tuple[list[float], list[float]]:
    """Theorem 3 on the largest component: the lazy walk's distance Δ(t) from its limit, and the bound on it.

    Solving the theorem's condition for c gives Δ(t) ≤ exp(-t λ₁ / 4) / sqrt(min π). The graph must
    be small: the walk is followed from every node at once.
    """
    from scipy.sparse.csgraph import connected_components

    pointer, sources = database.topology.neighbours.arrays()
    links = sparse.csr_array((np.ones(len(sources)), sources, pointer))
    component = connected_components(links, directed=False)[1]
    largest = np.flatnonzero(component == np.bincount(component).argmax())
    links = links[largest][:, largest].toarray()
    degree = links.sum(1)
    limit = degree / degree.sum()
    values, vectors = np.linalg.eigh(np.eye(len(degree)) - links / np.sqrt(np.outer(degree, degree)))
    times = np.arange(1, steps + 1)
    distances = np.sqrt(vectors[:, 1:] ** 2 @ (1 - values[1:, None] / 2) ** (2 * times) / limit[:, None]).max(0)
    return distances.tolist(), (np.exp(-times * values[1] / 4) / np.sqrt(limit.min())).tolist()
