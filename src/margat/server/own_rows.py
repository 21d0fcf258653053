"""Checks one request's rows, and finds the served rows that they name."""

import itertools
from typing import Any, NamedTuple

import polars as pl

from margat.errors import MargatError, choices
from margat.tables.columns.ids import plain_spelling
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.formats.frames import column_of
from margat.tables.formats.lines import ROW
from margat.tables.schemas.keys import joined_key, key_part
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.row_filters import passing
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.spans import is_duration
from margat.tables.table import Table
from margat.targets.choice import target_of

Row = dict[str, Any]
_TAKE_LISTS, _TAKE_BOOLEANS = ("text", "embedding"), ("boolean", "category", "key")


class FieldError(MargatError):
    def __init__(self, message: str, *field: str | int) -> None:
        super().__init__(message)
        self.field = field


def cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def table_of(name: str, columns: list[pl.Series]) -> Table:
    """Those of `column_of` need no tidying, but for one with nothing in it."""
    typed = [each.cast(pl.String) if each.dtype == pl.Null else each for each in columns]
    frame = pl.DataFrame(typed).with_row_index(ROW, 1)
    return Table(f"the {name} table", frame.lazy()).holding(frame)


def _respelled(ids: pl.Series) -> dict[str, int]:
    """The places of the ids that are not spelled plainly, by their plain spelling."""
    plain = plain_spelling(ids)
    places = (plain != ids).arg_true()
    return dict(zip(plain.gather(places), places, strict=True))


class OwnRows(NamedTuple):
    """By table, with the columns that the model reads."""

    new: dict[str, list[Row]]
    stand_ins: dict[str, dict[int, Row]]  # for the served rows that the new ones name, by their places
    ask: Ask | None
    has_loose_ends: bool  # whether a link names no served row and no new one by its id


class Columns(NamedTuple):
    """Those of one table that the model reads, by what it reads them for. A column may have several uses."""

    keys: list[str]  # its id and its links
    referred: list[str]  # those besides its id that links name
    times: list[str]  # that date any rows
    asked: list[str]  # that a question names
    late: list[str]  # that a new row may lack, since they need not be known yet
    others: list[str]

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self)))


def _columns_of(schema: Schema, name: str) -> Columns:
    roles, referred, times = schema.tables[name], [], []
    for table, theirs in schema.tables.items():
        referred += [column for link, column in theirs.refers_to.items() if theirs.links[link] == name]
        link, _, column = (theirs.time or "").partition(".")
        if link in theirs.links and column:
            times += [column] * (theirs.links[link] == name)
        elif theirs.time and table == name:
            times.append(theirs.time)
    dates = [when for when in roles.known_at.values() if not is_duration(when)]
    return Columns(
        keys=list(filter(None, (roles.id, *roles.links))),
        referred=referred,
        times=times,
        asked=list(schema.asked_formats(name)),
        late=[column for column in (*roles.known_at, *dates) if column not in roles.label],
        others=list(filter(None, (roles.edge_type, *roles.features))),
    )


