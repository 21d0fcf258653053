"""Brings a feature matrix to the scale that the network expects. No label is involved."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from margat._arrays import Matrix

_SAMPLE_ENTRIES = 1 << 24
_LARGE = 1 << 26
_LONGEST_ROW = 8.0  # wide standardised rows would make each step of Adam too large
_SPARSE_BELOW = 0.15  # density under which the sparse product is the faster


def _entries(x: Matrix) -> int:
    return x.nnz if sparse.issparse(x) else x.size


def sample_step(x: Matrix) -> int:
    return max(1, _entries(x) // _SAMPLE_ENTRIES)


def sample_rows(x: Matrix) -> Matrix:
    """All rows, or evenly spaced ones if the matrix is large."""
    return x[:: sample_step(x)]


def density(x: Matrix) -> float:
    return (x.count_nonzero() if sparse.issparse(x) else np.count_nonzero(x)) / max(1, x.shape[0] * x.shape[1])


def is_bag_of_words(x: Matrix) -> bool:
    return x.shape[1] >= 100 and density(x) < _SPARSE_BELOW and x.min() >= 0


@dataclass(frozen=True)
class Scaler:
    """`(x - shift) * scale`, and then rows of length 1 if `unit_rows`."""

    shift: np.ndarray
    scale: np.ndarray
    unit_rows: bool

    @classmethod
    def identity(cls, width: int) -> "Scaler":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32), unit_rows=False)

    @classmethod
    def fit(cls, x: Matrix, kind: str) -> "Scaler":
        x, width, large = sample_rows(x), x.shape[1], _entries(x) > _LARGE
        shift, scale = np.zeros(width), np.ones(width)
        gain = min(1.0, _LONGEST_ROW / width**0.5) if kind == "auto" else 1.0
        if kind == "auto":
            kind = "words" if is_bag_of_words(x) else "columns"
        if kind == "columns" and density(x) >= _SPARSE_BELOW and not (large and sparse.issparse(x)):
            x = x.toarray() if sparse.issparse(x) else x
            shift, spread = x.mean(0, np.float64), x.std(0, np.float64)
            scale = gain / np.where(spread > 1e-7 * np.abs(shift) + 1e-30, spread, 1)
        elif kind in ("words", "columns"):  # with no shift, so that zeros stay zeros
            x = sparse.csr_array(x)
            present = np.bincount(x.indices, x.data != 0, width)
            typical = np.sqrt(np.bincount(x.indices, np.square(x.data, dtype=np.float64), width) / present.clip(1))
            scale = 1 / np.where(typical > 1e-30, typical, 1)
            if kind == "words":
                scale *= 1 + np.log((1 + x.shape[0]) / (1 + present))
        return cls(shift.astype(np.float32), scale.astype(np.float32), kind in ("words", "rows"))

    def storage(self, x: Matrix) -> Matrix:
        """`x` in the faster of the two layouts that this scaler can work on. A large one is never copied."""
        if _entries(x) > _LARGE and not (sparse.issparse(x) and self.shift.any()):
            return x
        if not self.shift.any() and density(sample_rows(x)) < _SPARSE_BELOW:
            return sparse.csr_array(x)
        return x.toarray() if sparse.issparse(x) else x

    def apply(self, x: Matrix) -> Matrix:
        if sparse.issparse(x):
            data = x.data * self.scale[x.indices]
            if self.unit_rows:
                rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
                data /= np.sqrt(np.bincount(rows, data * data)).clip(1e-12).astype(np.float32)[rows]
            return sparse.csr_array((data, x.indices, x.indptr), shape=x.shape)
        x = x - self.shift
        x *= self.scale
        if self.unit_rows:
            x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
        return x
