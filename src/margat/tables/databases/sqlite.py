"""SQLite. Outside WAL mode a reader stops every writer, so the snapshot is then a private copy of the file."""

import math
import re
import sqlite3
from contextlib import closing
from typing import Any
from urllib.parse import quote

import sqlalchemy as sql

from margat.tables.databases.alchemy import Alchemy
from margat.tables.databases.engine import Column, InUseError

_LOCKED = "another program keeps it locked. Try again once that has committed its work."
_FIRST_PAGES = 1024  # copied under one lock: 4 MB, at the usual size of a page


class _WrittenMeanwhileError(Exception):
    pass


def _is_wal(file: sqlite3.Connection) -> bool:
    try:
        return file.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InUseError(_LOCKED) from None
        raise


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, pages: int) -> None:
    """Writers may go on between the steps. SQLite then starts again, which might never end."""
    least = math.inf

    def watch(status: int, remaining: int, total: int) -> None:
        nonlocal least
        if status == sqlite3.SQLITE_BUSY:
            raise InUseError(_LOCKED)
        if remaining >= least:
            raise _WrittenMeanwhileError
        least = remaining

    source.backup(target, pages=pages, progress=watch)


def _private_copy(source: sqlite3.Connection) -> sqlite3.Connection:
    """Its steps grow until a copy fits between two writes."""
    target, pages = sqlite3.connect(""), _FIRST_PAGES  # a temporary file that has no name, and goes when it is closed
    while True:
        try:
            _copy(source, target, pages)
            return target
        except _WrittenMeanwhileError:
            pages *= 8


class Sqlite(Alchemy):
    def _connect(self, url: sql.URL) -> sql.Connection:
        if url.database and "uri" not in url.query:
            url = url.set(database=f"file:{quote(url.database)}", query={"mode": "ro", "uri": "true"})
        connection = super()._connect(url)
        file: Any = connection.connection.driver_connection
        if _is_wal(file):
            return connection
        with closing(connection):
            copy = _private_copy(file)
        return sql.create_engine("sqlite://", creator=lambda: copy, poolclass=sql.NullPool).connect()

    def _begin(self) -> None:
        self.execute("BEGIN")
        self.execute("SELECT count(*) FROM sqlite_master")  # the snapshot dates from the first read

    def describe(self, source: str) -> list[Column]:
        """A result doesn't tell its columns' declared types, but a view does."""
        self.execute(f"CREATE TEMP VIEW margat_described AS SELECT * FROM {source}")
        declared = self.execute("SELECT name, type FROM pragma_table_info('margat_described')").all()
        self.execute("DROP VIEW temp.margat_described")
        return [
            Column(name, self.quoted(name), is_decimal=re.match("(?i)decimal|numeric|money", kind) is not None)
            for name, kind in declared
        ]

    def ignores_case(self, source: str, column: str) -> bool:
        return self._equals_in_any_case(source, column)
