"""Tells what kind of feature a column holds, or why it is none.

The values decide. A name counts only where they can't: between a whole number or a word, and an id.
"""

import re

import numpy as np
import polars as pl

from margat.tables.columns.dates import holds_dates
from margat.tables.columns.identifiers import CODE, ID_NAME, are_among_ids, are_codes, are_id_numbers, are_id_texts
from margat.tables.columns.numbers import any_match, numbers, truth_values
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat, Strays

_SAMPLE = 5000
_MOSTLY = 0.8  # if this share of a column is numbers or dates, the rest are stray words
_INDEX_NAME = re.compile(r"Unnamed: \w+|__index_level_\d+__|level_\d+|index|idx|")
_PADDED = r"^0\d+$"
_WITH_UNIT = r"^\W?\d+([.,]\d+)? ?([kKmMbB]|bn)$"
_FEW_NUMBERS = 50  # as categories, so few lose little
_TYPOS = 0.01  # of the cells
_STAMP_SECONDS = (1e9, 2.2e9)  # the years 2001 to 2039

_Verdict = tuple[str, str]  # a type and "", or "ignore" and the reason
_EMPTY = ("ignore", "it is empty")
_CONSTANT = ("ignore", "it is the same in every row")
_ROW_INDEX = ("ignore", "it is a row index")
SECOND_ID = ("ignore", "it looks like an id")


def infer_format(parser: Parser, name: str, chosen: str | None = None) -> ColumnFormat:
    """How to read a column. `chosen` is the user's own choice among `TYPES`.

    A format that the values leave open is not refused here but when the column is parsed, since a
    trained run may yet settle it.
    """
    kind, reason = (chosen, "as asked") if chosen else _infer_type(parser, name)
    kind, _, order = kind.partition("-")
    details: dict[str, str | Strays | None] = {}
    if kind == "ignore":
        details["reason"] = reason
    elif kind == "number":
        details["decimal"] = parser.decimal_mark(name)
        details["strays"] = parser.number_strays(name)
    elif kind == "date":
        details["date_order"] = order or parser.dates(name).order
        details["strays"] = parser.date_strays(name)
    return ColumnFormat.model_validate({"type": kind, **details})


def as_linked_ids(parser: Parser, name: str, links: list[str]) -> ColumnFormat | None:
    """The format of a column of numbers that are the ids which one of its table's `links` holds too."""
    values = parser.table.plain_numbers(name)
    if values is None:
        return None
    for link in links:
        ids = parser.table.plain_numbers(link)
        if ids is not None and are_among_ids(name, values, ids):
            kind, reason = _id_numbers(parser, name)
            return ColumnFormat.model_validate({"type": kind, "reason": reason or None})
    return None


def _infer_type(parser: Parser, name: str) -> _Verdict:
    column = parser.table.values(name)
    if column.dtype in (pl.List, pl.Array) and not column.dtype.inner.is_nested():  # type: ignore[attr-defined]
        return _from_lists(column)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return "ignore", f"its type, {column.dtype.base_type()}, is not supported"
    if column[:_SAMPLE].n_unique() == 1 and column.n_unique() == 1 < len(column):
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
    if ID_NAME.search(name):
        verdict = _ids(distinct / len(present))
        if verdict != SECOND_ID:
            parser.note(name, f"is named like ids, so it is a category. For amounts, pass --type '{name}=number'.")
        return verdict
    low, high = _STAMP_SECONDS
    if any(low * ticks <= least and most <= high * ticks for ticks in (1e6, 1e9)):
        parser.note(name, f"was read as Unix time stamps. If they are ids, pass --ignore '{name}'.")
        return "date", ""
    if unique and most >= 1e14 and _share(parser.text(name), r"^\d{15,}$") > 0.5:
        return SECOND_ID
    are_phones = column.dtype == pl.String and least >= 1e7 and _share(column.drop_nulls(), r"^\+") >= _MOSTLY
    if are_phones or are_id_numbers(name, present):
        return _id_numbers(parser, name)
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
    if holds_dates(sample):
        return "date", ""
    if are_id_texts(sample) or (ID_NAME.search(name) and _share(sample, r"\s|^-?\d*[.,]\d+$") < 0.5):
        return _ids(distinct / len(present))
    if _mostly_numbers(sample) or _numbers_among_words(sample):
        return _among_numbers(parser, name, sample)
    if _holds_vectors(sample):
        return "embedding", ""

    with_digits = _share(sample, r"\d")
    if unique and with_digits == 1 and _share(sample, r"^[A-Za-z0-9_.:/-]+$") == 1:
        return SECOND_ID
    if with_digits >= _MOSTLY and _share(sample, CODE) >= _MOSTLY:
        return _ids(distinct / len(present))
    short = sample.str.count_matches(r"\S+").sum() <= 3 * len(sample)
    if (distinct <= 20 and not unique) or (distinct <= len(present) / 5 and (short or distinct <= 100)):
        return "category", ""
    return "text", ""


