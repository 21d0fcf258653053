"""Fills the table of a question's examples: a row for each entity and time, with its label if that is known."""

import math
import zlib
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError, UnknownIdError
from margat.tables.columns.ids import locate
from margat.tables.formats.lines import ROW
from margat.tables.schemas import clock
from margat.tables.schemas.asking import Question
from margat.tables.schemas.dating import first_uses, time_source
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import Ask, NoEntitiesError
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table
from margat.targets.question import periods
from margat.targets.question.giants import without_giants
from margat.targets.question.measures import Measure
from margat.targets.question.refusals import refusal
from margat.targets.question.subject import counts_of

_TIME, _LABEL = "time", "label"
_FEWEST_RARE = 250  # in half of the examples, so that the tenth that tests holds about 50


def add_empty_examples(draft: Draft) -> None:
    """As the table to predict, which comes first."""
    name = next(name for name in ("examples", "the question's examples") if name not in draft.roles)
    frame = pl.DataFrame(schema={ROW: pl.UInt32})
    draft.roles = {name: TableSchema(asked=True)} | draft.roles
    draft.tables = {name: Table(name, frame.lazy(), frame=frame)} | draft.tables
    draft.types[name] = {}


class _Rows:
    """The rows that the question aggregates, by entity and in order of time."""

    def __init__(self, draft: Draft, question: Question, measure: Measure) -> None:
        at, known = (draft.row_times(each)[question.table] for each in ("at", "known"))
        if draft.clock is None or (len(at) and not np.isfinite(at).any()):
            raise MargatError(
                f"The rows of {question.table} have no time, and so no future to ask about. Name it with --time."
            )
        self.measure, self.all_times, self.all_known = measure, at, known
        rows = np.flatnonzero((measure.entities >= 0) & np.isfinite(at))
        self._rows = rows[np.argsort(at[rows], kind="stable")]
        self.at, self.count = at[self._rows], len(draft.ids[question.entities])

    def between(self, start: float, stop: float) -> np.ndarray:
        first, last = np.searchsorted(self.at, np.array([start, stop]) - 1e-15 * abs(stop))  # whatever a sum's rounding
        return self._rows[first:last]

    def active(self, time: float, within: float) -> np.ndarray:
        """Flags the entities that were known to have a row this recently."""
        rows = self.between(time - within, time)
        return np.bincount(self.measure.entities[rows[self.all_known[rows] < time]], minlength=self.count) > 0

    def answers(self, time: float, window: float) -> tuple[np.ndarray, np.ndarray]:
        """Each entity's aggregate and label, over the window from this time."""
        return self.measure.answers(self.between(time, time + window), self.count)

    def known_at(self, time: float, window: float) -> float:
        """When all the rows of the window from this time were known."""
        just_before_end = time + window * (1 - 1e-6)
        return self.all_known[self.between(time, time + window)].max(initial=just_before_end)


def _as_of(draft: Draft, text: str | None) -> float | None:
    assert draft.clock is not None
    return None if text is None else clock.moment_of(text, draft.clock, "--as-of")


def _existing_from(draft: Draft, question: Question) -> np.ndarray:
    """When each entity was known: at its own time, or else with the first row that leads to it."""
    if question.entities in draft.moments:
        return draft.moments[question.entities].known
    return first_uses(draft, "known")[question.entities]


def _with_times(draft: Draft, question: Question, rows: _Rows, as_of: float | None) -> Question:
    """At training: the window, and the past times to ask at."""
    assert draft.clock is not None
    window, day = clock.duration(question.within, draft.clock, "--within"), clock.TICKS.get(draft.clock.unit or "")
    times = periods.without_strays(rows.all_times[rows.all_times < (np.inf if as_of is None else as_of)], window)
    if not window or not len(times) or not len(rows.at):
        problem = (
            "--within is 0"
            if not window
            else f"{question.table} has no row of any entity" + " before --as-of" * (as_of is not None)
        )
        raise MargatError(f"{problem}, so there is nothing to learn from. Give it more time.")
    grain = periods.grain_of(times, window, day)
    end = periods.end_of_data(times, grain, as_of)
    periods.check_window(question.within, question.table, window, end - times[0], day)
    entities = int((_existing_from(draft, question) < end - window).sum())
    if question.active_within is not None:
        entities = int(
            rows.active(end - window, clock.duration(question.active_within, draft.clock, "--active-within")).sum()
        )
    past = periods.past_times(times[0], end, window, grain, entities)
    share = min(1.0, periods.MOST_EXAMPLES / max(1, entities * len(past)))
    changes = {"window": window, "grain": grain, "start": times[0], "times": past.tolist(), "share": share}
    return question.model_copy(update=changes | {"day": day, "zoned": draft.clock.kind in ("zoned", "unix")})


