"""Finds the row of sums that a spreadsheet has below its table, which would pass for a row with huge numbers."""

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import TOTAL
from margat.tables.table import Table

_FEWEST_ROWS = 4  # with the sums. Among fewer, one number is often the sum of the others by chance.


def _ends_with_its_sum(numbers: np.ndarray | None) -> bool:
    if numbers is None or not numbers[-1]:
        return False
    return bool(np.isclose(numbers[-1], np.nansum(numbers[:-1]), rtol=1e-3))  # since a sheet shows rounded numbers


def check_no_row_of_sums(table: Table) -> None:
    """The last row's first text must say so, and some column must add up."""
    if table.is_partial or table.frame.height < _FEWEST_ROWS:
        return
    last_texts = (cells[-1] for cells in table.frame.iter_columns() if cells.dtype == pl.String)
    title = next(filter(None, last_texts), "")
    if not TOTAL.fullmatch(title.strip()):
        return
    if any(_ends_with_its_sum(table.plain_numbers(column)) for column in table.columns):
        raise MargatError(f"{table.name}: row {table.row(-1)}, {title!r}, looks like a row of sums. Remove it.")
