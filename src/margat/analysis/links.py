"""Edges under the names of the user's own tables and rows."""

from typing import Any

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.ids import graph_column, node_names
from margat.tables.schemas.schema import TELLS_THE_FUTURE


def given_edges(database: Database) -> np.ndarray | None:
    """The edges that stand for rows of the user's, or None if all do."""
    topology = database.topology
    shortcuts = [number for number, kind in enumerate(topology.kinds) if kind.shortcut]
    return (
        np.flatnonzero(~np.isin(topology.edge_type, shortcuts))
        if shortcuts and topology.edge_type is not None
        else None
    )


def tables_without(database: Database, removed: np.ndarray) -> dict[str, pl.DataFrame]:
    """Each table of edges with its own rows and columns, less all rows of the `removed` edges."""
    flags = np.zeros(database.num_edges, bool)
    flags[removed] = True
    if database.tables is None:
        sources, targets = database.edge_index
        columns = {"source": node_names(database, sources), "target": node_names(database, targets)}
        columns |= graph_column(database, sources) | database.edges.origins(np.arange(database.num_edges))
        return {"edges": pl.DataFrame(columns).filter(~flags)}
    cleaned = {}
    for name in database.tables.schema.edge_tables:
        table = database.tables.whole[name]
        kept = np.ones(table.frame.height, bool)
        kept[database.edges.rows_of(flags, name)] = False
        cleaned[name] = table.frame[table.columns].filter(kept)
    return cleaned


def describe_tables(database: Database) -> list[dict[str, Any]]:
    """For `inspect`: each table's rows and time, the dates that were left out, and what its links matched."""
    if database.tables is None:
        return []
    schema, described = database.tables.schema, []
    for name, roles in schema.tables.items():
        matched = database.tables.links.get(name, {})
        links = [
            {"column": column, "to": to, "matched": int((matched[column] >= 0).sum())}
            for column, to in roles.links.items()
        ]
        rows = database.num_nodes if name == schema.main else database.tables.tables[name].frame.height
        role = "edges" if name in schema.edge_tables else "nodes"
        future = [column for column, form in roles.columns.items() if form.reason == TELLS_THE_FUTURE]
        times = {"time": roles.time, "known_at": roles.known_at, "known_ahead": roles.known_ahead, "future": future}
        described.append({"table": name, "rows": rows, "as": role, "values": roles.values, **times, "links": links})
    return described
