"""Gives new rows the columns and the types that a store's table has."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.types import Strays
from margat.tables.formats.frames import plain_cells
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.table import Table
from margat.targets.stores.table_store import TableStore, batches

_NONE = Strays(most=0)  # a typed column can't keep a cell that doesn't fit, so it would be lost


def _in_type(parser: Parser, column: str, kind: pl.DataType) -> pl.Series:
    """New rows may come as text where the store's came typed, or the other way round."""
    if (given := parser.table.cells(column)).dtype == kind:
        return given
    cells = parser.table.values(column)
    if kind == pl.String:
        return as_text(cells)
    if cells.dtype == pl.String and kind in (pl.Date, pl.Datetime):
        values = pl.from_epoch(
            pl.Series((parser.days(column, allowed=_NONE) * 86_400e6).round(), nan_to_null=True).cast(pl.Int64), "us"
        )
        has_zone = cells.str.contains(r":\d\d[\d.]* ?(Z|UTC|[+-]\d\d(:?\d\d)?)$").any()
        cells = values.dt.replace_time_zone("UTC") if has_zone else values
    elif cells.dtype == pl.String and kind == pl.Boolean:
        cells = pl.Series(parser.booleans(column), nan_to_null=True)
    elif cells.dtype == pl.String and not (
        kind.is_integer() and cells.cast(kind, strict=False).count() == cells.count()
    ):
        cells = pl.Series(parser.numbers(column, allowed=_NONE), nan_to_null=True) if kind.is_numeric() else cells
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


def conformed(store: TableStore, name: str, table: Table) -> Iterator[Table]:
    """A batch at a time. The rows keep the name of their file, and their numbers in it."""
    schema = store.every_row(name).collect_schema()
    kinds = {column: kind for column, kind in schema.items() if column != ROW}
    if missing := [column for column in kinds if not find(table.columns, column)]:
        raise MargatError(f"{table.name}: lacks the column {missing[0]!r}, which the store has. Add it, even if empty.")
    if extra := [column for column in table.columns if not find(list(kinds), column)]:
        raise MargatError(
            f"{table.name}: has a column {extra[0]!r}, which the store lacks. Leave it out, or convert all the "
            f"tables again."
        )
    for rows in batches(table):
        if store.manifest.tables[name].separator:  # its cells are kept as those of a text file
            rows = pl.DataFrame([plain_cells(cells.alias("cells")).alias(cells.name) for cells in rows])
        parser = Parser(replace(table, frame=rows), store.manifest.options.get("decimal"))
        columns = {
            column: _in_type(parser, find(table.columns, column) or column, kind) for column, kind in kinds.items()
        }
        yield replace(table, frame=pl.DataFrame({ROW: rows[ROW], **columns})[schema.names()])
