"""Checksums of a graph's arrays, by which a run knows the data that it learned from."""

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

from margat.graph.graph import Graph


def digest(*arrays: Any) -> str:
    state = hashlib.sha256()
    for array in arrays:
        for part in (array.indptr, array.indices, array.data) if sparse.issparse(array) else (array,):
            if part is not None:
                state.update(repr(part.shape).encode())
                state.update(np.ascontiguousarray(part).reshape(-1).data)
    return state.hexdigest()[:32]


def label_digest(graph: Graph) -> str:
    return digest(graph.train_mask, graph.val_mask, graph.y[graph.train_mask | graph.val_mask])


def data_digests(graph: Graph) -> dict[str, str]:
    """Of all that training reads, which leaves out the test labels."""
    return {
        "node features": digest(graph.x),
        "edges": digest(graph.edge_index, np.array(graph.directed), graph.graph_id),
        "edge features": digest(
            graph.edge_attr, *([graph.topology.history, graph.topology.edge_type] if graph.topology.typed else [])
        ),
        "labels or split": label_digest(graph),
    }
