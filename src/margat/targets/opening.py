"""Opens tables that have no complete schema yet, and writes down the roles that the options give their columns."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import id_text
from margat.tables.formats.locations import table_files
from margat.tables.formats.paths import table_name
from margat.tables.guessing.folder import with_guessed_schema
from margat.tables.guessing.link_ends import end_tables
from margat.tables.names import find
from margat.tables.schemas import roles
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema_file import SchemaFile, TableEntry
from margat.tables.schemas.sources import (
    NODES_NEEDED,
    as_nodes_and_edges,
    as_options,
    has_one_edge_table,
    open_edge_list,
    open_edges_alone,
    open_nodes_and_edges,
    open_written,
    written_schema,
)
from margat.tables.table import Table
from margat.targets.choice import makes_labels


def open_tables(sources: Mapping[str, Any], options: Options, *, chunked: bool) -> GivenTables:
    """`sources` are those of `schemas.sources`. If `chunked`, the nodes of an edge list may exceed the memory."""
    if "by_name" in sources and "nodes" not in sources["by_name"]:
        return _open_unlinked(sources["by_name"], "the dictionary of tables", sources, options)
    if "by_name" in sources:
        sources = as_nodes_and_edges(sources)
    if has_one_edge_table(sources) and not options.needs_a_schema:
        return open_edge_list(sources, options, Options(), chunked=chunked)
    if "nodes" in sources:
        given = _named_for_question(open_nodes_and_edges(sources, options, options.encoding))
        return replace(given, draft=_draft_of_options(given.tables, options, given.notes))
    if "edges" in sources:
        return _open_links(sources, options)
    if "folder" in sources:
        return _open_unlinked(table_files(Path(sources["folder"])), sources["folder"], sources, options)
    return _open_schema_file(sources, options, chunked=chunked)


def _open_unlinked(files: Mapping[str, Any], place: str, sources: Mapping[str, Any], options: Options) -> GivenTables:
    """Paths or frames, by their tables' names. Messages say that they lie in this `place`."""
    unlinked = SchemaFile(tables={name: TableEntry(file=file) for name, file in files.items()})
    given = with_guessed_schema(open_written(unlinked, {}, sources, options, options.encoding, []), place)
    assert given.draft is not None
    _apply_options(given.draft, given.tables, options)
    return given


def _named_for_question(given: GivenTables) -> GivenTables:
    """A lone table's name is in the question, and in the reasons."""
    if not makes_labels(given.options) or len(given.tables) > 1:
        return given
    stem = table_name(given.files["nodes"]) if given.files else ""
    name = stem if stem.isidentifier() and not find([stem], given.options.for_each or "") else "events"
    return replace(given, tables={name: given.tables["nodes"]}, files={name: given.files["nodes"]} if stem else {})


def _open_links(sources: Mapping[str, Any], options: Options) -> GivenTables:
    if not options.predict_links:
        raise MargatError(NODES_NEEDED)
    given = open_edges_alone(sources, options, options.encoding)
    table = given.tables["edges"]
    links = end_tables(table, roles.end_columns(table, options, None, given.notes))
    return replace(given, draft=SchemaFile(tables={"edges": TableEntry(links=links, directed=False)}))


def _open_schema_file(sources: Mapping[str, Any], options: Options, *, chunked: bool) -> GivenTables:
    draft, folder = written_schema(sources, options)
    fetched: dict[str, Table] = {}
    notes: list[str] = []
    if draft.database is not None:
        from margat.tables.guessing.from_database import fetch_guessed  # which loads SQLAlchemy

        draft, fetched = fetch_guessed(draft, folder, options, notes)
    if (plain := as_options(draft, options)) is not None:
        return open_edge_list({**sources, **draft.files}, plain, Options(), chunked=chunked)
    if list(draft.tables) == ["nodes", "edges"] and options.over(draft.options()).predict_links:
        edges = draft.tables["edges"]  # which go both ways, as in any other list of edges
        edges.directed = edges.directed and "directed" in edges.model_fields_set
    given = open_written(draft, fetched, sources, options, options.encoding or draft.encoding, notes)
    if given.tables:
        _apply_options(draft, given.tables, options)
    return given


def _apply_options(draft: SchemaFile, tables: dict[str, Table], options: Options) -> None:
    """The options that name a column of the table to predict overrule its entry."""
    if options.graph_id:
        raise MargatError("--graph-id applies to one node table and one edge table, with one kind of edge and no time.")
    main, table = draft.main, next(iter(tables.values()))
    main.id = [options.id] if options.id else main.id
    overruled = ["label", "split", "split_by"]
    if not makes_labels(options.over(draft.options())):  # a question's time is that of the rows it asks about
        overruled.append("time")
    for role in overruled:
        setattr(main, role, getattr(options, role) or getattr(main, role))
    if options.time is False:
        main.time = False
    for group in options.link:
        columns = [table.column(name, "--link") for name in roles.expand([group], table.columns)]
        main.links = main.links | dict.fromkeys(columns, f"{', '.join(columns)} (values)")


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
    elif not options.link and not makes_labels(options):
        notes.append(
            f"{nodes.name}: nothing links its rows. Pass --edges FILE, or --link COLUMN for rows that share a value."
        )
    if (
        options.time
        and not makes_labels(options)
        and not find(nodes.columns, options.time)
        and any(entry.time for entry in draft.tables.values())
    ):
        raise MargatError(
            f"{nodes.name}: has no column {options.time!r} (--time), so nothing says which edges came before a label. "
            "Give the nodes that column too, or pass --time false to read every edge."
        )
    _apply_options(draft, tables, options)
    return draft
