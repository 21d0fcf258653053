"""A trained model of links: the route from a source to recommendations, scores of pairs, and audits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from margat._ranks import ALONE, Ranks
from margat.database import Examples
from margat.errors import MargatError, warn
from margat.links.columns import NodeColumns, Topics
from margat.links.graph import LinkGraph, Views
from margat.links.holdout import asked_sources, held_out
from margat.links.inputs import PairReader
from margat.links.naming import find_sources, read_given_pairs, time_of
from margat.links.ranker import Ranker
from margat.links.reasons import reasons_for
from margat.links.scorer import Scorer
from margat.links.scores import scores_of
from margat.reading import sources
from margat.run.base import BaseRun
from margat.tables.schemas.schema import LinkQuestion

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
    ranker: Ranker  # that the scores are of
    refit: Ranker  # which has learned from the held-out links too
    learned_until: float | None  # the time of the last link that it learned from
    verdicts: pl.DataFrame | None = None  # source, target and false

    @property
    def question(self) -> LinkQuestion | None:
        return None if self.schema is None else self.schema.links

    @property
    def source_columns(self) -> list[str]:
        """What a list of sources may call them."""
        if self.schema is None or self.question is None:
            return ["source"]
        return ["source", self.question.paths[0][-1], self.schema.tables[self.schema.main].id or "id"]

    def read(self, source: Any) -> Scorer:
        """`source` is a graph, a frame, a dictionary of frames or a path."""
        graph = LinkGraph.of(sources.for_model(self.graph_of(source), self.schema, self.encoder)[0])
        if graph.links.oriented != self.directed:
            raise MargatError(
                f"The model learned {'' if self.directed else 'un'}directed links, and these are not. Give it such."
            )
        if (width := graph.database.x.shape[1]) != len(self.topics.scaler.scale):
            raise MargatError(f"The graph has {width} features, and the model learned {len(self.topics.scaler.scale)}.")
        return Scorer(PairReader.of(graph, NodeColumns(graph, self.topics), self.spans, self.settings), self.refit)

    def _warn_if_learned(self, times: np.ndarray | None) -> None:
        if (
            self.question is not None
            and times is not None
            and self.learned_until is not None
            and times.min() < self.learned_until
        ):
            warn(
                f"The model learned from links up to {self.question.time_text(self.learned_until)}, so scores as of an "
                "earlier time flatter it. To measure it, train with --as-of."
            )

    def recommend(
        self,
        scorer: Scorer,
        ids: Any = None,
        *,
        top: int = 10,
        as_of: Any = None,
        new_only: bool = False,
        reasons: bool = False,
        ranks: Ranks = ALONE,
    ) -> pl.DataFrame:
        check_top(top)
        graph, time = scorer.graph, time_of(scorer.graph, as_of)
        nodes = asked_sources(graph, time) if ids is None else find_sources(graph, ids)
        if not len(nodes):
            raise MargatError("No source can be asked about at that time. Check the tables and --as-of.")
        self._warn_if_learned(None if time is None else np.array([time]))
        pairs, places, logits = scorer.best(
            Views.of(nodes, time), top, new_only=new_only or not self.repeats, ranks=ranks
        )
        names = {"source": graph.names(pairs.ends[0]), "target": graph.names(pairs.ends[1])}
        return _scored(scorer, pl.DataFrame(names | {"rank": places}), pairs, logits, reasons=reasons)

    def score_pairs(self, scorer: Scorer, given: Any, *, as_of: Any = None, reasons: bool = False) -> pl.DataFrame:
        table, pairs = read_given_pairs(scorer.graph, given, time_of(scorer.graph, as_of))
        self._warn_if_learned(pairs.time)
        logits, are_two = np.full(len(pairs), -np.inf), pairs.rows != pairs.targets
        logits[are_two] = scorer.logits(pairs[are_two])
        return _scored(scorer, table, pairs, logits, reasons=reasons)

    def evaluate(self, scorer: Scorer, top: int = 10) -> dict[str, Any]:
        """On the links that training held out. With time, the test is the latest that the tables allow."""
        check_top(top)
        graph, metrics = scorer.graph, {}
        graph = graph if graph.as_of is None else graph.before(graph.as_of)
        for split, held in held_out(graph, self.request.seed).items():
            if len(held.links):
                is_later = self.learned_until is not None and (held.time or -np.inf) >= self.learned_until
                judged = replace(scorer, ranker=self.refit if is_later else self.ranker)
                metrics[split] = scores_of(judged, held, top, new_only=not self.repeats)
        if not metrics:
            raise MargatError(
                "These tables have no links in the parts that are held out, so there is nothing to score."
            )
        return metrics


def _scored(scorer: Scorer, table: pl.DataFrame, pairs: Examples, logits: np.ndarray, *, reasons: bool) -> pl.DataFrame:
    table = table.with_columns(score=expit(logits))
    return table.with_columns(reasons=pl.Series(reasons_for(scorer, pairs), dtype=pl.String)) if reasons else table
