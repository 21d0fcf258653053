"""A run of an earlier format. In format 1, one network held the own path too, and no split was kept."""

from typing import Any

import numpy as np

from margat.legacy import tables


def _task(manifest: dict[str, Any]) -> dict[str, Any]:
    task, classes = manifest["task"], manifest["classes"]
    if len(classes) != task["classes"]:
        raise ValueError("its class names don't match its outputs")
    numbered = classes == list(map(str, range(len(classes))))
    fields = {"classes": classes, "class_type": "integer" if numbered else "text"}
    if task["multi_label"]:
        return {"kind": "labels", **fields}
    return {"kind": "classes", "positive": task["positive"], **fields}


def _tensor_name(name: str) -> str:
    if name.startswith("network.own."):
        return name.replace("network.own.", "members.1.0.", 1)
    return name.replace("network.", "members.0.0.", 1)


def run_of_format_1(
    manifest: dict[str, Any], tensors: dict[str, np.ndarray], encoder: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, np.ndarray], dict[str, Any] | None]:
    """The three parts of a run, in today's form."""
    task, schema = _task(manifest), None
    if encoder is not None:
        label_type = "labels" if task["kind"] == "labels" else "category"
        schema = tables.schema_of(manifest["columns"], encoder, label_type, {})
        encoder = tables.encoder_of(encoder)
    kinds = ("network", "own") if manifest["settings"]["own_path"] else ("network",)
    fields = {name: value for name, value in manifest.items() if name not in ("classes", "columns", "mix")}
    fields |= {
        "task": task,
        "digests": manifest["digests"] | {"format": "1"},
        "tables": schema,
        "directed": None if schema is None else schema.directed,
        "members": [{"kind": kind, "weight": weight} for kind, weight in zip(kinds, manifest["mix"], strict=False)],
    }
    return fields, {_tensor_name(name): value for name, value in tensors.items()}, encoder


def with_future_dates_hidden(manifest: dict[str, Any]) -> dict[str, Any]:
    """A timed model of format 2 read every further date with its row. Release 3 saved that as `known_ahead`."""
    schema = manifest["tables"]
    if schema is None or not schema.get("timed") or manifest["digests"].get("format") == "3":
        return manifest
    entries = {name: table | {"known_ahead": []} for name, table in schema["tables"].items()}
    return manifest | {"tables": schema | {"tables": entries}}
