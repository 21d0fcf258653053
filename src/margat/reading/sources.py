"""From files, frames or a store to a `Dataset`, and from any of them to a store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.reading import store
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, ReadGraph
from margat.tables import limits
from margat.tables.databases.urls import is_database_url
from margat.tables.formats.locations import graph_at, holds_tables, linked_tables_at, tables_in
from margat.tables.formats.paths import file_of
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.sources import is_table, open_for
from margat.tables.table import STANDARD_INPUT
from margat.targets import matching
from margat.targets.opening import open_tables

if TYPE_CHECKING:
    from margat.targets.stores.slices import Slices

FILE_ROLES = ("nodes", "edges", "features", "labels", "schema", "folder")


def read_graph(
    nodes: Any = None,
    edges: Any = None,
    *,
    id: str | None = None,
    label: str | Sequence[str] | None = None,
    split: str | None = None,
    source: str | None = None,
    target: str | None = None,
    graph_id: str | None = None,
    ignore: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    types: Mapping[str, str] | None = None,
    features: Any = None,
    labels: Any = None,
    missing_label: str | Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    directed: bool = False,
    drop_unknown_edges: bool = False,
    link: str | Sequence[str | Sequence[str]] = (),
    edge_type: str | None = None,
    split_by: str | None = None,
    time: str | Literal[False] | None = None,
    label_delay: str | float | timedelta | None = None,
    table: str | None = None,
    for_each: str | Sequence[str] | None = None,
    predict: str | None = None,
    within: str | float | timedelta | None = None,
    after: str | float | timedelta | None = None,
    every: str | float | timedelta | None = None,
    where: str | None = None,
    active_within: str | float | timedelta | None = None,
    as_of: str | float | date | None = None,
    predict_links: bool = False,
    seed: int = 0,
) -> Graph:
    """Read a node table and any edge tables, each a path or a pandas or Polars frame.

    `nodes` may instead be a folder or a dictionary that holds them or any linked tables, a store, a database's URL,
    or a schema as the path of a TOML file or as a dictionary. Each keyword means what the command's option of that
    name does. With `for_each` and `predict` the tables need no labels, and with `predict_links` the `edges` are enough.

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
        keep=keep,
        types=types,
        decimal=decimal,
        directed=directed,
        drop_unknown_edges=drop_unknown_edges,
        encoding=encoding,
        missing_label=missing_label,
        link=link,
        edge_type=edge_type,
        split_by=split_by,
        time=time,
        label_delay=label_delay,
        table=table,
        for_each=for_each,
        predict=predict,
        within=within,
        after=after,
        every=every,
        where=where,
        active_within=active_within,
        as_of=as_of,
        predict_links=predict_links,
    )
    if nodes is None and edges is None:
        raise MargatError("read_graph needs a table, a schema or a database's URL. Give one.")
    return ReadGraph(infer(sources_of(nodes, edges, features, labels), options, seed))


