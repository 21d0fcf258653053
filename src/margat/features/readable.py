"""A bounded choice of a database's features, under names that a person can read and in the user's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat.database import Database
from margat.features.columns import empty_sign, original_numbers, source_of
from margat.features.encoder import Feature
from margat.features.meanings import Meaning

LABELS = "\0labels"  # in the place of a column: the labels of other rows
QUANTITY = "\0quantity"  # likewise: what a question aggregates


class Parent(NamedTuple):
    """What an input was made from: a column of a table or, with no column, the links and times of a relation."""

    table: str
    column: str | None = None


@dataclass(frozen=True)
class Columns:
    names: list[str]
    parents: list[Parent]
    values: np.ndarray  # [rows, columns] float32
    is_number: np.ndarray  # a flag per column: whether its sum and extremes mean anything
    meanings: list[Meaning]

    @classmethod
    def of(cls, parent: Parent, numbers: Mapping[str, np.ndarray], meanings: list[Meaning]) -> "Columns":
        values = np.stack(list(numbers.values()), 1, dtype=np.float32)
        return cls(list(numbers), [parent] * len(numbers), values, np.ones(len(numbers), bool), meanings)

    @classmethod
    def empty(cls, rows: int) -> "Columns":
        return cls([], [], np.empty((rows, 0), np.float32), np.empty(0, bool), [])

    @classmethod
    def joined(cls, parts: list["Columns"]) -> "Columns":
        names = [name for part in parts for name in part.names]
        parents = [parent for part in parts for parent in part.parents]
        values = np.hstack([part.values for part in parts], dtype=np.float32)
        meanings = [meaning for part in parts for meaning in part.meanings]
        return cls(names, parents, values, np.concatenate([part.is_number for part in parts]), meanings)

    def renamed(self, template: str, values: np.ndarray) -> "Columns":
        """With other values, and each name put in the place of the template's first `{}`."""
        return replace(self, names=[template.replace("{}", name, 1) for name in self.names], values=values)

    def only(self, places: np.ndarray) -> "Columns":
        names, parents = [self.names[place] for place in places], [self.parents[place] for place in places]
        meanings = [self.meanings[place] for place in places]
        return Columns(names, parents, self.values.take(places, 1), self.is_number[places], meanings)

    def meaning(self, **changes: Any) -> "Columns":
        return replace(self, meanings=[each._replace(**changes) for each in self.meanings])

    def prefixed(self, prefix: str) -> "Columns":
        return replace(self, names=[prefix + name for name in self.names])

    def as_flags(self) -> "Columns":
        return replace(self, is_number=np.zeros(len(self.names), bool))

    def numbers(self) -> "Columns":
        return self.only(np.flatnonzero(self.is_number))


def features_by_table(database: Database) -> dict[str, list[Feature]]:
    """The tables of nodes come first, in their order."""
    if database.encoder is not None:
        return database.encoder.features()
    counted = not sparse.issparse(database.x)
    edge_width = 0 if database.edge_attr is None else database.edge_attr.shape[1]
    return {
        "nodes": [Feature(f"feature {place}", place, counted) for place in range(database.x.shape[1])],
        "edges": [Feature(f"feature {place}", place, True) for place in range(edge_width)],
    }


def parent_of(table: str, feature: Feature) -> Parent:
    return Parent(table, feature.name if feature.column is None else source_of(feature.column))


def _read(table: str, features: list[Feature], rows: Matrix, *, skips_empty: bool) -> Columns:
    signs = {
        number: empty_sign(feature.place, feature.column)
        for number, feature in enumerate(features)
        if skips_empty and feature.is_number and feature.column and feature.column["type"] != "embedding"
    }
    read = rows[:, [feature.place for feature in features] + [place for place, _ in signs.values()]]
    read = read.toarray() if sparse.issparse(read) else read
    values = np.array(read[:, : len(features)], np.float32)
    for number, feature in enumerate(features):
        if feature.is_number and feature.column and feature.column["type"] == "number":
            values[:, number] = original_numbers(values[:, number], feature.column)
    for (number, (_, sign)), column in zip(signs.items(), read[:, len(features) :].T, strict=True):
        values[column == sign, number] = np.nan
    names, parents = [feature.name for feature in features], [parent_of(table, feature) for feature in features]
    meanings = [
        Meaning.of_column(table, parent.column or "", feature=feature)
        for parent, feature in zip(parents, features, strict=True)
    ]
    return Columns(names, parents, values, np.array([feature.is_number for feature in features], bool), meanings)


@dataclass(frozen=True)
class ReadableColumns:
    database: Database
    chosen: list[np.ndarray]  # from `choose_features`
    skips_empty: bool = True  # whether a linked row's empty amount is left out of summaries, or is the median

    @cached_property
    def _features(self) -> list[tuple[str, list[Feature]]]:
        tables = list(features_by_table(self.database).items())
        return [
            (table, [features[place] for place in places])
            for (table, features), places in zip([tables[0], *tables], self.chosen, strict=False)
        ]

    @property
    def own_places(self) -> list[int]:
        """Where in `x` the columns of `own` lie."""
        return [feature.place for feature in self._features[0][1]]

    def own(self, nodes: np.ndarray) -> Columns:
        return _read(*self._features[0], self.database.x[nodes], skips_empty=False)

    def of_nodes(self, node_type: int, nodes: np.ndarray) -> Columns:
        table, features = self._features[1 + node_type]
        return _read(table, features, self.database.x[nodes], skips_empty=self.skips_empty).prefixed(f"{table}.")

    def of_rows(self, table: str, encoded: np.ndarray) -> Columns:
        """Rows of a table with two links."""
        features = dict(self._features[1:]).get(table, [])
        return _read(table, features, encoded, skips_empty=self.skips_empty).prefixed(f"{table}.")
