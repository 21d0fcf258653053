"""Time zones. A run keeps every time as the wall clock of one zone shows it, so that days begin at whole numbers.

Times are days since 1970 here, and an offset is the seconds by which a clock is ahead of UTC.
"""

from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from statistics import mode
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

UTC = "UTC"
_DAY, _MICRO = 86_400, 1e6  # seconds in a day, and microseconds in a second
_WEEKS = range(0, 130 * 365 * _DAY, 7 * _DAY)  # in which changes of the clocks are looked for: 1970 to 2099
_SAMPLE = 200  # rows at even steps, and as many beside a change of offset, against which every zone is tried


class Calendar(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    zone: str = UTC  # a name such as Europe/Berlin, or an offset such as +05:30
    # If it was told from offsets alone: the first and last day that showed them. Beyond these it is a guess.
    seen: tuple[int, int] | None = None


def _rules(zone: str) -> tzinfo:
    if zone[0] not in "+-":
        return ZoneInfo(zone)
    return timezone(datetime.strptime(zone, "%z").utcoffset() or timedelta(0))


def _offset(rules: tzinfo, second: float) -> float:
    return (datetime.fromtimestamp(second, rules).utcoffset() or timedelta(0)).total_seconds()


def _offsets(zone: str, days: np.ndarray) -> np.ndarray:
    rules, seconds = _rules(zone), np.clip(np.round(days * _DAY, 3), _WEEKS[0], _WEEKS[-1])
    return np.array([_offset(rules, second) for second in seconds.tolist()])


def offset_text(seconds: float) -> str:
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


@cache
def _changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments between which a zone's offset is even or changes evenly, and its offsets at them, in microseconds."""
    rules = _rules(zone)
    points = [(0.0, _offset(rules, 0))]
    for (start, before), (end, after) in pairwise((week, _offset(rules, week)) for week in _WEEKS):
        if before == after:
            continue
        while end - start > 1:
            middle = (start + end) // 2
            start, end = (middle, end) if _offset(rules, middle) == before else (start, middle)
        if after > before:
            points += [(end - 1 / _MICRO, before), (end, after)]
        else:
            points += [(end - 1, before), (end + before - after, after)]
    moments, offsets = np.round(np.array(points) * _MICRO).T
    return moments, offsets


def _moved(days: np.ndarray, moments: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    ticks = np.round(days * (_DAY * _MICRO))
    moved = pl.Series(np.round(ticks + np.interp(ticks, moments, offsets)))
    return (moved / (_DAY * _MICRO)).to_numpy()  # as cells are divided, since NumPy's last bit may differ


def on_wall_clock(utc: np.ndarray, zone: str) -> np.ndarray:
    """This clock never goes back: the hour that repeats in autumn passes within the last second of the first.

    So times keep their order, and nothing of an example's future seems to lie before it.
    """
    return utc if zone == UTC else _moved(utc, *_changes(zone))


def in_utc(wall: np.ndarray, zone: str) -> np.ndarray:
    """The inverse of `on_wall_clock`."""
    if zone == UTC:
        return wall
    moments, offsets = _changes(zone)
    return _moved(wall, moments + offsets, -offsets)


def offset_at(utc: float, zone: str) -> float:
    return float(_offsets(zone, np.array([utc]))[0])


def _fits(zone: str, utc: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return _offsets(zone, utc) == offsets


def _even_steps(rows: np.ndarray) -> np.ndarray:
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE)).astype(int))]


def _most_usual(zones: list[str], last_day: float) -> str:
    """Of zones that agree so far, one whose next two years are those of most others."""
    seasons = last_day + np.arange(0, 730, 30)
    futures = [tuple(_offsets(zone, seasons)) for zone in zones]
    return zones[futures.index(mode(futures))]


def _best_fit(preferred: list[str], others: list[str], utc: np.ndarray, offsets: np.ndarray) -> str:
    """The zone that gives the most rows their offsets."""
    by_time = np.argsort(utc, kind="stable")
    changes = _even_steps(np.flatnonzero(np.diff(offsets[by_time])))
    rows = np.r_[_even_steps(by_time), by_time[changes], by_time[changes + 1]]
    fits = {zone: _fits(zone, utc[rows], offsets[rows]).sum() for zone in (*preferred, *others)}
    most = max(fits.values())
    best = [zone for zone, count in fits.items() if count == most]
    return best[0] if best[0] in preferred else _most_usual(best, utc.max())


def _named_zones() -> list[str]:
    return sorted(zone for zone in available_timezones() if "/" in zone)


def _span(utc: np.ndarray) -> tuple[int, int]:
    first, last = np.clip([utc.min(), utc.max()], 0, _WEEKS[-1] / _DAY)  # some tables write "never" as the year 9999
    return int(np.floor(first)), int(np.ceil(last))


def share_in(zone: str, utc: np.ndarray, offsets: np.ndarray) -> float:
    """Of these times, the share that is written with the zone's offset."""
    moments, own = _changes(zone)
    points = np.searchsorted(moments, np.round(utc * (_DAY * _MICRO)), side="right")
    before, after = (own.take(each, mode="clip") / _MICRO for each in (points - 1, points))
    return float(((before == offsets) | (after == offsets)).mean())


def calendar_of(utc: np.ndarray, offsets: np.ndarray) -> Calendar:
    """The zone in which most of these times are written. Where no zone has most of them, it is UTC."""
    distinct = np.unique(offsets)
    fixed = [offset_text(offset) if offset else UTC for offset in distinct]
    zone = fixed[0] if len(distinct) == 1 else _best_fit(fixed, _named_zones(), utc, offsets)
    return Calendar(zone=zone, seen=_span(utc)) if share_in(zone, utc, offsets) > 0.5 else Calendar()


def continued(saved: Calendar, utc: np.ndarray, offsets: np.ndarray) -> Calendar:
    """A run that saw only a winter learns of summer time from new rows. The days that it saw stay as they were."""
    if saved.seen is None or not offsets.any() or share_in(saved.zone, utc, offsets) == 1:
        return saved
    days = np.r_[np.arange(*saved.seen), saved.seen[1]].astype(float)
    alike, own = _named_zones(), _offsets(saved.zone, days)
    for step in (100, 1):  # the first pass is quick, and leaves few
        alike = [zone for zone in alike if _fits(zone, days[::step], own[::step]).all()]
    return Calendar(zone=_best_fit([saved.zone], alike, utc, offsets), seen=saved.seen)
