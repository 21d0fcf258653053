"""Matches the cells of link columns to the rows that they name."""

import zlib

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import check_digits, hint_about_zeros, locate
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.formats.lines import ROW
from margat.tables.table import Table


def link_cells(table: Table, column: str) -> pl.Series:
    if table.values(column).dtype.is_nested():
        raise MargatError(f"{table.name}: the link column {column!r} holds lists or records. Give one id per row.")
    check_digits(table, column)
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
        if (not drop or not rows.count()) and (hint := hint_about_zeros(ids, cells.filter(unknown))):
            raise MargatError(f"{problem} {hint}")
        if not rows.count():
            raise MargatError(f"{problem} Check that the column holds that table's ids.")
        if not drop:
            raise MargatError(f"{problem} Add those rows, or pass --drop-unknown-edges.")
        notes.append(f"{problem} Those links were dropped.")
    return rows.fill_null(-1).to_numpy()


def _shared_cells(table: Table, column: str) -> pl.Series:
    if table.values(column).dtype.is_integer():
        return table.values(column)
    link_cells(table, column)
    return Parser(table).text(column)


def shared_values(name: str, columns: list[tuple[Table, str]], notes: list[str]) -> tuple[Table, list[np.ndarray]]:
    """A table of the columns' distinct values, and each cell's row in it. An empty cell has -1."""
    cells = [_shared_cells(table, column) for table, column in columns]
    distinct = [each.drop_nulls().unique() for each in cells]
    # As pandas writes 12.
    spelled = [as_text(each).str.replace(r"^(-?\d+)\.0+$", "$1") for each in distinct]
    values = pl.concat(spelled).unique().sort()
    if len(alike := values.filter(values.str.to_lowercase().is_duplicated())):
        first, second = alike.filter(alike.str.to_lowercase() == alike[0].lower())[:2]
        notes.append(
            f"{columns[0][0].name}: {len(alike):,} values of column {columns[0][1]!r} differ from another only in "
            f"case, as "
            f"{first[:40]!r} and {second[:40]!r} do. They are different values."
        )
    frame = pl.DataFrame({"id": values}).with_row_index(ROW, 1)
    rows = [
        each.replace_strict(own, locate(values, text), default=-1, return_dtype=pl.Int32).to_numpy()
        for each, own, text in zip(cells, distinct, spelled, strict=True)
    ]
    return Table(name, frame.lazy(), frame=frame), rows


def made_up_ids(table: Table, links: list[str], times: pl.Series | None, others: list[str]) -> pl.Series:
    """For a table to predict that has no ids. They come from a row's own cells, so it keeps its id in any file."""
    parts = [link_cells(table, column).fill_null("") for column in links]
    if times is not None:
        parts.append(times)
    elif others:
        cells = pl.DataFrame({str(place): as_text(table.values(name)) for place, name in enumerate(sorted(others))})
        parts.append(pl.Series([f"{zlib.crc32(repr(row).encode()):08x}" for row in cells.iter_rows()]))
    frame = pl.DataFrame({str(place): part for place, part in enumerate(parts)} or {"0": ["row"] * table.frame.height})
    frame = frame.select(id=pl.concat_str(pl.all(), separator="/"))
    if frame["id"].hash().n_unique() == len(frame):
        return frame["id"]
    frame = frame.with_columns(repeat=pl.int_range(pl.len()).over("id"))
    return frame.select(
        pl.when(repeat=0).then("id").otherwise(pl.format("{}#{}", "id", pl.col("repeat") + 1))
    ).to_series()
