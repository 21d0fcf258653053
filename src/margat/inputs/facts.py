"""Some examples' values of one input, with the rows behind each and what they are called.

`Facts` find the rows of all the examples at once, and a `Fact` is one example's share of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.database.ways import follow, read_for
from margat.features.cells import Cell, edge_cells, is_of_edges
from margat.features.label_inputs import LabelInputs
from margat.inputs.book import Row, RowBook
from margat.inputs.nouns import Noun, ends_noun, noun_through, rows_noun
from margat.inputs.reach import Reached, distinct_ends, earlier_rows, first_rows, latest_of
from margat.inputs.rows import end_cells, of_measures, window_starts
from margat.inputs.words import Sentence, duration
from margat.tables.schemas.asking import Aggregate
from margat.tasks import Task

if TYPE_CHECKING:
    from margat.inputs.input import Input

Result = TypeVar("Result")

MOST_CITED, EXAMPLES_CITED = 5, 3  # rows: where they make the figure, and where they only illustrate it
_MOST_ROWS, _LEAST_ROWS = 2_000_000, 200  # that are looked at: for all the examples, and for each


class Case(NamedTuple):
    """What is being explained."""

    book: RowBook
    task: Task
    labels: LabelInputs  # that the model reads
    given: LabelInputs  # all that the tables have
    aggregates: list[Aggregate]  # that the labels are made of, if any


def usual_of(values: np.ndarray) -> float:
    """The median of those that are not empty."""
    present = values[~np.isnan(values)]
    return float(np.median(present)) if len(present) else np.nan


@dataclass(frozen=True, eq=False)
class Facts:
    case: Case
    input: "Input"
    examples: Examples
    values: np.ndarray
    peers: np.ndarray  # the same input's values for the examples that these are compared with
    of_times: bool = False  # whether it is about when the rows came
    results: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)  # of the functions `per_facts`
    _nouns: dict[str | None, Noun] = field(default_factory=dict, init=False)

    def __iter__(self) -> Iterator["Fact"]:
        return (Fact(self, place, value) for place, value in enumerate(self.values.tolist()))

    @cached_property
    def usual(self) -> float:
        return usual_of(self.peers)

    @cached_property
    def database(self) -> Database:
        return read_for(self.case.book.database, self.input.way)

    @property
    def aggregate(self) -> Aggregate:
        return self.case.aggregates[self.input.aggregate]

    # Its way

    @cached_property
    def links(self) -> tuple[LinkIndex, ...]:
        return follow(self.case.book.database, self.input.way)

    @cached_property
    def is_through_a_column(self) -> bool:
        """Whether its last step leads to one row, and so only gives each of the rows before it another column."""
        return len(self.links) > 1 and self.links[-1].is_to_one and not self.is_of_entity

    @cached_property
    def is_near(self) -> bool:
        return len(self.links) == 1 or self.is_through_a_column

    @cached_property
    def link(self) -> LinkIndex:
        """That of the rows which it tells of."""
        return self.links[0 if self.is_near else -1]

    @cached_property
    def is_of_entity(self) -> bool:
        return self.links[0] is self.database.links.to_entity

    @cached_property
    def is_averaged(self) -> bool:
        """Whether it is a mean over several nodes, each of which has rows of its own."""
        return not self.is_near and not self.links[0].is_to_one

    @cached_property
    def is_of_late_cells(self) -> bool:
        """Whether its rows are no rows of the user's, but some cells of theirs as those became known."""
        schema, table = self.database.schema, self.link.relation.table
        return schema is not None and table in schema.tables and schema.tables[table].late_of is not None

    @cached_property
    def has_rows(self) -> bool:
        """Whether `reached` holds the rows that it is made of, and not only the nodes that lead to those."""
        return self.is_near or self.is_of_entity or (self.link.is_history and not self.is_averaged)

    @cached_property
    def column(self) -> Cell | None:
        cell = self.input.column
        return cell if cell is None or not self.is_through_a_column else replace(cell, via=self.links[-1].step)

    @cached_property
    def of_ends(self) -> bool:
        """Whether it reads the nodes at the rows' other ends, and not the rows."""
        if self.column is None:
            return self.is_through_a_column or (self.of_times and self.link.relation.times is None)
        return not is_of_edges(self.database, self.link, self.column)

    # Its rows

    @cached_property
    def since(self) -> np.ndarray | None:
        """When each example's window begins."""
        if np.isinf(self.input.window) or self.examples.time is None:
            return None
        return window_starts(self.database, self.examples.time, self.input.window)

    @cached_property
    def has_whole_window(self) -> bool:
        return self.since is None or bool(self.since.min() >= self.link.tables[self.link.other_type].start)

    @cached_property
    def keys(self) -> Found:
        """The nodes that the first link leads to."""
        return distinct_ends(first_rows(self.links[0], self.examples))

    @cached_property
    def key_names(self) -> list[str]:
        return self.case.book.names(self.keys.others)

    @cached_property
    def key_sizes(self) -> np.ndarray:
        """With no time, `[keys, 2]`: how many rows of the last link each has, and to how many nodes those lead."""
        nodes, places = self.keys.distinct_others
        found = self.link.all_rows(nodes)
        return np.stack([np.diff(found.pointer), np.diff(distinct_ends(found).pointer)], 1)[places]

    @cached_property
    def _first_counts(self) -> np.ndarray:
        return np.diff(first_rows(self.links[0], self.examples).pointer)

    def has_distinct_keys(self, place: int) -> bool:
        """Whether a mean over an example's first rows is one over the nodes that they lead to."""
        return bool(self._first_counts[place] == self.keys.pointer[place + 1] - self.keys.pointer[place])

    @property
    def _leaves_out_rows(self) -> bool:
        """Whether it is of fewer rows than its way reaches. A row whose cell is only empty is still one of them."""
        return self.input.filter == "question" and (self.column is None or bool(self.input.where))

    def _counted(self, reached: Reached) -> Reached:
        assert self.database.measures is not None
        found = reached.found.only(~np.isnan(self.database.measures[reached.found.others, self.input.aggregate]))
        return Reached(found, reached.counts - np.diff(reached.found.pointer - found.pointer))

    @cached_property
    def reached(self) -> Reached:
        most = max(_LEAST_ROWS, _MOST_ROWS // max(1, len(self.examples)))
        if not self.has_rows:
            return latest_of(self.links[0], self.keys, most)
        if self.is_near:
            return latest_of(self.link, first_rows(self.link, self.examples), most)
        assert self.examples.time is not None
        reached = earlier_rows(self.keys, self.link, self.examples.time, most, self.since)
        return self._counted(reached) if self._leaves_out_rows else reached

    @cached_property
    def bounds(self) -> list[int]:
        return self.reached.found.pointer.tolist()

    @cached_property
    def cells(self) -> np.ndarray:
        """Of its column, for each of the rows that were reached."""
        cell, found = self.column, self.reached.found
        if cell is None or not self.has_rows:
            return np.zeros(len(found.rows))
        if cell.part in ("measure", "picked", "code"):
            assert self.database.measures is not None
            measures = self.database.measures[found.others, self.input.aggregate]
            return measures if cell.part == "code" else of_measures(cell, measures)
        if not self.of_ends:
            return edge_cells(self.database, self.link, [cell], found.rows)[:, 0]
        return end_cells(self.database, self.link, [cell], found.others)[:, 0]

    @cached_property
    def times(self) -> np.ndarray:
        return self.link.times(self.reached.found).at

    @cached_property
    def row_places(self) -> tuple[np.ndarray, str | None]:
        found = self.reached.found
        return (found.others, None) if self.of_ends or not self.has_rows else self.case.book.rows_of(self.link, found)

    # Their words

    @cached_property
    def clock(self) -> tuple[float | None, str]:
        return self.case.book.clock_of(self.link)

    @property
    def _may_be_empty(self) -> bool:
        """Of its aggregate's value. The rows that a condition leaves out can't be told from those where it is."""
        if self.input.where:
            return self.aggregate.function == "count" and self.aggregate.value is not None
        assert self.database.measures is not None
        start, stop = self.database.links.starts[self.link.other_type :][:2]
        return bool(np.isnan(self.database.measures[start:stop, self.input.aggregate]).any())

    @cached_property
    def _narrowing(self) -> str:
        """Which of the link's rows it reads."""
        input, schema, words = self.input, self.database.schema, []
        if self._leaves_out_rows and self._may_be_empty:
            words.append(f"with a value of {self.aggregate.value}")
        if input.where:
            words.append(f"where {input.where}")
        if self.since is not None and schema is not None and schema.asking is not None:
            words.append(f"in the last {schema.asking.length_text(input.window).removeprefix('1 ')}")
        return " ".join(words)

    def _noun(self, key: str | None) -> Noun:
        database = self.database
        if self.is_near or self.is_of_entity:
            return (ends_noun if self.of_ends else rows_noun)(database, self.link).narrowed(self._narrowing)
        return noun_through(database, self.links[0], self.link, key, of_ends=self.of_ends)

    def noun(self, place: int) -> Noun:
        """Of one example's rows. It names the node that leads to them, if there is only one."""
        key = None
        if not (self.is_near or self.is_of_entity):
            start, stop = self.keys.pointer[place : place + 2]
            key = self.key_names[start] if stop - start == 1 else None
        if key not in self._nouns:
            self._nouns[key] = self._noun(key)
        return self._nouns[key]


def per_facts(function: Callable[[Facts], Result]) -> Callable[[Facts], Result]:
    """For what all the examples' sentences share."""

    @wraps(function)
    def shared(facts: Facts) -> Result:
        if function not in facts.results:
            facts.results[function] = function(facts)
        return facts.results[function]

    return shared


class Fact(NamedTuple):
    of: Facts
    place: int
    value: float

    @property
    def usual(self) -> float:
        return self.of.usual

    @property
    def noun(self) -> Noun:
        return self.of.noun(self.place)

    @property
    def rows(self) -> Noun:
        """The same, with a word where they are other rows' past."""
        is_earlier = self.of.link.is_history and not (self.of.is_near or self.of.is_of_entity)
        return self.noun.described("earlier") if is_earlier else self.noun

    @property
    def subject(self) -> str:
        """Where the way leads to one row."""
        return "it" if self.of.is_of_entity and len(self.of.links) == 1 else self.noun.single()

    def duration(self, length: float) -> str:
        return duration(length, *self.of.clock)

    @property
    def _span(self) -> slice:
        return slice(*self.of.bounds[self.place : self.place + 2])

    @property
    def count(self) -> int:  # type: ignore[override]
        """Of its rows."""
        return int(self.of.reached.counts[self.place])

    @property
    def is_whole(self) -> bool:
        """Whether the `cells` and the `times` are of all the rows that it is made of."""
        span = self._span
        return self.of.has_rows and span.stop - span.start == self.count

    @property
    def cells(self) -> np.ndarray:
        return self.of.cells[self._span]

    @property
    def times(self) -> np.ndarray:
        return self.of.times[self._span]

    def cited(self, places: np.ndarray | slice) -> list[Row]:
        """Its rows at these places, which are in order of time."""
        rows, table = self.of.row_places
        chosen = dict.fromkeys(rows[self._span][places].tolist())
        return [Row(each, table) for each in chosen] if table else list(map(self.of.case.book.node, chosen))

    def latest_rows(self) -> list[Row]:
        return self.cited(slice(None, -EXAMPLES_CITED - 1, -1))

    def last_row(self) -> list[Row]:
        return self.cited(slice(-1, None))

    def first_row(self) -> list[Row]:
        return self.cited(slice(1)) if self.is_whole else []

    def of_silence(self, sentence: Sentence | None) -> Sentence | None:
        """However it is put, that no rows have come is one reason."""
        return sentence and sentence._replace(gist=(self.of.input.way, self.of.input.where, "silence"))
