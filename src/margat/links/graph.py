"""The links that are to be predicted: each distinct one once and, with time, every event of it."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from margat.database import Database, Examples
from margat.database.ids import node_names
from margat.database.index import LinkIndex, SortedRows
from margat.database.rows import ALWAYS, NodeTable, Relation, Times
from margat.errors import MargatError
from margat.tables.schemas.asking import LinkQuestion
from margat.targets.choice import target_of
from margat.targets.target import NOT_FOR_LINKS


class Views(NamedTuple):
    """Nodes, each as it looks at some time, and without its links to one other node."""

    nodes: np.ndarray
    times: np.ndarray  # infinite without time
    hidden: np.ndarray  # or -1

    @classmethod
    def of(cls, nodes: np.ndarray, time: np.ndarray | float | None, hidden: np.ndarray | None = None) -> "Views":
        times = np.zeros(len(nodes)) + (np.inf if time is None else time)
        return cls(nodes.astype(np.int64), times, np.full(len(nodes), -1) if hidden is None else hidden)

    def take(self, places: np.ndarray | slice) -> "Views":
        return Views(*(each[places] for each in self))

    def distinct(self) -> tuple["Views", np.ndarray]:
        """In order of time; and each one's place among them."""
        keys = pl.DataFrame([self.times, self.nodes, self.hidden]).select(pl.struct(pl.all()).rank("dense"))
        places = keys.to_series().to_numpy().astype(np.int64) - 1
        some = np.zeros(places.max(initial=-1) + 1, np.int64)
        some[places] = np.arange(len(places))
        return self.take(some), places


def mixed(numbers: np.ndarray) -> np.ndarray:
    """A hash of each unsigned number: the last steps of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))


def _node_hashes(database: Database) -> np.ndarray:
    """From the ids, so that no draw depends on the order of rows."""
    names = node_names(database, np.arange(database.topology.num_nodes)).cast(pl.String)
    sums = np.array([zlib.crc32(name.encode()) for name in names.to_list()], np.uint64)
    return mixed(sums + (database.links.node_type.astype(np.uint64) + np.uint64(1) << np.uint64(32)))


def _first_of_each(relation: Relation, hashes: np.ndarray, *keys: np.ndarray) -> Relation:
    """The first row to be known of each pair and of each value of `keys`, in the order of the pairs' hashes."""
    ends = relation.ends if relation.oriented else np.sort(relation.ends, 0)
    columns = {"hash": mixed(hashes[ends[0]] + hashes[ends[1]]), "source": ends[0], "target": ends[1]}
    columns |= {f"key {place}": key for place, key in enumerate(keys)}
    frame = pl.DataFrame(columns).with_row_index("row")
    if relation.times is not None:
        frame = frame[np.lexsort((relation.times.at, relation.times.known))]
    return relation.only(frame.unique(list(columns), keep="first").sort(list(columns))["row"].to_numpy())


def _asked_of(database: Database) -> LinkQuestion:
    """Of a graph that was not read for its links, that is which of them are missing."""
    if database.schema is not None and database.schema.links is not None:
        return database.schema.links
    rows = database.links.relations[0]
    first, second = (database.links.tables[each].name for each in rows.types)
    paths = [rows.roles[0]], [rows.roles[1]]
    return LinkQuestion(table=rows.table, tables=(first, second), paths=paths, directed=rows.oriented)


