"""Judges the edges that arrive, after training, between two nodes that the run already knew.

The run's own predictions are the evidence. They never read those edges, so the edges can't vouch for each other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.ids import id_series

_MOST_EDGES = 2_000_000  # that a run keeps, at 8 bytes each
_LEAST_HOMOPHILY = 0.5  # adjusted for chance. Below it, an edge that crosses classes is no surprise.
_MOST_HOMOPHILY = 0.9  # since a prediction is sometimes sure and wrong
# The share of wrong edges among a few new ones, and how many edges that guess is worth. They were chosen against the
# greedy search, on the validation nodes of Cora.
_FIRST_GUESS, _WORTH = 0.6, 10
_ROUNDS = 200


def _codes(ends: np.ndarray, *, directed: bool) -> np.ndarray:
    first, second = ends if directed else (ends.min(0), ends.max(0))
    return first.astype(np.int64) << 32 | second


@dataclass(frozen=True)
class KnownGraph:
    ids: pl.Series
    edges: np.ndarray  # a number for each, in ascending order
    beliefs: np.ndarray  # [nodes, classes]
    homophily: float

    @classmethod
    def of(cls, database: Database, beliefs: np.ndarray, homophily: float) -> Self | None:
        if database.num_edges > _MOST_EDGES or homophily < _LEAST_HOMOPHILY:
            return None
        edges = np.sort(_codes(database.edge_index, directed=database.directed))
        return cls(
            id_series(database).cast(pl.String), edges, beliefs.astype(np.float16), min(homophily, _MOST_HOMOPHILY)
        )

    def has(self, ends: np.ndarray, *, directed: bool) -> np.ndarray:
        codes = _codes(ends, directed=directed)
        return self.edges.take(np.searchsorted(self.edges, codes), mode="clip") == codes

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.beliefs.mean(0, dtype=np.float64).clip(1e-6)

    def support(self, ends: np.ndarray) -> np.ndarray:
        """How much likelier each pair is as a true edge than as a random one."""
        first, second = self.beliefs[ends].astype(np.float32)
        return self.homophily * (first * second / self._shares).sum(1) + 1 - self.homophily

    def state(self) -> dict[str, np.ndarray]:
        return {"edges": self.edges, "beliefs": self.beliefs, "homophily": np.array([self.homophily])}

    @classmethod
    def restored(cls, ids: pl.Series, state: dict[str, np.ndarray]) -> Self:
        if len(state["beliefs"]) != len(ids) or not len(state["edges"]):
            raise ValueError("its known graph is malformed")
        return cls(ids, state["edges"], state["beliefs"], state["homophily"].item())


def _doubts(support: np.ndarray) -> np.ndarray:
    """The share of wrong edges is fitted along with them, so that the honest growth of a graph is left alone."""
    share = _FIRST_GUESS
    for _ in range(_ROUNDS):
        doubts = share / (share + (1 - share) * support)
        share, before = (doubts.sum() + _WORTH * _FIRST_GUESS) / (len(doubts) + _WORTH), share
        if abs(share - before) < 1e-4:
            break
    return doubts


class Arrivals:
    """What is new in one graph. Nothing is, if it lacks most of the known edges, and so is another graph."""

    def __init__(self, known: KnownGraph, database: Database) -> None:
        self._known, self._directed = known, database.directed
        numbers = np.arange(len(known.ids))
        self._numbers = id_series(database).cast(pl.String).replace_strict(known.ids, numbers, default=-1).to_numpy()
        ends = self._numbers[database.edge_index]
        if 2 * np.count_nonzero(known.has(ends, directed=self._directed)) < len(known.edges):
            self._numbers = np.full(database.num_nodes, -1)
        late, self._support = self._late(database.edge_index)
        self.doubts = np.zeros(database.num_edges)  # in each of its edges
        self.doubts[late] = _doubts(self._support)

    def _late(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Flags the pairs that are new and join two known nodes, and gives the support of those."""
        ends = np.where(ends >= 0, self._numbers[ends], -1)
        late = (ends >= 0).all(0) & (ends[0] != ends[1]) & ~self._known.has(ends, directed=self._directed)
        return late, self._known.support(ends[:, late])

    def doubts_in(self, ends: np.ndarray) -> np.ndarray:
        """In more edges, if they were added to the graph. An end of -1 is a new node."""
        late, support = self._late(ends)
        doubts = np.zeros(len(late))
        doubts[late] = _doubts(np.r_[self._support, support])[len(self._support) :]
        return doubts
