"""Everything that was decided while reading. A run applies its own schema to new tables."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.tables.columns.calendars import UTC, Calendar
from margat.tables.columns.stamps import TICKS
from margat.tables.columns.types import ColumnFormat, DecimalMark, LabelFormat
from margat.tables.schemas.asking import Asked, LinkQuestion, Question
from margat.tables.schemas.options import words_in

# Why a column is no feature.
TELLS_THE_FUTURE = "it lies after its row's time, and so tells the future"
KNOWN_LATER = "it is known only later"
MAKES_THE_LABEL = "the label is worked out from it"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TableSchema(_Frozen):
    id: str | None = None
    label: list[str] = []  # columns, or one expression
    label_sources: list[str] = []  # the columns that such an expression names
    where: str | None = None  # SQL that chooses the rows to read
    formats: dict[str, ColumnFormat] = {}  # of the columns that either names
    split: str | None = None
    masks: list[str] = []  # columns such as `train_mask`
    graph_id: str | None = None
    links: dict[str, str] = {}  # each link column, and the table whose ids it holds; a source before its target
    refers_to: dict[str, str] = {}  # by link: the other table's column that it names, where that is not the id
    keys: dict[str, list[str]] = {}  # the parts of the id and of each link that is several columns
    columns: dict[str, ColumnFormat] = {}  # all the others
    time: str | None = None  # a column, or `link.column`
    time_format: ColumnFormat | None = None
    whole_days: bool = False  # whether a time of midnight stands for a date with no time of day
    undated: bool = False  # the user's `time = false`
    known_at: dict[str, str] = {}  # by column: the column with the time at which it is known, or a duration
    known_ahead: list[str] = []
    keep: list[str] = []  # the columns that are read even if they look like a copy of the label
    late_of: str | None = None  # if it is no table of the user's, but another's cells as they become known: that one
    split_by: str | None = None
    edge_list: bool = False  # whether each row is an edge among the rows to predict, and must name both its ends
    edge_type: str | None = None  # a column whose values are kinds of edge
    edge_types: list[str] = []  # those that are told apart; any other value is one more kind
    directed: bool = False  # of two links to one table: whether it matters which is which
    query: str | None = None
    grows: bool = False  # whether an id that links name and it lacks becomes a row with no columns
    asked: bool = False  # whether it is no table of the user's, but the examples of a question
    values: bool = False  # whether it is no table of the user's, but the distinct values of some link columns
    id_words: list[str] = []  # among such values: the words that elsewhere mean "missing" and here are ids, such as NA

    @property
    def is_given(self) -> bool:
        """Whether it is one of the user's tables."""
        return not (self.values or self.late_of or self.asked)

    @property
    def features(self) -> dict[str, ColumnFormat]:
        return {name: form for name, form in self.columns.items() if form.type != "ignore"}

    @property
    def named_columns(self) -> list[str]:
        """Those that have a role. A name may be a key of several columns, or `link.column`."""
        single = filter(None, (self.id, self.split, self.graph_id, self.time, self.split_by, self.edge_type))
        keys = [*self.links, *self.refers_to.values(), *(part for parts in self.keys.values() for part in parts)]
        late = [*self.known_at, *self.known_at.values(), *self.known_ahead]
        return [*single, *self.label, *words_in(self.where, *self.label), *self.masks, *keys, *late, *self.keep]


