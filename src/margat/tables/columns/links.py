"""Matches the cells of link columns to the rows that they name."""

import zlib

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import locate
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.formats.lines import ROW
from margat.tables.table import Table


def link_cells(table: Table, column: str) -> pl.Series:
    if table.values(column).dtype.is_nested():
        raise MargatError(f"{table.name}: the link column {column!r} holds lists or records. Give one id per row.")
    return as_text(table.values(column))


def rows_named(table: Table, column: str, target: Table, ids: pl.Series, *, drop: bool, notes: list[str]) -> np.ndarray:
    """The row of `target` that each cell names, or -1 for an empty one."""
    cells = link_cells(table, column)
    rows = locate(ids, cells)
    unmatched = rows.is_null()
    if unmatched.any() and (unknown := unmatched & Parser(table).text(column).is_not_null()).any():
        first = unknown.arg_true()[0]
        problem = (
            f"{table.name}: {unknown.sum():,} of {len(cells):,} rows name an id in column {column!r} that "
            f"{target.name} lacks (first: {cells[first][:60]!r}, row {table.row(first)})."
        )
        if not rows.count():
            raise MargatError(f"{problem} Check that the column holds that table's ids.")
        if not drop:
            raise MargatError(f"{problem} Add those rows, or pass --drop-unknown-edges.")
        notes.append(f"{problem} Those links were dropped.")
    return rows.fill_null(-1).to_numpy()


def shared_values(name: str, columns: list[tuple[Table, str]]) -> tuple[Table, list[np.ndarray]]:
    """A table of the columns' distinct values, and each cell's row in it. An empty cell has -1."""
    cells = []
    for table, column in columns:
        link_cells(table, column)
        cells.append(Parser(table).text(column).str.replace(r"^(-?\d+)\.0+$", "$1"))  # as pandas writes 12
    values = pl.concat(cells).drop_nulls().unique().sort()
    frame = pl.DataFrame({"id": values}).with_row_index(ROW, 1)
    return Table(name, frame.lazy(), frame=frame), [locate(values, each).fill_null(-1).to_numpy() for each in cells]


def made_up_ids(table: Table, links: list[str], times: pl.Series | None, others: list[str]) -> pl.Series:
    """For a table to predict that has no ids. They come from a row's own cells, so it keeps its id in any file."""
    parts = [link_cells(table, column).fill_null("") for column in links]
    if times is not None:
        parts.append(times)
    elif others:
        cells = pl.DataFrame({str(place): as_text(table.values(name)) for place, name in enumerate(sorted(others))})
        parts.append(pl.Series([f"{zlib.crc32(repr(row).encode()):08x}" for row in cells.iter_rows()]))
    frame = pl.DataFrame({str(place): part for place, part in enumerate(parts)} or {"0": ["row"] * table.frame.height})
    frame = frame.select(id=pl.concat_str(pl.all(), separator="/")).with_columns(
        repeat=pl.int_range(pl.len()).over("id")
    )
    return frame.select(
        pl.when(repeat=0).then("id").otherwise(pl.format("{}#{}", "id", pl.col("repeat") + 1))
    ).to_series()
