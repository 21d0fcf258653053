"""The rows that link a graph's nodes, before repeats are merged: their tables, their times and their columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from margat._jit import jit
from margat.graph.topology import Topology

ALWAYS = -np.inf  # the time of what has none


@dataclass(frozen=True)
class NodeTable:
    name: str
    ids: pl.Series  # the rows' own, or else their numbers in the user's file
    # "own": it has a time column. "linked": a row is as late as the rows that it links to.
    # "first use": it is the values of some link columns, and a value is as early as the first row that has it.
    dating: Literal["own", "linked", "first use"] = "linked"


@dataclass(frozen=True)
class Relation:
    """One kind of link: the rows of a table with two links, or one link column of any other table."""

    name: str
    table: str
    roles: tuple[str, str]  # what each end is called
    types: tuple[int, int]  # each end's place among the node tables
    oriented: bool  # whether it matters which end is which
    ends: np.ndarray  # [2, rows] node numbers
    rows: np.ndarray  # each one's place in `table`
    lines: np.ndarray  # and its number in the user's file
    time: np.ndarray | None = None

    def only(self, kept: np.ndarray) -> "Relation":
        """`kept` flags the rows, or lists them."""
        time = None if self.time is None else self.time[kept]
        return replace(
            self,
            ends=np.stack([end[kept] for end in self.ends]),
            rows=self.rows[kept],
            lines=self.lines[kept],
            time=time,
        )

    def row_times(self) -> np.ndarray:
        return np.full(len(self.rows), ALWAYS) if self.time is None else self.time


@dataclass(frozen=True)
class Links:
    """Nodes are numbered table by table, from the table to predict."""

    tables: list[NodeTable]
    relations: list[Relation]
    time: np.ndarray | None = None  # of each node
    timed: bool = False  # whether a row is predicted as of its time
    label_delay: float | None = None
    one_way: bool = False  # whether messages flow from a link's first end to its second only
    values: dict[str, np.ndarray] = field(default_factory=dict)  # the encoded columns of the tables with two links
    topology: Topology | None = None  # whose edges are the one relation's rows, and which then serves as their index

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each table's first node, and then the count of all."""
        return np.cumsum([0, *(len(table.ids) for table in self.tables)])

    @cached_property
    def node_type(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.tables), dtype=np.int16), np.diff(self.starts))

    @property
    def typed(self) -> bool:
        """False for one table of nodes and one kind of edge between them, with no order in time."""
        plain = len(self.tables) == len(self.relations) == 1 and not self.timed
        return not plain or (self.relations[0].oriented and not self.one_way)

    def with_values(self, values: dict[str, np.ndarray]) -> "Links":
        links = replace(self, values=values)
        vars(links)["steps"] = self.steps  # which are costly to index, and read no values
        return links

    def can_send(self, sources: np.ndarray, targets: np.ndarray, row_times: np.ndarray) -> np.ndarray:
        """Flags the messages that carry nothing from their target's future, or, for a row to predict, its present."""
        if not self.timed or self.time is None:
            return np.ones(len(sources), bool)
        dating = np.array([table.dating for table in self.tables])
        undated, is_value = dating != "own", dating == "first use"
        # A dated row passes on what it hears only to later ones. So it may hear its present, unless it is predicted.
        hears_present = ~undated
        hears_present[0] = False
        source_types, target_types = self.node_type[sources], self.node_type[targets]
        sent, now = np.maximum(self.time[sources], row_times), self.time[targets]
        # What has no date of its own is part of the row that it belongs to.
        part_of_target = undated[source_types] & (row_times < now) & ~is_value[target_types]
        return (sent == ALWAYS) | (sent < now) | ((sent == now) & (hears_present[target_types] | part_of_target))

    def upto(self, horizon: float) -> tuple["Links", np.ndarray]:
        """The links as they stood at this time, and a flag for each node that is among them."""
        assert self.time is not None
        kept = self.time <= horizon
        number = np.cumsum(kept, dtype=np.int32) - 1
        tables = [
            replace(table, ids=table.ids.filter(kept[start:stop]))
            for table, start, stop in zip(self.tables, self.starts, self.starts[1:], strict=False)
        ]
        relations = [each.only(kept[each.ends].all(0) & (each.row_times() <= horizon)) for each in self.relations]
        relations = [replace(each, ends=number[each.ends]) for each in relations]
        return replace(self, tables=tables, relations=relations, time=self.time[kept]), kept

    @cached_property
    def steps(self) -> list["Step"]:
        """Each way of following each relation."""
        steps = []
        for relation in self.relations:
            if relation.oriented or relation.types[0] != relation.types[1]:
                steps += [Step(self, relation, (0,)), Step(self, relation, (1,))]
            else:
                steps.append(Step(self, relation, (0, 1)))
        return steps

    def steps_from(self, node_type: int) -> list["Step"]:
        return [step for step in self.steps if step.owner_type == node_type]


