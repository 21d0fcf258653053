"""What a schema saves of a question, or of the links to predict."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.tables.columns.calendars import UTC
from margat.tables.columns.dates import times_as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.names import thing_named, without_table
from margat.tables.schemas.spans import Span, span_of

Function = Literal["count", "distinct", "sum", "avg", "min", "max", "first", "last", "mode"]

_FUNCTION_WORDS = {
    "count": "number of",
    "distinct": "number of different",
    "sum": "sum of",
    "avg": "mean",
    "min": "least",
    "max": "greatest",
    "mode": "commonest",
}


class Aggregate(BaseModel):
    """Of the rows of one table that lead to an entity. A label, a `where` and the past answers are made of these.

    A column in its SQL is of its table, or else of the nearest that the table links to.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    function: Function
    table: str
    path: list[str]  # the link columns from `table` to the entities
    value: str | None = None  # SQL; None for `count(*)`
    condition: str | None = None  # SQL
    # Of those that `predict` names:
    type: Literal["number", "text", "other"] = "number"  # of its result. Ids count as text.
    common: list[str] = []  # of text: the values that get inputs of their own

    @property
    def adds_up(self) -> bool:
        """Whether it is 0 for no rows, and not empty."""
        return self.function in ("count", "distinct", "sum")

    @property
    def picks(self) -> bool:
        """Whether it is the value of one row, of any type."""
        return self.function in ("first", "last", "mode")

    @property
    def words(self) -> str:
        """They are part of the names by which a run saves its plain rules."""
        what = self.table if self.value is None else f"{without_table(self.value, self.table)} in {self.table}"
        where = "" if self.condition is None else f" where {self.condition}"
        return f"{_FUNCTION_WORDS.get(self.function, self.function)} {what}{where}"


class Asked(BaseModel):
    """What a question and a list of links have in common."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # As the user asked it.
    for_each: str | None = None
    predict: str | None = None
    within: str | None = None
    after: str | None = None
    every: str | None = None
    where: str | None = None
    active_within: str | None = None
    # Who is asked about.
    key: list[str] = []  # the columns whose values are the entities, unless those have a table
    where_aggregates: list[Aggregate] = []  # the different ones, in the order of the SQL; over all rows known so far
    active_in: list[Aggregate] = []  # the counts of which one must be positive, over the last `active_within`
    formats: dict[str, ColumnFormat] = {}  # of the columns that any of its SQL names, as `table.column`
    # When it is asked, on the clock of one table.
    clock: str = ""
    day: float | None = None  # a day's length on it; None if its times are plain numbers
    zoned: bool = False
    zone: str = UTC  # whose wall clock it is
    window: float = 0  # of months, their mean length
    grain: float = 0  # every past time is a multiple of it
    start: float = 0  # of the rows
    times: list[float] = []

    @property
    @abstractmethod
    def subjects(self) -> tuple[str, ...]:
        """The tables whose rows it is asked about, from that of `for_each`."""

    def start_of(self, table: str) -> float:
        """When that table's rows begin."""
        return self.start

    # Its lengths of time

    @property
    def span(self) -> Span:
        return span_of(self.within or "0", self.day, "--within")

    @property
    def gap(self) -> Span:
        return span_of(self.after or "0", self.day, "--after")

    @property
    def active_span(self) -> Span:
        return span_of(self.active_within or "0", self.day, "--active-within")

    @property
    def step(self) -> Span:
        """Between its times, where the user or the calendar sets that. Otherwise its length is 0."""
        if self.every is not None:
            return span_of(self.every, self.day, "--every")
        return Span.of_months(self.span.unit, self.span.day)

    @property
    def horizon(self) -> float:
        """From a time to the end of its window."""
        return self.gap.length + self.window

    @property
    def burst(self) -> float:
        """The time within which rows are one event."""
        return self.day if self.day is not None and self.window >= 2 * self.day else min(self.grain, self.window / 2)

    def opens(self, time: float) -> float:
        """The start of the window of a question that is asked at this time."""
        return float(self.gap.later(time))

    def closes(self, time: float) -> float:
        return float(self.span.later(self.opens(time)))

    def months_in(self, length: float) -> int:
        """Where the window is in months, so is any length of whole months. Any other length has none."""
        months = length / self.window * self.span.months if self.span.months and np.isfinite(length) else 0
        return round(months) if abs(months - round(months)) < 1e-6 else 0

    def earlier(self, times: Any, length: float) -> Any:
        if months := self.months_in(length):
            return Span.of_months(months, self.span.day).later(times, -1)
        return times - length

    # Its words

    def length_text(self, length: float, *, rounded: bool = False) -> str:
        if self.day is None:
            return f"{length:.4g}"
        if months := self.months_in(length):
            return f"{months} month{'s' * (months != 1)}"
        days = length / self.day
        count, unit = next(
            ((days * parts, unit) for unit, parts in (("day", 1), ("hour", 24)) if days * parts >= 1),
            (days * 1440, "minute"),
        )
        count = round(count) if rounded else count
        return f"{count:.4g} {unit}{'s' * (count != 1)}"

    def span_text(self, span: Span) -> str:
        return f"{span.months} month{'s' * (span.months != 1)}" if span.months else self.length_text(span.length)

    def time_text(self, time: float) -> str:
        """As `--as-of` takes it."""
        return self.time_texts(np.array([time]))[0]

    def time_texts(self, times: np.ndarray) -> list[str]:
        return times_as_text(times, self.day, self.zone if self.zoned else None)

    @property
    def window_text(self) -> str:
        length = self.span_text(self.span)
        if self.span.months and self.step.months and not (self.gap.length and not self.gap.months):
            length = length.replace("month", "calendar month")
        length = length.removeprefix("1 ")
        return f"the {length} after a gap of {self.span_text(self.gap)}" if self.gap.length else f"the next {length}"

    @property
    def active_text(self) -> str:
        length = self.span_text(self.active_span).removeprefix("1 ")
        return "" if self.active_within is None else f" with a row in the last {length}"


