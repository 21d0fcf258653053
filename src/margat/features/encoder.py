"""Turns tables into features. It is fitted without labels, and applied unchanged to new graphs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, as_matrix, finite
from margat.errors import MargatError
from margat.features.columns import Column, encode_column, feature_names, fit_column
from margat.features.scaling import Scaler, sample_rows
from margat.tables import chunks
from margat.tables.matched import MatchedTables
from margat.tables.matrix import FeatureMap
from margat.tables.names import find
from margat.tables.parsing import Parser
from margat.tables.schema import Schema
from margat.tables.table import Table

_NODE_CATEGORIES, _EDGE_CATEGORIES = 2000, 16  # the most frequent are kept
_NARROW_MAP = 10_000  # a wider feature map that is mostly gaps keeps only the indices in use
_MOST_NOTES = 20  # from a table that is encoded in chunks


@dataclass(frozen=True)
class Encoder:
    columns: dict[str, list[Column]]  # by table
    matrix: dict[str, Any] | None  # its width, and its scaling if it stands beside columns

    @classmethod
    def fit(cls, matched: MatchedTables, visible: np.ndarray) -> "Encoder":
        """On the `visible` nodes and the edges among them."""
        schema, columns = matched.schema, {}
        rows = {"nodes": visible[matched.loaded], "edges": visible[matched.pairs].all(0)}
        for name, table in matched.tables.items():
            if not rows[name].all():
                table = table.holding(table.frame.filter(rows[name]))
            parser = Parser(table, schema.decimal)
            most = _EDGE_CATEGORIES if name == "edges" else _NODE_CATEGORIES
            features = schema.tables[name].features
            columns[name] = [fit_column(parser, column, form, most) for column, form in features.items()]
        if matched.matrix is None:
            return cls(columns, None)
        name, matrix = matched.matrix
        state: dict[str, Any] = {}
        if isinstance(matrix, FeatureMap):
            used = np.unique(matrix.indices)
            if matrix.shape[1] > max(_NARROW_MAP, 2 * len(used)):
                matrix, state["indices"] = matrix.with_columns(used), used.tolist()
        state["width"] = matrix.shape[1]
        if columns["nodes"]:
            state |= _fit_matrix(name, matrix if visible.all() else matrix[np.flatnonzero(visible)])
        return cls(columns, state)

    @property
    def scaled(self) -> bool:
        """False for a bare matrix, or for a bag of words spread over columns: the model scales those."""
        columns = self.columns["nodes"]
        thin = sum(column["type"] == "boolean" or column.get("sparse", False) for column in columns)
        return bool(columns) and (self.matrix is not None or thin < max(100, len(columns)))

    def feature_names(self) -> list[str]:
        names = [name for column in self.columns["nodes"] for name in feature_names(column)]
        numbers = [] if self.matrix is None else self.matrix.get("indices", range(self.matrix["width"]))
        return names + [f"feature {number}" for number in numbers]

    def node_features(self, matched: MatchedTables, notes: list[str]) -> Matrix:
        return self._node_rows(matched.tables["nodes"], matched.schema, matched.matrix, notes)

    def node_feature_chunks(self, matched: MatchedTables, notes: list[str]) -> Iterator[Matrix]:
        """The same, a few rows at a time."""
        name, matrix = matched.matrix or ("", None)
        dense_width = matrix.shape[1] if isinstance(matrix, np.ndarray) else 0
        start, chunk_notes = 0, list[str]()
        for table in chunks.in_chunks(matched.tables["nodes"], dense_width):
            stop = start + table.frame.height
            place = f"{name} (counting from row {start})" if start and dense_width else name
            rows = None if matrix is None else (place, matrix[start:stop])
            yield self._node_rows(table, matched.schema, rows, chunk_notes)
            start = stop
        notes += chunk_notes[:_MOST_NOTES]

    def edge_features(self, matched: MatchedTables, notes: list[str]) -> np.ndarray | None:
        """A row for each row of the edge table."""
        blocks = self._blocks("edges", matched.tables["edges"], matched.schema, notes)
        return _dense(blocks) if blocks else None

    def _node_rows(self, table: Table, schema: Schema, matrix: tuple[str, Matrix] | None, notes: list[str]) -> Matrix:
        blocks = self._blocks("nodes", table, schema, notes)
        if self.matrix is not None:
            blocks.append(_matrix_block(self.matrix, matrix, notes))
        if not blocks:
            return np.empty((table.frame.height, 0), np.float32)
        if len(blocks) == 1:
            return blocks[0]
        # The layout follows from the encoder alone, so that all chunks of a table agree.
        dense_width = sum(block.shape[1] for block in blocks if not sparse.issparse(block))
        if 4 * dense_width >= sum(block.shape[1] for block in blocks):
            return _dense(blocks)
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def _blocks(self, table_name: str, table: Table, schema: Schema, notes: list[str]) -> list[Matrix]:
        parser, names, blocks = Parser(table, schema.decimal, notes), table.columns, []
        exact = set(names)
        for column in self.columns[table_name]:
            name = column["name"] if column["name"] in exact else find(names, column["name"])
            if name is None:
                raise MargatError(
                    f"{table.name}: lacks the column {column['name']!r}, which the model was trained on. Add it, "
                    "even if empty."
                )
            block, imputed = encode_column(parser, name, schema.tables[table_name].columns[column["name"]], column)
            blocks.append(block)
            if imputed:
                notes.append(f"{table.name}: imputed {imputed:,} missing values in column {name!r}.")
        return blocks


def _dense(blocks: list[Matrix]) -> np.ndarray:
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


def _fit_matrix(name: str, matrix: Matrix) -> dict[str, Any]:
    sample = as_matrix(sample_rows(matrix), name)
    if isinstance(sample, np.ndarray):
        sample = np.nan_to_num(sample, posinf=0, neginf=0)
    scaler = Scaler.fit(sample, "auto")
    return {"shift": scaler.shift.tolist(), "scale": scaler.scale.tolist(), "unit_rows": scaler.unit_rows}


def _matrix_block(state: dict[str, Any], given: tuple[str, Matrix] | None, notes: list[str]) -> Matrix:
    if given is None:
        raise MargatError("The model was trained with a feature matrix. Pass the new graph's with --features.")
    name, x = given
    if isinstance(x, FeatureMap):
        x = x.with_columns(np.array(state["indices"]) if "indices" in state else np.arange(state["width"]))
    x = finite(as_matrix(x, name), name, notes)
    if x.shape[1] != state["width"]:
        raise MargatError(f"{name}: has {x.shape[1]} columns, but the model was trained on {state['width']}.")
    if "scale" not in state:
        return x
    scaler = Scaler(np.array(state["shift"], np.float32), np.array(state["scale"], np.float32), state["unit_rows"])
    return scaler.apply(x.toarray() if sparse.issparse(x) and scaler.shift.any() else x)
