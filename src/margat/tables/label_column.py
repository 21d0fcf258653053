"""The steps for tables whose labels are a column."""

from contextlib import suppress
from dataclasses import replace

from margat.errors import MargatError
from margat.tables.guessing import snapshots
from margat.tables.guessing.features import guess_formats
from margat.tables.guessing.keys import guess_keys
from margat.tables.guessing.labels import find_labels, guess_late_cells, guess_supervision
from margat.tables.guessing.outline import outline
from margat.tables.guessing.stale import leave_out_stale_tables
from margat.tables.guessing.times import guess_times
from margat.tables.schemas import clock, loading
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.edge_lists import check_no_row_of_sums
from margat.tables.schemas.finishing import labelled_tables
from margat.tables.schemas.late_cells import label_times
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.roles import label_columns_if_any
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.supervision import LabelSource, label_options, labels_from_table, labels_in, own_split


def _refuse_as_of(draft: Draft) -> None:
    if draft.options.as_of is not None:
        raise MargatError("--as-of is for a question. Any other row is predicted as of its own time.")


def _label_delay(draft: Draft) -> float | None:
    if draft.options.label_delay is None:
        return None
    if not draft.timed:
        raise MargatError("--label-delay needs --time, or a `time` on the table to predict.")
    return clock.duration(draft.options.label_delay, draft.moments[draft.main], "--label-delay")


def infer(draft: Draft) -> MatchedTables:
    _refuse_as_of(draft)
    guess_keys(draft)
    guess_times(draft)
    delay, known_at, early = _label_delay(draft), None, None
    if draft.timed:
        leave_out_stale_tables(draft, draft.main)
        known_at = label_times(draft, delay)
    found = guess_supervision(draft, find_labels(draft), known_at)
    if found.late:
        draft.notes.append(
            f"{found.late:,} rows neither train nor validate, since their labels were unknown when the next part "
            "begins."
        )
    doubt = None if found.labels is None else snapshots.time_doubt(draft)
    if doubt is not None and not found.masks and (time := snapshots.clear_time(draft)):
        with suppress(MargatError):  # if the other tables leave their times open, the doubt stands
            return infer(outline(snapshots.timed_by(draft.given, time)))
    check_no_row_of_sums(draft, found.labels)
    if draft.timed:
        early = guess_late_cells(draft, found.learned)
    guess_formats(draft, early, Schema(tables=draft.roles, timed=draft.timed).edge_tables)
    tables = labelled_tables(draft, found.labels, label_delay=delay)
    return replace(tables, masks=found.masks, masks_drawn=found.drawn, time_doubt=doubt, label_times=known_at)


def _labels_if_any(draft: Draft) -> LabelSource:
    options, table = label_options(draft), draft.all_rows(draft.main)
    if draft.given.labels is not None:
        return labels_from_table(draft, draft.given.labels, options)
    split = own_split(draft, options)
    return labels_in(draft, table, label_columns_if_any(table, options, split.free, draft.notes), split)


def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
    loading.check_has_rows(draft)
    loading.check_trained_for(draft.given.options, {})
    _refuse_as_of(draft)
    loading.load_keys(draft, schema)
    loading.load_times(draft, schema)
    known_at = label_times(draft, schema.label_delay) if draft.timed else None
    source = _labels_if_any(draft)
    labels = loading.load_labels(draft, schema, source)
    check_no_row_of_sums(draft, labels)
    if draft.timed:
        loading.hide_late_cells(draft)
    loading.load_formats(draft, schema)
    tables = labelled_tables(draft, labels, label_delay=schema.label_delay)
    return replace(tables, masks=source.masks, label_times=known_at)
