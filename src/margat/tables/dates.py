"""Dates as people write them."""

import polars as pl

_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")
_NAMED = ("%Y-%m-%d", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y")
_ORDERS = {"dmy": ("%d-%m-%y", "%d-%m-%Y"), "mdy": ("%m-%d-%y", "%m-%d-%Y")}
_NAME, _GAP = "[A-Za-z]{3,9}", "(?:st|nd|rd|th)?[-/., ]+"
_DAY = rf"^(?:{_NAME},? )??(\d{{1,4}}|{_NAME}){_GAP}(\d{{1,2}}|{_NAME}){_GAP}(\d{{1,4}})"


def looks_like_dates(text: pl.Series) -> bool:
    return 2 * text.str.contains(_DAY).sum() > len(text)


def days(column: pl.Series, order: str) -> pl.Series:
    """Days since 1970, or null for what is no date. `order` says how to read 01/02/2024."""
    if column.dtype.is_temporal():
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 86_400_000
    text = column.cast(pl.String).str.replace(_DAY, "$1-$2-$3")
    text = text.str.replace(r"(\d)(T|, )(\d)", "$1 $3").str.replace(r"\s?(Z|UTC)$", "+00:00")
    result = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for day in (*_ORDERS[order], *_NAMED):
        for time in _TIMES:
            if result.null_count() == text.null_count():
                return result
            parsed = text.str.to_datetime(day + time, strict=False, time_unit="ms").dt.epoch("ms") / 86_400_000
            result = result.fill_null(parsed.set((parsed < -350_000).fill_null(False), None))  # a two-digit year as %Y
    return result
