"""Reads a node table and an edge table, and finds the schema of the pair."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.errors import MargatError, choices
from margat.tables.columns.ids import are_ids, check_distinct, check_no_total, id_text, ids_of_matrix_rows, match_edges
from margat.tables.columns.inference import infer_format
from margat.tables.columns.labels import Labels, question_classes, read_labels, read_split, without_labels
from margat.tables.columns.masks import mask_columns, read_masks
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.header import IsData
from margat.tables.formats.matrix import read_matrix
from margat.tables.names import END_NAMES, USUAL_NAMES, find, key
from margat.tables.schemas import chunks, roles
from margat.tables.schemas.label_table import labels_by_node
from margat.tables.schemas.matched import GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.table import ROW, Table, read_table

_MOST_IGNORED_NOTES = 20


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


class _Structure(NamedTuple):
    nodes: TableSchema  # with the columns of the ids and graphs
    edges: TableSchema
    ids: pl.Series
    keys: pl.Series  # the ids, joined with their graphs' if each graph numbers its own nodes
    pairs: np.ndarray
    kept: np.ndarray  # a flag per row of the edge table


def _structure(nodes: Table, edges: Table, options: Options, notes: list[str], *, required: bool) -> _Structure:
    """Find the ids and the edges' ends, and match them."""
    ends = roles.end_columns(edges, options, nodes, notes)
    some_ends = pl.concat([id_text(edges, end).head(50_000) for end in ends])
    id_column = roles.id_column(nodes, options, some_ends, notes)
    graph_column = roles.named_column(nodes, options.graph_id, "--graph-id", required=required)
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
    return _Structure(
        TableSchema(id=id_column, graph_id=graph_column),
        TableSchema(links=dict.fromkeys(ends, "nodes"), graph_id=edge_graph_column),
        ids,
        keys,
        pairs,
        kept,
    )


def chosen_types(options: Options, tables: list[Table], *, required: bool) -> dict[str, str]:
    """The types from `--type` and `--ignore`, under the columns' own spellings."""
    columns = [column for table in tables for column in table.columns]
    result: dict[str, str] = {}
    for name, kind in (options.types | dict.fromkeys(roles.expand(options.ignore, columns), "ignore")).items():
        found = [column for table in tables if (column := find(table.columns, name, f"column_{name}"))]
        if required and not found:
            option = "--ignore" if kind == "ignore" else "--type"
            names = " nor ".join(table.name for table in tables)
            raise MargatError(f"Neither {names} has a column {name!r} ({option}). {choices(name, columns)}")
        result |= dict.fromkeys(found, kind)
    return result


def _split(
    parser: Parser, free: list[str], options: Options, *, required: bool
) -> tuple[str | None, list[str], dict[str, np.ndarray]]:
    """The split column, the columns that are masks, and the split that either gives."""
    flags = mask_columns(parser, free)
    named_a_mask = options.split is not None and find(flags, options.split) is not None
    split = None if named_a_mask else roles.split_column(parser.table, options, free, required=required)
    if split and parser.table.values(split).count():
        if flags:
            parser.note(split, f"gives the split, so the masks such as {flags[0]!r} are not used.")
        return split, flags, read_split(parser, split)
    return split, flags, read_masks(parser, flags) if flags else {}


def _columns_of_label_table(labels: Table, free: list[str], options: Options, notes: list[str]) -> list[str]:
    """Its only column holds the labels, whatever its name."""
    if len(free) == 1:
        return free
    found = roles.label_columns(labels, options, free, notes, required=True)
    if not found:
        raise MargatError(f"{labels.name}: can't tell which column holds the labels. Pass --label.")
    if unused := [name for name in free if name not in found]:
        notes.append(f"{labels.name}: gives only the labels and the split, so column {unused[0]!r} is not used.")
    return found


def supervision(
    nodes: Table,
    table: TableSchema,
    options: Options,
    types: dict[str, str],
    known: Schema | None,
    notes: list[str],
    label_table: Table | None = None,
) -> tuple[TableSchema, Labels | None, dict[str, np.ndarray]]:
    """`table` with its label and split columns, the labels, and the masks. `label_table` has a row for each node."""
    required = known is None
    taken = {table.id, table.graph_id, *table.links, *(known.tables[known.main].columns if known else ())}
    free = [name for name in nodes.columns if name not in taken and types.get(name) != "ignore"]
    parser = Parser(nodes, options.decimal, notes)
    split, flags, masks = _split(parser, free, options, required=required and label_table is None)
    if label_table is None:
        free = [name for name in free if name != split and name not in flags]
        label = roles.label_columns(nodes, options, free, notes, required=required)
    else:
        parser = Parser(label_table, options.decimal, notes)
        free = [name for name in label_table.columns if types.get(name) != "ignore"]
        own_split, own_flags, own_masks = _split(parser, free, options, required=required and split is None)
        split, flags, masks = split or own_split, flags or own_flags, own_masks or masks
        free = [name for name in free if name != own_split and name not in own_flags]
        label = _columns_of_label_table(label_table, free, options, notes)
    if required and (misplaced := [name for name, kind in types.items() if kind == "labels" and name not in label]):
        raise MargatError(
            f"Only the label column can have the type 'labels', and {misplaced[0]!r} is not it. Use 'text'."
        )

    labels = None
    if label:
        if options.missing_label:
            parser = without_labels(parser, label, options.missing_label)
        train = masks.get("train_mask", np.ones(nodes.frame.height, bool))
        labels = read_labels(parser, label, types.get(label[0]), known.label_format if known else None, train)
        if required and label[0] not in types:
            question_classes(parser, label[0], labels)
    return table.model_copy(update={"label": label, "split": split, "masks": flags}), labels, masks


