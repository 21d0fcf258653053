"""Fills the table of a question's examples: a row for each entity and time, with its label if that is known."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError, UnknownIdError
from margat.tables.columns.ids import locate
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import text_of
from margat.tables.formats.lines import ROW
from margat.tables.schemas import clock, splits
from margat.tables.schemas.asking import Question
from margat.tables.schemas.dating import first_uses
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import key_parts
from margat.tables.schemas.matched import Ask, NoEntitiesError
from margat.tables.schemas.schema import TableSchema
from margat.tables.split_names import TRAIN
from margat.tables.table import Table
from margat.targets.question import periods, present
from margat.targets.question.aggregation import Asking
from margat.targets.question.entities import EntityFilter
from margat.targets.question.giants import without_giants
from margat.targets.question.labels import OTHER, Labels, as_classes, common_classes
from margat.targets.question.refusals import counts_of, refusal
from margat.targets.question.words import kept_text

_TIME, _LABEL = "time", "label"
_PROBES = 5  # times, at which the entities with an answer are counted
_MOST_TRIED = 100  # entities for each that has an answer, beyond which they are sampled all the same


def add_empty_examples(draft: Draft) -> None:
    """As the table to predict, which comes first."""
    name = next(name for name in ("examples", "the question's examples") if name not in draft.roles)
    frame = pl.DataFrame(schema={ROW: pl.UInt32})
    draft.roles = {name: TableSchema(asked=True)} | draft.roles
    draft.tables = {name: Table(name, frame.lazy(), frame=frame)} | draft.tables
    draft.types[name] = {}


def _as_of(draft: Draft, text: str | None) -> float | None:
    assert draft.clock is not None
    return None if text is None else clock.moment_of(text, draft.clock, "--as-of")


# Who is asked about


def _existing_from(draft: Draft, question: Question) -> np.ndarray:
    """When each entity was known: at its own time, or else with the first row that leads to it."""
    if question.entities in draft.moments:
        return draft.moments[question.entities].known
    return first_uses(draft, "known")[question.entities]


def _is_sampled(ids: pl.Series, share: float) -> np.ndarray:
    """By a checksum of the id, so that an entity is in the sample at all its times, and in any copy of the tables."""
    if share >= 1:
        return np.ones(len(ids), bool)
    return np.array([zlib.crc32(name.encode()) for name in ids]) < share * 2**32


def _existing(draft: Draft, question: Question, times: list[float], now: Ask | None) -> Iterator[Asking]:
    ids = draft.ids[question.entities]
    exists, eligible = _existing_from(draft, question), _is_sampled(ids, 1.0 if now else question.share)
    if (
        now
        and not now.with_labels
        and draft.roles[question.entities].is_given
        and question.entities not in draft.moments
    ):
        exists = np.full(len(ids), -np.inf)  # a table with no time lists those with no history too
    if draft.given.slices is not None:  # the other entities are there only because a row links to them
        eligible &= draft.given.part.holds(key_parts(ids, len(question.key))[0])
    return (Asking(time, np.flatnonzero(eligible & (exists < time))) for time in times)


def named_entities(draft: Draft, question: Question, ids: list[str]) -> np.ndarray:
    """Their rows. A column's value that no row has yet is an entity with no history."""
    name, wanted = question.entities, pl.Series(ids, dtype=pl.String)
    if not (rows := locate(draft.ids[name], wanted)).has_nulls():
        return rows.to_numpy()
    new = wanted.filter(rows.is_null()).unique(maintain_order=True)
    if not draft.roles[name].values:
        remedy = f"Give one such as {draft.ids[name][0]!r}." if len(draft.ids[name]) else "Add its row."
        raise UnknownIdError(f"No row of {name} has the id {new[0][:60]!r}.", remedy)
    draft.notes.append(f"{len(new):,} of these ids, such as {new[0][:60]!r}, are in no row, and so have no history.")
    draft.ids[name] = pl.concat([draft.ids[name], new])
    frame = pl.DataFrame({"id": draft.ids[name]}).with_row_index(ROW, 1)
    draft.tables[name] = replace(draft.tables[name], frame=frame)
    return locate(draft.ids[name], wanted).to_numpy()


def _check_any(question: Question, count: int, when: str) -> None:
    if not count:
        options = [f"--{name.replace('_', '-')}" for name in ("where", "active_within") if getattr(question, name)]
        raise NoEntitiesError(
            f"No entity of {question.entities} can be asked about at {when}. "
            f"Check {', '.join([*options, 'the tables'])} and the time."
        )


# The examples


def _examples(labels: Labels, askings: list[Asking]) -> pl.DataFrame:
    """With no labels yet."""
    sizes, times = [len(each.entities) for each in askings], [each.time for each in askings]
    columns = {_TIME: np.repeat(times, sizes), "known_at": np.repeat(list(map(labels.known_at, times)), sizes)}
    return pl.DataFrame({"entity": np.concatenate([each.entities for each in askings]), **columns})


