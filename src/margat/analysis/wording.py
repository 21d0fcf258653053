"""A graph's links, labels and columns in the words of a reviewer."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from margat.analysis.links import link_columns
from margat.database.ids import node_names
from margat.features.columns import Column, original_numbers
from margat.models.predictor import Reading
from margat.run.run import Prepared
from margat.tables.formats.lines import ROW
from margat.tasks import Task

_MOST_CELLS = 3  # of a link's row
_LONGEST = 40


def shown(value: Any) -> str:
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return "missing"
        return f"{value:,.0f}" if abs(float(value)) >= 1000 else f"{value:.3g}"
    text = str(value).removesuffix(" 00:00:00")
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def reading_text(reading: Reading) -> str:
    return f"{reading.name} is {shown(reading.value)} (usually {shown(reading.usual)})"


class Wording:
    def __init__(self, prepared: Prepared, task: Task) -> None:
        self.encoded, self.database, self.examples, self.task = (
            prepared.encoded,
            prepared.database,
            prepared.examples,
            task,
        )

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

    def feature(self, node: int, name: str, place: int) -> str:
        """The node's value of the feature at this `place`, beside what is usual."""
        value, column = float(self.database.x[node, place]), self._columns.get(name)
        if column is None:
            owner = next((each for each in self._columns.values() if name.startswith(f"{each['name']}: ")), None)
            if owner is not None:
                verbs = ("lacks", "has") if owner["type"] == "text" else ("is not", "is")
                return f"{owner['name']} {verbs[bool(value)]} {shown(name[len(owner['name']) + 2 :])!r}"
            if name.endswith(" is missing"):
                return name if value else name.replace(" is missing", " is given")
            usual = (
                0.0
                if sparse.issparse(self.database.x)
                else np.median(self.database.x[:: 1 + len(self.database.x) // 1000, place])
            )
            return f"{name} is {shown(value)} (usually {shown(usual)})"
        cell = self._cell(node, name)
        if column["type"] == "number":
            given = cell or shown(original_numbers(np.array([value]), column)[0])
            return f"{name} is {given} (usually {shown(float(column['median']))})"
        if column["type"] == "boolean":
            return f"{name} is {cell or ('true' if value else 'false')}"
        return f"{name} is {cell}" if cell and column["type"] == "date" else f"its {name}"

    def _cell(self, node: int, name: str) -> str | None:
        tables = self.database.tables
        if tables is None or tables.given.chunked or name not in (table := tables.tables[tables.schema.main]).columns:
            return None
        return "missing" if (cell := table.values(name)[node]) is None else shown(cell)

    def _row(self, table: str, line: int) -> str:
        """The time and the first few columns of one of the user's rows."""
        tables = self.database.tables
        if tables is None or table not in tables.tables or table == tables.schema.main:
            return ""
        roles, frame = tables.schema.tables[table], tables.tables[table].frame
        row = frame.row(min(int(np.searchsorted(frame[ROW].to_numpy(), line)), len(frame) - 1), named=True)
        names = [*[name for name in roles.features if name != roles.time][:_MOST_CELLS], roles.time or ""]
        return ", ".join(f"{name} {shown(row[name])}" for name in names if row.get(name) is not None)

    def _way(self, edge: int, other: int) -> str:
        """The words before the other end's id."""
        topology = self.database.topology
        if other >= self.database.num_nodes:
            links = self.database.links
            return f"with {links.tables[links.node_type[other]].name.removesuffix(' (values)')}"
        oriented = (
            topology.directed if topology.edge_type is None else topology.kinds[topology.edge_type[edge]].oriented
        )
        if not oriented or topology.timed:
            return "with"
        return "from" if topology.index[0, edge] == other else "to"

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
            cells = "" if line is None else self._row(table, line)
            if rows and rows > 1:
                cells = f"{rows:,} rows" + (f"; the first has {cells}" if cells else "")
            text = f"{'link' if kind == 'edges' else kind} {self._way(edges[place], others[place])} {shown(str(name))}"
            text += f" ({cells})" if cells else ""
            texts.append(text + (f", which is labelled {shown(labels[place])}" if read[place] else ""))
        return texts
