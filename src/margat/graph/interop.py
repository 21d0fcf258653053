"""Other libraries' graphs, as the arguments of `Graph`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from margat.errors import MargatError
from margat.graph.splits import SPLITS

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn", "tr"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval"), 1),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out", "held-out"), 2),
}


def from_pyg(data: Any) -> dict[str, Any]:
    arguments = {name: getattr(data, name, None) for name in ("x", "y", "edge_index", "edge_attr")}
    if arguments["edge_index"] is None:
        raise MargatError("The Data object has no edge_index. margat reads graphs with one kind of node.")
    if arguments["edge_attr"] is None:
        arguments["edge_attr"] = getattr(data, "edge_weight", None)
    for name in SPLITS:
        mask = getattr(data, f"{name}_mask", None)
        arguments[f"{name}_mask"] = mask[:, 0] if mask is not None and mask.ndim == 2 else mask
    return {**arguments, "graph_id": getattr(data, "batch", None), "ids": np.arange(data.num_nodes)}


def _numbers(records: list[dict[str, Any]], names: Sequence[str]) -> np.ndarray | None:
    """The records' numeric attributes side by side, with NaN where one is absent."""
    blocks = []
    for name in names:
        values: list[Any] = [record.get(name) for record in records]
        present = [row for row, value in enumerate(values) if value is not None]
        try:
            stacked = np.stack([np.ravel(values[row]) for row in present])
            if stacked.dtype.kind not in "biuf":
                raise ValueError
        except ValueError:
            raise MargatError(
                f"The attribute {name!r} is absent or is not numbers of one length. Leave it out with "
                "features=[...], or pass the nodes and edges as tables to read_graph, which encodes text."
            ) from None
        blocks.append(np.full((len(records), stacked.shape[1]), np.nan))
        blocks[-1][present] = stacked
    return np.hstack(blocks) if blocks else None


def _numeric_names(records: list[dict[str, Any]]) -> list[str]:
    kinds = {(name, isinstance(value, str)) for record in records for name, value in record.items()}
    return sorted({name for name, _ in kinds} - {name for name, text in kinds if text})


def from_networkx(graph: Any, label: str, split: str, features: Sequence[str] | None) -> dict[str, Any]:
    ids = list(graph.nodes)
    number = {node: index for index, node in enumerate(ids)}
    nodes, edges = [graph.nodes[node] for node in ids], list(graph.edges(data=True))
    attributes = [data for _, _, data in edges]
    if features is None:
        features = [name for name in _numeric_names(nodes) if name not in (label, split)]
    labels = [node.get(label) for node in nodes]
    if all(isinstance(value, int | np.integer) for value in labels if value is not None):
        labels = [-1 if value is None else value for value in labels]
    arguments = {
        "x": _numbers(nodes, features),
        "edge_index": np.array([[number[edge[end]] for edge in edges] for end in (0, 1)], np.int64),
        "edge_attr": _numbers(attributes, _numeric_names(attributes)),
        "y": labels,
        "ids": ids,
        "directed": graph.is_directed(),
    }
    names = [str(node.get(split) or "").strip().lower() for node in nodes]
    if unknown := set(names) - {"", *SPLIT_NAMES}:
        raise MargatError(f"The attribute {split!r} holds {min(unknown)!r}. Use train, val, test or nothing.")
    if any(names):
        parts = np.array([SPLIT_NAMES.get(name, -1) for name in names])
        arguments |= {f"{name}_mask": parts == part for part, name in enumerate(SPLITS)}
    return arguments
