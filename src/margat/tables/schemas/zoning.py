"""Finds the calendar that a run's days follow: that of the first column of times to show a zone."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from margat.tables.columns import calendars
from margat.tables.columns.calendars import Calendar
from margat.tables.columns.dates import ZONE, holds_dates
from margat.tables.columns.parsing import Parser
from margat.tables.columns.stamps import stamp_unit
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.plain_values import may_match
from margat.tables.schemas import clock
from margat.tables.schemas.draft import Draft
from margat.tables.table import Table

_SAMPLE = 1000  # filled cells, in which a zone is looked for
_TIME_OF_DAY = re.compile(r"\d:\d\d")


def _zoned_times(parser: Parser, column: str, form: ColumnFormat) -> tuple[np.ndarray, np.ndarray]:
    """Of the cells that have a zone: their days in UTC, and their offsets. Stamps are all in UTC, so one will do."""
    if form.type == "number":
        are_stamps = stamp_unit(parser.numbers(column, form.decimal)) is not None
        return np.zeros(int(are_stamps)), np.zeros(int(are_stamps))
    utc, offsets = parser.days(column, form.date_order), parser.dates(column).offsets
    rows = ~np.isnan(utc + offsets)
    return utc[rows], offsets[rows]


def _own_calendar(draft: Draft, parser: Parser, column: str, utc: np.ndarray, offsets: np.ndarray) -> Calendar:
    if named := getattr(parser.table.values(column).dtype, "time_zone", None):
        return Calendar(zone=named)
    if parser.table.plain_numbers(column) is not None:
        return Calendar()
    calendar = calendars.calendar_of(utc, offsets)
    if calendars.share_in(calendar.zone, utc, offsets) < 1:
        followed = "UTC" if calendar.zone == calendars.UTC else "the zone of most of its rows"
        draft.notes.append(
            f"{parser.table.name}: column {column!r} has times from several zones. Each keeps its moment, and days, "
            f"windows and --as-of follow {followed}."
        )
    return calendar


def _take_calendar(draft: Draft, parser: Parser, column: str, form: ColumnFormat) -> None:
    if draft.calendar is not None:
        return
    utc, offsets = _zoned_times(parser, column, form)
    if len(utc) and draft.earlier_calendar is not None:
        draft.calendar = calendars.continued(draft.earlier_calendar, utc, offsets)
    elif len(utc):
        draft.calendar = _own_calendar(draft, parser, column, utc, offsets)


def read_times(draft: Draft, table: str, column: str, form: ColumnFormat, *, whole_days: bool = False) -> clock.Moments:
    """A column that says when rows or cells came to be, on the wall clock of the run's calendar."""
    parser = draft.parser(table)
    _take_calendar(draft, parser, column, form)
    return clock.read_moments(parser, column, form, whole_days=whole_days, zone=draft.zone)


def _shows_a_zone(table: Table, column: str) -> bool:
    values = table.values(column)
    if values.dtype != pl.String:
        return getattr(values.dtype, "time_zone", None) is not None
    if not may_match(values, _TIME_OF_DAY) or table.plain_numbers(column) is not None:
        return False
    sample = values.drop_nulls().head(_SAMPLE)
    return sample.str.contains(r"\d:\d\d.*" + ZONE).any() and holds_dates(sample)


def settle_calendar(draft: Draft) -> None:
    """Once the rows are dated. If none of their times showed a zone, any other column of dates may."""
    for name, table in draft.tables.items():
        for column in draft.free_columns(name) if draft.calendar is None else ():
            chosen = draft.types[name].get(column, "date")
            if chosen.startswith("date") and _shows_a_zone(table, column):
                form = draft.roles[name].columns.get(column) or clock.time_format(draft.parser(name), column, chosen)
                if form.type == "date":
                    _take_calendar(draft, draft.parser(name), column, form)
    draft.calendar = draft.calendar or draft.earlier_calendar
    draft.moments = {name: replace(moments, zone=draft.zone) for name, moments in draft.moments.items()}
    draft.clock = draft.clock and replace(draft.clock, zone=draft.zone)
