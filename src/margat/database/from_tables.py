"""The database of some matched tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from margat._progress import step
from margat.database.database import Database
from margat.database.edges import LinkedEdges, Merger
from margat.database.links import Links
from margat.database.rows import ALWAYS, NodeTable, Relation, Times
from margat.tables.formats.lines import ROW
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import Schema


def _node_tables(matched: MatchedTables) -> list[NodeTable]:
    schema, tables = matched.schema, []
    for name in schema.node_tables:
        ids, roles = matched.ids if name == schema.main else matched.other_ids[name], schema.tables[name]
        if roles.values:
            tables.append(NodeTable(name, ids, "first use"))
            continue
        start = ALWAYS if schema.asking is None else schema.asking.start_of(name)
        tables.append(NodeTable(name, ids, "own" if name in matched.times else "linked", roles.asked, start))
    return tables


def links_among(schema: Schema, tables: list[NodeTable], relations: list[Relation]) -> Links:
    return Links(tables, relations, timed=schema.timed, one_way=schema.directed)


def _own_times(matched: MatchedTables, name: str) -> Times | None:
    return Times(matched.times[name], matched.known_times[name]) if name in matched.times else None


def _predicted_relation(matched: MatchedTables, starts: dict[str, int]) -> Relation:
    asked, linked = matched.schema.links, matched.link_rows
    assert asked is not None and linked is not None
    name = asked.table
    lines = matched.tables[name].frame[ROW].to_numpy()
    whole = Relation(
        name=name,
        table=name,
        roles=(asked.paths[0][-1], asked.paths[1][-1]),
        types=(0, len(starts) - 1),
        oriented=asked.directed,
        ends=(linked.ends + [[starts[table]] for table in asked.tables]).astype(np.int32),
        rows=np.arange(len(lines), dtype=np.int32),
        lines=lines,
        times=_own_times(matched, name),
    )
    return whole.only(linked.ends.min(0) >= 0)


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
                yield whole if (complete := pairs[1] >= 0).all() else whole.only(complete)
            continue
        # A table of edges: its two link columns are the ends of one relation.
        first, second = table.links
        pairs = np.stack([ends[first], ends[second]], dtype=np.int32)
        ends_types = (types[table.links[first]], types[table.links[second]])
        oriented = table.directed or schema.directed or ends_types[0] != ends_types[1]
        whole = Relation(
            name, name, (first, second), ends_types, oriented, pairs, rows, lines, _own_times(matched, name)
        )
        complete = pairs.min(0) >= 0
        if table.edge_type is None:
            yield whole if complete.all() else whole.only(complete)
            continue
        rest = "any other" if "other" in table.edge_types else "other"  # a link is found again by its name
        for code, value in enumerate([*table.edge_types, rest]):
            yield replace(whole, name=f"{name} ({value})").only(complete & (matched.edge_types[name] == code))


def _date_by_links(times: Times, links: Links) -> None:
    """A row with no time of its own is as late as the rows that it links to."""
    undated = {table.name for table in links.tables if table.dating == "linked"}
    columns = [relation for relation in links.relations if relation.table in undated]
    if not columns:
        return
    rows, targets = np.concatenate([relation.ends for relation in columns], 1)
    for _ in undated:  # as often as a chain of links can be long
        np.maximum.at(times.at, rows, times.at[targets])
        np.maximum.at(times.known, rows, times.known[targets])
        # A row that joins two rows of one moment would tell each of the other. So it comes just after both.
        of_its_moment = (times.known[targets] >= times.at[rows]) & (times.known[targets] > ALWAYS)
        tied = np.bincount(rows[of_its_moment], minlength=len(times.at)) > 1
        times.known[tied] = np.nextafter(times.known[tied], np.inf)


def first_uses(values: np.ndarray, uses: Times, count: int) -> Times:
    """For each of `count` nodes, the first of the `uses` of it to become known. `values` names the node of each."""
    first = Times(np.full(count, np.inf), np.full(count, np.inf))
    np.minimum.at(first.known, values, uses.known)
    if np.array_equal(uses.at, uses.known):
        return Times(first.known.copy(), first.known)
    is_first = uses.known == first.known[values]
    np.minimum.at(first.at, values[is_first], uses.at[is_first])
    return first


def date_by_first_use(times: Times, links: Links) -> None:
    """A shared value is as early as the first row that has it."""
    values, uses = [np.empty(0, np.int32)], [Times.always(0)]
    for relation in links.relations:
        for side in (0, 1):
            if links.tables[relation.types[side]].dating == "first use":
                own, start = times[relation.ends[1 - side]], links.starts[relation.types[side]]
                if relation.times is not None:
                    own = Times(np.maximum(own.at, relation.times.at), np.maximum(own.known, relation.times.known))
                count = len(links.tables[relation.types[side]].ids)
                values.append(np.arange(start, start + count))
                uses.append(first_uses(relation.ends[side] - start, own, count))
    first = first_uses(np.concatenate(values), Times.joined(uses), len(times.at))[links.is_shared_value]
    times.at[links.is_shared_value], times.known[links.is_shared_value] = first.at, first.known


def links_of(matched: MatchedTables) -> Links:
    schema, tables = matched.schema, _node_tables(matched)
    starts = {table.name: int(start) for table, start in zip(tables, Links(tables, []).starts, strict=False)}
    relations = [_predicted_relation(matched, starts)] if schema.links else list(_relations(matched, starts))
    links = links_among(schema, tables, relations)
    if not matched.times:
        return links
    times = Times.joined([_own_times(matched, table.name) or Times.always(len(table.ids)) for table in tables])
    if schema.timed:
        _date_by_links(times, links)
        date_by_first_use(times, links)
    return replace(links, times=times)


def measures_of(matched: MatchedTables, links: Links) -> np.ndarray | None:
    """For a question, a row for each node."""
    if not matched.measures:
        return None
    width = next(iter(matched.measures.values())).shape[1]
    measures = np.full((links.starts[-1], width), np.nan)
    for table, start in zip(links.tables, links.starts, strict=False):
        if table.name in matched.measures:
            measures[start : start + len(table.ids)] = matched.measures[table.name]
    return measures


@step("Indexing the links")
def database_of(matched: MatchedTables) -> Database:
    """With no features yet: an `Encoder` makes those."""
    links = links_of(matched)
    edges, graphs = LinkedEdges(rows=links, merger=Merger(links)), matched.graphs
    needs_its_rows = links.typed or matched.link_rows is not None or edges.topology.history is not None
    return Database(
        ids=matched.ids.to_numpy(),
        edges=edges if needs_its_rows else edges.merged(),
        graph_id=None if graphs is None else graphs.rank("dense").to_numpy().astype(np.int64) - 1,
        graph_names=None if graphs is None else graphs.unique().sort().to_numpy(),
        measures=measures_of(matched, links),
        schema=matched.schema,
        tables=replace(matched, measures={}),  # so that they are not kept twice
        notes=matched.notes,
    )
