"""A column of dates, in however many spellings. Each row is read as its writer meant it, or the column is refused."""

from functools import cached_property

import numpy as np
import polars as pl

from margat.tables.columns import calendars, dates

_SIBLING = {"dmy": "mdy", "mdy": "dmy"}
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
_CENTURY = 36_525  # days
_FEWEST_SWAPPED = 10  # different dates of each kind, so that it is no chance that a spelling ends at the 12th


class DateError(Exception):
    """`rows` flags the cells. In the `remedy`, `{name}` stands for the column's name."""

    def __init__(self, rows: pl.Series, cause: str, remedy: str) -> None:
        self.rows, self.cause, self.remedy = rows, cause, remedy


def _orders_left(days: pl.DataFrame, expected: str | None) -> list[str]:
    """The orders in which the days of one spelling may be written.

    The year is expected last, but first in digits alone. Since 24-03-01 is a date either way, it is looked for at the
    other end only if that makes the dates lie closer together, or if most are no dates otherwise.
    """
    usual, unusual = ["dmy", "mdy"], ["ymd"]
    if expected == "ymd" or (expected is None and days["text"][0].isdecimal()):
        usual, unusual = unusual, usual
    best = max(usual, key=lambda order: days[order].count())
    mostly_fails = 2 * days[best].count() < len(days)
    orders = usual + [order for order in unusual if mostly_fails or dates.span(days[order]) < dates.span(days[best])]
    most = max(days[order].count() for order in orders)
    orders = [order for order in orders if days[order].count() == most]
    if expected in orders:
        return [expected]
    if "dmy" in orders and "." in days["text"][0]:  # with dots, the day comes before the month
        orders = [order for order in orders if order != "mdy"]
    return orders


class DateColumn:
    """`cells` are typed, or text in which a missing value is null."""

    def __init__(self, cells: pl.Series) -> None:
        self.cells = cells
        self._iso = dates.iso_days(cells)
        self._read: dict[str | None, pl.Series] = {}

    @cached_property
    def _parts(self) -> pl.DataFrame:
        return dates.parts(self.cells)

    @cached_property
    def _spellings(self) -> list[pl.DataFrame]:
        """For each way in which days are written, the different ones as `text`, and as each order reads them."""
        text = self._parts["day"].drop_nulls().unique(maintain_order=True)
        days = pl.DataFrame({"text": text} | {order: dates.calendar_days(text, order) for order in dates.ORDERS})
        return days.with_columns(spelling=dates.spelling(text)).partition_by("spelling") if len(days) else []

    @cached_property
    def order(self) -> str | None:
        """The order of day, month and year, if every spelling that needs one shows the same."""
        shown = set()
        for days in self._spellings if self._iso is None else ():
            first, *others = _orders_left(days, None)
            if any(days[first].ne_missing(days[other]).any() for other in others):
                return None
            if not others and any(days[first].ne_missing(days[other]).any() for other in dates.ORDERS):
                shown.add(first)
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def offsets(self) -> np.ndarray:
        """The seconds by which each cell's zone is ahead of UTC, or NaN if it has none. A time stamp's is 0."""
        if self.cells.dtype != pl.String:
            if getattr(self.cells.dtype, "time_zone", None) is None:
                return np.broadcast_to(np.nan, len(self.cells))
            return (self.cells.dt.base_utc_offset() + self.cells.dt.dst_offset()).dt.total_seconds().to_numpy() * 1.0
        if self._iso is not None:
            return np.where(self.cells.str.ends_with("Z").fill_null(False), 0.0, np.nan)
        return self._parts["offset"].to_numpy()

    @cached_property
    def has_time_of_day(self) -> np.ndarray:
        if self.cells.dtype != pl.String:
            return self.cells.is_not_null().to_numpy() & (self.cells.dtype != pl.Date)
        if self._iso is not None:
            return self.cells.str.contains(":", literal=True).fill_null(False).to_numpy()
        return self._parts["has_time"].to_numpy()

    def _error(self, texts: pl.Series, cause: str, remedy: str) -> DateError:
        return DateError(self._parts["day"].is_in(texts.implode()).fill_null(False), cause, remedy)

    def _in_one_order(self, days: pl.DataFrame, expected: str | None) -> pl.DataFrame:
        order, *others = orders = _orders_left(days, expected)
        if order in _SIBLING:
            sibling = _SIBLING[order]
            if len(odd := days.filter(pl.col(order).is_null(), pl.col(sibling).is_not_null())):
                cause = f"has the {_FIRST[sibling]} first, and other rows have the {_FIRST[order]} first"
                raise self._error(odd["text"], cause, "Write all in one order.")
        for other in others:
            if len(unclear := days.filter(pl.col(order) != pl.col(other))):
                cause = f"may have the {' or the '.join(_FIRST[each] for each in orders)} first"
                if len(self._spellings) > 1:
                    cause += ", and the rows that are written otherwise don't settle it"
                options = " or ".join(f"--type '{{name}}=date-{each}'" for each in orders)
                raise self._error(unclear["text"], cause, f"Pass {options}.")
        return days.select("text", "spelling", day=order).drop_nulls()

    def _check_centuries(self, days: pl.DataFrame) -> None:
        """A year of two digits is read as one from 1970 to 2069. That is doubtful if the other century is nearer."""
        is_short, day = dates.has_short_year(days["text"]), days["day"]
        if is_short.all():
            gap_before = day.sort().diff().gather(day.rank("min") - 1).fill_null(0)
            doubtful = gap_before > _CENTURY - dates.span(day)
        else:
            doubtful = is_short & ((day - day.filter(~is_short).median()).abs() > _CENTURY / 2)
        if doubtful.any():
            raise self._error(days["text"].filter(doubtful), "may be of either century", "Write the years in full.")

    def _check_not_half_converted(self, days: pl.DataFrame) -> None:
        """A spreadsheet that expects the other order rewrites the dates that it can misread, and leaves the rest."""
        date = pl.col("day").cast(pl.Int32).cast(pl.Date)
        early, late = days.filter(date.dt.day() <= 12), days.filter(date.dt.day() > 12)
        if min(len(early), len(late)) < _FEWEST_SWAPPED or early.select(date.dt.month().n_unique()).item() < 3:
            return
        if not set(early["spelling"]) & set(late["spelling"]):
            cause = "is written unlike all dates after the 12th, so a spreadsheet may have swapped its day and month"
            raise self._error(early["text"], cause, "Export the column again, as text or in one format.")

    def _in_utc(self, expected: str | None) -> pl.Series:
        if not self._spellings:
            return self._parts["stamp"]
        days = pl.concat(self._in_one_order(days, expected) for days in self._spellings)
        if len(days):
            self._check_centuries(days)
            self._check_not_half_converted(days)
        return dates.joined(self._parts, days["text"], days["day"])

    def days(self, expected: str | None = None, zone: str = calendars.UTC) -> pl.Series:
        """Days since 1970 on the wall clock of `zone`, or null for a cell that is no date.

        A time with no zone is taken to be on that clock already. The `expected` order applies wherever it fits.
        """
        if expected not in self._read:
            self._read[expected] = self._in_utc(expected) if self._iso is None else self._iso
        if zone == calendars.UTC:
            return self._read[expected]
        utc = self._read[expected].to_numpy()
        return pl.Series(np.where(np.isnan(self.offsets), utc, calendars.on_wall_clock(utc, zone)), nan_to_null=True)
