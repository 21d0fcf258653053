"""`Graph`, and the adjacency that the kernels walk."""

from margat.graph.adjacency import Adjacency
from margat.graph.graph import Graph

__all__ = ["Adjacency", "Graph"]
