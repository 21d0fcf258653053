"""Builds a store of tables, and adds rows to one: all of them, or none."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from margat import _files
from margat.errors import MargatError
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.names import find
from margat.tables.schemas.matched import GivenTables
from margat.tables.stores.hashes import key_text
from margat.tables.stores.layout import Layout
from margat.tables.stores.table_store import MANIFEST, TableStore, batches
from margat.tables.table import ROW, Table


def fill(path: Path, given: GivenTables, layout: Layout) -> TableStore:
    store = TableStore.begun(path, given, layout)
    store.add({name: batches(given.tables[name]) for name in layout.ids})
    return store


def build(path: Path, given: GivenTables, layout: Layout) -> dict[str, int]:
    """The result is each table's count of rows."""
    with _files.atomic_folder(path, MANIFEST) as draft:
        (store := fill(draft, given, layout)).commit()
    return {name: table.rows for name, table in store.manifest.tables.items()}


def _in_type(parser: Parser, column: str, kind: pl.DataType) -> pl.Series:
    """New rows may come as text where the store's came typed, or the other way round."""
    cells = parser.table.values(column)
    if cells.dtype == kind or kind == pl.String:
        return cells if cells.dtype == kind else as_text(cells)
    if cells.dtype == pl.String and kind in (pl.Date, pl.Datetime):
        values = pl.from_epoch(
            pl.Series((parser.days(column) * 86_400e6).round(), nan_to_null=True).cast(pl.Int64), "us"
        )
        has_zone = cells.str.contains(r":\d\d[\d.]* ?(Z|UTC|[+-]\d\d(:?\d\d)?)$").any()
        cells = values.dt.replace_time_zone("UTC") if has_zone else values
    elif cells.dtype == pl.String and kind == pl.Boolean:
        cells = pl.Series(parser.booleans(column), nan_to_null=True)
    elif cells.dtype == pl.String and not (
        kind.is_integer() and cells.cast(kind, strict=False).count() == cells.count()
    ):
        cells = pl.Series(parser.numbers(column), nan_to_null=True) if kind.is_numeric() else cells
    if cells.count() and bool(getattr(cells.dtype, "time_zone", None)) != bool(getattr(kind, "time_zone", None)):
        raise MargatError(
            f"{parser.table.name}: of its column {column!r} and the store's, only one has a time zone. Write them "
            f"alike."
        )
    values = cells.cast(kind, strict=False)
    if (
        kind != pl.Float32
        and (changed := values.cast(cells.dtype, strict=False).ne_missing(cells)).any()
        and cells.dtype != pl.String
    ):
        raise parser.refuse(
            column, changed, f"doesn't fit the store's type, {kind}", "Correct it, or convert all the tables again."
        )
    return values


def _check_keys(store: TableStore, name: str, table: Table, drops_unknown: bool) -> None:
    """A row that could not be read later would spoil the whole store."""
    parser, id_column = Parser(table), store.layout.ids[name]
    if id_column is not None:
        ids = key_text(table.values(id_column))
        taken = key_text(store.with_ids(name, ids.drop_nulls())[id_column])
        if (bad := ids.is_null() | ids.is_duplicated() | ids.is_in(taken.implode())).any():
            raise parser.refuse(id_column, bad, "is no new id", "Add only new rows. Nothing was added.")
    for column, target in store.layout.links[name].items():
        if target in store.layout.ids and target != name and not drops_unknown:
            keys = key_text(parser.text(column))
            known = key_text(store.with_ids(target, keys.drop_nulls().unique())[store.layout.ids[target] or ""])
            if (bad := ~keys.is_in(known.implode()).fill_null(True)).any():
                raise parser.refuse(column, bad, f"is no id of {target}", "Add its row too. Nothing was added.")


def _checked(store: TableStore, name: str, table: Table) -> Iterator[pl.DataFrame]:
    kinds = {column: kind for column, kind in store.every_row(name).collect_schema().items() if column != ROW}
    if missing := [column for column in kinds if not find(table.columns, column)]:
        raise MargatError(f"{table.name}: lacks the column {missing[0]!r}, which the store has. Add it, even if empty.")
    if extra := [column for column in table.columns if not find(list(kinds), column)]:
        raise MargatError(
            f"{table.name}: has a column {extra[0]!r}, which the store lacks. Leave it out, or convert all the "
            f"tables again."
        )
    drops_unknown = bool(
        store.manifest.options.get("drop_unknown_edges") or (store.manifest.draft or {}).get("drop_unknown_edges")
    )
    for rows in batches(table):
        parser = Parser(replace(table, frame=rows), store.manifest.options.get("decimal"))
        columns = {
            column: _in_type(parser, find(table.columns, column) or column, kind) for column, kind in kinds.items()
        }
        rows = pl.DataFrame({ROW: rows[ROW], **columns})[store.every_row(name).collect_schema().names()]
        _check_keys(store, name, replace(table, frame=rows), drops_unknown)
        yield rows


def _remove_strays(path: Path) -> None:
    """The files of an attempt that failed, or was killed."""
    kept = {each.name for each in TableStore.open(path).manifest.files}
    for file in (*path.glob("[0-9a-f]" * 16 + ".parquet"), *path.glob(f".*{_files.PARTIAL}")):
        if file.name not in kept:
            with suppress(OSError):
                file.unlink()


def append(path: Path, tables: dict[str, Table]) -> dict[str, int]:
    """The result is each table's count of rows."""
    from filelock import FileLock

    with _files.explained(path), FileLock(path / ".lock"):
        store = TableStore.open(path)
        waiting = dict(tables)
        try:
            while waiting:  # the tables that others link to come first
                links = store.layout.links
                ready = [name for name in waiting if not (set(links[name].values()) - {name}) & set(waiting)] or list(
                    waiting
                )
                store.add({name: _checked(store, name, waiting.pop(name)) for name in ready})
            store.commit()
        finally:
            _remove_strays(path)
    return {name: table.rows for name, table in store.manifest.tables.items()}
