"""Finds the columns of the labels and of the split, in the table to predict or in a table of labels."""

from typing import NamedTuple

import numpy as np

from margat.errors import MargatError
from margat.tables.columns.labels import read_split, without_labels
from margat.tables.columns.masks import mask_columns, read_masks
from margat.tables.columns.parsing import Parser
from margat.tables.names import find
from margat.tables.schemas import roles
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.label_table import labels_by_node
from margat.tables.schemas.options import Options
from margat.tables.table import Table


class LabelSource(NamedTuple):
    parser: Parser  # of the table that holds the labels, with a row for each row to predict
    masks: dict[str, np.ndarray]  # `train_mask` and the others; empty if there is no split

    @property
    def train(self) -> np.ndarray:
        """Flags the rows whose labels decide whatever shapes the model, such as the classes."""
        return self.masks.get("train_mask", np.ones(self.parser.table.frame.height, bool))


class Split(NamedTuple):
    column: str | None
    mask_columns: list[str]
    masks: dict[str, np.ndarray]  # that either gives
    free: list[str]  # the columns that may still be the labels


def label_options(draft: Draft) -> Options:
    named = draft.roles[draft.main]
    return draft.options.over(Options(label=named.label, split=named.split))


def _split(parser: Parser, free: list[str], options: Options) -> Split:
    flags = mask_columns(parser, free)
    named_a_mask = options.split is not None and find(flags, options.split) is not None
    split = None if named_a_mask else roles.split_column(parser.table, options, free)
    free = [name for name in free if name != split and name not in flags]
    if split and parser.table.values(split).count():
        if flags:
            parser.note(split, f"gives the split, so the masks such as {flags[0]!r} are not used.")
        return Split(split, flags, read_split(parser, split), free)
    return Split(split, flags, read_masks(parser, flags) if flags else {}, free)


def own_split(draft: Draft, options: Options) -> Split:
    """In the table to predict."""
    table, named, types = draft.all_rows(draft.main), draft.roles[draft.main], draft.types[draft.main]
    taken = {named.id, named.graph_id, *named.links, *named.columns}
    free = [name for name in table.columns if name not in taken and types.get(name) != "ignore"]
    return _split(Parser(table, options.decimal, draft.notes), free, options)


def labels_in(draft: Draft, table: Table, label: list[str], split: Split) -> LabelSource:
    """Give these columns their roles. A split by time overrules any column's."""
    by_time = draft.roles[draft.main].split_by is not None
    if by_time and split.column:
        draft.notes.append(
            f"Column {split.column!r} is not used, since the split follows {draft.roles[draft.main].split_by!r}."
        )
        draft.types[draft.main][split.column] = "ignore"
    draft.update(draft.main, label=label, split=None if by_time else split.column, masks=split.mask_columns)
    parser = Parser(table, draft.options.decimal, draft.notes)
    if label and draft.options.missing_label:
        parser = without_labels(parser, label, draft.options.missing_label)
    return LabelSource(parser, {} if by_time else split.masks)


def _columns_of_label_table(labels: Table, free: list[str], options: Options, notes: list[str]) -> list[str]:
    """Its only column holds the labels, whatever its name."""
    if len(free) == 1:
        return free
    found = roles.label_columns(labels, options, free, notes)
    if not found:
        raise MargatError(f"{labels.name}: can't tell which column holds the labels. Pass --label.")
    if unused := [name for name in free if name not in found]:
        notes.append(f"{labels.name}: gives only the labels and the split, so column {unused[0]!r} is not used.")
    return found


def labels_from_table(draft: Draft, labels: Table, options: Options) -> LabelSource:
    """That of `--labels`. Where both tables give a split, its own counts."""
    main, notes, types = draft.main, draft.notes, draft.types[draft.main]
    if main not in draft.ids:
        raise MargatError(f"--labels is matched by id, and {draft.tables[main].name} has none. Pass --id.")
    keys = draft.ids[main] if draft.graph_keys is None else draft.graph_keys
    labels = labels_by_node(labels, draft.roles[main], keys, draft.graph_keys is not None, notes)
    ours = own_split(draft, options)
    free = [name for name in labels.columns if types.get(name) != "ignore"]
    theirs = _split(Parser(labels, options.decimal, notes), free, options)
    label = _columns_of_label_table(labels, theirs.free, options, notes)
    if own := find(draft.tables[main].columns, *label, "label"):
        notes.append(f"The labels come from {labels.name}, so column {own!r} of {draft.tables[main].name} is not used.")
        types[own] = "ignore"
    split = Split(
        ours.column or theirs.column, ours.mask_columns or theirs.mask_columns, theirs.masks or ours.masks, []
    )
    return labels_in(draft, labels, label, split)