def _is_number(text: pl.Series) -> pl.Series:
    return numbers(text, ".").is_not_null() | numbers(text, ",").is_not_null()


def _numbers_among_words(sample: pl.Series) -> bool:
    """Whether many of the cells are different numbers, and the rest are a few words, or amounts such as 2.6k."""
    is_number = _is_number(sample)
    others = sample.filter(~is_number)
    are_words_or_amounts = others.n_unique() <= 5 or _share(others, _WITH_UNIT) > 0.5
    return is_number.sum() > len(sample) / 4 and sample.filter(is_number).n_unique() > 12 and are_words_or_amounts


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
    """The type of a column that has many numbers, but not only plain ones. Only words are given up as missing."""
    text = parser.text(name)
    if _share(sample, CODE) == 1 and _share(sample, r"^\d+$") >= _MOSTLY and any_match(sample, _PADDED):
        return _padded_codes(parser, name)
    if are_codes(text.drop_nulls()):
        return "category", ""
    if are_id_numbers(name, text.cast(pl.Float64, strict=False).drop_nulls().to_numpy()):
        return _id_numbers(parser, name)
    is_number = _is_number(sample)
    loses_values = (~is_number & sample.str.contains(r"\d")).sum() > max(1, _TYPOS * len(sample))
    if sample.filter(is_number).n_unique() <= _FEW_NUMBERS and (loses_values or not _mostly_numbers(sample)):
        return "category", ""
    if loses_values:
        remedy = f"Write such cells as plain numbers; or pass --type '{name}=number' to count them as missing, or "
        unread = (~_is_number(text) & text.str.contains(r"\d")).fill_null(False)
        raise parser.refuse(name, unread, "is not a number, as others are", f"{remedy}--type '{name}=category'.")
    _check_short_times(parser, name, sample)
    return "number", ""


def _check_short_times(parser: Parser, name: str, sample: pl.Series) -> None:
    """4:13 is in hours and minutes, which can't be meant if that makes it longer than any time such as 1:02:03."""
    short, long = (sample.filter(sample.str.contains(pattern)) for pattern in (r"^\d+:\d\d$", r":\d\d[:.]"))
    if short.is_empty() or long.is_empty():
        return
    if (numbers(short, ".") > numbers(long, ".").fill_null(0).max()).sum() > len(short) / 2:
        is_short = parser.text(name).str.contains(r"^\d+:\d\d$").fill_null(False)
        remedy = f"Write minutes and seconds as 0:04:13, or pass --type '{name}=number' for hours and minutes."
        raise parser.refuse(name, is_short, "may be in minutes and seconds, since other cells have seconds", remedy)
    parser.note(name, "has times like 12:30 among longer ones. They were read as hours and minutes.")


def _ids(share_distinct: float) -> _Verdict:
    return SECOND_ID if share_distinct > 0.9 else ("category", "")


def _id_numbers(parser: Parser, name: str) -> _Verdict:
    parser.note(name, f"has numbers that look like ids, and not amounts. For amounts, pass --type '{name}=number'.")
    present = parser.text(name).drop_nulls()
    return _ids(present.n_unique() / len(present))


def _padded_codes(parser: Parser, name: str) -> _Verdict:
    parser.note(name, f"has leading zeros, so it is a category. For amounts, pass --type '{name}=number'.")
    return "category", ""
