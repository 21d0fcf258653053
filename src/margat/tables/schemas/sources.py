"""Reads the tables that files, frames, a schema or a database stand for."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import id_text
from margat.tables.formats.paths import table_name
from margat.tables.names import USUAL_NAMES, find, key
from margat.tables.questions.link_ends import end_tables
from margat.tables.schemas import roles
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.pair import read_pair, starts_with_ids
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.schema_file import SchemaFile, TableEntry, checked, read_schema_file
from margat.tables.table import Table, read_table

_LOADED_AT_ONCE = 1_000_000  # rows. The caller loads a larger table, whole or in slices.


def read_tables(sources: Mapping[str, Any], options: Options, known: Schema | None, *, chunked: bool) -> GivenTables:
    """`sources` holds a "schema", a "database", a run's tables "by_name", or "nodes" and any "edges"."""
    if "by_name" in sources and (known is None or known.is_pair):
        if missing := {"nodes", "edges"} - set(sources["by_name"]):
            raise MargatError(
                f"The model reads a node table and an edge table, and {min(missing)!r} is missing. Give both."
            )
        sources = {**sources, **sources["by_name"]}
    if "edges" in sources and "nodes" not in sources:
        return _read_edges_alone(sources, options, known)
    if "nodes" in sources:
        edges = sources.get("edges")
        several = isinstance(edges, list) and len(edges) > 1 and all(map(is_table, edges))
        if edges is not None and not several and not options.asks_for_links and (known is None or known.is_pair):
            only = edges[0] if isinstance(edges, list) and len(edges) == 1 and is_table(edges[0]) else edges
            return read_pair({**sources, "edges": only}, options, known, chunked=chunked)
        return _read_with_options(sources, options, known)
    notes: list[str] = []
    draft, fetched = _draft(sources, options, known, notes)
    if list(draft.tables) == ["nodes", "edges"] and (pair := _as_pair(draft, options)) is not None:
        files = {name: entry.file for name, entry in draft.tables.items()}
        return read_pair({**sources, **files}, pair, known, chunked=chunked)
    if list(draft.tables) == ["nodes", "edges"] and options.over(draft.options()).predict_links:
        edges = draft.tables["edges"]  # which go both ways, as for any other such pair
        edges.directed = edges.directed and "directed" in edges.model_fields_set
    encoding = options.encoding or draft.encoding or (known.encoding if known else None)
    tables = {name: fetched.get(name) or _read(name, entry, encoding, notes) for name, entry in draft.tables.items()}
    if tables:
        _apply_options(draft, tables, options)
    files = {name: str(entry.file) for name, entry in draft.tables.items() if isinstance(entry.file, str | os.PathLike)}
    return GivenTables(
        tables,
        options,
        sources.get("features"),
        notes=notes,
        draft=draft,
        files=files,
        database=draft.database,
        labels=_label_table(sources, options, notes),
    )


def _label_table(sources: Mapping[str, Any], options: Options, notes: list[str]) -> Table | None:
    if "labels" not in sources:
        return None
    table = read_table(sources["labels"], "labels", options.header_keys("labels"), notes, encoding=options.encoding)
    return table.holding(table.lazy)


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | pl.DataFrame | pl.LazyFrame) or hasattr(source, "iloc")


def _draft(
    sources: Mapping[str, Any], options: Options, known: Schema | None, notes: list[str]
) -> tuple[SchemaFile, dict[str, Table]]:
    """The schema as it was given or as a database's keys have it, and the tables of its database."""
    folder, main = Path(), options.table
    if "by_name" in sources:
        draft = SchemaFile(tables={name: TableEntry(file=table) for name, table in sources["by_name"].items()})
    elif isinstance(schema := sources.get("schema"), Mapping):
        draft = checked(schema, "the schema", main)
    elif schema is not None:
        folder, draft = Path(schema).expanduser().parent, read_schema_file(Path(schema).expanduser(), main)
    else:
        draft = SchemaFile(tables={}, database=sources["database"])
    if draft.database is None:
        return draft, {}
    from margat.tables.schemas.from_database import read_database  # which loads SQLAlchemy

    return read_database(draft, folder, options, known, notes)


