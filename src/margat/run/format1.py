"""Reads a run of format 1, whose one network held the own path too, and which kept no split."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from margat.config import Request, Settings
from margat.features.table_graph import TableGraph
from margat.graph import Graph
from margat.tables import format1


def as_it_trained(graph: Graph, request: Request, settings: dict[str, Any]) -> tuple[Graph, Request]:
    """What lets work of format 1 go on: its encoding, and its `settings` in place of today's preset."""
    base = {name: value for name, value in settings.items() if name in Settings.model_fields}
    return graph.encoded_as_in_format_1() if isinstance(graph, TableGraph) else graph, replace(request, base=base)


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


def upgraded(
    manifest: dict[str, Any], tensors: dict[str, Tensor], encoder: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Any] | None]:
    """The three parts of a run, in today's form."""
    task, schema = _task(manifest), None
    if encoder is not None:
        label_type = "labels" if task["kind"] == "labels" else "category"
        schema = format1.schema_of(manifest["columns"], encoder, label_type, {})
        encoder = format1.encoder_of(encoder)
    kinds = ("network", "own") if manifest["settings"]["own_path"] else ("network",)
    fields = {name: value for name, value in manifest.items() if name not in ("classes", "columns", "mix")}
    fields |= {
        "task": task,
        "tables": schema,
        "directed": None if schema is None else schema.directed,
        "members": [{"kind": kind, "weight": weight} for kind, weight in zip(kinds, manifest["mix"], strict=False)],
    }
    return fields, {_tensor_name(name): value for name, value in tensors.items()}, encoder
