"""Checks and converts matrices, dense or sparse, and tells what an array of labels holds."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from margat.errors import MargatError

Matrix = Any  # a float32 NumPy array, which may be memory-mapped, or a SciPy CSR matrix


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_numpy(value: Any) -> np.ndarray:
    if _is_tensor(value):
        value = value.detach().cpu()
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    return np.asarray(value)


def row_chunks(x: Matrix, entries: int = 1 << 23) -> Iterator[slice]:
    """Slices of rows that hold about `entries` numbers each."""
    rows = x.shape[0]
    step = max(1, entries * rows // max(1, x.nnz if sparse.issparse(x) else x.size))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def rows_of(x: Matrix, rows: np.ndarray) -> Matrix:
    """`x[rows]`, which NumPy does several times more slowly where `x` is narrow."""
    return x.take(rows, 0) if isinstance(x, np.ndarray) and x.flags.c_contiguous else x[rows]


def as_matrix(x: Any, name: str) -> Matrix:
    if _is_tensor(x) and str(x.layout) != "torch.strided":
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


def labelled(y: np.ndarray) -> np.ndarray:
    """A flag per row. A number is missing where it is NaN, and a class or a row of labels where it is -1."""
    if y.dtype.kind == "f":
        return ~np.isnan(y)
    return (y if y.ndim == 1 else y[:, 0]) >= 0


def too_varied_for_classes(counts: np.ndarray) -> bool:
    """Whether whole numbers that occur this often each are more likely amounts than the names of classes."""
    return len(counts) > 1000 or (len(counts) > 50 and bool(np.mean(counts == 1) > 0.2))


def distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hash table is several times slower, for numbers that are not negative."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) != 0]


def distinct_with_places(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with `return_inverse`, but with no sorting where the node numbers are dense."""
    if len(nodes) == 0 or nodes.max() > 16 * len(nodes):
        return np.unique(nodes, return_inverse=True)
    present = np.zeros(nodes.max() + 1, bool)
    present[nodes] = True
    return np.flatnonzero(present).astype(nodes.dtype), (np.cumsum(present) - 1)[nodes]


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """Those whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