def _as_pair(draft: SchemaFile, options: Options) -> Options | None:
    """The options that say all that a schema of a node table and an edge table does, if any do."""
    nodes, edges = draft.tables.values()
    oriented = edges.directed and "directed" in edges.model_fields_set
    if (
        nodes.links
        or nodes.known_at
        or edges.known_at
        or len(nodes.id or ()) > 1
        or nodes.time
        or nodes.split_by
        or edges.time
        or edges.edge_type
        or oriented
        or options.asks_for_links
        or draft.options().is_question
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


def _apply_options(draft: SchemaFile, tables: dict[str, Table], options: Options) -> None:
    """The options that name a column of the table to predict overrule its entry."""
    if options.graph_id:
        raise MargatError("--graph-id applies to one node table and one edge table, with one kind of edge and no time.")
    main, table = draft.main, next(iter(tables.values()))
    main.id = [options.id] if options.id else main.id
    overruled = ["label", "split", "split_by"]
    is_question = options.is_question or draft.options().is_question
    if not is_question:  # a question's time is that of the rows it asks about
        overruled.append("time")
    for role in overruled:
        setattr(main, role, getattr(options, role) or getattr(main, role))
    if options.time is False:
        main.time = False
    for group in options.link:
        columns = [table.column(name, "--link") for name in roles.expand([group], table.columns)]
        main.links = main.links | dict.fromkeys(columns, f"{', '.join(columns)} (values)")


def _edge_tables(edges: Any) -> dict[str, Any]:
    if not isinstance(edges, list) or not all(map(is_table, edges)):
        return {} if edges is None else {"edges": edges}
    if len(edges) == 1:
        return {"edges": edges[0]}
    stems = [table_name(each) if isinstance(each, str | os.PathLike) else "" for each in edges]
    are_distinct = len(set(stems)) == len(stems)
    if are_distinct and "" not in stems and "nodes" not in stems:
        return dict(zip(stems, edges, strict=True))
    return {f"edges {number}": each for number, each in enumerate(edges, 1)}


def _read_with_options(sources: Mapping[str, Any], options: Options, known: Schema | None) -> GivenTables:
    """A node table with any number of edge tables, whose links and times the options name."""
    notes: list[str] = []
    files, tables = {"nodes": sources["nodes"], **_edge_tables(sources.get("edges"))}, dict[str, Table]()
    encoding = options.encoding or (known.encoding if known else None)
    for name, file in files.items():
        role = "nodes" if name == "nodes" else "edges"
        header_keys = options.header_keys(role) | {key(each) for each in (options.time, *options.link) if each}
        is_data = None if name == "nodes" else starts_with_ids(tables["nodes"], options, 2)
        table = read_table(file, role, header_keys, notes, is_data, encoding=encoding)
        tables[name] = table.loaded(at_most=_LOADED_AT_ONCE if len(files) == 1 else math.inf)
    if options.is_question and known is None and len(files) == 1:  # its name is in the question, and in the reasons
        file = files["nodes"]
        stem = table_name(file) if isinstance(file, str | os.PathLike) else ""
        name = stem if stem.isidentifier() and not find([stem], options.for_each or "") else "events"
        files, tables = {name: file}, {name: tables["nodes"]}
    paths = {name: str(file) for name, file in files.items() if isinstance(file, str | os.PathLike)}
    given = GivenTables(
        tables, options, sources.get("features"), notes=notes, files=paths, labels=_label_table(sources, options, notes)
    )
    return given if known is not None else replace(given, draft=_draft_of_options(tables, options, notes))


def _read_edges_alone(sources: Mapping[str, Any], options: Options, known: Schema | None) -> GivenTables:
    """To predict links, the nodes may be no more than the edges' ends."""
    files, notes = _edge_tables(sources["edges"]), list[str]()
    if len(files) != 1 or not (options.predict_links or (known is not None and known.links is not None)):
        raise MargatError("--edges needs --nodes. Give both; or one table of edges, with --predict-links.")
    header_keys = options.header_keys("edges") | {key(options.time or "time")}
    encoding = options.encoding or (known.encoding if known else None)
    table = read_table(files["edges"], "edges", header_keys, notes, encoding=encoding)
    table, draft = table.holding(table.lazy), None
    if known is None:
        ends = roles.end_columns(table, options, None, notes)
        draft = SchemaFile(tables={"edges": TableEntry(links=end_tables(table, ends), directed=False)})
    paths = {name: str(file) for name, file in files.items() if isinstance(file, str | os.PathLike)}
    return GivenTables({"edges": table}, options, sources.get("features"), notes=notes, draft=draft, files=paths)


def _draft_of_options(tables: dict[str, Table], options: Options, notes: list[str]) -> SchemaFile:
    (first, nodes), *edge_tables = tables.items()
    draft, some_ends = SchemaFile(tables={first: TableEntry()}), []
    for name, table in edge_tables:
        ends = roles.end_columns(table, options, nodes, notes)
        some_ends += [id_text(table, end).head(50_000) for end in ends]
        found: dict[str, Any] = {
            role: find(table.columns, column) for role in ("time", "edge_type") if (column := getattr(options, role))
        }
        draft.tables[name] = TableEntry(links=dict.fromkeys(ends, "nodes"), directed=False, **found)
    if options.edge_type and not any(entry.edge_type for entry in draft.tables.values()):
        raise MargatError(f"No edge table has a column {options.edge_type!r} (--edge-type).")
    if edge_tables:
        draft.main.id = [roles.id_column(nodes, options, pl.concat(some_ends), notes)]
    elif not options.link and not options.is_question:
        notes.append(
            f"{nodes.name}: nothing links its rows. Pass --edges FILE, or --link COLUMN for rows that share a value."
        )
    if (
        options.time
        and not options.is_question
        and not find(nodes.columns, options.time)
        and any(entry.time for entry in draft.tables.values())
    ):
        raise MargatError(
            f"{nodes.name}: has no column {options.time!r} (--time), so nothing says which edges came before a label. "
            "Give the nodes that column too, or pass --time false to read every edge."
        )
    _apply_options(draft, tables, options)
    return draft
