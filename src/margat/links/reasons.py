"""Why a pair scores as it does: a sentence for each topic that raises its score, the strongest first.

Ends of two tables are called "this customer" and "this product". Those of one table go by their ids.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from margat.database import Examples
from margat.inputs.nouns import Noun, noun_of_table
from margat.inputs.words import count_text, listed, shown
from margat.links import inputs as topics
from margat.links.graph import Views
from margat.links.inputs import Inputs
from margat.links.naming import end_nouns
from margat.links.scorer import Scorer

_LEAST_EFFECT, _MOST_REASONS = 0.05, 3  # in the logit
_ALIKE = 0.3  # a cosine from which two cells are called alike
_CHUNK = 20_000
_MOST_COMPARED = 10_000  # targets, among which the usual count of links is found
_LINKS, _DAYS, _OCCASIONS = Noun("link", "links"), Noun("day", "days"), Noun("occasion", "occasions")
_NEIGHBOURS, _OTHERS = Noun("neighbour", "neighbours"), Noun("other", "others")


class _End(NamedTuple):
    """One of some `Views`."""

    node: int
    time: float
    hidden: int


def _ends(views: Views) -> Iterator[_End]:
    return map(_End, *(each.tolist() for each in views))


def _effects(scorer: Scorer, inputs: Inputs) -> dict[str, np.ndarray]:
    """By topic: how far its inputs alone raise the logit above that of a random pair of the same source."""
    of_topic = np.array([topic for topic, _ in inputs.names])

    def with_only(topic: str) -> np.ndarray:
        kept = (of_topic == topic) | (of_topic == topics.SOURCE)
        return scorer.of_inputs(inputs._replace(x=np.where(kept, inputs.x, scorer.ranker.usual)))

    plain = with_only(topics.SOURCE)
    return {topic: with_only(topic) - plain for topic in dict.fromkeys(of_topic.tolist()) if topic != topics.SOURCE}


class _Sentences:
    """What it works out for a source or a target is kept, since many pairs share each."""

    def __init__(self, scorer: Scorer) -> None:
        self.graph, self.span, database = scorer.graph, scorer.reader.spans[1], scorer.graph.database
        self.rows, (self.sources, self.targets) = noun_of_table(database, self.graph.links.table), end_nouns(self.graph)
        self._have_nouns = self.sources.one != "source"
        self._neighbours, self._events = lru_cache(1 << 13)(self._find_neighbours), lru_cache(16)(self._find_events)
        self._in_common, self._usual = lru_cache(16)(self._count_in_common), lru_cache(1 << 10)(self._find_usual)

    @cached_property
    def _names(self) -> list[str]:
        return self.graph.names(np.arange(self.graph.size)).cast(pl.String).to_list()

    def _called(self, end: _End) -> str:
        if not self._have_nouns:
            return shown(self._names[end.node], 80)
        return f"this {(self.sources if end.node in self.graph.sources else self.targets).one}"

    def _among(self, nodes: np.ndarray) -> str:
        named = listed([shown(self._names[node], 80) for node in nodes[:2].tolist()])
        return f", among them {named}" if len(nodes) > 2 else f": {named}"

    def _find_neighbours(self, end: _End) -> np.ndarray:
        others = self.graph.index.earlier(np.array([end.node]), np.array([end.time])).others
        return np.unique(others[others != end.hidden])

    def _degrees(self, nodes: np.ndarray, time: float) -> np.ndarray:
        return self.graph.index.count_before(nodes.astype(np.int64), np.full(len(nodes), time))

    def of_shared(self, source: _End, target: _End) -> str | None:
        shared = np.intersect1d(self._neighbours(source), self._neighbours(target), assume_unique=True)
        if not len(shared):
            return None
        rarest = shared[np.argsort(self._degrees(shared, source.time), kind="stable")]
        both = f"{self._called(source)} and {self._called(target)}"
        return f"{both} share {_NEIGHBOURS.counted(len(shared))}{self._among(rarest)}"

    def _find_events(self, end: _End) -> tuple[np.ndarray, np.ndarray]:
        found = self.graph.event_index.earlier(np.array([end.node]), np.array([end.time]))
        return found.rows, found.others

    def of_past(self, source: _End, target: _End) -> str | None:
        graph, asked, (rows, others), sentences = self.graph, self.graph.asked, self._events(source), []
        assert graph.events is not None and graph.events.times is not None
        rows = np.unique(rows[others == target.node])
        is_sent = (graph.events.ends[0, rows] == source.node) | (not graph.links.oriented)
        has_direction = graph.links.oriented and not graph.has_two_tables
        for way, chosen in (("to" if has_direction else "with", rows[is_sent]), ("from", rows[~is_sent])):
            if len(chosen):
                often = (_DAYS if asked.burst == asked.day else _OCCASIONS).counted(len(chosen))
                age = asked.length_text(source.time - graph.events.times.at[chosen].max(), rounded=True)
                last = f"{'the last ' * (len(chosen) > 1)}{age} ago"
                had = f"{self._called(source)} had {self.rows.many} {way} {self._called(target)}"
                sentences.append(f"{had} on {often}, {last}")
        return "; ".join(sentences) or None

    def _count_in_common(self, source: _End) -> np.ndarray:
        """For every node: how many of its neighbours are the source's too."""
        ours = self._neighbours(source)
        return np.bincount(
            self.graph.index.earlier(ours.astype(np.int64), np.full(len(ours), source.time)).others,
            minlength=self.graph.size,
        )

    def of_paths(self, source: _End, target: _End, distance: float) -> str | None:
        source_name, target_name = self._called(source), self._called(target)
        theirs = self._neighbours(target)
        theirs = theirs[theirs != source.node]
        counts = self._in_common(source)[theirs] - (target.node in self._neighbours(source))  # which they all have
        similar, counts = theirs[counts > 0], counts[counts > 0]
        if not len(similar):
            return f"{target_name} is {distance:.0f} steps away from {source_name}" if distance > 2 else None
        similar = similar[np.argsort(-counts / np.sqrt(self._degrees(similar, source.time)), kind="stable")]
        others, thing = (self.sources, f"another {self.targets.one}") if self._have_nouns else (_OTHERS, "a neighbour")
        alike = f"{others.counted(len(similar))} with {thing} in common with {source_name}"
        return f"{target_name} is linked to {alike}{self._among(similar)}"

    def of_columns(self, source: _End, target: _End, values: dict[str, float]) -> str | None:
        source_name, target_name = self._called(source), self._called(target)
        cosines = {
            name.removeprefix("like in "): value for name, value in values.items() if name.startswith("like in ")
        }
        if alike := sorted((name for name in cosines if cosines[name] > _ALIKE), key=lambda name: -cosines[name]):
            named = [name for name in alike if name != "all columns"]
            return f"{target_name} is like {source_name} in {listed(named[:2]) if named else 'its columns'}"
        if values["near and own"] > _ALIKE:
            return f"the columns of {target_name} resemble those of what {source_name} is linked to"
        if values["links of alike nodes"] > 0:
            return f"{target_name} is linked to others whose columns resemble those of {source_name}"
        return None

    def _find_usual(self, time: float) -> float:
        """The median, among the targets of that time, of what `of_popularity` counts."""
        graph, nodes = self.graph, self.graph.existing(self.graph.targets, time)
        nodes = nodes[:: 1 + len(nodes) // _MOST_COMPARED]
        if not graph.dated:
            return float(np.median(self._degrees(nodes, time)))
        now, before = (
            graph.indexes_by_way[-1].count_before(nodes, np.full(len(nodes), each)) for each in (time, time - self.span)
        )
        return float(np.median(now - before)) if len(nodes) else 0.0

    def of_popularity(self, target: _End, values: dict[str, float]) -> str | None:
        graph, usual = self.graph, self._usual(target.time)
        count = values[f"events {len(graph.indexes_by_way) - 1} in span 1" if graph.dated else "links"]
        if count <= usual:
            return None
        if not graph.dated:
            return f"{self._called(target)} has {_LINKS.counted(count)} (usually {count_text(usual)})"
        span = graph.asked.length_text(self.span, rounded=True).removeprefix("1 ")
        return f"{self._called(target)} got {_LINKS.counted(count)} in the last {span} (usually {count_text(usual)})"

    def of_topic(self, topic: str, source: _End, target: _End, values: dict[str, float]) -> str | None:
        if topic == topics.PAST:
            return self.of_past(source, target)
        if (is_loop := source.node == target.node) or topic == topics.ITSELF:
            return f"the link is from {self._called(source)} to itself" if is_loop and topic == topics.ITSELF else None
        if topic == topics.SHARED:
            return self.of_shared(source, target)
        if topic == topics.SIMILAR:
            return self.of_paths(source, target, values["distance"])
        if topic == topics.ALIKE:
            return self.of_columns(source, target, values)
        return self.of_popularity(target, values)


def reasons_for(scorer: Scorer, pairs: Examples) -> list[str]:
    reasons, sentences = [], _Sentences(scorer)
    for start in range(0, len(pairs), _CHUNK):
        some = pairs[np.arange(start, min(len(pairs), start + _CHUNK))]
        inputs, (sources, targets) = scorer.reader.inputs(some), scorer.graph.views(some)
        effects = _effects(scorer, inputs)
        places = {
            topic: {name: place for place, (each, name) in enumerate(inputs.names) if each == topic}
            for topic in effects
        }
        by_pair = np.stack(list(effects.values()), 1).tolist()
        for source, target, row, sizes in zip(_ends(sources), _ends(targets), inputs.x, by_pair, strict=True):
            found, values = list[str](), row.tolist()
            for effect, topic in sorted(zip(sizes, effects, strict=True), reverse=True):
                if effect > _LEAST_EFFECT and len(found) < _MOST_REASONS:
                    named = {name: values[place] for name, place in places[topic].items()}
                    found += filter(None, [sentences.of_topic(topic, source, target, named)])
            reasons.append("; ".join(found) or "nothing stands out")
    return reasons
