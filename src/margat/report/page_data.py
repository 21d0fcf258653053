"""What the page's script reads: views, the rows that they refer to, and each distinct text once."""

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from margat.analysis.graph_analysis import GraphAnalysis
from margat.inputs.book import Row, RowBook
from margat.inputs.nouns import table_name
from margat.inputs.words import shown
from margat.report.charts import COLOURS


def clipped(values: pl.Series) -> list[str | None]:
    return [None if value is None else shown(value, 80) for value in values.to_list()]


class PageData:
    def __init__(self) -> None:
        self.views: list[list[Any]] = []
        self._texts: dict[str, int] = {"": 0}
        self._count = 0
        self._rows: list[Any] = []
        self._tables: list[dict[str, Any]] = []
        self._marks: dict[int, list[Any]] = {}  # of a row to predict: its label, prediction and colour

    def text(self, text: str | None) -> int:
        return self._texts.setdefault(text or "", len(self._texts))

    def texts(self, texts: Iterable[str | None]) -> list[int]:
        return list(map(self.text, texts))

    def numbers(self, rows: Iterable[Row], known: dict[Row, int]) -> list[int]:
        """`known` has the numbers of one database's rows, which `describe` must be given in the end."""
        numbers = []
        for row in rows:
            if row not in known:
                known[row], self._count = self._count, self._count + 1
            numbers.append(known[row])
        return numbers

    def _described(
        self, book: RowBook, rows: list[Row], date: str | None, named: Container[Row]
    ) -> list[tuple[int, ...]]:
        """Of one table. A row has its table's number, its key if it has an id or is `named`, and its cells."""
        table, places = book.places_of(rows)
        columns, roles = book.told_columns(table), None if book.schema is None else book.schema.tables.get(table)
        cells = [self.texts(book.texts(table, column, places)) for column in columns]
        time = next((each for each in (roles and roles.time, date) if each in columns), None)
        if time is None and rows[0].table is None and (times := book.times_of(rows)) is not None:
            time, columns, cells = "time", ["time", *columns], [self.texts(times), *cells]
        links = {} if roles is None else roles.links
        self._tables.append(
            {
                "name": table_name((roles and roles.late_of) or table),
                "columns": columns,
                "time": -1 if time is None else columns.index(time),
                "links": [book.prefix_of(links[column]) if column in links else None for column in columns],
            }
        )
        is_named = [row in named for row in rows] if columns and not book.has_id(rows[0]) else [True] * len(rows)
        names = iter(self.texts(book.keys(list(compress(rows, is_named)))))
        keys = [next(names) if each else 0 for each in is_named]
        return list(zip([len(self._tables) - 1] * len(rows), keys, *cells, strict=True))

    def describe(
        self,
        analysis: GraphAnalysis,
        book: RowBook,
        known: dict[Row, int],
        dates: dict[str, str],
        named: Container[Row],
    ) -> None:
        """`dates` are the columns that date the tables with no time."""
        by_table, types = defaultdict[str | int, list[Row]](list), book.links.node_type
        for row, number in zip(known, types[[0 if row.table else row.place for row in known]].tolist(), strict=True):
            by_table[row.table or number].append(row)
        self._rows += [None] * (self._count - len(self._rows))
        for table, rows in by_table.items():
            for row, described in zip(rows, self._described(book, rows, dates.get(str(table)), named), strict=True):
                self._rows[known[row]] = described
        nodes = np.array([row.place for row in by_table[0]], np.int64)
        labels, decided = (
            self.texts(clipped(analysis.text(each[nodes]))) for each in (analysis.examples.labels, analysis.decided)
        )
        colours = analysis.task.memberships(analysis.predictions[nodes]).argmax(1).clip(max=len(COLOURS) - 1).tolist()
        for row, *marks in zip(by_table[0], labels, decided, colours, strict=True):
            self._marks[known[row]] = marks

    def whole(self) -> dict[str, Any]:
        return {
            "texts": list(self._texts),
            "tables": self._tables,
            "rows": self._rows,
            "marks": self._marks,
            "views": self.views,
        }
