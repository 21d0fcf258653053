"""Works out a list of inputs, way by way, in time linear in the number of rows that the ways reach."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from margat import _workers
from margat._arrays import distinct_with_places
from margat._progress import step
from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.database.ways import follow, read_for
from margat.features.cells import Cell, node_cells
from margat.features.label_inputs import FOLDS, LabelInputs
from margat.inputs.input import STATISTICS, Input
from margat.inputs.kept import kept_values
from margat.inputs.reductions import segment_statistics
from margat.inputs.rows import (
    EarlierRows,
    LinkedRows,
    PooledLabels,
    Rows,
    Wanted,
    folds_for,
    label_cells,
    sees_fold,
    source_of,
)

_CHUNK = 1 << 15  # examples
_TIMED_CHUNKS = 6  # times as many, where each chunk reads its neighbours' whole history
_ACROSS = ("sum", "mean", "least", "greatest")  # as `segment_statistics` gives them
_BY_FOLDS = ("other folds", "earlier folds")

_ByRow = Callable[[np.ndarray], np.ndarray]


def compute(
    inputs: list[Input], database: Database, examples: Examples, labels: LabelInputs | None = None
) -> np.ndarray:
    """`[examples, inputs]` float32. `labels` are those that the inputs may read."""
    work_out = partial(_mapped, np.asarray, database, labels)
    if (kept := kept_values(database, inputs)) is None:
        return work_out(inputs, examples)
    return kept.of(inputs, examples, work_out)


def at_once(
    inputs: list[Input], database: Database, examples: Examples, labels: LabelInputs | None = None
) -> np.ndarray:
    """The same in one chunk, which no other worker shares. So a statistic may call it."""
    return _Evaluation(database, labels).of_chunk(inputs, examples)


def mapped(
    function: _ByRow, inputs: list[Input], database: Database, examples: Examples, labels: LabelInputs | None = None
) -> np.ndarray:
    """`function` of what `compute` gives, row by row. Unless that is kept, only a chunk is in memory at a time."""
    if kept_values(database, inputs) is None:
        return _mapped(function, database, labels, inputs, examples)
    values = compute(inputs, database, examples, labels)
    return np.concatenate([function(part) for part in np.array_split(values, 1 + len(values) // _CHUNK)])


def _mapped(
    function: _ByRow, database: Database, labels: LabelInputs | None, inputs: list[Input], examples: Examples
) -> np.ndarray:
    if len(examples) <= _CHUNK:
        return function(at_once(inputs, database, examples, labels))
    evaluation = _Evaluation(database, labels, has_many_chunks=True)
    if not database.links.timed:  # all workers together make what the chunks will share
        evaluation.of_chunk(inputs, examples[np.arange(0)])
    order = np.arange(len(examples))
    if (to_entity := database.links.to_entity) is not None:  # so that one chunk alone reads an entity's rows
        order = np.argsort(_entities_of(examples, to_entity, 0)[0], kind="stable")
    return _in_chunks(database, order, lambda part: function(evaluation.of_chunk(inputs, examples[part])))


def _in_chunks(database: Database, order: np.ndarray, function: _ByRow) -> np.ndarray:
    """A row for each number from 0. `function` is given some of them at a time, in this `order`."""
    shares_history = database.links.timed and database.links.to_entity is None
    size = _CHUNK * (_TIMED_CHUNKS if shares_history else 1)
    parts = np.array_split(order, max(1, -(-len(order) // size)))
    result = np.empty(0)
    with step("Summarising the linked rows", len(parts)) as progress:
        for part, (values,) in zip(parts, _workers.in_turns(parts, lambda part: [function(part)]), strict=True):
            if not progress.done:
                result = np.empty((len(order), *values.shape[1:]), values.dtype)
            result[part] = values
            progress.done += 1
    return result


def _in_groups(
    inputs: list[Input], key: Callable[[Input], Hashable], function: Callable[[list[Input]], np.ndarray]
) -> np.ndarray:
    """A column for each input, in their order. `function` is given those of one key at a time."""
    groups = defaultdict[Hashable, list[int]](list)
    for place, each in enumerate(inputs):
        groups[key(each)].append(place)
    blocks = [function([inputs[place] for place in places]) for places in groups.values()]
    values = np.hstack(blocks, dtype=np.float32) if len(blocks) > 1 else np.ascontiguousarray(blocks[0], np.float32)
    order = [place for places in groups.values() for place in places]
    return values if order == sorted(order) else values.take(np.argsort(order), 1)


def _wanted(inputs: list[Input]) -> Wanted:
    columns = defaultdict[tuple, dict[Cell, int]](dict)
    for each in inputs:
        if each.column is not None:
            of_source = columns[source_of(each.column)]
            of_source.setdefault(each.column, len(of_source))
    windows = sorted({each.window for each in inputs if each.column is not None})
    fades = sorted({each.window for each in inputs if STATISTICS[each.statistic].fades})
    return Wanted(inputs[0].filter, inputs[0].aggregate, columns, windows, fades)


def _statistics(rows: Rows, inputs: list[Input]) -> np.ndarray:
    """`[groups, inputs]`"""

    def of_batch(batch: list[Input]) -> np.ndarray:
        columns = [each.column for each in batch if each.column is not None]
        values = STATISTICS[batch[0].statistic].compute(rows, columns, batch[0].window)
        return values if columns else np.repeat(values[:, None], len(batch), 1)

    return _in_groups(
        inputs, lambda each: (each.statistic, each.window, each.column and source_of(each.column)), of_batch
    )


def _across(inputs: list[Input], first: Found, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From a row of `values` for each neighbour, which the `first` link's rows have at these `places`."""
    reduced = segment_statistics(first.pointer, places, values)
    result = reduced[_ACROSS.index("mean")].copy()
    for place, each in enumerate(inputs):
        if (across := STATISTICS[each.statistic].across) != "mean":
            result[:, place] = reduced[_ACROSS.index(across), :, place]
    return result


