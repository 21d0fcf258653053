"""MariaDB and MySQL. The session keeps the server's zone, in which a TIMESTAMP and a DATETIME are on one clock."""

from collections import defaultdict

import sqlalchemy as sql

from margat.tables.databases.alchemy import Alchemy
from margat.tables.databases.engine import Catalogue, Column, ForeignKey, TimeKind

# Only MariaDB reads what is in the comment.
_NO_IDLE_LIMIT = """
    SET wait_timeout = 86400, net_write_timeout = 86400
    /*M! , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */
"""
# SQLAlchemy would ask for `SHOW CREATE TABLE`, which is denied to a user who may read only some columns.
_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = :schema AND privileges LIKE '%select%' AND extra NOT LIKE '%INVISIBLE%'
    ORDER BY table_name, ordinal_position
"""
_VIEWS = """
    SELECT table_name FROM information_schema.tables WHERE table_schema = :schema AND table_type IN ('VIEW', 'SEQUENCE')
"""
_KEYS = """
    SELECT table_name, constraint_name, referenced_table_schema, referenced_table_name, column_name,
        referenced_column_name
    FROM information_schema.key_column_usage
    WHERE table_schema = :schema AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
    ORDER BY table_name, constraint_name, ordinal_position
"""
# By the numbers of its protocol.
_DECIMALS = (0, 246)
_TIMES: dict[int, TimeKind] = {7: "zoned", 10: "date", 12: "local"}


class MariaDB(Alchemy):
    def _connect(self, url: sql.URL) -> sql.Connection:
        if url.get_driver_name() == "pymysql" and url.password:  # which sends it as Latin-1, and not as UTF-8
            url = url.set(password=url.password.encode().decode("latin-1"))
        return super()._connect(url)

    def _begin(self) -> None:
        self.execute(_NO_IDLE_LIMIT)
        self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def use_zone(self, wanted: str | None) -> str:
        if wanted is not None:  # a server need not know any zone by name
            self._connection.execute(
                sql.text("SET time_zone = :zone"), {"zone": "+00:00" if wanted == "UTC" else wanted}
            )
        return self.execute("SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)").scalar()

    def as_local_time(self, expression: str) -> str:
        return expression  # it comes in no other way

    def _about(self, schema: str, query: str) -> sql.CursorResult:
        return self._connection.execute(sql.text(query), {"schema": schema})

    def _add_tables(self, catalogue: Catalogue, schema: str) -> None:
        views, columns = set(self._about(schema, _VIEWS).scalars()), defaultdict(list)
        for table, column in self._about(schema, _COLUMNS):
            columns[table].append(column)
        for table in sorted(columns):
            catalogue.add(schema, table, columns[table], unasked=table in views)

    def _add_keys(self, catalogue: Catalogue, schema: str) -> list[str]:
        """The result is the schemas that they lead to."""
        foreign: dict[tuple[str, str], ForeignKey] = {}
        reached = []
        for table, constraint, other, target, column, referred in self._about(schema, _KEYS):
            name = catalogue.name(schema, table)
            if name not in catalogue.columns:
                continue
            if column == "row_end" and column not in catalogue.columns[name]:  # hidden, in a versioned table's key
                continue
            if target is None:
                catalogue.primary.setdefault(name, []).append(column)
                continue
            key = foreign.setdefault((name, constraint), ForeignKey(name, [], catalogue.name(other, target), []))
            key.columns.append(column)
            key.referred.append(referred)
            reached.append(other)
        catalogue.foreign += foreign.values()
        return reached

    def catalogue(self, schemas: list[str]) -> Catalogue:
        """With the schemas that foreign keys lead to."""
        catalogue = Catalogue(default_schema=self.execute("SELECT database()").scalar() or "")
        wanted = list(dict.fromkeys([catalogue.default_schema, *schemas]))
        for schema in wanted:  # which grows as it is walked
            self._add_tables(catalogue, schema)
            wanted += [each for each in dict.fromkeys(self._add_keys(catalogue, schema)) if each not in wanted]
        return catalogue

    def describe(self, source: str) -> list[Column]:
        return [
            Column(name, self.quoted(name), is_decimal=kind in _DECIMALS, time=_TIMES.get(kind))
            for name, kind in self._fields(source)
        ]

    def ignores_case(self, source: str, column: str) -> bool:
        return self._equals_in_any_case(source, column)
