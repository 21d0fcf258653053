"""From the user's sources to a store of tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from margat.errors import MargatError, choices
from margat.reading.sources import given_tables
from margat.tables import limits
from margat.tables.formats.locations import holds_tables, tables_in
from margat.tables.names import key
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.schema_file import checked, read_schema_file
from margat.tables.table import read_table


def is_for_tables(sources: Mapping[str, Any], options: Options, known: Schema | None) -> bool:
    """A question's examples depend on when it is asked, so its store holds no encoded features."""
    if known is not None and (known.question or known.links):
        raise MargatError(
            "A store of a question's tables serves any run. Leave out --like, and give the question's options."
        )
    schema = sources.get("schema")
    if schema is not None:
        draft = (
            checked(schema, "the schema")
            if isinstance(schema, Mapping)
            else read_schema_file(Path(schema).expanduser())
        )
        options = options.over(draft.options())
    return options.is_question and known is None


def build(path: Path, sources: Mapping[str, Any], options: Options) -> dict[str, int]:
    """The result is each table's count of rows."""
    from margat.tables.stores import layout, writing

    if "store" in sources or "dataset" in sources:
        raise MargatError("A store of tables is made from files or a database. Give those.")
    given = given_tables(sources, options, None)
    return writing.build(path, given, layout.layout_of(given, None) or layout.plain_layout(given))


def append(path: Path, source: Any, encoding: str | None) -> dict[str, int]:
    """`source` is a table, for a store of one; or a dictionary or a folder of some of its tables."""
    from margat.tables.stores import writing
    from margat.tables.stores.table_store import TableStore

    if not holds_tables(path):
        raise MargatError(
            f"{path}: is no store of a question's tables, and only such a one takes new rows. Convert all the rows."
        )
    store = TableStore.open(path)
    names, files = list(store.layout.ids), source
    if not isinstance(source, Mapping):
        place = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        files = {name: found[name] for name in names if place and (found := tables_in(place, [name]))}
        stem = "" if place is None else place.name.partition(".")[0]
        files = files or {stem if len(names) > 1 else names[0]: source}
    if unknown := [name for name in files if name not in names]:
        raise MargatError(
            f"{path}: has no table {unknown[0]!r}. Name each file for its table. {choices(unknown[0], names)}"
        )
    tables = {}
    for name, file in files.items():
        columns = set(map(key, store.table(name).columns))
        table = read_table(file, name, columns, [], encoding=encoding or store.manifest.options.get("encoding"))
        tables[name] = table.loaded(at_most=limits.ROWS_AT_ONCE)
    return writing.append(path, tables)
