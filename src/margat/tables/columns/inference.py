"""Tells what kind of feature a column holds, or why it is none.

The values decide. A name counts only where they can't: between a whole number or a word, and an id.
"""

import re

import numpy as np
import polars as pl

from margat.tables.columns.dates import days, looks_like_dates
from margat.tables.columns.numbers import any_match, numbers, truth_values
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat

_SAMPLE = 5000
_MOSTLY = 0.8  # if this share of a column is numbers or dates, the rest are stray words
_ID_NAME = re.compile(r"(?i:(^|[\s_.-])(id|ids|uuid|guid)$)|[a-z](Id|ID)$")
_INDEX_NAME = re.compile(r"Unnamed: \w+|__index_level_\d+__|level_\d+|index|idx|")
_CODE = r"^[A-Za-z0-9_.-]{1,40}$|^[A-Z0-9]{2,4} [A-Z0-9]{2,4}$"  # S10000, or a postcode
_PADDED = r"^0\d+$"
_STAMP_SECONDS = (1e9, 2.2e9)  # the years 2001 to 2039

_Verdict = tuple[str, str]  # a type and "", or "ignore" and the reason
_EMPTY = ("ignore", "it is empty")
_CONSTANT = ("ignore", "it is the same in every row")
_ROW_INDEX = ("ignore", "it is a row index")
_SECOND_ID = ("ignore", "it is a second id")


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
        if not chosen:
            parser.note_strays(name)
    elif kind == "date":
        details["date_order"] = order or parser.date_order(name)
    return ColumnFormat.model_validate({"type": kind, **details})


def _infer_type(parser: Parser, name: str) -> _Verdict:
    column = parser.table.values(name)
    if column.dtype in (pl.List, pl.Array) and not column.dtype.inner.is_nested():  # type: ignore[attr-defined]
        return _from_lists(column)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return "ignore", f"its type, {column.dtype.base_type()}, is not supported"
    if column.n_unique() == 1 < len(column):
        return _CONSTANT if parser.text(name).count() else _EMPTY
    if column.dtype in (pl.Date, pl.Datetime):
        return "date", ""
    if column.dtype in (pl.Duration, pl.Time):
        return "number", ""
    if (values := parser.table.plain_numbers(name)) is not None:
        return _from_numbers(parser, name, values)
    return _from_text(parser, name)


def _from_lists(column: pl.Series) -> _Verdict:
    inner = column.dtype.inner  # type: ignore[attr-defined]
    lengths = column.cast(pl.List(inner)).drop_nulls().list.len()
    if not lengths.sum():
        return _EMPTY
    regular = inner.is_float() or (inner.is_numeric() and lengths.filter(lengths > 0).n_unique() == 1)
    return "embedding" if regular else "text", ""


def _from_numbers(parser: Parser, name: str, values: np.ndarray) -> _Verdict:
    column, present = parser.table.values(name), values[~np.isnan(values)]
    if not len(present):
        return _EMPTY
    if (present != np.floor(present)).any():
        return "number", ""
    least, most = present.min(), present.max()
    if least >= 0 and most <= 1:
        return "boolean", ""

    distinct = column.n_unique()
    unique = distinct == len(present) == len(column) > 2
    counts_rows = unique and len(present) >= 10 and present[0] in (0, 1) and (np.diff(present) == 1).all()
    if counts_rows or (unique and _INDEX_NAME.fullmatch(name)):
        return _ROW_INDEX
    if _ID_NAME.search(name):
        return _ids(parser, name, distinct / len(present))
    low, high = _STAMP_SECONDS
    if any(low * ticks <= least and most <= high * ticks for ticks in (1e6, 1e9)):
        parser.note(name, f"was read as Unix time stamps. If they are ids, pass --ignore '{name}'.")
        return "date", ""
    if unique and most >= 1e14 and _share(parser.text(name), r"^\d{15,}$") > 0.5:
        return _SECOND_ID
    if column.dtype == pl.String and any_match(column, _PADDED):
        return _padded_codes(parser, name)
    return "number", ""


