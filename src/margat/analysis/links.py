"""Edges under the names of the user's own tables and rows."""

from typing import Any

import numpy as np
import polars as pl

from margat.graph import Graph
from margat.graph.ids import graph_column, node_names
from margat.graph.merging import rows_of_edges


def link_columns(graph: Graph, edges: np.ndarray) -> dict[str, pl.Series]:
    """For edges with kinds, repeats or times: their kind, their table, their first row in it, and their count of rows.

    An edge of -1, which is a loop, has none of them.
    """
    topology = graph.topology
    if graph.links is None or topology.first_line is None:
        return {}
    real, kinds = edges[edges >= 0], topology.kinds or graph.links.relations
    types = np.zeros(len(real), np.int16) if topology.edge_type is None else topology.edge_type[real]
    columns = {
        "link": pl.Series([kind.name for kind in kinds], dtype=pl.String).gather(types),
        "table": pl.Series([kind.table for kind in kinds], dtype=pl.String).gather(types),
        "row": pl.Series(topology.first_line[real]),
        "rows": pl.Series(np.ones(len(real)) if topology.history is None else topology.history[real, 0]).cast(pl.Int64),
    }
    if len(real) == len(edges):
        return columns
    places = pl.Series(np.cumsum(edges >= 0) - 1).set(pl.Series(edges < 0), None)
    return {name: column.gather(places) for name, column in columns.items()}


def given_edges(graph: Graph) -> np.ndarray | None:
    """The edges that stand for rows of the user's, or None if all do."""
    topology = graph.topology
    shortcuts = [number for number, kind in enumerate(topology.kinds) if kind.shortcut]
    return (
        np.flatnonzero(~np.isin(topology.edge_type, shortcuts))
        if shortcuts and topology.edge_type is not None
        else None
    )


def tables_without(graph: Graph, removed: np.ndarray) -> dict[str, pl.DataFrame]:
    """Each table of edges with its own rows and columns, less all rows of the `removed` edges."""
    flags = np.zeros(graph.num_edges, bool)
    flags[removed] = True
    if graph.tables is None:
        sources, targets = graph.edge_index
        columns = {"source": node_names(graph, sources), "target": node_names(graph, targets)}
        columns |= graph_column(graph, sources) | link_columns(graph, np.arange(graph.num_edges))
        return {"edges": pl.DataFrame(columns).filter(~flags)}
    if graph.links is None:
        edge_of_row = graph.topology.edge_of_row
        rows = dict.fromkeys(
            graph.tables.schema.edge_tables, np.flatnonzero(flags if edge_of_row is None else flags[edge_of_row])
        )
    else:
        rows = rows_of_edges(graph.links, graph.topology, flags)
    cleaned = {}
    for name in graph.tables.schema.edge_tables:
        table = graph.tables.tables[name]
        kept = np.ones(table.frame.height, bool)
        kept[rows.get(name, [])] = False
        cleaned[name] = table.frame[table.columns].filter(kept)
    return cleaned


def describe_tables(graph: Graph) -> list[dict[str, Any]]:
    """For `inspect`: each table's rows, and how many of them each of its links matched."""
    if graph.tables is None:
        return []
    schema, described = graph.tables.schema, []
    for name, roles in schema.tables.items():
        matched = graph.tables.links.get(name, {})
        links = [
            {"column": column, "to": to, "matched": int((matched[column] >= 0).sum())}
            for column, to in roles.links.items()
        ]
        rows = graph.num_nodes if name == schema.main else graph.tables.tables[name].frame.height
        role = "edges" if name in schema.edge_tables else "nodes"
        described.append({"table": name, "rows": rows, "as": role, "time": roles.time, "links": links})
    return described
