"""Tells which columns hold dates, and which of those lie in their rows' future."""

from dataclasses import replace

import numpy as np
import polars as pl

from margat.tables.columns.dates import LONGEST_MONTH, holds_dates, holds_packed_dates, may_be_packed_dates
from margat.tables.columns.inference import infer_format
from margat.tables.columns.numbers import without_missing
from margat.tables.columns.parsing import Parser
from margat.tables.columns.stamps import in_one_unit, stamp_unit
from margat.tables.formats.lines import ROW
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.late_cells import hide_future_cells, unexplained_dates
from margat.tables.schemas.schema import TELLS_THE_FUTURE

_LIFETIME = 30 * 365  # days from the examples, beyond which a large number is no time stamp


def _holds_stamps(draft: Draft, column: str, numbers: np.ndarray) -> bool:
    """Whether these are Unix time stamps from about the examples' years."""
    numbers = in_one_unit(numbers)
    unit, examples = stamp_unit(numbers), draft.clock
    if examples is None:
        return clock.is_named_like_a_time(column)
    if unit is None or examples.unit is None or not len(examples.present):
        return False
    days = clock.in_units_of(Moments("", numbers, numbers, "unix", unit, True), "days").present
    return bool(np.abs(days - np.median(clock.in_units_of(examples, "days").present)).max() < _LIFETIME)


def _holds_packed_dates(column: str, text: pl.Series) -> bool:
    """Of a column that the user didn't name as a time. Many numbers of six digits are dates by chance."""
    is_evident = text.str.contains(r"^(19|20)\d{6}").all() or clock.is_named_like_a_time(column)
    return (is_evident or text.n_unique() > LONGEST_MONTH) and holds_packed_dates(text)


def _holds_dates(draft: Draft, name: str, column: str) -> bool:
    table, chosen = draft.tables[name], draft.types[name].get(column)
    values = table.values(column)
    if chosen is not None:
        return chosen.startswith("date")
    if values.dtype.is_temporal() or values.dtype.is_nested():
        return values.dtype in (pl.Date, pl.Datetime) and values.count() > 0
    if (numbers := table.plain_numbers(column)) is not None:  # most are ruled out here, which a wide table needs
        numbers = numbers[~np.isnan(numbers)]
        numbers = numbers[:: 1 + len(numbers) // clock.TYPE_SAMPLE]
        if not may_be_packed_dates(numbers) and stamp_unit(numbers) is None:
            return False
    filled = (without_missing(values) if values.dtype == pl.String else values).is_not_null().arg_true()
    sample = Parser(
        replace(table, frame=table.frame[filled.gather_every(1 + len(filled) // clock.TYPE_SAMPLE), [ROW, column]]),
        draft.options.decimal,
    )
    numbers = sample.table.plain_numbers(column) if len(filled) else None
    if numbers is None:
        return holds_dates(sample.text(column))
    if (numbers == np.floor(numbers)).any() and _holds_packed_dates(column, sample.text(column)):
        return True
    if stamp_unit(numbers) is None:
        return False
    kind = infer_format(sample, column).type
    return kind == "date" or (draft.stamps_are_dates and kind != "category" and _holds_stamps(draft, column, numbers))


def date_columns(draft: Draft, name: str) -> list[str]:
    """A table's free columns whose values are dates or, beside dated examples, time stamps."""
    for column in draft.free_columns(name):
        if (name, column) not in draft.holds_dates:
            draft.holds_dates[name, column] = _holds_dates(draft, name, column)
    return [column for column in draft.free_columns(name) if draft.holds_dates[name, column]]


def type_stamps_as_dates(draft: Draft) -> None:
    """As a number, a time stamp would say only how late a row is. As a date it has an age."""
    for name, roles in draft.roles.items():
        for column in date_columns(draft, name) if roles.is_given else ():
            if column != roles.time and draft.tables[name].plain_numbers(column) is not None:
                draft.types[name].setdefault(column, "date")


def _time_like_columns(draft: Draft, name: str) -> list[str]:
    if draft.moments[draft.main].unit is not None:
        return date_columns(draft, name)
    # Dates can't be compared with such times, and other numbers can.
    named = filter(clock.is_named_like_a_time, draft.free_columns(name))
    return [column for column in named if draft.tables[name].plain_numbers(column) is not None]


def _tells_the_future(moments: Moments, row_times: np.ndarray) -> bool:
    later, filled = moments.at > row_times, ~np.isnan(moments.at)
    if moments.unit is None:  # a number with such a name may be a length of time, which is only now and then the larger
        return 2 * later.sum() > filled.sum()
    # A date that only some rows have, and that is never an earlier day, marks what happened on the day itself.
    is_partly_filled = filled.any() and not filled.all()
    marks_the_day = is_partly_filled and (moments.known > row_times)[filled].all()
    return bool(later.any() or marks_the_day)


def leave_out_future_dates(draft: Draft, early: dict[str, np.ndarray]) -> None:
    """`early` flags the rows that training sees. A column that is kept still loses any such cell of a later row."""
    columns = {name: _time_like_columns(draft, name) for name, roles in draft.roles.items() if roles.is_given}
    for dates in unexplained_dates(draft, columns):
        rows = np.flatnonzero(early[dates.table])
        if not _tells_the_future(dates.moments[rows], dates.row_times[rows]):
            hide_future_cells(draft, dates)
            continue
        draft.reasons[dates.table, dates.column] = TELLS_THE_FUTURE
        draft.notes.append(
            f"{draft.tables[dates.table].name}: column {dates.column!r} lies after its row's time, so it tells the "
            "future and is left out. In a schema, list it under `known_ahead` if it is known with its row, or else "
            "under `known_at`."
        )
