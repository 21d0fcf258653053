"""Builds a store of tables, and adds rows to one: all of them, or none."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from margat import _files
from margat.errors import MargatError
from margat.tables.schemas.matched import GivenTables
from margat.tables.table import Table
from margat.targets.stores.checks import Checks
from margat.targets.stores.layout import Layout
from margat.targets.stores.new_rows import conformed
from margat.targets.stores.table_store import MANIFEST, TableStore, batches, read_manifest


def fill(path: Path, given: GivenTables, layout: Layout) -> TableStore:
    store = TableStore.begun(path, given, layout)
    store.add({name: batches(given.tables[name]) for name in layout.ids})
    return store


def build(path: Path, given: GivenTables, layout: Layout) -> dict[str, int]:
    """The result is each table's count of rows."""
    with _files.atomic_folder(path, MANIFEST) as draft:
        (store := fill(draft, given, layout)).commit()
    return {name: table.rows for name, table in store.manifest.tables.items()}


def _checked(checks: Checks, name: str, table: Table) -> Iterator[pl.DataFrame]:
    for rows in conformed(checks.store, name, table):
        checks.check_batch(name, rows)
        yield rows.frame


def _remove_strays(path: Path) -> None:
    """The files of an attempt that failed, or was killed."""
    kept = {each.name for each in read_manifest(path).files}
    for file in (*path.glob("[0-9a-f]" * 16 + ".parquet"), *path.glob(f".*{_files.PARTIAL}")):
        if file.name not in kept:
            with suppress(OSError):
                file.unlink()


@contextmanager
def locked(path: Path) -> Iterator[TableStore]:
    """The store, for one writer at a time. Whatever is not committed is removed afterwards."""
    from filelock import FileLock

    with _files.explained(path), FileLock(path / ".lock"):
        store = TableStore.open(path)
        try:
            yield store
        finally:
            _remove_strays(path)


def append(store: TableStore, tables: dict[str, Table]) -> dict[str, int]:
    """The store must be `locked`. The result is each table's count of rows."""
    if store.has_misplaced_keys:
        raise MargatError(
            f"{store.path}: an earlier margat sorted its ids like 1e+05 apart from the whole numbers that they are, so "
            "it takes no new rows. Convert all the tables again."
        )
    try:
        checks = Checks(store)
        store.add({name: _checked(checks, name, table) for name, table in tables.items()})
        for name, table in tables.items():
            for rows in conformed(store, name, table):
                checks.check_links(name, rows)
        checks.check_whole()
    except MargatError as error:
        raise MargatError(f"{error} Nothing was added.") from None
    store.commit()
    return {name: table.rows for name, table in store.manifest.tables.items()}
