"""Any database that SQLAlchemy has a driver for. Nothing is committed."""

import datetime
from decimal import Decimal
from typing import Any

import polars as pl
import sqlalchemy as sql
from sqlalchemy.engine.reflection import ObjectKind

from margat.tables.databases.engine import Catalogue, Column, Engine, ForeignKey
from margat.tables.formats.frames import column_of

_CHUNK_ROWS = 100_000


def _series(name: str, values: tuple[Any, ...]) -> pl.Series:
    """Polars would round a long decimal, or lose the values of a second type, which SQLite allows."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int, float} and all(abs(each or 0) < 2**53 for each in values):
        return pl.Series(name, values, pl.Float64, strict=False)
    if Decimal in kinds:
        return pl.Series(name, [None if each is None else f"{each:f}" for each in values])
    if str in kinds and kinds & {datetime.date, datetime.datetime}:  # MySQL's 0000-00-00
        return column_of(name, [None if isinstance(each, str) else each for each in values])
    return pl.Series(name, values) if kinds in ({str}, {float}, {datetime.datetime}) else column_of(name, list(values))


class Alchemy(Engine):
    def __init__(self, url: sql.URL) -> None:
        self._connection = self._connect(url)
        self._dialect = self._connection.dialect
        self._begin()

    def _connect(self, url: sql.URL) -> sql.Connection:
        return sql.create_engine(url, poolclass=sql.NullPool).connect()  # which rolls back when it closes

    def _begin(self) -> None:
        """Takes the snapshot, for which SQL has no one way."""

    def execute(self, statement: str, **options: Any) -> Any:
        return self._connection.exec_driver_sql(statement, execution_options={"no_parameters": True, **options})

    def quoted(self, name: str) -> str:
        preparer = self._dialect.identifier_preparer
        return (
            preparer.initial_quote + name.replace(preparer.final_quote, 2 * preparer.final_quote) + preparer.final_quote
        )

    def catalogue(self, schemas: list[str]) -> Catalogue:
        """With the schemas that foreign keys lead to."""
        inspector = sql.inspect(self._connection)
        catalogue = Catalogue(default_schema=inspector.default_schema_name or "")
        wanted: list[str | None] = [
            None,
            *(each for each in inspector.get_schema_names() if each in schemas and each != catalogue.default_schema),
        ]
        for schema in wanted:  # which grows as it is walked
            tables = inspector.get_table_names(schema)
            for (_, table), columns in sorted(inspector.get_multi_columns(schema, kind=ObjectKind.ANY).items()):
                name = catalogue.add(schema, table, [each["name"] for each in columns], unasked=table not in tables)
                if table not in tables:
                    continue
                catalogue.primary[name] = inspector.get_pk_constraint(table, schema)["constrained_columns"]
                for key in inspector.get_foreign_keys(table, schema):
                    other = key["referred_schema"] or schema
                    target = catalogue.name(other, key["referred_table"])
                    catalogue.foreign.append(
                        ForeignKey(name, key["constrained_columns"], target, key["referred_columns"])
                    )
                    wanted += [] if other in (*wanted, catalogue.default_schema) else [other]
        return catalogue

    def _fields(self, source: str) -> list[tuple[str, Any]]:
        """Each column's name, and the driver's code for its type."""
        with self.execute(f"SELECT * FROM {source} WHERE 1 = 0") as result:
            return [(name, kind) for name, kind, *_ in result.cursor.description]

    def describe(self, source: str) -> list[Column]:
        return [Column(name, self.quoted(name)) for name, _ in self._fields(source)]

    def _equals_in_any_case(self, source: str, column: str) -> bool:
        key = self.quoted(column)
        differs = f"hex({key}) <> hex(upper({key}))", f"hex({key}) <> hex(lower({key}))"
        statement = (
            f"SELECT {key} = upper({key}) AND {key} = lower({key}) FROM {source} WHERE {' OR '.join(differs)} LIMIT 1"
        )
        return bool(self.execute(statement).scalar())

    def rows(self, statement: str) -> pl.DataFrame:
        result = self.execute(statement, stream_results=True)
        names = list(result.keys())
        chunks = [
            pl.DataFrame(list(map(_series, names, zip(*rows, strict=True)))) for rows in result.partitions(_CHUNK_ROWS)
        ]
        return pl.concat(chunks, how="vertical_relaxed") if chunks else pl.DataFrame(schema=names)

    def close(self) -> None:
        self._connection.close()