@dataclass(frozen=True)
class Found:
    """Some nodes' rows of one relation. Those of the n-th node lie from `pointer[n]` to `pointer[n + 1]`."""

    pointer: np.ndarray
    rows: np.ndarray  # places in the relation
    others: np.ndarray  # the node at each one's other end

    @cached_property
    def owners(self) -> np.ndarray:
        """The place of each row's node among those asked for."""
        return np.repeat(np.arange(len(self.pointer) - 1), np.diff(self.pointer))

    def only(self, kept: np.ndarray) -> "Found":
        return Found(np.r_[0, np.cumsum(kept)][self.pointer], self.rows[kept], self.others[kept])


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each range begins in the result, and all their numbers in turn."""
    pointer = np.r_[0, np.cumsum(stops - starts)]
    return pointer, np.arange(pointer[-1]) + np.repeat(starts - pointer[:-1], stops - starts)


@jit
def _grouped(ends: Any, sides: Any, first: int, count: int) -> Any:
    """The fields of `Found` for `count` nodes from `first`, which lie at these `sides` of the rows: a counting sort."""
    pointer = np.zeros(count + 1, np.int64)
    for side in sides:
        for owner in ends[side]:
            pointer[owner - first + 1] += 1
    pointer = np.cumsum(pointer)
    rows, others, cursor = np.empty(pointer[-1], np.int32), np.empty(pointer[-1], ends.dtype), pointer.copy()
    for side in sides:
        for row, owner in enumerate(ends[side]):
            place = cursor[owner - first]
            rows[place], others[place], cursor[owner - first] = row, ends[1 - side, row], place + 1
    return pointer, rows, others


@dataclass(frozen=True)
class Step:
    """From the nodes at one end of a relation to those at the other."""

    links: Links = field(repr=False)
    relation: Relation
    sides: tuple[int, ...]  # the end that it starts from; both, if they are alike

    @property
    def owner_type(self) -> int:
        return self.relation.types[self.sides[0]]

    @property
    def other_type(self) -> int:
        return self.relation.types[1 - self.sides[0]]

    @property
    def name(self) -> str:
        """Such as "payments as sender_id". The role is left out where the tables already tell it."""
        if len(self.sides) == 1 and self.owner_type == self.other_type:
            return f"{self.relation.name} as {self.relation.roles[self.sides[0]]}"
        return self.relation.name

    @property
    def against_the_flow(self) -> bool:
        """Whether the nodes that it leads to may send nothing back. A link column always may."""
        return (
            self.links.one_way and self.sides == (0,) and self.relation.table != self.links.tables[self.owner_type].name
        )

    def event_times(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """When these rows, and the nodes at their other ends, had come to be."""
        times = np.full(len(rows), ALWAYS) if self.relation.time is None else self.relation.time[rows]
        dated = self.links.timed or self.links.tables[self.other_type].dating == "own"
        if self.links.time is not None and dated and (self.links.timed or self.relation.time is None):
            times = np.maximum(times, self.links.time[others])
        return times

    @cached_property
    def _index(self) -> Found:
        """Every node's rows; under `timed`, from the earliest."""
        links, ends = self.links, self.relation.ends
        first, count = links.starts[self.owner_type], len(links.tables[self.owner_type].ids)
        index = Found(*_grouped(ends, np.array(self.sides), first, count))
        if not links.timed:
            return index
        keys = {"owner": index.owners, "time": self.event_times(index.rows, index.others)}
        if self.other_type == 0:  # ties fall the same way in any order of the rows
            keys["id"] = links.tables[0].ids.rank("ordinal").to_numpy()[index.others]
        order = pl.DataFrame(keys).select(pl.arg_sort_by(list(keys), maintain_order=True)).to_series().to_numpy()
        return Found(index.pointer, index.rows[order], index.others[order])

    def _of_edges(self, topology: Topology, nodes: np.ndarray) -> Found:
        adjacency = topology.adjacency.transposed if self.sides == (0,) else topology.adjacency
        starts, others = adjacency.arrays()
        pointer, places = ranges(starts[nodes], starts[nodes + 1])
        edges = topology.edge_ids[places if adjacency.order is None else adjacency.order.numpy()[places]]
        return Found(pointer, edges, others[places]).only(edges >= 0)

    def of(self, nodes: np.ndarray) -> Found:
        if self.links.topology is not None:
            return self._of_edges(self.links.topology, nodes)
        index, local = self._index, nodes - self.links.starts[self.owner_type]
        pointer, places = ranges(index.pointer[local], index.pointer[local + 1])
        return Found(pointer, index.rows[places], index.others[places])

    def visible_to(self, nodes: np.ndarray) -> Found:
        """Those of the nodes' rows that their time lets them see."""
        found = self.of(nodes)
        if not self.links.timed:
            return found
        return found.only(self.links.can_send(found.others, nodes[found.owners], self.relation.row_times()[found.rows]))

    def latest_before(self, nodes: np.ndarray, times: np.ndarray, count: int) -> Found:
        """For each node and time, its last `count` dated rows that are strictly earlier."""
        index, local = self._index, nodes - self.links.starts[self.owner_type]
        event_times = self.event_times(index.rows, index.others)
        moments = np.unique(np.r_[ALWAYS, event_times])
        keys = index.owners * (len(moments) + 1) + np.searchsorted(moments, event_times)
        base = local.astype(np.int64) * (len(moments) + 1)
        first_dated, stops = (
            np.searchsorted(keys, base + 1),
            np.searchsorted(keys, base + np.searchsorted(moments, times)),
        )
        pointer, places = ranges(np.minimum(stops, np.maximum(first_dated, stops - count)), stops)
        return Found(pointer, index.rows[places], index.others[places])
