"""Reads the labels and the split of the table to predict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat._arrays import labelled
from margat.errors import MargatError
from margat.tables.columns.labels import Labels, read_labels, read_split, unsure_label, without_labels
from margat.tables.columns.masks import mask_columns, read_masks
from margat.tables.columns.parsing import Parser
from margat.tables.names import find
from margat.tables.schemas import clock, roles, splits
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.label_table import labels_by_node
from margat.tables.schemas.options import Options
from margat.tables.split_names import NO_PART, TRAIN, VAL, masks_of, parts_of
from margat.tables.table import Table

_OVERLAP = 4  # how many of a question's windows usually hold one row


class Supervision(NamedTuple):
    labels: Labels | None
    masks: dict[str, np.ndarray]  # `train_mask` and the others; empty if the table has no split
    drawn: bool  # by time
    learned: np.ndarray | None  # flags the rows that will train or validate, where time decides that


def _split(
    parser: Parser, free: list[str], options: Options, *, required: bool
) -> tuple[str | None, list[str], dict[str, np.ndarray]]:
    """The split column, the columns that are masks, and the split that either gives."""
    flags = mask_columns(parser, free)
    named_a_mask = options.split is not None and find(flags, options.split) is not None
    split = None if named_a_mask else roles.split_column(parser.table, options, free, required=required)
    if split and parser.table.values(split).count():
        if flags:
            parser.note(split, f"gives the split, so the masks such as {flags[0]!r} are not used.")
        return split, flags, read_split(parser, split)
    return split, flags, read_masks(parser, flags) if flags else {}


def _columns_of_label_table(labels: Table, free: list[str], options: Options, notes: list[str]) -> list[str]:
    """Its only column holds the labels, whatever its name."""
    if len(free) == 1:
        return free
    found = roles.label_columns(labels, options, free, notes, required=True)
    if not found:
        raise MargatError(f"{labels.name}: can't tell which column holds the labels. Pass --label.")
    if unused := [name for name in free if name not in found]:
        notes.append(f"{labels.name}: gives only the labels and the split, so column {unused[0]!r} is not used.")
    return found


def _label_table(draft: Draft) -> Table | None:
    """That of `--labels`, with a row for each row of the table to predict."""
    table, main = draft.given.labels, draft.main
    if table is None and draft.given.draft is None:
        table = draft.given.tables.get("labels")
    if table is None:
        return None
    if main not in draft.ids:
        raise MargatError(f"--labels is matched by id, and {draft.tables[main].name} has none. Pass --id.")
    keys = draft.ids[main] if draft.graph_keys is None else draft.graph_keys
    return labels_by_node(table, draft.roles[main], keys, draft.graph_keys is not None, draft.notes)


def _find_columns(draft: Draft, label_table: Table | None) -> tuple[Parser, dict[str, np.ndarray]]:
    """Name the label and split columns. The result is a parser of the labels' table, and the masks."""
    main = draft.main
    notes = draft.notes
    required = draft.known is None  # beside a trained run, the labels and the split may be absent
    table = draft.every_row or draft.tables[main]
    named = draft.roles[main]
    types = draft.types[main]
    in_schema = Options(label=named.label, split=named.split)
    options = in_schema if named.asked else draft.options.over(in_schema)
    taken = {named.id, named.graph_id, *named.links, *(draft.known.tables[main].columns if draft.known else ())}
    free = [name for name in table.columns if name not in taken and types.get(name) != "ignore"]
    parser = Parser(table, options.decimal, notes)
    split, flags, masks = _split(parser, free, options, required=required and label_table is None)
    if label_table is None:
        free = [name for name in free if name != split and name not in flags]
        label = roles.label_columns(table, options, free, notes, required=required)
    else:
        parser = Parser(label_table, options.decimal, notes)
        free = [name for name in label_table.columns if types.get(name) != "ignore"]
        own_split, own_flags, own_masks = _split(parser, free, options, required=required and split is None)
        split = split or own_split
        flags = flags or own_flags
        masks = own_masks or masks  # where both tables give a split, that of the label table counts
        free = [name for name in free if name != own_split and name not in own_flags]
        label = _columns_of_label_table(label_table, free, options, notes)
        if own := find(draft.tables[main].columns, *label, "label"):
            notes.append(f"The labels come from {label_table.name}, so column {own!r} of {table.name} is not used.")
            types[own] = "ignore"
    if required and (misplaced := [name for name, kind in types.items() if kind == "labels" and name not in label]):
        raise MargatError(
            f"Only the label column can have the type 'labels', and {misplaced[0]!r} is not it. Use 'text'."
        )
    if named.split_by and split and required:
        notes.append(f"Column {split!r} is not used, since the split follows {named.split_by!r}.")
        types[split] = "ignore"
    draft.update(main, label=label, split=None if named.split_by else split, masks=flags)
    if label and options.missing_label:
        parser = without_labels(parser, label, options.missing_label)
    return parser, {} if named.split_by else masks


def _read_labels(draft: Draft, parser: Parser, train: np.ndarray, notes: list[str]) -> Labels:
    """Whatever shapes the model, such as the classes, is decided from the rows that `train`."""
    columns, types = draft.roles[draft.main].label, draft.types[draft.main]
    parser, known = Parser(parser.table, parser.decimal, notes), draft.known.label_format if draft.known else None
    labels = read_labels(parser, columns, types.get(columns[0]), known, train)
    if draft.known is None and columns[0] not in types:
        return replace(labels, unsure=unsure_label(parser, columns[0], labels))
    return labels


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


def _held_out_share(draft: Draft, y: np.ndarray, times: np.ndarray) -> float:
    """From the earlier half of the labels, none of which will test."""
    has_label = labelled(y)
    if not has_label.any():
        return splits.HELD_OUT
    earlier = has_label & (times <= np.median(times[has_label]))
    overlap = _OVERLAP if draft.roles[draft.main].asked else 1
    return splits.held_out_share(y[earlier], int(has_label.sum()) // overlap + 1)


def read_supervision(draft: Draft, label_times: np.ndarray | None) -> Supervision:
    parser, masks = _find_columns(draft, _label_table(draft))
    if not draft.roles[draft.main].label:
        return Supervision(None, masks, False, None)
    train = masks.get("train_mask", np.ones(parser.table.frame.height, bool))
    drawn = draft.known is None and bool(draft.roles[draft.main].split_by or (draft.timed and not masks))
    if draft.known is not None or not (drawn or draft.timed):
        return Supervision(_read_labels(draft, parser, train, draft.notes), masks, False, None)
    y = _read_labels(draft, parser, train, []).y
    has_label = labelled(y)
    if drawn:
        before = has_label
        times = _split_times(draft)
        parts = splits.draw_by_time(has_label, times, label_times, _held_out_share(draft, y, times))
        masks = masks_of(parts)
    else:
        given = np.where(has_label, parts_of(**masks), NO_PART)
        before = given != NO_PART
        parts = splits.without_late_labels(given, _split_times(draft), label_times)
        moved = np.count_nonzero((given == TRAIN) & (parts == VAL))
        if moved:
            draft.notes.append(f"No later rows could validate, so the latest {moved:,} training rows do.")
    late = np.count_nonzero(before & (parts == NO_PART))
    if late and not draft.roles[draft.main].asked:
        draft.notes.append(
            f"{late:,} rows neither train nor validate, since their labels were unknown when the next part begins."
        )
    train = parts == TRAIN
    labels = _read_labels(draft, parser, train if train.any() else has_label, draft.notes)
    return Supervision(labels, masks, drawn, np.isin(parts, (TRAIN, VAL)))
