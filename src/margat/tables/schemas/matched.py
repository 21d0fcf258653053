"""Tables whose columns have their roles, and whose links are matched to rows. Nothing is fitted yet."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.labels import Labels
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.schema_file import SchemaFile
from margat.tables.table import Table


class NoEntitiesError(MargatError):
    """None can be asked about, which is no fault in a single slice."""


@dataclass(frozen=True)
class GivenTables:
    """The tables as they came, so that a trained run can match them again by its own schema."""

    tables: dict[str, Table]
    options: Options
    features: Any = None  # a matrix, a map from id to indices, or the path of either
    chunked: bool = False  # whether they are only for a store, so that a sample of the nodes' rows will do
    notes: list[str] = field(default_factory=list)
    draft: SchemaFile | None = None  # the roles that the user wrote, or that their options or database imply
    files: dict[str, str] = field(default_factory=dict)  # by table, of those that came from one
    database: str | None = None  # its URL, without the password
    labels: Table | None = None  # from `--labels`
    slices: Any = None  # the `Slices` that the tables' rows come from, if they are too many for the memory
    part: Any = None  # which of them are loaded

    def loaded(self) -> "GivenTables":
        """With every row of every table."""
        partial = {name: table for name, table in self.tables.items() if table.is_partial}
        loaded = {name: table.loaded() for name, table in partial.items()}
        return replace(self, tables=self.tables | loaded) if loaded else self


@dataclass(frozen=True)
class Ask:
    """A question at one time, and not at the past times whose answers are known."""

    as_of: str | None = None  # by default just after the last row
    ids: list[str] | None = None  # by default every entity
    with_labels: bool = False
    slice: int | None = None  # of tables that are read in slices: only the entities of this one
    earliest: float = -np.inf  # that the default may be, where these are only the newest rows
    rows: dict[str, list[int]] | None = None  # by table: the places of those that the default follows, if not all
    several: tuple["Ask", ...] = ()  # if it is many questions at once, each with its own time and `ids`

    @classmethod
    def of_several(cls, asks: list["Ask"]) -> "Ask":
        return cls(ids=[name for each in asks for name in each.ids or ()], several=tuple(asks))


@dataclass(frozen=True)
class LinkRows:
    """Of the table whose links are to be predicted."""

    ends: np.ndarray  # [2, rows]: each one's row among the sources and among the targets; -1 if it is no link
    as_of: float | None
    kept_at: Callable[[float, np.ndarray], np.ndarray]  # those of some sources that are asked about at a time


@dataclass(frozen=True)
class TimeDoubt:
    """Why a score from these tables might not hold on later rows, and what the user must say."""

    message: str
    of_split: bool  # whether a split of the user's own settles it


@dataclass(frozen=True)
class MatchedTables:
    given: GivenTables
    known: Schema  # that they were loaded by
    schema: Schema  # the same, with each column as these tables spell it
    whole: dict[str, Table]  # the user's tables, without the edges that were dropped
    tables: dict[str, Table]  # all of the schema's, with its keys, and with no cell that was unknown at its row's time
    links: dict[str, dict[str, np.ndarray]]  # by table and column: the row that each cell names, or -1
    ids: pl.Series  # of the table to predict, as are all the fields below
    graphs: pl.Series | None  # each row's graph, in a collection
    labels: Labels | None
    masks: dict[str, np.ndarray]  # `train_mask` and the others; empty if the table has no split
    matrix: tuple[str, Any] | None  # the name and the rows of `given.features`
    loaded: np.ndarray  # the rows that its `Table` holds: all, unless `given.chunked`
    notes: list[str]
    masks_drawn: bool = False  # by time, and not from a column
    time_doubt: TimeDoubt | None = None
    ask: Ask | None = None
    label_times: np.ndarray | None = None  # when each label becomes known, if the schema says
    clock: Moments | None = None  # that a time which the user names is put on
    link_rows: LinkRows | None = None
    # By table again.
    other_ids: dict[str, pl.Series] = field(default_factory=dict)  # or else the rows' numbers
    times: dict[str, np.ndarray] = field(default_factory=dict)
    known_times: dict[str, np.ndarray] = field(default_factory=dict)  # from when each row may be seen
    measures: dict[str, np.ndarray] = field(default_factory=dict)  # for a question's windows; see `measures_of`
    edge_types: dict[str, np.ndarray] = field(default_factory=dict)  # each row's place among its schema's

    def days(self, table: str) -> np.ndarray | None:
        """The times of a table's rows, if they are dates or time stamps that examples are asked as of."""
        ticks = self.schema.ticks_per_day
        return None if ticks is None or table not in self.times else self.times[table] / ticks
