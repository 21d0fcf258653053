"""DuckDB, through its own library."""

import re
from typing import Any

import duckdb
import polars as pl
import sqlalchemy as sql

from margat.tables.databases.engine import Catalogue, Column, Engine, ForeignKey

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


class Duck(Engine):
    def __init__(self, url: sql.URL) -> None:
        settings: dict[str, Any] = dict(url.query)
        self._connection = duckdb.connect(url.database or "", read_only=True, config=settings)
        self._connection.execute("SET TimeZone = 'UTC'; BEGIN TRANSACTION")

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
            is_time, expression = re.fullmatch(r"DATE|TIMESTAMP[\w ]*", kind) is not None, self.quoted(name)
            if is_time:
                expression = f"CASE WHEN isfinite({expression}) THEN {expression} END"
            elif kind == "INTERVAL":
                expression = f"epoch({expression})"
            elif not re.fullmatch(_PLAIN, kind):
                expression += "::VARCHAR[]" if kind.endswith("]") else "::VARCHAR"
            columns.append(
                Column(name, expression, re.fullmatch(r"DECIMAL\([\d,]+\)|U?HUGEINT", kind) is not None, is_time)
            )
        return columns

    def rows(self, statement: str) -> pl.DataFrame:
        return self._connection.sql(statement).pl()

    def close(self) -> None:
        self._connection.close()
