"""Large amounts can look like account numbers. Those that rise or fall with the label are read as numbers after all."""

from dataclasses import replace

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.tables.columns.identifiers import is_named_like_ids
from margat.tables.columns.inference import SECOND_ID, infer_format
from margat.tables.columns.parsing import Parser
from margat.tables.schemas.matched import MatchedTables

_STANDARD_ERRORS = 4  # by which a rank correlation must differ from 0
_MOST_CLASSES = 32  # that are compared


def _moves_with(numbers: np.ndarray, y: np.ndarray) -> bool:
    has_classes = y.dtype.kind != "f" and y.ndim == 1
    outcomes = y == np.unique(y)[:_MOST_CLASSES, None] if has_classes else np.atleast_2d(y.T)
    for outcome in outcomes[:_MOST_CLASSES]:
        pairs = pl.DataFrame({"number": numbers, "outcome": outcome.astype(float)}).drop_nans()
        correlation = pairs.select(pl.corr("number", "outcome", method="spearman")).item() or 0
        if abs(correlation) * np.sqrt(len(pairs)) > _STANDARD_ERRORS:
            return True
    return False


def with_telling_quantities(tables: MatchedTables, y: np.ndarray, train: np.ndarray) -> MatchedTables:
    """Only the labels that `train` are compared."""
    name = tables.schema.main
    roles, table = tables.schema.tables[name], tables.tables[name]
    y = y[tables.loaded]
    train = train[tables.loaded] & labelled(y)
    if not train.any():
        return tables
    columns, notes = dict(roles.columns), tables.notes
    for column, form in roles.columns.items():
        if (form.type, form.reason) != SECOND_ID or is_named_like_ids(column):
            continue
        numbers = table.plain_numbers(column)
        if numbers is not None and _moves_with(numbers[train], y[train]):
            columns[column] = infer_format(Parser(table, tables.schema.decimal), column, "number")
            notes = [note for note in notes if repr(column) not in note]
    roles = roles.model_copy(update={"columns": columns})
    schema = tables.schema.model_copy(update={"tables": tables.schema.tables | {name: roles}})
    return replace(tables, known=schema, schema=schema, notes=notes)
