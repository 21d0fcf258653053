"""A graph's links, labels and columns in the words of a reviewer."""

from functools import cached_property

import numpy as np
from scipy import sparse

from margat.analysis.links import link_columns
from margat.analysis.rows import Row, RowBook, table_name
from margat.analysis.words import rounded, shown, with_usual
from margat.database.ids import node_names
from margat.features.columns import Column, empty_sign, original_numbers, source_of
from margat.run.run import Prepared
from margat.tables.formats.lines import ROW
from margat.tasks import Task

_MOST_COMPARED, _MOST_SIMILAR = 20_000, 3  # labelled rows


class Wording:
    def __init__(self, prepared: Prepared, task: Task, quoted: set[tuple[str, str]] | None = None) -> None:
        self.encoded, self.examples = prepared
        self.database, self.task, self.book = prepared.database, task, RowBook(prepared.database, quoted)

    @cached_property
    def feature_names(self) -> list[str]:
        return self.encoded.feature_names()

    @cached_property
    def _columns(self) -> dict[str, Column]:
        """Those of the table to predict."""
        encoder = self.database.encoder
        return {} if encoder is None else {each["name"]: each for each in next(iter(encoder.columns.values()))}

    @cached_property
    def has_own_features(self) -> bool:
        encoder = self.database.encoder
        return bool(self.database.x.shape[1] and (encoder is None or self._columns or encoder.matrix))

    def topic(self, name: str) -> str:
        """Features of one topic are one reason: all of a category, a number and its being empty, or one word."""
        for column in self._columns.values():
            if name == f"{column['name']} is missing" or (
                column["type"] == "category" and name.startswith(f"{column['name']}: ")
            ):
                return column["name"]
        return name

    def _sample(self, places: slice) -> np.ndarray:
        count = self.database.num_nodes
        rows = self.database.x[: count : 1 + count // 1000][:, places]
        return rows.toarray() if sparse.issparse(rows) else rows

    def _category(self, node: int, column: Column) -> str:
        name, values = column["name"], column["values"]
        first = self.feature_names.index(f"{name}: {values[0]}")
        own = sparse.csr_array(self.database.x[[node]][:, first : first + len(values)]).toarray()[0]
        counts = self._sample(slice(first, first + len(values))).mean(0)
        cell = self._cell(node, name) or (shown(values[own.argmax()]) if own.any() else "missing")
        sentence = f"{name} is {cell if cell == 'missing' else repr(cell)}"
        if counts.max() < 0.5:
            return sentence
        return with_usual(
            sentence, repr(shown(values[own.argmax()])) if own.any() else "", repr(shown(values[counts.argmax()]))
        )

    def feature(self, node: int, name: str, place: int) -> str:
        """The node's value of the feature at this `place`, beside what is usual. `name` is its `topic`."""
        value, column = float(self.database.x[node, place]), self._columns.get(name)
        owner = column or next((each for each in self._columns.values() if name.startswith(f"{each['name']}: ")), None)
        if owner is not None and not self.book.quotes(self.book.table_of(Row(node)), source_of(owner)):
            return f"its {source_of(owner)}"
        if column is None:
            if owner is not None:
                word = name[len(owner["name"]) + 2 :].replace("…", "")
                return f"{owner['name']} {'has' if value else 'lacks'} {shown(word)!r}"
            usual = np.median(self._sample(slice(place, place + 1)))
            return with_usual(f"{name} is {shown(value)}", shown(value), shown(usual))
        if column["type"] == "category":
            return self._category(node, column)
        cell, first = self._cell(node, name), self.feature_names.index(name)
        value = float(self.database.x[node, first])
        if column["type"] == "number":
            sign_place, sign = empty_sign(first, column)
            is_empty = self.database.x[node, sign_place] == np.float32(sign)
            given = "missing" if is_empty else rounded(cell) or shown(original_numbers(np.array([value]), column)[0])
            return with_usual(f"{name} is {given}", given, shown(float(column["median"])))
        if column["type"] == "boolean":
            return f"{name} is {cell or ('true' if value else 'false')}"
        return f"{name} is {cell}" if cell and column["type"] == "date" else f"its {name}"

    def similar_rows(self, node: int, topic: str) -> tuple[str, list[Row]] | None:
        """If the topic is a text's meaning: the labelled rows whose text is most like the node's."""
        if (column := self._columns.get(topic)) is None or "source" not in column:
            return None
        labels, time = self.encoded.known_labels, self.encoded.examples(np.array([node])).time
        is_known = labels.shown if time is None or labels.known_at is None else labels.shown & (labels.known_at < time)
        known = np.setdiff1d(np.flatnonzero(is_known), node)[-_MOST_COMPARED:]
        places = slice(first := self.feature_names.index(topic), first + len(column["mean"]))
        own, others = (sparse.csr_array(self.database.x[rows][:, places]).toarray() for rows in ([node], known))
        if not own.any():
            return f"{column['source']} is empty", []
        if not len(known) or (self.database.timed and labels.known_at is None):
            return f"what its {column['source']} says", []
        cosines = others @ own[0] / np.linalg.norm(others, axis=1).clip(1e-9)
        nearest = known[np.argsort(-cosines, kind="stable")[:_MOST_SIMILAR]]
        texts = self.task.text(self.examples.labels[nearest], self.examples.classes)
        pairs = zip(node_names(self.database, nearest), texts, strict=True)
        listed = ", ".join(f"{shown(str(name))} (labelled {shown(label)})" for name, label in pairs)
        return f"{column['source']} reads most like that of {listed}", [Row(each) for each in nearest.tolist()]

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
        oriented = (
            topology.directed if topology.edge_type is None else topology.kinds[topology.edge_type[edge]].oriented
        )
        if not oriented or topology.timed:
            return "with"
        return "from" if topology.index[0, edge] == other else "to"

    def _linked_row(self, kind: str, other: int, name: str) -> str:
        """A row that a column links it with; or an earlier one, that a column links to the same."""
        table, details = table_name(self.book.table_of(Row(other))), self._details(Row(other))
        text = f"{table} {name}" if table != "nodes" else f"row {name}"
        if kind.startswith("earlier ") and self.database.question is None:
            text = f"the earlier {text}, with the same {kind.rpartition('.')[2]}"
        return text + (f" ({details})" if details else "")

    def links(self, edges: np.ndarray, others: np.ndarray, read: np.ndarray) -> list[str]:
        """For each edge: its kind and row, the node at its other end, and that node's label, if the model `read` it."""
        database, count = self.database, len(edges)
        columns = {name: values.to_list() for name, values in link_columns(database, edges).items()}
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
