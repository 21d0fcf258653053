"""The rows that training may see: none of a held-out graph, and none after the last example that it learns from."""

import numpy as np

from margat.database.database import Database
from margat.database.examples import Examples
from margat.database.rows import Times
from margat.tables.split_names import TRAIN


def in_training_graphs(database: Database, learned: Examples) -> np.ndarray:
    """A flag for each node of every table."""
    trained = learned.rows[learned.part == TRAIN]
    if database.graph_id is None or not len(trained):
        return np.ones(database.topology.num_nodes, bool)
    return np.isin(database.graph_id, database.graph_id[trained])


def before_last(database: Database, learned: Examples, times: Times) -> np.ndarray:
    """Flags the `times` that are no later than the last of the `learned` examples."""
    assert database.links.times is not None
    if not len(learned):
        return np.ones(len(times.at), bool)
    last = database.links.times[learned.rows]
    return (times.at <= last.at.max()) & (times.known <= last.known.max())


def rows_among(database: Database, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """By table of the user's: flags the rows that are one of the flagged `nodes`, or that link two of them."""
    assert database.tables is not None
    tables, schema = database.tables, database.tables.schema
    sizes = [database.num_nodes, *(len(tables.other_ids[name]) for name in schema.node_tables[1:])]
    rows = dict(zip(schema.node_tables, np.split(nodes, np.cumsum(sizes)[:-1]), strict=True))
    for name in schema.edge_tables:
        ends = [np.r_[rows[to], True][tables.links[name][link]] for link, to in schema.tables[name].links.items()]
        rows[name] = ends[0] & ends[1]
    return rows
