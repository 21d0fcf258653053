"""A ranker on one graph: it scores given pairs, and finds each source's best targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from margat import _workers
from margat._progress import step
from margat.database import Examples
from margat.errors import MargatError
from margat.links.candidates import COUNT, Candidates, candidates
from margat.links.graph import LinkGraph, Views
from margat.links.inputs import Inputs, PairReader
from margat.links.ranker import Ranker
from margat.links.sampling import pairs_of

_CHUNK = 300_000  # pairs, whose inputs are in memory at a time
_MOST_VIEWS = 60_000  # that a chunk of given pairs may need
_SPARE = 5  # targets beyond the best, that are scored from their own end too


def _best_of(
    targets: np.ndarray, count: int, score: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The best of each row of `targets`, and their logits. `score` is given each one's row, and itself."""
    owners, ranks = np.nonzero(targets >= 0)
    logits = np.full(targets.shape, -np.inf)
    logits[owners, ranks] = score(owners, targets[owners, ranks])
    order = np.argsort(-logits, 1, kind="stable")[:, :count]
    return np.take_along_axis(targets, order, 1), np.take_along_axis(logits, order, 1)


@dataclass(frozen=True, eq=False)
class Scorer:
    reader: PairReader
    ranker: Ranker

    @property
    def graph(self) -> LinkGraph:
        return self.reader.graph

    def of_inputs(self, inputs: Inputs) -> np.ndarray:
        if inputs.x.shape[1] != len(self.ranker.usual):
            raise MargatError(
                "These links are not of the kind that the model learned. Give it the same columns and direction."
            )
        return self.ranker.logits(inputs, self.reader.columns.topics)

    def _from_source(self, pairs: Examples, walked: np.ndarray | None = None) -> np.ndarray:
        return self.of_inputs(self.reader.inputs(pairs, walked)) if len(pairs) else np.empty(0)

    def logits(self, pairs: Examples) -> np.ndarray:
        """An undirected pair gets the mean of the views from its two ends."""
        ways = [pairs] if self.graph.links.oriented else [pairs, Examples.of_pairs(*pairs.ends[::-1], pairs.time)]
        logits = np.zeros(len(pairs))
        with step("Scoring pairs", len(pairs) * len(ways)) as progress:
            for way in ways:
                for chunk in np.array_split(np.argsort(way.rows, kind="stable"), 1 + len(way) // _MOST_VIEWS):
                    logits[chunk] += self._from_source(way[chunk]) / len(ways)
                    progress.done += len(chunk)
        return logits

    def ranked(self, views: Views, found: Candidates, top: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the candidates that were `found`: the `top` targets of each source, and their logits."""

        def from_source(owners: np.ndarray, targets: np.ndarray) -> np.ndarray:
            walked = found.walked(self.graph.keys(owners, targets))
            return self._from_source(pairs_of(self.graph, views, owners, targets), walked)

        def from_both_ends(owners: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return self.logits(pairs_of(self.graph, views, owners, targets))

        if self.graph.links.oriented:
            return _best_of(found.targets, top, from_source)
        return _best_of(_best_of(found.targets, top + _SPARE, from_source)[0], top, from_both_ends)

    def candidates(self, views: Views, top: int, *, new_only: bool) -> Candidates:
        count = min(max(COUNT, 3 * top), len(self.graph.targets))
        return candidates(self.reader, views, np.ones((len(views.nodes), count), bool), new_only=new_only)

    def best(self, views: Views, top: int, *, new_only: bool) -> tuple[Examples, np.ndarray, np.ndarray]:
        """Each source's `top` pairs, with their ranks from 1 and their logits."""
        size, parts = max(1, _CHUNK // max(COUNT, 3 * top)), []

        def of_chunk(start: int) -> tuple[np.ndarray, np.ndarray]:
            some = views.take(slice(start, start + size))
            return self.ranked(some, self.candidates(some, top, new_only=new_only), top)

        with step("Ranking targets", len(views.nodes)) as progress:
            for part in _workers.in_turns(range(0, len(views.nodes), size), of_chunk):
                parts.append(part)
                progress.done += size
        targets, logits = (np.vstack(each) for each in zip(*parts, strict=True))
        owners, places = np.nonzero(targets >= 0)
        return pairs_of(self.graph, views, owners, targets[owners, places]), places + 1, logits[owners, places]
