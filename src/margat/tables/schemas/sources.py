"""Opens the tables that files, frames, a schema file or a database stand for.

`sources` holds a "schema", a "database", a "folder", tables "by_name", or "nodes" and "edges"; and any
"features" and "labels".
"""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import are_ids
from margat.tables.columns.parsing import as_text
from margat.tables.formats.header import IsData
from margat.tables.formats.locations import table_files
from margat.tables.formats.paths import table_name
from margat.tables.names import USUAL_NAMES, find, key
from margat.tables.schemas import chunks
from margat.tables.schemas.edge_lists import role_options
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.schema_file import SchemaFile, TableEntry, checked, read_schema_file
from margat.tables.table import Table, read_table

NODES_NEEDED = "--edges needs --nodes. Give both; or one table of edges, with --predict-links."
_LOADED_AT_ONCE = 1_000_000  # rows. The caller loads a larger table, whole or in slices.


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | pl.DataFrame | pl.LazyFrame) or hasattr(source, "iloc")


def edge_tables_of(edges: Any) -> dict[str, Any]:
    if not isinstance(edges, list) or not all(map(is_table, edges)):
        return {} if edges is None else {"edges": edges}
    if len(edges) == 1:
        return {"edges": edges[0]}
    stems = [table_name(each) if isinstance(each, str | os.PathLike) else "" for each in edges]
    are_distinct = len(set(stems)) == len(stems)
    if are_distinct and "" not in stems and "nodes" not in stems:
        return dict(zip(stems, edges, strict=True))
    return {f"edges {number}": each for number, each in enumerate(edges, 1)}


def paths_of(files: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(file) for name, file in files.items() if isinstance(file, str | os.PathLike)}


