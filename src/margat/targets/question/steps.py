"""The steps for a question, which makes its own table to predict."""

from dataclasses import replace

from margat.tables.columns.parsing import Parser
from margat.tables.guessing.features import guess_formats
from margat.tables.guessing.keys import guess_keys
from margat.tables.guessing.labels import guess_late_cells, supervision_by_time
from margat.tables.guessing.stale import late_starts, leave_out_stale_tables
from margat.tables.guessing.times import guess_times
from margat.tables.schemas import loading
from margat.tables.schemas.asking import Question
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.finishing import labelled_tables
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.schema import TELLS_THE_FUTURE, Schema
from margat.tables.schemas.supervision import LabelSource
from margat.targets.question import asking, measures, periods
from margat.targets.question.cutoff import drop_later_rows
from margat.targets.question.entities import EntityFilter, active_in
from margat.targets.question.labels import Labels
from margat.targets.question.refusals import counts_of, refusal
from margat.targets.question.rows import QuestionTables
from margat.targets.question.subject import find_subject, paths_from

_OVERLAP = 4  # how many windows usually hold one row


def _clocks(draft: Draft, question: Question) -> list[str]:
    """The tables that may set the clock."""
    return [end for _, end in paths_from(draft, question.aggregated[0])]


def _label_source(draft: Draft) -> LabelSource:
    return LabelSource(Parser(draft.tables[draft.main], notes=draft.notes), {})


def _check_names_no_future(draft: Draft, question: Question, of_predict: set[str]) -> None:
    """Of the columns that the answer reads, which the past answers read too."""
    for (table, column), reason in draft.reasons.items():
        if reason == TELLS_THE_FUTURE and f"{table}.{column}" in of_predict:
            problem = f"names {column}, which lies after its row's time. Give those events a table of their own."
            raise refusal(question.predict, problem, *counts_of(question.aggregated[0]))


def _dated(draft: Draft) -> Question:
    """Match and date the tables."""
    question = find_subject(draft)  # before the keys, since `--for-each` may make a link
    asking.add_empty_examples(draft)
    drop_later_rows(draft, _clocks(draft, question), question.entities)
    guess_keys(draft, question.for_each)
    guess_times(draft, _clocks(draft, question), question.entities)
    question = periods.on_clock(draft, question, question.aggregated[0])
    named = [each.table for each in (*question.aggregates, *question.where_aggregates)]
    leave_out_stale_tables(draft, named, question.window)
    return question.model_copy(update={"active_in": active_in(draft, question, question.aggregates)})


def infer(draft: Draft) -> MatchedTables:
    """It is asked at past times, whose answers are known."""
    draft.stamps_are_dates = True
    question = _dated(draft)
    tables = QuestionTables(draft, question)
    labels = Labels.with_types(tables, question)
    of_predict = set(tables.formats)
    EntityFilter(tables).check()
    question, known_at = asking.ask_for_training(draft, labels)
    question = question.model_copy(update={"formats": tables.formats})
    found = supervision_by_time(draft, _label_source(draft), known_at, _OVERLAP)
    early = guess_late_cells(draft, found.learned)
    guess_formats(draft, early, edge_tables=[], event_tables=[name for name in draft.roles if draft.roles[name].links])
    _check_names_no_future(draft, question, of_predict)
    from_early_rows = {
        "aggregates": measures.with_common_values(question, labels.measures, early),
        "distinct": measures.distinct_columns(draft, question, early),
        "late_starts": late_starts(draft, question.start + question.window),
    }
    question = question.model_copy(update=from_early_rows)
    return replace(
        labelled_tables(draft, found.labels, timed=True, question=question),
        masks=found.masks,
        masks_drawn=found.drawn,
        measures=measures.measures_of(draft, question, labels.measures),
        label_times=known_at,
    )


def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
    """It is asked at its past times, unless `ask` names one."""
    assert schema.question is not None
    loading.check_trained_for(draft.given.options, dict(schema.question))
    asking.add_empty_examples(draft)
    loading.load_keys(draft, schema)
    loading.load_times(draft, schema, [schema.question.clock])
    question = schema.question.model_copy(update={"zone": draft.zone})
    named = None if ask is None or ask.ids is None else asking.named_entities(draft, question, ask.ids)
    labels = Labels(QuestionTables(draft, question), question)
    known_at = asking.ask_at_past_times(draft, labels) if ask is None else asking.ask_once(draft, labels, ask, named)
    answers = loading.load_labels(draft, schema, _label_source(draft))
    loading.hide_late_cells(draft)
    loading.load_formats(draft, schema)
    tables = labelled_tables(draft, answers, timed=True, question=question)
    return replace(tables, measures=measures.measures_of(draft, question, labels.measures), label_times=known_at)
