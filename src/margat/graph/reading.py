"""A node table and an edge table, to a `Graph`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.data.origin import Origin, origin_of
from margat.errors import MargatError, choices, warn
from margat.features.encoder import Encoder, Raw
from margat.graph import Graph
from margat.graph.graph import changed, with_edges
from margat.tables import chunks, roles
from margat.tables.delimited import ROW
from margat.tables.ids import check_distinct, check_no_total, id_text, locate, match_edges
from margat.tables.labels import label_copies, read_labels, read_split
from margat.tables.matrix import read_matrix
from margat.tables.names import find
from margat.tables.parsing import Parser, as_text
from margat.tables.roles import Columns
from margat.tables.table import Table, read_table


def read_graph(
    nodes: Any,
    edges: Any,
    *,
    id: str | None = None,
    label: str | Sequence[str] | None = None,
    split: str | None = None,
    source: str | None = None,
    target: str | None = None,
    graph_id: str | None = None,
    ignore: str | Sequence[str] = (),
    types: Mapping[str, str] | None = None,
    features: Any = None,
    decimal: str | None = None,
    directed: bool = False,
    drop_unknown_edges: bool = False,
    seed: int = 0,
) -> Graph:
    """Read two tables, each a path or a pandas or Polars frame. `graph.notes` says what was assumed.

    `id`, `label`, `split`, `source` and `target` name columns, and default to those of the same or a
    usual name. Several `label` columns of 0 and 1 make a multi-label task. All other columns become
    features, unless listed in `ignore`; `types` overrides their inferred types. `features` adds a
    matrix, or a map from id to feature indices. Without a split column, `seed` draws the split.
    """
    labels, ignored = ([names] if isinstance(names, str) else list(map(str, names or ())) for names in (label, ignore))
    options = Columns(
        id, labels, split, source, target, graph_id, ignored, dict(types or {}), decimal, directed, drop_unknown_edges
    )
    return read_tables(nodes, edges, features, options, seed)


def _names_two_nodes(nodes: Table, options: Columns) -> Callable[[list[str]], bool]:
    """A row of the edge table that does so is no header."""
    column = find(nodes.columns, *([options.id] if options.id else ["id"])) or nodes.columns[0]
    ids = as_text(nodes.frame[column]) if not nodes.frame[column].dtype.is_nested() else pl.Series([], dtype=pl.String)
    return lambda cells: locate(ids, pl.Series(cells[:2])).count() == 2


def _chosen_types(options: Columns, tables: tuple[Table, Table], *, required: bool) -> dict[str, str]:
    columns = [*tables[0].columns, *tables[1].columns]
    result: dict[str, str] = {}
    for name, kind in {**options.types, **dict.fromkeys(roles.expand(options.ignore, columns), "ignore")}.items():
        found = [
            column for table in tables if (column := find(table.columns, name) or find(table.columns, f"column_{name}"))
        ]
        if required and not found:
            option = "--ignore" if kind == "ignore" else "--type"
            raise MargatError(
                f"Neither {tables[0].name} nor {tables[1].name} has a column {name!r} ({option}). "
                f"{choices(name, columns)}"
            )
        result |= dict.fromkeys(found, kind)
    return result


class _Linked(NamedTuple):
    ids: pl.Series
    edges: Table  # without the rows that were dropped
    pairs: np.ndarray
    roles: dict[str, Any]


def _link(nodes: Table, edges: Table, options: Columns, notes: list[str], *, required: bool) -> _Linked:
    """Find the ids and the edges' ends, and match them."""
    ends = roles.end_columns(edges, options, nodes, notes)
    id_column = roles.id_column(nodes, options, pl.concat([id_text(edges, end).head(50_000) for end in ends]), notes)
    group = roles.named_column(nodes, options.graph_id, "--graph-id", required=required)
    edge_group, ids = group and find(edges.columns, group), id_text(nodes, id_column)
    local = bool(edge_group) and ids.n_unique() < len(ids)  # each graph numbers its own nodes
    keys = id_text(nodes, id_column, group) if local else ids
    check_distinct(nodes, id_column, keys)
    end_ids = [id_text(edges, end, edge_group if local else None) for end in ends]
    pairs, kept = match_edges(nodes, id_column, keys, edges, end_ids, options.drop_unknown_edges, notes)
    edges = edges if kept.all() else edges.holding(edges.frame.filter(kept))
    return _Linked(ids, edges, pairs, {"id": id_column, "source": ends[0], "target": ends[1], "graph_id": group})


def _supervision(
    nodes: Table, options: Columns, types: dict[str, str], used: dict[str, Any], notes: list[str], *, required: bool
) -> dict[str, Any]:
    """The labels and masks, as arguments of `Graph`. Their columns are added to `used`."""
    cells = Parser(nodes, options.decimal)
    free = [
        name for name in nodes.columns if name not in (used["id"], used["graph_id"]) and types.get(name) != "ignore"
    ]
    split = roles.split_column(nodes, options, free, required=required)
    labels = roles.label_columns(nodes, options, [name for name in free if name != split], notes, required=required)
    used |= {"label": labels, "split": split}
    if required and (misplaced := [name for name, kind in types.items() if kind == "labels" and name not in labels]):
        raise MargatError(
            f"Only the label column can have the type 'labels', and {misplaced[0]!r} is not it. Use 'text'."
        )
    masks = read_split(cells, split) if split and nodes.frame[split].count() else {}
    if not labels:
        return masks
    train = masks.get("train_mask", np.ones(nodes.frame.height, bool))
    y, classes = read_labels(cells, labels, types.get(labels[0]), train, notes)
    return {**masks, "y": y, "classes": classes}