def whole_graph(name: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The sources that one URL or path stands for, if it stands for more than a table."""
    if is_database_url(name):
        return {"database": name}
    path = Path(name).expanduser()
    return {"schema": str(path)} if path.suffix.lower() == ".toml" else graph_at(path) or linked_tables_at(path)


def sources_of(nodes: Any, edges: Any, features: Any = None, labels: Any = None) -> dict[str, Any]:
    """The arguments of `read_graph` by role. A path without `edges` may stand for a whole graph."""
    whole = None
    if edges is None and isinstance(nodes, Mapping) and "tables" in nodes:
        whole = {"schema": nodes}
    elif edges is None and isinstance(nodes, Mapping) and nodes and all(map(is_table, nodes.values())):
        whole = {"by_name": nodes}
    elif edges is None and isinstance(nodes, str | os.PathLike):
        whole = whole_graph(nodes)
    sources = {**(whole or {"nodes": nodes, "edges": edges}), "features": features, "labels": labels}
    return {role: each for role, each in sources.items() if each is not None}


def sources_for(source: Any, schema: Schema | None) -> dict[str, Any] | None:
    """What a frame, a dictionary of frames or a path stands for beside a trained run's schema, if for anything."""
    names = ["nodes", "edges"] if schema is None else schema.given_tables
    if isinstance(source, Mapping):
        if "tables" in source and "tables" not in names:
            return {"schema": source}
        beside = {role: source[role] for role in ("features", "labels") if role in source and role not in names}
        return {"by_name": {name: each for name, each in source.items() if name not in beside}} | beside
    if not isinstance(source, str | os.PathLike):
        return {"by_name": {names[0]: source}} if is_table(source) else None
    path = file_of(source)
    if schema is not None and not schema.edge_lists and (files := tables_in(path, names)):
        return {"by_name": files}
    if (whole := whole_graph(source)) and not (schema is not None and "folder" in whole):  # which lacks a table
        return whole
    is_table_there = path.is_file() or (path.is_dir() and any(path.rglob("*.parquet")))
    if not is_table_there or len(names) != 1:
        return None
    role = "edges" if names == ["edges"] else "nodes"
    return {role: source}


def refusal(source: Any, schema: Schema | None) -> str:
    """Why `sources_for` found nothing."""
    names = ", ".join(["nodes", "edges"] if schema is None else schema.given_tables)
    remedy = f"The model reads the tables {names}: give a Graph, a dictionary of frames, or their folder or schema."
    if not isinstance(source, str | os.PathLike):
        return f"Expected a margat.Graph or tables, not {type(source).__name__}. {remedy}"
    cause = "doesn't hold all the tables" if file_of(source).exists() else "there is no such path"
    return f"{source}: {cause}. {remedy}"


def is_read(source: Any) -> bool:
    """Whether it is a graph already, and not tables that are still to be read."""
    return isinstance(source, Graph | Dataset)


def refuse_table_options(sources: Mapping[str, Any], options: Options) -> None:
    given = [name for name in options.given() if name != "predict_links"]
    given += [role for role in ("features", "labels") if role in sources]
    if given:
        flag = "--type" if given[0] == "types" else "--" + given[0].replace("_", "-")
        raise MargatError(f"{flag} applies to tables, and this graph is a data set or a store. Leave it out.")


def _stored_tables(path: Path) -> "Slices":
    from margat.targets.stores.slices import Slices
    from margat.targets.stores.table_store import TableStore

    return Slices(TableStore.open(path))


def _with_links_as_edges(sources: Mapping[str, Any], options: Options) -> Mapping[str, Any]:
    """With `--predict-links`, a lone table holds the links."""
    if options.predict_links and "nodes" in sources and "edges" not in sources:
        return {"edges" if role == "nodes" else role: each for role, each in sources.items()}
    return sources


def given_tables(sources: Mapping[str, Any], options: Options, *, chunked: bool = False) -> GivenTables:
    """With no schema yet. Of a large table, only the first rows are loaded."""
    if "store" in sources:
        slices = _stored_tables(Path(sources["store"]))
        return replace(slices.store.given(options.over(slices.store.options)), slices=slices)
    return open_tables(_with_links_as_edges(sources, options), options, chunked=chunked)


def _is_encoded_store(sources: Mapping[str, Any]) -> bool:
    return "store" in sources and not holds_tables(Path(sources["store"]))


def _encoded_store(sources: Mapping[str, Any], options: Options) -> Dataset:
    refuse_table_options(sources, options)
    path = Path(sources["store"])
    return Dataset(*store.open_store(path), source={"store": str(path.resolve())})


def _needs_slices(given: GivenTables) -> bool:
    return given.slices is None and sum(table.lines.rows for table in given.tables.values()) > limits.ROWS_AT_ONCE


def _dataset(tables: MatchedTables, sources: Mapping[str, Any], seed: int) -> Dataset:
    source = _remembered(sources, tables.given.database, seed)
    if source is not None and ("schema" in source or "folder" in source):  # so that no output replaces one
        source["tables"] = [str(Path(file).expanduser().resolve()) for file in tables.given.files.values()]
    return Dataset.of_tables(tables, seed, source)


def infer(sources: Mapping[str, Any], options: Options, seed: int, *, chunked: bool = False) -> Dataset:
    """Read the sources and find their schema. If `chunked`, the result is only good for `write_store`."""
    if _is_encoded_store(sources):
        return _encoded_store(sources, options)
    given = given_tables(sources, options, chunked=chunked)
    if _needs_slices(given):
        from margat.targets.stores.layout import guess_layout
        from margat.targets.stores.slices import in_slices

        given = in_slices(given, guess_layout(given))
    return _dataset(matching.infer(given), sources, seed).without_giveaways()


def load(
    sources: Mapping[str, Any],
    options: Options,
    seed: int,
    schema: Schema,
    *,
    chunked: bool = False,
    ask: Ask | None = None,
) -> Dataset:
    """Read the sources by a trained run's schema. If `chunked`, the result is only good for `write_store`."""
    if _is_encoded_store(sources):
        return _encoded_store(sources, options)
    if ask is not None and ask.as_of and "database" in sources:  # which may leave out the later rows
        options = replace(options, as_of=ask.as_of)
    if "store" in sources:
        slices = _stored_tables(Path(sources["store"]))
        given = replace(slices.store.given(options), slices=slices)
    else:
        given = open_for(schema, _with_links_as_edges(sources, options), options, chunked=chunked)
    if _needs_slices(given):
        from margat.targets.stores.layout import layout_for
        from margat.targets.stores.slices import in_slices

        given = in_slices(given, layout_for(schema, given))
    if given.slices is not None and ask is not None and ask.ids is None:  # the caller goes on to the other slices
        ask = replace(ask, slice=0)
    return _dataset(matching.load(given, schema, ask), sources, seed)


def _remembered(sources: Mapping[str, Any], database: str | None, seed: int) -> dict[str, Any] | None:
    """How to read the graph again, unless some of it was in memory. `database` is a URL without its password."""
    if "store" in sources:
        return {"store": str(Path(sources["store"]).resolve()), "seed": seed}
    source: dict[str, Any] = {"database": database} if "database" in sources else {}
    for role in (role for role in FILE_ROLES if role in sources):
        files = sources[role] if isinstance(sources[role], list) else [sources[role]]
        if not all(isinstance(each, str | os.PathLike) and str(each) != STANDARD_INPUT for each in files):
            return None
        paths = [str(Path(each).expanduser().resolve()) for each in files]
        source[role] = paths[0] if len(paths) == 1 else paths
    return source | {"seed": seed} if source else None


def write_store(dataset: Dataset, path: Path, schema: Schema | None = None, encoder: Encoder | None = None) -> None:
    """The `schema` and the `encoder` are those of the trained run that is to predict the store."""
    if dataset.target.makes_labels:
        raise MargatError("A store of a question or of links holds its tables. Convert those, and not their Graph.")
    if schema is None:  # a store can't be asked later
        dataset.check_settled()
    if dataset.tables is not None and dataset.tables.given.chunked:
        encoder = encoder or dataset.fit_encoder()
        database, examples = encoder.with_edges_encoded(dataset.database), dataset.examples
    else:
        database, examples = dataset.for_model(schema, encoder)
    store.write_store(path, database, examples)
