"""A store of an earlier format. Those kept only the encoded features of a cell, and not the cell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from margat.database import Database, Examples
from margat.database.edges import LinkedEdges
from margat.database.merging import topology_of
from margat.features.cells import with_decoded_cells
from margat.features.columns import Column
from margat.legacy import tables
from margat.tables.schemas.clock import later_by
from margat.tables.split_names import MASKS

# Each array was a file of raw numbers, whose type went by the last word of its name.
_TYPES = {
    **dict.fromkeys(("x", "x_data", "attr", "history", "values"), "<f4"),
    **dict.fromkeys(("x_indices", "sources", "index", "edge_of", "ends", "rows"), "<i4"),
    **dict.fromkeys(("x_indptr", "y", "graph_id", "pointer"), "<i8"),
    **dict.fromkeys(("y_numbers", "time", "known"), "<f8"),
    **dict.fromkeys(("first_line", "lines"), "<u4"),
    **dict.fromkeys(MASKS, "?"),
    "edge_type": "<i2",
}


def raw_arrays(folder: Path, shapes: dict[str, list[int]]) -> dict[str, np.ndarray]:
    """Under today's names."""
    arrays = {}
    for name, shape in shapes.items():
        if name == "sparse":
            arrays["x_width"] = np.array(shape[1:])
            continue
        path = folder / Path(f"{name}.bin").name
        dtype = np.dtype("i1" if name == "y" and len(shape) == 2 else _TYPES[name.rpartition("-")[2]])
        if path.stat().st_size != np.prod(shape) * dtype.itemsize:
            raise ValueError(f"{path.name} has the wrong size")
        array = np.memmap(path, dtype, "r", shape=tuple(shape)) if np.prod(shape) else np.empty(shape, dtype)
        arrays[name.removesuffix("_numbers")] = np.asarray(array)
    return arrays


def with_label_times(database: Database, examples: Examples) -> Examples:
    """Format 2 kept only the delay."""
    delay = database.schema.label_delay if database.schema else None
    if examples.known_at is not None or delay is None or examples.time is None:
        return examples
    return replace(examples, known_at=later_by(examples.time, delay))


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    encoder, schema = manifest["encoder"], None
    if encoder is not None:
        label_type = "labels" if len(manifest["shapes"]["y"]) == 2 else "category"
        options = manifest["columns"] | manifest["roles"]
        schema = tables.schema_of(options, encoder, label_type, manifest["ignored"]).model_dump()
        encoder = tables.encoder_of(encoder)
    class_type = "text" if manifest["classes"] else "integer"
    added = {"schema": schema, "encoder": encoder, "graph_names": None, "class_type": class_type, "links": None}
    return manifest | added


def upgraded_store(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format_version"] == 1:
        manifest = _from_format_1(manifest)
    if manifest["format_version"] < 3:  # which said only whether the split was drawn
        main = next(iter(manifest["schema"]["tables"].values())) if manifest["schema"] else {}
        by_time = main.get("split_by") or (manifest["links"] and manifest["links"]["timed"])
        manifest = manifest | {"split_drawn": ("time" if by_time else "seed") if manifest["split_drawn"] else None}
    return manifest | {"schema": tables.with_edge_list_marked(manifest["schema"])}


def _is_marked_empty(features: np.ndarray, column: Column) -> np.ndarray:
    """In a column that was never empty in training, an empty cell's feature was a hair above the median's."""
    median = np.float32(np.clip(-column["mean"] / column["deviation"], -12, 12))
    return features == median + max(abs(np.spacing(median)), np.float32(1e-30))


def with_edges_of_rows(database: Database) -> Database:
    """They didn't keep which edge each of several merged rows became."""
    if not isinstance(database.edges, LinkedEdges) or not database.topology.merged:
        return database
    topology = replace(database.topology, edge_of_row=topology_of(database.links).edge_of_row)
    return replace(database, edges=database.edges.with_topology(topology))


def with_recovered_cells(database: Database) -> Database:
    return database if database.encoder is None else with_decoded_cells(database, _is_marked_empty)