def _fit_encoder(
    raw: Raw, used: dict[str, Any], types: dict[str, str], ignored: dict[str, str], notes: list[str]
) -> Encoder:
    edge_group = used["graph_id"] and find(raw.edges.table.columns, used["graph_id"])
    taken = (
        [used["id"], *used["label"], used["split"], used["graph_id"]],
        [used["source"], used["target"], edge_group],
    )
    encoder = Encoder.fit(raw, taken, types, ignored)
    unasked = [(name, reason) for name, reason in ignored.items() if reason != "as asked"]
    notes += [f"Column {name!r} is not used as a feature: {reason}." for name, reason in unasked[:20]]
    return encoder


def _warn_of_copies(graph: Graph, encoder: Encoder, sample: Parser, nodes: Table, notes: list[str]) -> None:
    plain = [column["name"] for column in encoder.nodes if column["type"] in ("number", "boolean", "category")]
    rows = np.searchsorted(nodes.frame[ROW].to_numpy(), sample.table.frame[ROW].to_numpy())
    for name in label_copies(sample, plain, graph.y[rows], graph.train_mask[rows]):
        notes.append(
            f"Column {name!r} all but copies the label. Unless it is known beforehand, pass --ignore '{name}'."
        )
        warn(notes[-1])


def _source(seed: int, **given: Any) -> dict[str, Any]:
    """How to read the graph again, if all of it came from files."""
    given = {role: each for role, each in given.items() if each is not None}
    if not all(isinstance(each, str | os.PathLike) for each in given.values()):
        return {}
    return {**{role: str(Path(each).expanduser().resolve()) for role, each in given.items()}, "seed": seed}


def read_tables(
    node_source: Any, edge_source: Any, features: Any, options: Columns, seed: int, encoder: Encoder | None = None,
    sink: chunks.Sink | None = None,
) -> Graph:  # fmt: skip
    """With a trained model's `encoder`, labels and splits may be absent. A `sink` takes the features in chunks."""
    notes: list[str] = []
    ignored: dict[str, str] = {}
    fresh, table = encoder is None, read_table(node_source, "nodes", options.header_keys("nodes"), notes)
    sample = table.holding(table.lazy) if sink is None else chunks.some_rows(table)
    if sample.frame.is_empty():
        raise MargatError(f"{table.name}: has a header but no nodes.")
    nodes = sample if sink is None else chunks.role_columns(sample, options)
    edges = read_table(edge_source, "edges", options.header_keys("edges"), notes, _names_two_nodes(nodes, options))
    ids, edges, pairs, used = _link(nodes, edges.holding(edges.lazy), options, notes, required=fresh)
    types = _chosen_types(options, (sample, edges), required=fresh)
    supervision = _supervision(nodes, options, types, used, notes, required=fresh)
    check_no_total(nodes, ids, pairs, supervision.get("y"))

    matrix = None if features is None else read_matrix(features, ids, notes)
    raw = Raw(Parser(sample, options.decimal), matrix, Parser(edges, options.decimal), pairs)
    encoder = encoder or _fit_encoder(raw, used, types, ignored, notes)
    groups = id_text(nodes, used["graph_id"]).rank("dense").to_numpy() if used["graph_id"] else None
    graph = Graph(
        None, pairs, **supervision, edge_attr=encoder.edge_features(raw.edges, notes), directed=options.directed,
        graph_id=groups, ids=ids.to_numpy(), seed=seed,
    )  # fmt: skip
    if encoder.nodes or encoder.matrix:
        graph.x = (
            sink(chunks.feature_chunks(encoder, raw, notes))
            if sink
            else encoder.node_features(raw.nodes, matrix, notes)
        )
    if fresh:
        _warn_of_copies(graph, encoder, raw.nodes, nodes, notes)
    graph.notes = notes + graph.notes
    remembered = options if options.label or nodes.has_header else replace(options, label=used["label"])
    source = _source(seed, nodes=node_source, edges=edge_source, features=features)
    graph._origin = Origin(source, asdict(remembered), encoder, None if sink else raw, ignored, used)
    return graph


def encoded_for(graph: Graph, encoder: Encoder) -> Graph:
    """The graph with the features that a model's `encoder` makes of its tables."""
    origin = origin_of(graph)
    if origin.encoder is None or origin.encoder is encoder or origin.encoder == encoder:
        return graph
    if origin.raw is None:
        raise MargatError(
            "The store's features were encoded for another model. Convert its tables again with --like RUN."
        )
    raw, notes = origin.raw, list(graph.notes)
    x = encoder.node_features(raw.nodes, raw.matrix, notes)
    if encoder.edges != origin.encoder.edges:
        graph = with_edges(graph, raw.pairs, encoder.edge_features(raw.edges, notes))
    x = np.empty((graph.num_nodes, 0), np.float32) if x is None else x
    return changed(graph, x=x, notes=notes, _origin=replace(origin, encoder=encoder))
