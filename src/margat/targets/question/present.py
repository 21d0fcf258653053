"""The time as of which a trained question is asked, unless the user names one."""

import math

import numpy as np

from margat.tables.schemas import clock
from margat.tables.schemas.asking import Question
from margat.tables.schemas.dating import time_source
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import Ask
from margat.targets.question import periods
from margat.targets.question.rows import QuestionTables
from margat.targets.question.subject import paths_from

_NEARLY_ALL = 0.99  # of a month's rows


def last_day(question: Question, times: np.ndarray) -> int:
    """`Question.last_day`, from the times of the rows. With bills on the 1st of each month it is 0."""
    if not question.step.months:
        return 0
    return int(np.quantile(times - question.step.boundary(times), _NEARLY_ALL) / question.step.day)


def _latest_stored(draft: Draft, name: str, window: float) -> np.ndarray:
    """When the last of a dated table's rows became known, in order, and beyond those of this slice."""
    roles = draft.roles[name]
    _, table, column = time_source(draft, name, roles.time or "")
    assert roles.time_format is not None and draft.clock is not None
    parser = draft.given.slices.latest(table, column, roles.time_format, draft.parser(table))
    moments = clock.read_moments(parser, column, roles.time_format, whole_days=roles.whole_days, zone=draft.zone)
    times = np.sort(clock.on_clock(moments, draft.clock, []).known)
    return times[: np.r_[np.flatnonzero(np.diff(times) > window) + 1, len(times)][0]]


def _last_row(tables: QuestionTables, question: Question, now: Ask) -> float | None:
    """When it became known."""
    draft = tables.draft
    if draft.given.slices is None:
        known = (
            tables.known[name][slice(None) if now.rows is None else now.rows[name]] for name in question.aggregated
        )
        times = [periods.without_strays(each, question.window) for each in known]
    else:
        near = ([end for _, end in paths_from(draft, name) if end in draft.moments] for name in question.aggregated)
        times = [_latest_stored(draft, dated[0], question.window) for dated in near]
    return max((float(each[-1]) for each in times if len(each)), default=None)


def _at_a_boundary(draft: Draft, question: Question, last: float, time: float) -> float:
    """The next one, if no more rows are due before it. The rest of an unfinished month would look like silence."""
    step = question.step
    begun = float(step.boundary(time))
    following = float(step.later(begun))
    if last >= min(begun + question.last_day * step.day, following - step.day):
        return following
    if last >= begun:
        draft.notes.append(
            f"The rows stop before {question.time_text(following)}, so the question is asked as of "
            f"{question.time_text(begun)}, from the rows before that. To ask at another time, pass --as-of."
        )
    return begun


def default_time(tables: QuestionTables, question: Question, now: Ask) -> float:
    """Just after the last row; or, where it is asked by the calendar, at a boundary of that."""
    if (last := _last_row(tables, question, now)) is None:
        return now.earliest if np.isfinite(now.earliest) else question.closes(question.times[-1])
    tick = question.grain if question.day is None else question.day / 86_400
    time = (math.floor(last / tick + 1e-5) + 1) * tick
    return max(now.earliest, _at_a_boundary(tables.draft, question, last, time) if question.step.months else time)
