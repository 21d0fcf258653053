"""Summaries of each node's surroundings: counts, sums, means, extremes and recency, over one and two links.

They are computed for the nodes that are asked for, from those nodes' surroundings alone, in time
linear in the links. Where rows are predicted as of a time, each sees only what was earlier.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from margat.features.label_inputs import FOLDS, LabelInputs
from margat.features.readable import Columns, ReadableColumns
from margat.features.reductions import RUNNING, TIMING, running_statistics, segment_statistics
from margat.graph import Graph
from margat.graph.links import Found, Links, Step
from margat.graph.plain import links_or_plain, plain_links

_CHUNK = 200_000  # nodes
_MOST_COLUMNS = 600  # beyond these, second links are not followed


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

    @cached_property
    def links(self) -> Links:
        return (
            links_or_plain(self.graph)
            if self.plain_directed is None
            else plain_links(self.graph, directed=self.plain_directed)
        )

    def in_chunks(self, nodes: np.ndarray) -> Iterator[Columns]:
        """Each node's own columns, then its summaries. `nodes` are of the table to predict."""
        return (self._of_chunk(nodes[start : start + _CHUNK]) for start in range(0, max(1, len(nodes)), _CHUNK))

    def of(self, nodes: np.ndarray) -> Columns:
        chunks = list(self.in_chunks(nodes))
        return replace(chunks[0], values=np.concatenate([chunk.values for chunk in chunks]))

    def _of_chunk(self, nodes: np.ndarray) -> Columns:
        near, far = [self.readable.own(nodes)], list[Columns]()
        for step in self.links.steps_from(0):
            found = step.visible_to(nodes)
            neighbours, places = np.unique(found.others, return_inverse=True)
            near += self._first_link(step, nodes, found, neighbours, places)
            for second in () if step.against_the_flow else self.links.steps_from(step.other_type):
                if not second.against_the_flow and sum(len(part.names) for part in near[1:] + far) < _MOST_COLUMNS:
                    follow = self._history if self.links.timed else self._second_link
                    far += follow(step, second, nodes, found, neighbours, places)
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
        distinct = np.bincount(
            np.unique(found.owners * len(neighbours) + places) // max(1, len(neighbours)), minlength=len(nodes)
        )
        yield Columns.of({f"count of {step.name}": np.diff(found.pointer), f"distinct links in {step.name}": distinct})
        if step.relation.name != step.relation.table:  # one of several kinds in its table
            role = f" in {step.name}"
        yield _reduced(self._row_columns(step, found.rows), found, every_row, role, sums=True)
        yield self._timing(step, nodes, found)
        if step.against_the_flow:  # a node knows the rows that it sent, and nothing of their other ends
            return
        others = self.readable.of_nodes(step.other_type, neighbours)
        yield _reduced(others, found, places, f" through {step.name}", sums=step.other_type != 0)
        if self.labels is not None and step.other_type == 0:
            yield self._label_shares(nodes, found, self._known_labels(nodes, found), every_row, f" through {step.name}")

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

    def _second_link(
        self, first: Step, second: Step, nodes: np.ndarray, found: Found, neighbours: np.ndarray, places: np.ndarray
    ) -> Iterator[Columns]:
        beyond, suffix = second.of(neighbours), f" through {first.name}"
        counts = Columns.of({f"count of {second.name}": np.diff(beyond.pointer)})
        yield _reduced(counts, found, places, suffix)
        every_row, path = np.arange(len(beyond.rows)), f"{suffix}, then {second.name}"
        yield _means(
            _means(self._row_columns(second, beyond.rows), beyond, every_row, ""), found, places, path
        ).prefixed("mean of ")
        far_nodes, far_places = np.unique(beyond.others, return_inverse=True)
        far = self.readable.of_nodes(second.other_type, far_nodes)
        yield _means(_means(far, beyond, far_places, ""), found, places, path).prefixed("mean of ")
        if self.labels is not None and second.other_type == 0:
            by_fold = segment_statistics(beyond.pointer, far_places, self._labels_by_fold(far_nodes))[1]
            width = len(self.label_names) + 1
            own_fold = np.nan_to_num(by_fold).reshape(-1, FOLDS + 1, width)[places, self._folds[nodes][found.owners]]
            yield self._label_shares(nodes, found, own_fold, np.arange(len(places)), path)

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

    def _known_labels(self, nodes: np.ndarray, found: Found) -> np.ndarray:
        """For each of the nodes' rows, the label at its other end, if the node may know it."""
        return self._label_columns(found.others) * self.knows(nodes[found.owners], found.others)[:, None]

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
