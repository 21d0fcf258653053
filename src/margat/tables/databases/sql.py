"""Reads a database's tables and keys within one read-only snapshot. No secret is shown."""

import datetime
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from margat._progress import step
from margat.errors import MargatError, choices
from margat.tables.databases import keys, urls
from margat.tables.databases.engine import Catalogue, Engine, tidied
from margat.tables.names import find, key


class Wanted(NamedTuple):
    """What is read of one table."""

    query: str | None = None
    unused: Collection[str] = ()  # the `key` of each column to leave out
    before: tuple[str, datetime.date] | None = None  # a column, and the day from which its rows are not needed


def _engine(url: Any) -> Engine:
    if url.get_backend_name() == "duckdb":
        from margat.tables.databases.duck import Duck

        return Duck(url)
    from margat.tables.databases.alchemy import Alchemy
    from margat.tables.databases.postgres import Postgres

    return Postgres(url) if url.get_backend_name() == "postgresql" else Alchemy(url)


class SqlDatabase:
    """Close it once every table is read."""

    def __init__(self, url: str, folder: Path, tables: list[str]) -> None:
        """The names of the `tables` that will be asked for tell which schemas to look into."""
        self._url, self._schemas = urls.parsed(url, folder), [name.partition(".")[0] for name in tables if "." in name]
        self.name = urls.public_name(self._url)  # safe to print and to save
        with self._explained("connect"):
            self._engine = _engine(self._url)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except MargatError:
            raise
        except Exception as error:  # each driver has its own, and any may repeat a secret
            cause = (
                urls.without_secrets(str(getattr(error, "orig", None) or error), self._url).strip().partition("\n")[0]
            )
            if isinstance(error, ImportError) or type(error).__name__ == "NoSuchModuleError":
                raise MargatError(
                    f"{self.name}: its driver is not installed ({cause}). margat's extras `postgres`, `mysql` and "
                    f"`duckdb` have one each."
                ) from None
            raise MargatError(
                f"{self.name}: can't {doing} ({cause}). Check the URL. A run keeps no password, so give the URL again "
                "after RUN if it needs one."
            ) from None

    def close(self) -> None:
        with self._explained("close the connection"):
            self._engine.close()

    @cached_property
    def _catalogue(self) -> Catalogue:
        with self._explained("list its tables"):
            return self._engine.catalogue(self._schemas)

    def entries(
        self, main: str | None, label: str | None, for_each: str | None, notes: list[str]
    ) -> dict[str, dict[str, Any]]:
        return keys.entries_from(
            self._catalogue, keys.main_table(self._catalogue, self.name, main, label, for_each), notes
        )

    def _source(self, name: str, query: str | None) -> tuple[str, list[str]]:
        """What to select from, and its primary key."""
        if query is not None:
            return f"({query.rstrip('; ' + chr(10))}\n) AS given", []
        if (table := keys.table_named(self._catalogue, name)) is None:
            raise MargatError(f"{self.name}: has no table {name!r}. {choices(name, self._catalogue.columns)}")
        return ".".join(map(self._engine.quoted, self._catalogue.places[table])), self._catalogue.primary.get(table, [])

    def read(self, name: str, wanted: Wanted) -> tuple[pl.DataFrame, list[str]]:
        """A table, a view or a query, in the order of its primary key; and the columns that were not read."""
        (source, primary), engine = self._source(name, wanted.query), self._engine
        with self._explained(f"read {name!r}"), step(f"Reading {name}"):
            every = engine.describe(source)
            columns = [each for each in every if key(each.name) not in wanted.unused or each.name in primary]
            columns = columns or every[:1]
            listed = ", ".join(f"{each.expression} AS {engine.quoted(each.name)}" for each in columns)
            statement = f"SELECT {listed} FROM {source}"
            if wanted.before and (time := find([each.name for each in columns if each.is_time], wanted.before[0])):
                time = engine.quoted(time)
                statement += f" WHERE {time} < '{wanted.before[1].isoformat()}' OR {time} IS NULL"
            frame = pl.DataFrame(list(map(tidied, engine.rows(statement), columns)))
        if primary and not (len(primary) == 1 and frame[primary[0]].is_sorted()):
            parts = pl.DataFrame({str(place): frame[each] for place, each in enumerate(primary)})
            frame = frame[parts.select(pl.arg_sort_by(parts.columns)).to_series()]
        return frame, [each.name for each in every if each not in columns]

    def as_key_spells(self, cells: pl.Series, name: str, query: str | None, ids: pl.Series) -> pl.Series:
        """A link's cells, respelled where the database takes them for the `ids` of a table in another case."""
        if cells.dtype != pl.String or ids.dtype != pl.String:
            return cells
        with self._explained(f"read {name!r}"):
            if not self._engine.ignores_case(self._source(name, query)[0], ids.name):
                return cells
        odd = cells.filter(~cells.is_in(ids.implode())).unique()
        for fold in (lambda text: text.str.to_lowercase(), _without_accents):
            known = pl.DataFrame({"folded": fold(ids), "id": ids}).unique("folded", keep="none")
            found = pl.DataFrame({"cell": odd, "folded": fold(odd)}).join(known, on="folded")
            cells = cells.replace(found["cell"], found["id"])
        return cells


def _without_accents(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.strip_chars_end()
