"""The forms of a graph that the kernels walk."""

from margat.graph.adjacency import Adjacency

__all__ = ["Adjacency"]
