"""Times in a query, as `tables.schemas.clock` has them. Dates are seconds here, so that ties are exact."""

from dataclasses import dataclass
from typing import NamedTuple

from margat.features.storage import StoredTime
from margat.inputs.query import terms
from margat.inputs.query.dialects import Dialect
from margat.inputs.query.terms import NotInSqlError, Term, call, cast, double, greatest, term, when
from margat.tables.columns import calendars
from margat.tables.columns.stamps import TICKS

HOUR, DAY = 3600, 86_400
ALWAYS = -1e15  # the time of what has none
_WHOLE_DAY = DAY - 1e-4  # so that a day has ended before the next begins


class Times(NamedTuple):
    at: Term  # when a row happened
    known: Term  # only what is later than this may see it
    may_lack: bool = False  # whether either may be `ALWAYS`
    in_order: bool = False  # whether rows become known in the order in which they happened

    @property
    def are_lacking(self) -> bool:
        return self.known == term(ALWAYS)

    @property
    def at_if_any(self) -> Term:
        return call("NULLIF", self.at, ALWAYS) if self.may_lack else self.at


NO_TIMES = Times(term(ALWAYS), term(ALWAYS), may_lack=True, in_order=True)


def latest(*times: Times) -> Times:
    dated = [each for each in times if not each.are_lacking]
    if len(dated) < 2:
        return dated[0] if dated else NO_TIMES
    at, known = greatest(*(each.at for each in dated)), greatest(*(each.known for each in dated))
    return Times(at, known, all(each.may_lack for each in dated))


def just_after(time: Term) -> Term:
    """By a few of a float's last bits."""
    return time + greatest(call("ABS", time), 1) * 3e-16


def is_midnight(seconds: Term) -> Term:
    return (call("FLOOR", seconds / DAY) * DAY).eq(seconds)


@dataclass(frozen=True)
class Clock:
    dialect: Dialect
    zone: str

    def _by_the_zone(self, utc: Term) -> Term:
        if self.zone == calendars.UTC:
            return utc
        if self.zone[0] in "+-":
            return utc + calendars.offset_at(0, self.zone)
        return self.dialect.from_utc(utc, self.zone)

    @property
    def _changes(self) -> bool:
        return self.zone != calendars.UTC and self.zone[0] not in "+-"

    def on_wall(self, utc: Term) -> Term:
        """It never goes back: the hour that repeats in autumn passes within the last second of the first."""
        wall = self._by_the_zone(utc)
        if not self._changes:
            return wall
        hour = call("FLOOR", wall / HOUR) * HOUR
        return when(self._by_the_zone(utc - HOUR).eq(wall), hour + (HOUR - 1) + (wall - hour + 1) / (HOUR + 1), wall)

    def after(self, time: Term, wait: float) -> Term:
        """When a wait is over both by the wall clock and in hours gone by."""
        if not self._changes:
            return time + wait
        return greatest(time + wait, self._by_the_zone(self.dialect.to_utc(time, self.zone) + wait))

    def written(self, cell: Term, stored: StoredTime) -> Term:
        """In UTC if it has a zone. A count stays as it is."""
        if stored.written == "count":
            return double(cell)
        if stored.written in TICKS:
            return double(cell) if stored.written == "s" else double(cell) / (TICKS[stored.written] / DAY)
        if stored.written == "packed":
            digits = cast(cast(cell, "bigint"), "text")
            year, month, day = (call("SUBSTR", digits, *place) for place in ((1, 4), (5, 2), (7, 2)))
            return self.dialect.seconds(terms.joined_text(year, "-", month, "-", day))
        return self.dialect.utc_seconds(cell) if stored.kind == "zoned" else self.dialect.seconds(cell)

    def wall(self, written: Term, stored: StoredTime) -> Term:
        return self.on_wall(written) if stored.kind in ("zoned", "unix") else written

    def _is_moved(self, stored: StoredTime) -> bool:
        return stored.kind in ("zoned", "unix") and self.zone != calendars.UTC

    def at_the_latest(self, wall: Term, written: Term, stored: StoredTime) -> Term:
        """Midnight in UTC may be how a date was stored. On the wall clock, that day can begin later."""
        return when(is_midnight(written), greatest(wall, written), wall) if self._is_moved(stored) else wall

    def end_of_day(self, wall: Term, written: Term, stored: StoredTime, *, in_utc_too: bool) -> Term:
        """Where midnight stands for a date with no time of day."""
        is_date = is_midnight(wall)
        if in_utc_too and self._is_moved(stored):
            is_date = terms.any_of(is_date, is_midnight(written))
        return when(is_date, self.at_the_latest(wall, written, stored) + _WHOLE_DAY, wall)


def readable(stored: StoredTime | None, table: str, column: str) -> StoredTime:
    if stored is None or stored.written == "other":
        raise NotInSqlError(
            f"the times of {table}.{column} as they were written in training", "Train on dates, or on Unix time stamps."
        )
    return stored
