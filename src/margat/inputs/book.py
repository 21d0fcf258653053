"""Any row of the user's tables, or any shared value, under the key by which it is cited and opened.

The key of a row to predict is its id. Any other is `TABLE/ID`, or `TABLE/row N` in a table with no ids.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.ids import find_node, graph_column, node_names
from margat.database.index import Found, LinkIndex
from margat.database.rows import Relation
from margat.errors import MargatError
from margat.inputs.words import rounded, shown
from margat.tables.columns.dates import as_iso
from margat.tables.columns.ids import locate
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.schema import Schema
from margat.tasks import Task

_MOST_CELLS = 40


class Row(NamedTuple):
    """A node; or, with a `table`, the row at this `place` in a table of edges."""

    place: int
    table: str | None = None


def table_name(name: str) -> str:
    return name.removesuffix(" (values)")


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

    @cached_property
    def _examples(self) -> dict[int, int]:
        """Of a question's entities, which stand for them."""
        if self.links.to_entity is None:
            return {}
        examples, entities = self.links.to_entity.relation.ends.tolist()
        return dict(zip(entities, examples, strict=True))

    def node(self, node: int) -> Row:
        return Row(self._examples.get(node, node))

    def subject_of(self, example: int) -> int:
        """The node that it is about: its entity, or else itself."""
        link = self.links.to_entity
        return example if link is None else int(link.all_rows(np.array([example])).others[0])

    def is_predicted(self, row: Row) -> bool:
        return row.table is None and row.place < self.database.num_nodes

    def rows_of(self, link: LinkIndex, found: Found) -> list[Row]:
        """A table of edges has rows of its own. Any other link's are the nodes at its other end."""
        if link.relation.table in self._places or link.topology is not None:
            return [self.node(node) for node in found.others.tolist()]
        return [Row(place, link.relation.table) for place in link.relation.rows[found.rows].tolist()]

    def parents_of(self, node: int) -> np.ndarray:
        """The shared values that a row to predict has, and the other tables' rows that its columns name."""
        links = [link for link in self.links.indexes_from(0) if link.other_type != 0]
        parents = [link for link in links if link.is_to_one or link.tables[link.other_type].dating == "first use"]
        return np.concatenate([np.empty(0, int), *(link.all_rows(np.array([node])).others for link in parents)])

    def relation_of(self, row: Row) -> tuple[Relation, int]:
        """Of a row of edges, and its place there."""
        for relation in (each for each in self.links.relations if each.table == row.table):
            place = int(np.searchsorted(relation.rows, row.place))
            if relation.rows[place : place + 1].tolist() == [row.place]:
                return relation, place
        raise KeyError(row)

    def table_of(self, row: Row) -> str:
        return row.table or self.links.tables[self.links.node_type[row.place]].name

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

    def _chosen(self, table: str) -> list[str]:
        return sorted(column for owner, column in self.quoted or () if owner == table)

    def cells(self, row: Row, most: int = _MOST_CELLS) -> dict[str, str]:
        """Unless others were chosen, those that the model may read: no label, and nothing that was known only later."""
        if self.is_predicted(row):
            row = Row(self.subject_of(row.place))
        tables, name = self.database.tables, self.table_of(row)
        if tables is None or tables.given.chunked or name not in tables.tables:
            return {}
        roles, table = tables.schema.tables[name], tables.tables[name]
        place = row.place if row.table else row.place - int(self.links.starts[self._places[name]])
        links = [] if row.table else list(roles.links)
        columns = [
            each
            for each in dict.fromkeys([*roles.features, *self._chosen(name), *links, roles.time or ROW])
            if each != ROW and each in table.frame and self.quotes(name, each)
        ]
        cells = {column: table.values(column)[int(place)] for column in columns[:most]}
        texts = {
            column: "" if cell is None or str(cell) == "\\N" else shown(str(cell), 200)
            for column, cell in cells.items()
        }
        numbers = [column for column in texts if column in roles.features and roles.columns[column].type == "number"]
        return texts | {column: rounded(texts[column], 8) or "" for column in numbers}

    def in_brief(self, row: Row, most: int = 3) -> str:
        """Its first few cells, or all that were chosen, but for its time and its links."""
        roles = None if self.schema is None else self.schema.tables.get(self.table_of(row))
        most = max(most, len(self._chosen(self.table_of(row))))
        cells = [
            (name, cell)
            for name, cell in self.cells(row, 2 * most + 2).items()
            if cell and roles and name not in (roles.time, *roles.links)
        ]
        return ", ".join(f"{name} {shown(rounded(cell))}" for name, cell in cells[:most])

    def class_name(self, task: Task, number: int) -> str:
        """A class such as 1 or true needs its column's name."""
        name, labels = (
            shown(task.group_names()[number]),
            self.schema.tables[self.schema.main].label if self.schema else [],
        )
        is_bare = name.isdecimal() or name.lower() in ("true", "false", "yes", "no")
        return f"{labels[0]} = {name}" if is_bare and len(labels) == 1 and labels != ["label"] else name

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

    def time_texts(self, link: LinkIndex, times: np.ndarray) -> list[str]:
        day = self.clock_of(link)[0]
        if day is None:
            return [f"{time:.12g}" for time in times]
        return [text.replace("T", " ").removesuffix(":00") for text in as_iso(np.round(times / day * 86_400) / 86_400)]
