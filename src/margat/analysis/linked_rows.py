"""The rows that are linked to many nodes of one table at once: their counts, a timeline, and what is known of them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from margat.database import Examples
from margat.database.index import Found, LinkIndex
from margat.features.cells import Cell, edge_cells, features_by_table
from margat.inputs.book import Row, RowBook
from margat.inputs.facts import MOST_CITED
from margat.inputs.nouns import ends_noun, rows_noun
from margat.inputs.reach import Reached, distinct_ends, earlier_rows, first_rows, latest_of
from margat.inputs.words import figure, share
from margat.targets.choice import target_of
from margat.tasks import Numbers, Task

_MOST_PREDICTED = 1000  # of the rows that share a value


class Neighbour(NamedTuple):
    row: Row
    link: str  # what it is to the node


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


class LinkedRows:
    def __init__(self, book: RowBook) -> None:
        self.book, self.database, self.schema, target = book, book.database, book.schema, target_of(book.schema)
        self._ways = target.timelines(book.links)
        self._now = target.present(book.database)  # before which the other tables' rows are shown

    def _are_examples(self, nodes: np.ndarray) -> bool:
        return bool(nodes[0] < self.database.num_nodes)

    def _near(self, nodes: np.ndarray) -> Iterator[tuple[LinkIndex, Found]]:
        """One link away. An example has only those that it could see."""
        links = self.book.links
        for link in links.indexes_from(links.node_type[nodes[0]]):
            if link.tables[link.other_type].asked or link is links.to_entity:
                continue
            if self._are_examples(nodes):
                yield link, first_rows(link, self.database.examples(nodes))
            elif self._now is None:
                yield link, link.all_rows(nodes)
            else:
                yield link, link.earlier(nodes, np.full(len(nodes), self._now))

    def _far(self, nodes: np.ndarray, most: int) -> Iterator[tuple[tuple[LinkIndex, ...], Reached]]:
        examples = self.database.examples(nodes) if self._are_examples(nodes) else None
        for way in self._ways:
            if len(way) > 1 and examples is not None and examples.time is not None:
                yield way, earlier_rows(first_rows(way[0], examples), way[1], examples.time, most)

    def _is_late(self, link: LinkIndex) -> bool:
        roles = None if self.schema is None else self.schema.tables.get(link.relation.table)
        return roles is not None and roles.late_of is not None

    def counts(self, nodes: np.ndarray) -> list[str]:
        """For each node, some sentences on how many rows of each kind it has."""
        counted = [(link, np.diff(found.pointer)) for link, found in self._near(nodes)]
        counted += [
            (way[1], reached.counts) for way, reached in self._far(nodes, 0) if way[0] is self.book.links.to_entity
        ]
        nouns = [
            (rows_noun(self.database, link), counts.tolist())
            for link, counts in counted
            if not (link.is_to_one or self._is_late(link))
        ]
        return [
            " ".join(_sentence(noun.existing(counts[place])) for noun, counts in nouns if counts[place])
            for place in range(len(nodes))
        ]

    @cached_property
    def _dates(self) -> dict[str, Cell]:
        """Of each table of edges that has no time: its first date, by which a timeline shows its rows."""
        schema, features = self.schema, features_by_table(self.database)
        tables = [] if schema is None else [name for name in schema.edge_tables if not schema.tables[name].time]
        dates = [
            each.cell
            for table in tables
            for each in features.get(table, ())
            if each.kind == "date" and each.cell_place is not None
        ]
        return {cell.table: cell for cell in reversed(dates)}

    @property
    def date_columns(self) -> dict[str, str]:
        return {table: cell.column for table, cell in self._dates.items()}

    def _days(self, link: LinkIndex, found: Found) -> np.ndarray | None:
        """The rows' own times. A row of edges is not dated by the nodes that it links."""
        if link.relation.times is not None:
            return link.relation.times.at[found.rows] / (self.book.clock_of(link)[0] or 1)
        if link.relation.table in self._dates and link.topology is None:
            return edge_cells(self.database, link, [self._dates[link.relation.table]], found.rows)[:, 0]
        if not link.is_link_column or link.is_to_one or self._is_late(link) or link.node_times is None:
            return None
        is_dated = link.tables[link.other_type].dating == "own"
        return link.node_times.at[found.others] / (self.book.clock_of(link)[0] or 1) if is_dated else None

    def timelines(self, nodes: np.ndarray, most: int) -> list[list[Row]]:
        """Each node's latest dated rows, the last first."""
        found = [*self._near(nodes), *((way[1], reached.found) for way, reached in self._far(nodes, most))]
        parts, tables = [np.empty((4, 0))], list[str | None]()
        for link, rows in found:
            if (days := self._days(link, rows)) is not None:
                places, table = self.book.rows_of(link, rows)
                parts.append(np.stack([rows.owners, days, np.full(len(days), len(tables)), places]))
                tables.append(table)
        dated = np.hstack(parts)
        owners, days, numbers, places = dated[:, np.isfinite(dated[1])]
        order = np.lexsort((-places, -days, owners))
        numbers, places = numbers[order].astype(int), places[order].astype(int)
        timelines = []
        for start, stop in pairwise(np.searchsorted(owners[order], np.arange(len(nodes) + 1)).tolist()):
            latest = slice(start, min(stop, start + 2 * most))  # since two ways may reach one row
            events = map(Row, places[latest].tolist(), map(tables.__getitem__, numbers[latest].tolist()))
            timelines.append(list(dict.fromkeys(events))[:most])
        return timelines

    def ends(self, row: Row) -> list[tuple[str, Row]]:
        """Of a row of edges, each under its column's name."""
        relation, place = self.book.relation_of(row)
        return [
            (role, self.book.node(int(node)))
            for role, node in zip(relation.roles, relation.ends[:, place], strict=True)
        ]

    def neighbours(self, nodes: np.ndarray, most: int) -> list[list[Neighbour]]:
        """For each node and kind of link: at `most` so many of the distinct nodes at the other ends, the last first."""
        neighbours: list[list[Neighbour]] = [[] for _ in nodes]
        for link, found in self._near(nodes):
            if self._is_late(link):
                continue
            noun, (found, _) = ends_noun(self.database, link), latest_of(link, distinct_ends(found), most)
            name = noun.one + noun.tail
            for owner, other in zip(found.owners[::-1].tolist(), found.others[::-1].tolist(), strict=True):
                neighbours[owner].append(Neighbour(self.book.node(other), name))
        return neighbours

    def accounts(
        self, nodes: np.ndarray, task: Task, examples: Examples, predict: Callable[[np.ndarray], np.ndarray]
    ) -> list[list[tuple[str, list[Row]]]]:
        """For rows that are not predicted: a sentence on each kind of link, with the rows that it cites."""
        accounts: list[list[tuple[str, list[Row]]]] = [[] for _ in nodes]
        about = _AboutExamples(self.book, task, examples, predict)
        for link, found in self._near(nodes):
            noun, found = ends_noun(self.database, link), distinct_ends(found)
            names = self.book.names(found.others) if link.is_to_one else []
            for place in () if self._is_late(link) else np.flatnonzero(np.diff(found.pointer)).tolist():
                others = found.others[found.pointer[place] : found.pointer[place + 1]][::-1]
                text = f"its {noun.one} is {names[found.pointer[place]]}" if names else noun.existing(len(others))
                if link.other_type == 0:
                    more, others = about.of(others)
                    text += more
                accounts[place].append((text, [self.book.node(node) for node in others[:MOST_CITED].tolist()]))
        return accounts


