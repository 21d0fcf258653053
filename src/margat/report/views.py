"""The rows that the page can open, each with its reasons, its timeline and its links."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from margat.analysis.explain import Explainer
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.linked_rows import LinkedRows, Neighbour
from margat.analysis.reasoning import Explanation
from margat.analysis.wording import Reason, with_effects
from margat.inputs.book import Row
from margat.report.page_data import PageData, clipped

MOST_OPENED, MOST_OTHERS = 10_000, 5000  # rows to predict, and of other tables
MOST_NEIGHBOURS, _MOST_EVENTS = 24, 8
_MOST_RANKED = 200  # of a row's links of one kind, among which those with the most attention are shown
_ITSELF = "\0"  # stands for a view's own id in its sentence, which many views then share


class Views:
    """Of one database. A `suffix` tells their keys from those of the same rows in another."""

    def __init__(self, analysis: GraphAnalysis, explainer: Explainer, page: PageData, suffix: str = "") -> None:
        self.analysis, self.explainer, self.page, self.suffix = analysis, explainer, page, suffix
        self.book, self.linked = explainer.wording.book, LinkedRows(explainer.wording.book)
        explainer.wording.predictions = analysis.predictions
        self.explained: dict[int, Explanation] = {}
        self.cited: dict[Row, None] = {}  # by the lists, in order
        self.remarks: dict[int, str] = {}  # what a list says of a node
        self.suspects: dict[int, set[int]] = defaultdict(set)
        self._numbers: dict[Row, int] = {}

    def open(self, nodes: np.ndarray) -> None:
        new = np.array([node for node in dict.fromkeys(nodes.tolist()) if node not in self.explained], np.int64)
        self.explained |= {each.node: each for each in self.explainer.explain(new, self.analysis.outputs[new])}

    def reasons(self, nodes: np.ndarray) -> list[list[Reason]]:
        """The same that their views have."""
        self.open(nodes)
        return [self.explained[node].reasons for node in nodes.tolist()]

    def cite(self, rows: list[Row]) -> list[str]:
        """Their keys, which will open. They must be nodes."""
        self.cited |= dict.fromkeys(rows)
        return self.book.keys(rows)

    def _numbered(self, rows: Iterable[Row]) -> list[int]:
        return self.page.numbers(rows, self._numbers)

    def _attention(self, node: int) -> dict[int, float]:
        if self.analysis.attention is None:
            return {}
        pointer, sources = self.book.database.topology.neighbours.arrays()
        entries, weights = slice(pointer[node], pointer[node + 1]), defaultdict[int, float](float)
        for source, weight in zip(sources[entries].tolist(), self.analysis.attention[entries].tolist(), strict=True):
            weights[source] += weight
        return {source: round(weight, 3) for source, weight in weights.items()}

    def _links(self, node: int, neighbours: list[Neighbour]) -> list[tuple[int, int, float | None, bool]]:
        """The suspect ones first, even if the model does without them, and then by attention."""
        suspects, weights = self.suspects.get(node, set()), self._attention(node)
        kinds = defaultdict[int, list[str]](list)
        for row, link in neighbours:
            kinds[row.place].append(link)
        others = sorted(kinds.keys() - {node} | suspects)
        others.sort(key=lambda other: (other not in suspects, -weights.get(other, 0)))
        others = others[: max(MOST_NEIGHBOURS, len(suspects))]
        return [
            (number, self.page.text("; ".join(kinds[other])), weights.get(other), other in suspects)
            for other, number in zip(others, self._numbered(map(Row, others)), strict=True)
        ]

    def _add(self, nodes: np.ndarray, sentences: list[str], reasons: list[list[tuple[str, str, list[Row]]]]) -> None:
        """Of nodes of one table."""
        page, most = self.page, MOST_NEIGHBOURS if self.analysis.attention is None else _MOST_RANKED
        has_links = self.analysis.run.target.names_links
        neighbours = self.linked.neighbours(nodes, most) if has_links else [[]] * len(nodes)
        parts = self.linked.counts(nodes), self.linked.timelines(nodes, _MOST_EVENTS), neighbours
        for node, sentence, told, counts, events, near in zip(nodes.tolist(), sentences, reasons, *parts, strict=True):
            page.views.append(
                [
                    self._numbered([Row(node)])[0],
                    page.text(self.suffix),
                    page.text(sentence),
                    [(page.text(effect), page.text(text), *self._numbered(rows)) for effect, text, rows in told],
                    page.text(counts),
                    self._numbered(events),
                    self._links(node, near) if near or node in self.suspects else [],
                ]
            )

    def _sentences(self, nodes: np.ndarray) -> Iterator[str]:
        analysis, wording = self.analysis, self.explainer.wording
        for node, label in zip(nodes.tolist(), clipped(analysis.text(analysis.examples.labels[nodes])), strict=True):
            found = self.explained[node]
            answer = wording.answer(_ITSELF, analysis.predictions[node], found.toward, found.usual)
            is_given = label is not None and not analysis.run.target.makes_labels
            labelled = f"It is labelled {label or 'with none'}." if is_given else ""
            yield " ".join(filter(None, [answer, labelled, self.remarks.get(node)]))

    def _add_predictions(self) -> None:
        self.open(np.array([row.place for row in self.cited if self.book.is_predicted(row)], np.int64))
        nodes, task = np.array(list(self.explained), np.int64), self.analysis.task
        reasons = [with_effects(task, each.reasons, each.rest) for each in self.explained.values()]
        if len(nodes):
            self._add(nodes, list(self._sentences(nodes)), reasons)

    def _others(self, most: int) -> np.ndarray:
        """The other tables' rows that have ids: those that the lists cite, and then those with the most links."""
        links, subject = self.book.links, self.analysis.run.target.subject_table
        tables = [
            number
            for number, each in enumerate(links.tables)
            if number and each.name != subject and len(each.ids) and self.book.has_id(Row(links.starts[number]))
        ]
        degrees = np.zeros(links.starts[-1])
        for relation in links.relations if tables else ():
            degrees += np.bincount(relation.ends.ravel(), minlength=len(degrees))
        nodes = np.flatnonzero(np.isin(links.node_type, tables))
        cited = [row.place for row in self.cited if not self.book.is_predicted(row)]
        return np.union1d(nodes[np.argsort(-degrees[nodes], kind="stable")[:most]], np.array(cited, np.int64))

    def finish(self, most_others: int) -> None:
        """Call it once the lists are made."""
        analysis, others = self.analysis, self._others(most_others)
        self._add_predictions()
        types = self.book.links.node_type[others]
        for nodes in (others[types == number] for number in np.unique(types)):
            accounts = self.linked.accounts(nodes, analysis.task, analysis.examples, analysis.predictions.__getitem__)
            sentence = f"{_ITSELF} has no prediction, since only {self.explainer.wording.noun.many} do."
            self._add(nodes, [sentence] * len(nodes), [[("", text, rows) for text, rows in each] for each in accounts])
        self.page.describe(analysis, self.book, self._numbers, self.linked.date_columns, self.cited)
