"""What `explain` gives for a row of any table: a frame with a row for each link, and its own last."""

from typing import Any

import numpy as np
import polars as pl

from margat.analysis.effects import link_effects
from margat.analysis.explain import Explainer
from margat.analysis.linked_rows import LinkedRows
from margat.database.ids import graph_column, id_series, node_names
from margat.features.encoded import EncodedDatabase
from margat.inputs.book import Row
from margat.models.predictor import EdgeWeights
from margat.run.local import LocalModel
from margat.run.run import Prepared, Run
from margat.tasks import Classes, Numbers

# The columns that are about the node, and so the same in every row. Some apply to some tasks only.
_NODE_COLUMNS = (
    "node node_prediction confidence low high answer score_of score usual_score other_effects own_share own_features "
    "reasons cells linked note graph"
)
_MOST_EDGES = 3_000_000  # in one hop of the network, beyond which its weights rest on a sample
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


def _even_weights(encoded: EncodedDatabase, node: int) -> EdgeWeights:
    pointer, sources = encoded.topology.neighbours.arrays()
    row = slice(pointer[node], pointer[node + 1])
    weights = np.full((1, row.stop - row.start, 1), 1 / (row.stop - row.start), np.float32)
    notes = ["Trees have no attention: they read summaries, in which all neighbours weigh the same."]
    return EdgeWeights(sources[row], weights, np.ones(weights.shape, bool), encoded.topology.edge_ids[row], notes)


def _edges(explainer: Explainer, node: int) -> tuple[EdgeWeights, np.ndarray]:
    """With a flag for each neighbour whose label the model read."""
    encoded = explainer.encoded
    blend = explainer.run.blend_for(encoded.examples(np.array([node])))
    edges = blend.edge_weights(encoded, node, _MOST_EDGES) or _even_weights(encoded, node)
    read = np.zeros(len(edges.sources), bool)
    may_have = (edges.sources < encoded.database.num_nodes) & (edges.sources != node)
    read[may_have] = blend.reads_labels_of(encoded, node, edges.sources[may_have])
    if not explainer.own_words.features:
        edges.notes.append("The nodes have no features of their own.")
    given = encoded.given
    if given is not None and (count := (given.database.edge_index[:, given.aside] == node).sum()):
        edges.notes.append(f"The model does without {count} more of its edges, which screening took for false.")
    return edges, read


def _of_prediction(explainer: Explainer, index: int, *, heads: bool) -> pl.DataFrame:
    run, (encoded, examples), wording = explainer.run, explainer.prepared, explainer.wording
    database, task, seeds, book = encoded.database, run.task, np.array([index]), wording.book
    (found,), (edges, read) = explainer.explain(seeds, run.outputs(encoded, seeds)), _edges(explainer, index)
    is_self, effects = edges.sources == index, np.full(len(edges.sources), np.nan)
    if run.target.names_links:
        effects = link_effects(LocalModel(run, encoded), index, edges, found.score, found.toward)
    blank = pl.Series(edges.sources >= database.num_nodes)  # a node of another table has no label and no prediction
    rows, itself = np.where(blank, index, edges.sources), np.full(len(is_self), index)
    predictions = run.predict(encoded, rows)
    predicted, own = task.text(task.decide(predictions)), predictions[is_self][0]
    others = found.score - found.usual - found.own
    reasons = [(each.text, each.effect, book.keys(each.rows)) for each in found.reasons]

    frame = pl.DataFrame(
        {
            "neighbour": node_names(database, edges.sources),
            "is_self": is_self,
            "label": task.text(examples.labels[rows], examples.classes).set(blank, None),
            "prediction": predicted.set(blank, None),
            "effect": pl.Series(np.where(is_self, found.own, effects), nan_to_null=True),
            **_weight_columns(edges, heads=heads),
            **database.edges.origins(edges.edge_ids),
            "label_read": read,
        }
    ).with_columns(
        node=id_series(database).gather(itself),
        node_prediction=pl.lit(predicted[int(is_self.argmax())]),
        **{name: pl.lit(float(values[0])) for name, values in task.certainty(own[None]).items()},
        answer=pl.lit(wording.answer(book.keys([Row(index)])[0], own, found.toward, found.usual)),
        score_of=pl.lit(None if isinstance(task, Numbers) else task.group_names()[found.toward], pl.String),
        score=found.score,
        usual_score=found.usual,
        other_effects=found.rest,
        own_share=pl.lit(abs(found.own) / (abs(found.own) + abs(others) or 1)),
        own_features=_on_own_row(is_self, explainer.own_words.strongest_features(index, *found.features), _FEATURES),
        reasons=_on_own_row(is_self, reasons, _REASONS),
        cells=_on_own_row(is_self, list(book.cells(Row(index)).items()), _CELLS),
        linked=pl.lit(LinkedRows(book).counts(seeds)[0]),
        note=pl.lit(" ".join(edges.notes) or None, pl.String),
        **graph_column(database, itself),
    )
    # First the edges that most support the prediction, then those that were not measured, and the loop last.
    support = np.abs(effects) if isinstance(task, Numbers) else effects
    support = -support if isinstance(task, Classes) and own.argmax() != found.toward else support
    return frame[np.lexsort((-edges.weights.mean((0, 2)), -np.nan_to_num(support, nan=-np.inf), is_self))]


def _of_other_row(explainer: Explainer, row: Row) -> pl.DataFrame:
    """It has no prediction, so its reasons tell of the rows that are linked to it."""
    run, (encoded, examples), book = explainer.run, explainer.prepared, explainer.wording.book
    linked, task = LinkedRows(book), run.task
    if row.table is None:
        kinds = [(each.link, each.row) for each in linked.neighbours(np.array([row.place]), _MOST_NEIGHBOURS)[0]]
        (account,) = linked.accounts(np.array([row.place]), task, examples, lambda nodes: run.predict(encoded, nodes))
    else:
        kinds = linked.ends(row)
        account = [(f"its {role} is {book.keys([end])[0]}", [end]) for role, end in kinds]
    rows, is_self = [*(each for _, each in kinds), row], np.arange(len(kinds) + 1) == len(kinds)
    is_predicted = np.array([book.is_predicted(each) for each in rows])
    nodes = np.array([each.place for each in rows], np.int64)[is_predicted]
    places = pl.Series(np.cumsum(is_predicted) - 1).set(pl.Series(~is_predicted), None)
    decided = task.text(task.decide(run.predict(encoded, nodes))) if len(nodes) else task.text(examples.labels[:0])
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
    return pl.DataFrame(columns).with_columns(note=pl.lit(f"Only {explainer.wording.noun.many} have predictions."))


def explain(
    run: Run, prepared: Prepared, key: Any, *, heads: bool = False, explainer: Explainer | None = None
) -> pl.DataFrame:
    """`key` is an id, or `TABLE/ID`. A caller that asks often keeps its own `explainer`."""
    explainer = explainer or Explainer(run, prepared)
    if explainer.wording.book.is_predicted(row := explainer.wording.book.find(key)):
        return _of_prediction(explainer, row.place, heads=heads)
    return _of_other_row(explainer, row)


def as_record(frame: pl.DataFrame) -> dict[str, Any]:
    """An explanation with what is about the node said once."""
    about = {name: value for name, value in frame.row(-1, named=True).items() if name in _NODE_COLUMNS.split()}
    neighbours = frame.drop(list(about)).to_dicts()
    about["prediction"] = about.pop("node_prediction")
    return {**about, "neighbours": neighbours}
