"""Lengths of time, as the user writes them. Months follow the calendar, and so differ in length."""

import re
from typing import Any, NamedTuple

import numpy as np

from margat.errors import MargatError

IF_DATES = "If they are dates such as 930101, pass --type 'COLUMN=date-ymd', or date-dmy or date-mdy."
_MEAN_MONTH = 365.2425 / 12  # days
_DAYS = {"s": 1 / 86_400, "min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_UNITS = {"second": "s", "sec": "s", "minute": "min", "min": "min", "hour": "h", "hr": "h", "day": "d", "week": "w"}
_UNITS |= {"month": "mo", "quarter": "q", "year": "y"}
_DURATION = re.compile(r"(\d+\.?\d*)\s*([a-z]*)")


def _months_of(days: Any) -> Any:
    """Both count from 1970."""
    return days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: Any) -> Any:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


class Span(NamedTuple):
    """Its methods take one time, or an array of them."""

    length: float  # on the clock; of months, their mean length
    months: int = 0
    unit: int = 0  # of months: how many make the unit that they were written in
    day: float = 1  # a day's length on the clock

    @classmethod
    def of_months(cls, months: int, day: float, unit: int = 1) -> "Span":
        return cls(months * _MEAN_MONTH * day, months, unit, day)

    def later(self, times: Any, count: Any = 1) -> Any:
        """So many spans later. As in SQL, a month after 31 January is the last day of February."""
        if not self.months:
            return times + count * self.length
        days = np.floor(np.asarray(times) / self.day + 1e-9)
        month = _months_of(days)
        then = month + count * self.months
        shifted = np.minimum(_first_days(then) + days - _first_days(month), _first_days(then + 1) - 1)
        return times + (shifted - days) * self.day

    def boundary(self, times: Any) -> Any:
        """The start of the month, quarter or year that holds each time. Any other span may begin at any time."""
        if not self.months:
            return times
        month = _months_of(np.floor(np.asarray(times) / self.day + 1e-9))
        return _first_days(month // self.months * self.months) * float(self.day)


def is_duration(given: str) -> bool:
    return _DURATION.fullmatch(given.strip().lower()) is not None


def span_of(given: str, day: float | None, option: str) -> Span:
    """`day` is a day's length on the clock, or None if its times are plain numbers. A bare number is in its unit."""
    match = _DURATION.fullmatch(given.strip().lower())
    unit = match and _UNITS.get(match[2].removesuffix("s"), match[2])
    if match is None or (unit and unit not in _DAYS | _MONTHS):
        raise MargatError(f"{option} is {given!r}. Write it as 30d, 2w, 12h, 5min, 1mo, 1q, 1y or 0.")
    count = float(match[1])
    if not unit or not count:
        return Span(count)
    if day is None:
        raise MargatError(
            f"{option} is {given!r}, but the times are plain numbers. Give a number in their unit. {IF_DATES}"
        )
    if unit in _DAYS:
        return Span(count * _DAYS[unit] * day)
    if count % 1:
        raise MargatError(f"{option} is {given!r}. Give whole months, quarters or years, or else days.")
    return Span.of_months(int(count) * _MONTHS[unit], day, _MONTHS[unit])
