"""Reads times, and puts those of every table on the examples' clock. Times of two kinds never meet in silence."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns import calendars, stamps
from margat.tables.columns.calendars import UTC
from margat.tables.columns.dates import ZONE, holds_packed_dates
from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import Parser
from margat.tables.columns.stamps import TICKS, stamp_unit
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.schemas.spans import IF_DATES, span_of
from margat.tables.table import Table

_WHOLE_DAY = 1 - 1e-9  # so that a day has ended before the next begins
_FARTHEST_ZONE = 14 / 24  # from UTC, in days
TYPE_SAMPLE = 1000  # filled cells, from which a column's type is told
_OTHER_SCALE = 200  # a ratio of two clocks' largest times that only a change of unit explains
_SERIAL_DAYS = (25_569, 73_051)  # the years 1970 to 2099
PERIOD = r"^(19|20)\d\d(-W?\d\d|-?Q\d)$"  # a month, a week or a quarter
_TIME_NAME = re.compile(
    r"(?i:(^|[\s_.-])(ts|time|timestamp|datetime|date|dt|epoch)($|[\s_.-])|[\s_](at|on)$"
    r"|^(created|updated|modified|when|step|period|year|month|week|day)$)|[a-z](At|Date|Time|Timestamp)$"
)

# "day": dates alone. "local": times of day with no zone. "zoned": with one. "unix": time stamps. "count": any number.
Kind = Literal["day", "local", "zoned", "unix", "count"]


@dataclass(frozen=True)
class Moments:
    """A column of times. An empty cell is NaN."""

    place: str  # as an error names it
    at: np.ndarray
    known: np.ndarray  # the end of the day, where a cell has no time of day
    kind: Kind
    unit: str | None  # one of `TICKS`; None for a count
    is_number: bool
    whole_days: bool = False  # whether a time of midnight stood for a date
    zone: str = UTC  # whose wall clock the times are on
    spelled: str = "date"  # the column's type, as `--type` takes it

    def __getitem__(self, rows: np.ndarray) -> "Moments":
        """A row of -1 has no time."""
        return replace(self, at=np.r_[self.at, np.nan][rows], known=np.r_[self.known, np.nan][rows])

    @property
    def present(self) -> np.ndarray:
        return self.at[~np.isnan(self.at)]


def is_named_like_a_time(column: str) -> bool:
    return _TIME_NAME.search(column) is not None


def may_hold_serial_dates(table: Table, column: str) -> bool:
    """As a spreadsheet keeps them, in days since 1900. Nothing tells them from a counter, so they stay numbers."""
    if (numbers := table.plain_numbers(column)) is None:
        return False
    numbers = numbers[~np.isnan(numbers)]
    return bool(len(numbers) and _SERIAL_DAYS[0] <= numbers.min() and numbers.max() < _SERIAL_DAYS[1])


def later_by(times: np.ndarray, wait: float) -> np.ndarray:
    """Rounded up, so that a sum which equals another time exactly never comes out earlier."""
    total = times + wait
    return total + 4 * np.nan_to_num(np.abs(np.spacing(total)))


def after(times: np.ndarray, wait: float, clock: Moments) -> np.ndarray:
    """When a wait is over both by the wall clock and in hours gone by, which differ when the clocks change."""
    if clock.zone == UTC or clock.unit is None:
        return later_by(times, wait)
    day = TICKS[clock.unit]
    gone_by = calendars.on_wall_clock(calendars.in_utc(times / day, clock.zone) + wait / day, clock.zone) * day
    return np.maximum(later_by(times, wait), later_by(gone_by, 0))


def time_format(parser: Parser, name: str, chosen: str | None) -> ColumnFormat:
    """A date, or a number that counts up."""
    if chosen is None or not chosen.startswith(("date", "number")):
        is_typed = parser.table.values(name).dtype.is_temporal()
        filled = pl.Series(dtype=pl.String) if is_typed else parser.text(name).drop_nulls()
        sample = filled.gather_every(1 + len(filled) // TYPE_SAMPLE)
        counts = 2 * sample.cast(float, strict=False).count() > len(sample)
        chosen = "number" if counts and not holds_packed_dates(sample) else "date"
    return infer_format(Parser(parser.table, parser.decimal), name, chosen)


def _stands_for_a_date(midnight: np.ndarray, other_days: np.ndarray) -> bool:
    """Whether midnight is the only time of day, or far commoner than any other, as it is not in hourly data."""
    if not len(other_days):
        return True
    commonest = np.bincount(np.round(other_days % 1 * 86_400).astype(np.int64)).max()
    return bool(midnight.sum() > 2 * commonest + 5)


def _is_midnight(days: np.ndarray) -> np.ndarray:
    return np.abs(days - np.round(days)) < 1e-10


def _read_numbers(parser: Parser, name: str, form: ColumnFormat) -> np.ndarray:
    numbers = parser.numbers(name, form.decimal)
    if (odd := stamps.small_among_stamps(numbers)).any():
        raise parser.refuse(name, odd, "is no Unix time stamp, and other rows are", "Write all rows alike.")
    return stamps.in_one_unit(numbers)


def _kind_of_dates(parser: Parser, name: str) -> Kind:
    column = parser.dates(name)
    has_zone = ~np.isnan(column.offsets)
    if not has_zone.any():
        return "local" if column.has_time_of_day.any() else "day"
    if (bare := column.has_time_of_day & ~has_zone).any():
        raise parser.refuse(name, bare, "has no time zone, and other rows have one", "Give all a zone, or none.")
    are_stamps = column.cells.dtype == pl.String and not column.cells.str.contains(":", literal=True).any()
    return "unix" if are_stamps else "zoned"


def _at_the_latest(wall: np.ndarray, utc: np.ndarray) -> np.ndarray:
    """Midnight in UTC may be how a date was stored. On the wall clock, that day can begin later."""
    return np.where(_is_midnight(utc), np.maximum(wall, utc), wall)


def read_moments(
    parser: Parser, name: str, form: ColumnFormat, *, whole_days: bool = False, zone: str = UTC
) -> Moments:
    """On the wall clock of `zone`. `whole_days` says that midnight stood for a date in training."""
    quiet = Parser(parser.table, parser.decimal)  # a stray word is an error here, and no note
    is_number = form.type == "number"
    at = _read_numbers(quiet, name, form) if is_number else quiet.days(name, form.date_order, zone=zone)
    present, place = ~np.isnan(at), f"{parser.table.name}: column {name!r}"
    if not present.all() and (bad := ~present & parser.text(name).is_not_null().to_numpy()).any():
        raise parser.refuse(name, bad, "is not a time", "Correct it, or remove the row.")
    unit = stamp_unit(at) if is_number else "days"
    if unit is None:
        return Moments(place, at, at, "count", None, True, spelled=form.spelled)
    if is_number:
        kind: Kind = "unix"
        has_time, utc = present, at / TICKS[unit]
        written, wall = utc, calendars.on_wall_clock(utc, zone)
        at = at if zone == UTC else wall * TICKS[unit]
    else:
        kind, has_time = _kind_of_dates(parser, name), parser.dates(name).has_time_of_day
        utc, wall = quiet.days(name, form.date_order), at
        written = wall if kind in ("day", "local") else utc + np.nan_to_num(parser.dates(name).offsets) / 86_400
    midnight = has_time & (_is_midnight(wall) if written is wall else _is_midnight(written) | _is_midnight(wall))
    whole_days = whole_days or (bool(midnight.any()) and _stands_for_a_date(midnight, wall[has_time & ~midnight]))
    date_only = ~has_time | (midnight & whole_days)
    if kind == "local" and date_only[present].all():
        kind = "day"
    known = np.where(date_only, (_at_the_latest(wall, utc) + _WHOLE_DAY) * TICKS[unit], at) if date_only.any() else at
    return Moments(place, at, known, kind, unit, is_number, whole_days, zone, form.spelled)


def further_dates(parser: Parser, name: str, form: ColumnFormat, zone: str) -> Moments:
    """With every midnight taken for a date that has no time of day, in UTC as on the wall clock."""
    wall, utc = parser.days(name, form.date_order, zone=zone), parser.days(name, form.date_order)
    at = _at_the_latest(wall, utc)
    known = np.where(_is_midnight(wall) | _is_midnight(utc), at + _WHOLE_DAY, at)
    return Moments("", at, known, "local", "days", False)


def check_scale(moments: Moments, clock: Moments) -> None:
    """Plain numbers don't show their unit."""
    if moments.unit is not None and clock.unit is not None:
        return
    sizes = [np.abs(each.present).max(initial=0) for each in (moments, clock)]
    if min(sizes) > 0 and max(sizes) > _OTHER_SCALE * min(sizes):
        raise MargatError(
            f"{moments.place} reaches {sizes[0]:,.6g}, and {clock.place} reaches {sizes[1]:,.6g}, so they seem to "
            "count in different units. Make them alike; if they are, give the first the type number."
        )


