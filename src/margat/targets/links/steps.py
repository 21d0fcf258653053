"""The steps for tables whose links are to be predicted. They have no labels, and no table to predict."""

from dataclasses import replace

import numpy as np

from margat.errors import MargatError
from margat.tables.guessing.dates import date_columns
from margat.tables.guessing.features import guess_formats
from margat.tables.guessing.keys import guess_keys, refuse_late_cells
from margat.tables.guessing.times import guess_times
from margat.tables.schemas import clock, loading
from margat.tables.schemas.asking import Aggregate, LinkQuestion
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.finishing import schema_of, unlabelled_tables
from margat.tables.schemas.matched import Ask, LinkRows, MatchedTables
from margat.tables.schemas.schema import KNOWN_LATER, Schema
from margat.tables.schemas.zoning import settle_calendar
from margat.targets.links.subject import find_links
from margat.targets.question import cutoff, periods, sql
from margat.targets.question.entities import EntityFilter, active_in
from margat.targets.question.refusals import refusing
from margat.targets.question.rows import LinkedCells, QuestionTables
from margat.targets.question.subject import followed

_BEFORE_VALIDATION, _BEFORE_TEST = 0.7, 0.85  # of the rows, where each link is asked about at its own time


def _put_first(draft: Draft, table: str) -> None:
    draft.roles = {table: draft.roles[table]} | draft.roles


def _is_dated(draft: Draft, question: LinkQuestion) -> bool:
    """A time on an end's table alone says when that came to be, and nothing of its links."""
    times = [roles.time for name, roles in draft.roles.items() if name not in question.tables]
    return bool(question.within or draft.options.time or any(times))


def _ends(draft: Draft, question: LinkQuestion) -> tuple[np.ndarray, LinkQuestion]:
    question = question.model_copy(update={"zone": draft.zone})
    ends = np.stack([followed(draft, question.table, path) for path in question.paths])
    if lacking := int((ends < 0).any(0).sum()):
        draft.notes.append(f"{lacking:,} rows of {question.table} lack a source or a target, and so are no links.")
    if question.predict is None:
        return ends, question
    call, tables = sql.parse_list(question.predict), QuestionTables(draft, question)
    with refusing(question.predict, f"list({call.columns[0].sql('duckdb')})"):
        passes = LinkedCells(tables, question.table).passing(call.condition)
    return np.where(passes, ends, -1), question.model_copy(update={"formats": tables.formats})


def _with_times(draft: Draft, question: LinkQuestion, times: np.ndarray, as_of: float | None) -> LinkQuestion:
    """At training: the times at which the links are split. `times` are those of the links' rows."""
    past = np.sort(times[times < (np.inf if as_of is None else as_of)])
    if len(np.unique(past)) < 3:
        raise MargatError(f"The links of {question.table} have fewer than 3 different times, so none can be held out.")
    question = periods.on_clock(draft, question, question.table)
    if question.within is None:
        moments = np.unique(past)
        val, test = np.searchsorted(
            moments, past[[int(len(past) * part) for part in (_BEFORE_VALIDATION, _BEFORE_TEST)]]
        )
        val = np.clip(val, 1, len(moments) - 2)
        return question.model_copy(update={"start": past[0], "times": moments[[val, max(test, val + 1)]].tolist()})
    question, end = periods.fitted_to_rows(
        question, question.table, periods.without_strays(past, question.window), as_of
    )
    return question.model_copy(update={"times": periods.past_times(question, end, most_times=periods.USUAL_TIMES)})


def _with_sources_chosen(draft: Draft, question: LinkQuestion) -> LinkQuestion:
    """At training: with what `--active-within` and `--where` read."""
    own = Aggregate(function="count", table=question.table, path=question.paths[0])
    question = question.model_copy(update={"active_in": active_in(draft, question, [own])})
    tables = QuestionTables(draft, question)
    EntityFilter(tables).check()
    return question.model_copy(update={"formats": tables.formats})


