"""Finds and judges the edges that arrive, after training, between two nodes that the run already knew."""

import numpy as np

from margat.database import Database
from margat.trust.known import KnownGraph


class Arrivals:
    """What is new in one graph."""

    def __init__(self, known: KnownGraph, database: Database) -> None:
        self._known, self._numbers = known, known.numbers_in(database)
        ends = self._numbers[database.edge_index]
        late = self._are_late(ends)
        self.ends = ends[:, late]  # as the known graph numbers them
        self.doubts = np.zeros(database.num_edges)  # in each of the graph's edges
        self.doubts[late] = known.doubts(self.ends)

    def _are_late(self, ends: np.ndarray) -> np.ndarray:
        return (ends >= 0).all(0) & (ends[0] != ends[1]) & ~self._known.has(ends)

    def doubts_in(self, ends: np.ndarray) -> np.ndarray:
        """In more edges, if they were added to the graph. An end of -1 is a new node."""
        ends = np.where(ends >= 0, self._numbers[ends], -1)
        late, doubts = self._are_late(ends), np.zeros(ends.shape[1])
        if late.any():
            doubts[late] = self._known.doubts(np.c_[ends[:, late], self.ends])[: late.sum()]
        return doubts
