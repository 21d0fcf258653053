"""Finds the column that dates each table's rows. Where the data leaves that open, the user must settle it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.dates import LONGEST_MONTH, holds_dates, holds_packed_dates
from margat.tables.columns.inference import infer_format
from margat.tables.columns.numbers import without_missing
from margat.tables.columns.parsing import Parser
from margat.tables.columns.stamps import in_one_unit, stamp_unit
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.zoning import read_times, settle_calendar

_SAMPLE = 1000  # filled cells, from which a column's type is told
_CONTRADICTED = 0.05  # of the rows. Fewer that are used before their date may be typing errors.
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
    is_plain = text.str.contains(r"^(19|20)\d{6}").all() or clock.is_named_like_a_time(column)
    return (is_plain or text.n_unique() > LONGEST_MONTH) and holds_packed_dates(text)


def _holds_dates(draft: Draft, name: str, column: str) -> bool:
    table, chosen = draft.tables[name], draft.types[name].get(column)
    values = table.values(column)
    if chosen is not None:
        return chosen.startswith("date")
    if values.dtype.is_temporal() or values.dtype.is_nested():
        return values.dtype in (pl.Date, pl.Datetime) and values.count() > 0
    filled = (without_missing(values) if values.dtype == pl.String else values).is_not_null().arg_true()
    sample = Parser(
        replace(table, frame=table.frame[filled.gather_every(1 + len(filled) // _SAMPLE), [ROW, column]]),
        draft.options.decimal,
    )
    numbers = sample.table.plain_numbers(column) if len(filled) else None
    if numbers is None:
        return holds_dates(sample.text(column))
    if _holds_packed_dates(column, sample.text(column)):
        return True
    if stamp_unit(numbers) is None:
        return False
    kind = infer_format(sample, column).type
    return kind == "date" or (draft.timed and kind != "category" and _holds_stamps(draft, column, numbers))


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


def moments_of(draft: Draft, name: str, column: str) -> Moments:
    """A column's times, on the examples' clock."""
    parser, chosen = draft.parser(name), draft.types[name].get(column)
    if draft.known is not None and not chosen:  # read it as training did
        for table, roles in draft.known.tables.items():
            given_table = roles.late_of or table
            if given_table == name and column in roles.features and roles.columns[column].type == "date":
                chosen = roles.columns[column].spelled
    moments = read_times(draft, name, column, clock.time_format(parser, column, chosen))
    return moments if draft.clock is None else clock.on_clock(moments, draft.clock, [], checks_scale=False)


def time_source(draft: Draft, name: str, time: str) -> tuple[str | None, str, str]:
    """The link to follow, if any, and the table and column that hold the time."""
    link, _, column = time.partition(".")
    link_column = find(list(draft.roles[name].links), link)
    if find(draft.tables[name].columns, time) or not column or link_column is None:
        return None, name, draft.column(name, time, "time")
    target = draft.roles[name].links[link_column]
    if draft.roles[target].values:
        raise MargatError(
            f"The time of {name} is {time!r}, but {link!r} links to {target!r}, and there is no such table."
        )
    return link_column, target, draft.column(target, column, "time")


def _date_by(draft: Draft, name: str, time: str) -> None:
    roles, (link, source, column) = draft.roles[name], time_source(draft, name, time)
    parser, chosen = draft.parser(source), draft.types[source].get(column)
    form = roles.time_format
    if form is None or chosen or (form.type == "number" and parser.table.plain_numbers(column) is None):
        form = clock.time_format(parser, column, chosen)
        if not chosen and form.type == "date" and parser.table.plain_numbers(column) is not None:
            draft.notes.append(
                f"{parser.table.name}: column {column!r} has numbers that were read as dates. For another order pass "
                f"--type '{column}=date-ymd', date-dmy or date-mdy, and for a counter --type '{column}=number'."
            )
    moments = read_times(draft, source, column, form, whole_days=roles.whole_days)
    is_needed = draft.timed or (roles.split_by is not None and draft.known is None)
    if is_needed and (empty := np.isnan(moments.at)).any():
        raise parser.refuse(column, empty, "is not a time", "Give every row its time, or remove the row.")
    if link is not None:
        if is_needed and (empty := draft.links[name][link] < 0).any():
            raise draft.parser(name).refuse(link, empty, "links to no row, so it has no time", "Fill it in.")
        moments = moments[draft.links[name][link]]
    if draft.timed and draft.clock is not None:
        checks_scale = draft.known is None and chosen is None
        moments = clock.on_clock(moments, draft.clock, draft.notes, checks_scale=checks_scale)
    elif draft.timed and draft.known is not None:
        moments = clock.as_trained(moments, roles.time_format, draft.known.epoch_unit)
    draft.moments[name], draft.clock = moments, draft.clock or moments
    time = column if link is None else f"{link}.{column}"
    draft.update(
        name,
        time=time,
        time_format=roles.time_format if draft.known and not chosen else form,
        whole_days=moments.whole_days,
    )


def first_uses(draft: Draft, field: str = "at") -> dict[str, np.ndarray]:
    """For each row, the time of the first dated row that leads to it by links. It is infinite if none does."""
    own = draft.row_times(field)
    first = {name: np.full(table.frame.height, np.inf) for name, table in draft.tables.items()}
    for _ in draft.links:  # as often as a chain of links can be long
        for name, links in draft.links.items():
            times = np.where(np.isfinite(own[name]), own[name], first[name])
            for column, rows in links.items():
                np.minimum.at(first[draft.roles[name].links[column]], rows[rows >= 0], times[rows >= 0])
    return first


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
        periods = (
            draft.parser(name).text(column).drop_nulls().head(_SAMPLE).str.contains(r"^(19|20)\d\d(-W?\d\d|-?Q\d)$")
        )
        if clock.is_named_like_a_time(column) or periods.all():
            raise _unsettled(draft, name, f"column {column!r} looks like a time, but not like that of the examples.")


def _guess_for_events(draft: Draft, name: str) -> str | None:
    """The time of a table with links, or of the one to predict."""
    roles = draft.roles[name]
    explained = {*roles.known_ahead, *roles.known_at, *roles.known_at.values()}
    dates = [column for column in date_columns(draft, name) if not find(list(explained), column)]
    if not draft.timed:
        return dates[0] if len(dates) == 1 else None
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
    roles, open_dates = draft.roles[name], []
    explained = [*roles.known_ahead, *roles.known_at, *roles.known_at.values()]
    for column in date_columns(draft, name) if draft.clock and draft.clock.unit else ():
        if find(explained, column):
            continue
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


def _date_by_guess(draft: Draft, name: str, column: str | None) -> None:
    if column is None:
        return
    _date_by(draft, name, column)
    if name != draft.main:
        draft.notes.append(f"{draft.tables[name].name}: its rows are dated by column {column!r}.")


def _date_by_guesses(draft: Draft, names: list[str], entities: str | None) -> None:
    # A snapshot's own date hides nothing. It still shows whether the split follows time, and serves `review --since`.
    undated = {name for name in names if draft.roles[name].undated and (draft.timed or name != draft.main)}
    unsaid = [name for name in names if name not in draft.moments and name not in undated]
    with_links = [name for name in unsaid if draft.roles[name].links or name == draft.main]
    for name in with_links:
        _date_by_guess(draft, name, _guess_for_events(draft, name))
    if not draft.timed:
        return
    uses = first_uses(draft)
    for name in unsaid:
        if name not in with_links:
            _date_by_guess(draft, name, _guess_for_entities(draft, name, uses[name], are_asked_about=name == entities))
        elif name in draft.moments:
            _check_against_uses(draft, name, draft.roles[name].time or "", draft.moments[name], uses[name])


def date_tables(draft: Draft, first: Sequence[str] = (), entities: str | None = None) -> None:
    """For a question, one of the `first` tables sets the clock, and `entities` is the table that it asks about."""
    names = [name for name in dict.fromkeys([*first, *draft.roles]) if draft.roles[name].is_given]
    for name in names:
        if time := draft.roles[name].time or draft.roles[name].split_by:
            _date_by(draft, name, time)
    if draft.known is None:
        _date_by_guesses(draft, names, entities)
    settle_calendar(draft)