def _leave_out_columns(draft: Draft, question: LinkQuestion) -> None:
    """Only the two ends' columns and the links' own are read, and with time none that may have come later."""
    for name, roles in draft.roles.items():
        if name not in (question.table, *question.tables):
            draft.types[name] = dict.fromkeys(draft.tables[name].columns, "ignore")
        elif question.clock and roles.is_given:
            for column in set(date_columns(draft, name)) - set(roles.known_ahead):
                draft.reasons[name, column] = "it is a date, which may lie in a link's future"
            draft.reasons |= {(name, column): KNOWN_LATER for column in roles.known_at}
            if roles.time in draft.tables[name].columns:
                draft.types[name][roles.time] = "ignore"
        if late := set(roles.known_at) & set(roles.links):
            raise MargatError(
                f"The link {min(late)!r} of {name} is known only later. Give those rows a time of their own."
            )


def _refuse_as_of(draft: Draft) -> None:
    if draft.options.as_of is not None:
        raise MargatError("--as-of is for links that have a time, and these have none. Name it with --time, to train.")


def _link_times(draft: Draft, question: LinkQuestion, ends: np.ndarray) -> np.ndarray:
    times = draft.row_times("at")[question.table][(ends >= 0).all(0)]
    if draft.clock is None or not np.isfinite(times).all():
        raise MargatError(f"The rows of {question.table} have no time, and so no future. Name it with --time.")
    return times


def _as_of(draft: Draft) -> float | None:
    if draft.options.as_of is None or draft.clock is None:
        return None
    return clock.moment_of(draft.options.as_of, draft.clock, "--as-of")


def _finished(draft: Draft, question: LinkQuestion, ends: np.ndarray) -> MatchedTables:
    _put_first(draft, question.tables[0])
    if draft.given.features is not None and draft.roles[draft.main].values:
        raise MargatError("--features has a row for each row of a node table, and there is none. Pass --nodes too.")
    tables = unlabelled_tables(draft, schema_of(draft, draft.clock, links=question))
    if question.clock:  # the links may have their times from a table that they link to
        tables.times[question.table] = draft.row_times("at")[question.table]
        tables.known_times[question.table] = draft.row_times("known")[question.table]
    return replace(
        tables,
        clock=draft.clock,
        link_rows=LinkRows(ends, _as_of(draft), EntityFilter(QuestionTables(draft, question)).kept_at),
    )


def infer(draft: Draft) -> MatchedTables:
    question = find_links(draft)
    early = None
    _put_first(draft, question.table)
    if _is_dated(draft, question):
        draft.stamps_are_dates = True
        cutoff.drop_later_rows(draft, [question.table], question.tables[0])
        guess_keys(draft)
        guess_times(draft, [question.table], question.tables[0])
        ends, question = _ends(draft, question)
        question = _with_times(draft, question, _link_times(draft, question, ends), _as_of(draft))
        question = _with_sources_chosen(draft, question)
        early = {name: times < question.times[-1] for name, times in draft.row_times("known").items()}
    else:
        _refuse_as_of(draft)
        refuse_late_cells(draft)
        guess_keys(draft)
        settle_calendar(draft)
        ends, question = _ends(draft, question)
    _leave_out_columns(draft, question)
    guess_formats(draft, early, [question.table])
    return _finished(draft, question, ends)


def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
    assert schema.links is not None
    _put_first(draft, schema.links.table)
    loading.load_keys(draft, schema)
    if schema.links.clock:
        loading.load_times(draft, schema, [schema.links.clock])
        ends, question = _ends(draft, schema.links)
        _link_times(draft, question, ends)
    else:
        _refuse_as_of(draft)
        settle_calendar(draft)
        ends, question = _ends(draft, schema.links)
    loading.load_formats(draft, schema)
    return _finished(draft, question, ends)