def _times_with_labels(question: Question, rows: _Rows) -> list[float]:
    """Those of training, and any later ones that a newer copy of the tables allows."""
    times = periods.without_strays(rows.all_times, question.window)
    if not len(times):
        return []
    step = max(question.times[-1] - question.times[-2], 0) or question.window
    end = periods.end_of_data(times, question.grain, question.times[-1] + question.window) + 1e-9 * question.window
    later = question.times[-1] + step * np.arange(1, (end - question.window - question.times[-1]) // step + 1)
    return [
        time
        for time in (*question.times, *later.tolist())
        if times[0] < time and time + question.window <= max(end, min(times[-1], question.times[-1] + question.window))
    ]


def _last_times(draft: Draft, question: Question, rows: _Rows) -> np.ndarray:
    """When the last rows became known, in order. A slice must look beyond its own."""
    if draft.given.slices is None or draft.clock is None:
        return periods.without_strays(rows.all_known, question.window)
    roles, (_, table, column) = (
        draft.roles[question.clock],
        time_source(draft, question.clock, draft.roles[question.clock].time or ""),
    )
    assert roles.time_format is not None
    parser = draft.given.slices.latest(table, column, roles.time_format, draft.parser(table))
    moments = clock.read_moments(parser, column, roles.time_format, whole_days=roles.whole_days, zone=draft.zone)
    times = np.sort(clock.on_clock(moments, draft.clock, []).known)
    return times[: np.r_[np.flatnonzero(np.diff(times) > question.window) + 1, len(times)][0]]


def _just_after_last_row(question: Question, times: np.ndarray, now: Ask) -> float:
    if not len(times):
        return now.earliest if np.isfinite(now.earliest) else question.times[-1] + question.window
    tick = question.grain if question.day is None else question.day / 86_400
    return (math.floor(times[-1] / tick + 1e-5) + 1) * tick


def _named_entities(draft: Draft, question: Question, ids: list[str]) -> np.ndarray:
    """Their rows. A column's value that no row has yet is an entity with no history."""
    name, wanted = question.entities, pl.Series(ids, dtype=pl.String).str.strip_chars().unique(maintain_order=True)
    new = wanted.filter(locate(draft.ids[name], wanted).is_null())
    if len(new) and not draft.roles[name].values:
        raise UnknownIdError(
            f"No row of {name} has the id {new[0][:60]!r}.", f"Give one such as {draft.ids[name][0]!r}."
        )
    if len(new):
        draft.notes.append(
            f"{len(new):,} of these ids, such as {new[0][:60]!r}, are in no row, and so have no history."
        )
        draft.ids[name] = pl.concat([draft.ids[name], new])
        frame = pl.DataFrame({"id": draft.ids[name]}).with_row_index(ROW, 1)
        draft.tables[name] = replace(draft.tables[name], frame=frame)
    return locate(draft.ids[name], wanted).to_numpy()


def _is_sampled(ids: pl.Series, share: float) -> np.ndarray:
    """By a checksum of the id, so that an entity is in the sample at all its times, and in any copy of the tables."""
    if share >= 1:
        return np.ones(len(ids), bool)
    return np.array([zlib.crc32(name.encode()) for name in ids]) < share * 2**32


def _check_labels_differ(question: Question, measure: Measure, examples: pl.DataFrame) -> None:
    trains = examples.filter(pl.col(_TIME) <= question.times[-1] - 2 * question.window, pl.col(_LABEL).is_not_nan())
    if trains[_LABEL].n_unique() > 1:
        return
    if trains.is_empty():
        problem = "has no answer for any entity in the windows that train"
    else:
        label = trains[_LABEL][0]
        answer = f"{label:g}" if question.comparison is None else str(bool(label)).lower()
        problem = f"has the answer {answer} in every window that trains, so there is nothing to learn"
    totals, span = trains["total"].unique().sort(), question.times[-1] + question.window - question.start
    thresholds = (
        [f"{measure.parsed.call.sql('duckdb')} > {totals[(len(totals) - 1) // 2]:g}"] if len(totals) > 1 else []
    )
    windows = periods.windows_to_try(span, question.day, 0.25)
    raise refusal(question.predict, problem, *thresholds, *windows, *counts_of(question.table))


def _examples(
    draft: Draft, question: Question, rows: _Rows, times: list[float], now: Ask | None, named: np.ndarray | None
) -> pl.DataFrame:
    """A row for each time, and each entity that is `named` or else can be asked about then."""
    assert draft.clock is not None
    ids, with_labels = draft.ids[question.entities], now is None or now.with_labels
    exists, eligible = _existing_from(draft, question), _is_sampled(ids, 1.0 if now else question.share)
    if not with_labels and draft.roles[question.entities].is_given and question.entities not in draft.moments:
        exists = np.full(len(ids), -np.inf)  # a table with no time lists those with no history too
    if draft.given.slices is not None:  # the other entities are there only because a row links to them
        eligible &= draft.given.part.holds(ids)
    parts = []
    for time in times:
        asked = eligible & (exists < time)
        if question.active_within is not None:
            asked &= rows.active(time, clock.duration(question.active_within, draft.clock, "--active-within"))
        entities = np.flatnonzero(asked) if named is None else named
        columns = {"entity": entities}
        if with_labels:
            totals, labels = rows.answers(time, question.window)
            columns |= {"total": totals[entities], _LABEL: labels[entities]}
        parts.append(pl.DataFrame(columns).with_columns(time=time, known_at=rows.known_at(time, question.window)))
    if not sum(map(len, parts)):
        when = "any time with a whole window after it" if now is None else question.time_text(times[0])
        raise NoEntitiesError(
            f"No entity of {question.entities} can be asked about at {when}. Check the tables and the time."
        )
    return pl.concat(parts) if now else pl.concat(parts).sort("entity", maintain_order=True)


def _is_rare(examples: pl.DataFrame) -> bool:
    """Whether few labels differ from the commonest, in the earlier half of the examples, none of which will test."""
    earlier = examples.filter(pl.col(_TIME) <= pl.col(_TIME).median())[_LABEL].drop_nans()
    return len(earlier) - earlier.unique_counts().to_numpy().max(initial=0) < _FEWEST_RARE


def _training_examples(draft: Draft, question: Question, rows: _Rows) -> tuple[Question, pl.DataFrame]:
    question = _with_times(draft, question, rows, _as_of(draft, draft.options.as_of))
    examples = _examples(draft, question, rows, question.times, None, None)
    times = periods.denser_times(question.times, question.window, question.grain, len(examples))
    if len(times) > len(question.times) and _is_rare(examples):
        question = question.model_copy(update={"times": times})
        examples = _examples(draft, question, rows, times, None, None)
    _check_labels_differ(question, rows.measure, examples)
    return question, examples


def _time_of(draft: Draft, question: Question, rows: _Rows, now: Ask) -> float:
    if (as_of := _as_of(draft, now.as_of or draft.options.as_of)) is not None:
        return as_of
    return max(now.earliest, _just_after_last_row(question, _last_times(draft, question, rows), now))


def _without_giants(draft: Draft, question: Question, rows: _Rows, examples: pl.DataFrame) -> pl.DataFrame:
    owners = rows.measure.entities[rows.between(-np.inf, question.times[-1])]
    return without_giants(draft, question, examples, owners)


def ask_for_training(draft: Draft, question: Question, measure: Measure) -> tuple[Question, np.ndarray]:
    """The result is the question with the past times that were chosen, and when each example's label is known."""
    rows = _Rows(draft, question, measure)
    question, examples = _training_examples(draft, question, rows)
    examples = _without_giants(draft, question, rows, examples)
    _fill_examples(draft, question, examples, None)
    return question, examples["known_at"].to_numpy()


def ask(draft: Draft, question: Question, measure: Measure, now: Ask | None) -> np.ndarray:
    """At one time, or else at the question's past ones. The result is when each example's label is known."""
    named = None if now is None or now.ids is None else _named_entities(draft, question, now.ids)
    rows = _Rows(draft, question, measure)
    times = _times_with_labels(question, rows) if now is None else [_time_of(draft, question, rows, now)]
    examples = _examples(draft, question, rows, times, now, named)
    if now is None or now.with_labels:
        examples = _without_giants(draft, question, rows, examples)
    _fill_examples(draft, question, examples, now)
    return examples["known_at"].to_numpy()


def _fill_examples(draft: Draft, question: Question, examples: pl.DataFrame, now: Ask | None) -> None:
    assert draft.clock is not None
    main, entities, times = draft.main, examples["entity"].to_numpy(), examples[_TIME].to_numpy()
    moments, places = np.unique(times, return_inverse=True)
    names, texts = (
        draft.ids[question.entities].gather(entities),
        pl.Series(list(map(question.time_text, moments))).gather(places),
    )
    columns = {"id": names if now else names + "@" + texts, "entity": names, _TIME: texts}
    if _LABEL in examples:
        draft.update(main, label=[_LABEL])
        labels = examples[_LABEL].fill_nan(None)
        columns[_LABEL] = labels if question.comparison is None else labels.cast(pl.Boolean)
    draft.tables[main] = replace(draft.tables[main], frame=pl.DataFrame(columns).with_row_index(ROW, 1))
    draft.ids[main], draft.links[main] = columns["id"], {"entity": entities}
    draft.moments[main] = replace(draft.clock, at=times, known=times)
    form = draft.roles[question.clock].time_format
    draft.update(main, id="id", links={"entity": question.entities}, time=_TIME, time_format=form)
    draft.types[main] = {_LABEL: "number" if question.comparison is None else "category"}
    if question.day is not None and question.window < 7 * question.day:
        draft.types[main][_TIME] = "date"
    else:  # in a longer window the day of the week tells nothing but the period
        draft.reasons[main, _TIME] = "it is the time"
