"""Nodes under the user's own ids."""

from typing import Any

import numpy as np
import polars as pl

from margat.database.database import Database
from margat.errors import MargatError, UnknownIdError
from margat.tables.columns.ids import locate
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import TableSchema


def id_series(database: Database) -> pl.Series:
    ids: Any = database.ids
    if ids.dtype == object and not all(issubclass(kind, str) for kind in set(map(type, ids))):
        whole = all(type(name) is int and abs(name) < 2**63 for name in ids)
        ids = ids.tolist() if whole else list(map(str, ids))
    return pl.Series("id", ids)


def node_names(database: Database, nodes: np.ndarray) -> pl.Series:
    """The ids of any of the topology's nodes. A row of another table that has no ids goes by its number."""
    if database.topology.num_nodes == database.num_nodes:
        return id_series(database).gather(nodes)
    links, names = database.links, pl.repeat(None, len(nodes), dtype=pl.String, eager=True)
    for number, table in enumerate(links.tables):
        places = np.flatnonzero(links.node_type[nodes] == number)
        ids = table.ids.gather(nodes[places] - links.starts[number])
        names = names.scatter(places, ids if ids.dtype == pl.String else "row " + ids.cast(pl.String))
    return names


def graph_series(database: Database) -> pl.Series | None:
    """The name of each node's graph, in a collection."""
    if database.graph_names is None or database.graph_id is None:
        return None
    return pl.Series("graph", list(map(str, database.graph_names))).gather(database.graph_id)


def graph_column(database: Database, nodes: np.ndarray | slice = slice(None)) -> dict[str, pl.Series]:
    """The `graph` column that an output needs if the graphs of a collection reuse ids."""
    names = graph_series(database)
    return {"graph": names[nodes]} if names is not None and database.ids_repeat else {}


def key_columns(database: Database) -> pl.DataFrame:
    """Those that tell each row in an output."""
    return pl.DataFrame({"id": id_series(database), **graph_column(database), **keys_without_id(database.tables)})


def naming_columns(roles: TableSchema) -> list[str]:
    """The columns of a key of several; or the link and time columns of a table that has no ids."""
    keys = [*roles.links, *filter(None, [roles.time])] if roles.id is None else [roles.id] * (roles.id in roles.keys)
    return [part for key in keys for part in roles.keys.get(key, [key])]


def keys_without_id(tables: MatchedTables | None) -> dict[str, pl.Series]:
    if tables is None:
        return {}
    roles, table = tables.schema.tables[tables.schema.main], tables.tables[tables.schema.main]
    return {name: table.values(name) for name in naming_columns(roles) if name in table.columns and name != "id"}


def find_node(database: Database, node: Any) -> int:
    """The number of the node with this id. In a collection, `GRAPH/ID` or a pair names its graph too."""
    ids, graphs = id_series(database).cast(pl.String), graph_series(database)
    wanted = str(node).strip()
    matches = (ids == wanted).arg_true()
    if len(matches) != 1 and graphs is not None:
        qualified = "/".join(map(str, node)) if isinstance(node, tuple) else wanted
        if len(found := (graphs + "/" + ids == qualified).arg_true()) == 1:
            return found[0]
        if len(matches) > 1:
            example = f"{graphs[matches[0]]}/{wanted}"
            raise MargatError(f"Nodes of several graphs have the id {wanted!r}. Name the graph too, as in {example!r}.")
    if len(matches) != 1:
        cause = "No node has" if matches.is_empty() else "Several nodes have"
        raise UnknownIdError(f"{cause} the id {str(node)!r}.", f"Give one id from the node table, such as {ids[0]!r}.")
    return matches[0]


def find_nodes(database: Database, wanted: Any) -> np.ndarray:
    """The same for several ids, in their order."""
    names = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if not names:
        raise MargatError("The list of ids is empty. Name at least one node.")
    texts = pl.Series([str(name).strip() for name in names], dtype=pl.String)
    nodes = locate(id_series(database).cast(pl.String), texts).fill_null(-1).to_numpy().astype(np.int64)
    for place in np.flatnonzero(nodes < 0):
        nodes[place] = find_node(database, names[place])
    return nodes