@dataclass(frozen=True)
class _Evaluation:
    database: Database
    labels: LabelInputs | None
    has_many_chunks: bool = False
    _label_indexes: dict[LinkIndex, LinkIndex] = field(default_factory=dict)
    _shared: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def of_chunk(self, inputs: list[Input], examples: Examples) -> np.ndarray:
        if not inputs:
            return np.empty((len(examples), 0), np.float32)
        return _in_groups(
            inputs, lambda each: (each.way, each.filter, each.aggregate), partial(self._of_way, examples, {})
        )

    def _of_way(self, examples: Examples, firsts: dict[LinkIndex, Found], inputs: list[Input]) -> np.ndarray:
        """`firsts` keeps the rows of each first link, which many ways share."""
        way, wanted = inputs[0].way, _wanted(inputs)
        if not way:
            return node_cells(self.database, 0, [each.column for each in inputs if each.column], examples.rows)
        database, (first, *others) = read_for(self.database, way), follow(self.database, way)
        common = {"database": database, "labels": self.labels, "wanted": wanted}
        if first is database.links.to_entity and others and not others[0].is_to_one:
            return _of_entities(inputs, examples, first, others[0], common)
        if wanted.filter == "known" and not others:
            first = self._by_label_time(first)
        if first not in firsts:
            firsts[first] = first.visible(examples.rows, examples.time)
        if not others:
            return self._of_one_link(inputs, examples, first, firsts[first], common)
        if first.timed:
            return self._of_earlier_rows(inputs, examples, firsts[first], others[0], common)
        if wanted.filter in _BY_FOLDS:
            return self._of_far_labels(inputs, examples, firsts[first], others[0], common)
        return self._of_neighbours(inputs, firsts[first], others[0], common)

    def _by_label_time(self, link: LinkIndex) -> LinkIndex:
        assert self.labels is not None
        if link not in self._label_indexes:
            never = np.full(len(self.labels.shown), np.inf)
            self._label_indexes[link] = link.of_labels(never if self.labels.known_at is None else self.labels.known_at)
        return self._label_indexes[link]

    def _folds(self, inputs: list[Input]) -> np.ndarray:
        assert self.labels is not None
        return folds_for(inputs[0].filter, self.database, self.labels)

    def _at(self, link: LinkIndex, nodes: np.ndarray, name: Hashable, function: _ByRow) -> np.ndarray:
        """`function` of some of a link's keys. Where many chunks would each redo it, it is done once for all keys."""
        if not self.has_many_chunks:
            return function(nodes)
        if (link, name) not in self._shared:
            places = np.arange(len(link.keys))
            self._shared[link, name] = _in_chunks(self.database, places, lambda part: function(link.keys.start + part))
        return self._shared[link, name][nodes - link.keys.start]

    def _of_one_link(
        self, inputs: list[Input], examples: Examples, link: LinkIndex, found: Found, common: dict[str, Any]
    ) -> np.ndarray:
        if (filter := inputs[0].filter) in _BY_FOLDS:
            folds = self._folds(inputs)
            found = found.only(sees_fold(filter, folds[examples.rows[found.owners]], folds[found.others]))
        places = np.arange(len(examples))
        rows = LinkedRows(**common, link=link, found=found, examples=examples, keys=examples.rows, places=places)
        return _statistics(rows, inputs)

    def _of_neighbours(self, inputs: list[Input], first: Found, link: LinkIndex, common: dict[str, Any]) -> np.ndarray:
        """With no time, a neighbour's rows are the same for every example."""

        def at_keys(keys: np.ndarray) -> np.ndarray:
            found, places = link.visible(keys), np.arange(len(keys))
            rows = LinkedRows(**common, link=link, found=found, examples=None, keys=keys, places=places)
            return _statistics(rows, inputs)

        neighbours, places = first.distinct_others
        name = tuple((each.statistic, each.column, each.window) for each in inputs)
        return _across(inputs, first, places, self._at(link, neighbours, name, at_keys))

    def _of_far_labels(
        self, inputs: list[Input], examples: Examples, first: Found, link: LinkIndex, common: dict[str, Any]
    ) -> np.ndarray:
        """A neighbour's labels are summarised once for each fold, and an example takes those of its own."""
        filter, folds, every_fold = inputs[0].filter, self._folds(inputs), np.arange(FOLDS + 1)
        (columns,) = common["wanted"].columns.values()
        cells, sees = [*columns, Cell("", "", "labelled")], sees_fold(filter, every_fold, every_fold[:, None])

        def by_fold(keys: np.ndarray) -> np.ndarray:
            found = link.visible(keys)
            nodes, places = found.distinct_others
            labels = np.nan_to_num(label_cells(common["labels"], cells, nodes))
            seen = np.einsum("nf,nl->nfl", sees.astype(np.float32).take(folds[nodes], 0), labels)
            seen = seen.reshape(len(nodes), sees.shape[1] * len(cells))
            return np.nan_to_num(segment_statistics(found.pointer, places, seen)[_ACROSS.index("mean")])

        neighbours, places = first.distinct_others
        means = self._at(link, neighbours, (filter, *cells), by_fold).reshape(-1, len(cells))
        own_fold = places * len(every_fold) + folds[examples.rows][first.owners]
        totals = segment_statistics(first.pointer, own_fold, means)[_ACROSS.index("sum")]
        groups: dict[str, Any] = {"examples": examples, "keys": examples.rows, "places": np.arange(len(examples))}
        return _statistics(PooledLabels(**common, link=link, found=first, totals=totals, **groups), inputs)

    def _of_earlier_rows(
        self, inputs: list[Input], examples: Examples, first: Found, link: LinkIndex, common: dict[str, Any]
    ) -> np.ndarray:
        """What had happened at each neighbour before the example's time."""
        link = self._by_label_time(link) if inputs[0].filter == "known" else link
        neighbours, places = first.distinct_others
        found, asking = link.all_rows(neighbours), examples[first.owners]
        rows = EarlierRows(**common, link=link, found=found, examples=asking, keys=first.others, places=places)
        return _across(inputs, first, np.arange(len(places)), _statistics(rows, inputs))


def _entities_of(examples: Examples, to_entity: LinkIndex, stand_in: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example's entity, or the `stand_in` for one that has none; and flags for those that have one."""
    own = to_entity.all_rows(examples.rows)
    has_key, keys = np.diff(own.pointer) > 0, np.full(len(examples), stand_in)
    keys[has_key] = own.others
    return keys, has_key


def _of_entities(
    inputs: list[Input], examples: Examples, to_entity: LinkIndex, link: LinkIndex, common: dict[str, Any]
) -> np.ndarray:
    """A question's example has one entity, whose rows all of its examples share."""
    keys, has_key = _entities_of(examples, to_entity, link.keys.start)
    entities, places = distinct_with_places(keys)
    found = link.all_rows(entities)
    rows = Rows(**common, link=link, found=found, examples=examples, keys=keys, places=places, has_key=has_key)
    if inputs[0].filter == "question":
        return _statistics(rows.only(~np.isnan(rows.measures())), inputs)
    return np.where(rows.now[:, None] > rows.start, _statistics(rows, inputs), np.nan)  # before which it says nothing
