"""Reads the ids that `--only` names: a bare list, or a table with an id column."""

from pathlib import Path

import polars as pl

from margat.errors import MargatError, warn
from margat.tables.columns.ids import are_ids, id_text
from margat.tables.names import USUAL_NAMES, find, key
from margat.tables.table import read_table


def read_ids(path: Path, columns: list[str], ids: pl.Series | None, encoding: str | None) -> list[str]:
    """`columns` are what the run calls the ids. `ids` are the graph's, or None if new ones may be named."""
    names, notes = [*columns, *USUAL_NAMES["id"]], list[str]()

    def begins_with_id(cells: list[str]) -> bool:
        return find(cells, *names) is None if ids is None else are_ids(ids.cast(pl.String), cells[:1])

    table = read_table(path, "ids", set(map(key, names)), notes, begins_with_id, encoding=encoding)
    table = table.holding(table.lazy)
    for note in notes:
        if "header" not in note.removeprefix(table.name):
            warn(note)
    found = table.columns[0] if len(table.columns) == 1 else find(table.columns, *names)
    if found is None:
        raise MargatError(f"{path}: has several columns, and none is named {names[0]!r}. Give one id per line.")
    if len(table.columns) == 1 and table.has_header and find([found], *names) is None:
        if table.frame.is_empty():
            raise MargatError(f"{path}: its only line, {found[:60]!r}, is no id. Give one id per line.")
        warn(f"{path}: its first line, {found[:60]!r}, is no id, so it is taken for a header.")
    wanted, graphs = id_text(table, found), find(table.columns, "graph")
    if graphs is None or ids is None or ids.is_unique().all():
        return wanted.to_list()
    return (id_text(table, graphs) + "/" + wanted).to_list()