def inferred_formats(
    parser: Parser, table: TableSchema, types: dict[str, str], *, on_edges: bool
) -> dict[str, ColumnFormat]:
    """The format of each column that has no role, in order of name, so that the columns' order changes nothing."""
    taken = {table.id, table.split, table.graph_id, *table.label, *table.masks, *table.links}
    formats = {}
    for name in sorted(set(parser.table.columns) - taken, key=lambda name: (len(name), name.casefold(), name)):
        formats[name] = infer_format(parser, name, types.get(name))
        if on_edges and formats[name].type == "text":
            formats[name] = ColumnFormat(type="ignore", reason="text on edges is not supported")
    unasked = [name for name, form in formats.items() if form.type == "ignore" and types.get(name) != "ignore"]
    for name in unasked[:_MOST_IGNORED_NOTES]:
        shown = f"{name} (edges)" if on_edges else name
        parser.notes.append(f"Column {shown!r} is not used as a feature: {formats[name].reason}.")
    return formats


def remembered_formats(table: TableSchema, options: Options) -> dict[str, ColumnFormat]:
    """A run's formats. The user can name another order for a date, but a column's type is the model's."""
    formats = dict(table.columns)
    for name, kind in options.types.items():
        column = find(list(formats), name)
        if column and formats[column].type == "date" and kind.startswith("date-"):
            formats[column] = formats[column].model_copy(update={"date_order": kind.removeprefix("date-")})
    return formats


def match_pair(given: GivenTables, known: Schema | None = None) -> MatchedTables:
    """With a trained run's `known` schema, nothing that it holds is guessed, and the labels may be absent."""
    notes, sample, edges = list(given.notes), given.tables["nodes"], given.tables["edges"]
    options = given.options.over(_allowing_usual_names(_options_of(known), sample, edges))
    nodes = chunks.role_columns(sample, options) if given.chunked else sample

    structure = _structure(nodes, edges, options, notes, required=known is None)
    if not structure.kept.all():
        edges = edges.holding(edges.frame.filter(structure.kept))
    label_table = given.tables.get("labels")
    if label_table is not None:
        per_graph = structure.keys is not structure.ids
        label_table = labels_by_node(label_table, structure.nodes, structure.keys, per_graph, notes)
    types = chosen_types(options, list(filter(None, (sample, edges, label_table))), required=known is None)
    node_schema, labels, masks = supervision(nodes, structure.nodes, options, types, known, notes, label_table)
    if label_table is not None and (own := find(sample.columns, *node_schema.label, "label")):
        notes.append(f"The labels come from {label_table.name}, so column {own!r} of {nodes.name} is not used.")
        types[own] = "ignore"
    check_no_total(nodes, structure.ids, structure.pairs, None if labels is None else labels.y)

    tables, schemas = {"nodes": sample, "edges": edges}, {"nodes": node_schema, "edges": structure.edges}
    for name, table in tables.items():
        if known is None:
            parser = Parser(table, options.decimal, notes)
            formats = inferred_formats(parser, schemas[name], types, on_edges=name == "edges")
        else:
            formats = remembered_formats(known.tables[name], options)
        schemas[name] = schemas[name].model_copy(update={"columns": formats})
    if given.chunked:  # nothing reads the ends' ids again, and they are a third of all that is held
        tables["edges"] = replace(edges, frame=edges.frame.drop(pl.selectors.by_name(list(structure.edges.links))))
        given = replace(given, tables=given.tables | {"edges": tables["edges"]})
    schema = Schema(
        tables=schemas,
        label_format=None if labels is None else labels.format,
        directed=options.directed,
        drop_unknown_edges=options.drop_unknown_edges,
        decimal=options.decimal,
        encoding=options.encoding,
        missing_label=options.missing_label,
    )
    return MatchedTables(
        given=given,
        known=known,
        schema=schema,
        tables=tables,
        links={"edges": dict(zip(structure.edges.links, structure.pairs, strict=True))},
        ids=structure.ids,
        graphs=id_text(nodes, node_schema.graph_id) if node_schema.graph_id else None,
        labels=labels,
        masks=masks,
        matrix=None if given.features is None else read_matrix(given.features, structure.ids, notes),
        loaded=np.searchsorted(nodes.frame[ROW].to_numpy(), sample.frame[ROW].to_numpy()),
        notes=notes,
    )
