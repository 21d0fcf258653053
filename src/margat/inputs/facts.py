"""One example's value of one input, with the rows behind it and what they are called.

Rows come from the `LinkIndex`, as of the example's time, so that a reason cites only what the example could see.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from margat.database import Database, Examples
from margat.database.ids import node_names
from margat.database.index import Found, LinkIndex, Way
from margat.database.ways import follow, read_for
from margat.features.cells import Cell, edge_cells, is_of_edges
from margat.features.label_inputs import LabelInputs
from margat.inputs.book import Row, RowBook, table_name
from margat.inputs.rows import Filter, end_cells
from margat.inputs.words import Sentence, duration, shown, with_usual
from margat.tasks import Task

MOST_CITED = 5


class Case(NamedTuple):
    """An example that is being explained."""

    book: RowBook
    task: Task
    labels: LabelInputs
    example: Examples


def rows_along(links: tuple[LinkIndex, ...], example: Examples, window: float = np.inf) -> tuple[np.ndarray, Found]:
    """The keys of the last link, and their rows."""
    found = links[0].visible(example.rows, example.time)
    if len(links) == 1:
        return example.rows, links[0].within(found, example, window)
    keys = np.unique(found.others)
    return keys, links[-1].before(keys, example, window)


def noun_of(link: LinkIndex, *, of_ends: bool) -> str:
    """What a link's rows are called, or else the nodes at their other end."""
    relation, other = link.relation, table_name(link.other_table)
    if link.is_to_one:
        return relation.roles[1]
    if relation.table == link.other_table:  # rows that link to it by a column
        is_clear = link.tables[0].asked or link.owner_type != link.other_type
        return other if is_clear else f"{other} that have it as {relation.roles[1]}"
    if relation.name == "edges":
        way = ("outgoing ", "incoming ")[link.sides[0]] if len(link.sides) == 1 else ""
        return way + ("neighbours" if of_ends else "links")
    if not of_ends:
        return link.name
    return other if link.owner_type != link.other_type else f"neighbours in {link.name}"


