"""Dates as people write them."""

import itertools

import numpy as np
import polars as pl

_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")
_NAMED = ("%Y-%m-%d", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y")
_ORDERS = {"dmy": ("%d-%m-%y", "%d-%m-%Y"), "mdy": ("%m-%d-%y", "%m-%d-%Y")}
_ISO = ("%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for end in ("", "Z", "%.f", "%.fZ") for gap in " T"))
_MICROSECONDS = 86_400_000_000  # in a day
_LONG = 20_000  # cells
_YEAR_1000 = -350_000  # in days, roughly
_NAME, _GAP = "[A-Za-z]{3,9}", "(?:st|nd|rd|th)?[-/., ]+"
_DAY = rf"^(?:{_NAME},? )??(\d{{1,4}}|{_NAME}){_GAP}(\d{{1,2}}|{_NAME}){_GAP}(\d{{1,4}})"


def looks_like_dates(text: pl.Series) -> bool:
    return 2 * text.str.contains(_DAY).sum() > len(text)


def _from_stamps(text: pl.Series) -> pl.Series:
    """Unix time stamps. The number of digits shows their unit, from seconds to nanoseconds."""
    stamps = text.str.extract(r"^([1-9]\d{8,9}(?:\d{3}){0,3})(?:\.0+)?$")
    thousands = (stamps.str.len_bytes().cast(pl.Float64) - 9) // 3
    return stamps.cast(pl.Float64, strict=False) / 1000**thousands / 86_400


def _epoch_days(times: pl.Series) -> pl.Series:
    return times.cast(pl.Datetime("us")).dt.epoch("us") / _MICROSECONDS


def iso_days(column: pl.Series) -> pl.Series | None:
    """Days since 1970, if the column is typed or all in one ISO form. It is far quicker than `days`."""
    if column.dtype in (pl.Date, pl.Datetime):
        return _epoch_days(column)
    for form in _ISO:
        if column.drop_nulls().head(1).str.to_datetime(form, strict=False).count():
            parsed = _epoch_days(column.str.to_datetime(form, strict=False, time_unit="us", cache=False))
            if parsed.count() == column.count() and (parsed >= _YEAR_1000).all():
                return parsed
    return None


def days(column: pl.Series, order: str) -> pl.Series:
    """Days since 1970, or null for a text that is no date. `order` says how to read 01/02/2024."""
    text = column.str.replace(_DAY, "$1-$2-$3").str.replace(r"^([12]\d{3})(\d\d)(\d\d)$", "$1-$2-$3")
    text = text.str.replace(r"(\d)(T|, )(\d)", "$1 $3").str.replace(r"\s?(Z|UTC)$", "+00:00")
    result = _from_stamps(text)
    for day, time in itertools.product((*_ORDERS[order], *_NAMED), _TIMES):
        if result.null_count() == text.null_count():
            break
        parsed = _epoch_days(text.str.to_datetime(day + time, strict=False, time_unit="us"))
        result = result.fill_null(parsed.set((parsed < _YEAR_1000).fill_null(False), None))  # a two-digit year as %Y
    return result


def _microseconds(text: pl.Series, order: str, before: str = "") -> pl.Series:
    """Each different text is read once."""
    distinct = text.drop_nulls().unique()
    return text.replace_strict(
        distinct, (days(before + distinct, order) * _MICROSECONDS).round(), default=None, return_dtype=pl.Float64
    )


def readings(column: pl.Series) -> dict[str, pl.Series]:
    """`days` in either order. A long column has few different days and times of day, so those are read apart."""
    if len(column) < _LONG:
        return {order: days(column, order) for order in _ORDERS}
    cells = pl.DataFrame({"cell": column, "at": column.str.find(r"(?:, | |T)\d{1,2}:")})
    if not column.str.len_bytes().equals(column.str.len_chars()):  # the one counts bytes, and slices count characters
        return {order: days(column, order) for order in _ORDERS}
    at = pl.col("at").fill_null(pl.col("cell").str.len_bytes())
    day, time = cells.select(day=pl.col("cell").str.slice(0, at), time=pl.col("cell").str.slice(at))
    since_midnight = _microseconds(time, "dmy", "1970-01-01")
    return {order: (_microseconds(day, order) + since_midnight) / _MICROSECONDS for order in _ORDERS}


def as_iso(days: np.ndarray) -> pl.Series:
    """To the millisecond, with no time of day for midnight. A NaN becomes null."""
    stamps = pl.from_epoch(pl.Series(np.round(days * 86_400_000), nan_to_null=True).cast(pl.Int64), "ms")
    return stamps.dt.strftime("%Y-%m-%dT%H:%M:%S%.f").str.strip_suffix("T00:00:00")
