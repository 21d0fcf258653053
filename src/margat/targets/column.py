"""A column of labels, whose rows see every other row. The tables may have dates, but are a snapshot."""

from contextlib import suppress
from dataclasses import replace

from margat.errors import MargatError
from margat.tables.guessing import snapshots
from margat.tables.guessing.features import guess_formats
from margat.tables.guessing.keys import guess_keys, refuse_late_cells
from margat.tables.guessing.labels import find_labels, supervision_as_given, supervision_by_time
from margat.tables.guessing.outline import outline
from margat.tables.guessing.times import guess_snapshot_times
from margat.tables.schemas import loading
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.edge_lists import check_no_row_of_sums
from margat.tables.schemas.finishing import labelled_tables
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.schema import Schema
from margat.targets.dated import DatedTarget
from margat.targets.labels import begin_loading, labels_if_any, note_late_labels, refuse_as_of
from margat.targets.target import Target


class ColumnTarget(Target):
    @staticmethod
    def infer(draft: Draft) -> MatchedTables:
        refuse_as_of(draft)
        refuse_late_cells(draft)
        guess_keys(draft)
        guess_snapshot_times(draft)
        if draft.options.label_delay is not None:
            raise MargatError("--label-delay needs --time, or a `time` on the table to predict.")
        supervision = supervision_by_time if draft.roles[draft.main].split_by else supervision_as_given
        found = supervision(draft, find_labels(draft))
        note_late_labels(draft, found)
        doubt = None if found.labels is None else snapshots.time_doubt(draft)
        if doubt is not None and not found.masks and (time := snapshots.clear_time(draft)):
            with suppress(MargatError):  # if the other tables leave their times open, the doubt stands
                return DatedTarget.infer(outline(snapshots.timed_by(draft.given, time)))
        check_no_row_of_sums(draft, found.labels)
        guess_formats(draft, None, Schema(tables=draft.roles).edge_tables)
        return replace(
            labelled_tables(draft, found.labels), masks=found.masks, masks_drawn=found.drawn, time_doubt=doubt
        )

    @staticmethod
    def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
        begin_loading(draft, schema)
        loading.load_snapshot_times(draft, schema)
        labels, masks = labels_if_any(draft, schema)
        loading.load_formats(draft, schema)
        return replace(labelled_tables(draft, labels), masks=masks)
