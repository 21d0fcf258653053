"""A database's tables of nodes, the rows that link them, and an index for each way of following a link."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from margat.database.index import LinkIndex, Step
from margat.database.rows import NodeTable, Relation, Times
from margat.errors import MargatError
from margat.graph.topology import Topology

OTHER_LINKS = "This graph's links are not of the kinds that the model was trained on. Give it the same tables."


@dataclass(frozen=True)
class Links:
    """Nodes are numbered table by table, from the table to predict."""

    tables: list[NodeTable]
    relations: list[Relation]
    times: Times | None = None  # of each node
    timed: bool = False  # whether an example is asked as of its time
    one_way: bool = False  # whether messages flow from a link's first end to its second only
    values: dict[str, np.ndarray] = field(default_factory=dict)  # the encoded columns of the tables with two links
    cells: dict[str, np.ndarray] = field(default_factory=dict)  # their real cells, as `Database.cells` has the nodes'
    topology: Topology | None = None  # of a plain graph, whose edges are the one relation's rows

    @classmethod
    def of_plain_graph(
        cls, topology: Topology, table: str = "edges", attr: np.ndarray | None = None, cells: np.ndarray | None = None
    ) -> "Links":
        """Each distinct edge as one row of the `table`. It may stand for several lines of a file, and so has none."""
        rows = np.arange(topology.num_edges, dtype=np.int32)
        edges = Relation(
            name="edges",
            table=table,
            roles=("source", "target"),
            types=(0, 0),
            oriented=topology.directed,
            ends=topology.index,
            rows=rows,
            lines=np.broadcast_to(np.int32(-1), len(rows)),
        )
        nodes = NodeTable("nodes", pl.int_range(topology.num_nodes, eager=True))  # ids matter only with several tables
        return cls(
            [nodes],
            [edges],
            one_way=topology.directed,
            values={} if attr is None else {table: attr},
            cells={} if cells is None else {table: cells},
            topology=topology,
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each table's first node, and then the count of all."""
        return np.cumsum([0, *(len(table.ids) for table in self.tables)])

    @cached_property
    def node_type(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.tables), dtype=np.int16), np.diff(self.starts))

    @cached_property
    def is_shared_value(self) -> np.ndarray:
        return np.array([table.dating == "first use" for table in self.tables])[self.node_type]

    @property
    def directed(self) -> bool:
        """Whether a message may flow one way alone, as it does from an earlier row to a later one."""
        return self.timed or self.one_way

    @property
    def typed(self) -> bool:
        """False for one table of nodes and one kind of edge between them, with no order in time."""
        plain = len(self.tables) == len(self.relations) == 1 and not self.timed
        return not plain or (self.relations[0].oriented and not self.one_way)

    @cached_property
    def indexes(self) -> list[LinkIndex]:
        indexes = []
        for relation in self.relations:
            ends_differ = relation.oriented or relation.types[0] != relation.types[1]
            # An index from each end; or, where the ends are alike, one that takes either for its key.
            ways: list[tuple[int, ...]] = [(0,), (1,)] if ends_differ else [(0, 1)]
            for sides in ways:
                indexes.append(
                    LinkIndex(
                        relation=relation,
                        sides=sides,
                        tables=self.tables,
                        node_times=self.times,
                        timed=self.timed,
                        one_way=self.one_way,
                        topology=self.topology,
                    )
                )
        return indexes

    def indexes_from(self, node_type: int) -> list[LinkIndex]:
        return [index for index in self.indexes if index.owner_type == node_type]

    @cached_property
    def to_entity(self) -> LinkIndex | None:
        """Where an example stands for a row of another table, at some time: the link to that row."""
        return self.indexes_from(0)[0] if self.tables[0].asked else None

    def index(self, step: Step) -> LinkIndex:
        for index in self.indexes:
            is_named = index.relation.name == step.link or self.topology is not None  # a plain graph has only one
            if is_named and index.step.direction == step.direction:
                return index
        raise MargatError(OTHER_LINKS)

    @cached_property
    def _joined(self) -> dict[tuple[LinkIndex, LinkIndex], LinkIndex]:
        return {}

    def through(self, near: LinkIndex, far: LinkIndex) -> LinkIndex:
        """Of two link columns followed back: the rows of `far` by the keys of `near`. Each is as late as both."""
        if (near, far) not in self._joined:
            key_of = np.full(self.starts[-1], -1, np.int32)
            key_of[near.relation.ends[0]] = near.relation.ends[1]
            relation = far.relation.only(key_of[far.relation.ends[1]] >= 0)
            rows, between = relation.ends
            joined = replace(
                relation,
                types=(far.other_type, near.owner_type),
                ends=np.stack([rows, key_of[between]]),
                times=self.times and self.times[between],
            )
            self._joined[near, far] = replace(far, relation=joined)
        return self._joined[near, far]

    def with_values(self, values: dict[str, np.ndarray], cells: dict[str, np.ndarray]) -> "Links":
        links = replace(self, values=values, cells=cells)
        vars(links)["indexes"] = self.indexes  # which are costly to sort, and read no values
        return links

    def with_nodes(self, kept: np.ndarray) -> "Links":
        """The nodes that are flagged, and the rows that link two of them."""
        number = np.cumsum(kept, dtype=np.int32) - 1
        tables = [
            replace(table, ids=table.ids.filter(kept[start:stop]))
            for table, start, stop in zip(self.tables, self.starts, self.starts[1:], strict=False)
        ]
        relations = [each.only(kept[each.ends].all(0)) for each in self.relations]
        relations = [replace(each, ends=number[each.ends]) for each in relations]
        return replace(self, tables=tables, relations=relations, times=self.times and self.times[kept])
