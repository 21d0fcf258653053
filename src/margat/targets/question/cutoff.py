"""Training as of a time reads the tables as if they had no row from that time on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from margat.errors import MargatError
from margat.tables.guessing.keys import guess_keys
from margat.tables.guessing.times import guess_times
from margat.tables.schemas import clock
from margat.tables.schemas.draft import Draft


def _dated_copy(draft: Draft, first: Sequence[str], entities: str) -> Draft:
    types = {name: dict(chosen) for name, chosen in draft.types.items()}
    copy = Draft(draft.given, draft.options, [], dict(draft.roles), dict(draft.tables), types, stamps_are_dates=True)
    guess_keys(copy)
    guess_times(copy, first, entities)
    return copy


def _with_linked_rows(dated: Draft, kept: dict[str, np.ndarray]) -> None:
    """A row that an earlier one links to was there already, whatever its date says."""
    for _ in dated.links:  # as often as a chain of links can be long
        for name, links in dated.links.items():
            for column, rows in links.items():
                kept[dated.roles[name].links[column]][rows[kept[name] & (rows >= 0)]] = True


def drop_later_rows(draft: Draft, first: Sequence[str], entities: str) -> None:
    """Before ids are matched, so that later rows shape no type, id or time. The arguments are `guess_times`'."""
    if draft.options.as_of is None:
        return
    dated = _dated_copy(draft, first, entities)
    if dated.clock is None:
        return
    as_of = clock.moment_of(draft.options.as_of, dated.clock, "--as-of")
    kept = {name: times < as_of for name, times in dated.row_times("at").items()}
    if not any(kept[name].any() for name in dated.moments):
        raise MargatError("No row lies before --as-of, so there is nothing to learn from. Give a later time.")
    _with_linked_rows(dated, kept)
    for name, table in draft.tables.items():
        rows = kept[name][: table.frame.height]  # matching may have added rows for unknown ids
        if not rows.all():
            draft.tables[name] = replace(table, frame=table.frame.filter(rows))
