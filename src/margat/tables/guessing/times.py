"""Finds the column that dates each table's rows. Where the data leaves that open, the user must settle it."""

from collections.abc import Sequence

import numpy as np

from margat.errors import MargatError
from margat.tables.guessing.dates import date_columns
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.dating import (
    TimeSource,
    check_all_dated,
    date_on_clock,
    date_snapshot,
    first_uses,
    in_dating_order,
    moments_of,
    named_times,
    time_source,
)
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.zoning import read_times, settle_calendar

_CONTRADICTED = 0.05  # of the rows. Fewer that are used before their date may be typing errors.


def _read_time(draft: Draft, name: str, time: str) -> tuple[TimeSource, Moments]:
    source = time_source(draft, name, time)
    parser, column = draft.parser(source.table), source.column
    chosen = draft.types[source.table].get(column)
    form = clock.time_format(parser, column, chosen)
    if not chosen and form.type == "date" and parser.table.plain_numbers(column) is not None:
        draft.notes.append(
            f"{parser.table.name}: column {column!r} has numbers that were read as dates. For another order pass "
            f"--type '{column}=date-ymd', date-dmy or date-mdy, and for a counter --type '{column}=number'."
        )
    moments = read_times(draft, source.table, column, form)
    if draft.roles[name].split_by is not None:
        check_all_dated(draft, name, source, moments)
    draft.update(name, time_format=form)
    return source, moments


def _date_by(draft: Draft, name: str, time: str) -> None:
    source, moments = _read_time(draft, name, time)
    date_on_clock(draft, name, source, moments)
    if draft.clock is not None and source.column not in draft.types[source.table]:
        clock.check_scale(draft.moments[name], draft.clock)


def _unsettled(draft: Draft, name: str, problem: str) -> MargatError:
    return MargatError(
        f"{draft.tables[name].name}: {problem} In a schema, name the table's `time`, or say `time = false` if its "
        "rows never change; or ignore the column."
    )


def _check_no_hidden_time(draft: Draft, name: str) -> None:
    """Of a table with links and no date, whose rows are likely events."""
    for column in draft.free_columns(name):
        values = draft.tables[name].values(column)
        is_settled = column in draft.types[name] or column in draft.roles[name].known_at
        if is_settled or values.dtype.is_nested() or values.n_unique() <= 2:
            continue
        periods = draft.parser(name).text(column).drop_nulls().head(clock.TYPE_SAMPLE).str.contains(clock.PERIOD)
        if clock.is_named_like_a_time(column) or periods.all():
            raise _unsettled(draft, name, f"column {column!r} looks like a time, but not like that of the examples.")


def _unexplained_dates(draft: Draft, name: str) -> list[str]:
    roles = draft.roles[name]
    explained = [*roles.known_ahead, *roles.known_at, *roles.known_at.values()]
    return [column for column in date_columns(draft, name) if not find(explained, column)]


def _guess_for_events(draft: Draft, name: str) -> str | None:
    """The time of a table with links, or of the one to predict."""
    dates = _unexplained_dates(draft, name)
    if len(dates) > 1:
        raise MargatError(
            f"{draft.tables[name].name}: has the dates {', '.join(dates)}, and rows from the future must be told "
            "apart. Name its `time` in a schema, or ignore the other dates."
        )
    if dates:
        return dates[0]
    namesake = None  # a column named like the time of the first table to be dated
    if draft.moments:
        first_dated = next(iter(draft.moments))
        namesake = find(draft.free_columns(name), draft.roles[first_dated].time or "")
    if not namesake:
        _check_no_hidden_time(draft, name)
    return namesake


def _check_against_uses(draft: Draft, name: str, column: str, moments: Moments, first_use: np.ndarray) -> None:
    used = np.isfinite(first_use) & ~np.isnan(moments.at)
    too_late = used & (moments.at > clock.day_after(first_use, moments))
    if too_late.sum() > _CONTRADICTED * used.sum():
        row = draft.tables[name].row(int(too_late.argmax()))
        problem = (
            f"column {column!r} looks like its time, but other rows link to {too_late.sum():,} of its rows before "
            f"that (first: row {row})."
        )
        raise _unsettled(draft, name, problem)


