"""Named arrays as NumPy's own files, which are written some rows at a time, and mapped into memory to be read."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from margat._arrays import Matrix


def append(folder: Path, name: str, rows: np.ndarray | None) -> None:
    if rows is None:
        return
    path, rows = folder / f"{name}.npy", np.ascontiguousarray(rows)
    if not path.exists():
        return np.save(path, rows, allow_pickle=False)
    with path.open("r+b") as file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        header = {"descr": dtype.str, "fortran_order": False, "shape": (shape[0] + len(rows), *shape[1:])}
        file.seek(0)
        npy.write_array_header_1_0(file, header)  # which leaves room for the first size to grow
        file.seek(0, os.SEEK_END)
        file.write(rows.astype(dtype, copy=False).reshape(-1).data)


def append_matrix(folder: Path, name: str, rows: Matrix) -> None:
    """A sparse one is kept as its three arrays and its width."""
    if not sparse.issparse(rows):
        return append(folder, name, rows.astype(np.float32, copy=False))
    if not (folder / f"{name}_width.npy").exists():
        append(folder, f"{name}_width", np.array([rows.shape[1]]))
        append(folder, f"{name}_indptr", np.zeros(1, np.int64))
    before = np.load(folder / f"{name}_indptr.npy", mmap_mode="r")[-1]
    append(folder, f"{name}_indptr", rows.indptr[1:] + before)
    append(folder, f"{name}_data", rows.data.astype(np.float32, copy=False))
    append(folder, f"{name}_indices", rows.indices.astype(np.int32, copy=False))


def mapped_arrays(folder: Path, files: Iterable[str]) -> dict[str, np.ndarray]:
    paths = (folder / Path(name).name for name in files if name.endswith(".npy"))
    return {path.stem: np.asarray(np.load(path, mmap_mode="r", allow_pickle=False)) for path in paths}


def matrix_in(arrays: dict[str, np.ndarray], name: str) -> Matrix:
    if f"{name}_width" not in arrays:
        return arrays.get(name)
    data, indices, indptr, (width,) = (arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr", "width"))
    check_rows(indptr, indices, len(indptr) - 1, width)
    # SciPy would copy the indices to match wider row pointers.
    indptr = indptr.astype(np.int32) if len(data) < 2**31 else indptr
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, width), copy=False)


def check_rows(pointer: np.ndarray, columns: np.ndarray, rows: int, width: int) -> None:
    """The kernels trust their indices, so damage must be caught here."""
    if len(pointer) != rows + 1 or pointer[0] != 0 or pointer[-1] != len(columns) or (np.diff(pointer) < 0).any():
        raise ValueError("its row pointers are out of order")
    check_range(columns, 0, width)


def check_range(indices: np.ndarray, low: int, high: int) -> None:
    if indices.size and (indices.min() < low or indices.max() >= high):
        raise ValueError("an index is out of range")
