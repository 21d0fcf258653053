"""Node features that come as a matrix and not as columns."""

import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix, as_matrix
from margat.errors import MargatError
from margat.tables import limits
from margat.tables.columns.ids import hint_about_zeros, locate
from margat.tables.formats import exports, plaintext


class FeatureMap(sparse.csr_array):
    """Features that came as each node's indices. They have no width of their own."""

    def with_columns(self, indices: np.ndarray) -> sparse.csr_array:
        """A matrix with a column for each of these indices, which ascend."""
        entries = self.tocoo()
        kept = np.isin(entries.col, indices)
        places = (entries.row[kept], np.searchsorted(indices, entries.col[kept]))
        return sparse.csr_array((entries.data[kept], places), shape=(self.shape[0], len(indices)), dtype=np.float32)


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        keys = pl.Series([key for key, _ in pairs])
        raise ValueError(f"the id {keys.filter(keys.is_duplicated())[0]!r} is listed twice")
    return result


def _from_indices(lists: Any, name: str, ids: pl.Series, notes: list[str]) -> Matrix:
    if not isinstance(lists, dict):
        raise MargatError(f'{name}: expected an object that maps each id to its feature indices, like {{"a": [0, 7]}}.')
    for node, indices in lists.items():
        if not isinstance(indices, list) or not all(type(n) is int and 0 <= n < limits.FEATURE_INDEX for n in indices):
            raise MargatError(
                f"{name}: the entry for id {node!r} is not a list of whole numbers from 0 to the limit of "
                f"{limits.FEATURE_INDEX:,}. For other features, use a .npy or .npz matrix."
            )
    keys = pl.Series([str(node).strip() for node in lists], dtype=pl.String)
    rows = locate(ids, keys).fill_null(-1).to_numpy()
    if not (rows >= 0).any():
        raise MargatError(f"{name}: none of its ids is in the node table. Check --id.")
    if (strangers := int((rows < 0).sum())) or len(rows) < len(ids):
        bare = len(ids) - len(np.unique(rows[rows >= 0]))
        mismatch = f"{name}: {strangers:,} of its ids are not nodes, and {bare:,} nodes have no entry in it."
        if bare and (hint := hint_about_zeros(ids, keys.filter(rows < 0))):
            raise MargatError(f"{mismatch} {hint}")
        notes.append(mismatch)
    rows = np.repeat(rows, [len(indices) for indices in lists.values()])
    columns = np.array([n for indices in lists.values() for n in indices], np.int64)
    places = (rows[rows >= 0], columns[rows >= 0])
    return FeatureMap((np.ones(len(places[0]), bool), places), shape=(len(ids), columns.max(initial=0) + 1))


def _load(path: Path, name: str, ids: pl.Series, notes: list[str]) -> Matrix:
    start = plaintext.head(path, 6)
    if start == b"\x93NUMPY":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if start.startswith(b"PK"):
        limits.check_archive(name, path)
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[arrays.files[0]] if len(arrays.files) == 1 else sparse.load_npz(path)
    with tempfile.TemporaryDirectory(prefix="margat-") as scratch:
        path = plaintext.unpacked(path, name, Path(scratch))
        if exports.is_matrix_market(plaintext.head(path, 20)):
            return exports.load_matrix_market(path, name)
        plain = plaintext.as_utf8(path, name, Path(scratch), None, notes)
        return _from_indices(json.loads(plain.read_bytes(), object_pairs_hook=_distinct), name, ids, notes)


def read_matrix(source: Any, ids: pl.Series, notes: list[str]) -> tuple[str, Matrix]:
    """Its name, and a row for each node. A `.npy` file stays on disk, in its own number type."""
    name, matrix = "features", source
    if isinstance(source, dict):
        matrix = _from_indices(source, name, ids, notes)
    elif isinstance(source, str | os.PathLike):
        name = str(source)
        try:
            matrix = _load(Path(source).expanduser(), name, ids, notes)
        except MargatError:
            raise
        except (OSError, ValueError, KeyError, EOFError, RecursionError, zipfile.BadZipFile) as error:
            raise MargatError(
                f"{name}: can't be read ({getattr(error, 'strerror', None) or error}). Give a .npy matrix, a SciPy "
                ".npz or Matrix Market matrix, or a JSON map from id to feature indices."
            ) from None
    on_disk = isinstance(matrix, np.memmap) and matrix.ndim == 2 and matrix.dtype.kind in "biuf"
    if not on_disk and not isinstance(matrix, FeatureMap):
        matrix = as_matrix(matrix, name)
    if matrix.shape[0] != len(ids):
        raise MargatError(
            f"{name}: has {matrix.shape[0]:,} rows, but there are {len(ids):,} nodes. Give one row per node, in the "
            "node table's order."
        )
    return name, matrix
