"""Everything that was decided while reading. A run applies its own schema to new tables."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from margat.tables.columns.types import ColumnFormat, DecimalMark

# Why a column is no feature.
TELLS_THE_FUTURE = "it lies after its row's time, and so tells the future"
KNOWN_LATER = "it is known only later"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class LabelFormat(_Frozen):
    type: Literal["category", "labels", "number"]
    separator: str | None = None  # between the several labels of one cell
    decimal: DecimalMark | None = None
    missing: list[str] | None = None  # the spellings of "unlabelled", in lower case; None for the usual ones


class TableSchema(_Frozen):
    id: str | None = None
    label: list[str] = []
    split: str | None = None
    masks: list[str] = []  # columns such as `train_mask`
    graph_id: str | None = None
    links: dict[str, str] = {}  # each link column, and the table whose ids it holds; a source before its target
    keys: dict[str, list[str]] = {}  # the parts of the id and of each link that is several columns
    columns: dict[str, ColumnFormat] = {}  # all the others
    time: str | None = None  # a column, or `link.column`
    time_format: ColumnFormat | None = None
    whole_days: bool = False  # whether a time of midnight stands for a date with no time of day
    undated: bool = False  # the user's `time = false`
    known_at: dict[str, str] = {}  # by column: the column with the time at which it is known, or a duration
    known_ahead: list[str] = []
    late_of: str | None = None  # if it is no table of the user's, but another's cells as they become known: that one
    split_by: str | None = None
    edge_type: str | None = None  # a column whose values are kinds of edge
    edge_types: list[str] = []  # those that are told apart; any other value is one more kind
    directed: bool = False  # of two links to one table: whether it matters which is which
    query: str | None = None
    values: bool = False  # whether it is no table of the user's, but the distinct values of some link columns

    @property
    def features(self) -> dict[str, ColumnFormat]:
        return {name: form for name, form in self.columns.items() if form.type != "ignore"}


class Schema(_Frozen):
    tables: dict[str, TableSchema]  # the one to predict comes first
    label_format: LabelFormat | None = None
    timed: bool = False  # whether each row is predicted as of its time
    epoch_unit: str | None = None  # of the examples' times, if they are numbers that count from 1970
    label_delay: float | None = None  # in days, or in the unit of a time that is a number
    directed: bool = False  # whether messages flow from a link's first end to its second only
    drop_unknown_edges: bool = False
    decimal: DecimalMark | None = None  # the user's own choice, which overrules the columns'
    encoding: str | None = None
    missing_label: list[str] = []

    @property
    def main(self) -> str:
        """The name of the table to predict."""
        return next(iter(self.tables))

    @property
    def given_tables(self) -> list[str]:
        return [name for name, table in self.tables.items() if not table.values and not table.late_of]

    @property
    def is_split_by_time(self) -> bool:
        return self.timed or self.tables[self.main].split_by is not None

    @property
    def edge_tables(self) -> list[str]:
        """Those whose rows are edges. The rows of all others are nodes, and each of their links an edge.

        Under `timed`, a dated row must be a node to be seen from beyond its own two ends.
        """
        linked_to = {self.main, *(target for table in self.tables.values() for target in table.links.values())}
        return [
            name
            for name, table in self.tables.items()
            if len(table.links) == 2
            and name not in linked_to
            and not table.late_of
            and not (self.timed and table.time and set(table.links.values()) != {self.main})
        ]

    @property
    def node_tables(self) -> list[str]:
        edge_tables = self.edge_tables
        return [name for name in self.tables if name not in edge_tables]

    @property
    def is_pair(self) -> bool:
        """One table of nodes and one of edges, with one kind of edge and no time."""
        if list(self.tables) != ["nodes", "edges"]:
            return False
        nodes, edges = self.tables.values()
        linked = nodes.links or set(edges.links.values()) - {"nodes"} or edges.edge_type or edges.directed
        return not (linked or nodes.time or edges.time or nodes.keys)

    def describe(self) -> dict[str, dict]:
        """The roles and types of the columns, as `inspect` reports them."""
        main, edge_tables = self.tables[self.main], self.edge_tables
        ends = list(self.tables["edges"].links) if "edges" in edge_tables else []
        source, target = ends or (None, None)
        roles = {"id": main.id, "source": source, "target": target, "graph_id": main.graph_id}
        roles |= {"time": main.time} if self.timed else {}
        described: dict[str, dict] = {"columns": {}, "edge_columns": {}, "ignored": {}}
        for table_name, table in self.tables.items():
            for name, form in table.columns.items():
                shown = name if table is main else f"{name} ({table_name})"
                if form.type == "ignore":
                    described["ignored"][shown] = form.reason
                elif table_name in edge_tables:
                    described["edge_columns"][name if table_name == "edges" else shown] = form.type
                else:
                    described["columns"][shown] = form.type
        return {"roles": roles | {"label": main.label, "split": main.split or main.masks or None}, **described}