def in_units_of(moments: Moments, unit: str) -> Moments:
    assert moments.unit is not None
    if moments.unit == unit:
        return moments
    at, known = (each / TICKS[moments.unit] * TICKS[unit] for each in (moments.at, moments.known))
    return replace(moments, at=at, known=later_by(known, 0), unit=unit)


def on_clock(moments: Moments, clock: Moments, notes: list[str]) -> Moments:
    """The same moments in the unit of `clock`, which is the examples' times. Kinds that can't meet are refused."""
    if not len(moments.present) or not len(clock.present):
        return moments
    if moments.unit is None or clock.unit is None:
        if moments.is_number != clock.is_number:
            dates, numbers = (clock, moments) if moments.is_number else (moments, clock)
            raise MargatError(
                f"{dates.place} holds dates, and {numbers.place} holds numbers that are no Unix time stamps. Make "
                f"them alike. {IF_DATES}"
            )
        return moments
    if {moments.kind, clock.kind} == {"local", "zoned"}:
        zoned, local = (moments, clock) if moments.kind == "zoned" else (clock, moments)
        raise MargatError(f"{zoned.place} has a time zone, and {local.place} has none. Give both a zone, or neither.")
    if moments.unit != clock.unit and moments.is_number:
        notes.append(f"{moments.place} was read as Unix time stamps, in {moments.unit}.")
    moments = in_units_of(moments, clock.unit)
    if (moments.kind in ("day", "local")) == (clock.kind in ("day", "local")):
        return moments
    if moments.zone != UTC:  # which is then the zone of the dates too. UTC is written anywhere, and so shows none.
        return moments
    notes.append(
        f"Of {moments.place} and {clock.place}, only one is tied to a time zone. So a row of the first is seen 14 "
        "hours after its time, which is safe in every zone."
    )
    return replace(moments, known=moments.known + _FARTHEST_ZONE * TICKS[clock.unit])


