"""The part of a graph that lies near some nodes. It costs time for that part alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import distinct
from margat._jit import jit
from margat.database.database import Database
from margat.database.links import Links
from margat.database.rows import Relation, Times

_ONE = np.uint64(1)
_MOST_COPIED, _MOST_SEARCHED = 1 << 19, 1 << 22  # rows, in all the copies of one part. Each is about 50 MB.


class TooLargeError(Exception):
    """Several copies would take too much memory. One alone never does."""


@dataclass(frozen=True)
class Part:
    """One or more copies of some nodes, with no link between copies. Nodes keep their order within a copy."""

    links: Links
    nodes: np.ndarray  # each one's number in the whole
    copies: np.ndarray  # and the copy that it is in
    left_out: np.ndarray | None = None  # of a `trimmed` one: how many of each node's neighbours it lacks

    def places(self, nodes: np.ndarray, copies: np.ndarray | int = 0) -> np.ndarray:
        """The part's numbers for these nodes of the whole."""
        if not self.copies.any():
            return np.searchsorted(self.nodes, nodes)
        keys = _keys(self.nodes, self.copies)
        order = np.argsort(keys, kind="stable")
        return order[np.searchsorted(keys, _keys(nodes, copies), sorter=order)]

    @property
    def size(self) -> int:
        return len(self.nodes) + sum(len(relation.rows) for relation in self.links.relations)

    def without(self, pairs: np.ndarray) -> "Part":
        """With no row that links these `[2, pairs]` of its nodes, either way round. A first node of -1 means any."""
        cut, alone = _keys(*np.sort(pairs, 0)), pairs[1, pairs[0] < 0]

        def kept(relation: Relation) -> np.ndarray:
            return ~np.isin(_keys(*np.sort(relation.ends, 0)), cut) & ~np.isin(relation.ends, alone).any(0)

        return replace(
            self, links=replace(self.links, relations=[each.only(kept(each)) for each in self.links.relations])
        )

    def database(self, whole: Database) -> Database:
        """With the features of `whole`."""
        return self.with_degrees(whole.only(self.nodes).with_links(self.links))

    def with_degrees(self, database: Database) -> Database:
        """Its own database, or that with new nodes after its own, with the degrees that the whole has."""
        if self.left_out is None:
            return database
        left_out = np.pad(self.left_out, (0, database.num_nodes - len(self.nodes)))
        return replace(database, edges=database.edges.with_topology(replace(database.topology, left_out=left_out)))


def _keys(numbers: np.ndarray, copies: np.ndarray | int, bits: int = 32) -> np.ndarray:
    """A node or a row and its copy as one number. In order of these, the tables still follow one another."""
    return np.left_shift(numbers, bits, dtype=np.int64) | copies


