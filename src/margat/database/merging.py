"""From the rows that link a graph's nodes to its distinct edges, and to what is known of each.

Under `Links.timed`, a message flows only from an earlier node to a later one. An undated node, such as
a driver or a device, could then pass on nothing of its history. So each row to predict also gets an edge
from each of the last few earlier rows that share such a node with it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from margat._jit import jit
from margat.database.links import Links
from margat.database.rows import ALWAYS, Relation
from margat.graph.topology import EdgeKind, Topology

RECENT_ROWS = 4  # of each kind of history


class _Rows(NamedTuple):
    """The rows of one kind of edge."""

    kind: EdgeKind
    relation: Relation
    places: np.ndarray | slice  # in the relation
    pairs: np.ndarray
    times: np.ndarray | None


def _untimed_rows(links: Links) -> Iterator[_Rows]:
    for relation in links.relations:
        kind = EdgeKind(relation.name, relation.table, *relation.types, relation.oriented)
        yield _Rows(kind, relation, slice(None), relation.ends, relation.times.at if relation.times else None)


def _direct_rows(links: Links) -> Iterator[_Rows]:
    assert links.times is not None
    for index in links.indexes:
        if index.against_the_flow or (links.tables[0].asked and index.owner_type != 0):  # whose network has one layer
            continue
        found = index.visible(np.arange(index.keys.start, index.keys.stop))
        owners, times = index.keys.start + found.owners, index.times(found)
        kind = EdgeKind(index.name, index.relation.table, index.other_type, index.owner_type, True)
        # What became known along with its owner has no age, whatever hour of that day it bears.
        at = np.where(times.known < links.times.at[owners], times.at, links.times.at[owners])
        yield _Rows(kind, index.relation, found.rows, np.stack([found.others, owners]), at)


def _history_rows(links: Links) -> Iterator[_Rows]:
    assert links.times is not None
    predicted = np.arange(links.starts[1])
    for first in links.indexes_from(0):
        if first.other_type == 0:
            continue
        shared = first.visible(predicted)
        targets = predicted[shared.owners]
        for second in links.indexes_from(first.other_type):
            if links.tables[second.other_type].dating == "first use" or links.tables[second.other_type].asked:
                continue
            found = second.latest_before(shared.others, links.times.at[targets], RECENT_ROWS)
            name = (
                f"earlier {second.name}"
                if second.relation is first.relation
                else f"earlier {second.name} of {first.name}"
            )
            kind = EdgeKind(name, second.relation.table, second.other_type, 0, True, shortcut=True)
            pairs = np.stack([found.others, targets[found.owners]])
            yield _Rows(kind, second.relation, found.rows, pairs, second.times(found).at)


def _all_rows(links: Links) -> list[_Rows]:
    return [*_direct_rows(links), *_history_rows(links)] if links.timed else list(_untimed_rows(links))


def _edge_of_row(topology: Topology) -> np.ndarray:
    return np.arange(topology.num_edges) if topology.edge_of_row is None else topology.edge_of_row


@jit
def _counts(edge_of_row: Any, row_sources: Any, edge_sources: Any) -> Any:
    """A list that has each edge in both directions repeats nothing, so the two directions are counted apart."""
    counts = np.zeros((2, len(edge_sources)), np.int32)
    for row, edge in enumerate(edge_of_row):
        counts[1 if row_sources[row] != edge_sources[edge] else 0, edge] += 1
    return counts


def _history(links: Links, topology: Topology, pairs: np.ndarray, lists: list[_Rows]) -> np.ndarray | None:
    counts = 1 if topology.edge_of_row is None else _counts(topology.edge_of_row, pairs[0], topology.index[0]).max(0)
    undated = all(rows.times is None for rows in lists)
    if undated and np.max(counts) == 1:
        return None
    history = np.zeros((topology.num_edges, 3), np.float32)
    history[:, 0] = counts
    if undated:
        return history
    times = np.concatenate(
        [np.full(rows.pairs.shape[1], ALWAYS) if rows.times is None else rows.times for rows in lists]
    )
    dated = np.isfinite(times)
    last = np.where(dated, times, ALWAYS)
    if topology.edge_of_row is not None:
        edges, first, last = topology.edge_of_row[dated], np.full(len(history), np.inf), np.full(len(history), ALWAYS)
        np.minimum.at(first, edges, times[dated])
        np.maximum.at(last, edges, times[dated])
        dated = np.isfinite(last)
        np.subtract(last, first, out=history[:, 1], where=dated)
    if links.timed and links.times is not None:
        np.subtract(links.times.at[topology.index[1]], last, out=history[:, 2], where=dated)
    return history


def with_types_of(links: Links, topology: Topology) -> Topology:
    return replace(topology, node_type=links.node_type if links.typed else None, timed=links.timed)


def topology_of(links: Links, *, repeats_are_rare: bool = False) -> Topology:
    lists, nodes = _all_rows(links), int(links.starts[-1])
    parts = [rows.pairs.astype(np.int32, copy=False) for rows in lists] or [np.empty((2, 0), np.int32)]
    pairs = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
    directed = links.directed
    if links.typed:
        edge_type = np.repeat(np.arange(len(lists), dtype=np.int16), [rows.pairs.shape[1] for rows in lists])
        kinds = tuple(rows.kind for rows in lists)
        topology = Topology.of(pairs, nodes, directed=directed, kinds=kinds, edge_type=edge_type)
        topology = with_types_of(links, topology)
    elif repeats_are_rare:
        topology = Topology.of_distinct(pairs, nodes, directed=directed)
    else:
        topology = Topology.of(pairs, nodes, directed=directed)
    lines = np.concatenate([np.empty(0, np.uint32), *(rows.relation.lines[rows.places] for rows in lists)])
    if topology.edge_of_row is not None:
        first_lines = np.empty(topology.num_edges, lines.dtype)
        first_lines[topology.edge_of_row[::-1]] = lines[::-1]  # of several writes to one place, the last stays
        lines = first_lines
    return replace(topology, history=_history(links, topology, pairs, lists), first_line=lines)


def edge_attr_of(links: Links, topology: Topology) -> np.ndarray:
    """The mean of each edge's encoded rows. Each table has columns of its own, which are 0 for the others."""
    starts = dict(zip(links.values, np.cumsum([0, *(each.shape[1] for each in links.values.values())]), strict=False))
    values = np.zeros(
        (topology.num_edges + topology.merged, sum(each.shape[1] for each in links.values.values())), np.float32
    )
    first = 0
    for rows in _all_rows(links):
        count, table = rows.pairs.shape[1], rows.relation.table
        if table in links.values:
            block = links.values[table][rows.relation.rows[rows.places]]
            values[first : first + count, starts[table] : starts[table] + block.shape[1]] = block
        first += count
    return topology.mean_per_edge(values)


