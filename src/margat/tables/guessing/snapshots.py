"""Labels with no time, in tables that have dates. A split at random then learns from the future of what it scores.

A table of events has one date, which is taken for its time. Any other case is for the user to settle.
"""

import re
from dataclasses import replace

from margat.tables.guessing.dates import date_columns
from margat.tables.names import find
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import GivenTables, TimeDoubt

# Of a column of numbers. A bare `day` or `year` is more often a feature than a clock.
_CLOCK_NAME = re.compile(
    r"(?i:(^|[\s_.-])(ts|timestamp|datetime|date|epoch)($|[\s_.-])|[\s_]at$|^(time|step)$)|[a-z](At|Date|Timestamp)$"
)
_BIRTH_NAME = re.compile(r"(?i)birth|(^|[\s_.-])(dob|born)($|[\s_.-])")
_FEWEST_TIMES = 3  # one for each part of a split
_MOSTLY_FILLED = 0.9  # a column with more gaps says when something else happened, such as a cancellation
_MOST_NAMED = 5


def _possible_times(draft: Draft, name: str) -> list[str]:
    """The columns that may say when a table's rows came to be."""
    table = draft.tables[name]
    clocks = [
        column
        for column in draft.free_columns(name)
        if _CLOCK_NAME.search(column) and column not in draft.types[name] and table.plain_numbers(column) is not None
    ]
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
    return times[0] if len(times) == 1 else None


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
    if draft.timed or main.undated:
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
