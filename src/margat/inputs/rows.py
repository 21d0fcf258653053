"""The rows that a way reaches, in groups. A statistic gives a number for each group, whatever the way.

A group is the rows of one node as of one time: of an example, or of a neighbour that its first link leads to.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

import numpy as np

from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.features.cells import Cell, edge_cells, is_of_edges, node_cells
from margat.features.label_inputs import LabelInputs
from margat.inputs.reductions import RUNNING, running_statistics, segment_statistics
from margat.inputs.window_kernels import reduce_windows

Filter = Literal[
    "",
    "question",  # the rows that a question counts
    # The rows whose labels the example may read: those that were known by its time, or else those of
    "known", "other folds", "earlier folds",
]  # fmt: skip
Function = TypeVar("Function", bound=Callable[..., Any])

_SEGMENT = ("sum", "mean", "least", "greatest")
_MADE = {"label": "labels", "labelled": "labels", "code": "codes"}
_MADE |= dict.fromkeys(("measure", "picked", "counted"), "measures")


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def window_starts(database: Database, times: np.ndarray, window: float) -> np.ndarray:
    return times - window if database.schema is None else database.schema.earlier(times, window)


def once(function: Function) -> Function:
    """For a function of some `Rows` whose result several statistics share."""

    @wraps(function)
    def shared(rows: "Rows", *arguments: Any) -> Any:
        if (key := (function, *arguments)) not in rows.results:
            rows.results[key] = function(rows, *arguments)
        return rows.results[key]

    return cast(Function, shared)


def source_of(cell: Cell) -> tuple:
    """Columns of one source are read and reduced together."""
    return cell.table, cell.via, _MADE.get(cell.part)


def sees_fold(filter: Filter, reader: np.ndarray, other: np.ndarray) -> np.ndarray:
    return other < reader if filter == "earlier folds" else other != reader


def folds_for(filter: Filter, database: Database, labels: LabelInputs) -> np.ndarray:
    """Each row's fold, or `FOLDS` if its label is not shown, so that it may see all."""
    return labels.folds(database, in_order=filter == "earlier folds")


def may_read(
    filter: Filter, database: Database, labels: LabelInputs, example: Examples, others: np.ndarray
) -> np.ndarray:
    """Flags the rows whose labels one example may read, wherever a link leads to them."""
    if filter == "known" and example.time is not None:
        return labels.known_before(others, example.time)
    folds = folds_for(filter, database, labels)
    return labels.shown[others] & sees_fold(filter, folds[example.rows], folds[others])


def label_cells(labels: LabelInputs, cells: list[Cell], nodes: np.ndarray) -> np.ndarray:
    shown = labels.shown[nodes]
    values = np.c_[np.where(shown[:, None], labels.columns(nodes), np.nan), shown].astype(np.float32)
    return values.take([int(cell.value) if cell.part == "label" else -1 for cell in cells], 1)


def of_measures(cell: Cell, measures: np.ndarray) -> np.ndarray:
    if cell.part == "picked":
        return np.where(np.isnan(measures), np.nan, measures == int(cell.value))
    return measures if cell.part == "measure" else np.isfinite(measures)


def end_cells(database: Database, link: LinkIndex, cells: list[Cell], nodes: np.ndarray) -> np.ndarray:
    """`[nodes, cells]`, for some of the nodes that a link leads to. The cells are theirs, or of rows that they name."""
    if (via := cells[0].via) is None:
        return node_cells(database, link.other_type, cells, nodes)
    onward = database.links.index(via)
    named = onward.visible(nodes)
    parents, places = named.distinct_others
    values = np.full((len(nodes), len(cells)), np.nan, np.float32)
    values[named.owners] = node_cells(database, onward.other_type, cells, parents)[places]
    return values


