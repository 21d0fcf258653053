"""The one rule for time: an example sees a row only if the row was known strictly before the example's time.

The network, the trees, the label inputs and the server all get their rows from a `LinkIndex`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from margat._arrays import distinct_with_places
from margat._jit import jit
from margat._threads import in_threads
from margat.database.examples import Examples
from margat.database.rows import ALWAYS, NodeTable, Relation, Times
from margat.graph.sorting import first_from
from margat.graph.topology import Topology

FIRST_MOMENT = np.nextafter(ALWAYS, 0)  # before which only undated rows are known

Direction = Literal["forward", "back", "both"]  # forward is from a row to what it names, or from source to target
_DIRECTIONS: dict[tuple[int, ...], Direction] = {(0,): "forward", (1,): "back", (0, 1): "both"}


@dataclass(frozen=True)
class Step:
    """A link and the direction in which it is followed, by the names that any tables of the schema have."""

    link: str  # a link column, as `orders.customer`; or a table of edges
    direction: Direction
    merged: bool = False  # whether the rows that link the same two nodes count as one, as a plain graph's do

    def __str__(self) -> str:
        return f"{self.link} (back)" if self.direction == "back" else self.link


Way = tuple[Step, ...]  # from an example to some rows


@dataclass(frozen=True)
class Found:
    """Some keys' rows of one relation. Those of the n-th key lie from `pointer[n]` to `pointer[n + 1]`."""

    pointer: np.ndarray
    rows: np.ndarray  # places in the relation
    others: np.ndarray  # the node at each one's other end

    @cached_property
    def owners(self) -> np.ndarray:
        """The place of each row's key among those asked for."""
        return np.repeat(np.arange(len(self.pointer) - 1), np.diff(self.pointer))

    @cached_property
    def distinct_others(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes at the other ends, each once; and each row's place among them."""
        return distinct_with_places(self.others)

    def only(self, kept: np.ndarray) -> "Found":
        return Found(np.r_[0, np.cumsum(kept)][self.pointer], self.rows[kept], self.others[kept])


class Sample(NamedTuple):
    found: Found  # each key's latest row first
    places: np.ndarray  # in the index
    sizes: np.ndarray  # how many rows each stands for: itself, and those just before it in the index
    slots: np.ndarray  # each one's number among its key's


class SortedRows(NamedTuple):
    """An index as a kernel reads it. A key's rows begin at its `pointer`, and `visible_end` says where to stop."""

    pointer: np.ndarray
    others: np.ndarray
    known: np.ndarray  # empty without time, as is `at`
    at: np.ndarray
    outgoing: np.ndarray  # whether the key is the row's first end


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkIndex:
    """A relation's rows by the node at one end, which is their key, in the order in which they became known."""

    relation: Relation
    sides: tuple[int, ...]  # the end that is the key; both, if they are alike
    tables: list[NodeTable]
    node_times: Times | None = None
    timed: bool  # whether examples are asked as of a time. If not, they see every row.
    one_way: bool = False
    topology: Topology | None = None  # of a plain graph, whose adjacency already groups the rows

    @property
    def owner_type(self) -> int:
        return self.relation.types[self.sides[0]]

    @property
    def other_type(self) -> int:
        return self.relation.types[1 - self.sides[0]]

    @cached_property
    def keys(self) -> range:
        first = sum(len(table.ids) for table in self.tables[: self.owner_type])
        return range(first, first + len(self.tables[self.owner_type].ids))

    @property
    def name(self) -> str:
        """Such as "payments as sender_id". The role is left out where the tables already tell it."""
        if len(self.sides) == 1 and self.owner_type == self.other_type:
            return f"{self.relation.name} as {self.relation.roles[self.sides[0]]}"
        return self.relation.name

    @property
    def step(self) -> Step:
        return Step(self.relation.name, _DIRECTIONS[self.sides], merged=self.topology is not None)

    @property
    def other_table(self) -> str:
        return self.tables[self.other_type].name

    @property
    def is_link_column(self) -> bool:
        return self.relation.table == self.tables[self.relation.types[0]].name

    @property
    def is_to_one(self) -> bool:
        return self.is_link_column and self.sides == (0,)

    @property
    def is_history(self) -> bool:
        """Whether a key has the rows that came before some time."""
        return self.timed and not self.is_to_one

    @property
    def against_the_flow(self) -> bool:
        """Whether the nodes that it leads to may send nothing back. A link column always may."""
        return self.tables[self.other_type].asked or (self.one_way and self.sides == (0,) and not self.is_link_column)

    def times(self, found: Found) -> Times:
        """Of these rows: the later of each one's own, and that of the node at its other end."""
        own = None if self.relation.times is None else self.relation.times[found.rows]
        other_counts = self.timed or (own is None and self.tables[self.other_type].dating == "own")
        if self.node_times is None or not other_counts:
            return own or Times.always(len(found.rows))
        other = self.node_times[found.others]
        return other if own is None else Times(np.maximum(own.at, other.at), np.maximum(own.known, other.known))

    @cached_property
    def _sorted(self) -> tuple[Found, np.ndarray]:
        """Every key's rows and, if `timed`, when each became known."""
        found = Found(*_grouped(self.relation.ends, np.array(self.sides), self.keys.start, len(self.keys)))
        if not self.timed:
            return found, np.empty(0)
        known = self.times(found).known
        breaks_ties = self.other_type == 0 and not self.tables[0].asked  # so that the order of the rows changes nothing
        out_of_order = np.flatnonzero(known[1:] <= known[:-1] if breaks_ties else known[1:] < known[:-1]) + 1
        if np.isin(out_of_order, found.pointer, kind="table").all():  # only where a key begins, as in most logs
            return found, known
        columns = {"owner": found.owners, "known": known}
        if breaks_ties:
            columns["id"] = self.tables[0].ranks[found.others]
        order = pl.DataFrame(columns).select(pl.arg_sort_by(list(columns), maintain_order=True)).to_series().to_numpy()
        return Found(found.pointer, found.rows[order], found.others[order]), known[order]

    def for_kernels(self) -> "SortedRows":
        found, known = self._sorted
        times = self.relation.times
        at = times.at[found.rows] if self.timed and times is not None else np.empty(0)
        return SortedRows(found.pointer, found.others, known, at, found.others == self.relation.ends[1][found.rows])

    def _starts(self, keys: np.ndarray) -> np.ndarray:
        return self._sorted[0].pointer[keys - self.keys.start]

    def _between(self, starts: np.ndarray, stops: np.ndarray) -> Found:
        pointer, places = ranges(starts, stops)
        return Found(pointer, self._sorted[0].rows[places], self._sorted[0].others[places])

    def all_rows(self, keys: np.ndarray) -> Found:
        """Whatever their time. Of a dated database, an example may read only the first `count_before` of them."""
        if self.topology is None:
            return self._between(self._starts(keys), self._starts(keys + 1))
        if self.sides == (0,):
            starts, others, entries = self.topology.neighbours.transposed
        else:
            (starts, others), entries = self.topology.neighbours.arrays(), None
        pointer, places = ranges(starts[keys], starts[keys + 1])
        edges = self.topology.edge_ids[places if entries is None else entries[places]]
        return Found(pointer, edges, others[places]).only(edges >= 0)

    def count_all(self, keys: np.ndarray) -> np.ndarray:
        """How many rows each key has, whatever their time."""
        if self.topology is not None:
            return (self.topology.out_degree if self.sides == (0,) else self.topology.in_degree)[keys]
        return self._starts(keys + 1) - self._starts(keys)

    def count_before(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For each key and time, how many of the key's rows were known strictly earlier."""
        found, known = self._sorted
        return _counts_below(found.pointer, known, keys - self.keys.start, np.maximum(times, FIRST_MOMENT))

    def earlier(self, keys: np.ndarray, times: np.ndarray) -> Found:
        """The rows that `count_before` counts."""
        starts = self._starts(keys)
        return self._between(starts, starts + self.count_before(keys, times))

    def count_with(self, keys: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How many of each key's rows lead to that other node, whatever their time."""
        wanted = keys.astype(np.int64) << 32 | others
        if not len(wanted):
            return wanted
        return np.searchsorted(self._pairs, wanted, "right") - np.searchsorted(self._pairs, wanted)

    @cached_property
    def _pairs(self) -> np.ndarray:
        found = self._sorted[0]
        keys = found.owners + self.keys.start
        return np.sort((keys << 32) | found.others)  # each key and its other node, packed into one number

    def first_and_last(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`[2, keys]`: the times of the first and the last row that `count_before` counts, or NaN if it counts none."""
        assert self.relation.times is not None
        starts = self._starts(keys)
        counts = self.count_before(keys, times)
        result = np.full((2, len(keys)), np.nan)
        places = np.stack([starts, starts + counts - 1])[:, counts > 0]
        result[:, counts > 0] = self.relation.times.at[self._sorted[0].rows[places]]
        return result

    def latest_before(self, keys: np.ndarray, times: np.ndarray, count: int) -> Found:
        """The last `count` of those that have a date."""
        starts, stops = self._starts(keys), self.count_before(keys, times)
        undated = self.count_before(keys, np.full(len(keys), ALWAYS))
        return self._between(starts + np.maximum(undated, stops - count), starts + stops)

    def in_order_of_time(self, found: Found) -> Found:
        """Each key's rows, the latest last, if they have times at all."""
        if self.timed or (self.relation.times is None and self.node_times is None):
            return found
        order = np.lexsort((self.times(found).at, found.owners))
        return Found(found.pointer, found.rows[order], found.others[order])

    def ends_so_far(self, examples: Examples, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At `most` so many of the other table's nodes, the first known first; and how many each example may see."""
        first = sum(len(table.ids) for table in self.tables[: self.other_type])
        count = len(self.tables[self.other_type].ids)
        nodes = first + np.arange(0, count, 1 + count // most)
        if not self.timed or self.node_times is None or examples.time is None:
            return nodes, np.full(len(examples), len(nodes))
        nodes = nodes[np.argsort(self.node_times.known[nodes], kind="stable")]
        return nodes, np.searchsorted(self.node_times.known[nodes], examples.time)

    def some_rows(self, keys: np.ndarray, examples: Examples, count: int) -> Found:
        """For each key, some that its example may see: the last `count` of them, if they are in order of time."""
        if not self.timed or examples.time is None:
            return self.all_rows(keys)
        return self.latest_before(keys, examples.time, count)

    @property
    def _sees_its_own_moment(self) -> bool:
        """Whether a key also sees the rows that became known along with it."""
        owner, other = (self.tables[each].dating for each in (self.owner_type, self.other_type))
        if owner == "first use":
            return False
        if owner == "own" and self.owner_type != 0:  # it is no example, and passes what it sees to later ones only
            return True
        if other == "first use":  # a shared value is one of the row's own cells
            return self.relation.times is None
        # A row with no date of its own is a part of the row that it links to, as an order's items are.
        return other == "linked" and self.is_link_column and (self.sides == (1,) or self.owner_type != 0)

    def horizons(self, keys: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """The moments before which these nodes see rows, when asked at `times`, which by default are their own."""
        assert self.node_times is not None
        if self._sees_its_own_moment:
            return np.nextafter(self.node_times.known[keys], np.inf)
        return self.node_times.at[keys] if times is None else times

    def visible(self, keys: np.ndarray, times: np.ndarray | None = None) -> Found:
        """The rows that these nodes may see, up to their `horizons`."""
        if not self.timed or self.node_times is None:
            return self.all_rows(keys)
        return self.earlier(keys, self.horizons(keys, times))

    def sample_before(
        self, keys: np.ndarray, times: np.ndarray, recent: int, offsets: np.ndarray, burst: float = 0.0
    ) -> Sample:
        """Of the rows that `count_before` counts: the `recent` last, and an older one for each column of `offsets`.

        The older rows are cut into that many equal stretches, and an offset from 0 to 1 is a place in its stretch.
        The rows within one `burst` of time count as one, and the last stands for them.
        """
        found, known = self._sorted
        starts = self._starts(keys)
        places = np.full((len(keys), recent + offsets.shape[1]), -1)
        sizes = np.zeros(places.shape, np.int64)
        stops = starts + self.count_before(keys, times)
        in_threads(_sample, len(keys), known, starts, stops, recent, offsets, burst, places, sizes)
        taken = places >= 0
        pointer, places = np.r_[0, np.cumsum(taken.sum(1))], places[taken]
        return Sample(
            Found(pointer, found.rows[places], found.others[places]), places, sizes[taken], taken.nonzero()[1]
        )

    def running_totals(self, values: np.ndarray) -> np.ndarray:
        """`[2, rows]`, of a number for each node: its sum over a key's rows up to each, without that one and with it.

        It starts anew at each key, so that one key's huge number takes no digits from the next.
        """
        found = self._sorted[0]
        totals = np.empty((2, len(found.rows)))
        _add_up(found.pointer, np.nan_to_num(values[found.others].astype(np.float64)), totals)
        return totals

    def of_labels(self, known_at: np.ndarray) -> "LinkIndex":
        """The same rows, each as late as its label. `known_at` has a time for each row of the table to predict."""
        assert self.node_times is not None
        known = self.node_times.known.copy()
        known[: len(known_at)] = np.maximum(known[: len(known_at)], known_at)
        return replace(self, node_times=Times(self.node_times.at, known))


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each range begins in the result, and all their numbers in turn."""
    pointer = np.r_[0, np.cumsum(stops - starts)]
    return pointer, np.arange(pointer[-1]) + np.repeat(starts - pointer[:-1], stops - starts)


@jit
def visible_end(pointer: Any, known: Any, key: int, time: float) -> int:
    """The place after the last of the key's rows that was known strictly before `time`."""
    if not len(known):
        return pointer[key + 1]
    return first_from(known, pointer[key], pointer[key + 1], time)


@jit
def _counts_below(pointer: Any, values: Any, groups: Any, limits: Any) -> Any:
    counts = np.empty(len(groups), np.int64)
    for place, group in enumerate(groups):
        counts[place] = visible_end(pointer, values, group, limits[place]) - pointer[group]
    return counts


@jit
def _add_up(pointer: Any, values: Any, totals: Any) -> None:
    for key in range(len(pointer) - 1):
        total = 0.0
        for place in range(pointer[key], pointer[key + 1]):
            totals[0, place] = total
            total += values[place]
            totals[1, place] = total


@jit
def _grouped(ends: Any, sides: Any, first: int, count: int) -> Any:
    """The fields of `Found` for `count` nodes from `first`, which lie at these `sides` of the rows: a counting sort."""
    pointer = np.zeros(count + 1, np.int64)
    for side in sides:
        for owner in ends[side]:
            pointer[owner - first + 1] += 1
    for key in range(count):
        pointer[key + 1] += pointer[key]
    rows, others, cursor = np.empty(pointer[-1], np.int32), np.empty(pointer[-1], ends.dtype), pointer.copy()
    for side in sides:
        for row, owner in enumerate(ends[side]):
            place = cursor[owner - first]
            rows[place], others[place], cursor[owner - first] = row, ends[1 - side, row], place + 1
    return pointer, rows, others


@jit
def _sample(
    first: int,
    last: int,
    known: Any,
    starts: Any,
    stops: Any,
    recent: int,
    offsets: Any,
    burst: float,
    places: Any,
    sizes: Any,
) -> None:
    for key in range(first, last):
        start, stop = starts[key], stops[key]
        for slot in range(places.shape[1]):
            if stop == start:
                break
            row, stretch = stop - 1, 1
            if slot >= recent:
                stretch = -((start - stop) // (places.shape[1] - slot))
                row -= int(offsets[key, slot - recent] * stretch)
            begin, end = _burst_around(known, start, stop, row, burst)
            places[key, slot], sizes[key, slot] = end - 1, end - begin
            stop = _burst_around(known, start, stop, stop - stretch, burst)[0]


@jit
def _burst_around(known: Any, start: int, stop: int, row: int, burst: float) -> tuple[int, int]:
    if not burst or np.isinf(known[row]):
        return row, row + 1
    opening = np.floor(known[row] / burst) * burst  # the time at which the row's burst begins
    begin, end = first_from(known, start, stop, opening), first_from(known, start, stop, opening + burst)
    return min(row, begin), max(row + 1, end)
