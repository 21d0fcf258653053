"""Gives every column of the user's tables its role, step by step, and matches their links to rows."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from margat._progress import step
from margat.errors import MargatError
from margat.tables.columns.dates import as_iso
from margat.tables.columns.ids import check_no_total, id_text
from margat.tables.columns.links import made_up_ids
from margat.tables.columns.parsing import as_text
from margat.tables.formats.lines import ROW
from margat.tables.formats.matrix import read_matrix
from margat.tables.names import find
from margat.tables.questions.refusals import suggesting
from margat.tables.schemas import clock, late_cells, snapshots
from margat.tables.schemas.dating import date_tables, note_hidden_parents, type_stamps_as_dates
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.features import chosen_types, edge_type_codes, find_formats
from margat.tables.schemas.keys import match_ids, match_links
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.options import SHARED_OPTIONS, Options
from margat.tables.schemas.pair import draft_of_pair
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.stale import leave_out_stale_tables
from margat.tables.schemas.supervision import read_supervision
from margat.tables.schemas.zoning import settle_calendar
from margat.tables.table import Table

if TYPE_CHECKING:
    from margat.tables.questions.steps import Questioning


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


def draft_of_schema(given: GivenTables, known: Schema | None) -> Draft:
    if known is None:
        assert given.draft is not None
        roles = {name: entry.roles() for name, entry in given.draft.tables.items()}
        options = given.options.over(given.draft.options())
        timed = bool(given.draft.main.time) or options.is_question
    else:
        roles = {name: known.tables[name] for name in known.given_tables}
        as_of = given.draft.question.as_of if given.draft else None
        saved_options = Options.of(**known.model_dump(include=SHARED_OPTIONS), as_of=as_of)
        options = given.options.over(saved_options)
        timed = known.timed
    tables = tables_named(list(roles), given.tables)
    main = next(iter(tables.values()))
    may_be_empty = known is not None and (known.question is not None or known.links is not None)
    if main.frame.is_empty() and not may_be_empty:
        raise MargatError(f"{main.name}: has a header but no rows.")
    types = {name: chosen_types(options, list(tables.values()), required=known is None) for name in tables}
    for name, entry in given.draft.tables.items() if given.draft else ():
        if name in tables:
            own = Options(ignore=entry.ignore, types=entry.types)
            types[name] = chosen_types(own, [tables[name]], required=known is None) | types[name]
    return Draft(given, known, options, list(given.notes), roles, tables, types, timed)


def _label_delay(draft: Draft) -> float | None:
    if draft.known is not None:
        return draft.known.label_delay
    if draft.options.label_delay is None:
        return None
    if not draft.timed:
        raise MargatError("--label-delay needs --time, or a `time` on the table to predict.")
    return clock.duration(draft.options.label_delay, draft.moments[draft.main], "--label-delay")


def _early_rows(draft: Draft, learned: np.ndarray | None) -> dict[str, np.ndarray]:
    """Flags each table's rows that were known by the last of the `learned` examples."""
    known = draft.row_times("known")
    last = known[draft.main][learned].max() if learned is not None and learned.any() else np.inf
    return {name: times <= last for name, times in known.items()}


def _main_ids(draft: Draft) -> pl.Series:
    if draft.main in draft.ids:
        return draft.ids[draft.main]
    table, roles, times = draft.tables[draft.main], draft.roles[draft.main], None
    if draft.timed:
        moments = draft.moments[draft.main]
        times = as_iso(moments.at) if moments.unit == "days" else as_text(pl.Series(moments.at))
    features = [column for name in roles.features if (column := find(table.columns, name))]
    return made_up_ids(table, list(roles.links), times, features)


def _questioning(draft: Draft) -> "Questioning | None":
    saved = draft.known.question if draft.known else None
    if draft.known is not None:
        asked = {
            name: getattr(draft.given.options, name) for name in ("for_each", "predict", "within", "active_within")
        }
        if other := [name for name, value in asked.items() if value not in (None, getattr(saved, name, None))]:
            raise MargatError(
                f"--{other[0].replace('_', '-')} is not what this model was trained for. Leave it out, or train anew."
            )
    if saved is None and (draft.known is not None or not draft.options.is_question):
        if draft.options.as_of is not None:
            raise MargatError("--as-of is for a question. Any other row is predicted as of its own time.")
        return None
    from margat.tables.questions.steps import Questioning  # which loads a parser of SQL

    return Questioning(draft)