def edge_cells_of(links: Links, topology: Topology) -> np.ndarray | None:
    """The mean of each edge's real cells, where the edges are of one kind and so may be read as a plain graph's."""
    if links.typed or not links.cells:
        return None
    (relation,) = links.relations
    return topology.mean_per_edge(links.cells[relation.table][relation.rows])


def rows_by_kind(links: Links, topology: Topology) -> Iterator[tuple[Relation, np.ndarray, np.ndarray]]:
    """For each kind of edge: its relation, its rows' places there, and the edge that each of those became."""
    lists = _all_rows(links)
    counts = [rows.pairs.shape[1] for rows in lists]
    for rows, edges in zip(lists, np.split(_edge_of_row(topology), np.cumsum(counts)), strict=False):
        yield rows.relation, np.arange(len(rows.relation.rows))[rows.places], edges


def _chosen_places(links: Links, topology: Topology, chosen: np.ndarray) -> Iterator[tuple[Relation, np.ndarray]]:
    """The places in each relation of the rows that the edges flagged `chosen` were made of."""
    for relation, places, edges in rows_by_kind(links, topology):
        yield relation, places[chosen[edges]]


def rows_of_edges(links: Links, topology: Topology, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """The same by table."""
    rows: dict[str, np.ndarray] = {}
    for relation, places in _chosen_places(links, topology, chosen):
        rows[relation.table] = np.union1d(rows.get(relation.table, places[:0]), relation.rows[places])
    return rows


def links_without(links: Links, topology: Topology, chosen: np.ndarray) -> Links:
    kept = {id(relation): np.ones(len(relation.rows), bool) for relation in links.relations}
    for relation, places in _chosen_places(links, topology, chosen):
        kept[id(relation)][places] = False
    return replace(links, relations=[relation.only(kept[id(relation)]) for relation in links.relations])
