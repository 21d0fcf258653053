"""Decides how each column with no other role is read as a feature."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.inference import SECOND_ID, as_linked_ids, infer_format
from margat.tables.columns.parsing import STRAYS, Parser, as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.schemas.clock import is_named_like_a_time, may_hold_serial_dates
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.schema import KNOWN_LATER, MAKES_THE_LABEL
from margat.tables.table import Table

_MOST_IGNORED_NOTES = 20
_CODE_NAME = re.compile(r"(?i:(^|[\s_.-])(no|nr|code|sku|ref)$)|[a-z](No|Nr|Code|Ref)$")
_REPEATS = 5  # rows per value, as for any other category
_MOST_EDGE_TYPES = 16  # the rest are one kind


def _recurs(cells: pl.Series) -> bool:
    return not cells.dtype.is_nested() and 1 < cells.n_unique() < len(cells) / _REPEATS


def _event_format(parser: Parser, column: str) -> ColumnFormat:
    """In a question's rows, a code or a name that recurs, as an invoice's or a product's does, is for counting by."""
    cells = parser.table.values(column)
    if _CODE_NAME.search(column) and not cells.dtype.is_float() and _recurs(cells):
        return ColumnFormat(type="category")
    form = infer_format(parser, column)
    return ColumnFormat(type="category") if form.type == "text" and _recurs(cells) else form


def _inferred_formats(
    draft: Draft, name: str, table: Table, *, on_edges: bool, is_event: bool
) -> dict[str, ColumnFormat]:
    """In order of name, so that the columns' order changes nothing."""
    named, types, parser = draft.roles[name], dict(draft.types[name]), Parser(table, draft.options.decimal, draft.notes)
    reasons = {column: reason for (owner, column), reason in draft.reasons.items() if owner == name}
    reasons |= {
        column: KNOWN_LATER for column in named.known_at if column in table.columns and not table.values(column).count()
    }
    reasons[named.edge_type or ""] = "it is the kind of edge"
    if named.time is not None and named.time_format is not None and named.time not in types:
        # A counter says only how late a row is. A date also has its place in the week and the day.
        if named.time_format.type == "date":
            types[named.time] = "date" if named.late_of else named.time_format.spelled
        else:
            reasons[named.time] = "it is the time"
    taken = {named.id, named.split, named.graph_id, *named.label, *named.masks, *named.links}
    links = [column for column in named.links if column in table.columns]
    formats, unasked = {}, []
    for column in sorted(set(table.columns) - taken, key=lambda column: (len(column), column.casefold(), column)):
        is_a_time = column == named.time or is_named_like_a_time(column)
        if is_a_time and column not in types and may_hold_serial_dates(table, column):
            parser.note(
                column,
                "may hold a spreadsheet's dates as day numbers. They are read as plain numbers, with no weekday, and "
                "are not compared with any date. Export them as dates; or, if they are none, pass "
                f"--type '{column}=number'.",
            )
        if column in reasons and (types.get(column) != "ignore" or reasons[column] == MAKES_THE_LABEL):
            formats[column] = ColumnFormat(type="ignore", reason=reasons[column])
            continue
        formats[column] = (
            _event_format(parser, column)
            if is_event and column not in types
            else infer_format(parser, column, types.get(column))
        )
        if formats[column].type == "number" and column not in types:
            formats[column] = as_linked_ids(parser, column, links) or formats[column]
        if on_edges and formats[column].type == "text":
            formats[column] = ColumnFormat(type="ignore", reason="text on edges is not supported")
        if formats[column].type == "ignore" and types.get(column) != "ignore":
            unasked.append(column)
    formats |= dict.fromkeys(table.unread, ColumnFormat(type="ignore", reason="as asked"))
    for column in unasked[:_MOST_IGNORED_NOTES]:
        shown = column if name == draft.main else f"{column} ({name})"
        note = f"Column {shown!r} is not used as a feature: {formats[column].reason}."
        is_spare_id = (formats[column].type, formats[column].reason) == SECOND_ID and not draft.roles[name].id
        if is_spare_id and name == draft.main and table.values(column).is_unique().all():
            note += " To have the rows named by it, pass it as --id."
        draft.notes.append(note)
    return formats


def _find_edge_types(draft: Draft, name: str, table: Table) -> None:
    column = draft.column(name, draft.roles[name].edge_type or "", "edge type")
    counts = as_text(table.values(column)).drop_nulls().value_counts().sort("count", "value", descending=[True, False])
    if len(counts) > _MOST_EDGE_TYPES:
        draft.notes.append(
            f"{table.name}: all but the {_MOST_EDGE_TYPES} commonest values of {column!r} are one kind of edge."
        )
    draft.update(name, edge_type=column, edge_types=sorted(counts["value"][:_MOST_EDGE_TYPES]))


def guess_formats(
    draft: Draft, early: dict[str, np.ndarray] | None, edge_tables: Collection[str], event_tables: Collection[str] = ()
) -> None:
    """From the rows that training sees: those flagged `early`, or all. The rows of `event_tables` will be counted."""
    for name, table in draft.tables.items():
        notes = len(draft.notes)
        if early is not None and not early[name].all():
            table = table.only(np.flatnonzero(early[name]))
        if draft.roles[name].edge_type is not None:
            if name not in edge_tables:
                raise MargatError(
                    f"{table.name}: only a table of edges, with exactly two links, can have an `edge_type`."
                )
            _find_edge_types(draft, name, table)
        formats = _inferred_formats(draft, name, table, on_edges=name in edge_tables, is_event=name in event_tables)
        draft.update(name, columns=formats)
        if table is not draft.tables[name]:  # the stray words of all its rows are counted once it is encoded
            draft.notes[notes:] = [note for note in draft.notes[notes:] if STRAYS not in note]
