"""Checks and converts the arrays that a `Graph` is made of."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse

from margat.errors import MargatError

Matrix = Any  # a float32 NumPy array, which may be memory-mapped, or a SciPy CSR matrix


def as_numpy(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    return np.asarray(value)


def row_chunks(x: Matrix, entries: int = 1 << 23) -> Iterator[slice]:
    """Slices of rows that hold about `entries` numbers each."""
    rows = x.shape[0]
    step = max(1, entries * rows // max(1, x.nnz if sparse.issparse(x) else x.size))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def as_matrix(x: Any, name: str) -> Matrix:
    if isinstance(x, torch.Tensor) and x.layout != torch.strided:
        x = x.detach().cpu().to_sparse_coo().coalesce()
        x = sparse.coo_array((as_numpy(x.values()), tuple(x.indices().numpy())), shape=tuple(x.shape))
    try:
        if sparse.issparse(x):
            x = sparse.csr_array(x, dtype=np.float32, copy=True)
            x.check_format(full_check=True)
            x.sum_duplicates()
        else:
            with np.errstate(over="ignore"):
                x = np.ascontiguousarray(as_numpy(x), np.float32)
    except (TypeError, ValueError) as error:
        raise MargatError(f"{name} must be a matrix of numbers ({error}). For tables, use read_graph.") from None
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2:
        raise MargatError(f"{name} must have shape [rows, features], not {list(x.shape)}.")
    return x


def first_where(x: Matrix, test: Any) -> tuple[int, int] | None:
    """The row and column of the first entry that passes `test`."""
    if sparse.issparse(x):
        found = np.flatnonzero(test(x.data))[:1]
        return (int(np.searchsorted(x.indptr, found[0], "right")) - 1, int(x.indices[found[0]])) if len(found) else None
    for rows in row_chunks(x):
        if (passed := test(x[rows])).any():
            row, column = np.argwhere(passed)[0]
            return rows.start + int(row), int(column)
    return None


def finite(x: Matrix, name: str, notes: list[str]) -> Matrix:
    """`x` with missing numbers replaced by their column's mean, or by 0 if it is sparse."""
    if first_where(x, lambda values: ~np.isfinite(values)) is None:
        return x
    if place := first_where(x, np.isinf):
        raise MargatError(
            f"{name} is infinite, or too large for float32, at row {place[0]}, column {place[1]}. "
            "Replace it with a finite number, or with NaN to have it imputed."
        )
    x = x.copy()
    values = x.data if sparse.issparse(x) else x
    missing = np.isnan(values)
    values[missing] = 0
    if values is x:
        x += missing * (x.sum(0, np.float64) / np.maximum(1, (~missing).sum(0))).astype(np.float32)
    notes.append(f"Imputed {missing.sum():,} missing numbers in {name}.")
    return x


def as_labels(y: Any) -> tuple[np.ndarray, list[str] | None]:
    """Class numbers, or a 0/1 matrix for many labels, with -1 for unlabelled; and names if `y` is text."""
    y, names = as_numpy(y), None
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.dtype.kind in "OUST" and y.ndim == 1:
        texts = ["" if value is None or value != value else str(value) for value in y]
        names = sorted(set(texts) - {""})
        number = {name: index for index, name in enumerate(names)}
        y = np.array([number.get(text, -1) for text in texts])
    if y.dtype.kind == "f":
        y = np.where(np.isnan(y), -1, y)
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf" or (y != np.round(y)).any() or (y < -1).any():
        raise MargatError("y must hold class numbers from 0, or one 0/1 column per label, with -1 for unlabelled.")
    if y.ndim == 1:
        return y.astype(np.int64), names
    if (y > 1).any():
        raise MargatError("A two-dimensional y must hold 0 or 1 for each label, and -1 in unlabelled rows.")
    return np.where((y < 0).any(1, keepdims=True), -1, y.astype(np.int8)).astype(np.int8), None


def as_mask(mask: Any, name: str, nodes: int) -> np.ndarray:
    """A flag per node, from flags or from node numbers."""
    mask = as_numpy([] if mask is None else mask)
    if mask.shape == (nodes,) and (mask.dtype == bool or (nodes > 2 and np.isin(mask, (0, 1)).all())):
        return mask.astype(bool)
    if mask.size and (mask.ndim != 1 or mask.dtype.kind not in "iu" or mask.min() < 0 or mask.max() >= nodes):
        raise MargatError(f"{name} must hold one flag for each of the {nodes} nodes, or node numbers below {nodes}.")
    flags = np.zeros(nodes, bool)
    flags[mask.astype(np.int64)] = True
    return flags
