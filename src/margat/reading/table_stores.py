"""From the user's sources to a store of tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from margat.errors import MargatError, choices, warn
from margat.reading.sources import given_tables
from margat.tables import limits
from margat.tables.formats.locations import holds_tables, tables_in
from margat.tables.formats.paths import table_name
from margat.tables.names import find, key
from margat.tables.schemas.options import Options
from margat.tables.schemas.sources import written_schema
from margat.tables.table import Table, read_table
from margat.targets.choice import makes_labels

if TYPE_CHECKING:
    from margat.targets.stores.table_store import TableStore


def is_for_tables(sources: Mapping[str, Any], options: Options) -> bool:
    """A question's examples depend on when it is asked, so its store holds no encoded features."""
    if "schema" in sources:
        options = options.over(written_schema(sources, Options())[0].options())
    return makes_labels(options)


def build(path: Path, sources: Mapping[str, Any], options: Options) -> dict[str, int]:
    """The result is each table's count of rows."""
    from margat.targets.stores import layout, writing

    if "store" in sources or "dataset" in sources:
        raise MargatError("A store of tables is made from files or a database. Give those.")
    given = given_tables(sources, options)
    for note in given.notes:
        warn(note)
    return writing.build(path, given, layout.guess_layout(given) or layout.plain_layout(given))


def _files_by_table(store: "TableStore", source: Any) -> Mapping[str, Any]:
    names = list(store.layout.ids)
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | os.PathLike):
        return {names[0] if len(names) == 1 else "": source}
    place = Path(source).expanduser()
    if files := {name: found[name] for name in names if (found := tables_in(place, [name]))}:
        return files
    name = names[0] if len(names) == 1 else table_name(place)
    return {find(names, name) or name: source}


def _new_table(store: "TableStore", name: str, file: Any, encoding: str | None) -> Table:
    if name not in store.layout.ids:
        raise MargatError(
            f"{store.path}: has no table {name!r}. Name each file or sheet for its table. "
            f"{choices(name, store.layout.ids)}"
        )
    columns, notes = set(map(key, store.table(name).columns)), list[str]()
    table = read_table(file, name, columns, notes, encoding=encoding or store.manifest.options.get("encoding"))
    for note in notes:
        warn(note)
    return table.loaded(at_most=limits.ROWS_AT_ONCE)


def append(path: Path, source: Any, encoding: str | None) -> dict[str, int]:
    """`source` is a table, for a store of one; or a dictionary or a folder of some of its tables."""
    from margat.targets.stores import writing

    if not holds_tables(path):
        raise MargatError(
            f"{path}: is no store of a question's tables, and only such a one takes new rows. Convert all the rows."
        )
    with writing.locked(path) as store:
        files = _files_by_table(store, source)
        return writing.append(store, {name: _new_table(store, name, file, encoding) for name, file in files.items()})
