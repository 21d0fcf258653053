"""Reads a table of pairs: those to score, or a person's verdicts on links."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import are_ids, id_text, locate
from margat.tables.columns.parsing import Parser
from margat.tables.names import END_NAMES, find, key
from margat.tables.schemas import clock
from margat.tables.table import Table, read_table


class End(NamedTuple):
    """What one column of the pairs names."""

    column: str  # as the links' own table calls it
    table: str
    ids: pl.Series


class PairTable(NamedTuple):
    table: Table
    columns: list[str]  # of the sources and of the targets
    names: list[pl.Series]  # their cells
    rows: list[np.ndarray]  # and the rows that those name


def _end_columns(table: Table, ends: tuple[End, End]) -> list[str]:
    for names in (END_NAMES[0], [end.column for end in ends], *END_NAMES):
        if all(found := [find(table.columns, name) or "" for name in names]):
            return found
    if table.has_header or len(table.columns) < 2:
        raise MargatError(
            f"{table.name}: needs the columns source and target, and has {', '.join(table.columns[:12])}."
        )
    return table.columns[:2]


def read_pairs(
    source: Any, role: str, ends: tuple[End, End], notes: list[str], encoding: str | None = None
) -> PairTable:
    def holds_ids(cells: list[str]) -> bool:
        return len(cells) > 1 and all(are_ids(end.ids, [cell]) for end, cell in zip(ends, cells, strict=False))

    header_keys = {"source", "target", *(key(end.column) for end in ends)}
    table = read_table(source, role, header_keys, notes, holds_ids, encoding=encoding)
    table = table.holding(table.lazy)
    if table.frame.is_empty():
        raise MargatError(f"{table.name}: has no rows. Give at least one pair.")
    columns, rows = _end_columns(table, ends), []
    names = [id_text(table, column) for column in columns]
    for end, column, cells in zip(ends, columns, names, strict=True):
        found = locate(end.ids, cells)
        if len(unknown := found.is_null().arg_true()):
            raise MargatError(
                f"{table.name}: {len(unknown):,} of {len(cells):,} rows name an id in column {column!r} that "
                f"{end.table} "
                f"lacks (first: {cells[unknown[0]][:60]!r}, row {table.row(unknown[0])}). Remove them, or add those "
                f"rows."
            )
        rows.append(found.to_numpy().astype(np.int64))
    return PairTable(table, columns, names, rows)


def pair_times(pairs: PairTable, column: str, on: clock.Moments) -> np.ndarray | None:
    """If the table has a column of the run's time. A date alone is the start of that day."""
    others = [name for name in pairs.table.columns if name not in pairs.columns]
    if (name := find(others, column, column.rpartition(".")[2], "time")) is None:
        if timelike := [each for each in others if clock.is_named_like_a_time(each)]:
            raise MargatError(
                f"{pairs.table.name}: column {timelike[0]!r} looks like a time. To score each pair as of it, name it "
                f"{column.rpartition('.')[2]!r}. If not, remove it."
            )
        return None
    parser = Parser(pairs.table)
    times = clock.asked_times(parser, name, on)
    if (empty := np.isnan(times)).any():
        raise parser.refuse(name, empty, "is not a time", "Give every pair its time, or remove the column.")
    return times


def verdicts_in(pairs: PairTable) -> np.ndarray:
    """1 where a link is false, 0 where it is true, and NaN where the cell is empty."""
    table = pairs.table
    name = find(table.columns, "false") or (
        table.columns[2] if not table.has_header and len(table.columns) == 3 else None
    )
    if name is None:
        raise MargatError(f"{table.name}: needs a column `false`, with true or 1 for a link that is false.")
    parser = Parser(table)
    text = parser.text(name).str.to_lowercase().str.replace(r"[.,]0+$", "")
    meanings = dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0) | dict.fromkeys(("false", "f", "no", "n", "0"), 0.0)
    verdicts = text.replace_strict(meanings, default=None, return_dtype=pl.Float64)
    if (unclear := (verdicts.is_null() & text.is_not_null()).to_numpy()).any():
        raise parser.refuse(
            name, unclear, "is no verdict", "Write true for a false link and false for a true one, or leave it empty."
        )
    if not verdicts.count():
        raise MargatError(f"{table.name}: column {name!r} is empty. Fill it in for the links that were reviewed.")
    return verdicts.to_numpy()
