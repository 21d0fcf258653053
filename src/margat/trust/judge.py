"""Learns to tell the rows of one kind of link from decoys, which are its rows with the second end of another row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from margat import _workers
from margat._arrays import under
from margat.database import Database
from margat.database.index import LinkIndex, Step
from margat.inputs.input import as_json, from_json
from margat.models.forest import Forest
from margat.models.input_lists import typical_values
from margat.models.tree_problem import TreeProblem
from margat.trust.clues import Clue, Clues
from margat.trust.mixture import doubt_from, wrong_shares

_FEWEST_ROWS, _MOST_ROWS = 100, 40_000
_HELD = 4  # one row in so many tells the share
_MOST_ROUNDS = 400
_PLAIN, _PLAINEST = 0.15, 0.05  # the most and the least of the decoys, from the plainest on, that tell that share
_ENOUGH = 400  # decoys, for that
_FEW = 0.05  # a share of wrong rows that is too small to show whether they thin out
_MOST_WRONG = 0.5  # beyond which a link is more likely random by nature
NO_SIGN = "no single sign stands out"


def _side_by_side(clues: list[Clue]) -> np.ndarray:
    return np.hstack([clue.values for clue in clues], dtype=np.float32)


def _ratios(forest: Forest, values: np.ndarray) -> np.ndarray:
    return np.exp(forest.predict(values).astype(np.float64))


def _grown(given: np.ndarray, decoys: np.ndarray, seed: int) -> Forest:
    x, is_decoy = np.concatenate([given, decoys]), np.repeat([0, 1], len(given))
    problem = TreeProblem("Logloss", is_decoy, [0], np.zeros(1), np.zeros(0, bool), is_decoy[:0])
    rounds = int(np.clip(2 * np.sqrt(len(given)), 40, _MOST_ROUNDS))
    return Forest(*_workers.by_first(lambda: list(Forest.fit(x, x[:0], problem, seed, rounds).arrays().values())))


@dataclass(frozen=True)
class LinkJudge:
    clues: Clues
    forest: Forest  # the log-odds of a decoy
    typical: np.ndarray  # each clue's median
    share: float  # of the rows that look like decoys
    is_telling: bool  # whether the others are so unlike decoys that those rows can be called wrong

    @classmethod
    def fit(cls, database: Database, link: LinkIndex, seed: int, most_rows: int = _MOST_ROWS) -> Self | None:
        """None if the link has too few rows, or leads nearly all of them to one node."""
        random, seconds = np.random.default_rng([seed, 3_000_017]), link.relation.ends[1]
        rows = random.choice(len(seconds), min(len(seconds), most_rows), replace=False)
        lenders, donors = random.choice(rows, 4 * len(rows)), random.choice(len(seconds), 4 * len(rows))
        differing = np.flatnonzero(seconds[lenders] != seconds[donors])[: len(rows)]
        if len(differing) < _FEWEST_ROWS or len(rows) < _FEWEST_ROWS:
            return None
        clues, rows = Clues.chosen(database, link), rows[: len(differing)]
        values = _side_by_side(clues.of(database, np.r_[rows, lenders[differing]], np.r_[rows, donors[differing]]))
        given, decoys = np.split(values, 2)
        held = np.arange(len(rows)) % _HELD == 0
        forest = _grown(given[~held], decoys[~held], seed)
        of_given, of_decoys = _ratios(forest, given[held]), _ratios(forest, decoys[held])
        plainest = np.clip(_ENOUGH / len(of_decoys), _PLAINEST, _PLAIN)
        share, plain, half = (wrong_shares(of_given, [of_decoys], each).item() for each in (plainest, _PLAIN, 0.5))
        # Wrong rows are as frequent among the plain decoys as among others. Odd but true ones thin out, as the actors
        # of imdb and the terms of dblp do.
        is_telling = max(share, half) < _MOST_WRONG and (share < _FEW or half < 2 * plain)
        return cls(clues, forest, typical_values(given), share, is_telling)

    def _doubt(self, values: np.ndarray) -> np.ndarray:
        return doubt_from(_ratios(self.forest, values), np.array([self.share]))

    def doubt(self, database: Database, rows: np.ndarray) -> np.ndarray:
        """In the rows at these places in the link's relation."""
        return self._doubt(_side_by_side(self.clues.of(database, rows, rows)))

    @property
    def width(self) -> int:
        return len(self.typical)

    def with_clues(self, database: Database, rows: np.ndarray) -> np.ndarray:
        values = _side_by_side(self.clues.of(database, rows, rows))
        return np.c_[self._doubt(values).astype(np.float32), values]

    def reasons(self, database: Database, rows: np.ndarray) -> np.ndarray:
        """For each row, the words of the clue whose usual values would lower its doubt most."""
        clues = self.clues.of(database, rows, rows)
        values, start = _side_by_side(clues), 0
        odds = [self.forest.predict(values)[:, 0]]
        for clue in clues:
            columns, usual = slice(start, start := start + clue.values.shape[1]), values.copy()
            usual[:, columns] = self.typical[columns]
            odds.append(self.forest.predict(usual)[:, 0])
        return np.array([NO_SIGN, *(clue.against for clue in clues)], object)[np.argmin(odds, 0)]

    def state(self) -> dict[str, Any]:
        steps = as_json([[self.clues.step], *self.clues.contexts], list[list[Step]])
        arrays = {f"forest.{name}": array for name, array in self.forest.arrays().items()}
        arrays |= {f"directions.{side}": each for side, each in enumerate(self.clues.directions)}
        return arrays | {"steps": steps, "typical": self.typical, "share": np.array([self.share])}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        """A run keeps only those that are telling."""
        (step,), *contexts = from_json(state["steps"], list[list[Step]])
        clues = Clues(step, contexts, [state[f"directions.{side}"] for side in range(len(contexts))])
        forest = Forest(**under("forest.", state))
        forest.check(len(state["typical"]))
        return cls(clues, forest, state["typical"], state["share"].item(), is_telling=True)
