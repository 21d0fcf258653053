"""An `Input` describes one number about an example: a statistic of the rows that a way through the links reaches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from math import inf, isnan
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from margat.database.index import Way
from margat.features.cells import Cell, Feature
from margat.inputs.book import Row
from margat.inputs.facts import Case, Fact
from margat.inputs.rows import Filter, Rows, window_starts
from margat.inputs.words import Sentence, count_text

if TYPE_CHECKING:
    from margat.inputs.query.groups import Groups
    from margat.inputs.query.terms import Term

# From groups of rows, some columns and a window to `[groups, columns]`; or to `[groups]`, if it reads no column.
Computation = Callable[[Rows, list[Cell], float], np.ndarray]


@dataclass(frozen=True)
class Statistic:
    compute: Computation
    words: str = ""  # what it is, for any example: with {rows}, and any {column} or {answer}, to fill in
    sql: "Callable[[Any, Any, float], Term] | None" = None  # the same from a query's `Groups`, a column and a window
    topic: str = ""  # inputs of one way and one topic say the same thing. By default it is their column.
    sentence: Callable[[Fact], Sentence] | None = None  # without one, another input of its topic speaks for it
    rows: Callable[[Fact], list[Row]] = Fact.latest_rows  # that the sentence cites
    across: Literal["mean", "least", "greatest"] = "mean"  # of the neighbours, each of which has its own rows
    fades: bool = False  # whether its window is no limit, but the age at which a row is worth 1/e
    learned: bool = False  # whether a model of the run gives it, so that no query can


STATISTICS: dict[str, Statistic] = {}


def statistic(name: str, **fields: Any) -> Callable[[Computation], Computation]:
    """Defines a `Statistic`. Runs are saved with its name, so that must never change."""

    def define(compute: Computation) -> Computation:
        STATISTICS[name] = Statistic(compute, **fields)
        return compute

    return define


@dataclass(frozen=True, slots=True)
class Input:
    way: Way = ()  # with no step, the input is a cell of the example's own row
    column: Cell | None = None
    filter: Filter = ""
    statistic: str = "mean"
    window: float = inf  # how far back from the example's time the rows reach, on its clock
    where: str = ""  # the condition that its filter stands for, in the user's own SQL
    aggregate: int = 0  # among a question's: the one whose filter and measure it reads
    subject: str = ""  # what it tells of, where that is not the topic of its statistic

    def __post_init__(self) -> None:
        if self.statistic not in STATISTICS:
            raise ValueError(f"there is no statistic {self.statistic!r}")

    def __str__(self) -> str:
        if not self.way:
            return str(self.column)
        words = [self.statistic]
        if (cell := self.column) is not None:
            words.append(f"of {cell.table}.{cell}" if cell.column else f"of {cell}")
            words += [f"by {cell.via}"] if cell.via else []
        words.append("through " + ", then ".join(map(str, self.way)))
        words += [f"within {self.window:.12g}"] if self.window < inf else []
        words += ["that count"] if self.filter == "question" else []
        return " ".join([*words, f"for aggregate {self.aggregate + 1}"] if self.aggregate else words)

    @property
    def reads_labels(self) -> bool:
        return self.column is not None and self.column.part in ("label", "labelled")

    @property
    def is_learned(self) -> bool:
        return STATISTICS[self.statistic].learned

    @property
    def is_past_answer(self) -> bool:
        return STATISTICS[self.statistic].topic == "quantity"

    @property
    def topic(self) -> str:
        topic = self.subject or STATISTICS[self.statistic].topic
        if not topic and self.column is not None:
            return f"{self.column.table}.{self.column.title}"
        topic = f"{topic} that counts" if self.where else topic
        return f"{topic} ({self.aggregate + 1})" if self.aggregate else topic

    def sql(self, rows: "Groups") -> "Term":
        """Its value for each of a query's groups."""
        if (write := STATISTICS[self.statistic].sql) is None:
            raise rows.lacks(self.statistic)
        return write(rows, self.column, self.window)

    def about(self, case: Case, value: float, usual: float) -> Fact:
        """One example's `value` of it, which `sentence` and `rows` then tell of."""
        window = inf if STATISTICS[self.statistic].fades else self.window
        if window < inf and (time := case.example.time) is not None:
            window = float((time - window_starts(case.book.database, time, window))[0])
        return Fact(case, self.way, self.column, self.filter, self.where, self.aggregate, window, value, usual)

    def sentence(self, fact: Fact) -> Sentence:
        if not self.way:
            return fact.of_own_cell()
        if not len(fact.found.rows):
            return fact.absence(f"usually {count_text(fact.usual)}" if self.statistic == "count" else "")
        if (sentence := STATISTICS[self.statistic].sentence) is None:
            subject = self.subject or STATISTICS[self.statistic].topic
            what = {"count": "number", "quantity": "amounts", "doubt": "doubt in the links"}.get(subject, "timing")
            return Sentence(f"the {self.column.title if self.column and not subject else what} of {fact.the_rows}")
        if self.column is None and isnan(fact.value):
            return Sentence(f"too few {fact.noun}{fact.span} to show a rhythm")
        return sentence(fact)

    def rows(self, fact: Fact) -> list[Row]:
        """Those that the sentence cites. The example could see them all."""
        if not self.way:
            return []
        return STATISTICS[self.statistic].rows(fact) if len(fact.found.rows) else fact.last_row_ever()


class Offer(NamedTuple):
    """A statistic that the trees are given, wherever its list applies."""

    statistic: str
    windows: float = inf  # in the unit of its list, such as a question's window
    of_flags: bool = False  # whether it means anything for a column that is no number


def of_rows(offers: Iterable[Offer], way: Way, unit: float = 1.0) -> list[Input]:
    """Of statistics that read no column."""
    return [Input(way, statistic=offer.statistic, window=offer.windows * unit) for offer in offers]


def of_columns(offers: Iterable[Offer], way: Way, features: list[Feature], unit: float = 1.0) -> list[Input]:
    return [
        Input(way, feature.cell, statistic=offer.statistic, window=offer.windows * unit)
        for offer in offers
        for feature in features
        if feature.is_number or offer.of_flags
    ]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)


def as_json(value: Any, kind: Any = list[Input]) -> Any:
    """Plain lists and dictionaries."""
    return _adapter(kind).dump_python(value, mode="json", exclude_defaults=True)


def from_json(saved: Any, kind: Any = list[Input]) -> Any:
    return _adapter(kind).validate_python(saved)
