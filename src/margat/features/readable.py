"""A bounded choice of a graph's features, under names that a person can read and in the user's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat.features.columns import Column, original_numbers
from margat.graph import Graph

_MOST_NUMBERS, _MOST_FLAGS = 32, 32  # of a table, to summarise
_MOST_OWN = 400  # of the table to predict
_MOST_ROWS = 50_000  # on which features are chosen


@dataclass(frozen=True)
class Columns:
    names: list[str]
    values: np.ndarray  # [rows, columns] float32
    is_number: np.ndarray  # a flag per column: whether its sum and extremes mean anything

    @classmethod
    def of(cls, numbers: Mapping[str, np.ndarray]) -> "Columns":
        return cls(list(numbers), np.stack(list(numbers.values()), 1, dtype=np.float32), np.ones(len(numbers), bool))

    @classmethod
    def empty(cls, rows: int) -> "Columns":
        return cls([], np.empty((rows, 0), np.float32), np.empty(0, bool))

    @classmethod
    def joined(cls, parts: list["Columns"]) -> "Columns":
        names = [name for part in parts for name in part.names]
        values = np.hstack([part.values for part in parts], dtype=np.float32)
        return cls(names, values, np.concatenate([part.is_number for part in parts]))

    def renamed(self, template: str, values: np.ndarray) -> "Columns":
        """With other values, and each name put in the place of the template's first `{}`."""
        return replace(self, names=[template.replace("{}", name, 1) for name in self.names], values=values)

    def between(self, start: int, stop: int) -> "Columns":
        return Columns(
            self.names[start:stop], np.ascontiguousarray(self.values[:, start:stop]), self.is_number[start:stop]
        )

    def prefixed(self, prefix: str) -> "Columns":
        return self.renamed(prefix + "{}", self.values)

    def as_flags(self) -> "Columns":
        return replace(self, is_number=np.zeros(len(self.names), bool))

    def numbers(self) -> "Columns":
        places = np.flatnonzero(self.is_number)
        return Columns([self.names[place] for place in places], self.values[:, places], self.is_number[places])


class Feature(NamedTuple):
    name: str
    place: int  # in `x`, or among the encoded columns of a table with two links
    is_number: bool
    column: Column | None = None  # its encoder, if that must be undone


def _features_by_table(graph: Graph, width: int) -> dict[str, list[Feature]]:
    """The tables of nodes come first, in their order."""
    if graph.encoder is not None:
        return {table: [Feature(*each) for each in features] for table, features in graph.encoder.readable().items()}
    counted = not sparse.issparse(graph.x)
    edge_width = 0 if graph.edge_attr is None else graph.edge_attr.shape[1]
    return {
        "nodes": [Feature(f"feature {place}", place, counted) for place in range(width)],
        "edges": [Feature(f"feature {place}", place, True) for place in range(edge_width)],
    }


def _relevance(x: Matrix, targets: np.ndarray) -> np.ndarray:
    """Each feature's greatest correlation with any of the targets."""
    targets = (targets - targets.mean(0)) / targets.std(0).clip(1e-9)
    squares = x.multiply(x) if sparse.issparse(x) else np.square(x)
    variance = np.asarray(squares.mean(0)).ravel() - np.asarray(x.mean(0)).ravel() ** 2
    return np.abs(x.T @ targets).max(1, initial=0) / np.sqrt(variance.clip(1e-12))


def _best(features: list[Feature], merit: np.ndarray, count: int) -> list[int]:
    ranked = sorted(range(len(features)), key=lambda number: -merit[features[number].place])
    return sorted(ranked[:count])


def _summarised(features: list[Feature], merit: np.ndarray) -> list[int]:
    chosen = []
    for is_number, count in ((True, _MOST_NUMBERS), (False, _MOST_FLAGS)):
        among = [number for number, each in enumerate(features) if each.is_number == is_number]
        chosen += [among[place] for place in _best([features[number] for number in among], merit, count)]
    return chosen


def choose_features(graph: Graph, train: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """The places among a table's features of those to use: a node's own, and then each table's, to summarise.

    The table to predict keeps those that go with the `targets` of the `train` rows, and others their commonest.
    """
    tables, x = list(_features_by_table(graph, graph.x.shape[1]).items()), graph.x
    step = 1 + len(train) // _MOST_ROWS
    relevance = _relevance(x[train[::step]], targets[::step].astype(np.float64))
    frequency = np.asarray((x[:: 1 + x.shape[0] // _MOST_ROWS] != 0).sum(0)).ravel()
    # A number or a yes and no may matter in ways that no correlation shows.
    own_merit = relevance.copy()
    own_merit[[each.place for each in tables[0][1] if each.is_number]] += relevance.max(initial=0)
    chosen = [_best(tables[0][1], own_merit, _MOST_OWN), _summarised(tables[0][1], relevance)]
    edge_tables = ("edges",) if graph.encoder is None else graph.encoder.edge_tables
    for table, features in tables[1:]:
        in_order = np.zeros(1 + max((each.place for each in features), default=0))
        chosen.append(_summarised(features, in_order if table in edge_tables else frequency))
    return [np.array(places, np.int64) for places in chosen]


def _read(features: list[Feature], rows: Matrix, table: str | None) -> Columns:
    values = rows[:, [each.place for each in features]]
    values = np.array(values.toarray() if sparse.issparse(values) else values, np.float32)
    for number, feature in enumerate(features):
        if feature.column is not None:
            values[:, number] = original_numbers(values[:, number], feature.column)
    names = [each.name if table is None else f"{table}.{each.name}" for each in features]
    return Columns(names, values, np.array([each.is_number for each in features], bool))


@dataclass(frozen=True)
class ReadableColumns:
    graph: Graph
    chosen: list[np.ndarray]  # from `choose_features`

    @cached_property
    def _features(self) -> list[tuple[str, list[Feature]]]:
        tables = list(_features_by_table(self.graph, self.graph.x.shape[1]).items())
        return [
            (table, [features[place] for place in places])
            for (table, features), places in zip([tables[0], *tables], self.chosen, strict=False)
        ]

    @property
    def own_places(self) -> list[int]:
        """Where in `x` the columns of `own` lie."""
        return [feature.place for feature in self._features[0][1]]

    def own(self, nodes: np.ndarray) -> Columns:
        return _read(self._features[0][1], self.graph.x[nodes], None)

    def of_nodes(self, node_type: int, nodes: np.ndarray) -> Columns:
        table, features = self._features[1 + node_type]
        return _read(features, self.graph.x[nodes], table)

    def of_rows(self, table: str, encoded: np.ndarray) -> Columns:
        """Rows of a table with two links."""
        return _read(dict(self._features[1:]).get(table, []), encoded, table)
