"""Matches the cells of link columns to the rows that they name."""

import zlib

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import hint_about_zeros, locate
from margat.tables.columns.numbers import without_missing
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.spellings import check_digits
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
        if hint := hint_about_zeros(ids, cells.filter(unknown)):
            raise MargatError(f"{problem} {hint}")
        if not rows.count():
            raise MargatError(f"{problem} Check that the column holds that table's ids.")
        if not drop:
            raise MargatError(f"{problem} Add those rows, or pass --drop-unknown-edges.")
        notes.append(f"{problem} Those links were dropped.")
    return rows.fill_null(-1).to_numpy()


def note_empty_links(table: Table, column: str, rows: np.ndarray, notes: list[str]) -> None:
    """`rows` are those that the column names, or -1."""
    unlinked = np.flatnonzero(rows < 0)
    if not len(unlinked):
        return
    cells = as_text(table.values(column).gather(unlinked))
    empty = without_missing(cells).is_null()  # the others name an id that was dropped
    words = cells.filter(empty).drop_nulls()
    if empty.any():
        written = (
            f" ({len(words):,} of them have a word such as {words[0]!r}, which counts as empty)" if len(words) else ""
        )
        notes.append(
            f"{table.name}: {empty.sum():,} of {len(rows):,} rows name no id in column {column!r}{written}, and so "
            "belong to none."
        )


def made_up_ids(table: Table, links: list[str], times: pl.Series | None, others: list[str]) -> pl.Series:
    """For a table to predict that has no ids. They come from a row's own cells, so it keeps its id in any file."""
    parts = [link_cells(table, column).fill_null("") for column in links]
    if times is not None:
        parts.append(times)
    elif others:
        cells = pl.DataFrame({str(place): as_text(table.values(name)) for place, name in enumerate(sorted(others))})
        parts.append(pl.Series([f"{zlib.crc32(repr(row).encode()):08x}" for row in cells.iter_rows()]))
    frame = pl.DataFrame({str(place): part for place, part in enumerate(parts)} or {"0": ["row"] * table.frame.height})
    ids = frame.select(id=pl.concat_str(pl.all(), separator="/")).to_series()
    hashes = np.sort(ids.hash().to_numpy())
    places = ids.hash().is_in(pl.Series(hashes[1:][hashes[1:] == hashes[:-1]]).implode()).arg_true()
    if places.is_empty():
        return ids
    count = pl.int_range(1, pl.len() + 1).over("id")
    numbered = pl.when(count == 1).then("id").otherwise(pl.format("{}#{}", "id", count))
    return ids.scatter(places, ids.gather(places).to_frame().select(numbered).to_series())
