"""The trees' inputs: counts, sums, means, extremes and recency of the rows within two links of each example.

They are computed from those rows alone, in time linear in their number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from margat import _workers
from margat._arrays import distinct, distinct_with_places
from margat._progress import step
from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.features.label_summaries import LabelSummaries
from margat.features.meanings import Meaning
from margat.features.readable import Columns, Parent, ReadableColumns
from margat.features.reductions import RUNNING, TIMING, running_statistics, segment_statistics
from margat.features.windows import Windows

_CHUNK = 1 << 15  # examples
_TIMED_CHUNKS = 6  # times as many, where each chunk reads its neighbours' whole history

_OF_TIMING = [
    Meaning.of("count"),
    Meaning.of("since last"),
    Meaning(topic="count"),
    Meaning(topic="count"),
    Meaning.of("since first"),
]
_OF_RUNNING = {"mean of": "mean", "last": "latest", "sum of": "sum", "least": "least", "greatest": "greatest"}

Path = tuple[int, int]  # a first and a second link, by their places in `Links.indexes`
_ByRow = Callable[[np.ndarray], np.ndarray]


class _FirstLink(NamedTuple):
    """The rows of one link that some examples see."""

    link: LinkIndex
    examples: Examples
    found: Found
    neighbours: np.ndarray  # the distinct nodes at the rows' other ends
    places: np.ndarray  # each row's among those


def _reduced(columns: Columns, found: Found, rows: np.ndarray, suffix: str, *, sums: bool = False) -> Columns:
    """The mean of each column over each example's `rows` of it, and the extremes of the numbers."""
    total, mean, least, most = segment_statistics(found.pointer, rows, columns.values)
    parts = [columns.renamed(f"mean of {{}}{suffix}", mean).meaning(statistic="mean")]
    parts.append(columns.renamed(f"least {{}}{suffix}", least).numbers().meaning(statistic="least"))
    parts.append(columns.renamed(f"greatest {{}}{suffix}", most).numbers().meaning(statistic="greatest"))
    if sums:
        parts.append(columns.renamed(f"sum of {{}}{suffix}", total).numbers().meaning(statistic="sum"))
    return Columns.joined(parts)


def _means(columns: Columns, found: Found, rows: np.ndarray, suffix: str = "") -> Columns:
    return columns.renamed(f"{{}}{suffix}", segment_statistics(found.pointer, rows, columns.values)[1]).as_flags()


