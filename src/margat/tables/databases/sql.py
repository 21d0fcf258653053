"""Reads a database's tables and keys within one read-only snapshot. No secret is shown."""

import datetime
import zoneinfo
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from margat._progress import step
from margat.errors import MargatError, choices
from margat.tables.databases import keys, urls
from margat.tables.databases.engine import Catalogue, Column, Engine, InUseError, tidied
from margat.tables.names import find, key

_ZONED = pl.selectors.datetime(time_zone="*")
_CHECK_THE_URL = "Check the URL. A run keeps no password, so give the URL again after RUN if it needs one."


class Wanted(NamedTuple):
    """What is read of one table."""

    query: str | None = None
    unused: Collection[str] = ()  # the `key` of each column to leave out
    before: tuple[str, datetime.date] | None = None  # a column, and the day from which its rows are not needed


class _Selection(NamedTuple):
    source: str  # what follows FROM
    columns: list[Column]
    primary: list[str]
    unread: list[str]
    before: tuple[str, datetime.date] | None


def _engine(url: Any) -> Engine:
    if url.get_backend_name() == "duckdb":
        from margat.tables.databases.duck import Duck

        return Duck(url)
    from margat.tables.databases.alchemy import Alchemy
    from margat.tables.databases.mariadb import MariaDB
    from margat.tables.databases.postgres import Postgres
    from margat.tables.databases.sqlite import Sqlite

    engines = {"postgresql": Postgres, "mariadb": MariaDB, "mysql": MariaDB, "sqlite": Sqlite}
    return engines.get(url.get_backend_name(), Alchemy)(url)


