"""Reads the rows of some requests in one pass, as the run reads any table, and then deals them out again."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from margat.database import Database
from margat.database.blocks import whole_matrix
from margat.database.from_tables import date_by_first_use, links_of, measures_of
from margat.database.ids import keys_without_id
from margat.database.links import Links
from margat.database.overlay import NewRows
from margat.database.parts import dealt_out
from margat.features.encoder import Encoder
from margat.server.company import Company, EntangledError
from margat.server.own_rows import OwnRows, Row, RowChecker, table_of
from margat.tables.columns.calendars import Calendar
from margat.tables.formats.frames import column_of
from margat.tables.formats.lines import ROW
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.table import Table
from margat.targets.matching import load


def _owners(tables: MatchedTables, counts: list[dict[str, int]], name: str, lines: np.ndarray) -> np.ndarray:
    """The request that brought each of these lines of a table. It is -1 for a stand-in and for a shared value."""
    name = tables.schema.tables[name].late_of or name
    owners = np.searchsorted(np.cumsum([each.get(name, 0) for each in counts]), lines)
    return np.where(owners < len(counts), owners, -1)


def _row_owners(tables: MatchedTables, counts: list[dict[str, int]], name: str) -> np.ndarray:
    return _owners(tables, counts, name, tables.tables[name].frame[ROW].to_numpy())


@dataclass(frozen=True)
class ReadRows:
    tables: MatchedTables  # each request's rows in turn, and then the stand-ins of all
    counts: list[dict[str, int]]  # of each request's rows, by table
    rows: NewRows  # with a copy for each request

    @property
    def keys(self) -> pl.DataFrame:
        """The columns that tell each new row of the table to predict."""
        count = sum(each[self.tables.schema.main] for each in self.counts)
        return pl.DataFrame({"id": self.tables.ids, **keys_without_id(self.tables)}).head(count)

    def tables_of(self, request: int) -> MatchedTables:
        """With its own rows alone."""
        tables = {
            name: table.holding(table.frame[np.flatnonzero(_row_owners(self.tables, self.counts, name) == request)])
            for name, table in self.tables.tables.items()
        }
        return replace(self.tables, tables=tables)


class RowReader:
    def __init__(self, schema: Schema, encoder: Encoder, served: Database) -> None:
        assert served.tables is not None
        self.checker, self.encoder, self.served = RowChecker(schema, served.tables), encoder, served
        whole_matrix(served.features)  # which the first request would otherwise wait for
        self.company = Company(self.checker, encoder)
        # A request's times go on the clock that the served rows are on, whatever offsets it shows.
        calendar = served.tables.schema.calendar and Calendar(zone=served.tables.schema.zone)
        # A table's `where` is for the new rows alone, and not for the stand-ins beside them.
        tables = {name: roles.model_copy(update={"where": None}) for name, roles in schema.tables.items()}
        self.schema = schema.model_copy(update={"calendar": calendar, "tables": tables})

    def _table(self, name: str, rows: list[Row]) -> Table:
        columns, series = self.checker.columns[name], []
        for column in columns.all:
            cells = [row.get(column) for row in rows]
            if column in self.company.amounts[name] and set(map(type, cells)) - {type(None)} == {int, float}:
                series.append(pl.Series(column, cells, pl.Float64))  # as text, 1.125 might have a thousands separator
            else:
                series.append(column_of(column, cells))
        return table_of(name, series)

    def _matched(self, requests: list[OwnRows]) -> MatchedTables:
        given, own_places = {}, [dict[str, list[int]]() for _ in requests]
        for name in self.schema.given_tables:
            rows = list[Row]()
            for request, places in zip(requests, own_places, strict=True):
                new = request.new.get(name, [])
                places[name] = list(range(len(rows), len(rows) + len(new)))
                rows += new
            stand_ins = {place: row for each in requests for place, row in each.stand_ins.get(name, {}).items()}
            moved = {place: len(rows) + number for number, place in enumerate(sorted(stand_ins))}
            for request, places in zip(requests, own_places, strict=True):
                places[name] += [moved[place] for place in request.stand_ins.get(name, ())]
            given[name] = self._table(name, rows + [stand_ins[place] for place in moved])
        asks = [replace(each.ask, rows=own) for each, own in zip(requests, own_places, strict=True) if each.ask]
        return load(GivenTables(given, Options()), self.schema, Ask.of_several(asks) if asks else None)

    def _served_numbers(self, links: Links) -> np.ndarray:
        """Of each node, or -1 if it is new."""
        numbers = list[int]()
        for table, start in zip(links.tables, self.served.links.starts.tolist(), strict=False):
            places = self.checker.places.get(table.name, {})
            numbers += [start + places[each] if each in places else -1 for each in table.ids.to_list()]
        return np.array(numbers, np.int64)

    def _dealt_out(self, matched: MatchedTables, counts: list[dict[str, int]]) -> NewRows:
        values, cells = self.encoder.edge_features(matched, [])
        links = replace(links_of(matched), values=values, cells=cells)
        owners = np.concatenate([_row_owners(matched, counts, table.name) for table in links.tables])
        part = dealt_out(links, owners, [_owners(matched, counts, each.table, each.lines) for each in links.relations])
        if ((owners[part.nodes] >= 0) & (owners[part.nodes] != part.copies)).any():
            raise EntangledError("One request names a new row of another.")
        if part.links.times is not None:
            date_by_first_use(part.links.times, part.links)  # again, by each request's own rows
        x, node_cells = self.encoder.node_features(matched, [])
        read = replace(
            self.served, ids=matched.ids.to_numpy(), features=x, cells=node_cells, measures=measures_of(matched, links)
        )
        served = self._served_numbers(links)[part.nodes]
        return NewRows(part.links, served, part.copies, read.only(part.nodes[served < 0]))

    def read(self, requests: list[OwnRows]) -> ReadRows:
        """Several must be of one kind, as `Company` tells it."""
        counts = [{name: len(rows) for name, rows in each.new.items()} for each in requests]
        for own, request in zip(counts, requests, strict=True):
            if request.ask is not None:
                own[self.schema.main] = len(request.ask.ids or ())
        if len(requests) == 1:
            matched = self._matched(requests)
        else:
            matched = self.company.with_own_ids(self._matched(self.company.with_distinct_ids(requests)))
        return ReadRows(matched, counts, self._dealt_out(matched, counts))
