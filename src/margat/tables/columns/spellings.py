"""The ways in which other programs respell an id: those that can be undone, and those that lose a part of it."""

import re

import polars as pl

from margat.errors import MargatError
from margat.tables.formats.plain_values import may_match
from margat.tables.table import Table

# It takes a point or a plus, since 12e3 may as well be hexadecimal.
_EXPONENT = r"^-?\d([.,]\d+[eE]\+?|[eE]\+)\d{1,3}$"
_LONG_FLOAT = r"^-?\d{16,}[.,]0+$"
_IN_A_FLOAT, _BEYOND_ASCII = re.compile(r"[.,+]"), re.compile(r"[^ -~]")
_EXACT = 2**53  # a float holds every whole number below this
_SPREADSHEET_DIGITS = 11  # the most that a spreadsheet writes out in full
_ROUND_DIGITS = 3  # R writes 1e+05 or 1.25e+08 for a round number. Programs that cut a number short keep more.


def _floats(text: pl.Series) -> pl.Series:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64)


def as_whole_numbers(ids: pl.Series) -> pl.Series:
    """With 12 for 12.0, 12,0 and 1.2e+01."""
    if not may_match(ids, _IN_A_FLOAT):
        return ids
    ids = ids.str.replace(r"(^|\x00)(-?\d+)[.,]0+$", "$1$2")
    places = ids.str.contains(_EXPONENT).arg_true()
    if places.is_empty():
        return ids
    values = _floats(ids.gather(places))
    whole = (values == values.floor()) & (values.abs() < _EXACT)
    return ids.scatter(places.filter(whole), values.filter(whole).cast(pl.Int64).cast(pl.String))


def one_spelling(ids: pl.Series) -> pl.Series:
    """The same for all the ways to write one id."""
    ids = as_whole_numbers(ids)
    return ids.str.normalize("NFC") if may_match(ids, _BEYOND_ASCII) else ids


def _cut_short(floats: pl.Series) -> pl.Series:
    """Flags the floats that have more digits than their writer kept. The longest of them shows how many that is."""
    sizes = _floats(floats).abs()
    kept = floats.str.replace(r"[eE].*", "").str.count_matches(r"\d").to_numpy().max()
    digits = _SPREADSHEET_DIGITS if kept <= _ROUND_DIGITS else min(kept, 16)
    return sizes >= min(10 ** int(digits), _EXACT)


def _rounded_rows(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return (values.abs() >= (_EXACT if values.dtype == pl.Float64 else 2**24)).arg_true()
    if values.dtype != pl.String or not may_match(values, _IN_A_FLOAT):
        return pl.Series(dtype=pl.UInt32)
    places = values.str.contains(f"{_EXPONENT}|{_LONG_FLOAT}").arg_true()
    return places.filter(_cut_short(values.gather(places))) if len(places) else places


def check_digits(table: Table, column: str) -> None:
    """A long id that has passed through a float has lost its last digits, even if it is text again by now."""
    values = table.values(column)
    if len(rows := _rounded_rows(values)):
        raise MargatError(
            f"{table.name}: row {table.row(rows[0])}, column {column!r}: {values[rows[0]]} is a floating-point number "
            "too large to keep all its digits. Export the ids again, as text or integers."
        )