def _guess_for_entities(draft: Draft, name: str, first_use: np.ndarray, *, are_asked_about: bool) -> str | None:
    """The time of a table with no links. A date that precedes every use of its row, as a birthday does, is none."""
    open_dates = []
    for column in _unexplained_dates(draft, name) if draft.clock and draft.clock.unit else ():
        moments = moments_of(draft, name, column)
        # An entity is asked about once it exists, so a date among the other rows' says when that is.
        used_from = first_use.min(initial=np.inf) if are_asked_about else first_use
        if (moments.known >= used_from).any():
            _check_against_uses(draft, name, column, moments, first_use)
            if not np.isnan(moments.at).any():  # a column with empty cells can't date every row
                open_dates.append(column)
    if len(open_dates) > 1:
        raise _unsettled(draft, name, f"any of the columns {', '.join(open_dates)} may be its time.")
    return open_dates[0] if open_dates else None


def note_hidden_parents(draft: Draft) -> None:
    """A row of the example's own hour or day is not strictly earlier, which may surprise."""
    asked = draft.moments[draft.main].at
    for column, target in draft.roles[draft.main].links.items():
        if (
            target in draft.moments
            and (draft.moments[target][draft.links[draft.main][column]].known >= asked).mean() > 0.5
        ):
            draft.notes.append(
                f"Most rows of {draft.main} don't see the row of {target} that they link to, since it is not known "
                f"strictly before them. If it is, as a schedule or a forecast is, say `time = false` for {target}."
            )


def _note_guess(draft: Draft, name: str, column: str) -> None:
    if name != draft.main:
        draft.notes.append(f"{draft.tables[name].name}: its rows are dated by column {column!r}.")


def _date_by_guess(draft: Draft, name: str, column: str | None) -> None:
    if column is not None:
        _date_by(draft, name, column)
        _note_guess(draft, name, column)


def guess_times(draft: Draft, first: Sequence[str] = (), entities: str | None = None) -> None:
    """One of the `first` tables sets the clock. `entities` is a table whose rows are asked about once they exist."""
    for name, time in named_times(draft, first):
        _date_by(draft, name, time)
    names = in_dating_order(draft, first)
    unsaid = [name for name in names if name not in draft.moments and not draft.roles[name].undated]
    with_links = [name for name in unsaid if draft.roles[name].links or name == draft.main]
    for name in with_links:
        _date_by_guess(draft, name, _guess_for_events(draft, name))
    uses = first_uses(draft) if unsaid else {}
    for name in unsaid:
        if name not in with_links:
            _date_by_guess(draft, name, _guess_for_entities(draft, name, uses[name], are_asked_about=name == entities))
        elif name in draft.moments:
            _check_against_uses(draft, name, draft.roles[name].time or "", draft.moments[name], uses[name])
    settle_calendar(draft)


def guess_snapshot_times(draft: Draft) -> None:
    """They hide nothing. The examples' own still shows whether the split follows time, and serves `review --since`."""
    for name, time in named_times(draft):
        date_snapshot(draft, name, *_read_time(draft, name, time))
    # In a list of edges and its nodes, a date is a feature unless the user says otherwise.
    is_edge_list = any(roles.edge_list for roles in draft.roles.values())
    for name in () if is_edge_list else in_dating_order(draft, ()):
        roles = draft.roles[name]
        may_be_dated = name == draft.main or (roles.links and not roles.undated)
        if may_be_dated and name not in draft.moments and len(dates := _unexplained_dates(draft, name)) == 1:
            date_snapshot(draft, name, *_read_time(draft, name, dates[0]))
            _note_guess(draft, name, dates[0])
    settle_calendar(draft)
