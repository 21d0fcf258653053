"""What `explain` gives for a row of any table: a frame with a row for each link, and its own last."""

from typing import Any

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer, neighbour_order
from margat.analysis.linked_rows import LinkedRows
from margat.analysis.wording import title_of
from margat.database.ids import graph_column, id_series, node_names
from margat.inputs.book import Row, RowBook
from margat.models.predictor import EdgeWeights
from margat.run.run import Prepared, Run

# The columns that are about the node, and so the same in every row. Some apply to some tasks only.
_NODE_COLUMNS = "node node_prediction confidence low high own_share own_features reasons cells note graph"
_MOST_NEIGHBOURS = 1000  # by each link of a row that is not predicted
_REASONS = pl.List(pl.Struct({"reason": pl.String, "effect": pl.Float64, "rows": pl.List(pl.String)}))
_FEATURES = pl.List(pl.Struct({"feature": pl.String, "effect": pl.Float64}))
_CELLS = pl.List(pl.Struct({"column": pl.String, "value": pl.String}))


def _on_own_row(is_self: np.ndarray, items: list[tuple[Any, ...]], kind: Any) -> pl.Series:
    records = [dict(zip(kind.inner.to_schema(), each, strict=True)) for each in items]
    return pl.Series([records if flag else None for flag in is_self], dtype=kind)


def _weight_columns(edges: EdgeWeights, *, heads: bool) -> dict[str, np.ndarray]:
    count = len(edges.sources)
    columns = {
        "weight": edges.weights.mean((0, 2)),
        "uniform": np.full(count, 1 / count),
        "dropped": ~edges.kept.any((0, 2)),
    }
    for layer, (weights, kept) in enumerate(zip(edges.weights, edges.kept, strict=True), 1):
        columns |= {f"weight_{layer}": weights.mean(1), f"dropped_{layer}": ~kept.any(1)}
        if heads:
            columns |= {f"weight_{layer}_head_{head}": share for head, share in enumerate(weights.T, 1)}
    return columns


def _of_prediction(run: Run, prepared: Prepared, explainer: Explainer, index: int, *, heads: bool) -> pl.DataFrame:
    (encoded, examples), book = prepared, explainer.wording.book
    database, task, seeds = encoded.database, run.task, np.array([index])
    (found,) = explainer.explain(seeds, run.outputs(encoded, seeds))
    edges, is_self = found.edges, found.edges.sources == index
    blank = pl.Series(edges.sources >= database.num_nodes)  # a node of another table has no label and no prediction
    rows, itself = np.where(blank, index, edges.sources), np.full(len(is_self), index)
    predictions = run.predict(encoded, rows)
    predicted = task.text(task.decide(predictions))
    if encoded.given is not None and (
        count := (encoded.given.database.edge_index[:, encoded.given.aside] == index).sum()
    ):
        edges.notes.append(f"The model does without {count} more of its edges, which screening took for false.")

    frame = pl.DataFrame(
        {
            "neighbour": node_names(database, edges.sources),
            "is_self": is_self,
            "label": task.text(examples.labels[rows], examples.classes).set(blank, None),
            "prediction": predicted.set(blank, None),
            "effect": pl.Series(np.where(is_self, found.own, found.effects), nan_to_null=True),
            **_weight_columns(edges, heads=heads),
            **database.edges.origins(edges.edge_ids),
            "label_read": found.read,
        }
    ).with_columns(
        node=id_series(database).gather(itself),
        node_prediction=pl.lit(predicted[int(is_self.argmax())]),
        **{name: pl.lit(float(values[0])) for name, values in task.certainty(predictions[is_self]).items()},
        own_share=pl.lit(abs(found.own) / (abs(found.own) + abs(found.others) or 1)),
        own_features=_on_own_row(is_self, [(title_of(each), effect) for each, effect in found.features], _FEATURES),
        reasons=_on_own_row(
            is_self, [(each.text, each.effect, book.keys(each.rows)) for each in explainer.reasons(found)], _REASONS
        ),
        cells=_on_own_row(is_self, list(book.cells(Row(index)).items()), _CELLS),
        note=pl.lit(" ".join(edges.notes) or None, pl.String),
        **graph_column(database, itself),
    )
    return frame[neighbour_order(run, found)]


def _of_other_row(run: Run, prepared: Prepared, book: RowBook, row: Row) -> pl.DataFrame:
    """It has no prediction, so its reasons tell of the rows that are linked to it."""
    (encoded, examples), linked, task = prepared, LinkedRows(book), run.task
    kinds = [
        (name, book.node(node)) for name, nodes in linked.neighbours(row) for node in nodes[:_MOST_NEIGHBOURS].tolist()
    ]
    rows, is_self = [*(each for _, each in kinds), row], np.arange(len(kinds) + 1) == len(kinds)
    nodes = np.array([each.place for each in rows if book.is_predicted(each)], np.int64)
    places = pl.Series(np.cumsum([book.is_predicted(each) for each in rows]) - 1).set(
        pl.Series([not book.is_predicted(each) for each in rows]), None
    )
    decided = task.text(task.decide(run.predict(encoded, nodes))) if len(nodes) else task.text(examples.labels[:0])
    account = linked.account(row, task, examples, lambda nodes: run.predict(encoded, nodes))
    columns = {
        "neighbour": book.keys(rows),
        "is_self": is_self,
        "label": task.text(examples.labels[nodes], examples.classes).gather(places),
        "prediction": decided.gather(places),
        "link": pl.Series([*(name for name, _ in kinds), None], dtype=pl.String),
        "node": book.keys([row]) * len(rows),
        "node_prediction": decided.clear(len(rows)),
        "reasons": _on_own_row(is_self, [(text, None, book.keys(cited)) for text, cited in account], _REASONS),
        "cells": _on_own_row(is_self, list(book.cells(row).items()), _CELLS),
    }
    return pl.DataFrame(columns).with_columns(note=pl.lit("Its table is not the one to predict."))


def explain(
    run: Run, prepared: Prepared, key: Any, *, heads: bool = False, explainer: Explainer | None = None
) -> pl.DataFrame:
    """`key` is an id, or `TABLE/ID`. A caller that asks often keeps its own `explainer`."""
    explainer = explainer or Explainer(run, prepared)
    book = explainer.wording.book
    if book.is_predicted(row := book.find(key)):
        return _of_prediction(run, prepared, explainer, row.place, heads=heads)
    return _of_other_row(run, prepared, book, row)


def as_record(frame: pl.DataFrame) -> dict[str, Any]:
    """An explanation with what is about the node said once."""
    about = {name: value for name, value in frame.row(-1, named=True).items() if name in _NODE_COLUMNS.split()}
    neighbours = frame.drop(list(about)).to_dicts()
    about["prediction"] = about.pop("node_prediction")
    return {**about, "neighbours": neighbours}
