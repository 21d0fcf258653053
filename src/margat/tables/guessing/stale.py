"""Tables whose rows stop long before the others'. Training leaves them out, so a run neither reads nor needs them.

To every later example such a table says only that nothing has happened, and the age of its last row is a calendar.
"""

import numpy as np

from margat.tables.columns.dates import as_iso
from margat.tables.schemas import clock
from margat.tables.schemas.draft import Draft

_FEWEST_ROWS = 20  # from which a table's own gaps tell how long it may be silent
_STRAYS = 0.001  # of the rows, at either end, whose dates may be wrong
_GAPS = 3  # times a table's longest gap, so that yearly statements aren't stale in autumn
_SHARE = 0.2  # of the time that it and the labelled rows span together, for which a table may be silent


def _is_a_log(draft: Draft, name: str) -> bool:
    """A table with one row for each thing that it links to describes that thing, however long ago it was written."""
    linked = [rows[rows >= 0] for rows in draft.links.get(name, {}).values()]
    return bool(linked) and all(np.bincount(rows).max(initial=0) > 1 for rows in linked)


def _without_strays(times: np.ndarray) -> np.ndarray:
    times = np.sort(times[np.isfinite(times)])
    strays = int(_STRAYS * len(times))
    return times[strays : len(times) - strays]


def _stopped_at(times: np.ndarray, asked: np.ndarray, window: float | None) -> float | None:
    """The last of a table's `times`, if the silence from then to the last of the `asked` is too long to be a pause."""
    times = _without_strays(times[times <= asked[-1]])
    if len(times) < _FEWEST_ROWS:
        return None
    patience = window or _SHARE * (asked[-1] - min(asked[0], times[0]))
    return float(times[-1]) if asked[-1] - times[-1] > max(patience, _GAPS * np.diff(times).max()) else None


def _with_linked(draft: Draft, names: set[str]) -> set[str]:
    """These tables, and all that their links lead to."""
    for _ in draft.roles:  # as often as a chain of links can be long
        names = names | {target for name in names for target in draft.roles[name].links.values()}
    return names


def leave_out_stale_tables(draft: Draft, named: list[str], window: float | None = None) -> None:
    """The `named` tables stay, and the first has the rows that are asked about. A table may be silent for a `window`.

    With a stale table go the undated ones that hang on it. One that a table in use links to is never stale.
    """
    if draft.clock is None or len(draft.moments) < 2:
        return
    asked, times = {draft.main, *named}, _without_strays(draft.row_times("at")[named[0]])
    logs = [
        name for name in draft.moments if len(times) and name not in (draft.main, named[0]) and _is_a_log(draft, name)
    ]
    stops = {name: last for name in logs if (last := _stopped_at(draft.moments[name].at, times, window)) is not None}
    if not stops:
        return
    hanging = {name for name in draft.roles if name not in draft.moments and _with_linked(draft, {name}) & set(stops)}
    given = {name for name, roles in draft.roles.items() if roles.is_given}
    in_use = _with_linked(draft, asked | (given - hanging - set(stops)))
    for name, last in stops.items():
        day = clock.TICKS.get(draft.clock.unit or "")
        when = f"{last:.15g}" if day is None else as_iso(np.floor([last / day]))[0]
        stop = f"The rows of {name} stop at {when}, long before those of the other tables"
        if name in named:
            draft.notes.append(f"{stop}, so the question finds none after that. Check that it is up to date.")
        elif name not in in_use:
            draft.notes.append(f"{stop}, so the model leaves it out. To use it, bring it up to date.")
    for name in [name for name in draft.roles if name not in in_use]:
        for by_table in (draft.roles, draft.tables, draft.types, draft.ids, draft.links, draft.moments):
            by_table.pop(name, None)


def late_starts(draft: Draft, after: float) -> dict[str, float]:
    """The first time of each table whose rows begin after this. Before it, having no row tells nothing."""
    times = {name: _without_strays(each) for name, each in draft.row_times("at").items() if draft.roles[name].is_given}
    return {name: float(each[0]) for name, each in times.items() if len(each) and each[0] > after}
