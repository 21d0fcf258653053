"""Tables while they are being loaded. Each step reads the roles, and fills in more of the rest."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.tables.columns.calendars import UTC, Calendar
from margat.tables.columns.parsing import Parser
from margat.tables.names import find
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.roles import expand
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table


class TypeChoice(NamedTuple):
    tables: list[str]  # that it applies to
    options: Options  # its `types` and `ignore`
    among: list[Table]  # whose columns it may name


@dataclass
class Draft:
    given: GivenTables
    options: Options
    notes: list[str]
    # By table, from the one to predict. Columns get their names as the tables spell them.
    roles: dict[str, TableSchema]
    tables: dict[str, Table]
    types: dict[str, dict[str, str]]  # that the user chose
    stamps_are_dates: bool = False  # whether a column of Unix time stamps counts as one of dates
    whole: dict[str, Table] = field(default_factory=dict)  # the user's tables, which no later step changes
    ids: dict[str, pl.Series] = field(default_factory=dict)
    links: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)
    holds_dates: dict[tuple[str, str], bool] = field(default_factory=dict)  # by table and column
    clock: Moments | None = None  # the times that all others are converted to: those of the first table to be dated
    calendar: Calendar | None = None  # that days follow, once a time has shown a zone
    earlier_calendar: Calendar | None = None  # that of the schema, which new rows continue
    reasons: dict[tuple[str, str], str] = field(default_factory=dict)  # by table and column: why it is no feature
    labels: Table | None = None  # from `--labels`
    every_row: Table | None = None  # the columns that have roles, where `tables` holds only a sample of the nodes
    graph_keys: pl.Series | None = None  # the ids with their graphs', if each graph numbers its own nodes

    @property
    def main(self) -> str:
        return next(iter(self.roles))

    @property
    def zone(self) -> str:
        return UTC if self.calendar is None else self.calendar.zone

    def all_rows(self, table: str) -> Table:
        """With at least the columns that have roles."""
        return self.every_row if self.every_row is not None and table == self.main else self.tables[table]

    def update(self, table: str, **roles: Any) -> None:
        self.roles[table] = self.roles[table].model_copy(update=roles)

    def column(self, table: str, name: str, role: str) -> str:
        return self.tables[table].column(name, f"the {role} of {table}")

    def parser(self, table: str) -> Parser:
        return Parser(self.tables[table], self.options.decimal)

    def free_columns(self, table: str) -> list[str]:
        """Those that are no id, link, label or split, and that the user has not left out."""
        roles = self.roles[table]
        taken = {roles.id, roles.split, roles.edge_type, *roles.label, *roles.masks, *roles.links}
        return [
            name for name in self.tables[table].columns if name not in taken and self.types[table].get(name) != "ignore"
        ]

    def row_times(self, field: str) -> dict[str, np.ndarray]:
        """The `at` or `known` of every table's rows. One with no time is as late as the rows that it links to."""
        times = {name: np.broadcast_to(-np.inf, table.frame.height) for name, table in self.tables.items()}
        for name, moments in self.moments.items():
            own = getattr(moments, field)
            times[name] = np.fmax(own, -np.inf) if np.isnan(own).any() else own
        undated = [name for name in self.links if name not in self.moments]
        for _ in undated:  # as often as a chain of links can be long
            for name in undated:
                for column, rows in self.links[name].items():
                    target = self.roles[name].links[column]
                    target_times = np.r_[times[target], -np.inf]  # an empty link is -1, and so reads the last
                    times[name] = np.maximum(times[name], target_times[rows])
        return times


def _types_in(options: Options, tables: list[Table]) -> dict[str, str]:
    """The types from `--type` and `--ignore`, under the columns' own spellings."""
    columns = [column for table in tables for column in table.columns]
    chosen = options.types | dict.fromkeys(expand(options.ignore, columns), "ignore")
    return {column: kind for name, kind in chosen.items() for column in columns_named(name, tables)}


def columns_named(name: str, tables: list[Table]) -> list[str]:
    found = (find([*table.columns, *table.unread], name, f"column_{name}") for table in tables)
    return [column for column in found if column]


def type_choices(given: GivenTables, options: Options, tables: dict[str, Table]) -> list[TypeChoice]:
    """Those of each table's own entry, and then those of the options, which overrule them."""
    entries = given.draft.tables if given.draft else {}
    own = [
        TypeChoice([name], Options(ignore=entry.ignore, types=entry.types), [tables[name]])
        for name, entry in entries.items()
        if name in tables
    ]
    return [*own, TypeChoice(list(tables), options, [*tables.values(), *filter(None, [given.labels])])]


def new_draft(given: GivenTables, options: Options, roles: dict[str, TableSchema], tables: dict[str, Table]) -> Draft:
    types: dict[str, dict[str, str]] = {name: {} for name in tables}
    for choice in type_choices(given, options, tables):
        found = _types_in(choice.options, choice.among)
        for name in choice.tables:
            types[name] |= found
    return Draft(given, options, list(given.notes), roles, tables, types, whole=dict(tables), labels=given.labels)
