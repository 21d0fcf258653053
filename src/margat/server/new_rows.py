"""Reads a request's rows as the run reads any table, and finds the served nodes that they link to."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from margat.database.from_tables import links_of, measures_of
from margat.database.overlay import NewRows
from margat.errors import MargatError, choices
from margat.features.encoder import Encoder
from margat.tables.columns.calendars import Calendar
from margat.tables.columns.ids import plain_spelling
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.formats.frames import column_of
from margat.tables.schemas.keys import joined_key, key_part
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.row_filters import passing
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.schemas.spans import is_duration
from margat.tables.table import read_table
from margat.targets.choice import target_of
from margat.targets.matching import load

Row = dict[str, Any]
_TAKE_LISTS, _TAKE_BOOLEANS = ("text", "embedding"), ("boolean", "category", "key")


class FieldError(MargatError):
    def __init__(self, message: str, *field: str | int) -> None:
        super().__init__(message)
        self.field = field


def cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _respelled(ids: pl.Series) -> dict[str, int]:
    """The places of the ids that are not spelled plainly, by their plain spelling."""
    plain = plain_spelling(ids)
    places = (plain != ids).arg_true()
    return dict(zip(plain.gather(places), places, strict=True))


@dataclass(frozen=True)
class ReadRows:
    """A request's rows, each table's followed by stand-ins for the served rows that they name."""

    tables: MatchedTables
    counts: dict[str, int]  # of each table's rows that are new
    rows: NewRows

    def without_stand_ins(self) -> MatchedTables:
        tables = {
            name: each.holding(each.frame.head(self.counts.get(name, 0))) for name, each in self.tables.tables.items()
        }
        return replace(self.tables, tables=tables)


class RowReader:
    def __init__(self, schema: Schema, encoder: Encoder, served: MatchedTables) -> None:
        # A request's times go on the clock that the served rows are on, whatever offsets it shows.
        calendar = served.schema.calendar and Calendar(zone=served.schema.zone)
        # A table's `where` is for the new rows alone, and not for the stand-ins beside them.
        self._filters = {name: roles for name, roles in schema.tables.items() if roles.where is not None}
        tables = {name: roles.model_copy(update={"where": None}) for name, roles in schema.tables.items()}
        self.schema = schema.model_copy(update={"calendar": calendar, "tables": tables})
        self.encoder, self.served = encoder, served
        self.ids = {schema.main: served.ids, **served.other_ids}
        named = [name for name in schema.node_tables if schema.tables[name].id and not schema.tables[name].asked]
        self.places = {name: {each: place for place, each in enumerate(self.ids[name].to_list())} for name in named}
        self._respelled = {name: _respelled(self.ids[name]) for name in named}
        sizes = [len(self.ids[name]) for name in schema.node_tables]
        self.starts = dict(zip(schema.node_tables, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.times: dict[str, set[str]] = {name: set() for name in schema.tables}  # the columns that date any rows
        for name, roles in schema.tables.items():
            link, _, column = (roles.time or "").partition(".")
            if link in roles.links and column:
                self.times[roles.links[link]].add(column)
            elif roles.time and roles.is_given:
                self.times[name].add(roles.time)

    def _columns(self, name: str) -> list[str]:
        roles = self.schema.tables[name]
        needed = (
            roles.id,
            *roles.links,
            roles.edge_type,
            *self._referred(name),
            *self.times[name],
            *roles.features,
            *self._late(name),
            *self._asked(name),
        )
        return list(dict.fromkeys(filter(None, needed)))

    def _asked(self, name: str) -> list[str]:
        """The columns that a question names."""
        named = () if self.schema.asking is None else self.schema.asking.formats
        return [key.removeprefix(f"{name}.") for key in named if key.startswith(f"{name}.")]

    def _referred(self, name: str) -> list[str]:
        """The columns besides its id that links name."""
        tables = self.schema.tables.values()
        return [column for table in tables for link, column in table.refers_to.items() if table.links[link] == name]

    def _late(self, name: str) -> list[str]:
        """The columns that a new row may lack, since they need not be known yet."""
        roles = self.schema.tables[name]
        dates = [when for when in roles.known_at.values() if not is_duration(when)]
        return [column for column in (*roles.known_at, *dates) if column not in roles.label]

    def _part(self, name: str, part: str, tables: dict[str, list[Row]]) -> pl.Series:
        """One part of a key, for the new rows of a table."""
        link, _, column = part.partition(".")
        target = self.schema.tables[name].links.get(link) if column else None
        cells = [row.get(part) for row in tables[name]]
        if target is not None:
            new = {cell_text(row[self.schema.tables[target].id or ""]): row[column] for row in tables.get(target, ())}
            names, served = [cell_text(row[link]) for row in tables[name]], self.served.tables[target].values(column)
            places = [self._place(target, each) for each in names]
            cells = [
                new.get(each) if place is None else served[place] for each, place in zip(names, places, strict=True)
            ]
        table = read_table(pl.DataFrame([column_of("part", cells)]), name, (), [])
        return key_part(table.holding(table.lazy), "part")

    def _with_keys(self, name: str, tables: dict[str, list[Row]]) -> list[Row]:
        """The rows, with a cell for each key of several columns."""
        rows = tables[name]
        for key, parts in self.schema.tables[name].keys.items() if rows else ():
            cells = joined_key([self._part(name, part, tables) for part in parts])
            rows = [row | {key: cell} for row, cell in zip(rows, cells, strict=True)]
        return rows

    def _check(self, name: str, rows: list[Row]) -> None:
        if name not in self.schema.given_tables:
            raise FieldError(f"There is no such table. {choices(name, self.schema.given_tables)}", "tables", name)
        roles = self.schema.tables[name]
        parts = [part for column in self._columns(name) for part in roles.keys.get(column, [column])]
        followed = [
            part for key in roles.keys.values() for part in key if "." in part and part.partition(".")[0] in roles.links
        ]
        needed = [part for part in parts if part not in (*followed, *self._late(name))]
        allowed = {*parts, *roles.columns, *roles.label, *roles.formats, *roles.masks, roles.split}
        for number, row in enumerate(rows):
            if unknown := [column for column in row if column not in allowed]:
                raise FieldError(
                    f"There is no such column. {choices(unknown[0], needed)}", "tables", name, number, unknown[0]
                )
            if missing := [column for column in needed if column not in row]:
                raise FieldError(
                    "The model reads this column. Give it, even if null.", "tables", name, number, missing[0]
                )
            for column in (column for column in parts if isinstance(row.get(column), bool | list)):
                kind = roles.columns[column].type if column in roles.features else "key"
                if kind not in (_TAKE_LISTS if isinstance(row[column], list) else _TAKE_BOOLEANS):
                    given = "a list" if isinstance(row[column], list) else "true or false"
                    raise FieldError(f"This column is a {kind}, and can't be {given}.", "tables", name, number, column)

    def _passing(self, name: str, rows: list[Row]) -> list[Row]:
        """Those that its table's `where` keeps."""
        if (roles := self._filters.get(name)) is None or not rows:
            return rows
        frame = pl.DataFrame([column_of(column, [row.get(column) for row in rows]) for column in roles.formats])
        table = read_table(frame, name, (), [])
        kept = passing(Parser(table.holding(table.lazy)), roles, {})[0]
        if name == self.schema.main and not kept.all():
            raise FieldError(f"The model is only for rows where {roles.where}.", "tables", name, int(kept.argmin()))
        return list(itertools.compress(rows, kept))

    def _check_ids(self, name: str, rows: list[Row]) -> None:
        column = self.schema.tables[name].id
        for number, row in enumerate(rows):
            if column is not None and cell_text(row[column]) in self.places.get(name, ()):
                raise FieldError("A served row has this id. Ask for it under `ids`.", "tables", name, number, column)

    def _place(self, table: str, cell: str) -> int | None:
        """The served row that a link names, in any spelling that a file may have."""
        if (place := self.places[table].get(cell)) is not None:
            return place
        plain = plain_spelling(pl.Series([cell]))[0]
        return self.places[table].get(plain, self._respelled[table].get(plain))

    def _named(self, tables: dict[str, list[Row]], ask: Ask | None) -> dict[str, set[int]]:
        """The served rows that the new ones link to, and those that these link to in turn."""
        given, named = self.schema.given_tables, {name: set[int]() for name in self.schema.given_tables}
        new = {
            name: {cell_text(row[column]) for row in rows}
            for name, rows in tables.items()
            if (column := self.schema.tables[name].id)
        }
        waiting = []
        if ask is not None and (entities := target_of(self.schema).subject_table) in given:
            places = (self._place(entities, each) for each in ask.ids or ())
            waiting += [(entities, place) for place in places if place is not None]
        for name, rows in tables.items():
            for column, target in self.schema.tables[name].links.items():
                for number, row in enumerate(rows if target in given else ()):
                    if row.get(column) is None or (cell := cell_text(row[column])) in new.get(target, ()):
                        continue
                    if referred := self.schema.tables[name].refers_to.get(column):
                        served = as_text(self.served.tables[target].values(referred))
                        waiting += [(target, place) for place in (served == cell).arg_true()]
                    elif (place := self._place(target, cell)) is not None:
                        waiting.append((target, place))
                    elif not self.schema.drop_unknown_edges:
                        raise FieldError(
                            f"No row of {target} has the id {cell[:60]!r}.", "tables", name, number, column
                        )
        while waiting:
            name, place = waiting.pop()
            if place >= 0 and place not in named[name]:
                named[name].add(place)
                links = self.schema.tables[name].links.items()
                waiting += [(to, int(self.served.links[name][column][place])) for column, to in links if to in given]
        return named

    def _frame(self, name: str, roles: TableSchema, rows: list[Row], named: set[int]) -> pl.DataFrame:
        """A stand-in has only its id, its links and its time, since its features are encoded already."""
        served, columns = self.served.tables[name], []
        for column in self._columns(name):
            cells = [row.get(column) for row in rows]
            if column == roles.id or column in roles.links:
                cells = [None if cell is None else cell_text(cell) for cell in cells]
            kept = column in (roles.id, *roles.links, *self.times[name], *self._asked(name), *self._referred(name))
            if kept and named:
                given = served.cells(column) if column in self._asked(name) else served.values(column)
                cells += given.gather(sorted(named)).to_list()
            else:
                cells += [None] * len(named)
            columns.append(column_of(column, cells))
        return pl.DataFrame(columns)

    def read(self, tables: dict[str, list[Row]], ask: Ask | None = None) -> ReadRows:
        """For a question, `ask` names the entities, whose examples are then the new rows to predict."""
        for name, rows in tables.items():
            self._check(name, rows)
        tables = {name: self._passing(name, rows) for name, rows in tables.items()}
        tables = {name: self._with_keys(name, tables) for name in tables}
        for name, rows in tables.items():
            self._check_ids(name, rows)
        if ask is None and not tables.get(self.schema.main):
            raise FieldError("Give at least one new row of the table to predict.", "tables", self.schema.main)
        named, given, notes = self._named(tables, ask), {}, list[str]()
        for name in self.schema.given_tables:
            frame = self._frame(name, self.schema.tables[name], tables.get(name, []), named[name])
            table = read_table(frame, name, (), notes)
            given[name] = table.holding(table.lazy)
        matched, counts = (
            load(GivenTables(given, Options()), self.schema, ask),
            {name: len(rows) for name, rows in tables.items()},
        )
        if ask is not None:
            counts[self.schema.main] = len(matched.ids)
        links = links_of(matched)
        counts |= {name: counts.get(roles.late_of, 0) for name, roles in self.schema.tables.items() if roles.late_of}
        relations = [each.only(each.lines <= counts.get(each.table, 0)) for each in links.relations]
        served = [
            self.starts[table.name] + place if (place := self.places.get(table.name, {}).get(each)) is not None else -1
            for table in links.tables
            for each in table.ids.to_list()
        ]
        values, cells = self.encoder.edge_features(matched, notes)
        links = replace(links, relations=relations, values=values, cells=cells)
        x, node_cells = self.encoder.node_features(matched, notes)
        new = NewRows(matched.ids, links, x, node_cells, measures_of(matched, links), np.array(served, np.int64))
        return ReadRows(matched, counts, new)