class Schema(_Frozen):
    tables: dict[str, TableSchema]  # the one to predict comes first
    question: Question | None = None  # that makes the table to predict
    links: LinkQuestion | None = None  # if those are what is predicted. The sources' table then comes first.
    label_format: LabelFormat | None = None
    timed: bool = False  # whether each row is predicted as of its time
    epoch_unit: str | None = None  # of the examples' times, if they are numbers that count from 1970
    calendar: Calendar | None = Calendar()  # that days follow; None if no time had a zone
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
    def zone(self) -> str:
        return UTC if self.calendar is None else self.calendar.zone

    @property
    def given_tables(self) -> list[str]:
        return [name for name, table in self.tables.items() if table.is_given]

    @property
    def asking(self) -> Asked | None:
        """What is predicted, unless that is a column."""
        return self.question or self.links

    def asked_formats(self, table: str) -> dict[str, ColumnFormat]:
        """Of the columns of one table that the SQL of its `asking` names."""
        named = () if self.asking is None else self.asking.formats.items()
        return {key.removeprefix(f"{table}."): form for key, form in named if key.startswith(f"{table}.")}

    def earlier(self, times: np.ndarray, length: float) -> np.ndarray:
        """The start of a window of this length that ends at each time."""
        return times - length if self.asking is None else self.asking.earlier(times, length)

    @property
    def ticks_per_day(self) -> float | None:
        """On the clock that examples are asked by, if they are, and if it is of dates or time stamps."""
        form = self.tables[self.main].time_format
        if not self.timed or form is None or (form.type != "date" and self.epoch_unit is None):
            return None
        return TICKS[self.epoch_unit or "days"]

    @property
    def hides_later_rows(self) -> list[str]:
        """The tables of which an example sees only the earlier rows."""
        return [name for name, table in self.tables.items() if self.timed and table.time]

    @property
    def unchanging_tables(self) -> list[str]:
        """Beside dated examples: the tables with no time, and those that describe what other rows link to."""
        linked_to = {target for table in self.tables.values() if not table.late_of for target in table.links.values()}
        others = list(self.tables.items())[1:]
        return [name for name, table in others if self.timed and (table.time is None or name in linked_to)]

    @property
    def is_one_kind_of_node(self) -> bool:
        return len(self.node_tables) == 1 and not self.timed

    @property
    def is_split_by_time(self) -> bool:
        return self.timed or self.tables[self.main].split_by is not None

    @property
    def edge_tables(self) -> list[str]:
        """Those whose rows are edges. The rows of all others are nodes, and each of their links an edge.

        Under `timed`, a dated row must be a node to be seen from beyond its own two ends. A question's
        windows read only nodes.
        """
        if self.links is not None:
            return [self.links.table]
        if self.tables[self.main].asked:
            return []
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
        if self.links is not None:
            return list(dict.fromkeys(self.links.tables))
        edge_tables = self.edge_tables
        return [name for name in self.tables if name not in edge_tables]

    @property
    def edge_lists(self) -> list[str]:
        return [name for name, table in self.tables.items() if table.edge_list]

    @property
    def named_columns(self) -> list[str]:
        """Those, in any table, that something other than a feature reads."""
        names = [name for table in self.tables.values() for name in table.named_columns]
        return names + list(self.asking.formats if self.asking else ())

    def describe(self) -> dict[str, dict]:
        """The roles and types of the columns, as `inspect` reports them."""
        main, edge_tables = self.tables[self.main], self.edge_tables
        ends = list(self.tables["edges"].links) if "edges" in edge_tables else []
        if self.links is not None:
            ends = [".".join(path) for path in self.links.paths]
        source, target = ends or (None, None)
        roles: dict[str, object] = {"id": main.id, "source": source, "target": target, "graph_id": main.graph_id}
        roles |= {"time": main.time} if self.timed else {}
        described: dict[str, dict] = {"columns": {}, "edge_columns": {}, "ignored": {}}
        for table_name, table in self.tables.items():
            for name, form in () if table.asked else table.columns.items():
                shown = name if table is main else f"{name} ({table_name})"
                if form.type == "ignore":
                    described["ignored"][shown] = form.reason
                elif table_name in edge_tables:
                    described["edge_columns"][name if table_name == "edges" else shown] = form.type
                else:
                    described["columns"][shown] = form.type
        roles |= {"label": main.label, "split": main.split or main.masks or None}
        return {"roles": dict.fromkeys(roles) if main.asked else roles, **described}
