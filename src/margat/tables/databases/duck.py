"""DuckDB, through its own library."""

import re
from typing import Any

import duckdb
import polars as pl
import sqlalchemy as sql

from margat.tables.databases.engine import Catalogue, Column, Engine, ForeignKey, InUseError, TimeKind

_TABLES = """
    SELECT schema_name, table_name, list(column_name ORDER BY column_index),
        table_oid IN (SELECT view_oid FROM duckdb_views())
    FROM duckdb_columns() WHERE NOT internal AND database_name = current_database() GROUP BY ALL ORDER BY 1, 2
"""
_KEYS = """
    SELECT schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
    FROM duckdb_constraints()
    WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY') AND database_name = current_database()
"""
_PLAIN = r"(BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|VARCHAR|BLOB|TIME)(\[\d*\])?"
_WAYS_OUT = (
    "Close it there, or have that program open it with read_only=True. Or have it run "
    "`EXPORT DATABASE 'folder' (FORMAT parquet)`, and give those files."
)


def _connect(path: str, settings: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(path, read_only=True, config=settings)
    except duckdb.ConnectionException:  # this process has it open for writing, and may share that
        return duckdb.connect(path, config=settings)
    except duckdb.IOException as error:
        if not re.search("Could not set lock|used by another process", str(error)):
            raise
        raise InUseError(
            f"another program has it open for writing, and DuckDB then lets no other read. {_WAYS_OUT}"
        ) from None


def _time_kind(kind: str) -> TimeKind | None:
    if kind == "TIMESTAMP WITH TIME ZONE":
        return "zoned"
    if re.fullmatch(r"TIMESTAMP\w*", kind):
        return "local"
    return "date" if kind == "DATE" else None


class Duck(Engine):
    def __init__(self, url: sql.URL) -> None:
        self._connection = _connect(url.database or "", dict(url.query))
        self._connection.execute("BEGIN TRANSACTION READ ONLY")

    def use_zone(self, wanted: str | None) -> str:
        """A file has none of its own, so DuckDB takes this machine's."""
        if wanted is not None:
            self._connection.execute("SET SESSION TimeZone = ?", [wanted])
        return self._connection.execute("SELECT current_setting('TimeZone')").fetchall()[0][0]

    def catalogue(self, schemas: list[str]) -> Catalogue:
        catalogue = Catalogue(default_schema="main")
        for schema, table, columns, is_view in self._connection.execute(_TABLES).fetchall():
            catalogue.add(schema, table, columns, unasked=is_view)
        for schema, table, columns, target, referred in self._connection.execute(_KEYS).fetchall():
            if target is None:
                catalogue.primary[catalogue.name(schema, table)] = columns
            else:
                catalogue.foreign.append(
                    ForeignKey(catalogue.name(schema, table), columns, catalogue.name(schema, target), referred)
                )
        return catalogue

    def describe(self, source: str) -> list[Column]:
        columns = []
        for name, kind, *_ in self._connection.execute(f"DESCRIBE SELECT * FROM {source}").fetchall():
            time, expression = _time_kind(kind), self.quoted(name)
            if time is not None:
                expression = f"CASE WHEN isfinite({expression}) THEN {expression} END"
            elif kind == "INTERVAL":
                expression = f"epoch({expression})"
            elif not re.fullmatch(_PLAIN, kind):
                expression += "::VARCHAR[]" if kind.endswith("]") else "::VARCHAR"
            is_decimal = re.fullmatch(r"DECIMAL\([\d,]+\)|U?HUGEINT", kind) is not None
            columns.append(Column(name, expression, is_decimal=is_decimal, time=time, is_duration=kind == "INTERVAL"))
        return columns

    def rows(self, statement: str) -> pl.DataFrame:
        return self._connection.sql(statement).pl()

    def close(self) -> None:
        self._connection.close()