@dataclass(frozen=True)
class Summaries:
    database: Database
    readable: ReadableColumns
    labels: LabelSummaries | None  # None to leave them out
    paths: list[Path] | None = None  # the second links to follow; by default all
    core_only: bool = False  # of a question's windows
    # By a second link's place: the values of `_onward` for all its keys, where many chunks would each redo them.
    _shared: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def windows(self) -> Windows | None:
        question = self.database.question
        return None if question is None else Windows(self.database, question)

    @cached_property
    def _paths(self) -> list[Path]:
        if self.paths is not None:
            return self.paths
        followed = [
            (place, link) for place, link in enumerate(self.database.links.indexes) if not link.against_the_flow
        ]
        firsts = [(place, link) for place, link in followed if link.owner_type == 0]
        if self.windows is not None:  # which cover the rows that link to an entity
            followed = [(place, link) for place, link in followed if link.sides == (0,)]
        paths = []
        for first_place, first in firsts:
            for second_place, second in followed:
                if second.owner_type == first.other_type:
                    paths.append((first_place, second_place))
        return paths

    def path_name(self, path: Path) -> str:
        return " then ".join(self.database.links.indexes[place].name for place in path)

    def of(self, examples: Examples) -> Columns:
        """Each example's own columns, then its summaries."""
        if len(examples) <= _CHUNK:
            return self._of_chunk(examples)
        return replace(self._of_chunk(examples[np.arange(0)]), values=self.mapped(examples, np.asarray))

    def mapped(self, examples: Examples, function: _ByRow) -> np.ndarray:
        """`function` of the values of `of`, row by row, with only a chunk of them in memory at a time."""
        shared = {}
        if len(examples) > _CHUNK and not self.database.timed:
            for place in dict.fromkeys(second for _, second in self._paths):
                link = self.database.links.indexes[place]
                shared[place] = self._in_chunks(np.arange(link.keys.start, link.keys.stop), partial(self._onward, link))
        summaries = replace(self, _shared=shared)
        return self._in_chunks(np.arange(len(examples)), lambda part: summaries._of_chunk(examples[part]), function)

    def _in_chunks(
        self, numbers: np.ndarray, columns: Callable[[np.ndarray], Columns], function: _ByRow = np.asarray
    ) -> np.ndarray:
        size = _CHUNK * (_TIMED_CHUNKS if self.database.timed else 1)
        parts = np.array_split(numbers, max(1, -(-len(numbers) // size)))
        chunks = []
        with step("Summarising the linked rows", len(parts)) as progress:
            for (values,) in _workers.in_turns(parts, lambda part: [function(columns(part).values)]):
                chunks.append(values)
                progress.done += 1
        return np.concatenate(chunks)

    def _first_links(self, examples: Examples) -> dict[int, _FirstLink]:
        firsts = {}
        for place, link in enumerate(self.database.links.indexes):
            if link.owner_type == 0:
                found = link.visible(examples.rows, examples.time)
                firsts[place] = _FirstLink(link, examples, found, *distinct_with_places(found.others))
        return firsts

    def _of_chunk(self, examples: Examples) -> Columns:
        own = self.readable.own(examples.rows)
        if self.windows is not None and self.core_only:
            return Columns.joined([own, self.windows.core(examples)])
        firsts = self._first_links(examples)
        near = [columns.meaning(way=(first.link,)) for first in firsts.values() for columns in self._near(first)]
        if self.windows is not None:
            near.insert(0, self.windows.of(examples, self.readable))
        indexes = self.database.links.indexes
        far = [
            self._far(firsts[first], second).meaning(way=(indexes[first], indexes[second]))
            for first, second in self._paths
        ]
        return Columns.joined([own, *near, *far])

    def by_path(self, examples: Examples) -> Iterator[tuple[Path, Columns]]:
        firsts = self._first_links(examples)
        return (((first, second), self._far(firsts[first], second)) for first, second in self._paths)

    def widths(self) -> tuple[dict[int, int], dict[Path, int]]:
        """The count of columns from each first link, and from each path."""
        none = self.database.examples(np.arange(0))
        firsts = self._first_links(none)
        near = {place: sum(len(each.names) for each in self._near(first)) for place, first in firsts.items()}
        return near, {path: len(columns.names) for path, columns in self.by_path(none)}

    def _row_columns(self, link: LinkIndex, rows: np.ndarray) -> Columns:
        table, values = link.relation.table, self.database.links.values
        if table not in values:
            return Columns.empty(len(rows))
        return self.readable.of_rows(table, values[table][link.relation.rows[rows]])

    def _near(self, first: _FirstLink) -> Iterator[Columns]:
        link, examples, found, neighbours, places = first
        if self.windows is not None:  # an example has its one entity
            yield _means(self.readable.of_nodes(link.other_type, neighbours), found, places).meaning(statistic="mean")
            yield self._timing(link, examples, found)
            return
        pairs = distinct(found.owners * len(neighbours) + places)
        linked = np.bincount(pairs // max(1, len(neighbours)), minlength=len(examples))
        counts = {f"count of {link.name}": np.diff(found.pointer), f"distinct links in {link.name}": linked}
        yield Columns.of(Parent(link.relation.name), counts, [Meaning.of("count"), Meaning(topic="count")])
        is_one_kind = link.relation.name != link.relation.table  # of several in its table
        role = f" in {link.name}" if is_one_kind else link.name.removeprefix(link.relation.name)
        yield _reduced(self._row_columns(link, found.rows), found, np.arange(len(found.rows)), role, sums=True)
        yield self._timing(link, examples, found)
        if link.against_the_flow:  # a node knows the rows that it sent, and nothing of their other ends
            return
        others = self.readable.of_nodes(link.other_type, neighbours)
        yield _reduced(others, found, places, f" through {link.name}", sums=link.other_type != 0)
        if self.labels is not None and link.other_type == 0:
            yield self.labels.of_neighbours(link, examples, found, neighbours, places)

    def _timing(self, link: LinkIndex, examples: Examples, found: Found) -> Columns:
        """Gaps only: a date itself would lie outside the training range for every later row."""
        if link.relation.times is None and link.tables[link.other_type].dating != "own":
            return Columns.empty(len(examples))
        times = link.times(found).at
        times = np.where(np.isfinite(times), times, np.nan)[:, None]
        _, mean, first, last = (each[:, 0] for each in segment_statistics(found.pointer, np.arange(len(times)), times))
        gaps = {
            f"time from first to last of {link.name}": last - first,
            f"mean gap between {link.name}": (last - first) / np.maximum(1, np.diff(found.pointer) - 1),
        }
        if self.windows is not None and examples.time is not None:
            return Columns.of(
                Parent(link.relation.name),
                {f"age in {link.tables[link.other_type].name}": examples.time - last},
                [Meaning.of("since first")],
            )
        meanings = [Meaning.of("span"), Meaning.of("gap")]
        if examples.time is not None:
            meanings += [Meaning.of("since first"), Meaning(topic="since first"), Meaning.of("since last")]
            own = np.where(np.isfinite(examples.time), examples.time, np.nan)
            for name, moment in (("first", first), ("mean", mean), ("last", last)):
                gaps[f"time from {name} of {link.name} to its own"] = own - moment
        return Columns.of(Parent(link.relation.name), gaps, meanings)

    def _far(self, first: _FirstLink, place: int) -> Columns:
        second = self.database.links.indexes[place]
        if self.database.timed:
            return self._history(first, second)
        if place in self._shared:
            values = self._shared[place][first.neighbours - second.keys.start]
            beyond = replace(self._onward(second, first.neighbours[:0]), values=values)
        else:
            beyond = self._onward(second, first.neighbours)
        labels = self.labels if second.other_type == 0 else None
        width = len(beyond.names) - (labels.width_by_fold if labels else 0)
        path = f" through {first.link.name}, then {second.name}"
        counts = _reduced(beyond.only(np.arange(1)), first.found, first.places, f" through {first.link.name}")
        means = _means(beyond.only(np.arange(1, width)), first.found, first.places, path).prefixed("mean of ")
        parts = [
            replace(counts, meanings=[Meaning(topic="count"), Meaning(topic="count"), Meaning.of("busiest")]),
            means.meaning(statistic="mean"),
        ]
        if labels is not None:
            by_fold = beyond.values[:, width:]
            parts.append(labels.from_folds(first.link, first.examples, first.found, by_fold, first.places, path))
        return Columns.joined(parts)

    def _onward(self, link: LinkIndex, nodes: np.ndarray) -> Columns:
        """What an undated second link reads at these nodes: their count of rows, means, and last any labels."""
        beyond = link.visible(nodes)
        far_nodes, far_places = distinct_with_places(beyond.others)
        parts = [
            Columns.of(Parent(link.relation.name), {f"count of {link.name}": np.diff(beyond.pointer)}, [Meaning()]),
            _means(self._row_columns(link, beyond.rows), beyond, np.arange(len(beyond.rows))),
            _means(self.readable.of_nodes(link.other_type, far_nodes), beyond, far_places),
        ]
        if self.labels is not None and link.other_type == 0:
            parts.append(self.labels.by_fold(beyond, far_nodes, far_places))
        return Columns.joined(parts)

    def _history(self, first: _FirstLink, second: LinkIndex) -> Columns:
        """What had happened at each neighbour before the example's time."""
        link, examples, found, neighbours, places = first
        assert examples.time is not None
        events, now = second.all_rows(neighbours), examples.time[found.owners]
        is_way_back = second.relation is link.relation and link.other_type != 0
        of = f" in earlier {second.name}" if is_way_back else f" in earlier {second.name} of {link.name}"
        others = self.readable.of_nodes(second.other_type, events.others)
        columns = Columns.joined([self._row_columns(second, events.rows), others])
        counts = second.count_before(found.others, now)
        timing, running = running_statistics(
            events.pointer, second.times(events).at, columns.values, places, counts, now
        )
        gaps = {f"{name}{of}": values for name, values in zip(TIMING, timing, strict=True)}
        parts = [Columns.of(Parent(second.relation.name), gaps, _OF_TIMING)]
        for (name, for_flags), values in zip(RUNNING.items(), running, strict=True):
            part = columns.renamed(f"{name} {{}}{of}", values).meaning(statistic=_OF_RUNNING.get(name, ""))
            parts.append(part if for_flags else part.numbers())
        if second.other_type == 0:  # rows like the example itself
            own = self.readable.of_nodes(0, examples.rows[found.owners]).values
            for name, values in zip(("mean", "last value"), running, strict=False):
                usual = values[:, values.shape[1] - own.shape[1] :]
                differences = others.renamed(f"{{}} less its {name}{of}", own - usual).numbers()
                parts.append(differences.meaning(statistic="above mean" if name == "mean" else ""))
            if self.labels is not None:
                parts.append(self.labels.of_history(second, neighbours, places, now, of))
        return _means(Columns.joined(parts), found, np.arange(len(places)))
