"""Matches tables whose links are to be predicted: by the usual steps, but with no labels and no table to predict."""

import numpy as np

from margat.errors import MargatError
from margat.tables.formats.lines import ROW
from margat.tables.formats.matrix import read_matrix
from margat.tables.questions import cutoff, measures, periods
from margat.tables.questions.link_subject import find_links
from margat.tables.schemas import clock, late_cells
from margat.tables.schemas.dating import date_columns, date_tables
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.features import find_formats
from margat.tables.schemas.keys import match_ids, match_links
from margat.tables.schemas.matched import LinkRows, MatchedTables
from margat.tables.schemas.options import SHARED_OPTIONS
from margat.tables.schemas.schema import KNOWN_LATER, LinkQuestion, Schema
from margat.tables.schemas.zoning import settle_calendar

_BEFORE_VALIDATION, _BEFORE_TEST = 0.7, 0.85  # of the rows, where each link is asked about at its own time


def _put_first(draft: Draft, table: str) -> None:
    draft.roles = {table: draft.roles[table]} | draft.roles


def _is_dated(draft: Draft, question: LinkQuestion) -> bool:
    """A time on an end's table alone says when that came to be, and nothing of its links."""
    times = [roles.time for name, roles in draft.roles.items() if name not in question.tables]
    return bool(question.within or draft.options.time or any(times))


def _ends(draft: Draft, question: LinkQuestion) -> tuple[np.ndarray, LinkQuestion]:
    ends = np.stack([measures.followed(draft, question.table, path) for path in question.paths])
    if lacking := int((ends < 0).any(0).sum()):
        draft.notes.append(f"{lacking:,} rows of {question.table} lack a source or a target, and so are no links.")
    if question.predict is None:
        return ends, question
    passes, formats = measures.passing(draft, question, question.predict)
    return np.where(passes, ends, -1), question.model_copy(update={"formats": formats})


def _with_times(draft: Draft, question: LinkQuestion, times: np.ndarray, as_of: float | None) -> LinkQuestion:
    """At training: the times at which the links are split. `times` are those of the links' rows."""
    assert draft.clock is not None
    day, past = clock.TICKS.get(draft.clock.unit or ""), np.sort(times[times < (np.inf if as_of is None else as_of)])
    if len(np.unique(past)) < 3:
        raise MargatError(f"The links of {question.table} have fewer than 3 different times, so none can be held out.")
    found = {"clock": next(iter(draft.moments)), "day": day, "zoned": draft.clock.kind in ("zoned", "unix")}
    if question.within is None:
        moments = np.unique(past)
        val, test = np.searchsorted(
            moments, past[[int(len(past) * part) for part in (_BEFORE_VALIDATION, _BEFORE_TEST)]]
        )
        val = np.clip(val, 1, len(moments) - 2)
        return question.model_copy(
            update=found | {"start": past[0], "times": moments[[val, max(test, val + 1)]].tolist()}
        )
    if not (window := clock.duration(question.within, draft.clock, "--within")):
        raise MargatError("--within is 0, so there is nothing to learn from. Give it more time.")
    past = periods.without_strays(past, window)
    grain = periods.grain_of(past, window, day)
    end = periods.end_of_data(past, grain, as_of)
    periods.check_window(question.within, question.table, window, end - past[0], day)
    if question.active_within is not None:
        found["active"] = clock.duration(question.active_within, draft.clock, "--active-within")
    found["times"] = periods.past_times(past[0], end, window, grain, 0).tolist()
    return question.model_copy(update=found | {"window": window, "grain": grain, "start": past[0]})


def _leave_out_columns(draft: Draft, question: LinkQuestion) -> None:
    """Only the two ends' columns and the links' own are read, and with time none that may have come later."""
    for name, roles in draft.roles.items():
        if name not in (question.table, *question.tables):
            draft.types[name] = dict.fromkeys(draft.tables[name].columns, "ignore")
        elif draft.timed and roles.is_given:
            for column in set(date_columns(draft, name)) - set(roles.known_ahead):
                draft.reasons[name, column] = "it is a date, which may lie in a link's future"
            draft.reasons |= {(name, column): KNOWN_LATER for column in roles.known_at}
            if roles.time in draft.tables[name].columns:
                draft.types[name][roles.time] = "ignore"
        if late := set(roles.known_at) & set(roles.links):
            raise MargatError(
                f"The link {min(late)!r} of {name} is known only later. Give those rows a time of their own."
            )


def match_for_links(draft: Draft) -> MatchedTables:
    known, whole = draft.known, dict(draft.tables)
    question = known.links if known is not None and known.links is not None else find_links(draft)
    draft.timed = bool(question.clock) if known else _is_dated(draft, question)
    if not draft.timed and draft.options.as_of is not None:
        raise MargatError("--as-of is for links that have a time, and these have none. Name it with --time, to train.")
    _put_first(draft, question.table)
    if known is None and draft.timed:
        cutoff.drop_later_rows(draft, [question.table], question.tables[0])
    late_cells.name_columns(draft)
    match_ids(draft)
    match_links(draft)
    if draft.timed:
        date_tables(draft, [question.clock or question.table], question.tables[0])
    else:
        settle_calendar(draft)
    (ends, question), as_of, early = _ends(draft, question.model_copy(update={"zone": draft.zone})), None, None
    times, known_times = {}, {}
    if draft.timed:
        times, known_times = draft.row_times("at"), draft.row_times("known")
        if draft.clock is None or not np.isfinite(times[question.table][(ends >= 0).all(0)]).all():
            raise MargatError(f"The rows of {question.table} have no time, and so no future. Name it with --time.")
        as_of = None if draft.options.as_of is None else clock.moment_of(draft.options.as_of, draft.clock, "--as-of")
        if known is None:
            question = _with_times(draft, question, times[question.table][(ends >= 0).all(0)], as_of)
        early = {name: each < question.times[-1] for name, each in known_times.items()}
    if known is None:
        _leave_out_columns(draft, question)
    find_formats(draft, early, [question.table])
    _put_first(draft, main := question.tables[0])
    if draft.given.features is not None and draft.roles[main].values:
        raise MargatError("--features has a row for each row of a node table, and there is none. Pass --nodes too.")
    schema = Schema(
        tables=draft.roles,
        links=question,
        calendar=draft.calendar,
        epoch_unit=draft.clock.unit if draft.clock and draft.clock.unit != "days" else None,
        **{name: getattr(draft.options, name) for name in SHARED_OPTIONS},
    )
    dated = [name for name in times if name in draft.moments or name == question.table]
    return MatchedTables(
        given=draft.given,
        known=known,
        schema=schema,
        whole=whole,
        tables=draft.tables,
        links=draft.links,
        ids=draft.ids[main],
        graphs=None,
        labels=None,
        masks={},
        matrix=None
        if draft.given.features is None
        else read_matrix(draft.given.features, draft.ids[main], draft.notes),
        loaded=np.arange(len(draft.ids[main])),
        notes=list(dict.fromkeys(draft.notes)),
        other_ids={name: draft.ids.get(name, table.frame[ROW]) for name, table in draft.tables.items() if name != main},
        times={name: times[name] for name in dated},
        known_times={name: known_times[name] for name in dated},
        clock=draft.clock,
        link_rows=LinkRows(ends, as_of),
    )
