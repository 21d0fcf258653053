"""Nodes, classes and edges under the user's own names."""

from typing import Any

import numpy as np
import polars as pl

from margat.data.origin import origin_of
from margat.graph import Graph
from margat.training.model import Task


def id_series(graph: Graph) -> pl.Series:
    ids: Any = graph.ids
    if ids.dtype == object and not all(isinstance(name, str) for name in ids):
        ids = ids.tolist() if all(type(name) is int and abs(name) < 2**63 for name in ids) else list(map(str, ids))
    return pl.Series("id", ids)


def class_names(y: np.ndarray, names: list[str]) -> pl.Series:
    """Labels or predictions as text: null for unlabelled, and several joined by |."""
    if y.ndim == 1:
        return pl.Series([*names, None], dtype=pl.String).gather(np.where(y < 0, len(names), y))
    joined = ["|".join(names[column] for column in np.flatnonzero(row > 0)) if row[0] >= 0 else None for row in y]
    return pl.Series(joined, dtype=pl.String)


def confidence(probabilities: np.ndarray, *, multi_label: bool) -> np.ndarray:
    """With many labels, that of the least certain."""
    return np.maximum(probabilities, 1 - probabilities).min(1) if multi_label else probabilities.max(1)


def prediction_table(graph: Graph, probabilities: np.ndarray, task: Task) -> pl.DataFrame:
    names = graph.classes or list(map(str, range(task.classes)))
    return pl.DataFrame(
        {
            "id": id_series(graph),
            "prediction": class_names(task.decide(probabilities), names),
            "confidence": confidence(probabilities, multi_label=task.multi_label),
            **{f"p_{name}": column for name, column in zip(names, probabilities.T, strict=False)},
        }
    )


def edge_table(graph: Graph, without: np.ndarray) -> pl.DataFrame:
    """The rows and columns that the edges were read from, less all rows of the edges `without`."""

    def keys(index: np.ndarray) -> np.ndarray:
        ends = index if graph.directed else np.sort(index, axis=0)
        return ends[0].astype(np.int64) * graph.num_nodes + ends[1]

    if (raw := origin_of(graph).raw) is not None:
        table, pairs = raw.edges.table.frame.select(pl.selectors.by_name(raw.edges.table.columns)), raw.pairs
    else:
        ids, pairs = id_series(graph), graph.edge_index
        table = pl.DataFrame({"source": ids.gather(pairs[0]), "target": ids.gather(pairs[1])})
    return table.filter(~np.isin(keys(pairs), keys(graph.edge_index[:, without])))
