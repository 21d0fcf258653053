"""Checksums of a graph's arrays, by which a run knows the data that it learned from."""

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

from margat.database.database import Database
from margat.database.examples import Examples
from margat.tables.split_names import TRAIN, VAL


def digest(*arrays: Any) -> str:
    state = hashlib.sha256()
    for array in arrays:
        for part in (array.indptr, array.indices, array.data) if sparse.issparse(array) else (array,):
            if part is not None:
                state.update(repr(part.shape).encode())
                state.update(np.ascontiguousarray(part).reshape(-1).data)
    return state.hexdigest()[:32]


def label_digest(examples: Examples) -> str:
    train, val = examples.part == TRAIN, examples.part == VAL
    return digest(train, val, examples.labels[train | val])


def link_and_label_digests(database: Database, examples: Examples) -> dict[str, str]:
    return {
        "edges": digest(database.edge_index, np.array(database.directed), database.graph_id),
        "edge features": digest(
            database.edge_attr,
            *([database.topology.history, database.topology.edge_type] if database.topology.typed else []),
        ),
        "labels or split": label_digest(examples),
    }
