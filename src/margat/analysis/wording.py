"""A graph's links, labels and columns in the words of a reviewer."""

from functools import cached_property

import numpy as np

from margat.database.ids import node_names
from margat.features.cells import Cell, Feature, features_by_table, node_cells
from margat.features.text import letters_of
from margat.inputs.book import Row, RowBook, table_name
from margat.inputs.words import Sentence, rounded, shown, with_usual
from margat.run.run import Prepared
from margat.tables.formats.lines import ROW
from margat.tasks import Task

_MOST_COMPARED, _MOST_SIMILAR = 20_000, 3  # labelled rows


def title_of(feature: Feature) -> str:
    """The parts of a date or of a vector share their column's name."""
    if feature.column is not None and feature.cell.part in ("sine", "cosine", "dimension", "meaning"):
        return feature.column["name"]
    return str(feature.cell)


def topic_of(feature: Feature) -> str:
    """Features of one topic are one reason: all of a category, a number and its being empty, or one word."""
    return feature.cell.column if feature.cell.part in ("category", "missing") else title_of(feature)


class Wording:
    def __init__(self, prepared: Prepared, task: Task, quoted: set[tuple[str, str]] | None = None) -> None:
        self.encoded, self.examples = prepared
        self.target = prepared.target
        self.database, self.task, self.book = prepared.database, task, RowBook(prepared.database, quoted)

    @cached_property
    def features(self) -> list[Feature]:
        """Those of the table to predict."""
        return next(iter(features_by_table(self.database).values()))

    def _cells_like(self, feature: Feature) -> list[Cell]:
        """All the categories of its column, or all the numbers of its vector."""
        return [each.cell for each in self.features if each.cell.key[:3] == feature.cell.key[:3]]

    def _values(self, cells: list[Cell], nodes: np.ndarray | list[int]) -> np.ndarray:
        return node_cells(self.database, 0, cells, np.asarray(nodes, np.int64))

    def _sample(self, cells: list[Cell]) -> np.ndarray:
        count = self.database.num_nodes
        return self._values(cells, np.arange(0, count, 1 + count // 1000))

    def _category(self, node: int, feature: Feature) -> Sentence:
        name, cells = feature.cell.column, self._cells_like(feature)
        own, shares = self._values(cells, [node])[0], self._sample(cells).mean(0)
        known = shown(cells[own.argmax()].value) if own.any() else None
        cell = self._cell(node, name) or known or "missing"
        fact = f"{name} is {cell if cell == 'missing' else repr(cell)}"
        if shares.max() < 0.5:
            return Sentence(fact)
        return with_usual(fact, repr(known), repr(shown(cells[shares.argmax()].value)))

    def feature(self, node: int, feature: Feature) -> Sentence:
        """The node's cell that a feature is made from, beside what is usual."""
        cell, name = feature.cell, feature.cell.column
        if feature.column is None:
            value, usual = shown(self._values([cell], [node])[0, 0]), shown(np.median(self._sample([cell])))
            return with_usual(f"{cell} is {value}", value, usual)
        if not self.book.quotes(self.book.table_of(Row(node)), name):
            return Sentence(f"its {name}")
        if cell.part == "word":
            verb = "has" if self._values([cell], [node])[0, 0] else "lacks"
            return Sentence(f"{name} {verb} {shown(letters_of(str(cell.value)))!r}")
        if cell.part == "category":
            return self._category(node, feature)
        written = self._cell(node, name)
        if feature.kind not in ("number", "boolean"):
            return Sentence(f"{name} is {written}" if written and feature.kind == "date" else f"its {name}")
        number = self._values([Cell(cell.table, name)], [node])[0, 0]
        if feature.kind == "boolean":
            return Sentence(f"{name} is {written or {1: 'true', 0: 'false'}.get(number, 'missing')}")
        given = "missing" if np.isnan(number) else rounded(written) or shown(number)
        return with_usual(f"{name} is {given}", given, shown(float(feature.column["median"])))

    def similar_rows(self, node: int, feature: Feature) -> tuple[str, list[Row]]:
        """For a text's meaning: the labelled rows whose text is most like the node's."""
        column = feature.cell.column
        labels, time = self.encoded.known_labels, self.target.asked_at(self.examples[np.array([node])])
        is_known = labels.shown if time is None else labels.known_before(np.arange(len(labels.shown)), time)
        known = np.setdiff1d(np.flatnonzero(is_known), node)[-_MOST_COMPARED:]
        own, others = (self._values(self._cells_like(feature), rows) for rows in ([node], known))
        if not own.any():
            return f"{column} is empty", []
        if not len(known):
            return f"what its {column} says", []
        cosines = others @ own[0] / np.linalg.norm(others, axis=1).clip(1e-9)
        nearest = known[np.argsort(-cosines, kind="stable")[:_MOST_SIMILAR]]
        texts = self.task.text(self.examples.labels[nearest], self.examples.classes)
        pairs = zip(node_names(self.database, nearest), texts, strict=True)
        listed = ", ".join(f"{shown(str(name))} (labelled {shown(label)})" for name, label in pairs)
        return f"{column} reads most like that of {listed}", [Row(each) for each in nearest.tolist()]

    def _cell(self, node: int, name: str) -> str | None:
        tables = self.database.tables
        if tables is None or tables.given.chunked or name not in (table := tables.tables[tables.schema.main]).columns:
            return None
        return "missing" if (cell := table.values(name)[node]) is None else shown(cell)

    def _edge_row(self, table: str, line: int | None) -> Row | None:
        """The user's row that made an edge, if that is of a table of edges."""
        tables = self.database.tables
        if tables is None or line is None or table not in tables.schema.edge_tables:
            return None
        lines = tables.tables[table].frame[ROW].to_numpy()
        return Row(min(int(np.searchsorted(lines, line)), len(lines) - 1), table)

    def _details(self, row: Row) -> str:
        """Its first few columns, and its time."""
        roles = None if self.book.schema is None else self.book.schema.tables.get(self.book.table_of(row))
        time = self.book.cells(row).get(roles.time or "") if roles else None
        return ", ".join(filter(None, [self.book.in_brief(row), f"{roles.time} {time}" if roles and time else ""]))

    def _way(self, edge: int, other: int) -> str:
        """The words before the other end's id."""
        topology = self.database.topology
        if other >= self.database.num_nodes:
            return f"with {table_name(self.book.table_of(Row(other)))}"
        if not topology.is_oriented(edge):
            return "with"
        return "from" if topology.index[0, edge] == other else "to"

    def _linked_row(self, kind: str, other: int, name: str) -> str:
        """A row that a column links it with; or an earlier one, that a column links to the same."""
        table, details = table_name(self.book.table_of(Row(other))), self._details(Row(other))
        text = f"{table} {name}" if table != "nodes" else f"row {name}"
        if kind.startswith("earlier ") and self.target.names_links:
            text = f"the earlier {text}, with the same {kind.rpartition('.')[2]}"
        return text + (f" ({details})" if details else "")

    def links(self, edges: np.ndarray, others: np.ndarray, read: np.ndarray) -> list[str]:
        """For each edge: its kind and row, the node at its other end, and that node's label, if the model `read` it."""
        database, count = self.database, len(edges)
        columns = {name: values.to_list() for name, values in database.edges.origins(edges).items()}
        if not columns:
            lines = database.topology.first_line
            columns = {"link": ["link"] * count, "table": ["edges"] * count, "rows": [1] * count}
            columns["row"] = [None] * count if lines is None else [lines[edge] if edge >= 0 else None for edge in edges]
        labels, texts = self.task.text(self.examples.labels[np.where(read, others, 0)], self.examples.classes), []
        for place, name in enumerate(node_names(database, others)):
            kind, table, line, rows = (columns[key][place] for key in ("link", "table", "row", "rows"))
            if table in (each.name for each in database.links.tables):
                text = self._linked_row(kind, int(others[place]), shown(str(name)))
            else:
                details = "" if (row := self._edge_row(table, line)) is None else self._details(row)
                if rows and rows > 1:
                    details = f"{rows:,} rows" + (f"; the first has {details}" if details else "")
                text = (
                    f"{'link' if kind == 'edges' else kind} {self._way(edges[place], others[place])} {shown(str(name))}"
                )
                text += f" ({details})" if details else ""
            texts.append(text + (f", which is labelled {shown(labels[place])}" if read[place] else ""))
        return texts
