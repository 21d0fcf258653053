"""Reads a database's tables, and its keys, through SQLAlchemy. Nothing is written, and no password is shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
import sqlalchemy as sql

from margat.errors import MargatError, choices
from margat.tables.names import find

_CHUNK_ROWS = 100_000
_SECRETS = ("password", "passwd", "pwd", "sslpassword", "token", "odbc_connect")  # as keys of a URL's query


def _parsed(url: str, folder: Path) -> sql.URL:
    """A relative SQLite path starts from `folder`."""
    try:
        parsed = sql.make_url(url)
    except (sql.exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or "@" in (parsed.host or ""):
        raise MargatError(
            "The database's URL can't be read. Write it as dialect://user:password@host/name, with any @ in the "
            "password as %40."
        )
    if parsed.get_backend_name() == "sqlite" and parsed.database and "uri" not in parsed.query:
        return parsed.set(database=str((folder / Path(parsed.database).expanduser()).resolve()))
    return parsed


def _partitions(connection: sql.Connection) -> set[str]:
    """The tables whose rows are read through their parent, and would else be read twice, labels and all."""
    if connection.dialect.name != "postgresql":
        return set()
    query = "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE pg_table_is_visible(oid)"
    return set(connection.execute(sql.text(query)).scalars())


class SqlDatabase:
    def __init__(self, url: str, folder: Path = Path()) -> None:
        self._url = _parsed(url, folder)
        public = self._url.difference_update_query([key for key in self._url.query if key.lower() in _SECRETS])
        self.name = public._replace(password=None).render_as_string()  # safe to print and to save

    @contextmanager
    def _connected(self, doing: str) -> Iterator[sql.Connection]:
        url, engine = self._url, None
        if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
            url = url.set(database=f"file:{quote(url.database)}", query={"mode": "ro", "uri": "true"})
        try:
            engine = sql.create_engine(url)
            with engine.connect() as connection:  # which rolls back when it closes
                yield connection.execution_options(postgresql_readonly=True)
        except (ImportError, sql.exc.NoSuchModuleError) as error:
            raise MargatError(
                f"{self.name}: its driver is not installed ({error}). margat's extra `postgres` has one."
            ) from None
        except (sql.exc.SQLAlchemyError, pl.exceptions.PolarsError) as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            cause = cause.replace(self._url.password, "***") if self._url.password else cause
            raise MargatError(
                f"{self.name}: can't {doing} ({cause}). Check the URL. A run keeps no password, so give the URL again "
                "after RUN if it needs one."
            ) from None
        finally:
            if engine is not None:
                engine.dispose()

    def _select(self, connection: sql.Connection, name: str) -> Any:
        inspector = sql.inspect(connection)
        if name not in (known := [*inspector.get_table_names(), *inspector.get_view_names()]):
            raise MargatError(f"{self.name}: has no table {name!r}. {choices(name, known)}")
        columns = []
        for column in inspector.get_columns(name):
            # Untyped, so that each value comes as it is stored. What Polars has no type for comes as text.
            as_text = isinstance(column["type"], sql.Uuid | sql.JSON) or type(column["type"]).__name__ in (
                "INET",
                "CIDR",
            )
            plain: Any = sql.column(column["name"])
            columns.append(sql.cast(plain, sql.Text).label(column["name"]) if as_text else plain)
        key = inspector.get_pk_constraint(name)["constrained_columns"]
        return sql.select(*columns).select_from(sql.table(name)).order_by(*map(sql.column, key))

    def read(self, name: str, query: str | None = None) -> pl.DataFrame:
        """A table or a view, or the result of a query."""
        with self._connected(f"read {name!r}") as connection:
            statement = self._select(connection, name) if query is None else sql.text(query.replace(":", r"\:"))
            result = connection.execution_options(stream_results=True).execute(statement)
            columns = list(result.keys())
            chunks = [
                pl.DataFrame(
                    [tuple(row) for row in rows], columns, orient="row", infer_schema_length=None, strict=False
                )
                for rows in result.partitions(_CHUNK_ROWS)
            ]
            return pl.concat(chunks, how="vertical_relaxed") if chunks else pl.DataFrame(schema=columns)

    def _main_table(
        self, columns: dict[str, list[str]], asked: str | None, label: str | None, for_each: str | None
    ) -> str:
        if asked is not None:
            if (found := find(list(columns), asked)) is None:
                raise MargatError(f"{self.name}: has no table {asked!r} (--table). {choices(asked, columns)}")
            return found
        if for_each is not None:  # a table, or a column of any
            owners = (table for table, names in columns.items() if find(names, for_each))
            if (found := find(list(columns), for_each, for_each.partition(".")[0]) or next(owners, None)) is None:
                raise MargatError(
                    f"{self.name}: has no table or column {for_each!r} (--for-each). {choices(for_each, columns)}"
                )
            return found
        labelled = [table for table, names in columns.items() if find(names, label or "label")]
        if len(labelled) != 1 and len(columns) != 1:
            raise MargatError(f"{self.name}: name the table to predict with --table. {choices('', columns)}")
        return (labelled or list(columns))[0]

    def keys(
        self, main: str | None, label: str | None, for_each: str | None, notes: list[str]
    ) -> dict[str, dict[str, Any]]:
        """The `id` and `links` of the table to predict, and then of each that foreign keys join to it."""
        with self._connected("connect") as connection:
            inspector = sql.inspect(connection)
            partitions = _partitions(connection) - {main}
            names = [name for name in inspector.get_table_names() if name not in partitions]
            columns = {name: [column["name"] for column in inspector.get_columns(name)] for name in names}
            primary = {name: inspector.get_pk_constraint(name)["constrained_columns"] for name in names}
            foreign = [
                (name, key)
                for name in names
                for key in inspector.get_foreign_keys(name)
                if key["referred_table"] not in partitions
            ]
        if not names:
            raise MargatError(f"{self.name}: has no tables. Check the URL.")
        tables: dict[str, dict[str, Any]] = {name: {"links": {}} for name in names}
        for name, key in foreign:
            target = find(names, key["referred_table"])
            referred = key["referred_columns"] or primary.get(target or "", [])
            own = key["constrained_columns"]
            if (
                target is None
                or len(referred) != len(own)
                or set(tables[target].setdefault("id", referred)) != set(referred)
            ):
                notes.append(
                    f"The foreign key {name}({', '.join(own)}) is not followed: a link leads to a table's one id."
                )
            else:
                in_order = [own[referred.index(column)] for column in tables[target]["id"]]
                tables[name]["links"][",".join(in_order)] = target
        for name in names:
            if len(primary[name]) == 1:
                tables[name].setdefault("id", primary[name])
        reached = [self._main_table(columns, main, label, for_each)]
        for name in reached:  # which grows as it is walked
            joined = [
                *tables[name]["links"].values(),
                *(each for each in names if name in tables[each]["links"].values()),
            ]
            reached += [each for each in dict.fromkeys(joined) if each not in reached]
        if left := [name for name in names if name not in reached]:
            notes.append(
                f"No foreign key joins {', '.join(left[:10])} to {reached[0]}. To use them, link them in a schema."
            )
        return {name: tables[name] for name in reached}
