"""Cells that are known later than their rows. No table keeps one: the index then needs a time for rows alone.

Those that `known_at` dates move to a table of their own, whose rows have that time and the same links. Any other date
that lies after its row's time is left out, since even its being empty tells the future.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.inference import infer_format
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.dating import first_uses, moments_of
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.schema import TableSchema
from margat.tables.schemas.spans import is_duration

_PARENT = "(its row)"  # the link from a late table to the one that its cells came from


def _when_known(draft: Draft, name: str, when: str, row_times: dict[str, np.ndarray]) -> Moments:
    examples = draft.moments[draft.main]
    if not is_duration(when):
        return moments_of(draft, name, draft.column(name, when, "`known_at`"))
    if np.isinf(row_times[name]).any():
        raise MargatError(f"`known_at` of {name} has the duration {when!r}, and its rows have no time. Name a column.")
    wait, own = clock.duration(when, examples, f"A time under `known_at` of {name}"), draft.row_times("at")[name]
    return replace(examples, at=own + wait, known=clock.after(row_times[name], wait, examples))


def label_times(draft: Draft, delay: float | None) -> np.ndarray | None:
    """When each label becomes known, if the schema says. It is infinite where that is never."""
    roles, row_times = draft.roles[draft.main], draft.row_times("known")
    labels = [*roles.label, *roles.label_sources, *draft.options.label, "label"]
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
    late = f"{name} ({when} later)" if is_duration(when) else f"{name} (at {when})"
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


def _as_further_date(draft: Draft, name: str, column: str) -> Moments:
    """As a feature is read: a stray word counts as empty, and a zone is no cause to refuse."""
    parser, examples = draft.parser(name), draft.moments[draft.main]
    if examples.unit is None:
        numbers = parser.numbers(column)
        return replace(examples, at=numbers, known=numbers)
    saved = draft.roles[name].columns.get(column)
    form = saved or infer_format(parser, column, "date" + draft.types[name].get(column, "").partition("date")[2])
    return clock.in_units_of(clock.further_dates(parser, column, form, draft.zone), examples.unit)


class FurtherDate(NamedTuple):
    """A column of dates that is not its table's time."""

    table: str
    column: str
    moments: Moments
    row_times: np.ndarray  # that no cell may lie after


def unexplained_dates(draft: Draft, columns: Mapping[str, list[str]]) -> Iterator[FurtherDate]:
    """Of these `columns`, by table, the ones of which the schema doesn't say when they are known."""
    at, known, first_use = draft.row_times("at"), draft.row_times("known"), None
    for name, roles in draft.roles.items():
        explained = [roles.time or "", *roles.known_ahead, *roles.known_at]
        for column in (column for column in columns.get(name, ()) if not find(explained, column)):
            times = at[name] if name == draft.main else known[name]
            if np.isinf(times).any():  # such a row is there for whichever example first reaches it
                first_use = first_use or first_uses(draft)
                if_never_used = at[draft.main].min() if roles.links else np.inf
                undated = np.where(np.isfinite(first_use[name]), first_use[name], if_never_used)
                times = np.where(np.isinf(times), undated, times)
            yield FurtherDate(name, column, _as_further_date(draft, name, column), times)


def hide_future_cells(draft: Draft, dates: FurtherDate) -> None:
    if dates.moments.unit is not None and (later := dates.moments.at > dates.row_times).any():
        _emptied(draft, dates.table, dates.column, later)
