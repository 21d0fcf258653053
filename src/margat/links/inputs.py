"""What the ranker reads of a pair: paths, its own past, how busy each end is, and how alike their columns are."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from margat._arrays import distinct_with_places
from margat._jit import jit
from margat._threads import in_threads
from margat.config import Settings
from margat.database import Examples
from margat.database.index import LinkIndex
from margat.links import profiles, walks
from margat.links.columns import NodeColumns
from margat.links.embeddings import RANKS, Embeddings
from margat.links.graph import LinkGraph, Views

_ALIKE = 32  # nodes with the most similar columns, whose links count as the source's might
_OWN_TOPICS = 6  # of each end, that the trees read as they are

# What an input tells. A reason stands for all the inputs of one topic.
PAST, SHARED, SIMILAR, ALIKE, POPULAR, SOURCE, ITSELF = (
    "own past",
    "shared neighbours",
    "longer paths",
    "columns",
    "popularity",
    "source",
    "itself",
)
Columns = dict[tuple[str, str], np.ndarray]  # by topic and name


class Inputs(NamedTuple):
    x: np.ndarray  # [pairs, inputs]
    names: list[tuple[str, str]]
    views: np.ndarray  # [views, 1 + neighbours], for the network
    ends: np.ndarray  # [2, pairs]: the views of each pair's source and target

    @classmethod
    def joined(cls, parts: list["Inputs"]) -> "Inputs":
        starts = np.cumsum([0, *(len(part.views) for part in parts)])
        ends = np.hstack([part.ends + start for part, start in zip(parts, starts, strict=False)])
        return cls(
            np.vstack([part.x for part in parts]), parts[0].names, np.vstack([part.views for part in parts]), ends
        )


def spans_for(graph: LinkGraph) -> list[float]:
    """Four lengths of time, over which events are counted and fade. They follow the window, or else the links' age."""
    asked = graph.asked
    if not graph.dated:
        return [1.0] * 4
    if asked.window:
        return [asked.window * share for share in (0.25, 1, 3, 9)]
    return [(asked.times[0] - asked.start) * share for share in (0.0002, 0.003, 0.04, 0.4)]