def _from_text(parser: Parser, name: str) -> _Verdict:
    present = parser.text(name).drop_nulls()
    distinct = present.n_unique()
    unique = distinct == parser.table.frame.height > 2
    if distinct <= 12 and truth_values(present.unique()).null_count() == 0:
        return "boolean", ""
    if unique and _INDEX_NAME.fullmatch(name):
        return _ROW_INDEX
    sample = present.gather_every(max(1, len(present) // _SAMPLE))
    if looks_like_dates(sample) and days(sample, "dmy").fill_null(days(sample, "mdy")).count() >= _MOSTLY * len(sample):
        return "date", ""
    if _ID_NAME.search(name) and _share(sample, r"\s|^-?\d*[.,]\d+$") < 0.5:
        return _ids(parser, name, distinct / len(present))
    if _mostly_numbers(sample):
        return _among_numbers(parser, name, sample)
    if _holds_vectors(sample):
        return "embedding", ""

    _note_amounts(parser, name, sample)
    with_digits = _share(sample, r"\d")
    if unique and with_digits == 1 and _share(sample, r"^[A-Za-z0-9_.:/-]+$") == 1:
        return _SECOND_ID
    if with_digits >= _MOSTLY and _share(sample, _CODE) >= _MOSTLY:
        return "category", ""
    short = sample.str.count_matches(r"\S+").sum() <= 3 * len(sample)
    if (distinct <= 20 and not unique) or (distinct <= len(present) / 5 and (short or distinct <= 100)):
        return "category", ""
    return "text", ""


def _note_amounts(parser: Parser, name: str, sample: pl.Series) -> None:
    """A column that is not read as numbers, though many of its cells are different ones."""
    is_number = numbers(sample, ".").is_not_null() | numbers(sample, ",").is_not_null()
    others = sample.filter(~is_number)
    are_words_or_amounts = others.n_unique() <= 5 or _share(others, r"^\W?\d+([.,]\d+)? ?([kKmMbB]|bn)$") > 0.5
    if is_number.sum() >= len(sample) / 4 and sample.filter(is_number).n_unique() > 12 and are_words_or_amounts:
        parser.note(
            name,
            f"has numbers, but too many cells such as {others[0][:40]!r} to be read as numbers. With --type "
            f"'{name}=number' those count as missing.",
        )


def _share(text: pl.Series, pattern: str) -> float:
    return int(text.str.contains(pattern).sum()) / len(text)


def _holds_vectors(sample: pl.Series) -> bool:
    if _share(sample, r"^[\[({][-+\d\s.,;eEnNaA]*[\])}]$|^(-?\d*\.\d+([eE][-+]?\d+)?[ ,;]*){4,}$") == 1:
        return True
    bare = _share(sample, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?(, ?-?\d+(\.\d*)?([eE][-+]?\d+)?)+$") == 1  # as DGL's
    return bare and sample.str.count_matches(",").n_unique() == 1


def _mostly_numbers(sample: pl.Series) -> bool:
    others = sample.filter(numbers(sample, ".").is_null())
    others = others.filter(numbers(others, ",").is_null())
    if len(sample) - len(others) >= _MOSTLY * len(sample):
        return True
    # One word among many different numbers stands for "not known", however often it occurs.
    return others.n_unique() == 1 and 3 * len(others) < len(sample) and sample.n_unique() > 12


def _among_numbers(parser: Parser, name: str, sample: pl.Series) -> _Verdict:
    """The type of a column that is mostly numbers, but not all plain ones."""
    if _share(sample, _CODE) == 1 and _share(sample, r"^\d+$") >= _MOSTLY:
        if any_match(sample, _PADDED):
            return _padded_codes(parser, name)
        if sample.str.len_bytes().n_unique() == 1 and any_match(sample, r"[A-Z].*\d|\d.*[A-Z]"):
            return "category", ""
    if any_match(sample, r"^\d+:\d\d$") and any_match(sample, r":\d\d[:.]"):
        parser.note(name, "has times like 12:30 among longer ones. They were read as hours and minutes.")
    return "number", ""


def _ids(parser: Parser, name: str, share_distinct: float) -> _Verdict:
    if share_distinct > 0.9:
        return _SECOND_ID
    if parser.table.plain_numbers(name) is not None:
        parser.note(name, f"is named like ids, so it is a category. For amounts, pass --type '{name}=number'.")
    return "category", ""


def _padded_codes(parser: Parser, name: str) -> _Verdict:
    parser.note(name, f"has leading zeros, so it is a category. For amounts, pass --type '{name}=number'.")
    return "category", ""
