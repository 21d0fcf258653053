"""Any row of the user's tables, or any shared value, under the key by which it is cited and opened.

The key of a row to predict is its id. Any other is `TABLE/ID`, or `TABLE/row N` in a table with no ids.
"""

import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.ids import find_node, graph_column, node_names
from margat.database.index import Found, LinkIndex
from margat.database.rows import Relation
from margat.errors import MargatError
from margat.features.cells import Cell
from margat.inputs.nouns import table_name
from margat.inputs.words import rounded, shown
from margat.tables.columns.dates import as_iso
from margat.tables.columns.ids import locate
from margat.tables.names import find, fold
from margat.tables.schemas import clock
from margat.tables.schemas.schema import Schema
from margat.tasks import Task

_MOST_CELLS, _LONGEST_CELL = 40, 200
_STAMP = re.compile(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.0+\b)?")  # which reads better with a space, and no zeros


class Row(NamedTuple):
    """A node; or, with a `table`, the row at this `place` in a table of edges."""

    place: int
    table: str | None = None


def split_key(schema: Schema | None, key: Any) -> tuple[str | None, Any]:
    """The table that a key begins with, if any, and the rest."""
    tables = {table_name(name): name for name, table in schema.tables.items() if not table.asked} if schema else {}
    prefix, slash, rest = str(key).strip().partition("/")
    return (tables[found], rest) if slash and (found := find(list(tables), prefix)) else (None, key)


