"""Turns a draft that has been through all its steps into `MatchedTables`."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from margat.tables.columns.dates import as_iso
from margat.tables.columns.ids import id_text
from margat.tables.columns.labels import Labels
from margat.tables.columns.links import made_up_ids
from margat.tables.columns.matrix import read_matrix
from margat.tables.columns.parsing import as_text
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas.clock import Moments
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.options import SHARED_OPTIONS
from margat.tables.schemas.schema import Schema


def _main_ids(draft: Draft, schema: Schema) -> pl.Series:
    if draft.main in draft.ids:
        return draft.ids[draft.main]
    table, roles, times = draft.tables[draft.main], draft.roles[draft.main], None
    if draft.main in schema.hides_later_rows:
        moments = draft.moments[draft.main]
        distinct, places = np.unique(moments.at, return_inverse=True)
        times = (as_iso(distinct) if moments.unit == "days" else as_text(pl.Series(distinct))).gather(places)
    features = [column for name in roles.features if (column := find(table.columns, name))]
    return made_up_ids(table, list(roles.links), times, features)


def edge_type_codes(draft: Draft, name: str) -> np.ndarray:
    """Each row's place among its table's `edge_types`."""
    named = draft.roles[name]
    values = as_text(draft.tables[name].values(draft.column(name, named.edge_type or "", "edge type")))
    numbers = {value: code for code, value in enumerate(named.edge_types)}
    return (
        values.replace_strict(numbers, default=len(numbers), return_dtype=pl.Int16).fill_null(len(numbers)).to_numpy()
    )


def schema_of(draft: Draft, times: Moments | None, **fields: Any) -> Schema:
    """`times` are those that the examples are asked at, and the `fields` say what is predicted."""
    return Schema(
        tables=draft.roles,
        epoch_unit=times.unit if times and times.unit != "days" else None,
        calendar=draft.calendar,
        **{name: getattr(draft.options, name) for name in SHARED_OPTIONS},
        **fields,
    )


def unlabelled_tables(draft: Draft, schema: Schema) -> MatchedTables:
    main, ids, features = draft.main, _main_ids(draft, schema), draft.given.features
    every_row, graph_id = draft.all_rows(main), draft.roles[main].graph_id
    matrix = None if features is None else read_matrix(features, ids, draft.notes)
    times, known_times = (draft.row_times(field) if draft.moments else {} for field in ("at", "known"))
    return MatchedTables(
        given=draft.given,
        known=schema,
        schema=schema,
        whole=draft.whole,
        tables=draft.tables,
        links=draft.links,
        ids=ids,
        graphs=id_text(every_row, graph_id) if graph_id else None,
        labels=None,
        masks={},
        matrix=matrix,
        loaded=np.searchsorted(every_row.frame[ROW].to_numpy(), draft.tables[main].frame[ROW].to_numpy()),
        notes=list(dict.fromkeys(draft.notes)),
        clock=draft.moments.get(main),
        other_ids={name: draft.ids.get(name, table.frame[ROW]) for name, table in draft.tables.items() if name != main},
        times={name: times[name] for name in draft.moments},
        known_times={name: known_times[name] for name in draft.moments},
        edge_types={name: edge_type_codes(draft, name) for name, roles in draft.roles.items() if roles.edge_type},
    )


def labelled_tables(draft: Draft, labels: Labels | None, **fields: Any) -> MatchedTables:
    """Where each row of the first table is an example. The `fields` are the schema's."""
    form = None if labels is None else labels.format
    schema = schema_of(draft, draft.moments.get(draft.main), label_format=form, **fields)
    return replace(unlabelled_tables(draft, schema), labels=labels)