def as_trained(moments: Moments, form: ColumnFormat | None, epoch_unit: str | None) -> Moments:
    """The examples' times in the unit that a run's ages and delays are in."""
    unit = "days" if form is not None and form.type == "date" else epoch_unit
    if unit is not None and moments.unit is not None:
        return in_units_of(moments, unit)
    if len(moments.present) and (unit is not None or not moments.is_number):
        raise MargatError(
            f"{moments.place} holds another kind of time than in training. Write it as it was written then."
        )
    return moments


def day_after(times: np.ndarray, clock: Moments) -> np.ndarray:
    """A time that differs from another by less than this may be the same day, written more roughly."""
    return times if clock.unit is None else times + _WHOLE_DAY * TICKS[clock.unit]


def asked_times(parser: Parser, name: str, clock: Moments) -> np.ndarray:
    """Times that the user asks about, on the clock. One with no zone is on it, and a date alone is that day's start."""
    chosen = clock.spelled if clock.unit is None or clock.spelled.startswith("date-") else None
    given = read_moments(parser, name, time_format(parser, name, chosen), zone=clock.zone)
    if given.kind == "local":
        given = replace(given, kind=clock.kind)
    return on_clock(given, clock, []).at


def moment_of(text: str, clock: Moments, option: str) -> float:
    """One of the `asked_times`."""
    cells = pl.DataFrame({ROW: [1], option: [text.strip()]})
    if cells[option].str.contains(":.*" + ZONE).all() and clock.kind == "local":
        raise MargatError(f"{option} has a time zone, and {clock.place} has none. Give both a zone, or neither.")
    try:
        moment = asked_times(Parser(Table(option, cells.lazy(), frame=cells)), option, clock)[0]
    except MargatError:
        moment = np.nan
    if np.isnan(moment):
        example = f"a number, as the times are. {IF_DATES}" if clock.unit is None else "2024-01-31 or 2024-01-31T12:00."
        raise MargatError(f"{option} is {text!r}. Write it as {example}")
    return float(moment)


def duration(given: str, clock: Moments, option: str) -> float:
    """In the clock's unit, which is also that of a bare number."""
    span = span_of(given, TICKS.get(clock.unit or ""), option)
    if span.months:
        raise MargatError(f"{option} is {given!r}, and months differ in length. Give it in days.")
    return span.length
