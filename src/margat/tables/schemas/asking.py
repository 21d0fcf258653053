"""What a schema saves of a question, or of the links to predict."""

from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.tables.columns.calendars import UTC
from margat.tables.columns.dates import as_iso, as_zoned_iso
from margat.tables.columns.types import ColumnFormat

Aggregate = Literal["count", "distinct", "sum", "avg", "min", "max"]


_AGGREGATE_WORDS = {
    "count": "number of",
    "distinct": "number of different",
    "avg": "mean",
    "min": "least",
    "max": "greatest",
}


_SIGN_WORDS = {"=": "", "!=": "other than ", "<": "under ", "<=": "at most ", ">": "over ", ">=": "at least "}


class Asked(BaseModel):
    """What a question and a list of links have in common."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    table: str  # whose rows are asked about
    condition: str | None = None
    formats: dict[str, ColumnFormat] = {}  # of the columns that it names
    # When it is asked, on the clock of one table.
    clock: str = ""
    day: float | None = None  # a day's length on it; None if its times are plain numbers
    zoned: bool = False
    zone: str = UTC  # whose wall clock it is
    window: float = 0
    grain: float = 0  # every past time is a multiple of it
    start: float = 0  # of the rows
    times: list[float] = []

    @property
    @abstractmethod
    def subjects(self) -> tuple[str, ...]:
        """The tables whose rows it is asked about."""

    def start_of(self, table: str) -> float:
        """When that table's rows begin."""
        return self.start

    @property
    def burst(self) -> float:
        """The time within which rows are one event."""
        return self.day if self.day is not None and self.window >= 2 * self.day else min(self.grain, self.window / 2)

    def length_text(self, length: float, *, rounded: bool = False) -> str:
        if self.day is None:
            return f"{length:.4g}"
        days = length / self.day
        count, unit = next(
            ((days * parts, unit) for unit, parts in (("day", 1), ("hour", 24)) if days * parts >= 1),
            (days * 1440, "minute"),
        )
        count = round(count) if rounded else count
        return f"{count:.4g} {unit}{'s' * (count != 1)}"

    def time_text(self, time: float) -> str:
        """As `--as-of` takes it."""
        if self.day is None:
            return f"{time:.15g}"
        return as_zoned_iso(time / self.day, self.zone) if self.zoned else as_iso(np.array([time / self.day]))[0]


class LinkQuestion(Asked):
    """With no `window`, each dated link is asked about at its own time, and `times` begin validation and the test."""

    for_each: str | None = None
    predict: str | None = None
    within: str | None = None
    active_within: str | None = None
    tables: tuple[str, str]  # of the sources and of the targets
    paths: tuple[list[str], list[str]]  # the link columns that lead to each from `table`
    directed: bool
    active: float | None = None  # `active_within`, on the clock

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.tables

    @property
    def sentence(self) -> str:
        source, target = (name.removesuffix(" (values)") for name in self.tables)
        links = f"links between {source}" if source == target else f"links from {source} to {target}"
        rows = self.table if self.condition is None else f"{self.table} where {self.condition}"
        if not self.clock:
            return f"Which {links} are missing from {rows}?"
        when = f"in the next {self.length_text(self.window)}" if self.window else "next"
        return f"Which {links} will {rows} have {when}?"


class Question(Asked):
    # As the user asked it.
    for_each: str
    predict: str
    within: str
    active_within: str | None = None
    # What it is about.
    entities: str  # their table
    path: list[str]  # the link columns from `table` to the entities
    aggregate: Aggregate
    value: str | None = None
    comparison: tuple[str, float] | None = None
    distinct: dict[str, list[str]] = {}  # by table, the columns whose different values windows count
    late_starts: dict[str, float] = {}  # by table, where its rows begin over a window after `start`
    share: float = 1  # of the entities, that are asked about at its `times`

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.entities,)

    def start_of(self, table: str) -> float:
        return self.late_starts.get(table, self.start)

    @property
    def adds_up(self) -> bool:
        """Whether a window with no rows has the answer 0, and not none."""
        return self.aggregate in ("count", "distinct", "sum")

    @property
    def quantity(self) -> str:
        """In words."""
        what = self.table if self.value is None else f"{self.value} in {self.table}"
        where = "" if self.condition is None else f" where {self.condition}"
        return f"{_AGGREGATE_WORDS.get(self.aggregate, 'sum of')} {what}{where}"

    @property
    def sentence(self) -> str:
        who = self.entities.removesuffix(" (values)") if self.entities.endswith(" (values)") else f"of {self.entities}"
        active = "" if self.active_within is None else f" with a row in the last {self.active_within}"
        subject = f"the {self.quantity} over the next {self.length_text(self.window)}"
        if self.comparison is None:
            return f"For each {who}{active}: what will {subject} be?"
        return f"For each {who}{active}: will {subject} be {_SIGN_WORDS[self.comparison[0]]}{self.comparison[1]:,.12g}?"