class SqlDatabase:
    """Close it once every table is read."""

    def __init__(self, url: str, folder: Path, tables: list[str]) -> None:
        """The names of the `tables` that will be asked for tell which schemas to look into."""
        self._url, self._schemas = urls.parsed(url, folder), [name.partition(".")[0] for name in tables if "." in name]
        self.name = urls.public_name(self._url)  # safe to print and to save
        with self._explained("connect", _CHECK_THE_URL):
            self._engine = _engine(self._url.difference_update_query(["timezone"]))
        with self._explained("use that time zone", "Name one that the database knows, such as UTC."):
            self._zone = self._engine.use_zone(urls.zone_of(self._url))

    @contextmanager
    def _explained(
        self, doing: str, remedy: str = "Check that the database's own client can, as this user."
    ) -> Iterator[None]:
        try:
            yield
        except MargatError:
            raise
        except InUseError as error:
            raise MargatError(f"{self.name}: {error}") from None
        except Exception as error:  # each driver has its own, and any may repeat a secret
            cause = (
                urls.without_secrets(str(getattr(error, "orig", None) or error), self._url).strip().partition("\n")[0]
            )
            if isinstance(error, ImportError) or type(error).__name__ == "NoSuchModuleError":
                raise MargatError(
                    f"{self.name}: its driver is not installed ({cause}). margat's extras `postgres` and `mysql` have "
                    "one each."
                ) from None
            raise MargatError(f"{self.name}: can't {doing} ({cause}). {remedy}") from None

    def close(self) -> None:
        with self._explained("close the connection"):
            self._engine.close()

    @cached_property
    def _catalogue(self) -> Catalogue:
        with self._explained("list its tables"):
            return self._engine.catalogue(self._schemas)

    def entries(
        self, main: str | None, labels: list[str], for_each: str | None, notes: list[str]
    ) -> dict[str, dict[str, Any]]:
        """`labels` are the columns that may show which table is to be predicted."""
        return keys.entries_from(
            self._catalogue, keys.main_table(self._catalogue, self.name, main, labels, for_each), notes
        )

    def _table(self, name: str) -> str:
        if (table := keys.table_named(self._catalogue, name)) is None:
            raise MargatError(f"{self.name}: has no table {name!r}. {choices(name, self._catalogue.columns)}")
        return table

    def _source(self, name: str, query: str | None) -> str:
        """What to select from. It names a table's columns, since `*` is denied to one who may read only some."""
        if query is None:
            table, quoted = self._table(name), self._engine.quoted
            columns, place = self._catalogue.columns[table], self._catalogue.places[table]
            query = f"SELECT {', '.join(map(quoted, columns))} FROM {'.'.join(map(quoted, place))}"
        return f"({query.rstrip('; ' + chr(10))}\n) AS given"

    def _selection(self, name: str, wanted: Wanted, notes: list[str]) -> _Selection:
        source, primary, denied = self._source(name, wanted.query), [], []
        if wanted.query is None:
            table = self._table(name)
            primary, denied = self._catalogue.readable_primary(table), self._catalogue.denied.get(table, [])
        if missed := [each for each in denied if key(each) not in wanted.unused]:
            notes.append(f"{name}: you may not read {', '.join(missed)}, so only its other columns are used.")
        with self._explained(f"read {name!r}"):
            every = self._engine.describe(source)
        columns = [each for each in every if key(each.name) not in wanted.unused or each.name in primary] or every[:1]
        unread = [each.name for each in every if each not in columns]
        return _Selection(source, columns, primary, [*unread, *denied], wanted.before)

    def _on_one_clock(self, selections: dict[str, _Selection], notes: list[str]) -> dict[str, _Selection]:
        """Beside times that have no zone, those with one become local times, as when the database compares them."""
        kinds = {column.time for each in selections.values() for column in each.columns}
        if "zoned" not in kinds:
            return selections
        if "local" in kinds:
            notes.append(
                f"{self.name}: its times that have no zone were taken to be in the database's, {self._zone}. If they "
                "are in another, name it in the URL, as in ?timezone=UTC."
            )
        elif self._zone in zoneinfo.available_timezones() - {"localtime"}:  # Polars knows no other
            return selections

        def local(column: Column) -> Column:
            if column.time != "zoned":
                return column
            return column._replace(expression=self._engine.as_local_time(column.expression), time="local")

        return {name: each._replace(columns=list(map(local, each.columns))) for name, each in selections.items()}

    def _rows(self, name: str, selection: _Selection) -> pl.DataFrame:
        (source, columns, primary, _, before), engine = selection, self._engine
        listed = ", ".join(f"{each.expression} AS {engine.quoted(each.name)}" for each in columns)
        statement = f"SELECT {listed} FROM {source}"
        if before and (time := find([each.name for each in columns if each.time], before[0])):
            time = engine.quoted(time)
            statement += f" WHERE {time} < '{before[1].isoformat()}' OR {time} IS NULL"
        with self._explained(f"read {name!r}"), step(f"Reading {name}"):
            frame = pl.DataFrame(list(map(tidied, engine.rows(statement), columns)))
        if self._zone is not None and frame.select(_ZONED).width:
            frame = frame.with_columns(_ZONED.dt.convert_time_zone(self._zone))
        if primary and not (len(primary) == 1 and frame[primary[0]].is_sorted()):
            parts = pl.DataFrame({str(place): frame[each] for place, each in enumerate(primary)})
            frame = frame[parts.select(pl.arg_sort_by(parts.columns)).to_series()]
        return frame

    def read(self, wanted: dict[str, Wanted], notes: list[str]) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """Each table, view or query: its name, its rows by primary key, and the columns that were not read."""
        selections = {name: self._selection(name, each, notes) for name, each in wanted.items()}
        for name, selection in self._on_one_clock(selections, notes).items():
            yield name, self._rows(name, selection), selection.unread

    def as_key_spells(self, cells: pl.Series, name: str, query: str | None, ids: pl.Series) -> pl.Series:
        """A link's cells, respelled where the database takes them for the `ids` of a table in another case."""
        if cells.dtype != pl.String or ids.dtype != pl.String:
            return cells
        with self._explained(f"read {name!r}"):
            if not self._engine.ignores_case(self._source(name, query), ids.name):
                return cells
        odd = cells.filter(~cells.is_in(ids.implode())).unique()
        for fold in (lambda text: text.str.to_lowercase(), _without_accents):
            known = pl.DataFrame({"folded": fold(ids), "id": ids}).unique("folded", keep="none")
            found = pl.DataFrame({"cell": odd, "folded": fold(odd)}).join(known, on="folded")
            cells = cells.replace(found["cell"], found["id"])
        return cells


def _without_accents(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.strip_chars_end()