class Wanted(NamedTuple):
    """All that a list of inputs asks of some rows, so that one pass serves them all."""

    filter: Filter
    aggregate: int
    columns: dict[tuple, dict[Cell, int]]  # by source, each with its place among those
    windows: list[float]  # of those columns, the shortest first
    fades: list[float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """Each group is a range of `found`, from its `starts` to its `stops`. Groups of one node overlap."""

    database: Database
    labels: LabelInputs | None
    wanted: Wanted
    link: LinkIndex
    found: Found  # each node's rows, in the order in which they became known
    # For each group:
    examples: Examples | None  # None where the group is the same for every example that reaches it
    keys: np.ndarray  # its node
    places: np.ndarray  # and that node's place in `found`
    has_key: np.ndarray | bool = True  # or else its node only stands in, and it has no rows
    unfiltered: np.ndarray | None = None  # if only some rows are left: `found.pointer` as it was
    kept_before: np.ndarray | None = None  # and how many of them precede each of all
    results: dict[tuple, Any] = field(default_factory=dict, init=False)

    def only(self, kept: np.ndarray) -> Self:
        found, kept_before = self.found.only(kept), np.r_[0, np.cumsum(kept)]
        return replace(self, found=found, unfiltered=self.found.pointer, kept_before=kept_before)

    # Where each group lies

    @property
    def now(self) -> np.ndarray:
        assert self.examples is not None and self.examples.time is not None
        return self.examples.time

    @cached_property
    def times(self) -> np.ndarray:
        times = self.link.times(self.found)
        return times.known if self.wanted.filter == "known" else times.at

    @once
    def starts(self, window: float = np.inf) -> np.ndarray:
        """The place that follows the rows which were known this long before each group's time."""
        if np.isinf(window):
            return self.found.pointer[self.places]
        earlier = self.has_key * self.link.count_before(self.keys, window_starts(self.database, self.now, window))
        if self.unfiltered is None or self.kept_before is None:
            return self.starts() + earlier
        return self.kept_before[self.unfiltered[self.places] + earlier]

    @property
    def stops(self) -> np.ndarray:
        return self.starts(0)

    def counts(self, window: float = np.inf) -> np.ndarray:
        return self.stops - self.starts(window)

    def _times_at(self, places: np.ndarray) -> np.ndarray:
        inside = (self.starts() <= places) & (places < self.stops)
        times = np.full(len(places), np.nan)
        times[inside] = self.times[places[inside]]
        return times

    def first_times(self) -> np.ndarray:
        return self._times_at(self.starts())

    def last_times(self) -> np.ndarray:
        return self.times_back(1)

    def times_back(self, rows: int) -> np.ndarray:
        """Of the row that lies so many before each group's end."""
        return self._times_at(self.stops - rows)

    @property
    def start(self) -> float:
        """When their table begins."""
        return self.link.tables[self.link.other_type].start

    def measures(self, place: int | None = None) -> np.ndarray:
        """For each row: what the wanted aggregate measures, or one of the codes that follow all the aggregates."""
        assert self.database.measures is not None
        return self.database.measures[self.found.others, self.wanted.aggregate if place is None else place]

    def covered(self, window: float) -> np.ndarray:
        """The share of a window that lies within the data. An early example must not seem idle for want of history."""
        if np.isinf(window):
            return np.ones(len(self.keys))
        return ((self.now - self.start) / window).clip(1e-3, 1)

    # Their columns

    def _picked(self, values: np.ndarray, columns: list[Cell]) -> np.ndarray:
        """From all the wanted columns of their source."""
        wanted = self.wanted.columns[source_of(columns[0])]
        places = [wanted[cell] for cell in columns]
        return values if places == list(range(len(wanted))) else values.take(places, 1)

    def _of_nodes(self, cells: list[Cell], nodes: np.ndarray) -> np.ndarray:
        if (made := _MADE.get(cells[0].part)) == "labels":
            assert self.labels is not None
            return label_cells(self.labels, cells, nodes)
        if made == "measures":
            assert self.database.measures is not None
            measures = self.database.measures[nodes, self.wanted.aggregate]
            return np.stack([of_measures(cell, measures) for cell in cells], 1, dtype=np.float32)
        return end_cells(self.database, self.link, cells, nodes)

    @once
    def _values(self, source: tuple) -> np.ndarray:
        cells = list(self.wanted.columns[source])
        if is_of_edges(self.database, self.link, cells[0]):
            return edge_cells(self.database, self.link, cells, self.found.rows)
        return self._of_nodes(cells, self.found.others)

    def values(self, columns: list[Cell]) -> np.ndarray:
        """`[rows, columns]`, with NaN for an empty cell."""
        return self._picked(self._values(source_of(columns[0])), columns)

    @once
    def _in_windows(self, source: tuple) -> np.ndarray:
        starts = np.stack([self.starts(window) for window in self.wanted.windows], 1)
        return reduce_windows(self._values(source), starts, self.stops)

    @once
    def _running(self, source: tuple) -> np.ndarray:
        return running_statistics(self.found.pointer, self.times, self._values(source), self.places, self.counts())

    def _reduction(self, name: str, source: tuple, window: float) -> np.ndarray:
        if name not in _SEGMENT:
            return self._running(source)[RUNNING.index(name)]
        total, count, least, greatest = self._in_windows(source)[:, :, self.wanted.windows.index(window)]
        return ratio(total, count) if name == "mean" else {"sum": total, "least": least, "greatest": greatest}[name]

    def reduced(self, name: str, columns: list[Cell], window: float) -> np.ndarray:
        """`[groups, columns]`: one of the `RUNNING` statistics of the cells that are not empty."""
        return self._picked(self._reduction(name, source_of(columns[0]), window), columns)


class EarlierRows(Rows):
    """Very many groups may share a node, so one pass over its rows serves them all."""

    def _reduction(self, name: str, source: tuple, window: float) -> np.ndarray:
        if np.isinf(window):
            return self._running(source)[RUNNING.index(name)]
        return super()._reduction(name, source, window)


class LinkedRows(Rows):
    """Each group has a node of its own, and sees all of that node's rows in `found`. Undated ones are in no order."""

    @property
    def stops(self) -> np.ndarray:
        return self.found.pointer[1:]

    def first_times(self) -> np.ndarray:
        return time_range(self)[0]

    def last_times(self) -> np.ndarray:
        return time_range(self)[2]

    @once
    def _segments(self, source: tuple) -> np.ndarray:
        cells = list(self.wanted.columns[source])
        if is_of_edges(self.database, self.link, cells[0]):
            return segment_statistics(self.found.pointer, np.arange(len(self.found.rows)), self._values(source))
        nodes, places = self.found.distinct_others  # far fewer than the rows
        return segment_statistics(self.found.pointer, places, self._of_nodes(cells, nodes))

    def _reduction(self, name: str, source: tuple, window: float) -> np.ndarray:
        if name in _SEGMENT and np.isinf(window):
            return self._segments(source)[_SEGMENT.index(name)]
        return super()._reduction(name, source, window)


@once
def time_range(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first, the mean and the last of the times in each group of `LinkedRows`. A row with none is left out."""
    times = np.where(np.isfinite(rows.times), rows.times, np.nan)[:, None]
    _, mean, first, last = segment_statistics(rows.found.pointer, np.arange(len(times)), times)[:, :, 0]
    return first, mean, last


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledLabels(LinkedRows):
    """The labels two undated links away. Each neighbour has a weight of 1, which all of its rows share."""

    totals: np.ndarray  # [examples, columns + 1]: of the wanted columns, and last the weight of the known labels

    def _reduction(self, name: str, source: tuple, window: float) -> np.ndarray:
        return {"sum": self.totals[:, :-1], "mean": ratio(self.totals[:, :-1], self.totals[:, -1:])}[name]
