"""Labelled nodes may never be adjacent, as authors who meet only through papers.

For L_b, a neighbour that can have no label then stands for one of its other labelled neighbours, drawn at random.
"""

import numpy as np

from margat.graph.topology import Topology


class StandIns:
    """`known` flags the labelled nodes, which are among the first `predicted`."""

    def __init__(self, topology: Topology, known: np.ndarray, predicted: int) -> None:
        pointer, sources = topology.neighbours.arrays()
        first = pointer[predicted]
        labelled = known[sources[first:]]
        self.predicted, self.labelled = predicted, sources[first:][labelled]
        self.pointer = np.r_[0, np.cumsum(labelled)][pointer[predicted:] - first]

    def of(self, sources: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The node whose label speaks for each source at its target: itself, unless it is of another table."""
        result, places = sources.copy(), np.flatnonzero(sources >= self.predicted)
        rows = sources[places] - self.predicted
        starts, counts = self.pointer[rows], self.pointer[rows + 1] - self.pointer[rows]
        places, starts, counts = places[counts > 0], starts[counts > 0], counts[counts > 0]
        drawn = random.integers(counts)
        drawn = np.where(self.labelled[starts + drawn] == targets[places], (drawn + 1) % counts, drawn)
        chosen = self.labelled[starts + drawn]
        result[places] = np.where(chosen == targets[places], sources[places], chosen)
        return result
