"""A graph on disk as flat arrays, which are mapped into memory and not read."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat import _files
from margat._arrays import Matrix, row_chunks
from margat.database import Database, Examples
from margat.database.edges import Edges, LinkedEdges, PlainEdges
from margat.database.ids import id_series
from margat.database.links import Links
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph.neighbours import Neighbours
from margat.graph.topology import EdgeKind, Topology
from margat.legacy.stores import upgraded_store, with_recovered_cells
from margat.reading import stored_links
from margat.tables.formats.writing import write_parquet
from margat.tables.schemas.clock import later_by
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import MASKS, masks_of, parts_of

FORMAT_VERSION = 4
MANIFEST = "store.json"
_TYPES = {
    **dict.fromkeys(("x", "x_data", "cells_data", "attr"), "<f4"),
    **dict.fromkeys(("x_indices", "cells_indices", "sources", "index", "edge_of"), "<i4"),
    **dict.fromkeys(("x_indptr", "cells_indptr", "y", "graph_id", "pointer"), "<i8"),
    **dict.fromkeys(MASKS, "?"),
    "y_numbers": "<f8",
    "edge_type": "<i2",
    "history": "<f4",
    "first_line": "<u4",
    **stored_links.TYPES,
}
_LINKED_ARRAYS = ("edge_type", "history", "first_line")


class _Folder:
    def __init__(self, path: Path, shapes: dict[str, list[int]]) -> None:
        self.path, self.shapes = path, shapes

    def _type(self, name: str, dimensions: int) -> np.dtype:
        return np.dtype("i1" if name == "y" and dimensions == 2 else _TYPES[name.rpartition("-")[2]])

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

    def append_matrix(self, name: str, rows: Matrix) -> None:
        if not sparse.issparse(rows):
            self.append(name, rows)
            return
        before = self.shapes.get(f"{name}_data", [0])[0]
        pointer = rows.indptr[1:] if f"{name}_indptr" in self.shapes else rows.indptr
        self.append(f"{name}_indptr", pointer.astype(np.int64) + before)
        self.append(f"{name}_data", rows.data)
        self.append(f"{name}_indices", rows.indices)
        self.shapes[f"{name}_sparse"] = [self.shapes[f"{name}_indptr"][0] - 1, rows.shape[1]]

    def matrix(self, name: str) -> Matrix:
        if (shape := self.shapes.get(f"{name}_sparse")) is None:
            return self.read(name)
        data, indices, indptr = (self.read(f"{name}_{part}") for part in ("data", "indices", "indptr"))
        _check_rows(indptr, indices, *shape)
        # SciPy would copy the indices to match wider row pointers.
        indptr = indptr.astype(np.int32) if len(data) < 2**31 else indptr
        return sparse.csr_array((data, indices, indptr), shape=tuple(shape), copy=False)


def _check_rows(pointer: np.ndarray, columns: np.ndarray, rows: int, width: int) -> None:
    """The kernels trust their indices, so damage must be caught here."""
    if len(pointer) != rows + 1 or pointer[0] != 0 or pointer[-1] != len(columns) or (np.diff(pointer) < 0).any():
        raise ValueError("its row pointers are out of order")
    _check_range(columns, 0, width)


def _check_range(indices: np.ndarray, low: int, high: int) -> None:
    if indices.size and (indices.min() < low or indices.max() >= high):
        raise ValueError("an index is out of range")


def _manifest_checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps({name: value for name, value in manifest.items() if name != "checksum"}).encode())


def _verify(path: Path, manifest: dict[str, Any]) -> None:
    if manifest["checksum"] != _manifest_checksum(manifest):
        raise ValueError(f"{MANIFEST} fails its checksum")
    for name, value in manifest["checksums"].items():
        if _files.checksum(path / Path(name).name) != value:
            raise ValueError(f"{name} fails its checksum")


def check_free(path: Path) -> None:
    harmless = {"lost+found", *(draft.name for draft in _files.drafts_of_folder(path))}
    if path.exists() and (not path.is_dir() or any(each.name not in harmless for each in path.iterdir())):
        raise MargatError(f"{path}: already exists. Delete it, or choose another --out.")


def _node_chunks(database: Database) -> Iterator[tuple[str, Matrix]]:
    """The nodes' features and cells under their names, some rows at a time. If there is no `x`, they are made now."""
    if database.x is None:
        for x, (cells,) in database.encoder.node_feature_chunks(database.tables, database.notes):
            yield from (("x", x), ("nodes-0-cells", cells))
        return
    yield from (("x", database.x[rows]) for rows in row_chunks(database.x))
    yield from ((f"nodes-{number}-cells", cells) for number, cells in enumerate(database.cells))


