"""PostgreSQL. Its rows come as Arrow batches, over a second connection that shares the first one's snapshot."""

from importlib.util import find_spec
from urllib.parse import quote, urlencode

import polars as pl
import sqlalchemy as sql
from sqlalchemy.dialects.postgresql.psycopg2 import PGDialect_psycopg2

from margat.tables.databases.alchemy import Alchemy
from margat.tables.databases.engine import Catalogue, Column, ForeignKey, TimeKind

_BEGIN = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_SETTINGS = (
    "SET LOCAL idle_in_transaction_session_timeout = 0",  # each connection idles while the other reads, or we work
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL synchronize_seqscans = off",
)
_COLUMNS = """array(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    AND has_column_privilege(c.oid, attnum, 'SELECT') = {} ORDER BY attnum)"""
_TABLES = f"""
    SELECT c.oid, n.nspname, c.relname, c.relkind IN ('v', 'm'),
        (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = c.oid),
        {_COLUMNS.format("true")}, {_COLUMNS.format("false")},
        pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND n.nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 2, 3
"""
_NAMES = """array(SELECT attname::text FROM unnest({}) WITH ORDINALITY k(n, i)
    JOIN pg_attribute ON attrelid = {} AND attnum = n ORDER BY i)"""
_KEYS = f"""
    SELECT contype::text, conrelid, {_NAMES.format("conkey", "conrelid")},
        confrelid, {_NAMES.format("confkey", "confrelid")}
    FROM pg_constraint WHERE contype IN ('p', 'f') ORDER BY conrelid, conkey
"""
_PLAIN = ("bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea", "time")
_TIMES: dict[str, TimeKind] = {"date": "date", "timestamp": "local", "timestamptz": "zoned"}
_EXPRESSIONS = {
    **dict.fromkeys((*_PLAIN, "_int2", "_int4", "_int8", "_float4", "_float8"), "{}"),
    **dict.fromkeys(_TIMES, "CASE WHEN {0} >= '0001-01-01' AND {0} < '10000-01-01' THEN {0} END"),
    "_numeric": "{}::float8[]",
    "money": "{}::numeric::text",
    "interval": "extract(epoch FROM {})::float8",
    "timetz": "{}::time",
    "inet": "abbrev({})",  # as text it would gain /32
}


def _address(url: sql.URL) -> str:
    """For libpq, which reads a URL's `+` and spaces otherwise than SQLAlchemy writes them."""
    _, keywords = PGDialect_psycopg2().create_connect_args(url)  # libpq's own, and it needs no driver
    return "postgresql://?" + urlencode(keywords, quote_via=quote)


class Postgres(Alchemy):
    def __init__(self, url: sql.URL) -> None:
        super().__init__(url)
        self._arrow = None
        if find_spec("adbc_driver_postgresql"):
            from adbc_driver_postgresql import dbapi

            snapshot = self.execute("SELECT pg_export_snapshot()").scalar()
            self._arrow = dbapi.connect(_address(url), autocommit=True)
            self._on_arrow("BEGIN", _BEGIN, *_SETTINGS, f"SET TRANSACTION SNAPSHOT '{snapshot}'")

    def _on_arrow(self, *statements: str) -> None:
        if self._arrow is not None:
            with self._arrow.cursor() as cursor:
                for statement in statements:
                    cursor.executescript(statement)

    def _begin(self) -> None:
        self.execute("; ".join([_BEGIN, *_SETTINGS]))

    def use_zone(self, wanted: str | None) -> str:
        if wanted is not None:
            literal = wanted.replace("'", "''")
            # As a zone's name, +05:30 would lie west of Greenwich.
            zone = f"INTERVAL '{literal}'" if wanted.startswith(("+", "-")) else f"'{literal}'"
            self.execute(f"SET LOCAL TIME ZONE {zone}")
            self._on_arrow(f"SET LOCAL TIME ZONE {zone}")
        return self.execute("SHOW TimeZone").scalar()

    def catalogue(self, schemas: list[str]) -> Catalogue:
        """A partition's keys are those of the table that it is a part of."""
        catalogue, names, parents = Catalogue(), {}, {}
        for number, schema, table, is_view, parent, columns, denied, is_visible in self.execute(_TABLES):
            names[number] = catalogue.add(
                None if is_visible else schema, table, columns, unasked=is_view or parent is not None
            )
            parents[number], catalogue.denied[names[number]] = parent, denied
        catalogue.default_schema = self.execute("SELECT current_schema()").scalar() or ""

        def whole(number: int) -> str | None:
            return whole(parents[number]) if parents.get(number) else names.get(number)

        for kind, number, columns, target_number, referred in self.execute(_KEYS):
            table, target = whole(number), whole(target_number)
            if kind == "p" and number in names:
                catalogue.primary[names[number]] = columns
            elif table and target and (key := ForeignKey(table, columns, target, referred)) not in catalogue.foreign:
                catalogue.foreign.append(key)
        return catalogue

    def _types(self, source: str) -> dict[str, str]:
        """A domain comes as the type that it is made from."""
        fields = self.execute(f"SELECT * FROM {source} LIMIT 0").cursor.description
        listed = ", ".join(str(int(each[1])) for each in fields)
        names = {
            row[0]: row[1] for row in self.execute(f"SELECT oid, typname::text FROM pg_type WHERE oid IN ({listed})")
        }
        return {each[0]: names[each[1]] for each in fields}

    def describe(self, source: str) -> list[Column]:
        columns = []
        for name, kind in self._types(source).items():
            expression = _EXPRESSIONS.get(kind, "{}::text[]" if kind.startswith("_") else "{}::text")
            columns.append(
                Column(
                    name,
                    expression.format(self.quoted(name)),
                    is_decimal=kind in ("numeric", "money"),
                    time=_TIMES.get(kind),
                    is_duration=kind == "interval",
                )
            )
        return columns

    def ignores_case(self, source: str, column: str) -> bool:
        return self._types(source).get(column) == "citext"

    def rows(self, statement: str) -> pl.DataFrame:
        if self._arrow is None:
            return super().rows(statement)
        with self._arrow.cursor() as cursor:
            cursor.execute(statement)
            return pl.DataFrame(cursor.fetch_arrow())

    def close(self) -> None:
        if self._arrow is not None:
            self._arrow.close()
        super().close()
