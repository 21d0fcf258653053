"""Gives the rows of a table the times of one column, on the clock of the first table to be dated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from margat.errors import MargatError
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.zoning import read_times


class TimeSource(NamedTuple):
    link: str | None  # to follow, if the time is another table's
    table: str
    column: str


def moments_of(draft: Draft, name: str, column: str) -> Moments:
    """A column's times, on the examples' clock."""
    form = clock.time_format(draft.parser(name), column, draft.types[name].get(column))
    moments = read_times(draft, name, column, form)
    return moments if draft.clock is None else clock.on_clock(moments, draft.clock, [])


def time_source(draft: Draft, name: str, time: str) -> TimeSource:
    link, _, column = time.partition(".")
    link_column = find(list(draft.roles[name].links), link)
    if find(draft.tables[name].columns, time) or not column or link_column is None:
        return TimeSource(None, name, draft.column(name, time, "time"))
    target = draft.roles[name].links[link_column]
    if draft.roles[target].values:
        raise MargatError(
            f"The time of {name} is {time!r}, but {link!r} links to {target!r}, and there is no such table."
        )
    return TimeSource(link_column, target, draft.column(target, column, "time"))


def in_dating_order(draft: Draft, first: Sequence[str]) -> list[str]:
    """The user's tables. The earliest that has a time sets the clock."""
    return [name for name in dict.fromkeys([*first, *draft.roles]) if draft.roles[name].is_given]


def check_all_dated(draft: Draft, name: str, source: TimeSource, moments: Moments) -> None:
    if (empty := np.isnan(moments.at)).any():
        remedy = "Give every row its time, or remove the row."
        raise draft.parser(source.table).refuse(source.column, empty, "is not a time", remedy)
    if source.link is not None and (empty := draft.links[name][source.link] < 0).any():
        raise draft.parser(name).refuse(source.link, empty, "links to no row, so it has no time", "Fill it in.")


def named_times(draft: Draft, first: Sequence[str] = ()) -> list[tuple[str, str]]:
    """The tables whose roles name a time, each with that time."""
    times = ((name, draft.roles[name].time or draft.roles[name].split_by) for name in in_dating_order(draft, first))
    return [(name, time) for name, time in times if time]


def _of_rows(draft: Draft, name: str, source: TimeSource, moments: Moments) -> Moments:
    return moments if source.link is None else moments[draft.links[name][source.link]]


def _record(draft: Draft, name: str, source: TimeSource, moments: Moments) -> None:
    draft.moments[name], draft.clock = moments, draft.clock or moments
    time = source.column if source.link is None else f"{source.link}.{source.column}"
    draft.update(name, time=time, whole_days=moments.whole_days)


def date_snapshot(draft: Draft, name: str, source: TimeSource, moments: Moments) -> None:
    """`moments` are those of the source's column. No two tables' times meet, so any may be empty."""
    _record(draft, name, source, _of_rows(draft, name, source, moments))


def date_on_clock(draft: Draft, name: str, source: TimeSource, moments: Moments) -> None:
    """The same for rows that are compared with an example's time."""
    check_all_dated(draft, name, source, moments)
    moments = _of_rows(draft, name, source, moments)
    _record(draft, name, source, moments if draft.clock is None else clock.on_clock(moments, draft.clock, draft.notes))


def first_uses(draft: Draft, field: str = "at") -> dict[str, np.ndarray]:
    """For each row, the time of the first dated row that leads to it by links. It is infinite if none does."""
    own = draft.row_times(field)
    linked_to = {draft.roles[name].links[column] for name, links in draft.links.items() for column in links}
    # An empty link is -1, and so writes to the place that is added at the end.
    first = {name: np.full(draft.tables[name].frame.height + 1, np.inf) for name in linked_to}
    has_chains = any(draft.links.get(name) for name in linked_to)
    for _ in range(len(draft.links) if has_chains else 1):  # as often as a chain of links can be long
        for name, links in draft.links.items():
            is_dated = np.isfinite(own[name])
            inherited = first[name][:-1] if name in first else np.inf
            times = own[name] if is_dated.all() else np.where(is_dated, own[name], inherited)
            for column, rows in links.items():
                np.minimum.at(first[draft.roles[name].links[column]], rows, times)
    unused = {name: np.broadcast_to(np.inf, table.frame.height) for name, table in draft.tables.items()}
    return unused | {name: times[:-1] for name, times in first.items()}
