"""Tells which requests' rows read the same in one table as each would alone.

How a cell is read may depend on the rest of its column: the decimal mark of a text, the order of day and month, or
whether midnight stands for a date. So requests keep company only if their cells leave nothing of that open, and each
column is spelled alike in all of them. Any other request is read alone, which is slower and never wrong.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from margat.features.encoder import Encoder
from margat.server.own_rows import OwnRows, Row, RowChecker
from margat.tables.columns.ids import TOTAL
from margat.tables.columns.stamps import TICKS, stamp_unit
from margat.tables.columns.types import ColumnFormat
from margat.tables.schemas.matched import MatchedTables

_MOST_ROWS = 200  # of one request. With more, the fixed cost that company shares is the smaller part.
_EXACT = 1e15  # below which a whole number has the same digits as a float
_DAY, _ZONE_STEP = 86_400, 900  # seconds. Every zone is a whole number of steps from UTC.
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_WHOLE, _UUID = re.compile(r"[0-9]{1,15}"), re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# An id that is empty, has a control character, was written as a float, or might head a row of sums.
_ODD_ID = re.compile(rf"^$|[\x00-\x1f]|^-?\d+([.,]0+$|([.,]\d+)?e\+?\d+$)|^{TOTAL.pattern}$", re.IGNORECASE)
_MARK = "\x1f"  # between an id and the number of its request

_USUAL = "usual"  # a spelling that needn't be shared, since a column of empty cells reads as one of these
Spelling = Callable[[Any], object]  # of a filled cell


class EntangledError(Exception):
    """These requests must be read apart."""


def _of_amount(cell: Any) -> object:
    if type(cell) not in (int, float) or abs(cell) >= _EXACT:
        raise EntangledError
    return _USUAL


def _of_value(cell: Any) -> object:
    if isinstance(cell, list):
        return frozenset(map(type, cell))
    return _USUAL if type(cell) in (str, int) else type(cell)


def _of_id(cell: Any) -> object:
    if type(cell) not in (str, int) or _ODD_ID.search(str(cell)) or not unicodedata.is_normalized("NFC", str(cell)):
        raise EntangledError
    return _USUAL


def _refuse_midnight(seconds: float, step: int) -> None:
    if min(seconds % step, -seconds % step) < 1e-3:
        raise EntangledError


def _of_date(cell: Any) -> object:
    if (written := _ISO.fullmatch(str(cell))) is None:
        raise EntangledError
    try:
        time = datetime.fromisoformat(str(cell))
    except ValueError:
        raise EntangledError from None
    seconds = 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
    time_of_day, zone = written.groups()
    if seconds or zone:  # a column of nothing but local midnights is one of dates, however long it is
        _refuse_midnight(seconds, _ZONE_STEP if zone else _DAY)
    return bool(time_of_day), zone, bool(seconds)


def _of_clock_number(cell: Any) -> object:
    if type(cell) not in (int, float):
        raise EntangledError
    if unit := stamp_unit(np.array([cell], float)):
        _refuse_midnight(cell / TICKS[unit] * _DAY, _ZONE_STEP)
    return type(cell), unit


def _in_sql(form: ColumnFormat, cell: Any) -> object:
    """An expression sees the type that its column's cells have between them."""
    if form.type == "date":
        return type(cell), _of_date(cell)
    if isinstance(cell, str) and _WHOLE.fullmatch(cell):
        return "whole"
    if isinstance(cell, str) and form.type in ("text", "category") and form.decimal is None:
        return "UUID" if _UUID.fullmatch(cell) else "text"
    if type(cell) in (int, bool) or (type(cell) is float and form.type == "number"):
        return type(cell)
    raise EntangledError


def _never(cell: Any) -> object:
    raise EntangledError


