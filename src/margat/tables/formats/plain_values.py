"""What any cell shows before its column has a type: that it is missing, or a number as programs write them."""

import itertools
import re

import numpy as np
import polars as pl

_MISSING_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "nil", "nat", "<na>", "#n/a", "#na")
MISSING = frozenset((*_MISSING_WORDS, "", "\\n", "-", "--", "–", "—", "?", "."))  # in lower case, so \N is among them
_SHORT = 500  # values, that are looked at before all are


def may_match(text: pl.Series, pattern: re.Pattern[str]) -> bool:
    """False if the column is short and the pattern is in none of its cells. That is quicker than one call to Polars."""
    return len(text) > _SHORT or any(cell is not None and pattern.search(cell) for cell in text.to_list())


def plain_numbers(column: pl.Series) -> np.ndarray | None:
    """Floats, with NaN where missing, if the column holds only numbers as programs write them.

    Most do, and this is many times quicker than `numbers`.
    """
    dtype = column.dtype
    if not (dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.String)):
        return None
    if len(column) > _SHORT and isinstance(dtype, pl.String) and plain_numbers(column[:_SHORT]) is None:
        return None
    parsed = column.cast(pl.Float64, strict=False)
    values = parsed.to_numpy()
    if parsed.null_count() > column.null_count():
        failed = np.isnan(values)
        others = (
            column.filter(failed).unique() if len(column) > _SHORT else itertools.compress(column.to_list(), failed)
        )
        if not _all_missing(set(others)):
            return None
    return values


def _all_missing(texts: set[str | None]) -> bool:
    return all(text is None or text.lower() in MISSING for text in texts)
