"""A trained model of links: the route from a source to recommendations, scores of pairs, and audits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from margat.database import Examples
from margat.errors import MargatError, warn
from margat.links.columns import NodeColumns, Topics
from margat.links.graph import LinkGraph, Views
from margat.links.holdout import asked_sources, tested
from margat.links.inputs import PairReader
from margat.links.naming import find_sources, read_given_pairs, time_of
from margat.links.ranker import Ranker
from margat.links.reasons import reasons_for
from margat.links.scorer import Scorer
from margat.links.scores import scores_of
from margat.run.base import BaseRun

MOST_TOP = 10_000


def check_top(top: Any) -> None:
    if not isinstance(top, int | np.integer) or not 1 <= top <= MOST_TOP:
        raise MargatError(f"top is {top!r}. Make it a whole number from 1 to {MOST_TOP:,}.")


@dataclass(kw_only=True)
class LinkRun(BaseRun):
    directed: bool
    topics: Topics
    spans: list[float]
    repeats: bool  # whether a source's earlier targets come again
    loops: bool  # whether some of its links went from a node to itself
    ranker: Ranker  # that the scores are of
    refit: Ranker  # which has learned from the held-out links too
    learned_until: float | None  # when the last link that it learned from was known
    verdicts: pl.DataFrame | None = None  # source, target and false

    @property
    def source_columns(self) -> list[str]:
        """What a list of sources may call them."""
        if self.schema is None or self.schema.links is None:
            return ["source"]
        return ["source", self.schema.links.paths[0][-1], self.schema.tables[self.schema.main].id or "id"]

    def read(self, source: Any) -> Scorer:
        """`source` is a graph, a frame, a dictionary of frames or a path."""
        database = self.dataset_of(source).for_model(self.schema, self.encoder)[0]
        graph, ends = LinkGraph.of(database, loops=self.loops), database.links.relations[0].ends
        if not self.loops and (count := int((ends[0] == ends[1]).sum())):
            warn(
                f"{count:,} rows link a node to itself. The model learned from no such link, so it leaves them out "
                "and predicts none. To predict them, train on these tables."
            )
        if graph.links.oriented != self.directed:
            raise MargatError(
                f"The model learned {'' if self.directed else 'un'}directed links, and these are not. Give it such."
            )
        if (width := graph.database.x.shape[1]) != len(self.topics.scaler.scale):
            raise MargatError(f"The graph has {width} features, and the model learned {len(self.topics.scaler.scale)}.")
        return Scorer(PairReader.of(graph, NodeColumns(graph, self.topics), self.spans, self.settings), self.refit)

    def _as_of(self, scorer: Scorer, time: float | None) -> Scorer:
        """With the ranker that has learned from the most links, but from none that was still unknown at this time."""
        if time is None or self.learned_until is None or time > self.learned_until:
            return scorer
        if time < (test := scorer.graph.asked.times[-1]):
            asked, earliest = map(scorer.graph.asked.time_text, (time, test))
            raise MargatError(
                f"The model has learned from links that came after {asked}, and so can't answer as of then. Ask as "
                f"of {earliest} or later, or train another with --as-of {asked}."
            )
        return replace(scorer, ranker=self.ranker)

    def _parts_by_ranker(self, scorer: Scorer, pairs: Examples) -> list[tuple[Scorer, np.ndarray]]:
        """The places of the pairs that each ranker answers."""
        if pairs.time is None or self.learned_until is None:
            return [(scorer, np.arange(len(pairs)))]
        parts = np.flatnonzero(pairs.time <= self.learned_until), np.flatnonzero(pairs.time > self.learned_until)
        return [(self._as_of(scorer, pairs.time[part].min()), part) for part in parts if len(part)]

    def recommend(
        self,
        scorer: Scorer,
        ids: Any = None,
        *,
        top: int = 10,
        as_of: Any = None,
        new_only: bool = False,
        reasons: bool = False,
    ) -> pl.DataFrame:
        check_top(top)
        graph, time = scorer.graph, time_of(scorer.graph, as_of)
        nodes = asked_sources(graph, time) if ids is None else find_sources(graph, ids)
        if not len(nodes):
            raise MargatError("No source can be asked about at that time. Check the tables and --as-of.")
        scorer = self._as_of(scorer, time)
        pairs, places, logits = scorer.best(Views.of(nodes, time), top, new_only=new_only or not self.repeats)
        names = {"source": graph.names(pairs.ends[0]), "target": graph.names(pairs.ends[1])}
        return _scored(scorer, pl.DataFrame(names | {"rank": places}), pairs, logits, reasons=reasons)

    def score_pairs(self, scorer: Scorer, given: Any, *, as_of: Any = None, reasons: bool = False) -> pl.DataFrame:
        table, pairs = read_given_pairs(scorer.graph, given, time_of(scorer.graph, as_of))
        scored, places = [], []
        for own, part in self._parts_by_ranker(scorer, pairs):
            logits, possible = np.full(len(part), -np.inf), own.graph.may_link(*pairs[part].ends)
            logits[possible] = own.logits(pairs[part[possible]])
            scored.append(_scored(own, table[part], pairs[part], logits, reasons=reasons))
            places.append(part)
        return pl.concat(scored)[np.argsort(np.concatenate(places))]

    def evaluate(self, scorer: Scorer, top: int = 10) -> dict[str, Any]:
        """On the test links. Those that validated chose the model, and so would flatter it."""
        check_top(top)
        graph = scorer.graph
        held = tested(graph if graph.as_of is None else graph.before(graph.as_of), self.request.seed)
        if not len(held.links):
            raise MargatError("These tables have no links in the part that tests, so there is nothing to score.")
        judged = replace(scorer, ranker=self.ranker) if held.time is None else self._as_of(scorer, held.time)
        return {"test": scores_of(judged, held, top, new_only=not self.repeats)}


def _scored(scorer: Scorer, table: pl.DataFrame, pairs: Examples, logits: np.ndarray, *, reasons: bool) -> pl.DataFrame:
    table = table.with_columns(score=expit(logits))
    return table.with_columns(reasons=pl.Series(reasons_for(scorer, pairs), dtype=pl.String)) if reasons else table
