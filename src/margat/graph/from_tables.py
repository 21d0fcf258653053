"""The nodes and the relations of matched tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from margat.graph.links import ALWAYS, Links, NodeTable, Relation
from margat.tables.schemas.matched import MatchedTables
from margat.tables.table import ROW


def _node_tables(matched: MatchedTables) -> list[NodeTable]:
    tables = []
    for name in matched.schema.node_tables:
        ids = matched.ids if name == matched.schema.main else matched.other_ids[name]
        if matched.schema.tables[name].values:
            tables.append(NodeTable(name, ids, "first use"))
        else:
            tables.append(NodeTable(name, ids, "own" if name in matched.times else "linked"))
    return tables


def _relations(matched: MatchedTables, starts: dict[str, int]) -> Iterator[Relation]:
    schema, types = matched.schema, {name: place for place, name in enumerate(starts)}
    for name, table in schema.tables.items():
        if not table.links:
            continue
        lines, linked = matched.tables[name].frame[ROW].to_numpy(), matched.links[name]
        rows = np.arange(len(lines), dtype=np.int32)
        ends = {
            column: np.where(linked[column] >= 0, linked[column] + starts[to], -1) for column, to in table.links.items()
        }
        if name in starts:
            for column, to in table.links.items():
                pairs = np.stack([rows + starts[name], ends[column]], dtype=np.int32)
                whole = Relation(
                    f"{name}.{column}", name, ("row", column), (types[name], types[to]), True, pairs, rows, lines
                )
                yield whole.only(pairs[1] >= 0)
            continue
        (first, second), pairs = table.links, np.stack(list(ends.values()), dtype=np.int32)
        ends_types = (types[table.links[first]], types[table.links[second]])
        oriented = table.directed or schema.directed or ends_types[0] != ends_types[1]
        whole = Relation(name, name, (first, second), ends_types, oriented, pairs, rows, lines, matched.times.get(name))
        complete = pairs.min(0) >= 0
        if table.edge_type is None:
            yield whole if complete.all() else whole.only(complete)
            continue
        for code, value in enumerate([*table.edge_types, "other"]):
            yield replace(whole, name=f"{name} ({value})").only(complete & (matched.edge_types[name] == code))


def _node_times(matched: MatchedTables, links: Links) -> np.ndarray:
    """A table with no time of its own gets one from its links."""
    time = np.concatenate([matched.times.get(table.name, np.full(len(table.ids), ALWAYS)) for table in links.tables])
    if not links.timed:
        return time
    dating = [table.dating for table in links.tables]
    columns = [each for each in links.relations if each.table == links.tables[each.types[0]].name]
    for _ in links.tables:  # as often as a chain of links can be long
        for relation in columns:
            if dating[relation.types[0]] == "linked":
                np.maximum.at(time, relation.ends[0], time[relation.ends[1]])
    first_use = np.full(len(time), np.inf)
    for relation in links.relations:
        for side in (0, 1):
            used = np.maximum(time[relation.ends[1 - side]], relation.row_times())
            np.minimum.at(first_use, relation.ends[side], used)
    is_value = np.array([each == "first use" for each in dating])[links.node_type]
    return np.where(is_value, first_use, time)


def links_of(matched: MatchedTables) -> Links:
    schema, tables = matched.schema, _node_tables(matched)
    starts = {table.name: int(start) for table, start in zip(tables, Links(tables, []).starts, strict=False)}
    relations = list(_relations(matched, starts))
    links = Links(tables, relations, timed=schema.timed, label_delay=schema.label_delay, one_way=schema.directed)
    return replace(links, time=_node_times(matched, links)) if matched.times else links