@dataclass(frozen=True, eq=False)
class PairReader:
    graph: LinkGraph
    columns: NodeColumns
    spans: np.ndarray
    neighbours: int  # of each end, that the network attends to

    @classmethod
    def of(cls, graph: LinkGraph, columns: NodeColumns, spans: list[float], settings: Settings) -> "PairReader":
        return cls(
            graph, columns, np.array(spans), (settings.history or 0) if settings.attends and columns.width else 0
        )

    @cached_property
    def _embeddings(self) -> Embeddings:
        return Embeddings(self.graph)

    def walk_arguments(self, views: Views) -> tuple[Any, ...]:
        """All that a kernel needs to walk from these sources."""
        graph, cells = self.graph, self.columns.cells[0]
        alike = cells.nearest(self.columns.vectors[views.nodes], views, graph.known_from, _ALIKE)
        return (*graph.arrays, views, self.spans, not graph.links.oriented, alike)

    def _count(self, index: LinkIndex, views: Views, before: float = 0.0) -> np.ndarray:
        """Of each view's rows, up to so long before its time."""
        counts = index.count_before(views.nodes, views.times - before)
        hiding = np.flatnonzero(views.hidden >= 0)
        counts[hiding] -= index.count_with(views.nodes[hiding], views.hidden[hiding])
        return counts.astype(np.float32)

    def _activity(self, views: Views) -> dict[str, np.ndarray]:
        graph, found = self.graph, {"links": self._count(self.graph.index, views)}
        for way, index in enumerate(graph.indexes_by_way if graph.dated or len(graph.indexes_by_way) > 1 else ()):
            found[f"events {way}"] = events = self._count(index, views)
            if not graph.dated:
                continue
            recent = [events - self._count(index, views, span) for span in self.spans]
            found |= {f"events {way} in span {number}": counts for number, counts in enumerate(recent)}
            found[f"trend {way}"] = (recent[0] + 0.5) / (recent[2] + 2)
            found[f"events {way} per link"] = events / (found["links"] + 1)
            found[f"age of the first event {way}"], found[f"age of the last event {way}"] = (
                np.where(events > 0, views.times - at, np.nan) for at in index.first_and_last(views.nodes, views.times)
            )
        return found

    def _walked(self, views: Views, places: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """`[pairs, READ_OUT]`, for the pairs of the view at each of these `places` and a target."""
        order, (used, places) = np.argsort(places, kind="stable"), distinct_with_places(places)
        pointer, walked = np.r_[0, np.bincount(places).cumsum()], np.empty((len(order), walks.READ_OUT), np.float32)
        arguments = self.walk_arguments(views.take(used))
        in_threads(_walk_to, len(used), arguments, pointer, targets[order], walked, per_thread=50)
        return walked[np.argsort(order)]

    def _of_paths(self, totals: np.ndarray, summaries: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> Columns:
        """`ours` and `theirs` are the degrees of the source and the target."""
        graph, root = self.graph, np.sqrt((ours + 1) * (theirs + 1))
        most = dict(zip(walks.RELATIVE, summaries[2:] + 1e-30, strict=True))
        found: Columns = {
            (SIMILAR, "distance"): np.where(totals[walks.DISTANCE] > 0, totals[walks.DISTANCE], np.nan),
            (SIMILAR, "flow"): totals[walks.FLOW] * ours / (theirs + 1),
            (SOURCE, "reach"): summaries[0],
            (SIMILAR, "paths"): totals[walks.PATHS_3],
            (SIMILAR, "most similar"): totals[walks.MOST_SIMILAR_3],
            (SIMILAR, "items"): totals[walks.ITEMS_3] / root,
        }
        weighted = [
            walks.WALK_3,
            walks.EVEN_3,
            walks.SIMILAR_3,
            walks.EVEN_5,
            *[walks.RECENT_3, walks.RECENT_WALK_3] * graph.dated,
        ]
        for column in weighted:
            found[SIMILAR, f"{column}"], found[SIMILAR, f"{column} by degree"] = totals[column], totals[column] / root
            if column in most:
                found[SIMILAR, f"{column} of the most"] = totals[column] / most[column]
        found[SIMILAR, "lift"] = totals[walks.EVEN_3] / most[walks.EVEN_3] / (theirs + 1)
        if self.columns.width:
            found[ALIKE, "links of alike nodes"] = totals[walks.VIA_ALIKE]
        if graph.has_two_tables:
            return found
        shared = totals[walks.PATHS_2]
        found[SHARED, "count"], found[SHARED, "jaccard"] = shared, shared / (ours + theirs - shared).clip(1)
        found[SHARED, "of the fewer"] = shared / np.minimum(ours, theirs).clip(1)
        found[SHARED, "walk of the most"] = totals[walks.WALK_2] / most[walks.WALK_2]
        found[SIMILAR, "four steps"] = totals[walks.EVEN_4] / root
        directions = [walks.ONWARD_2, walks.BACKWARD_2, walks.SAME_TARGETS_2] * graph.links.oriented
        found[SHARED, "walk"] = totals[walks.WALK_2]
        for column in (walks.EVEN_2, *directions, *[walks.RECENT_2] * graph.dated):
            found[SHARED, f"{column}"] = totals[column]
        return found | ({(SIMILAR, "onward"): totals[walks.ONWARD_3]} if graph.links.oriented else {})

    def _of_past(self, totals: np.ndarray, summaries: np.ndarray) -> Columns:
        sent, moments = totals[walks.SENT], summaries[1]
        found = {f"{column}": totals[column] for column in range(walks.SENT, walks.SENT_LONG + 1)}
        for column in (walks.SENT_AGE, walks.FIRST_AGE, walks.MOMENTS_SINCE):
            found[f"{column}"] = np.where(sent > 0, totals[column], np.nan)
        gaps = np.where(sent > 1, (totals[walks.FIRST_AGE] - totals[walks.SENT_AGE]) / (sent - 1).clip(1), np.nan)
        found["gaps since"] = totals[walks.SENT_AGE] / (gaps + self.spans[0])
        found["share of moments"] = sent / (moments + 1)
        most = np.maximum(summaries[2 + walks.RELATIVE.index(walks.SENT_LONG)], totals[walks.SENT_LONG])
        found["of the most"] = totals[walks.SENT_LONG] / (most + 1e-30)
        if len(self.graph.indexes_by_way) > 1:
            found["received"] = totals[walks.RECEIVED]
            found["received age"] = np.where(totals[walks.RECEIVED] > 0, totals[walks.RECEIVED_AGE], np.nan)
        return {(PAST, name): values for name, values in found.items()} | {(SOURCE, "moments"): moments}

    def _of_columns(self, pairs: Examples, views: list[Views], places: list[np.ndarray]) -> Columns:
        columns, (sources, targets) = self.columns, pairs.ends
        found = {(ALIKE, f"like in {name}"): values for name, values in columns.likeness(sources, targets).items()}
        ours, theirs = (profiles.profiles(self.graph, columns.vectors, each) for each in views)
        cosines = profiles.cosines(ours, theirs, *places)
        for (row, first), (column, second) in product(enumerate(profiles.PARTS), repeat=2):
            found[ALIKE, f"{first} and {second}"] = cosines[:, row, column]
        for topic, values in enumerate(columns.topics.T[:_OWN_TOPICS]):
            found[SOURCE, f"topic {topic}"], found[ALIKE, f"topic {topic}"] = values[sources], values[targets]
        return found

    def _of_links(
        self, pairs: Examples, views: list[Views], places: list[np.ndarray], walked: np.ndarray | None = None
    ) -> Columns:
        found: Columns = {}
        for topic, own, own_places in zip((SOURCE, POPULAR), views, places, strict=True):
            found |= {(topic, name): values[own_places] for name, values in self._activity(own).items()}
        if walked is None:
            walked = self._walked(views[0], places[0], pairs.ends[1])
        elif (hides := views[0].hidden[places[0]] >= 0).any():
            walked[hides] = self._walked(views[0], places[0][hides], pairs.ends[1][hides])
        totals, summaries = np.split(np.ascontiguousarray(walked.T), [walks.WIDTH])
        found |= self._of_paths(totals, summaries, found[SOURCE, "links"], found[POPULAR, "links"])
        return found | (self._of_past(totals, summaries) if self.graph.dated else {})

    def _distinct_views(self, pairs: Examples) -> tuple[list[Views], list[np.ndarray]]:
        """Of the sources and of the targets; and each pair's places among them."""
        sources, targets = (each.distinct() for each in self.graph.views(pairs))
        return [sources[0], targets[0]], [sources[1], targets[1]]

    def of_structure(self, pairs: Examples) -> Columns:
        return self._of_links(pairs, *self._distinct_views(pairs))

    def inputs(self, pairs: Examples, walked: np.ndarray | None = None) -> Inputs:
        """`walked` is what the search for candidates, which hides no link, read out for these pairs."""
        views, places = self._distinct_views(pairs)
        found = self._of_links(pairs, views, places, walked)
        if not self.graph.dated:
            products = self._embeddings.products(pairs)
            for number, rank in enumerate(RANKS):
                found[SIMILAR, f"product of rank {rank}"], found[SIMILAR, f"cosine of rank {rank}"] = products[
                    :, number
                ].T
        if self.columns.width:
            found |= self._of_columns(pairs, views, places)
        if self.graph.loops:
            found[ITSELF, "loop"] = pairs.rows == pairs.targets
        neighbours = np.vstack([profiles.neighbours(self.graph, each, self.neighbours) for each in views])
        ends = np.stack([places[0], places[1] + len(views[0].nodes)])
        return Inputs(np.ascontiguousarray(np.array(list(found.values()), np.float32).T), list(found), neighbours, ends)


@jit
def _walk_to(first: int, last: int, arguments: Any, pointer: Any, targets: Any, out: Any) -> None:
    links, events, views, spans, both_ways, alike = arguments
    scratch = walks.new_scratch(len(links.pointer) - 1)
    for view in range(first, last):
        walker = walks.walker_for(links, views.nodes[view], views.times[view], views.hidden[view])
        results = walks.walk(links, events, scratch, walker, spans, both_ways, (alike[0][view], alike[1][view]))
        start, stop = pointer[view], pointer[view + 1]
        walks.read_out(links, scratch, walker, results, targets[start:stop], out[start:stop])
        walks.clear(scratch)
