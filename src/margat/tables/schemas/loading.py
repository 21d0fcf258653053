"""The steps that apply a complete schema to tables, in the order in which they are taken."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.labels import Labels, infer_labels, read_labels
from margat.tables.columns.types import ColumnFormat
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.dating import TimeSource, date_on_clock, date_snapshot, named_times, time_source
from margat.tables.schemas.draft import Draft, new_draft
from margat.tables.schemas.edge_lists import rename_roles
from margat.tables.schemas.keys import add_tables_of_values, match_ids, match_links
from margat.tables.schemas.late_cells import hide_future_cells, move_late_cells, unexplained_dates
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import ASKING_OPTIONS, SHARED_OPTIONS, Options
from margat.tables.schemas.row_filters import filter_rows
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.schemas.spans import is_duration
from margat.tables.schemas.supervision import LabelSource
from margat.tables.schemas.zoning import read_times, settle_calendar
from margat.tables.table import Table


def tables_named(names: list[str], given: dict[str, Table]) -> dict[str, Table]:
    """A run's tables are found by name. Files of edges may have other names, if they come in the same order."""
    missing = [name for name in names if name not in given]
    if not missing:
        return {name: given[name] for name in names}
    if len(given) == len(names) and (len(names) == 1 or next(iter(given)) == names[0] == "nodes"):
        return dict(zip(names, given.values(), strict=True))
    raise MargatError(
        f"The model was trained with a table {missing[0]!r}, and there is none. Give it, even if empty. It reads "
        f"{', '.join(names)}."
    )


def draft_for(schema: Schema, given: GivenTables) -> Draft:
    """With the roles of the user's tables. The later steps make the other tables again."""
    roles = {name: schema.tables[name] for name in schema.given_tables}
    as_of = given.draft.options().as_of if given.draft else None
    options = given.options.over(Options.of(**schema.model_dump(include=SHARED_OPTIONS), as_of=as_of))
    draft = new_draft(given, options, roles, tables_named(list(roles), given.tables))
    draft.earlier_calendar = schema.calendar
    return draft


def check_has_rows(draft: Draft) -> None:
    if (table := draft.tables[draft.main]).frame.is_empty():
        raise MargatError(f"{table.name}: has a header but no rows.")


def check_trained_for(options: Options, asked: Mapping[str, Any]) -> None:
    """`asked` has the options that said what to predict."""
    for name in ASKING_OPTIONS:
        if getattr(options, name) not in (None, False, asked.get(name)):
            raise MargatError(
                f"--{name.replace('_', '-')} is not what this model was trained for. Leave it out, or train anew."
            )


def _add_absent_cells(draft: Draft, name: str) -> None:
    """New rows may lack the cells that are not known yet."""
    roles, table = draft.roles[name], draft.tables[name]
    wanted = [*roles.known_at, *(when for when in roles.known_at.values() if not is_duration(when))]
    if absent := [column for column in wanted if not find(table.columns, column) and column not in roles.label]:
        empty = pl.repeat(None, table.frame.height, dtype=pl.String, eager=True)
        draft.tables[name] = table.with_columns(dict.fromkeys(absent, empty))


def load_keys(draft: Draft, schema: Schema) -> None:
    filter_rows(draft)
    for name in schema.edge_lists:
        rename_roles(draft, name)
    for name in draft.roles:
        _add_absent_cells(draft, name)
    match_ids(draft)
    match_links(draft)
    add_tables_of_values(draft, {name: table.id_words for name, table in schema.tables.items()})


def _read_time(draft: Draft, name: str, time: str) -> tuple[TimeSource, Moments]:
    roles, source = draft.roles[name], time_source(draft, name, time)
    parser, chosen = draft.parser(source.table), draft.types[source.table].get(source.column)
    form = roles.time_format
    if form is None or chosen or (form.type == "number" and parser.table.plain_numbers(source.column) is None):
        form = clock.time_format(parser, source.column, chosen)
    if chosen:
        draft.update(name, time_format=form)
    return source, read_times(draft, source.table, source.column, form, whole_days=roles.whole_days)


def _finish_dating(draft: Draft, schema: Schema) -> None:
    settle_calendar(draft)
    for name, roles in schema.tables.items():  # a date that says when a cell is known is read as its feature is
        for column, form in roles.features.items() if roles.is_given or roles.late_of else ():
            if form.type == "date":
                draft.types[roles.late_of or name].setdefault(column, form.spelled)


def load_snapshot_times(draft: Draft, schema: Schema) -> None:
    for name, time in named_times(draft):
        date_snapshot(draft, name, *_read_time(draft, name, time))
    _finish_dating(draft, schema)


def load_times(draft: Draft, schema: Schema, first: Sequence[str] = ()) -> None:
    """On one clock, which one of the `first` tables sets."""
    draft.stamps_are_dates = True
    for name, time in named_times(draft, first):
        saved_format = draft.roles[name].time_format
        source, moments = _read_time(draft, name, time)
        if moments.kind == "zoned" and schema.calendar is None:
            raise MargatError(
                f"{moments.place} has a time zone, and the times in training had none. Write it as they were, on the "
                "same clock and with no zone."
            )
        if draft.clock is None:
            moments = clock.as_trained(moments, saved_format, schema.epoch_unit)
        date_on_clock(draft, name, source, moments)
    _finish_dating(draft, schema)


def load_labels(draft: Draft, schema: Schema, source: LabelSource) -> Labels | None:
    if not (columns := draft.roles[draft.main].label):
        return None
    form, chosen = schema.label_format, draft.types[draft.main].get(columns[0])
    if form is None:  # the model learned from labels that were in no table
        return infer_labels(source.parser, columns, chosen, source.train)
    if chosen == "category":
        form = form.model_copy(update={"missing": []})
    return read_labels(source.parser, columns, form, source.train)


def hide_late_cells(draft: Draft) -> None:
    """Of dated examples. Dates can't be compared with times that are plain numbers."""
    move_late_cells(draft)
    if draft.moments[draft.main].unit is None:
        return
    columns = {}
    for name, roles in draft.roles.items():
        saved = [column for column, form in roles.features.items() if form.type == "date"]
        columns[name] = [found for column in saved if (found := find(draft.tables[name].columns, column))]
    for dates in unexplained_dates(draft, columns):
        hide_future_cells(draft, dates)


def _remembered_formats(table: TableSchema, options: Options) -> dict[str, ColumnFormat]:
    """A run's formats. The user can name another order for a date, but a column's type is the model's."""
    formats = dict(table.columns)
    for name, kind in options.types.items():
        column = find(list(formats), name)
        if column and formats[column].type == "date" and kind.startswith("date-"):
            formats[column] = formats[column].model_copy(update={"date_order": kind.removeprefix("date-")})
    return formats


def load_formats(draft: Draft, schema: Schema) -> None:
    for name in draft.tables:
        draft.update(name, columns=_remembered_formats(schema.tables[name], draft.options))