def _past_askings(draft: Draft, question: Question, labels: Labels, times: list[float]) -> list[Asking]:
    askings = EntityFilter(labels.tables).kept(_existing(draft, question, times, None))
    _check_any(question, sum(len(each.entities) for each in askings), "any time with a whole window after it")
    return askings


def _answered(labels: Labels, askings: list[Asking]) -> pl.DataFrame:
    """The examples that have an answer, entity by entity."""
    examples = _examples(labels, askings).with_columns(labels.of(askings).alias(_LABEL))
    return examples.drop_nulls(_LABEL).sort("entity", maintain_order=True)


def _without_giants(draft: Draft, question: Question, labels: Labels, examples: pl.DataFrame) -> pl.DataFrame:
    rows = labels.sources[0]
    return without_giants(draft, question, examples, rows.entities[rows.between(-np.inf, question.times[-1])])


def _fill_examples(draft: Draft, question: Question, examples: pl.DataFrame, now: Ask | None) -> np.ndarray:
    """The result is when each one's label is known."""
    assert draft.clock is not None
    main, entities, times = draft.main, examples["entity"].to_numpy(), examples[_TIME].to_numpy()
    moments, places = np.unique(times, return_inverse=True)
    names = draft.ids[question.entities].gather(entities)
    texts = pl.Series(question.time_texts(moments)).gather(places)
    columns = {"id": names if now else names + "@" + texts, "entity": names, _TIME: texts}
    if _LABEL in examples:
        draft.update(main, label=[_LABEL])
        columns[_LABEL] = as_classes(examples[_LABEL], question.classes)
    draft.tables[main] = replace(draft.tables[main], frame=pl.DataFrame(columns).with_row_index(ROW, 1))
    draft.ids[main], draft.links[main] = columns["id"], {"entity": entities}
    draft.moments[main] = replace(draft.clock, at=times, known=times)
    form = draft.roles[question.clock].time_format
    draft.update(main, id="id", links={"entity": question.entities}, time=_TIME, time_format=form)
    draft.types[main] = {_LABEL: "number" if question.is_number else "category"}
    if question.day is not None and question.window < 7 * question.day:
        draft.types[main][_TIME] = "date"
    else:  # in a longer window the day of the week tells nothing but the period
        draft.reasons[main, _TIME] = "it is the time"
    return examples["known_at"].to_numpy()


# At training


def _row_times(labels: Labels) -> np.ndarray:
    return np.concatenate([labels.tables.at[table] for table in labels.question.aggregated])


