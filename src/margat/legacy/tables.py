"""The schema and the encoder of a run or a store in format 1, which kept the two mixed."""

from typing import Any

from margat.tables.columns.types import ColumnFormat, LabelFormat
from margat.tables.schemas.schema import Schema, TableSchema


def _formats(encoded: list[dict[str, Any]]) -> dict[str, ColumnFormat]:
    return {column["name"]: ColumnFormat(type=column["type"], date_order=column.get("order")) for column in encoded}


def schema_of(options: dict[str, Any], encoder: dict[str, Any], label_type: str, ignored: dict[str, str]) -> Schema:
    """A role that the user didn't name was not saved, and is found again in each new table."""
    columns = {name: _formats(encoder[name]) for name in ("nodes", "edges")}
    for name, reason in (dict.fromkeys(options["ignore"], "as asked") | ignored).items():
        table = "edges" if name.endswith(" (edges)") else "nodes"
        columns[table][name.removesuffix(" (edges)")] = ColumnFormat(type="ignore", reason=reason)
    nodes = TableSchema(
        **{role: options[role] for role in ("id", "label", "split", "graph_id")}, columns=columns["nodes"]
    )
    ends = [options["source"], options["target"]]
    # An empty name stands for the end that the user left to be found.
    links = dict.fromkeys([end or "" for end in ends], "nodes") if any(ends) else {}
    kept_whole = any(options["types"].get(name) == "category" for name in [*options["label"], "label"])
    return Schema(
        tables={"nodes": nodes, "edges": TableSchema(links=links, edge_list=True, columns=columns["edges"])},
        label_format=LabelFormat.model_validate({"type": label_type, "missing": [] if kept_whole else None}),
        **{name: options[name] for name in ("decimal", "directed", "drop_unknown_edges")},
    )


def with_edge_list_marked(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Before format 4, only its shape showed that a schema was a node table and a list of edges."""
    if schema is None or list(schema["tables"]) != ["nodes", "edges"] or schema.get("links"):
        return schema
    nodes, edges = schema["tables"].values()
    if any(map(nodes.get, ("links", "time", "keys"))) or any(map(edges.get, ("edge_type", "directed", "time"))):
        return schema
    if set(edges.get("links", {}).values()) - {"nodes"}:
        return schema
    return schema | {"tables": {"nodes": nodes, "edges": edges | {"edge_list": True}}}


def encoder_of(encoder: dict[str, Any]) -> dict[str, Any]:
    columns = {
        table: [{name: value for name, value in column.items() if name != "order"} for column in encoder[table]]
        for table in ("nodes", "edges")
    }
    return {"columns": columns, "matrix": encoder["matrix"]}