@dataclass(frozen=True)
class Fact:
    case: Case
    way: Way
    column: Cell | None
    filter: Filter
    where: str
    aggregate: int
    window: float
    value: float
    usual: float  # its median in training

    @property
    def book(self) -> RowBook:
        return self.case.book

    @property
    def database(self) -> Database:
        return read_for(self.book.database, self.way)

    # Its rows

    @cached_property
    def links(self) -> tuple[LinkIndex, ...]:
        return follow(self.book.database, self.way)

    @property
    def link(self) -> LinkIndex:
        return self.links[-1]

    @property
    def _is_about_labels(self) -> bool:
        return self.column is not None and self.column.part == "label"

    @property
    def _is_about_ends(self) -> bool:
        """Whether it reads the nodes at the rows' other ends, and not the rows."""
        cell = self.column
        return not (cell is None or cell.part == "labelled" or cell.via or is_of_edges(self.database, self.link, cell))

    @cached_property
    def _keys_and_rows(self) -> tuple[np.ndarray, Found]:
        keys, found = rows_along(self.links, self.case.example, self.window)
        if self.filter == "question" and self.database.measures is not None:
            return keys, found.only(~np.isnan(self.database.measures[found.others, self.aggregate]))
        return keys, found.only(found.others != self.case.example.rows[0]) if self._is_about_labels else found

    @property
    def keys(self) -> np.ndarray:
        return self._keys_and_rows[0]

    @property
    def found(self) -> Found:
        return self._keys_and_rows[1]

    def cells(self) -> np.ndarray:
        """Of its column, for each of its rows."""
        assert self.column is not None
        if is_of_edges(self.database, self.link, self.column):
            return edge_cells(self.database, self.link, [self.column], self.found.rows)[:, 0]
        return end_cells(self.database, self.link, [self.column], self.found.others)[:, 0]

    def latest_first(self) -> np.ndarray:
        """The places of its rows."""
        return np.argsort(self.link.times(self.found).at, kind="stable")[::-1]

    def cited(self, places: np.ndarray) -> list[Row]:
        """The first few of its rows at these places."""
        places = places[: 4 * MOST_CITED]
        chosen = Found(np.array([0, len(places)]), self.found.rows[places], self.found.others[places])
        if self._is_about_ends:
            rows = [self.book.node(node) for node in chosen.others.tolist()]
        else:
            rows = self.book.rows_of(self.link, chosen)
        return [row for row in dict.fromkeys(rows) if row != Row(int(self.case.example.rows[0]))][:MOST_CITED]

    def latest_rows(self) -> list[Row]:
        return self.cited(self.latest_first())

    def last_row(self) -> list[Row]:
        return self.cited(self.latest_first()[:1])

    def first_row(self) -> list[Row]:
        return self.cited(self.latest_first()[-1:])

    # Their words

    def named(self, nodes: np.ndarray) -> str:
        """Some nodes that the first link leads to, by their ids if they are few."""
        link = self.links[0]
        kind = link.relation.roles[1] if link.is_to_one else table_name(link.other_table)
        if link.other_type == 0:
            kind = "neighbour"
        names = [shown(name) for name in node_names(self.book.database, nodes[:3])]
        return f"{kind} {' or '.join(names)}" if 0 < len(names) < 3 else f"its {noun_of(link, of_ends=True)}"

    @cached_property
    def noun(self) -> str:
        """Of the rows, without "its" or "the"."""
        first, last = self.links[0], self.link
        noun = noun_of(last, of_ends=self._is_about_ends)
        if first is self.database.links.to_entity and len(self.way) == 1:
            return table_name(first.other_table)
        if self._are_its_own:
            return f"{noun} where {self.where}" if self.where else noun
        if self._is_far_neighbours and first.relation.name == "edges":
            return f"{noun_of(first, of_ends=True)}' neighbours"
        if self._is_far_neighbours:
            return f"neighbours' neighbours in {' and '.join(dict.fromkeys([first.name, last.name]))}"
        if last.other_type == 0 and self._is_about_ends:
            noun = last.tables[0].name
        order = "earlier " if last.is_history else "other " * self._is_about_labels
        return f"{order}{noun.replace('nodes', 'rows')} {'of' if last.is_to_one else 'with'} {self.named(self.keys)}"

    @property
    def article(self) -> str:
        return "its" if self._are_its_own or self._is_far_neighbours else "the"

    @property
    def _are_its_own(self) -> bool:
        """Whether the rows link to the example itself, or to the entity that it stands for."""
        return len(self.way) == 1 or self.links[0] is self.database.links.to_entity

    @property
    def _is_far_neighbours(self) -> bool:
        are_peers = all(link.other_type == 0 for link in self.links) and self._is_about_ends
        return are_peers and not (self.link.is_history or self.link.is_to_one)

    @property
    def span(self) -> str:
        return "" if np.isinf(self.window) else f" in the last {self.duration(self.window)}"

    @property
    def the_rows(self) -> str:
        return f"{self.article} {self.noun}{self.span}"

    def duration(self, length: float) -> str:
        return duration(length, *self.book.clock_of(self.link))

    def of_own_cell(self) -> Sentence:
        return with_usual(f"{self.column} is {shown(self.value)}", shown(self.value), shown(self.usual))

    # Where it has no rows

    @cached_property
    def _ever(self) -> Found:
        return replace(self, window=np.inf).found

    def absence(self, aside: str) -> Sentence:
        if not len(self.keys):
            return Sentence(f"no {noun_of(self.links[0], of_ends=False)}")
        if (time := self.case.example.time) is not None and len(self._ever.rows):
            return Sentence(f"no {self.noun} for {self.duration(time[0] - self.link.times(self._ever).at.max())}")
        return Sentence(f"no {self.noun}{self.span}", aside)

    def last_row_ever(self) -> list[Row]:
        return self.book.rows_of(self.link, self._ever)[-1:]