def _split(keys: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    return keys >> bits, keys & ((1 << bits) - 1)


def _bits_for(copies: np.ndarray | int) -> int:
    return int(np.max(copies, initial=0)).bit_length()


def _rows_within(links: Links, seeds: np.ndarray, bits: int, hops: int) -> list[np.ndarray]:
    """For each relation, the rows that touch a node within `hops` links of the seeds. All are `_keys`."""
    found: dict[int, list[np.ndarray]] = {id(relation): [np.empty(0, np.int64)] for relation in links.relations}
    seen = frontier = distinct(seeds)
    size = 0
    for hop in range(hops + 1):
        reached, types = [seen], links.node_type[frontier >> bits]
        for index in links.indexes:
            nodes, copies = _split(frontier[types == index.owner_type], bits)
            if not len(nodes):
                continue
            if bits and (size := size + index.count_all(nodes).sum()) > _MOST_COPIED:
                raise TooLargeError
            rows = index.all_rows(nodes)
            copies = np.repeat(copies, np.diff(rows.pointer))
            found[id(index.relation)].append(_keys(rows.rows, copies, bits))
            if hop < hops:
                reached.append(_keys(rows.others, copies, bits))
        if hop < hops:
            frontier = np.setdiff1d(distinct(np.concatenate(reached)), seen, assume_unique=True)
            seen = np.concatenate([seen, frontier])
    return [distinct(np.concatenate(each)) for each in found.values()]


@jit
def _set_bits(words: Any, places: Any) -> None:
    for place in places:
        words[place >> 6] |= _ONE << np.uint64(place & 63)


@jit
def _bit_count(word: Any) -> int:
    count = 0
    while word:  # which LLVM turns into one instruction
        word &= word - _ONE
        count += 1
    return count


@jit
def _set_places(words: Any) -> Any:
    """The places of the set bits, and how many of them come before each word."""
    before = np.zeros(len(words) + 1, np.int32)
    for number in range(len(words)):
        before[number + 1] = before[number] + _bit_count(words[number])
    places = np.empty(before[-1], np.int64)
    for number in range(len(words)):
        word = words[number]
        for slot in range(before[number], before[number + 1]):
            places[slot] = 64 * number + _bit_count(~word & (word - _ONE))
            word &= word - _ONE
    return places, before


@jit
def _renumbered(words: Any, before: Any, ends: Any) -> Any:
    """Each end's number among the set bits. A binary search would be most of a request's time at a hub."""
    renumbered = np.empty(ends.shape, np.int32)
    for side in range(2):
        for row in range(ends.shape[1]):
            node = ends[side, row]
            lower_bits = (_ONE << np.uint64(node & 63)) - _ONE
            renumbered[side, row] = before[node >> 6] + _bit_count(words[node >> 6] & lower_bits)
    return renumbered


@jit
def _edges_among(present: Any, keys: Any, bits: int, pointer: Any, sources: Any, edge_ids: Any, found: Any) -> int:
    """Writes those that join two of the `keys`, which are the bits that are set, and counts them."""
    count = 0
    for key in keys:
        node, copy = key >> bits, key & ((1 << bits) - 1)
        for entry in range(pointer[node], pointer[node + 1]):
            if sources[entry] >= node:  # each edge is found from its later end
                break
            other = np.int64(sources[entry]) << bits | copy
            if present[other >> 6] >> np.uint64(other & 63) & _ONE:
                found[count] = np.int64(edge_ids[entry]) << bits | copy
                count += 1
    return count


def _flagged(links: Links, bits: int, keys: list[np.ndarray]) -> np.ndarray:
    """A bit for each node in each copy, which is set for these."""
    words = np.zeros((links.starts[-1] << bits) // 64 + 1, np.uint64)
    for some in keys:
        _set_bits(words, some.ravel())
    return words


def _part(links: Links, seeds: np.ndarray, rows: list[np.ndarray], bits: int) -> Part:
    """The seeds, each relation's `rows`, and the ends of those. All are `_keys`."""
    relations, ends = [], []
    for relation, keys in zip(links.relations, rows, strict=True):
        places, copies = _split(keys, bits)
        relations.append(relation.only(places))
        ends.append(_keys(relations[-1].ends, copies, bits))
    present = _flagged(links, bits, [seeds, *ends])
    keys, before = _set_places(present)
    nodes, copies = _split(keys, bits)
    bounds = np.searchsorted(nodes, links.starts)
    tables = [
        replace(table, ids=table.ids[nodes[first:last] - start])
        for table, start, first, last in zip(links.tables, links.starts, bounds, bounds[1:], strict=False)
    ]
    relations = [
        replace(each, ends=_renumbered(present, before, own)) for each, own in zip(relations, ends, strict=True)
    ]
    near = replace(links, tables=tables, relations=relations, times=links.times and links.times[nodes], topology=None)
    return Part(near, nodes, copies)


def surroundings(links: Links, seeds: np.ndarray, hops: int | None, copies: np.ndarray | int = 0) -> Part:
    """The nodes within `hops` links of the seeds, with all their links and the nodes that those lead to.

    `copies` has the copy that each seed is in. With `hops` of None it is the whole graph, once.
    """
    bits = _bits_for(copies)
    if hops is None:
        if bits:
            raise TooLargeError
        nodes = np.arange(links.starts[-1])
        return Part(replace(links, topology=None), nodes, np.zeros(len(nodes), np.int64))
    keys = _keys(seeds, copies, bits)
    return _part(links, keys, _rows_within(links, keys, bits, hops), bits)


def trimmed(links: Links, seeds: np.ndarray, hops: int, copies: np.ndarray | int, crowded: int) -> Part:
    """The `surroundings` in a plain undirected graph, without most of the links that lead on from the farthest nodes.

    Those are nearly all of the links, and a network only counts them. They stay for a node that has `crowded`
    neighbours or more, if it lies next to another such node that is nearer.
    """
    topology, bits = links.topology, _bits_for(copies)
    assert topology is not None and not topology.directed and hops > 0
    keys = _keys(seeds, copies, bits)
    edges, their_copies = _split(_rows_within(links, keys, bits, hops - 1)[0], bits)
    ends = topology.index.take(edges, 1)
    is_crowded, ends = (topology.in_degree[ends] >= crowded).all(0), _keys(ends, their_copies, bits)
    (of_crowded,) = _rows_within(links, ends[:, is_crowded].ravel(), bits, 0)

    present = _flagged(links, bits, [keys, ends])
    keys = _set_places(present)[0]
    most = topology.in_degree[keys >> bits].sum()
    if bits and most > _MOST_SEARCHED:
        raise TooLargeError
    found = np.empty(most, np.int64)
    count = _edges_among(present, keys, bits, *topology.neighbours.arrays(), topology.edge_ids, found)
    part = _part(links, keys, [distinct(np.concatenate([found[:count], of_crowded]))], bits)
    kept = np.bincount(part.links.relations[0].ends.ravel(), minlength=len(part.nodes))
    return replace(part, left_out=topology.in_degree[part.nodes] - kept)


def dealt_out(links: Links, node_owners: np.ndarray, row_owners: list[np.ndarray]) -> Part:
    """A copy for each owner, with its nodes, its rows of each relation, and the ends of those. -1 is no owner."""
    bits = _bits_for(np.concatenate([node_owners, *row_owners]))
    nodes, *rows = (_keys(np.flatnonzero(each >= 0), each[each >= 0], bits) for each in (node_owners, *row_owners))
    return _part(links, nodes, rows, bits)


def renumbering(parts: list[Links]) -> list[np.ndarray]:
    """Each one's nodes, numbered table by table, and within a table in the order of the `parts`."""
    order = np.argsort(np.concatenate([each.node_type for each in parts]), kind="stable")
    return np.split(
        np.argsort(order, kind="stable").astype(np.int32), np.cumsum([each.starts[-1] for each in parts])[:-1]
    )


def stacked_relation(relations: list[Relation], numbers: list[np.ndarray]) -> Relation:
    """The rows of all, with each one's nodes under its own new `numbers`."""
    times = [each.times for each in relations if each.times is not None]
    return replace(
        relations[0],
        ends=np.concatenate([number[each.ends] for each, number in zip(relations, numbers, strict=True)], 1),
        rows=np.concatenate([each.rows for each in relations]),
        lines=np.concatenate([each.lines for each in relations]),
        times=Times.joined(times) if times else None,
    )


def joined(parts: list[Part]) -> Part:
    """Parts of one graph side by side, each as a copy of its own."""
    all_links = [part.links for part in parts]
    numbers, first = renumbering(all_links), all_links[0]
    order = np.argsort(np.concatenate(numbers))
    tables = [
        replace(versions[0], ids=pl.concat([table.ids for table in versions]))
        for versions in zip(*(each.tables for each in all_links), strict=True)
    ]
    versions = zip(*(each.relations for each in all_links), strict=True)
    relations = [stacked_relation(list(each), numbers) for each in versions]
    times = first.times and Times.joined([each.times for each in all_links if each.times])[order]
    copies = np.repeat(np.arange(len(parts)), [len(part.nodes) for part in parts])
    nodes = np.concatenate([part.nodes for part in parts])
    return Part(replace(first, tables=tables, relations=relations, times=times), nodes[order], copies[order])
