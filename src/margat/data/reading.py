"""A node table and an edge table, to a `Graph`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat.data import roles
from margat.data.cells import Cells, as_text
from margat.data.delimited import ROW
from margat.data.encoder import Encoder, Raw
from margat.data.ids import check_distinct, check_no_total, id_text, locate, match_edges
from margat.data.labels import label_copies, read_labels, read_split
from margat.data.matrix import read_matrix
from margat.data.names import find
from margat.data.origin import Origin, origin_of
from margat.data.roles import Columns
from margat.data.tables import Table, read_table
from margat.errors import MargatError, choices, warn
from margat.graph import Graph
from margat.graph.arrays import Matrix
from margat.graph.graph import changed, with_edges

CHUNK_CELLS = 1 << 23  # of a node table that is read in chunks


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


def _load_nodes(table: Table, *, whole: bool) -> Table:
    """All rows; or evenly spaced ones, enough to fit the encoder, if the table needn't fit the memory."""
    rows = table.lazy
    if not whole:
        cells = table.holding(rows.select(pl.len())).frame.item() * _row_cells(table)
        rows = rows.filter(pl.col(ROW) % (1 + cells // (4 * CHUNK_CELLS)) == 0)
    loaded = table.holding(rows)
    if loaded.frame.is_empty():
        raise MargatError(f"{table.name}: has a header but no nodes.")
    return loaded


def _row_cells(table: Table) -> int:
    """About how many numbers' worth a row holds."""
    first = table.holding(table.lazy.head(100)).frame
    return max(first.width, int(first.estimated_size()) // 8 // max(1, first.height))


def _feature_chunks(encoder: Encoder, raw: Raw, notes: list[str]) -> Iterator[Matrix]:
    table, start = raw.nodes.table, 0
    imputing: list[str] = []
    size = max(
        1,
        CHUNK_CELLS
        // (
            _row_cells(table) + (raw.matrix[1].shape[1] if raw.matrix and isinstance(raw.matrix[1], np.ndarray) else 0)
        ),
    )
    for frame in table.lazy.collect_batches(chunk_size=size):
        rows, start = slice(start, start + frame.height), start + frame.height
        name = raw.matrix and raw.matrix[0] + f" (counting from row {rows.start})" * (
            rows.start > 0 and isinstance(raw.matrix[1], np.ndarray)
        )
        matrix = raw.matrix and (str(name), raw.matrix[1][rows])
        yield encoder.node_features(Cells(table.holding(frame), raw.nodes.decimal), matrix, imputing)
    notes += imputing[:20]


def read_tables(
    node_source: Any,
    edge_source: Any,
    features: Any,
    options: Columns,
    seed: int,
    encoder: Encoder | None = None,
    sink: Callable[[Iterator[Matrix]], Matrix] | None = None,
) -> Graph:
    """With a trained model's `encoder`, labels and splits may be absent.

    `sink` takes the features in chunks and returns them as a map, so that they needn't fit the memory.
    """
    notes: list[str] = []
    fresh = encoder is None
    sample = _load_nodes(read_table(node_source, "nodes", options.header_keys("nodes"), notes), whole=sink is None)
    nodes = sample
    if sink is not None:  # every row, but only of the columns that may have a role
        named = options.header_keys("nodes") | {
            roles.key(name) for names in roles.USUAL_NAMES.values() for name in names
        }
        wanted = [
            find(sample.columns, name)
            for name in (*roles.expand(options.label, sample.columns), options.graph_id or "id")
        ]
        wanted += (
            [name for name in sample.columns if roles.key(name) in named] + sample.columns[:2] + sample.columns[-2:]
        )
        nodes = sample.holding(
            sample.lazy.select(ROW, pl.selectors.by_name([name for name in sample.columns if name in wanted]))
        )
    edges = read_table(edge_source, "edges", options.header_keys("edges"), notes, _names_two_nodes(nodes, options))
    edges = edges.holding(edges.lazy)
    types = _chosen_types(options, (sample, edges), required=fresh)

    ends = roles.end_columns(edges, options, nodes, notes)
    id_column = roles.id_column(nodes, options, pl.concat([id_text(edges, end).head(50_000) for end in ends]), notes)
    group = options.graph_id and (
        nodes.column(options.graph_id, "--graph-id") if fresh else find(nodes.columns, options.graph_id)
    )
    edge_group = group and find(edges.columns, group)
    ids = id_text(nodes, id_column)
    local = bool(edge_group) and ids.n_unique() < len(ids)  # each graph numbers its own nodes
    keys = id_text(nodes, id_column, group) if local else ids
    check_distinct(nodes, id_column, keys)
    end_ids = [id_text(edges, end, edge_group if local else None) for end in ends]
    pairs, kept = match_edges(nodes, id_column, keys, edges, end_ids, options.drop_unknown_edges, notes)
    edges = edges if kept.all() else edges.holding(edges.frame.filter(kept))

    cells = Cells(nodes, options.decimal)
    free = [name for name in nodes.columns if name not in (id_column, group) and types.get(name) != "ignore"]
    split = roles.split_column(nodes, options, free, required=fresh)
    masks = read_split(cells, split) if split and nodes.frame[split].count() else {}
    labels = roles.label_columns(nodes, options, [name for name in free if name != split], notes, required=fresh)
    train = masks.get("train_mask", np.ones(len(ids), bool))
    y, classes = read_labels(cells, labels, types.get(labels[0]), train, notes) if labels else (None, None)
    check_no_total(nodes, ids, pairs, y)
    if misplaced := [name for name, kind in types.items() if kind == "labels" and name not in labels and fresh]:
        raise MargatError(
            f"Only the label column can have the type 'labels', and {misplaced[0]!r} is not it. Use 'text'."
        )

    matrix = None if features is None else read_matrix(features, ids, notes)
    raw, ignored = Raw(Cells(sample, options.decimal), matrix, Cells(edges, options.decimal), pairs), {}  # type: ignore[var-annotated]
    if encoder is None:
        taken = ([id_column, *labels, split or id_column, group or id_column], [*ends, edge_group or ends[0]])
        encoder = Encoder.fit(raw, taken, types, ignored)
        notes += [
            f"Column {name!r} is not used as a feature: {reason}."
            for name, reason in list(ignored.items())[:20]
            if reason != "as asked"
        ]
    graph = Graph(
        None, pairs, y, **masks, edge_attr=encoder.edge_features(raw.edges, notes), directed=options.directed,
        graph_id=id_text(nodes, group).rank("dense").to_numpy() if group else None, ids=ids.to_numpy(), classes=classes,
        seed=seed,
    )  # fmt: skip
    if encoder.nodes or encoder.matrix:
        graph.x = (
            encoder.node_features(raw.nodes, matrix, notes)
            if sink is None
            else sink(_feature_chunks(encoder, raw, notes))
        )
    if fresh and labels:
        plain = [column["name"] for column in encoder.nodes if column["type"] in ("number", "boolean", "category")]
        rows = np.searchsorted(nodes.frame[ROW].to_numpy(), sample.frame[ROW].to_numpy())
        for name in label_copies(raw.nodes, plain, graph.y[rows], graph.train_mask[rows]):
            notes.append(
                f"Column {name!r} all but copies the label. Unless it is known beforehand, pass --ignore '{name}'."
            )
            warn(notes[-1])
    graph.notes = notes + graph.notes

    sources = {"nodes": node_source, "edges": edge_source, **({} if features is None else {"features": features})}
    paths = {
        role: str(Path(each).expanduser().resolve())
        for role, each in sources.items()
        if isinstance(each, str | os.PathLike)
    }
    remembered = options if options.label or nodes.has_header else replace(options, label=labels)
    used = {"id": id_column, "label": labels, "split": split, "source": ends[0], "target": ends[1], "graph_id": group}
    source = {**paths, "seed": seed} if len(paths) == len(sources) else {}
    graph._origin = Origin(source, asdict(remembered), encoder, raw if sink is None else None, ignored, used)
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
