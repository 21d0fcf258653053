"""Turns tables into features. It is fitted without labels, and applied unchanged to new graphs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from margat.errors import MargatError
from margat.features.columns import Column, encode_column, feature_names, fit_column
from margat.features.scaling import Scaler, sample_rows
from margat.graph.arrays import Matrix, as_matrix, finite
from margat.tables.inference import infer_format
from margat.tables.names import find
from margat.tables.parsing import Parser

_NODE_CATEGORIES, _EDGE_CATEGORIES = 2000, 16  # the most frequent are kept


class Raw(NamedTuple):
    nodes: Parser
    matrix: tuple[str, Matrix] | None  # its name, and its rows
    edges: Parser
    pairs: np.ndarray  # [2, rows of `edges`] node numbers


@dataclass(frozen=True)
class Encoder:
    nodes: list[Column]
    matrix: dict[str, Any] | None  # its width, and its scaling if it stands beside columns
    edges: list[Column]

    @classmethod
    def fit(
        cls, raw: Raw, taken: tuple[Collection[str | None], ...], types: Mapping[str, str], ignored: dict[str, str]
    ) -> "Encoder":
        """`taken` holds the node and edge columns that have a role. The columns left out go in `ignored`."""
        fitted: list[list[Column]] = [[], []]
        for is_edge, parser in enumerate((raw.nodes, raw.edges)):
            # In order of name, so that the columns' order changes nothing.
            for name in sorted(
                set(parser.table.columns) - set(taken[is_edge]), key=lambda name: (len(name), name.casefold(), name)
            ):
                form = infer_format(parser, name, types.get(name))
                kind, reason = form.type, form.reason
                if is_edge and kind == "text":
                    kind, reason = "ignore", "text on edges is not supported"
                if kind == "ignore":
                    ignored[f"{name} (edges)" if is_edge else name] = reason
                else:
                    fitted[is_edge].append(
                        fit_column(parser, name, form, _EDGE_CATEGORIES if is_edge else _NODE_CATEGORIES)
                    )
        matrix: dict[str, Any] | None = None
        if raw.matrix is not None:
            matrix = {"width": raw.matrix[1].shape[1]}
            if fitted[0]:
                sample = as_matrix(sample_rows(raw.matrix[1]), raw.matrix[0])
                scaler = Scaler.fit(
                    np.nan_to_num(sample, posinf=0, neginf=0) if isinstance(sample, np.ndarray) else sample, "auto"
                )
                matrix |= {
                    "shift": scaler.shift.tolist(),
                    "scale": scaler.scale.tolist(),
                    "unit_rows": scaler.unit_rows,
                }
        return cls(fitted[0], matrix, fitted[1])

    @property
    def scaled(self) -> bool:
        """False for a bare matrix, or for a bag of words spread over columns: the model scales those."""
        thin = sum(column["type"] == "boolean" or column.get("sparse", False) for column in self.nodes)
        return bool(self.nodes) and (self.matrix is not None or thin < max(100, len(self.nodes)))

    def feature_names(self) -> list[str]:
        width = 0 if self.matrix is None else self.matrix["width"]
        return [name for column in self.nodes for name in feature_names(column)] + [
            f"feature {n}" for n in range(width)
        ]

    def node_features(self, parser: Parser, matrix: tuple[str, Matrix] | None, notes: list[str]) -> Matrix:
        """None if there are no features."""
        blocks = _encode(parser, self.nodes, notes)
        if self.matrix is not None:
            blocks.append(self._matrix_block(self.matrix, matrix, notes))
        if len(blocks) < 2:
            return blocks[0] if blocks else None
        # The layout follows from the encoder alone, so that all chunks of a table agree.
        if 4 * sum(block.shape[1] for block in blocks if not sparse.issparse(block)) >= sum(
            block.shape[1] for block in blocks
        ):
            return _dense(blocks)
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def edge_features(self, parser: Parser, notes: list[str]) -> np.ndarray | None:
        return _dense(_encode(parser, self.edges, notes)) if self.edges else None

    @staticmethod
    def _matrix_block(state: dict[str, Any], given: tuple[str, Matrix] | None, notes: list[str]) -> Matrix:
        if given is None:
            raise MargatError("The model was trained with a feature matrix. Pass the new graph's with --features.")
        name, x = given[0], finite(as_matrix(given[1], given[0]), given[0], notes)
        if x.shape[1] != state["width"]:
            if not name.endswith((".json", ".json.gz")):
                raise MargatError(f"{name}: has {x.shape[1]} columns, but the model was trained on {state['width']}.")
            x.resize(x.shape[0], state["width"])  # a list of indices has no width of its own
        if "scale" not in state:
            return x
        scaler = Scaler(np.float32(state["shift"]), np.float32(state["scale"]), state["unit_rows"])  # type: ignore[arg-type]
        return scaler.apply(x.toarray() if sparse.issparse(x) and scaler.shift.any() else x)


def _dense(blocks: list[Matrix]) -> np.ndarray:
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


def _encode(parser: Parser, columns: list[Column], notes: list[str]) -> list[Matrix]:
    blocks, table, names = [], parser.table, parser.table.columns
    exact = set(names)
    for column in columns:
        name = column["name"] if column["name"] in exact else find(names, column["name"])
        if name is None:
            raise MargatError(
                f"{table.name}: lacks the column {column['name']!r}, which the model was trained on. Add it, even "
                "if empty."
            )
        block, imputed = encode_column(parser, name, column)
        blocks.append(block)
        if imputed:
            notes.append(f"{table.name}: imputed {imputed:,} missing values in column {name!r}.")
    return blocks
