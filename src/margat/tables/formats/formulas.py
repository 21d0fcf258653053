"""Keeps a spreadsheet from running a CSV's text as a formula, in a way that reading undoes.

The guard is two apostrophes. Users' own files have cells that start with one, and those must stay as they are.
"""

import re

import polars as pl

GUARD = "''"
_FORMULA = rf"(?:{GUARD})*\s*[=+@-]"  # or what would be taken for a guarded one
_GUARDED = rf"^{GUARD}({_FORMULA})"
_HARMLESS = r"^[+-][$€£]?[\d.,]*([eE][+-]?\d+)?%?$"  # numbers and bare signs compute nothing


def needs_guard(text: pl.Series) -> pl.Series:
    return (text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_HARMLESS)).fill_null(False)


def unguarded_cell(cell: str) -> str:
    return re.sub(_GUARDED, r"\1", cell) if cell.startswith(GUARD) else cell


def unguarded(cells: pl.LazyFrame) -> pl.LazyFrame:
    return cells.with_columns(pl.col(pl.String).str.replace(_GUARDED, "$1"))
