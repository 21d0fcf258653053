"""Reads the Planetoid files of Cora, Citeseer and Pubmed, which are pickles, without running code."""

import collections
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from margat.errors import MargatError
from margat.reading.graph import Graph


class _Fields:
    """Stands in for a SciPy matrix, and only receives its attributes."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    _shape: tuple[int, int]


_ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy.sparse.csr", "csr_matrix"): _Fields,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _ALLOWED[module, name]


def unpickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            value = _ArrayUnpickler(file, encoding="latin-1").load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise MargatError(f"{path}: not a Planetoid file ({error}). Download it again.") from None
    if isinstance(value, _Fields):
        return sparse.csr_array((value.data, value.indices, value.indptr), shape=value._shape)
    return value


def read_planetoid(part: Callable[[str], Path]) -> Graph:
    """With the paper's split: 500 nodes validate, 1,000 test, and all the others train."""
    known_x, known_y, test_x, test_y, lists = (unpickle(part(name)) for name in ("allx", "ally", "tx", "ty", "graph"))
    test = np.array(part("test.index").read_text().split(), np.int64)
    nodes, classes = test.max() + 1, known_y.shape[1]
    # Citeseer's test ids have gaps: nodes with edges, but with neither features nor a label.
    rows = np.concatenate([np.arange(len(known_y)), test])
    stacked = sparse.vstack([known_x, test_x], format="coo")
    x = sparse.csr_array((stacked.data, (rows[stacked.row], stacked.col)), shape=(nodes, stacked.shape[1]))
    y = np.full(nodes, -1)
    y[rows] = np.vstack([known_y, test_y]).argmax(1)
    edges = np.array([(node, other) for node, others in lists.items() for other in others]).T
    first = 20 * classes  # the small training set of Yang et al. comes first
    return Graph(x, edges, y, val_mask=np.arange(first, first + 500), test_mask=test)