class Company:
    def __init__(self, checker: RowChecker, encoder: Encoder) -> None:
        self.schema, self.columns = checker.schema, checker.columns
        self._spellings = {name: list(dict.fromkeys(self._spellings_in(name))) for name in self.columns}
        # By table: the columns that are read for nothing but their numbers.
        self.amounts = {
            name: {column for column, each in own if each is _of_amount}
            - {column for column, each in own if each is not _of_amount}
            for name, own in self._spellings.items()
        }
        self._renamed = [name for name in self.columns if self._ids_are_only_names(name, encoder)]

    def _spellings_in(self, name: str) -> Iterator[tuple[str, Spelling]]:
        roles, columns = self.schema.tables[name], self.columns[name]
        yield from ((column, _of_id) for column in (*columns.keys, *columns.referred))
        yield from ((column, _of_value) for column in columns.others if column not in roles.features)
        counts = roles.time_format is not None and roles.time_format.type == "number"
        for column in (*columns.times, *(each for each in roles.known_at.values() if each in columns.late)):
            yield column, _of_clock_number if counts and column == roles.time else _of_date
        for column, form in self.schema.asked_formats(name).items():
            yield column, partial(_in_sql, form)
        # A date in a row that has no time may be hidden by the time of the first example of all.
        is_undated = name in self.schema.unchanging_tables and roles.links and not roles.time
        by_type: dict[str, Spelling] = {"number": _of_amount, "date": _never if is_undated else _of_date}
        for column, form in roles.features.items():
            if form.type != "boolean" and column not in columns.times:  # any spelling of a flag reads by itself
                yield column, by_type.get(form.type, _of_value)

    def _ids_are_only_names(self, name: str, encoder: Encoder) -> bool:
        """Whether nothing reads its ids but the edges that name them."""
        id, columns = self.schema.tables[name].id, self.columns[name]
        read = [*columns.referred, *columns.times, *columns.asked, *(each["name"] for each in encoder.columns[name])]
        naming = [table for table, roles in self.schema.tables.items() if name in roles.links.values()]
        are_edges = all(each in self.schema.edge_tables and not self.schema.tables[each].refers_to for each in naming)
        return id is not None and id not in (*read, *self.schema.tables[name].links) and are_edges

    # Who may be read together

    def _spelling(self, request: OwnRows) -> Hashable:
        if request.has_loose_ends or sum(map(len, request.new.values())) > _MOST_ROWS:
            raise EntangledError
        spelled, ids = set(), set(request.ask.ids or () if request.ask else ())
        for each in ids:
            _of_id(each)
        for name, spellings in self._spellings.items():
            rows = [*request.new.get(name, ()), *request.stand_ins.get(name, {}).values()]
            for column, spelling in spellings if rows else ():
                cells = [cell for row in rows if (cell := row.get(column)) is not None]
                if len(found := set(map(spelling, cells))) > 1:
                    raise EntangledError
                spelled |= {(name, column, each) for each in found - {_USUAL}}
                ids.update(map(str, cells if spelling is _of_id else ()))
        if len({each.lstrip("0").lower() for each in ids}) < len(ids):  # which may be one id, respelled
            raise EntangledError
        return frozenset(spelled)

    def _fixed_ids(self, request: OwnRows) -> Iterator[tuple[str, str]]:
        """Those of its new rows that must differ from all others in their table. Some are made from the cells."""
        for name, rows in request.new.items():
            if (id := self.schema.tables[name].id) and name not in self._renamed:
                yield from ((name, row[id]) for row in rows)
            elif id is None and name == self.schema.main:
                yield from ((name, repr(row)) for row in rows)

    def kinds(self, requests: list[OwnRows]) -> list[Hashable]:
        """The same for those that may be read together."""
        kinds, turns = list[Hashable](), Counter[tuple[str, str]]()
        for number, request in enumerate(requests):
            try:
                spelling = self._spelling(request)
            except EntangledError:
                kinds.append(number)
                continue
            ids = list(self._fixed_ids(request))
            turn = max((turns[each] for each in ids), default=0)  # one that repeats an id waits for the next
            for each in ids:
                turns[each] = turn + 1
            kinds.append((spelling, turn))
        return kinds

    # The same new id in several of them

    def _marked(self, request: OwnRows, mark: str) -> OwnRows:
        roles = self.schema.tables
        new = {
            name: {row[roles[name].id or ""] for row in request.new.get(name, ())} - {None} for name in self._renamed
        }

        def marked(name: str, row: Row) -> Row:
            named = {**roles[name].links, roles[name].id or "": name}
            return row | {key: row[key] + mark for key, table in named.items() if row.get(key) in new.get(table, ())}

        return request._replace(new={name: [marked(name, row) for row in rows] for name, rows in request.new.items()})

    def with_distinct_ids(self, requests: list[OwnRows]) -> list[OwnRows]:
        return [self._marked(request, f"{_MARK}{number}") for number, request in enumerate(requests)]

    def with_own_ids(self, matched: MatchedTables) -> MatchedTables:
        """Undoes `with_distinct_ids`, once the rows are matched."""
        main = self.schema.main
        if self.schema.tables[main].id is None and matched.ids.str.contains("#", literal=True).any():
            raise EntangledError("Two rows were given one id, and so were numbered.")
        ids = {main: matched.ids, **matched.other_ids}
        ids |= {name: ids[name].str.replace(rf"{_MARK}\d+$", "") for name in self._renamed}
        return replace(matched, ids=ids.pop(main), other_ids=ids)
