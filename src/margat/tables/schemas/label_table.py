"""Labels in a table of their own, matched to the nodes by id."""

from dataclasses import replace

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import best_id_column, hint_about_zeros, id_text, locate
from margat.tables.formats.lines import ROW
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table


def _id_column(labels: Table, nodes: TableSchema, ids: pl.Series) -> str:
    if not labels.has_header:
        return labels.columns[0]
    found = find(labels.columns, nodes.id or "id", *USUAL_NAMES["id"]) or best_id_column(labels, ids)[0]
    if found is None:
        raise MargatError(f"{labels.name}: no column holds the nodes' ids, each once. Name that column {nodes.id!r}.")
    return found


def _refuse_repeats(labels: Table, ids: pl.Series, places: pl.Series) -> None:
    repeats = (~places.is_first_distinct() & places.is_not_null()).arg_true()
    if len(repeats):
        second = repeats[0]
        first = (places == places[second]).arg_true()[0]
        raise MargatError(
            f"{labels.name}: rows {labels.row(first)} and {labels.row(second)} both label the id {ids[second]!r}. "
            "Keep one row, and write several labels as a|b."
        )


def labels_by_node(labels: Table, nodes: TableSchema, keys: pl.Series, per_graph: bool, notes: list[str]) -> Table:
    """The label table with one row for each node, empty if it had none, and without the ids.

    `keys` are the nodes' ids, joined with their graphs' if each graph numbers its own nodes.
    """
    id_column = _id_column(labels, nodes, keys)
    graph_column = labels.column(nodes.graph_id, "--graph-id") if per_graph and nodes.graph_id else None
    labels = labels.holding(labels.frame.unique(pl.selectors.exclude(ROW), keep="first", maintain_order=True))
    ids, places = id_text(labels, id_column), locate(keys, id_text(labels, id_column, graph_column))
    if strangers := places.null_count():
        first = places.is_null().arg_true()[0]
        problem = (
            f"{labels.name}: {strangers:,} of {len(places):,} rows name an id that is no node (first: "
            f"{ids[first][:60]!r}, row {labels.row(first)})."
        )
        if hint := hint_about_zeros(keys, ids.filter(places.is_null())):
            raise MargatError(f"{problem} {hint}")
        if strangers == len(places):
            raise MargatError(f"{problem} Check --id, and the ids in column {id_column!r}.")
        notes.append(f"{problem} They were left out.")
    _refuse_repeats(labels, ids, places)

    rows = pl.repeat(None, len(keys), dtype=pl.UInt32, eager=True)
    rows = rows.scatter(places.drop_nulls(), places.is_not_null().arg_true())
    frame = labels.frame.drop(pl.selectors.by_name(id_column, graph_column or id_column))
    frame = frame.select(pl.all().gather(rows))
    if not labels.has_header:  # so that they can't be mistaken for the node table's
        frame.columns = [ROW, *(f"label {number}" for number in range(1, frame.width))]
    return replace(labels, frame=frame)
