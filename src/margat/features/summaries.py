"""Summaries of each node's surroundings: counts, sums, means, extremes and recency, over one and two links.

They are computed for the nodes that are asked for, from those nodes' surroundings alone, in time
linear in the links. Where rows are predicted as of a time, each sees only what was earlier.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from margat._arrays import distinct, distinct_with_places
from margat._ranks import ALONE, Ranks
from margat.features.label_inputs import FOLDS, LabelInputs
from margat.features.readable import Columns, ReadableColumns
from margat.features.reductions import RUNNING, TIMING, running_statistics, segment_statistics
from margat.graph import Graph
from margat.graph.links import Found, Links, Step
from margat.graph.plain import links_or_plain, plain_links

_CHUNK = 1 << 15  # nodes
_TIMED_CHUNKS = 6  # times as many, where each chunk reads its neighbours' whole history
_MOST_COLUMNS = 600  # beyond these, second links are not followed

_ByRow = Callable[[np.ndarray], np.ndarray]


def _reduced(columns: Columns, found: Found, rows: np.ndarray, suffix: str, *, sums: bool = False) -> Columns:
    """The mean of each column over each node's `rows` of it, and the extremes of the numbers."""
    total, mean, least, most = segment_statistics(found.pointer, rows, columns.values)
    parts = [columns.renamed(f"mean of {{}}{suffix}", mean)]
    for name, values in (("least", least), ("greatest", most), *([("sum of", total)] if sums else [])):
        parts.append(columns.renamed(f"{name} {{}}{suffix}", values).numbers())
    return Columns.joined(parts)


def _means(columns: Columns, found: Found, rows: np.ndarray, suffix: str) -> Columns:
    return columns.renamed(f"{{}}{suffix}", segment_statistics(found.pointer, rows, columns.values)[1]).as_flags()


