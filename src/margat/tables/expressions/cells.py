"""The cells of a column that an expression names, with the type that SQL is to see.

A typed column stays as it was given. Text is read as the numbers, truth values or dates that it spells.
"""

import numpy as np
import polars as pl

from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import Parser, as_text, bytes_as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.uses import Use

_PLACES = 6  # of an exact decimal. A product of four such still has 14 digits before its point.
_WHOLE = r"^[+-]?\d{1,38}$"
_DECIMAL = rf"^[+-]?\d{{0,{38 - _PLACES}}}(\.\d{{0,{_PLACES}}})?$"
_TRUTH_VALUES = {"true", "false", "t", "f", "yes", "no", "y", "n", "1", "0"}  # as DuckDB reads them
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_MICROSECONDS = 86_400e6  # in a day


def _text_format(parser: Parser, name: str, chosen: str | None) -> ColumnFormat:
    """A table with nothing but text has no types. In any other, text that spells numbers is text all the same."""
    table, form = parser.table, infer_format(parser, name, chosen)
    are_numbers = table.plain_numbers(name) is not None and not parser.text(name).str.contains(r"^0\d").any()
    if are_numbers and not chosen:  # ids and flags too
        form = infer_format(parser, name, "number")
    has_types = any(table.cells(each).dtype != pl.String for each in table.columns)
    if form.type == "date" or (form.type in ("number", "boolean") and (chosen or not has_types)):
        return form
    mark = (form.decimal or ".") if form.type == "number" else None
    return ColumnFormat(type="category" if table.separator else "text", decimal=mark, strays=form.strays)


def format_of(parser: Parser, name: str, chosen: str | None) -> ColumnFormat:
    """A run keeps it, so that new rows are read alike. Text has a decimal mark if it can be read as numbers too."""
    dtype, chosen = parser.table.cells(name).dtype, None if chosen == "ignore" else chosen
    if dtype == pl.String:
        return _text_format(parser, name, chosen)
    if dtype in (pl.Date, pl.Datetime):
        return ColumnFormat(type="date")
    if chosen is not None and chosen.startswith("date"):
        return infer_format(parser, name, chosen)
    if dtype == pl.Boolean:
        return ColumnFormat(type="boolean")
    return ColumnFormat(type="number" if dtype.is_numeric() or dtype.is_temporal() else "text")


def _text(parser: Parser, name: str, form: ColumnFormat) -> pl.Series:
    """A category came from a text file, so new rows too lose their padding."""
    return as_text(parser.table.values(name) if form.type == "category" else parser.table.cells(name))


def _floats(parser: Parser, name: str, form: ColumnFormat) -> pl.Series:
    return pl.Series(parser.numbers(name, form.decimal, form.strays), nan_to_null=True)


def _numbers(parser: Parser, name: str, form: ColumnFormat) -> pl.Series:
    """Exactly as they are written, where that can be: long ids stay apart, and 0.1 + 0.2 - 0.3 is 0."""
    floats, written = _floats(parser, name, form), parser.text(name)
    is_float = (written.cast(pl.Float64, strict=False) == floats).fill_null(False)
    digits = written.zip_with(is_float, as_text(floats.set(is_float, None)))
    if digits.str.contains(_WHOLE).all():
        whole = digits.cast(pl.Int64, strict=False)
        return whole if whole.count() == digits.count() else digits.cast(pl.Decimal(38, 0))
    return digits.cast(pl.Decimal(38, _PLACES)) if digits.str.contains(_DECIMAL).all() else floats


def _dates(parser: Parser, name: str, form: ColumnFormat) -> pl.Series:
    days = pl.Series(parser.days(name, form.date_order, form.strays), nan_to_null=True)
    stamps = (days * _MICROSECONDS).round().cast(pl.Int64).cast(pl.Datetime("us"))
    if not np.isnan(parser.dates(name).offsets).all():
        return stamps.dt.replace_time_zone("UTC")
    return stamps if parser.dates(name).has_time_of_day.any() else stamps.dt.date()


def _truth_values(parser: Parser, name: str) -> pl.Series:
    return pl.Series(parser.booleans(name), nan_to_null=True).cast(pl.Boolean)


def _as_numbers(parser: Parser, name: str, form: ColumnFormat) -> pl.Series:
    if form.type == "boolean":
        return _truth_values(parser, name).cast(pl.Int64)
    if form.type != "number" and form.decimal is None and parser.table.plain_numbers(name) is None:
        raise ExpressionError(f"needs numbers in {name}, which holds text. A value to compare text with goes in quotes")
    return _numbers(parser, name, form)


def _from_text(parser: Parser, name: str, form: ColumnFormat, use: Use) -> pl.Series:
    """A column that is tested for a value of no such type, as in `invoice = 'C12'`, is text there."""
    if use.needs_number:
        return _as_numbers(parser, name, form)
    if form.type == "boolean" and {each.lower() for each in use.texts} <= _TRUTH_VALUES:
        return _truth_values(parser, name)
    if form.type == "number" and parser.text(name).str.contains(":", literal=True).any():
        seconds = _floats(parser, name, form)
        return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    texts = pl.Series(use.texts, dtype=pl.String)
    with_words = (texts.str.contains(r"\pL") & texts.cast(pl.Float64, strict=False).is_null()).any()
    if form.type == "number" and (use.is_ordered or not with_words):
        return _numbers(parser, name, form)
    return _text(parser, name, form)


def cells_of(parser: Parser, name: str, form: ColumnFormat, use: Use) -> pl.Series:
    cells = parser.table.cells(name)
    if use.needs_text:
        return _text(parser, name, form)
    if form.type == "date" and cells.dtype not in (pl.Date, pl.Datetime):
        return _dates(parser, name, form)
    is_retyped = form.type in ("text", "category") and (cells.dtype.is_numeric() or cells.dtype == pl.Boolean)
    if cells.dtype == pl.String or is_retyped:  # new rows may give a code as a number
        return _from_text(parser, name, form, use)
    if use.needs_number and cells.dtype in (pl.Duration, pl.Time):
        return _floats(parser, name, form)
    if cells.dtype in (pl.Int128, pl.UInt128):  # which Arrow lacks
        return cells.cast(pl.Decimal(38, 0))
    is_narrow = cells.dtype.is_integer() and cells.dtype != pl.UInt64  # so that a product would soon overflow
    return cells.cast(pl.Int64) if is_narrow or (use.needs_number and cells.dtype == pl.Boolean) else cells


def uuids_of(cells: pl.Series, use: Use) -> pl.Series | None:
    """As text, if the cells are UUIDs and are compared with such. Tables give them as text, or as 16 bytes."""
    if not use.texts or cells.dtype not in (pl.String, pl.Binary):
        return None
    if not pl.Series(use.texts).str.contains(r"^\{?(-?[0-9a-fA-F]){32}\}?$").all():
        return None
    text = bytes_as_text(cells) if cells.dtype == pl.Binary else cells
    return text if text.str.contains(_UUID).all() else None
