"""Finds the labels and their format, and which rows they let training see."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat._arrays import labelled
from margat.errors import MargatError
from margat.tables.columns.labels import Labels, infer_labels, unsure_label
from margat.tables.columns.parsing import Parser
from margat.tables.guessing.dates import leave_out_future_dates, type_stamps_as_dates
from margat.tables.guessing.times import note_hidden_parents
from margat.tables.names import find
from margat.tables.schemas import clock, roles, splits
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.late_cells import move_late_cells
from margat.tables.schemas.options import Options
from margat.tables.schemas.supervision import LabelSource, label_options, labels_from_table, labels_in, own_split
from margat.tables.split_names import NO_PART, TRAIN, VAL, masks_of, parts_of


class Supervision(NamedTuple):
    labels: Labels | None
    masks: dict[str, np.ndarray]  # `train_mask` and the others; empty if the table has no split
    drawn: bool = False  # by time
    learned: np.ndarray | None = None  # flags the rows that will train or validate, where time decides that
    late: int = 0  # rows in no part, since their labels came too late


def _with_split_named(draft: Draft, options: Options) -> Options:
    table = draft.all_rows(draft.main)
    if not options.split or find(table.columns, options.split):
        return options
    return replace(options, split=(draft.labels or table).column(options.split, "--split"))


def find_labels(draft: Draft) -> LabelSource:
    options, table = _with_split_named(draft, label_options(draft)), draft.all_rows(draft.main)
    if draft.labels is None:
        split = own_split(draft, options)
        source = labels_in(draft, table, roles.label_columns(table, options, split.free, draft.notes), split)
    else:
        source = labels_from_table(draft, draft.labels, options)
    for name, kind in draft.types[draft.main].items():
        if kind == "labels" and name not in draft.roles[draft.main].label:
            raise MargatError(f"Only the label column can have the type 'labels', and {name!r} is not it. Use 'text'.")
    return source


def _labels(draft: Draft, parser: Parser, train: np.ndarray, notes: list[str]) -> Labels:
    columns, types = draft.roles[draft.main].label, draft.types[draft.main]
    parser = Parser(parser.table, parser.decimal, notes)
    labels = infer_labels(parser, columns, types.get(columns[0]), train)
    return labels if columns[0] in types else replace(labels, unsure=unsure_label(parser, columns[0], labels))


def _split_times(draft: Draft) -> np.ndarray:
    named, parser = draft.roles[draft.main], draft.parser(draft.main)
    if named.split_by is None or find([named.time or ""], named.split_by):
        return draft.moments[draft.main].at
    column = draft.column(draft.main, named.split_by, "split_by")
    times = clock.read_moments(
        parser, column, clock.time_format(parser, column, draft.types[draft.main].get(column))
    ).at
    if np.isnan(times).any():
        raise parser.refuse(column, np.isnan(times), "is not a time", "Give every row its time, or remove the row.")
    return times


def _held_out_share(y: np.ndarray, times: np.ndarray, overlap: int) -> float:
    """From the earlier half of the labels, none of which will test."""
    has_label = labelled(y)
    if not has_label.any():
        return splits.HELD_OUT
    earlier = has_label & (times <= np.median(times[has_label]))
    return splits.held_out_share(y[earlier], int(has_label.sum()) // overlap + 1)


def supervision_as_given(draft: Draft, source: LabelSource) -> Supervision:
    """Where time has no say in the split."""
    parser, masks = source
    return Supervision(
        _labels(draft, parser, source.train, draft.notes) if draft.roles[draft.main].label else None, masks
    )


def supervision_by_time(
    draft: Draft, source: LabelSource, label_times: np.ndarray | None = None, overlap: int = 1
) -> Supervision:
    """`overlap` is how many examples usually share one outcome."""
    parser, masks = source
    if not draft.roles[draft.main].label:
        return Supervision(None, masks)
    drawn = bool(draft.roles[draft.main].split_by or not masks)
    y, times = _labels(draft, parser, source.train, []).y, _split_times(draft)
    has_label = labelled(y)
    if drawn:
        before = has_label
        parts = splits.draw_by_time(has_label, times, label_times, _held_out_share(y, times, overlap))
        masks = masks_of(parts)
    else:
        given = np.where(has_label, parts_of(**masks), NO_PART)
        before = given != NO_PART
        parts = splits.without_late_labels(given, times, label_times)
        if moved := np.count_nonzero((given == TRAIN) & (parts == VAL)):
            draft.notes.append(f"No later rows could validate, so the latest {moved:,} training rows do.")
    train = parts == TRAIN
    labels = _labels(draft, parser, train if train.any() else has_label, draft.notes)
    late = int(np.count_nonzero(before & (parts == NO_PART)))
    return Supervision(labels, masks, drawn, np.isin(parts, (TRAIN, VAL)), late)


def _early_rows(draft: Draft, learned: np.ndarray | None) -> dict[str, np.ndarray]:
    """Flags each table's rows that were known by the last of the `learned` examples."""
    known = draft.row_times("known")
    last = known[draft.main][learned].max() if learned is not None and learned.any() else np.inf
    return {name: times <= last for name, times in known.items()}


def guess_late_cells(draft: Draft, learned: np.ndarray | None) -> dict[str, np.ndarray]:
    """Of dated examples. The result flags each table's rows that training sees."""
    type_stamps_as_dates(draft)
    note_hidden_parents(draft)
    move_late_cells(draft)
    early = _early_rows(draft, learned)
    leave_out_future_dates(draft, early)
    return early