@dataclass(frozen=True)
class Summaries:
    graph: Graph
    readable: ReadableColumns
    labels: LabelInputs | None  # None to leave them out
    label_names: list[str]
    in_order: bool = False  # whether the folds follow time, so that a labelled node sees only earlier ones
    # If training had plain edges: whether they were directed. Any other graph is then read in the same way.
    plain_directed: bool | None = None
    ranks: Ranks = ALONE

    @cached_property
    def links(self) -> Links:
        return (
            links_or_plain(self.graph)
            if self.plain_directed is None
            else plain_links(self.graph, directed=self.plain_directed)
        )

    def of(self, nodes: np.ndarray) -> Columns:
        """Each node's own columns, then its summaries. `nodes` are of the table to predict."""
        if len(nodes) <= _CHUNK:
            return self._of_chunk(nodes, {})
        return replace(self._of_chunk(nodes[:0], {}), values=self.mapped(nodes, np.asarray))

    def mapped(self, nodes: np.ndarray, function: _ByRow) -> np.ndarray:
        """`function` of the values of `of`, row by row, with only a chunk of them in memory at a time."""
        onward = {}
        if len(nodes) > _CHUNK and not self.links.timed:  # the chunks would else each redo their common neighbours
            seconds = {id(each): each for first in self.links.steps_from(0) for each in self._second_steps(first)}
            for key, step in seconds.items():
                of_type = np.arange(*self.links.starts[step.owner_type : step.owner_type + 2])
                onward[key] = self._in_chunks(of_type, partial(self._onward, step))
        return self._in_chunks(nodes, partial(self._of_chunk, onward=onward), function)

    def _in_chunks(
        self, nodes: np.ndarray, columns: Callable[[np.ndarray], Columns], function: _ByRow = np.asarray
    ) -> np.ndarray:
        size = _CHUNK * (_TIMED_CHUNKS if self.links.timed else 1)
        parts = np.array_split(nodes, max(1, -(-len(nodes) // size)))
        chunks = self.ranks.in_turns(parts, lambda part: [function(columns(part).values)])
        return np.concatenate([values for (values,) in chunks])

    def _second_steps(self, first: Step) -> list[Step]:
        steps = [] if first.against_the_flow else self.links.steps_from(first.other_type)
        return [step for step in steps if not step.against_the_flow]

    def _of_chunk(self, nodes: np.ndarray, onward: dict[int, np.ndarray]) -> Columns:
        """`onward` may hold, by the `id` of a step, the values of `_onward` for all nodes that it starts from."""
        near, far = [self.readable.own(nodes)], list[Columns]()
        for step in self.links.steps_from(0):
            found = step.visible_to(nodes)
            neighbours, places = distinct_with_places(found.others)
            near += self._first_link(step, nodes, found, neighbours, places)
            for second in self._second_steps(step):
                if sum(len(part.names) for part in near[1:] + far) >= _MOST_COLUMNS:
                    break
                if self.links.timed:
                    far += self._history(step, second, nodes, found, neighbours, places)
                    continue
                if (table := onward.get(id(second))) is None:
                    beyond = self._onward(second, neighbours)
                else:
                    rows = table[neighbours - self.links.starts[second.owner_type]]
                    beyond = replace(self._onward(second, neighbours[:0]), values=rows)
                far += self._second_link(step, second, nodes, found, beyond, places)
        return Columns.joined(near + far)

    def _row_columns(self, step: Step, rows: np.ndarray) -> Columns:
        table = step.relation.table
        if table not in self.links.values:
            return Columns.empty(len(rows))
        return self.readable.of_rows(table, self.links.values[table][step.relation.rows[rows]])

    def _first_link(
        self, step: Step, nodes: np.ndarray, found: Found, neighbours: np.ndarray, places: np.ndarray
    ) -> Iterator[Columns]:
        every_row, role = np.arange(len(found.rows)), step.name.removeprefix(step.relation.name)
        pairs = distinct(found.owners * len(neighbours) + places)
        linked = np.bincount(pairs // max(1, len(neighbours)), minlength=len(nodes))
        yield Columns.of({f"count of {step.name}": np.diff(found.pointer), f"distinct links in {step.name}": linked})
        if step.relation.name != step.relation.table:  # one of several kinds in its table
            role = f" in {step.name}"
        yield _reduced(self._row_columns(step, found.rows), found, every_row, role, sums=True)
        yield self._timing(step, nodes, found)
        if step.against_the_flow:  # a node knows the rows that it sent, and nothing of their other ends
            return
        others = self.readable.of_nodes(step.other_type, neighbours)
        yield _reduced(others, found, places, f" through {step.name}", sums=step.other_type != 0)
        if self.labels is not None and step.other_type == 0:
            known = self.knows(nodes[found.owners], found.others)
            yield self._label_shares(
                nodes, found.only(known), self._label_columns(neighbours), places[known], f" through {step.name}"
            )

    def _timing(self, step: Step, nodes: np.ndarray, found: Found) -> Columns:
        """Gaps only: a date itself would lie outside the training range for every later row."""
        links = self.links
        if step.relation.time is None and links.tables[step.other_type].dating != "own":
            return Columns.empty(len(nodes))
        times = step.event_times(found.rows, found.others)
        times = np.where(np.isfinite(times), times, np.nan)[:, None]
        _, mean, first, last = (each[:, 0] for each in segment_statistics(found.pointer, np.arange(len(times)), times))
        gaps = {
            f"time from first to last of {step.name}": last - first,
            f"mean gap between {step.name}": (last - first) / np.maximum(1, np.diff(found.pointer) - 1),
        }
        if links.time is not None and links.tables[0].dating == "own":
            own = np.where(np.isfinite(links.time[nodes]), links.time[nodes], np.nan)
            for name, moment in (("first", first), ("mean", mean), ("last", last)):
                gaps[f"time from {name} of {step.name} to its own"] = own - moment
        return Columns.of(gaps)

    def _onward(self, step: Step, nodes: np.ndarray) -> Columns:
        """What a second link reads at these nodes: their count of rows, then means, and last any labels by fold."""
        beyond = step.of(nodes)
        far_nodes, far_places = distinct_with_places(beyond.others)
        parts = [
            Columns.of({f"count of {step.name}": np.diff(beyond.pointer)}),
            _means(self._row_columns(step, beyond.rows), beyond, np.arange(len(beyond.rows)), ""),
            _means(self.readable.of_nodes(step.other_type, far_nodes), beyond, far_places, ""),
        ]
        if self.labels is not None and step.other_type == 0:
            by_fold = np.nan_to_num(segment_statistics(beyond.pointer, far_places, self._labels_by_fold(far_nodes))[1])
            parts.append(Columns([""] * by_fold.shape[1], by_fold, np.zeros(by_fold.shape[1], bool)))
        return Columns.joined(parts)

    def _second_link(
        self, first: Step, second: Step, nodes: np.ndarray, found: Found, beyond: Columns, places: np.ndarray
    ) -> Iterator[Columns]:
        """`beyond` is from `_onward`, for the neighbours."""
        width = len(self.label_names) + 1 if self.labels is not None and second.other_type == 0 else 0
        labels_start, path = len(beyond.names) - (FOLDS + 1) * width, f" through {first.name}, then {second.name}"
        yield _reduced(beyond.between(0, 1), found, places, f" through {first.name}")
        yield _means(beyond.between(1, labels_start), found, places, path).prefixed("mean of ")
        if width:
            own_fold = places * (FOLDS + 1) + self._folds[nodes][found.owners]
            yield self._label_shares(nodes, found, beyond.values[:, labels_start:].reshape(-1, width), own_fold, path)

    def _history(
        self, first: Step, second: Step, nodes: np.ndarray, found: Found, neighbours: np.ndarray, places: np.ndarray
    ) -> Iterator[Columns]:
        """What had happened at each neighbour, strictly before each node's time."""
        assert self.links.time is not None
        events, now = second.of(neighbours), self.links.time[nodes][found.owners]
        times, every_link = second.event_times(events.rows, events.others), np.arange(len(places))
        of = (
            f" in earlier {second.name}"
            if second.relation is first.relation
            else f" in earlier {second.name} of {first.name}"
        )
        others = self.readable.of_nodes(second.other_type, events.others)
        columns = Columns.joined([self._row_columns(second, events.rows), others])
        timing, running = running_statistics(events.pointer, times, columns.values, places, now)
        parts = [Columns.of({f"{name}{of}": values for name, values in zip(TIMING, timing, strict=True)})]
        for (name, for_flags), values in zip(RUNNING.items(), running, strict=True):
            part = columns.renamed(f"{name} {{}}{of}", values)
            parts.append(part if for_flags else part.numbers())
        if second.other_type == 0:  # rows like the node itself
            own = self.readable.of_nodes(0, nodes[found.owners]).values
            for name, values in zip(("mean", "last value"), running, strict=False):
                usual = values[:, values.shape[1] - own.shape[1] :]
                parts.append(others.renamed(f"{{}} less its {name}{of}", own - usual).numbers())
        if self.labels is not None and second.other_type == 0 and self.links.label_delay is not None:
            labels = self._label_columns(events.others)
            labels[labels[:, -1] == 0, :-1] = np.nan
            _, running = running_statistics(events.pointer, times, labels, places, now - self.links.label_delay)
            statistics = dict(zip(RUNNING, running, strict=True))
            for name in ("mean of", "recent mean of"):
                parts.append(self._as_label_columns(statistics[name][:, :-1], f"{name} {{}}{of}"))
            parts.append(Columns.of({f"count of labels{of}": statistics["sum of"][:, -1]}))
        yield _means(Columns.joined(parts), found, every_link, "")

    # Labels. Each matrix below has a column for each of `label_names`, and a last one that counts the known labels.

    @cached_property
    def _folds(self) -> np.ndarray:
        """Each node's fold, or `FOLDS` if its label is not shown, so that it may see all."""
        assert self.labels is not None
        return self.labels.folds(self.graph, in_order=self.in_order)

    def _sees(self, reader: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether one fold sees the labels of another."""
        return other < reader if self.in_order else other != reader

    def _label_columns(self, nodes: np.ndarray) -> np.ndarray:
        assert self.labels is not None
        return np.c_[self.labels.columns(nodes), self.labels.shown[nodes]].astype(np.float32)

    def knows(self, readers: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each reader may know the label of its other node, if that is shown."""
        links = self.links
        if not links.timed or links.time is None:
            return self._sees(self._folds[readers], self._folds[others])
        delay = np.inf if links.label_delay is None else links.label_delay
        return links.time[others] + delay < links.time[readers]

    def _labels_by_fold(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes' labels as each fold sees them, side by side."""
        seen = self._sees(np.arange(FOLDS + 1), self._folds[nodes, None])
        labels = self._label_columns(nodes)
        return (seen[:, :, None] * labels[:, None, :]).reshape(len(nodes), (FOLDS + 1) * labels.shape[1])

    def _as_label_columns(self, values: np.ndarray, template: str) -> Columns:
        return Columns.of(
            {template.replace("{}", name): column for name, column in zip(self.label_names, values.T, strict=True)}
        )

    def _label_shares(
        self, nodes: np.ndarray, found: Found, labels: np.ndarray, rows: np.ndarray, suffix: str
    ) -> Columns:
        total = segment_statistics(found.pointer, rows, labels)[0]
        known = total[:, -1]
        shares = total[:, :-1] / np.where(known > 0, known, np.nan)[:, None]
        columns = self._as_label_columns(shares, f"mean of {{}}{suffix}")
        if self.in_order:  # the count would be the date in disguise
            return columns
        if not self.links.timed:
            # A labelled node sees fewer labels than the others. Unless that is made up for, the count tells them apart.
            known = known * np.where(self._folds[nodes] < FOLDS, FOLDS / (FOLDS - 1), 1)
        return Columns.joined([columns, Columns.of({f"count of labels{suffix}": known})])
