"""`Graph`, its topology and splits, the adjacency that the kernels walk, and the store."""

from margat.graph.adjacency import Adjacency
from margat.graph.graph import Graph

__all__ = ["Adjacency", "Graph"]
