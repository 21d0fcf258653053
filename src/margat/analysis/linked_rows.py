"""The rows that are linked to any row or shared value: as a timeline, and as an account of what is known of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from margat.database import Examples
from margat.database.index import Found, LinkIndex
from margat.inputs.book import Row, RowBook, table_name
from margat.inputs.facts import MOST_CITED, rows_along
from margat.inputs.words import share, shown
from margat.targets.choice import target_of
from margat.tasks import Numbers, Task

_MOST_PREDICTED = 1000  # of the rows that share a value


class Event(NamedTuple):
    at: float
    time: str
    row: Row
    link: str
    other: Row | None  # the far end of a row of edges


class LinkedRows:
    def __init__(self, book: RowBook) -> None:
        self.book, self.database, target = book, book.database, target_of(book.schema)
        self._ways = target.timelines(book.links)
        self._now = target.present(book.database)  # before which the other tables' rows are shown

    def of(self, node: int) -> Iterator[tuple[LinkIndex, Found]]:
        """By kind of link. An example has only those that it could see."""
        nodes, links = np.array([node]), self.book.links
        if node < self.database.num_nodes:
            example = self.database.examples(nodes)
            yield from ((way[-1], rows_along(way, example)[1]) for way in self._ways)
            return
        for link in links.indexes_from(links.node_type[node]):
            if not link.tables[link.other_type].asked:
                yield (link, link.all_rows(nodes) if self._now is None else link.earlier(nodes, np.array([self._now])))

    def timeline(self, node: int, most: int) -> tuple[list[Event], int]:
        """Its latest dated rows, the last first; and how many it has."""
        events, count = {}, 0
        for link, found in self.of(node):
            if link.relation.times is None and (link.is_to_one or link.tables[link.other_type].dating != "own"):
                continue
            times = link.times(found).at
            latest = np.argsort(-times, kind="stable")[: min(most, np.isfinite(times).sum())]
            chosen, count = (
                Found(np.array([0, len(latest)]), found.rows[latest], found.others[latest]),
                count + len(times),
            )
            rows, texts = self.book.rows_of(link, chosen), self.book.time_texts(link, times[latest])
            for at, text, row, other in zip(times[latest].tolist(), texts, rows, chosen.others.tolist(), strict=True):
                events[row] = Event(at, text, row, link.name, self.book.node(other) if row.table else None)
        return sorted(events.values(), key=lambda event: -event.at)[:most], count

    def ends(self, row: Row) -> list[tuple[str, Row]]:
        """Of a row of edges, each under its column's name."""
        relation, place = self.book.relation_of(row)
        return [
            (role, self.book.node(int(node)))
            for role, node in zip(relation.roles, relation.ends[:, place], strict=True)
        ]

    def neighbours(self, row: Row) -> list[tuple[str, np.ndarray]]:
        """By kind of link, the distinct nodes at the other ends, the last first."""
        if row.table is not None:
            return [(role, np.array([end.place])) for role, end in self.ends(row)]
        kinds = [(link.name, found.others[::-1]) for link, found in self.of(row.place) if len(found.rows)]
        return [(name, nodes[np.sort(np.unique(nodes, return_index=True)[1])]) for name, nodes in kinds]

    def account(
        self, row: Row, task: Task, examples: Examples, predict: Callable[[np.ndarray], np.ndarray]
    ) -> list[tuple[str, list[Row]]]:
        """For a row that is not predicted: a sentence on each kind of link, with the rows that it cites."""
        sentences = []
        for name, nodes in self.neighbours(row):
            table = table_name(self.book.table_of(Row(int(nodes[0]))))
            sentence = f"linked to {len(nodes):,} of {table}, by {name}"
            if row.table is not None or (len(nodes) == 1 and name.startswith(f"{self.book.table_of(row)}.")):
                sentence = f"its {name.rpartition('.')[2]} is {self.book.keys([self.book.node(int(nodes[0]))])[0]}"
            elif nodes[0] < self.database.num_nodes:
                more, nodes = _about_examples(self.book, task, examples, nodes, predict)
                sentence += more
            sentences.append((sentence, [self.book.node(node) for node in nodes[:MOST_CITED].tolist()]))
        return sentences


def _about_examples(
    book: RowBook, task: Task, examples: Examples, nodes: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
) -> tuple[str, np.ndarray]:
    """Their labels and predictions beside the usual; and the nodes, with the most telling first."""
    is_known = task.learnable(examples.labels)
    known, all_known, nodes = (
        examples.labels[nodes[is_known[nodes]]],
        examples.labels[is_known],
        nodes[:_MOST_PREDICTED],
    )
    predictions = predict(nodes)
    if isinstance(task, Numbers):
        text = (
            f"; their mean label is {shown(known.mean())} (usually {shown(np.median(all_known))})" if len(known) else ""
        )
        return f"{text}; their mean prediction is {shown(predictions[:, 0].mean())}", nodes[
            np.argsort(-predictions[:, 0], kind="stable")
        ]
    chosen = task.class_of_interest(None)
    chosen, text = int(predictions.mean(0).argmax()) if chosen is None else chosen, ""
    name = book.class_name(task, chosen)
    if len(known):
        count, rate = (
            task.label_memberships(known)[:, chosen].sum(),
            task.label_memberships(all_known)[:, chosen].mean(),
        )
        text = (
            f"; {count:,} of their {len(known):,} labels {'is' if count == 1 else 'are'} {name} (usually {share(rate)})"
        )
    chances = predictions[:, chosen]
    return f"{text}; their mean probability of {name} is {share(chances.mean())}", nodes[
        np.argsort(-chances, kind="stable")
    ]
