"""A graph on disk as flat arrays, which are mapped into memory and not read."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat import _files
from margat._arrays import Matrix, row_chunks
from margat.database import Database, Examples
from margat.database.edges import Edges, LinkedEdges, Merger, PlainEdges
from margat.database.ids import id_series
from margat.database.links import Links
from margat.database.merging import with_types_of
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph.neighbours import Neighbours
from margat.graph.topology import EdgeKind, Topology
from margat.legacy.stores import raw_arrays, upgraded_store, with_edges_of_rows, with_label_times, with_recovered_cells
from margat.reading import array_files, stored_links
from margat.reading.array_files import check_range, check_rows
from margat.tables.formats.writing import write_parquet
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import MASKS, masks_of, parts_of

FORMAT_VERSION = 4
MANIFEST = "store.json"
_LINKED_ARRAYS = ("edge_type", "history", "first_line", "edge_of_row")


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
    if database.features is None:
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
        "y": examples.labels,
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
        for name, rows in _node_chunks(database):
            array_files.append_matrix(draft, name, rows)
        for name, array in arrays.items():
            array_files.append(draft, name, array)
        write_parquet(id_series(database).to_frame(), draft / "ids.parquet")
        links = None
        if isinstance(database.edges, LinkedEdges):
            links = stored_links.write_links(database.links, draft)
            for name in _LINKED_ARRAYS:
                array_files.append(draft, name, getattr(topology, name))
        manifest = {
            "format_version": FORMAT_VERSION,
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
        if manifest["format_version"] == FORMAT_VERSION:
            return _open(path, manifest, array_files.mapped_arrays(path, manifest["checksums"]))
        database, examples = _open(path, upgraded_store(manifest), raw_arrays(path, manifest["shapes"]))
        return with_recovered_cells(with_edges_of_rows(database)), with_label_times(database, examples)
    except MargatError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
        raise MargatError(f"{path}: the store is damaged ({error}). Convert the graph again.") from None


def _edges(
    arrays: dict[str, Any], manifest: dict[str, Any], nodes: int, links: Links | None, schema: Schema | None
) -> Edges:
    pointer, sources, index, edge_ids = (arrays[name] for name in ("pointer", "sources", "index", "edge_of"))
    if len(edge_ids) != len(sources):
        raise ValueError("its arrays differ in length")
    check_rows(pointer, sources, nodes, nodes)
    check_range(np.diff(pointer), 1, nodes + 1)
    check_range(index, 0, nodes)
    check_range(edge_ids, -1, index.shape[1])
    topology = Topology(index, manifest["directed"], Neighbours(pointer, sources), edge_ids, manifest["merged_edges"])
    attr, cells = arrays.get("attr"), arrays.get("edge-cells")
    if links is None:
        table = schema.edge_tables[0] if schema is not None and schema.edge_tables else "edges"
        return PlainEdges(topology=topology, attr=attr, cells=cells, table=table)
    more: dict[str, Any] = {name: arrays.get(name) for name in _LINKED_ARRAYS}
    kinds = tuple(EdgeKind(*kind) for kind in manifest["kinds"])
    topology = replace(with_types_of(links, topology), kinds=kinds, **more)
    return LinkedEdges(rows=links, merger=Merger(links, topology), attr=attr, cells=cells)


def _open(path: Path, manifest: dict[str, Any], arrays: dict[str, Any]) -> tuple[Database, Examples]:
    ids = pl.read_parquet(path / "ids.parquet", glob=False)["id"].to_numpy()
    labels = arrays["y"]
    masks, graph_id, known_at = [arrays[name] for name in MASKS], arrays.get("graph_id"), arrays.get("label-known")
    links = None if manifest["links"] is None else stored_links.read_links(manifest["links"], path, arrays.get)
    x, nodes = array_files.matrix_in(arrays, "x"), len(ids) if links is None else int(links.starts[-1])
    by_row = [array for array in (labels, graph_id, known_at, *masks) if array is not None]
    if x.shape[0] != nodes or any(len(array) != len(ids) for array in by_row):
        raise ValueError("its arrays differ in length")
    cells = [
        array_files.matrix_in(arrays, f"nodes-{number}-cells")
        for number in range(1 if links is None else len(links.tables))
    ]
    schema = None if manifest["schema"] is None else Schema.model_validate(manifest["schema"])
    database = Database(
        ids=ids,
        edges=_edges(arrays, manifest, nodes, links, schema),
        features=x,
        cells=tuple(each for each in cells if each is not None),
        graph_id=graph_id,
        graph_names=None if graph_id is None else np.array(manifest["graph_names"] or range(graph_id.max() + 1)),
        schema=schema,
        encoder=None if manifest["encoder"] is None else Encoder(**manifest["encoder"]),
        notes=manifest["notes"],
    )
    examples = database.examples()
    about = manifest["classes"], manifest["class_type"], manifest["split_drawn"]
    return database, Examples(examples.rows, examples.time, labels, known_at, parts_of(*masks), *about)