def as_nodes_and_edges(sources: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of tables that are given by name."""
    if missing := {"nodes", "edges"} - set(sources["by_name"]):
        raise MargatError(
            f"The model reads a node table and an edge table, and {min(missing)!r} is missing. Give both."
        )
    return {**sources, **sources["by_name"]}


def has_one_edge_table(sources: Mapping[str, Any]) -> bool:
    return "nodes" in sources and len(edge_tables_of(sources.get("edges"))) == 1


def starts_with_ids(nodes: Table, options: Options, count: int) -> IsData:
    """A row whose first `count` cells name nodes is no header."""
    ids = as_text(nodes.values(find(nodes.columns, options.id or "id", *USUAL_NAMES["id"]) or nodes.columns[0]))
    return lambda cells: len(cells) >= count and are_ids(ids, cells[:count])


def _label_table(sources: Mapping[str, Any], options: Options, notes: list[str]) -> Table | None:
    if "labels" not in sources:
        return None
    table = read_table(sources["labels"], "labels", options.header_keys("labels"), notes, encoding=options.encoding)
    return table.holding(table.lazy)


def open_edge_list(sources: Mapping[str, Any], options: Options, saved: Options, *, chunked: bool) -> GivenTables:
    """With its nodes, whose features may exceed the memory if `chunked`. `saved` names further columns."""
    notes: list[str] = []
    merged = options.over(saved)
    nodes = read_table(sources["nodes"], "nodes", merged.header_keys("nodes"), notes, encoding=merged.encoding)
    nodes = chunks.some_rows(nodes) if chunked else nodes.holding(nodes.lazy)
    if nodes.frame.is_empty():
        raise MargatError(f"{nodes.name}: has a header but no nodes.")
    every_node = chunks.role_columns(nodes, merged) if chunked else nodes

    def beside_nodes(source: Any, role: str, id_columns: int) -> Table:
        is_data = starts_with_ids(every_node, merged, id_columns)
        table = read_table(source, role, merged.header_keys(role), notes, is_data, encoding=merged.encoding)
        return table.holding(table.lazy)

    edges = beside_nodes(edge_tables_of(sources["edges"])["edges"], "edges", 2)
    labels = None if sources.get("labels") is None else beside_nodes(sources["labels"], "labels", 1)
    return GivenTables(
        {"nodes": nodes, "edges": edges}, options, sources.get("features"), chunked, notes, labels=labels
    )


def open_nodes_and_edges(sources: Mapping[str, Any], options: Options, encoding: str | None) -> GivenTables:
    """A node table with any number of edge tables."""
    notes: list[str] = []
    files, tables = {"nodes": sources["nodes"], **edge_tables_of(sources.get("edges"))}, dict[str, Table]()
    for name, file in files.items():
        role = "nodes" if name == "nodes" else "edges"
        header_keys = options.header_keys(role) | {key(each) for each in (options.time, *options.link) if each}
        is_data = None if name == "nodes" else starts_with_ids(tables["nodes"], options, 2)
        table = read_table(file, role, header_keys, notes, is_data, encoding=encoding)
        tables[name] = table.loaded(at_most=_LOADED_AT_ONCE if len(files) == 1 else math.inf)
    labels = _label_table(sources, options, notes)
    return GivenTables(tables, options, sources.get("features"), notes=notes, files=paths_of(files), labels=labels)


def open_edges_alone(sources: Mapping[str, Any], options: Options, encoding: str | None) -> GivenTables:
    """To predict links, the nodes may be no more than the edges' ends."""
    files, notes = edge_tables_of(sources["edges"]), list[str]()
    if len(files) != 1:
        raise MargatError(NODES_NEEDED)
    header_keys = options.header_keys("edges") | {key(options.time or "time")}
    table = read_table(files["edges"], "edges", header_keys, notes, encoding=encoding)
    tables = {"edges": table.holding(table.lazy)}
    return GivenTables(tables, options, sources.get("features"), notes=notes, files=paths_of(files))


def written_schema(sources: Mapping[str, Any], options: Options) -> tuple[SchemaFile, Path]:
    """As it was given, and the folder that its database may lie in."""
    if "by_name" in sources:
        return SchemaFile(tables={name: TableEntry(file=table) for name, table in sources["by_name"].items()}), Path()
    if isinstance(schema := sources.get("schema"), Mapping):
        return checked(schema, "the schema", options.table), Path()
    if schema is not None:
        path = Path(schema).expanduser()
        return read_schema_file(path, options.table), path.parent
    return SchemaFile(tables={}, database=sources["database"]), Path()


def as_options(draft: SchemaFile, options: Options) -> Options | None:
    """The options that say all that a schema of a node table and an edge table does, if any do."""
    if list(draft.tables) != ["nodes", "edges"]:
        return None
    nodes, edges = draft.tables.values()
    oriented = edges.directed and "directed" in edges.model_fields_set
    if (
        nodes.links
        or nodes.where
        or edges.where
        or nodes.known_at
        or edges.known_at
        or len(nodes.id or ()) > 1
        or nodes.time
        or nodes.split_by
        or edges.time
        or edges.edge_type
        or oriented
        or options.over(draft.options()).needs_a_schema
    ):
        return None
    if list(edges.links.values()) != ["nodes", "nodes"] or nodes.file is None or edges.file is None:
        return None
    source, target = edges.links
    own = Options(
        id=",".join(nodes.id or ()) or None,
        label=nodes.label,
        split=nodes.split,
        source=source,
        target=target,
        time=False if False in (nodes.time, edges.time) else None,
        keep=nodes.keep,
        ignore=[*nodes.ignore, *edges.ignore, *(edges.id or [])],
        types=nodes.types | edges.types,
    )
    return options.over(own).over(draft.options())


def _read(name: str, entry: TableEntry, encoding: str | None, notes: list[str]) -> Table:
    named = (
        *(entry.id or ()),
        entry.time,
        *entry.label,
        *",".join(entry.links).split(","),
        *USUAL_NAMES["id"],
        "split",
    )
    table = read_table(entry.file, name, {key(column) for column in named if column}, notes, encoding=encoding)
    return table.loaded(at_most=_LOADED_AT_ONCE)


def open_written(
    draft: SchemaFile,
    fetched: dict[str, Table],
    sources: Mapping[str, Any],
    options: Options,
    encoding: str | None,
    notes: list[str],
) -> GivenTables:
    """The tables of a schema file, of which those in its database are `fetched` already."""
    tables = {name: fetched.get(name) or _read(name, entry, encoding, notes) for name, entry in draft.tables.items()}
    return GivenTables(
        tables,
        options,
        sources.get("features"),
        labels=_label_table(sources, options, notes),
        notes=notes,
        draft=draft,
        files=paths_of(draft.files),
        database=draft.database,
    )


def _open_edge_list_for(schema: Schema, sources: Mapping[str, Any], options: Options, *, chunked: bool) -> GivenTables:
    if not has_one_edge_table(sources):
        raise MargatError("The model was trained on a node table and an edge table. Give both.")
    saved = replace(role_options(schema.tables, schema.edge_lists[0]), encoding=schema.encoding)
    return open_edge_list(sources, options, saved, chunked=chunked)


def open_for(schema: Schema, sources: Mapping[str, Any], options: Options, *, chunked: bool) -> GivenTables:
    """The tables that this schema is to load."""
    if "folder" in sources:
        sources = {**sources, "by_name": table_files(Path(sources["folder"]), schema.given_tables)}
    if schema.edge_lists and "by_name" in sources:
        sources = as_nodes_and_edges(sources)
    if "nodes" in sources and schema.edge_lists:
        return _open_edge_list_for(schema, sources, options, chunked=chunked)
    if "nodes" in sources:
        return open_nodes_and_edges(sources, options, options.encoding or schema.encoding)
    if "edges" in sources:
        if len(schema.given_tables) != 1:
            raise MargatError(NODES_NEEDED)
        return open_edges_alone(sources, options, options.encoding or schema.encoding)
    draft, folder = written_schema(sources, options)
    fetched: dict[str, Table] = {}
    notes: list[str] = []
    if draft.database is not None:
        from margat.tables.schemas.from_database import fetch_for  # which loads SQLAlchemy

        draft, fetched = fetch_for(schema, draft, folder, options, notes)
    if schema.edge_lists and (plain := as_options(draft, options)) is not None:
        return _open_edge_list_for(schema, {**sources, **draft.files}, plain, chunked=chunked)
    encoding = options.encoding or draft.encoding or schema.encoding
    return open_written(draft, fetched, sources, options, encoding, notes)
