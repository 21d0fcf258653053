"""Reads a node table and an edge table, whose ids and ends need no schema to name them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import are_ids, check_distinct, id_text, ids_of_matrix_rows, match_edges
from margat.tables.columns.parsing import as_text
from margat.tables.formats.header import IsData
from margat.tables.names import END_NAMES, USUAL_NAMES, find, key
from margat.tables.schemas import chunks, roles
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.features import chosen_types
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.table import Table, read_table


def _options_of(schema: Schema | None) -> Options:
    """The options that give a pair this schema."""
    if schema is None:
        return Options()
    nodes, ends = schema.tables["nodes"], list(schema.tables["edges"].links)
    source, target = [end or None for end in ends] or (None, None)
    return Options(
        id=nodes.id,
        label=nodes.label,
        split=nodes.split,
        source=source,
        target=target,
        graph_id=nodes.graph_id,
        decimal=schema.decimal,
        directed=schema.directed,
        drop_unknown_edges=schema.drop_unknown_edges,
        encoding=schema.encoding,
        missing_label=schema.missing_label,
    )


def _allowing_usual_names(options: Options, nodes: Table, edges: Table) -> Options:
    """A role that training found under a usual name may now come under another, as `class` for `label`."""
    sources, targets = zip(*END_NAMES, strict=True)
    usual = {**USUAL_NAMES, "source": sources, "target": targets}
    for role, names in usual.items():
        table = edges if role in ("source", "target") else nodes
        value = getattr(options, role)
        name = value[0] if role == "label" and len(value) == 1 else value
        if isinstance(name, str) and key(name) in names and find(table.columns, name) is None:
            options = replace(options, **{role: getattr(Options(), role)})
    return options


def starts_with_ids(nodes: Table, options: Options, count: int) -> IsData:
    """A row whose first `count` cells name nodes is no header."""
    ids = as_text(nodes.values(find(nodes.columns, options.id or "id", *USUAL_NAMES["id"]) or nodes.columns[0]))
    return lambda cells: len(cells) >= count and are_ids(ids, cells[:count])


def read_pair(
    sources: Mapping[str, Any], options: Options, known: Schema | None = None, *, chunked: bool = False
) -> GivenTables:
    """`sources` holds the "nodes" and the "edges", and may hold "features" and "labels".

    `known` is the schema of a trained run. If `chunked`, the nodes' features may exceed the memory.
    """
    notes: list[str] = []
    merged = options.over(_options_of(known))
    nodes = read_table(sources["nodes"], "nodes", merged.header_keys("nodes"), notes, encoding=merged.encoding)
    nodes = chunks.some_rows(nodes) if chunked else nodes.holding(nodes.lazy)
    if nodes.frame.is_empty():
        raise MargatError(f"{nodes.name}: has a header but no nodes.")
    if sources.get("edges") is None:
        raise MargatError(f"{nodes.name}: is one table, and a graph needs links. Pass --edges FILE.")
    every_node = chunks.role_columns(nodes, merged) if chunked else nodes
    tables = {"nodes": nodes}
    for role, id_columns in (("edges", 2), ("labels", 1)):
        if sources.get(role) is not None:
            is_data = starts_with_ids(every_node, merged, id_columns)
            table = read_table(sources[role], role, merged.header_keys(role), notes, is_data, encoding=merged.encoding)
            tables[role] = table.holding(table.lazy)
    return GivenTables(tables, options, sources.get("features"), chunked, notes)


def draft_of_pair(given: GivenTables, known: Schema | None) -> Draft:
    """With the ids and the edges' ends found, and matched."""
    if "edges" not in given.tables or "nodes" not in given.tables:
        raise MargatError("The model was trained on a node table and an edge table. Give both.")
    notes, sample, edges = list(given.notes), given.tables["nodes"], given.tables["edges"]
    options = given.options.over(_allowing_usual_names(_options_of(known), sample, edges))
    nodes = chunks.role_columns(sample, options) if given.chunked else sample
    ends = roles.end_columns(edges, options, nodes, notes)
    some_ends = pl.concat([id_text(edges, end).head(50_000) for end in ends])
    id_column = roles.id_column(nodes, options, some_ends, notes)
    graph_column = roles.named_column(nodes, options.graph_id, "--graph-id", required=known is None)
    edge_graph_column = find(edges.columns, graph_column) if graph_column else None
    ids = id_text(nodes, id_column)
    per_graph = edge_graph_column is not None and ids.n_unique() < len(ids)  # each graph numbers its own nodes
    keys = id_text(nodes, id_column, graph_column) if per_graph else ids
    check_distinct(nodes, id_column, keys)
    end_keys = [id_text(edges, end, edge_graph_column if per_graph else None) for end in ends]
    if edges.matrix_rows and (row_ids := ids_of_matrix_rows(edges, keys, notes)) is not None:
        end_keys = [row_ids.gather(edges.values(end) - 1) for end in ends]
    if roles.says_directed(edges) and not options.directed:
        notes.append(f"{edges.name} calls its edges directed, but they go both ways unless you pass --directed.")
    pairs, kept = match_edges(nodes, id_column, keys, edges, end_keys, options.drop_unknown_edges, notes)
    types = chosen_types(options, list(given.tables.values()), required=known is None)
    if not kept.all():
        edges = edges.holding(edges.frame.filter(kept))
    if given.chunked:  # nothing reads the ends' ids again, and they are a third of all that is held
        edges = replace(edges, frame=edges.frame.drop(pl.selectors.by_name(ends)))
        given = replace(given, tables=given.tables | {"edges": edges})
    return Draft(
        given=given,
        known=known,
        options=options,
        notes=notes,
        roles={
            "nodes": TableSchema(id=id_column, graph_id=graph_column),
            "edges": TableSchema(links=dict.fromkeys(ends, "nodes"), graph_id=edge_graph_column),
        },
        tables={"nodes": sample, "edges": edges},
        types={"nodes": types, "edges": types},
        ids={"nodes": ids},
        links={"edges": dict(zip(ends, pairs, strict=True))},
        every_row=nodes,
        graph_keys=keys if per_graph else None,
    )
