"""From files, frames or a store to a `Graph`, and from any of them to a store."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from margat._arrays import row_chunks
from margat.errors import MargatError, warn
from margat.features.encoder import Encoder
from margat.features.table_graph import TableGraph, visible_nodes
from margat.graph import Graph, store
from margat.tables.labels import label_copies
from margat.tables.locations import graph_at
from margat.tables.options import Options
from margat.tables.pair import match_pair, read_pair
from margat.tables.schema import Schema
from margat.tables.table import STANDARD_INPUT

FILE_ROLES = ("nodes", "edges", "features", "labels")


def read_graph(
    nodes: Any,
    edges: Any = None,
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
    labels: Any = None,
    missing_label: str | Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    directed: bool = False,
    drop_unknown_edges: bool = False,
    seed: int = 0,
) -> Graph:
    """Read two tables, each a path or a pandas or Polars frame; or a folder that holds them, or a store.

    `id`, `label`, `split`, `source` and `target` name columns, and default to those of the same or a
    usual name. Several `label` columns of 0 and 1 make a multi-label task. All other columns become
    features, unless listed in `ignore`; `types` overrides their inferred types. `features` adds a
    matrix, or a map from id to feature indices. Without a split column, `seed` draws the split.
    `graph.notes` says what was assumed.
    """
    options = Options.of(
        id=id,
        label=label,
        split=split,
        source=source,
        target=target,
        graph_id=graph_id,
        ignore=ignore,
        types=types,
        decimal=decimal,
        directed=directed,
        drop_unknown_edges=drop_unknown_edges,
        encoding=encoding,
        missing_label=missing_label,
    )
    return load(sources_of(nodes, edges, features, labels), options, seed)


def sources_of(nodes: Any, edges: Any, features: Any = None, labels: Any = None) -> dict[str, Any]:
    """The arguments of `read_graph` by role. A path without `edges` may stand for a whole graph."""
    whole = graph_at(Path(nodes).expanduser()) if edges is None and isinstance(nodes, str | os.PathLike) else None
    sources = {**(whole or {"nodes": nodes, "edges": edges}), "features": features, "labels": labels}
    return {role: each for role, each in sources.items() if each is not None}


def refuse_table_options(sources: Mapping[str, Any], options: Options) -> None:
    given = [*options.given(), *(role for role in ("features", "labels") if role in sources)]
    if given:
        flag = "--type" if given[0] == "types" else "--" + given[0].replace("_", "-")
        raise MargatError(f"{flag} applies to tables, and this graph is a data set or a store. Leave it out.")


def load(
    sources: Mapping[str, Any], options: Options, seed: int, known: Schema | None = None, *, chunked: bool = False
) -> Graph:
    """`known` is a trained run's schema. If `chunked`, the graph is only good for `write_store`."""
    if "store" in sources:
        refuse_table_options(sources, options)
        graph, encoder = store.open_store(Path(sources["store"]))
        graph.encoder = None if encoder is None else Encoder(**encoder)
        return graph
    tables = match_pair(read_pair(sources, options, known, chunked=chunked), known)
    graph = TableGraph(tables, seed, _remembered(sources, seed))
    if known is None:
        _warn_of_label_copies(graph)
    return graph


def _remembered(sources: Mapping[str, Any], seed: int) -> dict[str, Any] | None:
    """How to read the graph again, if all of it came from files."""
    files = {role: sources[role] for role in FILE_ROLES if role in sources}
    if not all(isinstance(each, str | os.PathLike) and str(each) != STANDARD_INPUT for each in files.values()):
        return None
    return {role: str(Path(each).expanduser().resolve()) for role, each in files.items()} | {"seed": seed}


def _warn_of_label_copies(graph: TableGraph) -> None:
    tables, main = graph.tables, graph.schema.main
    features = graph.schema.tables[main].features
    plain = [name for name, form in features.items() if form.type in ("number", "boolean", "category")]
    for name in label_copies(tables.tables[main].frame, plain, graph.y[tables.loaded], graph.train_mask[tables.loaded]):
        note = f"Column {name!r} all but copies the label. Unless it is known beforehand, pass --ignore '{name}'."
        graph.notes.append(note)
        warn(note)


def write_store(graph: Graph, path: Path, encoder: Encoder | None = None) -> None:
    """`encoder` is a trained run's, whose schema read the graph."""
    if isinstance(graph, TableGraph) and graph.tables.given.chunked:
        encoder = encoder or Encoder.fit(graph.tables, visible_nodes(graph))
        rest = graph.without_node_features(encoder)
        store.write_store(path, rest, encoder.node_feature_chunks(graph.tables, rest.notes), vars(encoder))
    else:
        graph = graph.as_arrays()
        chunks = (graph.x[rows] for rows in row_chunks(graph.x))
        store.write_store(path, graph, chunks, None if graph.encoder is None else vars(graph.encoder))
