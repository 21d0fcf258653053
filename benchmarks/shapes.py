"""The graphs and layer sizes that the benchmarks time. Peers' workers import this too: NumPy only."""

from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    nodes: int
    edges: int
    inputs: int
    heads: int
    channels: int
    power_law: bool = False
    graphs: int = 0  # in a minibatch, which goes through three layers and has new edges at every step


SHAPES = {
    "cora": Shape(2_708, 10_556, 64, 8, 8),
    "pubmed": Shape(19_717, 88_648, 64, 8, 8),
    "ppi": Shape(2_400, 68_000, 512, 4, 128),
    "arxiv": Shape(169_343, 2_300_000, 128, 4, 32),
    "power-law": Shape(50_000, 1_000_000, 64, 4, 16, power_law=True),
    "odd-7": Shape(19_717, 88_648, 64, 8, 7),
    "odd-21": Shape(20_000, 400_000, 50, 3, 21),
}
# With their own edges, both ways, and their nodes in the published order. `layers.py` reads those.
REAL = {
    "real Pubmed": Shape(19_717, 88_648, 64, 8, 8),
    "real Amazon Photo": Shape(7_650, 238_162, 64, 8, 8),
    "real tolokers": Shape(11_758, 1_038_000, 64, 8, 8),
}
MINIBATCHES = {
    f"batch of {graphs}": Shape(30 * graphs, 90 * graphs, 64, 4, 16, graphs=graphs) for graphs in (1, 8, 32, 256)
}
# Beyond cache size, a factor of ten apart.
SCALING = {"x1": Shape(200_000, 2_000_000, 64, 4, 16), "x10": Shape(2_000_000, 20_000_000, 64, 4, 16)}


def endpoints(nodes: int, count: int, random: np.random.Generator, *, power_law: bool) -> np.ndarray:
    """Uniform nodes, or nodes whose degrees then follow a power law with exponent 2.5."""
    if not power_law:
        return random.integers(nodes, size=count)
    return random.permutation(nodes)[(nodes * random.random(count) ** 3).astype(np.int64)]


def edge_list(shape: Shape, seed: int = 0) -> np.ndarray:
    """An unsorted `[2, edges]` list."""
    random = np.random.default_rng(seed)
    if shape.graphs:
        nodes, edges = shape.nodes // shape.graphs, shape.edges // shape.graphs
        first_nodes = np.repeat(np.arange(shape.graphs) * nodes, edges)
        return first_nodes + random.integers(nodes, size=(2, shape.edges))
    return np.stack([endpoints(shape.nodes, shape.edges, random, power_law=shape.power_law) for _ in range(2)])