class LinkQuestion(Asked):
    """With no `window`, each dated link is asked about at its own time, and `times` begin validation and the test."""

    table: str  # whose rows are the links
    condition: str | None = None
    tables: tuple[str, str]  # of the sources and of the targets
    paths: tuple[list[str], list[str]]  # the link columns that lead to each from `table`
    directed: bool

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.tables

    @property
    def sentence(self) -> str:
        source, target = (thing_named(name.removesuffix(" (values)")) for name in self.tables)
        who = source + self.active_text + ("" if self.where is None else f" for which {self.where}")
        links = f"links between {source}" if who == target else f"links from {who} to {target}"
        rows = self.table if self.condition is None else f"{self.table} where {self.condition}"
        if not self.clock:
            return f"Which {links} are missing from {rows}?"
        return f"Which {links} will {rows} have {f'in {self.window_text}' if self.window else 'next'}?"


class Question(Asked):
    for_each: str
    predict: str
    within: str
    entities: str  # their table
    aggregates: list[Aggregate]  # the different ones in `predict`, in its order
    # An "amount" is 0 for no rows, and grows with the window.
    answer: Literal["truth", "class", "amount", "number"] = "number"
    has_formula: bool = False  # whether what it asks for, or compares with a constant, is a number made of several
    classes: list[str] = []  # if some values are too rare to be classes: the others
    distinct: dict[str, list[str]] = {}  # by table, the columns whose different values windows count
    late_starts: dict[str, float] = {}  # by table, where its rows begin over a window after `start`
    share: float = 1  # of the entities, that are asked about at its `times`
    kept: tuple[int, int] | None = None  # how many entities `where` keeps at the last of those, and of how many
    last_day: int = 0  # of a step of the calendar, counted from 0: that by which nearly all its rows have come

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.entities,)

    @property
    def aggregated(self) -> list[str]:
        """The tables whose rows make the answer."""
        return list(dict.fromkeys(each.table for each in self.aggregates))

    @property
    def is_number(self) -> bool:
        return self.answer in ("amount", "number")

    def start_of(self, table: str) -> float:
        return self.late_starts.get(table, self.start)