@dataclass(frozen=True, eq=False)
class LinkGraph:
    database: Database
    asked: LinkQuestion
    hashes: np.ndarray  # of each node
    links: Relation  # with time, each is as early as its first row
    events: Relation | None  # None without time. A pair's rows of one burst are one event.
    loops: bool  # whether a node may be its own target
    bare_values: bool = True  # without time: whether a column's value is a node even if none of the `links` has it

    @classmethod
    def of(cls, database: Database, *, loops: bool) -> "LinkGraph":
        target_of(database.schema).check_can("links")
        if len(database.links.relations) != 1 or database.graph_id is not None:
            raise MargatError(NOT_FOR_LINKS)
        rows, hashes = database.links.relations[0], _node_hashes(database)
        rows, asked = rows if loops else rows.only(rows.ends[0] != rows.ends[1]), _asked_of(database)
        if not asked.clock or rows.times is None or database.links.times is None:
            return cls(database, asked, hashes, _first_of_each(replace(rows, times=None), hashes), None, loops)
        known = np.maximum(rows.times.known, database.links.times.known[rows.ends].max(0))
        bursts = np.floor(rows.times.at / asked.burst) if asked.burst else rows.times.at
        rows = replace(rows, times=Times(rows.times.at, known))
        return cls(database, asked, hashes, _first_of_each(rows, hashes), _first_of_each(rows, hashes, bursts), loops)

    @property
    def dated(self) -> bool:
        return self.events is not None

    @property
    def size(self) -> int:
        return len(self.hashes)

    @property
    def sources(self) -> range:
        return range(self.database.num_nodes)

    @property
    def targets(self) -> range:
        return range(self.database.links.starts[-2], self.size)

    @property
    def has_two_tables(self) -> bool:
        return self.sources != self.targets

    @property
    def as_of(self) -> float | None:
        """The time that the tables were read as of, if the user named one."""
        tables = self.database.tables
        return None if tables is None or tables.link_rows is None else tables.link_rows.as_of

    @cached_property
    def now(self) -> float | None:
        """When links are predicted, unless the user says: just after the last row."""
        if self.events is None or self.events.times is None or self.as_of is not None:
            return self.as_of
        return float(np.nextafter(self.events.times.known.max(initial=self.asked.start), np.inf))

    def only(self, kept: np.ndarray) -> "LinkGraph":
        """Without time, and with the `links` that are flagged."""
        return replace(self, links=replace(self.links, times=None).only(kept), events=None)

    def before(self, time: float) -> "LinkGraph":
        assert self.events is not None and self.events.times is not None and self.links.times is not None
        links, events = self.links.only(self.links.times.known < time), self.events.only(self.events.times.known < time)
        return replace(self, links=links, events=events)

    def _index(self, relation: Relation, *sides: int) -> LinkIndex:
        nodes = NodeTable("nodes", pl.int_range(self.size, eager=True))
        ends = relation.ends if relation.oriented else np.sort(relation.ends, 0)
        relation = replace(relation, types=(0, 0), ends=ends)
        return LinkIndex(relation=relation, sides=sides, tables=[nodes], timed=self.dated)

    @cached_property
    def is_loop(self) -> np.ndarray:
        """Flags the `links` of a node to itself."""
        return self.links.ends[0] == self.links.ends[1]

    @cached_property
    def index(self) -> LinkIndex:
        """Each node's links to others, whichever way they go. A loop leads nowhere, and so is on no path."""
        return self._index(self.links.only(~self.is_loop) if self.loops else self.links, 0, 1)

    @cached_property
    def event_index(self) -> LinkIndex:
        return self.index if self.events is None else self._index(self.events, 0, 1)

    @cached_property
    def indexes_by_way(self) -> list[LinkIndex]:
        """The events that leave each node, and those that reach it, where the two can differ."""
        if self.has_two_tables or not self.links.oriented:
            return [self.event_index]
        return [self._index(self.events or self.links, side) for side in (0, 1)]

    @cached_property
    def arrays(self) -> tuple[SortedRows, SortedRows]:
        """Of the links and of the events."""
        links = self.index.for_kernels()
        return links, self.event_index.for_kernels() if self.dated else links

    @cached_property
    def known_from(self) -> np.ndarray:
        """For each node. A column's value is known with the first link that has it."""
        links, first_links = self.database.links, np.full(self.size, np.inf)
        if self.links.times is None or links.times is None:
            first_links[self.links.ends] = ALWAYS
            return np.where(links.is_shared_value & (not self.bare_values), first_links, ALWAYS)
        np.minimum.at(first_links, self.links.ends.ravel(), np.tile(self.links.times.known, 2))
        return np.where(links.is_shared_value, first_links, links.times.known)

    def existing(self, nodes: range, time: float | None) -> np.ndarray:
        return nodes.start + np.flatnonzero(
            self.known_from[nodes.start : nodes.stop] < (np.inf if time is None else time)
        )

    def looped_before(self, views: Views) -> np.ndarray:
        """Whether each is already known to link to itself."""
        first_loops, times = np.full(self.size, np.inf), self.links.times
        first_loops[self.links.ends[0, self.is_loop]] = ALWAYS if times is None else times.known[self.is_loop]
        return first_loops[views.nodes] < views.times

    def may_link(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A target of -1 is none."""
        return (targets >= 0) & ((sources != targets) | self.loops)

    def keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first.astype(np.int64) * self.size + second

    @cached_property
    def _sorted_keys(self) -> np.ndarray:
        return np.r_[np.sort(self.keys(*np.sort(self.links.ends, 0))), np.iinfo(np.int64).max]

    def are_linked(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """In either direction, at any time."""
        keys = self.keys(np.minimum(sources, targets), np.maximum(sources, targets))
        return self._sorted_keys[np.searchsorted(self._sorted_keys, keys)] == keys

    def places_of(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each pair's among the `links`, or -1."""
        ours, theirs = (
            ends if self.links.oriented else np.sort(ends, 0)
            for ends in (self.links.ends, np.stack([sources, targets]))
        )
        places = pl.Series(self.keys(*theirs)).replace_strict(self.keys(*ours), np.arange(ours.shape[1]), default=-1)
        return places.to_numpy().astype(np.int64)

    def views(self, pairs: Examples) -> tuple[Views, Views]:
        """Of their sources and of their targets.

        With time, a pair's own link is not yet known. Without, it is hidden.
        """
        sources, targets = pairs.ends
        hides = np.zeros(len(pairs), bool) if self.dated else self.are_linked(sources, targets)
        return (
            Views.of(sources, pairs.time, np.where(hides, targets, -1)),
            Views.of(targets, pairs.time, np.where(hides, sources, -1)),
        )

    def names(self, nodes: np.ndarray) -> pl.Series:
        return node_names(self.database, nodes)
