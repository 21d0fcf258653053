"""The steps that any column of labels takes, with or without a time."""

import numpy as np

from margat.errors import MargatError
from margat.tables.columns.labels import Labels
from margat.tables.guessing.labels import Supervision
from margat.tables.schemas import loading
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.edge_lists import check_no_row_of_sums
from margat.tables.schemas.label_expression import work_out_label_if_any
from margat.tables.schemas.roles import label_columns_if_any
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.supervision import label_options, labels_from_table, labels_in, own_split


def refuse_as_of(draft: Draft) -> None:
    if draft.options.as_of is not None:
        raise MargatError("--as-of is for a question. Any other row is predicted as of its own time.")


def note_late_labels(draft: Draft, found: Supervision) -> None:
    if found.late:
        draft.notes.append(
            f"{found.late:,} rows neither train nor validate, since their labels were unknown when the next part "
            "begins."
        )


def begin_loading(draft: Draft, schema: Schema) -> None:
    loading.check_has_rows(draft)
    loading.check_trained_for(draft.given.options, {})
    refuse_as_of(draft)
    loading.load_keys(draft, schema)
    work_out_label_if_any(draft)


def labels_if_any(draft: Draft, schema: Schema) -> tuple[Labels | None, dict[str, np.ndarray]]:
    """With the masks of their split."""
    options, table = label_options(draft), draft.all_rows(draft.main)
    if draft.labels is not None:
        source = labels_from_table(draft, draft.labels, options)
    else:
        split = own_split(draft, options)
        source = labels_in(draft, table, label_columns_if_any(table, options, split.free, draft.notes), split)
    labels = loading.load_labels(draft, schema, source)
    check_no_row_of_sums(draft, labels)
    return labels, source.masks
