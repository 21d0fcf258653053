"""A store of an earlier format. Those kept only the encoded features of a cell, and not the cell."""

from typing import Any

import numpy as np

from margat.database import Database
from margat.features.cells import with_decoded_cells
from margat.features.columns import Column
from margat.legacy import tables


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
    if "sparse" in manifest["shapes"]:
        manifest = manifest | {"shapes": manifest["shapes"] | {"x_sparse": manifest["shapes"]["sparse"]}}
    if manifest["format_version"] < 4:
        manifest = manifest | {"schema": tables.with_edge_list_marked(manifest["schema"])}
    return manifest


def _is_marked_empty(features: np.ndarray, column: Column) -> np.ndarray:
    """In a column that was never empty in training, an empty cell's feature was a hair above the median's."""
    median = np.float32(np.clip(-column["mean"] / column["deviation"], -12, 12))
    return features == median + max(abs(np.spacing(median)), np.float32(1e-30))


def with_recovered_cells(database: Database) -> Database:
    return database if database.encoder is None else with_decoded_cells(database, _is_marked_empty)
