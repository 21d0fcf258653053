"""Reads a schema's tables from its database, with only the columns and the times that are in use."""

import datetime
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from margat.tables.databases.sql import SqlDatabase, Wanted
from margat.tables.names import find, key
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.schema_file import SchemaFile, TableEntry
from margat.tables.table import Table, read_table

_MARGIN = datetime.timedelta(2)  # which covers any time zone


def _unused_columns(name: str, draft: SchemaFile, options: Options, known: Schema | None) -> set[str]:
    """Those that are ignored, and that nothing else names. A table of edges is read whole, for `audit --cleaned`."""
    if known is None:
        ignored, said = [*draft.tables[name].ignore, *options.ignore], repr(replace(options, ignore=[]))
        said += draft.model_dump_json(exclude={"tables": {"__all__": {"ignore", "file"}}})
    elif name not in known.tables or name in known.edge_tables:
        return set()
    else:
        ignored = [column for column, form in known.tables[name].columns.items() if form.type == "ignore"]
        said = known.model_dump_json(exclude={"tables": {"__all__": {"columns"}}}) + repr(options)
    return {key(column) for column in ignored if key(column) not in key(said)}


def _time_limit(name: str, as_of: str | None, known: Schema | None) -> tuple[str, datetime.date] | None:
    """A row that others link to is read whatever its time."""
    if known is None or as_of is None or name not in known.tables or not (time := known.tables[name].time):
        return None
    if any(name in table.links.values() for table in known.tables.values()):
        return None
    with suppress(ValueError):
        return time, datetime.date.fromisoformat(as_of[:10]) + _MARGIN
    return None


def _respell_links(database: SqlDatabase, draft: SchemaFile, known: Schema | None, tables: dict[str, Table]) -> None:
    roles = {
        name: known.tables[name] if known and name in known.tables else draft.tables[name].roles() for name in tables
    }
    for name, own in roles.items():
        for link, target in ((link, target) for link, target in own.links.items() if target in tables):
            column = find(tables[name].columns, link)
            referred = find(tables[target].columns, own.refers_to.get(link) or roles[target].id or "id")
            if column and referred:
                ids = tables[target].values(referred).alias(referred)
                cells = database.as_key_spells(tables[name].values(column), target, draft.tables[target].query, ids)
                table = tables[name].with_columns({column: cells})
                tables[name] = replace(table, lazy=table.frame.lazy())


def read_database(
    draft: SchemaFile, folder: Path, options: Options, known: Schema | None, notes: list[str]
) -> tuple[SchemaFile, dict[str, Table]]:
    """The schema, from the database's keys if it has no tables; and those of its tables that are no files."""
    assert draft.database is not None
    for_each = options.for_each or draft.question.for_each
    named = [*draft.tables, *(known.given_tables if known else ()), options.table or "", for_each or ""]
    with closing(SqlDatabase(draft.database, folder, named)) as database:
        entries = draft.tables
        if not entries and known is not None:
            entries = {name: TableEntry(query=known.tables[name].query) for name in known.given_tables}
        elif not entries:
            found = database.entries(options.table, next(iter(options.label), None), for_each, notes)
            entries = {name: TableEntry(**entry) for name, entry in found.items()}
        draft, tables = draft.model_copy(update={"database": database.name, "tables": entries}), {}
        wanted = {
            name: Wanted(
                entry.query, _unused_columns(name, draft, options, known), _time_limit(name, options.as_of, known)
            )
            for name, entry in entries.items()
            if entry.file is None
        }
        for name, frame, unread in database.read(wanted, notes):
            table = read_table(frame, name, (), notes)
            table = table.holding(table.lazy)
            tables[name] = replace(table, name=name, unread=unread, lazy=table.frame.lazy())
        _respell_links(database, draft, known, tables)
    return draft, tables