def _with_times(draft: Draft, question: Question, labels: Labels) -> Question:
    """With the past times to ask at, and the share of the entities, that give about as many examples as may train."""
    as_of, times, table = _as_of(draft, draft.options.as_of), _row_times(labels), question.aggregated[0]
    times = periods.without_strays(times[times < (np.inf if as_of is None else as_of)], question.window)
    if not len(times) or not any((rows.entities >= 0).any() for rows in labels.sources):
        raise MargatError(
            f"{table} has no row of any entity{' before --as-of' * (as_of is not None)}, so there is nothing to learn "
            "from. Give it more time."
        )
    question, end = periods.fitted_to_rows(question, table, times, as_of)
    if periods.are_monthly(question, times):
        draft.notes.append(
            f"The rows of {table} come on the same days of each month, so {question.within} may hold none of those "
            "days, or each of them twice. To ask about calendar months, pass --within 1mo."
        )
    possible, entity_filter = periods.past_times(question, end), EntityFilter(labels.tables)
    probes = [possible[place] for place in np.unique(np.linspace(0, len(possible) - 1, _PROBES).astype(int))]
    active = [entity_filter.active(each) for each in _existing(draft, question, probes, None)]
    kept = entity_filter.passing(active)
    places = np.repeat(np.arange(len(kept)), [len(each.entities) for each in kept])
    answered = np.bincount(places, labels.of(kept).is_not_null().to_numpy(), 1).max()
    entities = max(int(answered), len(active[-1].entities) // _MOST_TRIED, 1)
    past = periods.past_times(question, end, entities)
    found = {"times": past, "share": min(1.0, periods.MOST_EXAMPLES / (entities * len(past)))}
    if question.where is not None:
        found["kept"] = (len(kept[-1].entities), len(active[-1].entities))
    return question.model_copy(update=found | {"last_day": present.last_day(question, times[times < end])})


def _lower_thresholds(labels: Labels, askings: list[Asking]) -> list[str]:
    """Questions that compare the same quantity with a value that it does take."""
    quantity, values = labels.parsed.quantity, pl.Series(dtype=pl.Float64)
    with suppress(ExpressionError):  # if it is no number
        values = labels.values(quantity, "double", askings).drop_nulls().unique().sort()
    return [f"{text_of(quantity)} > {values[(len(values) - 1) // 2]:g}"] if len(values) > 1 else []


def _check_labels_differ(question: Question, labels: Labels, askings: list[Asking], examples: pl.DataFrame) -> None:
    trains_until = question.times[-1] - 2 * question.horizon * (0.9 if question.step.months else 1)  # months differ
    trained = as_classes(examples.filter(pl.col(_TIME) <= trains_until)[_LABEL], question.classes)
    if trained.n_unique() > 1:
        return
    if trained.is_empty():
        problem = "has no answer for any entity in the windows that train"
    elif trained[0] == OTHER:
        problem = "has no answer that recurs often enough to be learned as a class. For many values, ask for a list"
    else:
        answer = f"{trained[0]:g}" if question.is_number else repr(trained[0])
        answer = answer.lower() if question.answer == "truth" else answer
        problem = f"has the answer {answer} in every window that trains, so there is nothing to learn"
    early = [each for each in askings if each.time <= trains_until]
    thresholds = _lower_thresholds(labels, early) if early else []
    windows = periods.windows_to_try(question.closes(question.times[-1]) - question.start, question.day, 0.25)
    raise refusal(question.predict, problem, *thresholds, *windows, *counts_of(question.aggregated[0]))


def _with_classes(draft: Draft, question: Question, examples: pl.DataFrame) -> Question:
    times, known_at = examples[_TIME].to_numpy(), examples["known_at"].to_numpy()
    parts = splits.draw_by_time(np.ones(len(times), bool), times, known_at, splits.HELD_OUT)
    trained = examples[_LABEL].filter(parts == TRAIN)
    if classes := common_classes(trained):
        rare = trained.filter(~trained.is_in(classes))
        draft.notes.append(
            f"{rare.n_unique():,} of the answers' {trained.n_unique():,} values are too rare to be classes. They are "
            f"one class, {OTHER!r}, with {len(rare) / len(trained):.1%} of the training examples. A new value "
            "counts as that too."
        )
    return question.model_copy(update={"classes": classes})


def ask_for_training(draft: Draft, labels: Labels) -> tuple[Question, np.ndarray]:
    """The result is the question with the past times that were chosen, and when each example's label is known."""
    question = _with_times(draft, labels.question, labels)
    askings = _past_askings(draft, question, labels, question.times)
    examples = _answered(labels, askings)
    if question.answer == "class":
        question = _with_classes(draft, question, examples)
    _check_labels_differ(question, labels, askings, examples)
    return question, _fill_examples(draft, question, _without_giants(draft, question, labels, examples), None)


# By a trained run


def _times_with_labels(question: Question, labels: Labels) -> list[float]:
    """Those of training, and any later ones that a newer copy of the tables allows."""
    times = periods.without_strays(_row_times(labels), question.window)
    if not len(times):
        return []
    last, step = question.times[-1], periods.step_taken(question)
    trained_until = question.closes(last)
    end = periods.end_of_data(times, question.grain, trained_until) + 1e-9 * question.window
    later = step.later(last, np.arange(1, math.ceil((end - last) / step.length) + 1)).tolist()
    end = max(end, min(times[-1], trained_until))
    return [time for time in (*question.times, *later) if times[0] < time and question.closes(time) <= end]


def ask_at_past_times(draft: Draft, labels: Labels) -> np.ndarray:
    """The result is when each example's label is known."""
    question = labels.question
    examples = _answered(labels, _past_askings(draft, question, labels, _times_with_labels(question, labels)))
    _check_any(question, len(examples), "any time with an answer")
    return _fill_examples(draft, question, _without_giants(draft, question, labels, examples), None)


def _kept_now(draft: Draft, labels: Labels, time: float, now: Ask) -> Asking:
    question, entity_filter = labels.question, EntityFilter(labels.tables)
    active = entity_filter.active(next(_existing(draft, question, [time], now)))
    (kept,) = entity_filter.passing([active])
    if question.where is not None and (draft.given.slices is None or draft.given.slices.count == 1):
        draft.notes.append(kept_text(len(kept.entities), len(active.entities), question.time_text(time)))
    return kept


def ask_once(draft: Draft, labels: Labels, now: Ask, named: np.ndarray | None) -> np.ndarray:
    """About the entities that are `named`, or else about all that the question keeps."""
    question, asks = labels.question, now.several or (now,)
    given = {text: _as_of(draft, text or draft.options.as_of) for text in {each.as_of for each in asks}}
    times = [
        present.default_time(labels.tables, question, each) if (time := given[each.as_of]) is None else time
        for each in asks
    ]
    if named is None:
        askings = [_kept_now(draft, labels, times[0], now)]
    else:
        stops = np.cumsum([len(each.ids or ()) for each in asks])
        askings = list(map(Asking, times, np.split(named, stops[:-1])))
    if not len(askings[0].entities):
        _check_any(question, 0, question.time_text(times[0]))
    examples = _examples(labels, askings)
    if now.with_labels:
        examples = _without_giants(draft, question, labels, examples.with_columns(labels.of(askings).alias(_LABEL)))
    return _fill_examples(draft, question, examples, now)
