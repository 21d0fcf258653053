"""An output table for a pandas user: ready to merge with their own frames."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from margat.database import Database
from margat.errors import MargatError

Frame = Any  # of Polars, or after `set_output` of pandas
_IDS = ("id", "source", "target", "node", "neighbour")
_CLASSES: tuple[str, ...] = ("prediction", "label", "suggested", "node_prediction")
_CLASSES += ("source_label", "target_label", "source_prediction", "target_prediction")


def _was_given_as_text(name: str, database: Database | None) -> bool:
    """In a frame, or in a file that has types. Delimited text has none, and pandas would read numbers there."""
    if database is None or (tables := database.tables) is None:
        return True
    for table, given in tables.given.tables.items():
        roles = tables.schema.tables.get(table)
        for column in (roles.id, *roles.links) if roles and given.separator is None else ():
            if column in given.columns and given.values(column).dtype == pl.String and name in given.values(column):
                return True
    return False


def _in_own_type(ids: pl.Series, database: Database | None) -> pl.Series:
    if ids.dtype != pl.String or not ids.count():
        return ids
    numbers = ids.cast(pl.Int64, strict=False)
    are_whole = numbers.cast(pl.String).equals(ids)
    return numbers if are_whole and not _was_given_as_text(ids.drop_nulls()[0], database) else ids


def as_pandas(table: pl.DataFrame, database: Database | None, classes: Mapping[str, Any]) -> Frame:
    """`classes` gives each class's value by its name."""
    columns = [_in_own_type(table[name], database) for name in _IDS if name in table.columns]
    for name in (name for name in _CLASSES if name in table.columns and classes):
        if table[name].drop_nulls().is_in(list(classes)).all():
            columns.append(table[name].replace_strict(classes))
    try:
        return table.with_columns(columns).to_pandas()
    except ModuleNotFoundError:
        raise MargatError("set_output asked for pandas, which is not installed. Install it.") from None
