"""To and from other libraries' graphs. Those that come in become the arguments of `Graph`."""

import datetime
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from margat.database import Database, Examples
from margat.errors import MargatError, warn
from margat.tables.split_names import SPLIT_NAMES, SPLITS, masks_of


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


def _numeric_names(records: list[dict[str, Any]], roles: Sequence[str] = ()) -> list[str]:
    """Text is left out, and so is what no row of numbers can hold, with a warning."""
    kinds = {(name, type(value)) for record in records for name, value in record.items() if name not in roles}
    odd = {name for name, kind in kinds if issubclass(kind, set | frozenset | dict | bytes | datetime.date)}
    texts = {name for name, kind in kinds if issubclass(kind, str)}
    for name in sorted(odd):
        warn(f"The attribute {name!r} holds no numbers, so it is left out. As a table, read_graph could encode it.")
    for name in sorted(texts & {name for name, kind in kinds if issubclass(kind, Real)}):
        warn(f"The attribute {name!r} has text among its numbers, so it is left out. Use None where one is missing.")
    return sorted({name for name, _ in kinds} - odd - texts)


def from_networkx(graph: Any, label: str, split: str, features: Sequence[str] | None) -> dict[str, Any]:
    ids = list(graph.nodes)
    number = {node: index for index, node in enumerate(ids)}
    nodes, edges = [graph.nodes[node] for node in ids], list(graph.edges(data=True))
    attributes = [data for _, _, data in edges]
    if features is None:
        features = _numeric_names(nodes, (label, split))
    labels = [node.get(label) for node in nodes]
    given = [value for value in labels if value is not None]
    if given and all(isinstance(value, list) for value in given):  # a flag for each of several labels
        labels = [[-1] * len(given[0]) if value is None else value for value in labels]
    elif all(isinstance(value, int | np.integer) for value in given):
        labels = [-1 if value is None else value for value in labels]
    elif all(isinstance(value, Real) for value in given) and any(value % 1 for value in given):
        labels = [np.nan if value is None else value for value in labels]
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


def _dense_features(database: Database) -> np.ndarray | None:
    if not database.x.shape[1]:
        return None
    return database.x.toarray() if sparse.issparse(database.x) else database.x


def _check_one_table(database: Database) -> None:
    if database.topology.num_nodes > database.num_nodes:
        raise MargatError(
            "This graph has several tables of nodes, or shared values. Only one with a single table converts."
        )


def to_pyg(database: Database, examples: Examples) -> Any:
    import torch
    from torch_geometric.data import Data

    _check_one_table(database)
    index, attr = database.edge_index, database.edge_attr
    mirrored = np.flatnonzero((index[0] != index[1]) & (not database.directed))
    classes = examples.labels.ndim == 1 and examples.labels.dtype.kind == "i"
    arrays = {
        "x": _dense_features(database),
        "edge_index": np.concatenate([index, index[::-1, mirrored]], 1).astype(np.int64),
        "edge_attr": None if attr is None else np.concatenate([attr, attr[mirrored]]),
        "y": examples.labels if classes else examples.labels.astype(np.float32),
        "batch": database.graph_id,
        **masks_of(examples.part),
    }
    tensors = {name: torch.tensor(array) for name, array in arrays.items() if array is not None}
    return Data(**tensors, num_nodes=database.num_nodes)


def to_networkx(database: Database, examples: Examples) -> Any:
    import networkx as nx

    _check_one_table(database)
    keys: list[Any] = database.ids.tolist()
    if database.graph_names is not None and database.ids_repeat:
        keys = list(zip(database.graph_names[database.graph_id].tolist(), keys, strict=True))
    nodes: list[dict[str, Any]] = [{} for _ in keys]
    if (x := _dense_features(database)) is not None:
        for node, features in zip(nodes, x, strict=True):
            node["x"] = features
    for row in np.flatnonzero(examples.has_label):
        label = examples.labels[row].tolist()
        nodes[row]["label"] = examples.classes[label] if examples.classes and isinstance(label, int) else label
    for part, name in enumerate(SPLITS):
        for row in np.flatnonzero(examples.part == part):
            nodes[row]["split"] = name

    network = nx.DiGraph() if database.directed else nx.Graph()
    network.add_nodes_from(zip(keys, nodes, strict=True))
    attr = database.edge_attr
    for edge, (source, target) in enumerate(database.edge_index.T):
        network.add_edge(keys[source], keys[target], **({} if attr is None else {"edge_attr": attr[edge]}))
    return network
