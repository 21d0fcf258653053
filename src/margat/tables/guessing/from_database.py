"""Takes the tables and their links from a database's keys, unless a schema lists them."""

from pathlib import Path

from margat.tables.databases.sql import Wanted
from margat.tables.names import USUAL_NAMES
from margat.tables.schemas.from_database import connect, fetch, unused_columns
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema_file import SchemaFile, TableEntry
from margat.tables.table import Table


def fetch_guessed(
    draft: SchemaFile, folder: Path, options: Options, notes: list[str]
) -> tuple[SchemaFile, dict[str, Table]]:
    """The draft with its tables listed, and those of them that are no files."""
    with connect(draft, folder, options) as database:
        entries = draft.tables
        if not entries:
            for_each = options.over(draft.options()).for_each
            found = database.entries(options.table, options.label_columns, for_each, notes)
            entries = {name: TableEntry(**entry) for name, entry in found.items()}
        roles = {name: entry.roles() for name, entry in entries.items()}
        named = [*options.named_columns, *draft.options().named_columns, *USUAL_NAMES["id"]]
        for name, entry in entries.items():
            named += [*roles[name].named_columns, *entry.types]
        wanted = {
            name: Wanted(entry.query, unused_columns([*entry.ignore, *options.ignore], named), None)
            for name, entry in entries.items()
            if entry.file is None
        }
        tables = fetch(database, wanted, roles, notes)
        return draft.model_copy(update={"database": database.name, "tables": entries}), tables