class _AboutExamples:
    def __init__(
        self, book: RowBook, task: Task, examples: Examples, predict: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self.book, self.task, self.predict, self.labels = book, task, predict, examples.labels
        self.is_known = task.learnable(examples.labels)
        self.usual = self._values(self.labels[self.is_known]).sum(0) / max(1, self.is_known.sum())

    def _values(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, None] if isinstance(self.task, Numbers) else self.task.label_memberships(labels)

    def of(self, nodes: np.ndarray) -> tuple[str, np.ndarray]:
        """Their labels beside the usual; and the nodes, with the most telling first."""
        known, nodes = self._values(self.labels[nodes[self.is_known[nodes]]]), nodes[:_MOST_PREDICTED]
        predictions, is_number = self.predict(nodes), isinstance(self.task, Numbers)
        chosen = 0 if is_number else self.task.class_of_interest(None)
        chosen = int(predictions.mean(0).argmax()) if chosen is None else chosen
        nodes = nodes[np.argsort(-predictions[:, chosen], kind="stable")]
        total, usual = known[:, chosen].sum(), self.usual[chosen]
        if not len(known):
            return "", nodes
        if is_number:
            return f"; their mean label is {figure(total / len(known))} (usually {figure(usual)})", nodes
        name = self.book.class_name(self.task, chosen)
        text = f"{total:,} of their {len(known):,} labels {'is' if total == 1 else 'are'} {name}"
        if len(known) == 1:
            text = f"the one label among them is {'' if total else 'not '}{name}"
        return f"; {text} (usually {share(usual)} are)", nodes