def write_store(path: Path, database: Database, examples: Examples) -> None:
    """The store appears whole, or not at all."""
    check_free(path)
    topology = database.topology
    pointer, sources = topology.neighbours.arrays()
    arrays = {
        "y_numbers" if examples.labels.dtype.kind == "f" else "y": examples.labels,
        "label-known": examples.known_at,
        **masks_of(examples.part),
        "graph_id": database.graph_id,
        "index": topology.index,
        "attr": database.edge_attr,
        "edge-cells": database.edges.cells,
        "edge_of": topology.edge_ids,
        "pointer": pointer,
        "sources": sources,
    }
    with _files.atomic_folder(path, MANIFEST) as draft:
        folder = _Folder(draft, {})
        for name, rows in _node_chunks(database):
            folder.append_matrix(name, rows)
        for name, array in arrays.items():
            folder.append(name, array)
        write_parquet(id_series(database).to_frame(), draft / "ids.parquet")
        links = None
        if isinstance(database.edges, LinkedEdges):
            links = stored_links.write_links(database.links, draft, folder.append)
            for name in _LINKED_ARRAYS:
                folder.append(name, getattr(topology, name))
        manifest = {
            "format_version": FORMAT_VERSION,
            "shapes": folder.shapes,
            "directed": database.directed,
            "merged_edges": topology.merged,
            "split_drawn": examples.drawn,
            "classes": examples.classes,
            "class_type": examples.class_type,
            "graph_names": None if database.graph_names is None else list(map(str, database.graph_names)),
            "notes": database.notes,
            "schema": None if database.schema is None else database.schema.model_dump(exclude_defaults=True),
            "encoder": database.encoder and database.encoder.state,
            "links": links,
            "kinds": topology.kinds,
            "checksums": {file.name: _files.checksum(file) for file in sorted(draft.iterdir())},
        }
        manifest["checksum"] = _manifest_checksum(manifest)
        (draft / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def open_store(path: Path) -> tuple[Database, Examples]:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise MargatError(
                f"{path}: a newer margat wrote this store (format {manifest['format_version']}). Upgrade margat."
            )
        if manifest["format_version"] > 1:  # which had no checksums
            _verify(path, manifest)
        database, examples = _open(path, upgraded_store(manifest))
        return with_recovered_cells(database) if manifest["format_version"] < 4 else database, examples
    except MargatError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
        raise MargatError(f"{path}: the store is damaged ({error}). Convert the graph again.") from None


def _edges(folder: _Folder, manifest: dict[str, Any], nodes: int, links: Links | None, schema: Schema | None) -> Edges:
    pointer, sources, index, edge_ids = map(folder.read, ("pointer", "sources", "index", "edge_of"))
    if len(edge_ids) != len(sources):
        raise ValueError("its arrays differ in length")
    _check_rows(pointer, sources, nodes, nodes)
    _check_range(np.diff(pointer), 1, nodes + 1)
    _check_range(index, 0, nodes)
    _check_range(edge_ids, -1, index.shape[1])
    topology = Topology(index, manifest["directed"], Neighbours(pointer, sources), edge_ids, manifest["merged_edges"])
    attr, cells = folder.read("attr"), folder.read("edge-cells")
    if links is None:
        table = schema.edge_tables[0] if schema is not None and schema.edge_tables else "edges"
        return PlainEdges(topology=topology, attr=attr, cells=cells, table=table)
    topology = replace(
        topology,
        kinds=tuple(EdgeKind(*kind) for kind in manifest["kinds"]),
        node_type=links.node_type if links.typed else None,
        timed=links.timed,
        **{name: folder.read(name) for name in _LINKED_ARRAYS},
    )
    return LinkedEdges(rows=links, topology=topology, attr=attr, cells=cells)


def _open(path: Path, manifest: dict[str, Any]) -> tuple[Database, Examples]:
    folder, ids = _Folder(path, manifest["shapes"]), pl.read_parquet(path / "ids.parquet", glob=False)["id"].to_numpy()
    labels = folder.read("y_numbers" if "y_numbers" in folder.shapes else "y")
    masks, graph_id, known_at = list(map(folder.read, MASKS)), folder.read("graph_id"), folder.read("label-known")
    links = None if manifest["links"] is None else stored_links.read_links(manifest["links"], path, folder.read)
    x, nodes = folder.matrix("x"), len(ids) if links is None else int(links.starts[-1])
    by_row = [array for array in (labels, graph_id, known_at, *masks) if array is not None]
    if x.shape[0] != nodes or any(len(array) != len(ids) for array in by_row):
        raise ValueError("its arrays differ in length")
    cells = [folder.matrix(f"nodes-{number}-cells") for number in range(1 if links is None else len(links.tables))]
    schema = None if manifest["schema"] is None else Schema.model_validate(manifest["schema"])
    database = Database(
        ids=ids,
        edges=_edges(folder, manifest, nodes, links, schema),
        x=x,
        cells=tuple(each for each in cells if each is not None),
        graph_id=graph_id,
        graph_names=None if graph_id is None else np.array(manifest["graph_names"] or range(graph_id.max() + 1)),
        schema=schema,
        encoder=None if manifest["encoder"] is None else Encoder(**manifest["encoder"]),
        notes=manifest["notes"],
    )
    examples = database.examples()
    delay = database.schema.label_delay if database.schema else None
    if known_at is None and delay is not None and examples.time is not None:  # format 2 kept only the delay
        known_at = later_by(examples.time, delay)
    about = manifest["classes"], manifest["class_type"], manifest["split_drawn"]
    return database, Examples(examples.rows, examples.time, labels, known_at, parts_of(*masks), *about)
