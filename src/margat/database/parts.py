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


@dataclass(frozen=True)
class Part:
    """One or more copies of some nodes, with no link between copies. Nodes keep their order within a copy."""

    links: Links
    nodes: np.ndarray  # each one's number in the whole
    copies: np.ndarray  # and the copy that it is in

    def places(self, nodes: np.ndarray, copies: np.ndarray | int = 0) -> np.ndarray:
        """The part's numbers for these nodes of the whole."""
        if not self.copies.any():
            return np.searchsorted(self.nodes, nodes)
        keys = _keys(self.nodes, self.copies)
        order = np.argsort(keys)
        return order[np.searchsorted(keys, _keys(nodes, copies), sorter=order)]

    def has(self, nodes: np.ndarray) -> np.ndarray:
        """For a part that is one copy, and so in order."""
        return np.searchsorted(self.nodes, nodes, "right") > np.searchsorted(self.nodes, nodes)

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
        return whole.only(self.nodes).with_links(self.links)


def _keys(nodes: np.ndarray, copies: np.ndarray | int) -> np.ndarray:
    return (np.asarray(copies, np.int64) << 32) + nodes


def _rows_within(links: Links, seeds: np.ndarray, hops: int) -> list[np.ndarray]:
    """For each relation, the rows that touch a node within `hops` links of the seeds."""
    found: dict[int, list[np.ndarray]] = {id(relation): [np.empty(0, np.int64)] for relation in links.relations}
    seen = frontier = distinct(seeds)
    for hop in range(hops + 1):
        reached, types = [seen], links.node_type[frontier]
        for index in links.indexes:
            rows = index.all_rows(frontier[types == index.owner_type])
            found[id(index.relation)].append(rows.rows)
            reached.append(rows.others)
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


def surroundings(links: Links, seeds: np.ndarray, hops: int | None) -> Part:
    """The nodes within `hops` links of the seeds, with all their links and the nodes that those lead to.

    With `hops` of None it is the whole graph.
    """
    if hops is None:
        nodes = np.arange(links.starts[-1])
        return Part(replace(links, topology=None), nodes, np.zeros(len(nodes), np.int64))
    relations = [each.only(rows) for each, rows in zip(links.relations, _rows_within(links, seeds, hops), strict=True)]
    present = np.zeros(links.starts[-1] // 64 + 1, np.uint64)  # a bit for each node
    for some in (seeds.astype(np.int32), *(each.ends.ravel() for each in relations)):
        _set_bits(present, some)
    nodes, before = _set_places(present)
    bounds = np.searchsorted(nodes, links.starts)
    tables = [
        replace(table, ids=table.ids[nodes[first:last] - start])
        for table, start, first, last in zip(links.tables, links.starts, bounds, bounds[1:], strict=False)
    ]
    relations = [replace(each, ends=_renumbered(present, before, each.ends)) for each in relations]
    near = replace(links, tables=tables, relations=relations, times=links.times and links.times[nodes], topology=None)
    return Part(near, nodes, np.zeros(len(nodes), np.int64))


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