class RowBook:
    """If the `quoted` columns are given, each by its table and its name, no other's cells are told."""

    def __init__(self, database: Database, quoted: set[tuple[str, str]] | None = None) -> None:
        self.database, self.links, self.schema, self.quoted = database, database.links, database.schema, quoted
        self._places = {table.name: place for place, table in enumerate(self.links.tables)}
        self._spellings: dict[tuple[str, str], dict[str, str]] = {}

    @cached_property
    def _examples(self) -> dict[int, int]:
        """Of a question's entities, which stand for them."""
        if self.links.to_entity is None:
            return {}
        examples, entities = self.links.to_entity.relation.ends.tolist()
        return dict(zip(entities, examples, strict=True))

    def node(self, node: int) -> Row:
        return Row(self._examples.get(node, node))

    def subjects_of(self, examples: np.ndarray) -> np.ndarray:
        """The nodes that they are about: their entities, or else themselves."""
        link = self.links.to_entity
        return examples if link is None else link.all_rows(examples).others

    def is_predicted(self, row: Row) -> bool:
        return row.table is None and row.place < self.database.num_nodes

    def has_id(self, row: Row) -> bool:
        """Or else only its place in a file."""
        return row.table is None and (
            self.is_predicted(row) or self.links.tables[self.links.node_type[row.place]].ids.dtype == pl.String
        )

    def prefix_of(self, table: str) -> str:
        """Of the keys of a table's rows."""
        subject = self.links.tables[0 if self.links.to_entity is None else self.links.to_entity.other_type].name
        return "" if table in (subject, self.schema and self.schema.main) else f"{table_name(table)}/"

    def rows_of(self, link: LinkIndex, found: Found) -> tuple[np.ndarray, str | None]:
        """The fields of their `Row`s. A table of edges has rows of its own, and any other link's are nodes."""
        if link.relation.table in self._places or link.topology is not None:
            return found.others, None
        return link.relation.rows[found.rows], link.relation.table

    def relation_of(self, row: Row) -> tuple[Relation, int]:
        """Of a row of edges, and its place there."""
        for relation in (each for each in self.links.relations if each.table == row.table):
            place = int(np.searchsorted(relation.rows, row.place))
            if relation.rows[place : place + 1].tolist() == [row.place]:
                return relation, place
        raise KeyError(row)

    def table_of(self, row: Row) -> str:
        return row.table or self.links.tables[self.links.node_type[row.place]].name

    def names(self, nodes: np.ndarray) -> list[str]:
        return [shown(name) for name in node_names(self.database, nodes).cast(pl.String).to_list()]

    def keys(self, rows: list[Row]) -> list[str]:
        nodes = np.array([row.place for row in rows if row.table is None], np.int64)
        names = node_names(self.database, nodes).cast(pl.String)
        if graphs := graph_column(self.database, nodes):
            names = graphs["graph"] + "/" + names
        ids, keys = iter(names.to_list()), []
        for row in rows:
            if row.table is None:
                keys.append(next(ids) if self.is_predicted(row) else f"{table_name(self.table_of(row))}/{next(ids)}")
            else:
                relation, place = self.relation_of(row)
                keys.append(f"{row.table}/row {relation.lines[place]}")
        return keys

    def _in_table(self, table: str, name: str) -> Row | None:
        number = name.removeprefix("row").strip()
        if table in self._places:
            ids = self.links.tables[self._places[table]].ids
            place = locate(ids.cast(pl.String), pl.Series([name if ids.dtype == pl.String else number]))[0]
            return None if place is None else self.node(int(self.links.starts[self._places[table]]) + place)
        for relation in (each for each in self.links.relations if each.table == table):
            if number.isdecimal() and len(places := relation.rows[relation.lines == int(number)]):
                return Row(int(places[0]), table)
        return None

    def find(self, key: Any) -> Row:
        table, name = split_key(self.schema, key)
        try:
            return Row(find_node(self.database, key))
        except MargatError:
            if table is None or self.schema is None:
                raise
        if table == self.schema.main:
            return Row(find_node(self.database, name))
        if (row := self._in_table(table, name.strip())) is None:
            raise MargatError(
                f"{table_name(table)} has no linked row {name!r}. Give one of its ids, or `row N` if it has none."
            )
        return row

    def quotes(self, table: str, column: str) -> bool:
        """Ids and times are always told, since rows are cited by them."""
        if self.quoted is None or self.schema is None or (roles := self.schema.tables.get(table)) is None:
            return True
        is_named = bool({(table, column), (roles.late_of, column)} & self.quoted)
        return is_named or column in (roles.id, roles.time, *roles.links)

    def told_columns(self, table: str) -> list[str]:
        """Unless others were chosen, those that the model may read: no label, and nothing that was known only later."""
        tables = self.database.tables
        if tables is None or tables.given.chunked or table not in tables.tables:
            return []
        roles, chosen = tables.schema.tables[table], sorted(name for owner, name in self.quoted or () if owner == table)
        columns = dict.fromkeys([*filter(None, [roles.time]), *roles.links, *chosen, *roles.features])
        present = set(tables.tables[table].columns)
        return [each for each in columns if each in present and self.quotes(table, each)][:_MOST_CELLS]

    def texts(self, table: str, column: str, places: np.ndarray) -> list[str]:
        """The cells at these places in one of the user's tables, as they were written. An empty one is ""."""
        assert self.database.tables is not None
        cells = self.database.tables.tables[table].values(column).gather(places)
        if cells.dtype.is_nested():
            return [shown(str(cell), _LONGEST_CELL) for cell in cells.to_list()]
        form = self.database.tables.schema.tables[table].columns.get(column)
        is_number, distinct = form is not None and form.type == "number", cells.drop_nulls().unique()
        texts = [
            "" if cell == "\\N" else shown(_STAMP.sub(r"\1 \2", str(cell)), _LONGEST_CELL)
            for cell in distinct.to_list()
        ]
        texts = [rounded(text, 8) for text in texts] if is_number else texts
        return cells.replace_strict(distinct, texts, default="", return_dtype=pl.String).to_list()

    def written(self, table: str, column: str, places: np.ndarray) -> list[str] | None:
        """The same, or None where the tables are not at hand, as for a store."""
        tables = self.database.tables
        if tables is None or tables.given.chunked or column not in tables.tables[table].columns:
            return None
        return self.texts(table, column, places)

    def spelling(self, cell: Cell) -> str:
        """A category as the table has it, where a feature knows it in lower case."""
        tables, key = self.database.tables, (cell.table, cell.column)
        if tables is not None and key not in self._spellings and cell.column in tables.tables[cell.table].columns:
            distinct = tables.tables[cell.table].values(cell.column).drop_nulls().unique(maintain_order=True)
            self._spellings[key] = {fold(str(each)): str(each) for each in distinct.reverse().to_list()}
        return self._spellings.get(key, {}).get(str(cell.value), str(cell.value))

    def places_of(self, rows: list[Row]) -> tuple[str, np.ndarray]:
        """Of rows of one table: the user's table that holds their cells, and their places in it."""
        places = np.array([row.place for row in rows])
        if rows[0].table is not None:
            return rows[0].table, places
        nodes = self.subjects_of(places) if self.is_predicted(rows[0]) else places
        number = self.links.node_type[nodes[0]]
        name = self.links.tables[number].name if number or self.schema is None else self.schema.main
        return name, nodes - self.links.starts[number]

    def cells(self, row: Row) -> dict[str, str]:
        table, places = self.places_of([row])
        return {column: self.texts(table, column, places)[0] for column in self.told_columns(table)}

    def label_name(self) -> str | None:
        """The column that is predicted, if there is one with a telling name."""
        labels = self.schema.tables[self.schema.main].label if self.schema else []
        return labels[0] if len(labels) == 1 and labels != ["label"] else None

    def class_name(self, task: Task, number: int) -> str:
        """A class such as 1 or true needs its column's name."""
        name, column = shown(task.group_names()[number]), self.label_name()
        is_bare = name.isdecimal() or name.lower() in ("true", "false", "yes", "no")
        return f"{column} = {name}" if is_bare and column else name

    @property
    def own_clock(self) -> str:
        """The column that dates the rows to predict."""
        roles = None if self.schema is None else self.schema.tables[self.schema.main]
        return (roles and (roles.time or roles.split_by)) or "time"

    def clock_of(self, link: LinkIndex) -> tuple[float | None, str]:
        """A day's length in the times of a link's rows, if those are dates; and the column that holds them."""
        if self.schema is None:
            return None, "time"
        schema = self.schema
        if schema.hides_later_rows:  # all tables are then on one clock
            table = schema.asking.clock if schema.asking else schema.main
            return schema.ticks_per_day, schema.tables[table].time or "time"
        dated = (schema.tables[name] for name in (link.relation.table, link.other_table))
        roles = next((each for each in dated if each.time_format), None)
        if roles is None or roles.time_format is None:
            return None, "time"
        unit = "days" if roles.time_format.type == "date" else schema.epoch_unit
        if unit is None and link.relation.times is not None:
            unit = clock.stamp_unit(link.relation.times.at[:1000])
        return clock.TICKS.get(unit or ""), roles.time or "time"

    def times_of(self, rows: list[Row]) -> list[str] | None:
        """Of nodes of one table, if that has times of its own on the examples' clock."""
        table = self.links.tables[self.links.node_type[rows[0].place]].name
        if self.schema is None or table not in self.schema.hides_later_rows or self.is_predicted(rows[0]):
            return None
        assert self.links.times is not None
        times, day = self.links.times.at[[row.place for row in rows]], self.schema.ticks_per_day
        if day is None:
            return [f"{time:.12g}" if np.isfinite(time) else "" for time in times]
        days = np.where(np.isfinite(times), np.round(times / day * 86_400) / 86_400, np.nan)
        return as_iso(days).str.replace("T", " ").fill_null("").to_list()
