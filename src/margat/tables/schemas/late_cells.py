"""Cells that are known later than their rows. No table keeps one: the index then needs a time for rows alone.

Those that `known_at` dates move to a table of their own, whose rows have that time and the same links. Any other date
that lies after its row's time is left out, since even its being empty tells the future.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.inference import infer_format
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.dating import date_columns, first_uses, moments_of
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.schema import TELLS_THE_FUTURE, TableSchema

_PARENT = "(its row)"  # the link from a late table to the one that its cells came from


def name_columns(draft: Draft) -> None:
    """Check those under `known_at` and `known_ahead`. New rows may lack the cells that are not known yet."""
    for name, roles in draft.roles.items():
        if roles.known_at and not draft.timed:
            raise MargatError(f"{name} has `known_at`, which needs a `time` on the table to predict. Give it one.")
        table = draft.tables[name]
        if draft.known is not None:
            wanted = [*roles.known_at, *(when for when in roles.known_at.values() if not clock.is_duration(when))]
            absent = [column for column in wanted if not find(table.columns, column) and column not in roles.label]
            empty = pl.repeat(None, table.frame.height, dtype=pl.String, eager=True)
            draft.tables[name] = table.with_columns(dict.fromkeys(absent, empty)) if absent else table
            continue
        known_at = {}
        for column, when in roles.known_at.items():
            when = when if clock.is_duration(when) else draft.column(name, when, "`known_at`")
            known_at[find(roles.label, column) or draft.column(name, column, "`known_at`")] = when
        ahead = [draft.column(name, column, "`known_ahead`") for column in roles.known_ahead]
        draft.roles[name] = roles.model_copy(update={"known_at": known_at, "known_ahead": ahead})


def _when_known(draft: Draft, name: str, when: str, row_times: dict[str, np.ndarray]) -> Moments:
    examples = draft.moments[draft.main]
    if not clock.is_duration(when):
        return moments_of(draft, name, draft.column(name, when, "`known_at`"))
    if np.isinf(row_times[name]).any():
        raise MargatError(f"`known_at` of {name} has the duration {when!r}, and its rows have no time. Name a column.")
    wait, own = clock.duration(when, examples, f"A time under `known_at` of {name}"), draft.row_times("at")[name]
    return replace(examples, at=own + wait, known=clock.after(row_times[name], wait, examples))


def label_times(draft: Draft, delay: float | None) -> np.ndarray | None:
    """When each label becomes known, if the schema says. It is infinite where that is never."""
    roles, row_times = draft.roles[draft.main], draft.row_times("known")
    labels = [*roles.label, *draft.options.label, "label"]
    times = [
        _when_known(draft, draft.main, when, row_times).known
        for column, when in roles.known_at.items()
        if find(labels, column)
    ]
    if delay is not None:
        times.append(clock.after(row_times[draft.main], delay, draft.moments[draft.main]))
    if not times:
        return None
    latest = np.max([row_times[draft.main], *times], axis=0)
    return np.nan_to_num(latest, nan=np.inf, posinf=np.inf)


def _emptied(draft: Draft, name: str, column: str, rows: np.ndarray) -> None:
    table = draft.tables[name]
    cells = pl.select(pl.when(pl.Series(~rows)).then(table.values(column))).to_series()
    draft.tables[name] = table.with_columns({column: cells})
    if column in draft.links.get(name, {}):
        draft.links[name][column] = np.where(rows, -1, draft.links[name][column])


def _add_late_table(draft: Draft, name: str, when: str, columns: list[str], moments: Moments, rows: np.ndarray) -> None:
    roles, table = draft.roles[name], draft.tables[name]
    links = {column: to for column, to in roles.links.items() if column in columns or column not in roles.known_at}
    matched = {column: draft.links[name][column][rows] for column in links}
    if any(name in other.links.values() for other in draft.roles.values() if not other.late_of):
        links[_PARENT], matched[_PARENT] = name, rows
    if not links:  # no example could reach it
        return
    late = f"{name} ({when} later)" if clock.is_duration(when) else f"{name} (at {when})"
    time_format = draft.roles[draft.main].time_format
    draft.roles[late] = TableSchema(links=links, time=when, time_format=time_format, late_of=name)
    draft.tables[late] = replace(table, frame=table.frame[rows][[ROW, *columns]])
    draft.links[late], draft.moments[late] = matched, moments[rows]
    draft.types[late] = {column: kind for column, kind in draft.types[name].items() if column in columns}


def move_late_cells(draft: Draft) -> None:
    at, known = draft.row_times("at"), draft.row_times("known")
    for name, roles in list(draft.roles.items()):
        cells = {
            draft.column(name, column, "`known_at`"): when
            for column, when in roles.known_at.items()
            if not find([*roles.label, *draft.options.label, "label"], column) or name != draft.main
        }
        if taken := [column for column in cells if column in (roles.id, roles.time, roles.split, roles.edge_type)]:
            raise MargatError(
                f"`known_at` of {name} names {taken[0]!r}, which must be known with its row. Remove it there."
            )
        hidden: dict[str, np.ndarray] = {}
        for when in dict.fromkeys(cells.values()):
            columns = [column for column in cells if cells[column] == when]
            moments = _when_known(draft, name, when, known)
            # An example is asked before its own moment is known. Any other row is seen only after it.
            in_time = moments.known < at[name] if name == draft.main else moments.known <= known[name]
            filled = np.any([draft.tables[name].values(column).is_not_null().to_numpy() for column in columns], 0)
            # A late row has its parent's links, so it can't be seen before the parent is.
            moments = replace(moments, known=np.maximum(moments.known, known[name]))
            _add_late_table(
                draft, name, when, columns, moments, np.flatnonzero(~in_time & filled & ~np.isnan(moments.at))
            )
            hidden |= dict.fromkeys(columns, ~in_time)
        for column, rows in hidden.items():
            _emptied(draft, name, column, rows)


def _further_dates(draft: Draft, name: str) -> list[str]:
    roles = draft.roles[name]
    if draft.known is not None:
        columns = [
            find(draft.tables[name].columns, column) for column, form in roles.features.items() if form.type == "date"
        ]
    else:
        columns = [*date_columns(draft, name)]
    if draft.moments[draft.main].unit is None:  # dates can't be compared with such times, and other numbers can
        named = filter(clock.is_named_like_a_time, draft.free_columns(name) if draft.known is None else ())
        columns = [column for column in named if draft.tables[name].plain_numbers(column) is not None]
    explained = [roles.time or "", *roles.known_ahead, *roles.known_at]
    return [column for column in columns if column and not find(explained, column)]


def _as_further_date(draft: Draft, name: str, column: str) -> Moments:
    """As a feature is read: a stray word counts as empty, and a zone is no cause to refuse."""
    parser, examples = draft.parser(name), draft.moments[draft.main]
    if examples.unit is None:
        numbers = parser.numbers(column)
        return replace(examples, at=numbers, known=numbers)
    saved = draft.roles[name].columns.get(column)
    form = saved or infer_format(parser, column, "date" + draft.types[name].get(column, "").partition("date")[2])
    return clock.in_units_of(clock.further_dates(parser, column, form, draft.zone), examples.unit)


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
    at, known, first_use = draft.row_times("at"), draft.row_times("known"), None
    for name, roles in draft.roles.items():
        for column in _further_dates(draft, name) if roles.is_given else ():
            times = at[name] if name == draft.main else known[name]
            if np.isinf(times).any():  # such a row is there for whichever example first reaches it
                first_use = first_use or first_uses(draft)
                if_never_used = at[draft.main].min() if roles.links else np.inf
                undated = np.where(np.isfinite(first_use[name]), first_use[name], if_never_used)
                times = np.where(np.isinf(times), undated, times)
            moments = _as_further_date(draft, name, column)
            if draft.known is None and _tells_the_future(moments[np.flatnonzero(early[name])], times[early[name]]):
                draft.reasons[name, column] = TELLS_THE_FUTURE
                draft.notes.append(
                    f"{draft.tables[name].name}: column {column!r} lies after its row's time, so it tells the future "
                    "and is left out. In a schema, list it under `known_ahead` if it is known with its row, or else "
                    "under `known_at`."
                )
            elif moments.unit is not None and (later := moments.at > times).any():
                _emptied(draft, name, column, later)
