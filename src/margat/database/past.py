"""What training may see: nothing of a held-out graph, and nothing after the last example that it learns from."""

from dataclasses import replace

import numpy as np

from margat.database.database import Database
from margat.database.examples import Examples
from margat.database.rows import Times
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.splits import without_late_labels
from margat.tables.split_names import NO_PART, TRAIN


def in_order_of_time(database: Database, examples: Examples) -> Examples:
    """With no part that learns from a label which was unknown when the next part begins."""
    if not database.timed or examples.time is None:
        return examples
    parts = without_late_labels(np.where(examples.has_label, examples.part, NO_PART), examples.time, examples.known_at)
    return replace(examples, part=np.where(examples.has_label, parts, examples.part))


def _before_last(database: Database, learned: Examples, times: Times) -> np.ndarray:
    """Flags the `times` that are no later than the last of the `learned` examples."""
    assert database.links.times is not None
    if not len(learned):
        return np.ones(len(times.at), bool)
    last = database.links.times[learned.rows]
    return (times.at <= last.at.max()) & (times.known <= last.known.max())


def visible_nodes(database: Database, learned: Examples) -> np.ndarray:
    """A flag for each node of every table."""
    if database.timed and database.links.times is not None:
        return _before_last(database, learned, database.links.times)
    trained = learned.rows[learned.part == TRAIN]
    if database.graph_id is None or not len(trained):
        return np.ones(database.topology.num_nodes, bool)
    return np.isin(database.graph_id, database.graph_id[trained])


def visible_rows(database: Database, learned: Examples) -> dict[str, np.ndarray]:
    """The same for each row of each of the user's tables."""
    assert database.tables is not None
    tables, schema = database.tables, database.tables.schema
    sizes = [database.num_nodes, *(len(tables.other_ids[name]) for name in schema.node_tables[1:])]
    by_table = np.split(visible_nodes(database, learned), np.cumsum(sizes)[:-1])
    rows = dict(zip(schema.node_tables, by_table, strict=True))
    for name in schema.edge_tables:
        ends = [np.r_[rows[to], True][tables.links[name][link]] for link, to in schema.tables[name].links.items()]
        rows[name] = ends[0] & ends[1]
        if database.timed and name in tables.times:
            rows[name] &= _before_last(database, learned, Times(tables.times[name], tables.known_times[name]))
    return rows


def rows_before_test(tables: MatchedTables) -> dict[str, np.ndarray]:
    """The same where links are predicted."""
    question = tables.schema.links
    assert question is not None
    rows = {name: np.ones(table.frame.height, bool) for name, table in tables.tables.items()}
    return rows | {name: known < question.times[-1] for name, known in tables.known_times.items()}


def as_it_stood(database: Database, examples: Examples, learned: Examples) -> tuple[Database, Examples]:
    """At the last of the `learned` examples. Even its size must not depend on what came later, as random draws do."""
    if not database.timed or not len(learned):
        return database, examples
    kept = visible_nodes(database, learned)
    relations = [
        each if each.times is None else each.only(_before_last(database, learned, each.times))
        for each in database.links.relations
    ]
    links = replace(database.links, relations=relations).with_nodes(kept)
    examples = examples[kept[examples.rows]]
    examples = replace(examples, rows=(np.cumsum(kept) - 1)[examples.rows])
    return database.only(np.flatnonzero(kept)).with_links(links), examples