class RowChecker:
    def __init__(self, schema: Schema, served: MatchedTables) -> None:
        self.schema, self.served = schema, served
        self.columns = {name: _columns_of(schema, name) for name in schema.given_tables}
        ids = {schema.main: served.ids, **served.other_ids}
        named = [name for name in schema.node_tables if schema.tables[name].id and not schema.tables[name].asked]
        self.places = {name: {each: place for place, each in enumerate(ids[name].to_list())} for name in named}
        self._respelled = {name: _respelled(ids[name]) for name in named}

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
        return key_part(table_of(name, [column_of("part", cells)]), "part")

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
        parts = [part for column in self.columns[name].all for part in roles.keys.get(column, [column])]
        followed = [
            part for key in roles.keys.values() for part in key if "." in part and part.partition(".")[0] in roles.links
        ]
        needed = [part for part in parts if part not in (*followed, *self.columns[name].late)]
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
        if (roles := self.schema.tables[name]).where is None or not rows:
            return rows
        table = table_of(name, [column_of(column, [row.get(column) for row in rows]) for column in roles.formats])
        kept = passing(Parser(table), roles, {})[0]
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

    def _linked(self, name: str, column: str, cell: str) -> list[int]:
        """The places of the served rows that a link's cell names."""
        target = self.schema.tables[name].links[column]
        if referred := self.schema.tables[name].refers_to.get(column):
            return (as_text(self.served.tables[target].values(referred)) == cell).arg_true().to_list()
        return [] if (place := self._place(target, cell)) is None else [place]

    def _named(self, tables: dict[str, list[Row]]) -> tuple[list[tuple[str, int]], bool]:
        """The tables and places of the served rows that the new ones link to; and whether any link has a loose end."""
        ids = {name: {row[id] for row in rows} for name, rows in tables.items() if (id := self.schema.tables[name].id)}
        named, has_loose_ends = list[tuple[str, int]](), False
        for name, rows in tables.items():
            for column, target in self.schema.tables[name].links.items():
                for number, row in enumerate(rows if target in self.columns else ()):
                    if (cell := row[column]) is None or cell in ids.get(target, ()):
                        continue
                    places = self._linked(name, column, cell)
                    if not (places or self.schema.drop_unknown_edges or column in self.schema.tables[name].refers_to):
                        raise FieldError(
                            f"No row of {target} has the id {cell[:60]!r}.", "tables", name, number, column
                        )
                    named += [(target, place) for place in places]
                    has_loose_ends |= not places
        return named, has_loose_ends

    def _with_parents(self, waiting: list[tuple[str, int]]) -> dict[str, list[int]]:
        """By table: these served rows, and those that they link to in turn."""
        found = {name: set[int]() for name in self.columns}
        while waiting:
            name, place = waiting.pop()
            if place >= 0 and place not in found[name]:
                found[name].add(place)
                links = self.schema.tables[name].links.items()
                waiting += [(to, int(self.served.links[name][column][place])) for column, to in links if to in found]
        return {name: sorted(places) for name, places in found.items() if places}

    def _stand_ins(self, name: str, places: list[int]) -> dict[int, Row]:
        """Each has only the cells that other rows read, since its features are encoded already."""
        served, columns, rows = self.served.tables[name], self.columns[name], [Row() for _ in places]
        for column in dict.fromkeys([*columns.keys, *columns.referred, *columns.times, *columns.asked]):
            cells = (served.cells(column) if column in columns.asked else served.values(column))[places]
            if column in columns.keys and column not in columns.asked and cells.dtype.is_integer():
                cells = as_text(cells)
            for row, cell in zip(rows, cells.to_list(), strict=True):
                row[column] = cell
        return dict(zip(places, rows, strict=True))

    def _as_read(self, name: str, rows: list[Row]) -> list[Row]:
        """With the columns that the model reads, and ids as text."""
        keys, columns = self.columns[name].keys, self.columns[name].all
        rows = [{column: row.get(column) for column in columns} for row in rows]
        for row in rows:
            row.update({key: cell_text(row[key]) for key in keys if row[key] is not None})
        return rows

    def checked(self, tables: dict[str, list[Row]], ask: Ask | None = None) -> OwnRows:
        """For a question, `ask` names the entities, whose examples are then the new rows to predict."""
        for name, rows in tables.items():
            self._check(name, rows)
        tables = {name: self._passing(name, rows) for name, rows in tables.items()}
        tables = {name: self._as_read(name, self._with_keys(name, tables)) for name in tables}
        for name, rows in tables.items():
            self._check_ids(name, rows)
        if ask is None and not tables.get(self.schema.main):
            raise FieldError("Give at least one new row of the table to predict.", "tables", self.schema.main)
        named, has_loose_ends = self._named(tables)
        if ask is not None and (entities := target_of(self.schema).subject_table) in self.columns:
            places = (self._place(entities, each) for each in ask.ids or ())
            named += [(entities, place) for place in places if place is not None]
        stand_ins = {name: self._stand_ins(name, places) for name, places in self._with_parents(named).items()}
        return OwnRows(tables, stand_ins, ask, has_loose_ends)
