"""Reads times, and puts those of every table on the examples' clock. Times of two kinds never meet in silence."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.table import Table

_DAYS = {"s": 1 / 86_400, "min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}
_UNITS = {"second": "s", "sec": "s", "minute": "min", "min": "min", "hour": "h", "hr": "h", "day": "d", "week": "w"}
TICKS = {"days": 1, "s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}  # in a day
_STAMP_DAYS = (1_157, 115_740)  # the years 1973 to 2286, within which a Unix time stamp shows its unit
_WHOLE_DAY = 1 - 1e-9  # so that a day has ended before the next begins
_FARTHEST_ZONE = 14 / 24  # from UTC, in days
_OTHER_SCALE = 200  # a ratio of two clocks' largest times that only a change of unit explains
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

    def __getitem__(self, rows: np.ndarray) -> "Moments":
        """A row of -1 has no time."""
        return replace(self, at=np.r_[self.at, np.nan][rows], known=np.r_[self.known, np.nan][rows])

    @property
    def present(self) -> np.ndarray:
        return self.at[~np.isnan(self.at)]


def is_named_like_a_time(column: str) -> bool:
    return _TIME_NAME.search(column) is not None


def later_by(times: np.ndarray, wait: float) -> np.ndarray:
    """Rounded up, so that a sum which equals another time exactly never comes out earlier."""
    total = times + wait
    return total + 4 * np.nan_to_num(np.abs(np.spacing(total)))


def time_format(parser: Parser, name: str, chosen: str | None) -> ColumnFormat:
    """A date, or a number that counts up."""
    if chosen is None or not chosen.startswith(("date", "number")):
        is_typed = parser.table.values(name).dtype.is_temporal()
        sample = pl.Series(dtype=pl.String) if is_typed else parser.text(name).drop_nulls().head(1000)
        counts = 2 * sample.cast(float, strict=False).count() > len(sample)
        chosen = "number" if counts and not holds_packed_dates(sample) else "date"
    return infer_format(Parser(parser.table, parser.decimal), name, chosen)


def holds_packed_dates(text: pl.Series) -> bool:
    """Such as 20240131."""
    return len(text) > 0 and bool(text.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$").all())


def stamp_unit(numbers: np.ndarray) -> str | None:
    """The unit in which these numbers are Unix time stamps, if any."""
    present = numbers[~np.isnan(numbers)]
    if not len(present):
        return None
    middle = np.median(present)
    first_day, last_day = _STAMP_DAYS
    for unit, ticks in TICKS.items():
        if unit != "days" and first_day <= middle / ticks < last_day:
            return unit
    return None


def _spelling(parser: Parser, name: str) -> tuple[Kind, np.ndarray, np.ndarray]:
    """Of dates: their kind, the cells that have no time of day, and those that show midnight."""
    values = parser.table.values(name)
    if values.dtype == pl.Date:
        return "day", np.ones(len(values), bool), np.zeros(len(values), bool)
    if isinstance(values.dtype, pl.Datetime):
        midnight = (values.dt.time().to_physical() == 0).fill_null(False).to_numpy()
        return "zoned" if values.dtype.time_zone else "local", np.zeros(len(values), bool), midnight
    text = parser.text(name)

    def matches(pattern: str) -> np.ndarray:
        return text.str.contains(pattern).fill_null(False).to_numpy()

    has_clock = matches(r"\d:\d\d")
    has_zone = matches(r":\d\d[\d.]* ?(Z|UTC|[+-]\d\d(:?\d\d)?)$")
    is_stamp = matches(r"^\d{9,}")
    midnight = matches(r"[ T](0?0:00(:00(\.0+)?)?($|[^:.\d])|12:00(:00)? AM)")
    if has_zone.any() and (bare := has_clock & ~has_zone).any():
        raise parser.refuse(name, bare, "has no time zone, and other rows have one", "Give all a zone, or none.")
    date_only = ~has_clock & ~is_stamp
    if has_zone.any():
        return "zoned", date_only, midnight
    if has_clock.any():
        return "local", date_only, midnight
    if is_stamp.any():
        return "unix", date_only, midnight
    return "day", date_only, midnight


def _stands_for_a_date(midnight: np.ndarray, other_days: np.ndarray) -> bool:
    """Whether midnight is the only time of day, or far commoner than any other, as it is not in hourly data."""
    if not len(other_days) or not midnight.any():
        return bool(midnight.any())
    commonest = np.bincount(np.round(other_days % 1 * 86_400).astype(np.int64)).max()
    return bool(midnight.sum() > 2 * commonest + 5)


def read_moments(parser: Parser, name: str, form: ColumnFormat, *, whole_days: bool = False) -> Moments:
    """`whole_days` says that midnight stood for a date in training."""
    quiet = Parser(parser.table, parser.decimal)  # a stray word is an error here, and no note
    at = quiet.numbers(name, form.decimal) if form.type == "number" else quiet.days(name, form.date_order)
    present, place = ~np.isnan(at), f"{parser.table.name}: column {name!r}"
    if not present.all() and (bad := ~present & parser.text(name).is_not_null().to_numpy()).any():
        raise parser.refuse(name, bad, "is not a time", "Correct it, or remove the row.")
    if form.type == "number" and (unit := stamp_unit(at)) is None:
        return Moments(place, at, at, "count", None, True)
    if form.type == "number":
        kind, date_only, midnight = "unix", np.zeros(len(at), bool), np.zeros(len(at), bool)
    else:
        unit, (kind, date_only, midnight) = "days", _spelling(parser, name)
    assert unit is not None
    if kind == "unix":
        midnight = at % TICKS[unit] == 0
    whole_days = whole_days or _stands_for_a_date(midnight, at[present & ~date_only & ~midnight] / TICKS[unit])
    date_only = date_only | (midnight & whole_days)
    if kind == "local" and date_only[present].all():
        kind = "day"
    known = at + date_only * _WHOLE_DAY * TICKS[unit]
    return Moments(place, at, known, kind, unit, form.type == "number", whole_days)  # type: ignore[arg-type]


def rough_dates(days: np.ndarray) -> Moments:
    """With every midnight taken for a date that has no time of day."""
    return Moments("", days, days + (days % 1 == 0) * _WHOLE_DAY, "local", "days", False)


def _check_scale(moments: Moments, clock: Moments) -> None:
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


def on_clock(moments: Moments, clock: Moments, notes: list[str], *, checks_scale: bool) -> Moments:
    """The same moments in the unit of `clock`, which is the examples' times. Kinds that can't meet are refused."""
    if not len(moments.present) or not len(clock.present):
        return moments
    if moments.unit is None or clock.unit is None:
        if moments.is_number != clock.is_number:
            dates, numbers = (clock, moments) if moments.is_number else (moments, clock)
            raise MargatError(
                f"{dates.place} holds dates, and {numbers.place} holds numbers that are no Unix time stamps. Make "
                "them alike."
            )
        if checks_scale:
            _check_scale(moments, clock)
        return moments
    if {moments.kind, clock.kind} == {"local", "zoned"}:
        zoned, local = (moments, clock) if moments.kind == "zoned" else (clock, moments)
        raise MargatError(f"{zoned.place} has a time zone, and {local.place} has none. Give both a zone, or neither.")
    if moments.unit != clock.unit and moments.is_number:
        notes.append(f"{moments.place} was read as Unix time stamps, in {moments.unit}.")
    moments = in_units_of(moments, clock.unit)
    if (moments.kind in ("day", "local")) == (clock.kind in ("day", "local")):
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


def moment_of(text: str, clock: Moments, option: str) -> float:
    """One time that the user gave, on the clock. A date alone is the start of that day."""
    if clock.is_number and re.fullmatch(r"-?\d+(\.\d*)?(e[+-]?\d+)?", text.strip()):
        return float(text)
    cells = pl.DataFrame({ROW: [1], option: [text.strip()]})
    parser = Parser(Table(option, cells.lazy(), frame=cells))
    try:
        given = read_moments(parser, option, ColumnFormat(type="date"))
    except MargatError:
        given = None
    if given is None or clock.unit is None or not len(given.present):
        example = "a number, as the times are" if clock.unit is None else "2024-01-31 or 2024-01-31T12:00"
        raise MargatError(f"{option} is {text!r}. Write it as {example}.")
    return float(on_clock(replace(given, place=option), clock, [], checks_scale=False).at[0])


def is_duration(given: str) -> bool:
    return re.fullmatch(r"\d+\.?\d*\s*[a-z]*", given.strip().lower()) is not None


def duration(given: str, clock: Moments, option: str) -> float:
    """In the clock's unit, which is also that of a bare number."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([a-z]*)", given.strip().lower())
    unit = match and _UNITS.get(match[2].removesuffix("s"), match[2])
    if match is None or (unit and unit not in _DAYS):
        raise MargatError(f"{option} is {given!r}. Write it as 30d, 2w, 12h, 5min or 0.")
    if not unit or not float(match[1]):
        return float(match[1])
    if clock.unit is None:
        raise MargatError(f"{option} is {given!r}, but the times are plain numbers. Give a number in their unit.")
    return float(match[1]) * _DAYS[unit] * TICKS[clock.unit]
