"""Labels with no time, in tables that have dates. A split at random then learns from the future of what it scores.

A table of events has one date, which is taken for its time. Any other case is for the user to settle.
"""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from margat.tables.columns.stamps import stamp_unit
from margat.tables.guessing.dates import date_columns
from margat.tables.names import find
from margat.tables.schemas.clock import PERIOD, is_named_like_a_time, may_hold_serial_dates
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import GivenTables, TimeDoubt

# Of a column of numbers that are no time stamps. A bare `day` or `year` is more often a feature than a clock.
_CLOCK_NAME = re.compile(
    r"(?i:(^|[\s_.-])(ts|timestamp|datetime|date|epoch)$|[\s_]at$|^(time|step)$)|[a-z](At|Date|Timestamp)$"
)
_LENGTH_NAME = re.compile(r"(?i)(^|[\s_.-])(since|until|to)[\s_.-]")
_BIRTH_NAME = re.compile(r"(?i)birth|(^|[\s_.-])(dob|born)($|[\s_.-])")
_FEWEST_TIMES = 3  # one for each part of a split
_MOSTLY_FILLED = 0.7  # a column with more gaps says when something else happened, such as a cancellation
_MOST_NAMED = 5


def _holds_stamps(draft: Draft, name: str, column: str) -> bool:
    numbers = draft.tables[name].plain_numbers(column)
    return numbers is not None and is_named_like_a_time(column) and stamp_unit(numbers) is not None


def _may_count_time(draft: Draft, name: str, column: str) -> bool:
    """Of a column that holds no dates."""
    table = draft.tables[name]
    if column in draft.types[name] or not is_named_like_a_time(column):
        return False
    if table.plain_numbers(column) is None:
        return table.values(column).dtype == pl.String and draft.parser(name).text(column).str.contains(PERIOD).all()
    if _holds_stamps(draft, name, column) or may_hold_serial_dates(table, column):
        return True
    return bool(_CLOCK_NAME.search(column) and not _LENGTH_NAME.search(column))


def _possible_times(draft: Draft, name: str) -> list[str]:
    """The columns that may say when a table's rows came to be."""
    clocks = [column for column in draft.free_columns(name) if _may_count_time(draft, name, column)]
    found = []
    for column in dict.fromkeys([*date_columns(draft, name), *clocks]):
        cells = draft.parser(name).text(column)
        is_filled = cells.count() >= _MOSTLY_FILLED * len(cells)
        if is_filled and cells.n_unique() >= _FEWEST_TIMES and not _BIRTH_NAME.search(column):
            found.append(column)
    return found


def _is_linked_to(draft: Draft) -> bool:
    return any(draft.main in roles.links.values() for name, roles in draft.roles.items() if name != draft.main)


def clear_time(draft: Draft) -> str | None:
    """The only time of a table of events. Where other tables link to it, its rows live on after their date."""
    if draft.roles[draft.main].undated or _is_linked_to(draft):
        return None
    times = _possible_times(draft, draft.main)
    if len(times) != 1:
        return None
    time, numbers = times[0], draft.tables[draft.main].plain_numbers(times[0])
    if numbers is None or time in date_columns(draft, draft.main) or _holds_stamps(draft, draft.main, time):
        return time
    # Other numbers may be lengths of time. A clock's put the rows in order.
    return time if (np.diff(numbers) >= 0).all() else None


def timed_by(given: GivenTables, column: str) -> GivenTables:
    """As if the user had named the time."""
    assert given.draft is not None
    name = next(iter(given.draft.tables))
    entries = given.draft.tables | {name: given.draft.main.model_copy(update={"time": column})}
    note = (
        f"Each row is predicted as of its {column!r}, and the latest test. If they are a snapshot, pass --time false."
    )
    return replace(given, draft=given.draft.model_copy(update={"tables": entries}), notes=[*given.notes, note])


def time_doubt(draft: Draft) -> TimeDoubt | None:
    main = draft.roles[draft.main]
    if main.undated:
        return None
    dated = []
    for name, roles in draft.roles.items():
        is_history = name != draft.main and roles.is_given and roles.links and not roles.undated
        if is_history and (time := roles.time or next(iter(_possible_times(draft, name)), None)):
            dated.append(f"{name} (by {time!r})")
    own = [column for column in _possible_times(draft, draft.main) if not find([main.split_by or ""], column)]
    example = main.split_by or (own[0] if len(own) == 1 else "COLUMN")
    remedy = (
        f"Pass --time {example} to predict each row as of that time, or --time false if the tables are a snapshot "
        "from before the labels were known. In a schema or in Python, that is the labelled table's `time`."
    )
    place = draft.tables[draft.main].name
    if dated:
        return TimeDoubt(
            f"The rows of {', '.join(dated[:_MOST_NAMED])} are dated, and the labels of {place} are not, so rows from "
            f"after a label would be read. {remedy}",
            of_split=False,
        )
    is_snapshot = any(roles.undated and draft.main in roles.links.values() for roles in draft.roles.values())
    if own and not main.split_by and not is_snapshot:
        return TimeDoubt(
            f"{place}: has a date ({', '.join(own[:_MOST_NAMED])}) and no split, and a score from a random one may "
            f"not hold on later rows. {remedy}",
            of_split=True,
        )
    return None
