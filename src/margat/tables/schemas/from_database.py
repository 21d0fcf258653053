"""Fetches a schema's tables from its database, with only the columns and the times that are in use."""

import datetime
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from margat.tables.databases.sql import SqlDatabase, Wanted
from margat.tables.names import find, key
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.schemas.schema_file import SchemaFile, TableEntry
from margat.tables.table import Table, read_table

_MARGIN = datetime.timedelta(2)  # which covers any time zone


def unused_columns(ignored: Iterable[str], named: Iterable[str]) -> set[str]:
    """The keys of those `ignored` that are neither among the `named`, nor a part of a key or a path there."""
    parts = {part for name in named for each in (name, *name.split(",")) for part in (each, *each.split(".", 1))}
    return set(map(key, ignored)) - set(map(key, parts))


def _time_limit(schema: Schema, name: str, as_of: str | None) -> tuple[str, datetime.date] | None:
    """A row that others link to is read whatever its time."""
    if as_of is None or not (time := schema.tables[name].time):
        return None
    if any(name in table.links.values() for table in schema.tables.values()):
        return None
    with suppress(ValueError):
        return time, datetime.date.fromisoformat(as_of[:10]) + _MARGIN
    return None


def _wanted(schema: Schema, name: str, query: str | None, options: Options) -> Wanted:
    """A table of edges keeps all its columns, for `audit --cleaned`."""
    if name not in schema.tables:
        return Wanted(query, set(), None)
    roles = schema.tables[name]
    ignored = [] if name in schema.edge_tables else [column for column in roles.columns if column not in roles.features]
    unused = unused_columns(ignored, [*schema.named_columns, *options.named_columns])
    return Wanted(query, unused, _time_limit(schema, name, options.as_of))


def connect(draft: SchemaFile, folder: Path, options: Options, tables: Iterable[str] = ()) -> closing[SqlDatabase]:
    """`tables` will be read too."""
    assert draft.database is not None
    named = [*draft.tables, *tables, options.table or "", options.over(draft.options()).for_each or ""]
    return closing(SqlDatabase(draft.database, folder, named))


def fetch(
    database: SqlDatabase, wanted: dict[str, Wanted], roles: Mapping[str, TableSchema], notes: list[str]
) -> dict[str, Table]:
    """With each link spelled as the key that it names."""
    tables = {}
    for name, frame, unread in database.read(wanted, notes):
        table = read_table(frame, name, (), notes)
        table = table.holding(table.lazy)
        tables[name] = replace(table, name=name, unread=unread, lazy=table.frame.lazy())
    for name in tables:
        for link, target in ((link, target) for link, target in roles[name].links.items() if target in tables):
            column = find(tables[name].columns, link)
            referred = find(tables[target].columns, roles[name].refers_to.get(link) or roles[target].id or "id")
            if column and referred:
                ids = tables[target].values(referred).alias(referred)
                cells = database.as_key_spells(tables[name].values(column), target, wanted[target].query, ids)
                table = tables[name].with_columns({column: cells})
                tables[name] = replace(table, lazy=table.frame.lazy())
    return tables


def fetch_for(
    schema: Schema, draft: SchemaFile, folder: Path, options: Options, notes: list[str]
) -> tuple[SchemaFile, dict[str, Table]]:
    """The draft, with the schema's tables if it lists none; and those of its tables that are no files."""
    entries = draft.tables or {name: TableEntry(query=schema.tables[name].query) for name in schema.given_tables}
    wanted = {name: _wanted(schema, name, each.query, options) for name, each in entries.items() if each.file is None}
    roles = {name: entry.roles() for name, entry in entries.items()} | schema.tables
    with connect(draft, folder, options, schema.given_tables) as database:
        tables = fetch(database, wanted, roles, notes)
        return draft.model_copy(update={"database": database.name, "tables": entries}), tables
