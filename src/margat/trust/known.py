"""What a run keeps of the plain graph that it learned from, and the doubt in the edges that come later.

The run's own predictions are the evidence. They never read those edges, so the edges can't vouch for each other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.ids import id_series
from margat.trust.tally import pair_codes

_MOST_EDGES = 2_000_000  # that a run keeps, at 8 bytes each
_LEAST_HOMOPHILY = 0.5  # adjusted for chance. Below it, an edge that crosses classes is no surprise.
_MOST_HOMOPHILY = 0.9  # since a prediction is sometimes sure and wrong
# The share of wrong edges among a few, and how many edges that guess is worth. They were chosen against the greedy
# search, on the validation nodes of Cora.
_FIRST_GUESS, _WORTH = 0.6, 10
_ROUNDS = 200
# These two were chosen on folds of Cora and Citeseer, between the gain from honest edges and the greedy search.
_SURE = 4.5  # times as likely as the next class. Honest edges gain most at the nodes that are less sure.
_SWAY = 5  # old neighbours that a new one of another class counts for, since an attacker picks those that get attention


def _codes(ends: np.ndarray, *, directed: bool) -> np.ndarray:
    return pair_codes(*ends) if directed else pair_codes(ends.min(0), ends.max(0))


def _posterior(share: np.ndarray | float, support: np.ndarray) -> np.ndarray:
    return share / (share + (1 - share) * support)


def _fitted_share(support: np.ndarray) -> float:
    """Of wrong edges, by expectation maximisation."""
    share = _FIRST_GUESS
    for _ in range(_ROUNDS):
        share, before = (_posterior(share, support).sum() + _WORTH * _FIRST_GUESS) / (len(support) + _WORTH), share
        if abs(share - before) < 1e-4:
            break
    return share


@dataclass(frozen=True)
class KnownGraph:
    """Its methods take edges as `[2, edges]` places among its `ids`."""

    ids: pl.Series
    directed: bool
    edges: np.ndarray  # a number for each, in ascending order
    degrees: np.ndarray  # without any edges that training set aside
    beliefs: np.ndarray  # [nodes, classes]: the predictions, with the training labels put in
    homophily: float

    @classmethod
    def of(cls, database: Database, degrees: np.ndarray, beliefs: np.ndarray, homophily: float) -> Self | None:
        if database.num_edges > _MOST_EDGES or homophily < _LEAST_HOMOPHILY:
            return None
        ids, directed = id_series(database).cast(pl.String), database.directed
        edges = np.sort(_codes(database.edge_index, directed=directed))
        return cls(ids, directed, edges, degrees, beliefs.astype(np.float16), min(homophily, _MOST_HOMOPHILY))

    def has(self, ends: np.ndarray) -> np.ndarray:
        codes = _codes(ends, directed=self.directed)
        return self.edges.take(np.searchsorted(self.edges, codes), mode="clip") == codes

    def numbers_in(self, database: Database) -> np.ndarray:
        """Each node's place among the ids, or -1. A graph that lacks most of the edges is another, whatever its ids."""
        ids = id_series(database).cast(pl.String)
        numbers = ids.replace_strict(self.ids, np.arange(len(self.ids)), default=-1).to_numpy()
        is_same = 2 * np.count_nonzero(self.has(numbers[database.edge_index])) >= len(self.edges)
        return numbers if is_same else np.full(len(numbers), -1)

    @cached_property
    def _class_shares(self) -> np.ndarray:
        return self.beliefs.mean(0, dtype=np.float64).clip(1e-6)

    def support(self, ends: np.ndarray) -> np.ndarray:
        """How much likelier each pair is as a true edge than as a random one."""
        first, second = self.beliefs[ends].astype(np.float32)
        return self.homophily * (first * second / self._class_shares).sum(1) + 1 - self.homophily

    def votes(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        """`[edges, classes]`. A new neighbour that agrees counts only once, or it would make room for false ones."""
        sent, own = self.beliefs[senders].astype(np.float32), self.beliefs[receivers]
        return sent * np.where(sent.argmax(1) == own.argmax(1), 1, _SWAY)[:, None]

    def is_outvoted(self, nodes: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Whether each node's class was sure, yet could change, given the summed `votes` of its new neighbours."""
        own = self.beliefs[nodes].astype(np.float32)
        is_sure = (_SURE * own >= own.max(1, keepdims=True)).sum(1) == 1
        totals = (1 + self.degrees[nodes, None]) * own + votes
        return is_sure & (totals.argmax(1) != own.argmax(1))

    def _reach_outvoted(self, ends: np.ndarray) -> np.ndarray:
        """Flags the edges to a node that they outvote between them."""
        senders, receivers = ends if self.directed else (ends.ravel(), ends[::-1].ravel())
        nodes, places = np.unique(receivers, return_inverse=True)
        votes = np.zeros((len(nodes), self.beliefs.shape[1]))
        np.add.at(votes, places, self.votes(senders, receivers))
        flags = self.is_outvoted(nodes, votes)[places]
        return flags if self.directed else np.logical_or(*np.split(flags, 2))

    def doubts(self, ends: np.ndarray) -> np.ndarray:
        """In edges that came together, of which some may be listed twice.

        The share of wrong ones is fitted to them all, so that the honest growth of a graph is left alone. But an attack
        is local, and could hide among honest edges. So at a node that they outvote, it is no less than among a few.
        """
        _, firsts, places = np.unique(_codes(ends, directed=self.directed), return_index=True, return_inverse=True)
        ends = ends[:, firsts]
        support = self.support(ends)
        share = _fitted_share(support)
        return _posterior(np.where(self._reach_outvoted(ends), max(share, _FIRST_GUESS), share), support)[places]

    def state(self) -> dict[str, np.ndarray]:
        arrays = {"edges": self.edges, "degrees": self.degrees, "beliefs": self.beliefs}
        return arrays | {"directed": np.array([self.directed]), "homophily": np.array([self.homophily])}

    @classmethod
    def restored(cls, ids: pl.Series, state: dict[str, np.ndarray]) -> Self:
        edges, degrees, beliefs = state["edges"], state["degrees"], state["beliefs"]
        if not len(ids) == len(degrees) == len(beliefs) or not len(edges):
            raise ValueError("its known graph is malformed")
        return cls(ids, state["directed"].item(), edges, degrees, beliefs, state["homophily"].item())