@step("Matching the tables")
@suggesting
def match(given: GivenTables, known: Schema | None = None, ask: Ask | None = None) -> MatchedTables:
    """With a trained run's `known` schema, nothing that it holds is guessed, and the labels may be absent.

    A question is asked at its past times, unless `ask` names one.
    """
    given = given.ready_for(known, ask)
    # A pair is one table of nodes and one of edges, which needs no schema.
    is_pair = given.draft is None
    if known is not None:
        is_pair = known.is_pair
    draft = draft_of_pair(given, known) if is_pair else draft_of_schema(given, known)
    predicts_links = draft.options.is_about_links
    if known is not None:
        predicts_links = known.links is not None
    if predicts_links:
        from margat.tables.questions.link_matching import match_for_links  # which loads a parser of SQL

        return match_for_links(draft)
    if draft.options.time is False:
        draft.update(draft.main, undated=True)
    whole = dict(draft.tables)  # before the steps below replace them
    questioning = _questioning(draft)
    main = draft.main
    label_delay = None
    label_times = None
    if is_pair:
        settle_calendar(draft)
    else:
        late_cells.name_columns(draft)
        match_ids(draft)
        match_links(draft)
    if questioning is not None:
        label_times = questioning.date_and_ask(ask)
    elif not is_pair:
        date_tables(draft)
        if draft.timed:
            leave_out_stale_tables(draft, main)
        label_delay = _label_delay(draft)
        label_times = late_cells.label_times(draft, label_delay) if draft.timed else None
    labels, masks, drawn, learned = read_supervision(draft, label_times)
    time_doubt = snapshots.time_doubt(draft) if known is None and labels is not None else None
    if time_doubt is not None and not masks and (time := snapshots.clear_time(draft)):
        with suppress(MargatError):  # if the other tables leave their times open, the doubt stands
            return match(snapshots.timed_by(given, time))
    every_row, early = draft.every_row or draft.tables[main], None
    if is_pair:
        check_no_total(every_row, draft.ids[main], draft.links["edges"].values(), labels.y if labels else None)
    if draft.timed:
        if known is None:
            type_stamps_as_dates(draft)
            note_hidden_parents(draft)
        late_cells.move_late_cells(draft)
        early = _early_rows(draft, learned)
        late_cells.leave_out_future_dates(draft, early)
    find_formats(draft, early, Schema(tables=draft.roles, timed=draft.timed).edge_tables)
    measures = questioning.measures(early) if questioning and early else {}
    ids = _main_ids(draft)
    graph_column = draft.roles[main].graph_id
    examples = draft.moments.get(main)  # the times of the table to predict, if it has any
    schema = Schema(
        tables=draft.roles,
        question=questioning.question if questioning else None,
        label_format=None if labels is None else labels.format,
        timed=draft.timed,
        epoch_unit=examples.unit if examples and examples.unit != "days" else None,
        calendar=draft.calendar,
        label_delay=label_delay,
        **{name: getattr(draft.options, name) for name in SHARED_OPTIONS},
    )
    times, known_times = (draft.row_times(field) if draft.moments else {} for field in ("at", "known"))
    return MatchedTables(
        given=draft.given,
        known=known,
        schema=schema,
        whole=whole,
        tables=draft.tables,
        links=draft.links,
        ids=ids,
        graphs=id_text(every_row, graph_column) if graph_column else None,
        labels=labels,
        masks=masks,
        matrix=None if given.features is None else read_matrix(given.features, ids, draft.notes),
        loaded=np.searchsorted(every_row.frame[ROW].to_numpy(), draft.tables[main].frame[ROW].to_numpy()),
        notes=list(dict.fromkeys(draft.notes)),
        masks_drawn=drawn,
        time_doubt=time_doubt,
        ask=ask,
        clock=examples,
        measures=measures,
        label_times=label_times,
        other_ids={name: draft.ids.get(name, table.frame[ROW]) for name, table in draft.tables.items() if name != main},
        times={name: times[name] for name in draft.moments},
        known_times={name: known_times[name] for name in draft.moments},
        edge_types={name: edge_type_codes(draft, name) for name, roles in draft.roles.items() if roles.edge_type},
    )
