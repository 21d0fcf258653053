"""A graph on disk as flat arrays, which are mapped into memory and not read."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat import _files
from margat._arrays import Matrix
from margat.database import Database, Examples
from margat.database.ids import id_series
from margat.database.links import Links
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph.neighbours import Neighbours
from margat.graph.topology import EdgeKind, Topology
from margat.legacy.stores import upgraded_store
from margat.reading import stored_links
from margat.tables.formats.writing import write_parquet
from margat.tables.schemas.clock import later_by
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import MASKS, masks_of, parts_of

FORMAT_VERSION = 4
MANIFEST = "store.json"
_TYPES = {
    **dict.fromkeys(("x", "x_data", "attr"), "<f4"),
    **dict.fromkeys(("x_indices", "sources", "index", "edge_of"), "<i4"),
    **dict.fromkeys(("x_indptr", "y", "graph_id", "pointer"), "<i8"),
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

    def append_features(self, chunks: Iterable[Matrix]) -> None:
        for chunk in chunks:
            if not sparse.issparse(chunk):
                self.append("x", chunk)
                continue
            before = self.shapes.get("x_data", [0])[0]
            pointer = chunk.indptr[1:] if "x_indptr" in self.shapes else chunk.indptr
            self.append("x_indptr", pointer.astype(np.int64) + before)
            self.append("x_data", chunk.data)
            self.append("x_indices", chunk.indices)
            self.shapes["sparse"] = [self.shapes["x_indptr"][0] - 1, chunk.shape[1]]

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


def write_store(path: Path, database: Database, examples: Examples, features: Iterable[Matrix]) -> None:
    """`features` gives `x` in chunks of rows. The store appears whole, or not at all."""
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
        "edge_of": topology.edge_ids,
        "pointer": pointer,
        "sources": sources,
    }
    if not database.is_plain:
        arrays |= {name: getattr(topology, name) for name in _LINKED_ARRAYS}
    with _files.atomic_folder(path, MANIFEST) as draft:
        folder = _Folder(draft, {})
        folder.append_features(features)
        for name, array in arrays.items():
            folder.append(name, array)
        write_parquet(id_series(database).to_frame(), draft / "ids.parquet")
        links = None if database.is_plain else stored_links.write_links(database.links, draft, folder.append)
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
        return _open(path, upgraded_store(manifest))
    except MargatError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
        raise MargatError(f"{path}: the store is damaged ({error}). Convert the graph again.") from None


def _topology(folder: _Folder, manifest: dict[str, Any], nodes: int, links: Links | None) -> Topology:
    pointer, sources, index, edge_ids = map(folder.read, ("pointer", "sources", "index", "edge_of"))
    if len(edge_ids) != len(sources):
        raise ValueError("its arrays differ in length")
    _check_rows(pointer, sources, nodes, nodes)
    _check_range(np.diff(pointer), 1, nodes + 1)
    _check_range(index, 0, nodes)
    _check_range(edge_ids, -1, index.shape[1])
    topology = Topology(index, manifest["directed"], Neighbours(pointer, sources), edge_ids, manifest["merged_edges"])
    if links is None:
        return topology
    return replace(
        topology,
        kinds=tuple(EdgeKind(*kind) for kind in manifest["kinds"]),
        node_type=links.node_type if links.typed else None,
        timed=links.timed,
        **{name: folder.read(name) for name in _LINKED_ARRAYS},
    )


def _open(path: Path, manifest: dict[str, Any]) -> tuple[Database, Examples]:
    folder, ids = _Folder(path, manifest["shapes"]), pl.read_parquet(path / "ids.parquet", glob=False)["id"].to_numpy()
    labels = folder.read("y_numbers" if "y_numbers" in folder.shapes else "y")
    masks, graph_id, known_at = list(map(folder.read, MASKS)), folder.read("graph_id"), folder.read("label-known")
    links = None if manifest["links"] is None else stored_links.read_links(manifest["links"], path, folder.read)
    x, nodes = folder.features(), len(ids) if links is None else int(links.starts[-1])
    by_row = [array for array in (labels, graph_id, known_at, *masks) if array is not None]
    if x.shape[0] != nodes or any(len(array) != len(ids) for array in by_row):
        raise ValueError("its arrays differ in length")
    database = Database(
        ids=ids,
        topology=_topology(folder, manifest, nodes, links),
        typed_links=links,
        x=x,
        edge_attr=folder.read("attr"),
        graph_id=graph_id,
        graph_names=None if graph_id is None else np.array(manifest["graph_names"] or range(graph_id.max() + 1)),
        schema=None if manifest["schema"] is None else Schema.model_validate(manifest["schema"]),
        encoder=None if manifest["encoder"] is None else Encoder(**manifest["encoder"]),
        notes=manifest["notes"],
    )
    examples = database.examples()
    delay = database.schema.label_delay if database.schema else None
    if known_at is None and delay is not None and examples.time is not None:  # format 2 kept only the delay
        known_at = later_by(examples.time, delay)
    about = manifest["classes"], manifest["class_type"], manifest["split_drawn"]
    return database, Examples(examples.rows, examples.time, labels, known_at, parts_of(*masks), *about)
