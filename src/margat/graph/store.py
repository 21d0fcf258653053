"""A graph on disk as flat arrays, which are mapped into memory and not read."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat import _files
from margat.data.origin import Origin, origin_of
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph import Adjacency, Graph
from margat.graph.arrays import Matrix, row_chunks
from margat.graph.edges import Edges
from margat.tables.chunks import Sink

FORMAT_VERSION = 1
MANIFEST = "store.json"
_NODE_ARRAYS = ("y", "train_mask", "val_mask", "test_mask", "graph_id")
_EDGE_ARRAYS = ("index", "attr", "edge_of")
_TYPES = {
    **{"x": "<f4", "x_data": "<f4", "x_indices": "<i4", "x_indptr": "<i8", "y": "<i8", "graph_id": "<i8"},
    **{"train_mask": "?", "val_mask": "?", "test_mask": "?", "pointer": "<i8", "sources": "<i4"},
    **{"index": "<i4", "attr": "<f4", "edge_of": "<i4"},
}


class _Folder:
    def __init__(self, path: Path, shapes: dict[str, list[int]]) -> None:
        self.path, self.shapes = path, shapes

    def _type(self, name: str, dimensions: int) -> np.dtype:
        return np.dtype("i1" if name == "y" and dimensions == 2 else _TYPES[name])

    def append(self, name: str, rows: np.ndarray | None) -> None:
        if rows is not None:
            with (self.path / f"{name}.bin").open("ab") as file:
                file.write(np.ascontiguousarray(rows, self._type(name, rows.ndim)).reshape(-1).data)
            self.shapes[name] = [self.shapes.get(name, [0])[0] + len(rows), *rows.shape[1:]]

    def read(self, name: str) -> Any:
        if name not in self.shapes:
            return None
        shape, path = tuple(self.shapes[name]), self.path / f"{name}.bin"
        dtype = self._type(name, len(shape))
        if path.stat().st_size != np.prod(shape) * dtype.itemsize:
            raise ValueError(f"{path.name} has the wrong size")
        return np.asarray(np.memmap(path, dtype, "r", shape=shape)) if np.prod(shape) else np.empty(shape, dtype)

    def append_features(self, chunks: Iterator[Matrix]) -> Matrix:
        for chunk in chunks:
            if not sparse.issparse(chunk):
                self.append("x", chunk)
                continue
            before = self.shapes.get("x_data", [0])[0]
            self.append("x_indptr", chunk.indptr[int("x_indptr" in self.shapes) :].astype(np.int64) + before)
            self.append("x_data", chunk.data)
            self.append("x_indices", chunk.indices)
            self.shapes["sparse"] = [self.shapes["x_indptr"][0] - 1, chunk.shape[1]]
        return self.features()

    def features(self) -> Matrix:
        if "sparse" not in self.shapes:
            return self.read("x")
        data, indices, indptr = (self.read(f"x_{part}") for part in ("data", "indices", "indptr"))
        _check_rows(indptr, indices, *self.shapes["sparse"])
        # SciPy would copy the indices to match wider row pointers.
        indptr = indptr.astype(np.int32) if len(data) < 2**31 else indptr
        return sparse.csr_array((data, indices, indptr), shape=tuple(self.shapes["sparse"]), copy=False)


def _check_rows(pointer: np.ndarray, columns: np.ndarray, rows: int, width: int) -> None:
    """The kernels trust their indices, so damage must be caught here."""
    if len(pointer) != rows + 1 or pointer[0] != 0 or pointer[-1] != len(columns) or (np.diff(pointer) < 0).any():
        raise ValueError("its row pointers are out of order")
    _check_range(columns, 0, width)


def _check_range(indices: np.ndarray, low: int, high: int) -> None:
    if indices.size and (indices.min() < low or indices.max() >= high):
        raise ValueError("an index is out of range")


def write_store(path: Path, load: Callable[[Sink], Graph]) -> Graph:
    """`load` may pass its features to the sink in chunks. The store appears whole, or not at all."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MargatError(f"{path}: already exists. Delete it, or choose another --out.")
    with _files.atomic(path) as draft:
        draft.mkdir()
        folder = _Folder(draft, {})
        graph = load(folder.append_features)
        if not folder.shapes:
            folder.append_features(graph.x[rows] for rows in row_chunks(graph.x))
        edges, origin = graph._edges, origin_of(graph)
        for owner, names in ((graph, _NODE_ARRAYS), (edges, _EDGE_ARRAYS)):
            for name in names:
                folder.append(name, getattr(owner, name))
        for name, array in zip(("pointer", "sources"), edges.adjacency.arrays(), strict=True):
            folder.append(name, array)
        pl.DataFrame({"id": graph.ids}).write_parquet(draft / "ids.parquet")
        manifest = {
            "format_version": FORMAT_VERSION,
            "shapes": folder.shapes,
            "directed": graph.directed,
            "merged_edges": graph.merged_edges,
            "split_drawn": graph._split_drawn,
            "classes": graph.classes,
            "notes": graph.notes,
            "columns": origin.columns,
            "roles": origin.roles,
            "ignored": origin.ignored,
            "encoder": origin.encoder and asdict(origin.encoder),
        }
        (draft / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    return graph


def open_store(path: Path) -> Graph:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise MargatError(
                f"{path}: a newer margat wrote this store (format {manifest['format_version']}). Upgrade margat."
            )
        return _open(path, manifest)
    except MargatError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
        raise MargatError(f"{path}: the store is damaged ({error}). Convert the graph again.") from None


def _open(path: Path, manifest: dict[str, Any]) -> Graph:
    folder, graph = _Folder(path, manifest["shapes"]), Graph.__new__(Graph)
    rows = {name: folder.read(name) for name in _NODE_ARRAYS}
    rows |= {"x": folder.features(), "ids": pl.read_parquet(path / "ids.parquet", glob=False)["id"].to_numpy()}
    nodes = len(rows["y"])
    pointer, sources, index, attr, edge_of = map(folder.read, ("pointer", "sources", *_EDGE_ARRAYS))
    if any(array is not None and array.shape[0] != nodes for array in rows.values()) or len(edge_of) != len(sources):
        raise ValueError("its arrays differ in length")
    _check_rows(pointer, sources, nodes, nodes)
    _check_range(np.diff(pointer), 1, nodes + 1)
    _check_range(index, 0, nodes)
    _check_range(edge_of, -1, index.shape[1])
    adjacency = Adjacency.from_arrays(pointer, sources, nodes)
    encoder = manifest["encoder"] and Encoder(**manifest["encoder"])
    vars(graph).update(
        rows,
        classes=manifest["classes"],
        notes=manifest["notes"],
        _split_drawn=manifest["split_drawn"],
        _edges=Edges(index, attr, manifest["merged_edges"], manifest["directed"], adjacency, edge_of),
        _origin=Origin(
            {"store": str(path.resolve())}, manifest["columns"], encoder, None, manifest["ignored"], manifest["roles"]
        ),
    )
    return graph
