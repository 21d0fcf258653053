"""Tells what kind of feature a column holds, or why it is none."""

import re

import polars as pl

from margat.tables.dates import days, looks_like_dates
from margat.tables.formats import ColumnFormat
from margat.tables.numbers import numbers, truth_values
from margat.tables.parsing import Parser

_SAMPLE = 5000
_MOSTLY = 0.8  # if this share of a column is numbers, the rest are mistakes to report, not categories
_ID_NAME = re.compile(r"(?i:(^|[\s_.-])(id|ids|idx|index|uuid|guid|key)$)|[a-z](Id|ID)$")
_INDEX_NAME = re.compile(r"Unnamed: \w+|__index_level_\d+__|level_\d+|index|")


def _spread(column: pl.Series) -> pl.Series:
    return column.gather_every(max(1, len(column) // _SAMPLE))


def _counts_rows(values: pl.Series) -> bool:
    return len(values) >= 10 and values.min() in (0, 1) and bool((values.diff().drop_nulls() == 1).all())


def infer_format(parser: Parser, name: str, chosen: str | None = None) -> ColumnFormat:
    """How to read a column. `chosen` is the user's own choice among `TYPES`.

    A format that the values leave open is not refused here but when the column is parsed, since a
    trained run may yet settle it.
    """
    kind, reason = (chosen, "as asked") if chosen else _infer_type(parser, name)
    kind, _, order = kind.partition("-")
    details: dict[str, str | None] = {}
    if kind == "ignore":
        details["reason"] = reason
    elif kind == "number":
        details["decimal"] = parser.decimal_mark(name)
    elif kind == "date":
        details["date_order"] = order or parser.date_order(name)
    return ColumnFormat.model_validate({"type": kind, **details})


def _infer_type(parser: Parser, name: str) -> tuple[str, str]:
    """A type and "", or "ignore" and the reason."""
    column = parser.table.frame[name]
    if column.dtype in (pl.List, pl.Array) and not column.dtype.inner.is_nested():  # type: ignore[attr-defined]
        lists = (column.arr.to_list() if column.dtype == pl.Array else column).drop_nulls()
        lengths = lists.list.len()
        if not lengths.sum():
            return "ignore", "it is empty"
        inner = column.dtype.inner  # type: ignore[attr-defined]
        regular = inner.is_float() or (inner.is_numeric() and lengths.filter(lengths > 0).n_unique() == 1)
        return "embedding" if regular else "text", ""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return "ignore", f"its type, {column.dtype.base_type()}, is not supported"

    values = column.drop_nulls().unique(maintain_order=True)
    if len(values) == 2 and values.cast(pl.String).is_in(["0", "1"]).all():  # wide tables are mostly these
        return "boolean", ""
    present = parser.text(name).drop_nulls()
    distinct = present.n_unique()
    if distinct == 0:
        return "ignore", "it is empty"
    if distinct == 1 and len(present) == len(column) and len(column) > 1:
        return "ignore", "it is the same in every row"
    if column.dtype in (pl.Date, pl.Datetime):
        return "date", ""
    unique = distinct == len(column) > 2
    if _INDEX_NAME.fullmatch(name) and unique:
        return "ignore", "it is a row index"
    if _ID_NAME.search(name):
        return ("ignore", "it is a second id") if distinct > 0.9 * len(present) else ("category", "")
    if column.dtype in (pl.Duration, pl.Time):
        return "number", ""
    if distinct <= 12 and truth_values(present.unique()).null_count() == 0:
        return "boolean", ""
    return _from_values(present, distinct, unique)


def _from_values(present: pl.Series, distinct: int, unique: bool) -> tuple[str, str]:
    sample = _spread(present)
    if looks_like_dates(sample) and max(days(sample, order).count() for order in ("dmy", "mdy")) >= _MOSTLY * len(
        sample
    ):
        return "date", ""
    parsed = numbers(sample, ".")
    if max(parsed.count(), parsed.null_count() and numbers(sample, ",").count()) >= _MOSTLY * len(sample):
        if unique and _counts_rows(present.cast(pl.Float64, strict=False)):
            return "ignore", "it is a row index"
        if unique and sample.str.contains(r"^\d{15,}$").mean() > 0.5:  # type: ignore[operator]
            return "ignore", "it is a second id"
        return "number", ""
    if (
        sample.str.contains(r"^[\[({][-+\d\s.,;eEnNaA]*[\])}]$").all()
        or sample.str.contains(r"^(-?\d*\.\d+([eE][-+]?\d+)?[ ,;]*){4,}$").all()
    ):
        return "embedding", ""
    words = sample.str.count_matches(r"\S+").mean()
    if unique and sample.str.contains(r"^[\w.:/-]*\d[\w.:/-]*$").all() and sample.str.contains(r"^[[:ascii:]]*$").all():
        return "ignore", "it is a second id"
    few = distinct <= 20 and not unique
    if few or (distinct <= len(present) / 5 and (words <= 3 or distinct <= 100)):  # type: ignore[operator]
        return "category", ""
    return "text", ""
