"""An `Input` describes one number about an example: a statistic of the rows that a way through the links reaches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from margat.database import Database, Examples
from margat.database.index import Way
from margat.features.cells import Cell, Feature
from margat.inputs.book import Row
from margat.inputs.column_words import is_private, of_private
from margat.inputs.facts import Case, Fact, Facts
from margat.inputs.rows import Filter, Rows
from margat.inputs.words import Sentence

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
    # Without a sentence, or where it gives none, an input that moves with it speaks for it.
    sentence: Callable[[Fact], Sentence | None] | None = None
    rows: Callable[[Fact], list[Row]] = Fact.latest_rows  # that the sentence cites
    plainer: "Callable[[Input, Database], Input | None] | None" = (
        None  # an input that a reader can check, to speak for it
    )
    across: Literal["mean", "least", "greatest"] = "mean"  # of the neighbours, each of which has its own rows
    fades: bool = False  # whether its window is no limit, but the age at which a row is worth 1/e
    learned: bool = False  # whether a model of the run gives it, so that no query can


STATISTICS: dict[str, Statistic] = {}
_OF_TIMES = ("gap", "since first", "since last")  # topics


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

    def speaker(self, database: Database) -> "Input | None":
        """The input whose sentence tells of this one, which is mostly itself."""
        plainer = STATISTICS[self.statistic].plainer
        speaker = self if plainer is None else plainer(self, database)
        if speaker is None or not speaker.way or STATISTICS[speaker.statistic].sentence is None:
            return None
        return speaker if speaker.column is None else replace(speaker, column=replace(speaker.column, read="as it is"))

    def about(self, case: Case, examples: Examples, values: np.ndarray, peers: np.ndarray) -> Facts:
        """Some examples' `values` of a `speaker`, beside those of their `peers`."""
        return Facts(case, self, examples, values, peers, STATISTICS[self.statistic].topic in _OF_TIMES)

    def sentence(self, fact: Fact) -> Sentence | None:
        """One fact and what is usual. None if nothing true and plain can be said."""
        statistic = STATISTICS[self.statistic]
        sentence = None if statistic.sentence is None else statistic.sentence(fact)
        if sentence is None or self.column is None or self.reads_labels:
            return sentence
        gist = sentence.gist or (self.way, self.column.table, self.column.title)  # a column is one reason
        if is_private(fact.of) and fact.count:
            sentence = of_private(statistic.words, fact)
        return sentence._replace(gist=gist)

    def rows(self, fact: Fact) -> list[Row]:
        """Those that the sentence cites. The example could see them all."""
        return STATISTICS[self.statistic].rows(fact)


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
