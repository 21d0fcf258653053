"""Why a node got its prediction: which neighbours, and which of its own features."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from margat.analysis.links import link_columns
from margat.features.encoded import EncodedGraph
from margat.graph.ids import find_node, graph_column, id_series, node_names
from margat.graph.topology import Topology
from margat.models.predictor import EdgeWeights, LocalView
from margat.run.run import Run

# The columns that are about the node, and so the same in every row. Some apply to some tasks only.
NODE_COLUMNS = ("node", "node_prediction", "confidence", "low", "high", "own_share", "own_features", "note", "graph")

_MOST_REMOVED = 32  # neighbours, by weight, whose effect is measured
_MOST_FEATURES = 10

Margin = Callable[[Tensor], Tensor]


def _credited_to_words(totals: dict[str, float]) -> dict[str, float]:
    """With the effect of each piece of a word added to the word that it was cut from."""
    for piece in [name for name in totals if "…" in name]:
        column, _, letters = piece.replace("…", "").rpartition(": ")
        words = (name for name in totals if "…" not in name and name.startswith(f"{column}: "))
        if word := next((name for name in words if letters in name[len(column) + 2 :]), None):
            totals[word] += totals.pop(piece)
    return totals


def _own_features(view: LocalView, encoded: EncodedGraph, margin: Margin) -> list[dict[str, Any]]:
    """Gradient times value for the node's own features, summed by column or word."""
    outputs = view.outputs().requires_grad_()
    with torch.enable_grad():
        (direction,) = torch.autograd.grad(margin(outputs), outputs)
    effects = view.feature_effects(direction)
    names, totals = encoded.feature_names(), defaultdict[str, float](float)
    for place in np.flatnonzero(effects):
        totals[names[place]] += float(effects[place])
    ranked = sorted(_credited_to_words(totals).items(), key=lambda item: -abs(item[1]))
    return [{"feature": name, "effect": effect} for name, effect in ranked[:_MOST_FEATURES]]


def _shares(view: LocalView, margin: Margin) -> tuple[float, float]:
    """The Shapley values of two players: the node's features, and everyone else's."""
    players = ((True, True), (True, False), (False, True), (False, False))
    both, alone, absent, neither = (float(margin(view.outputs(*present))) for present in players)
    return (both - absent + alone - neither) / 2, (both - alone + absent - neither) / 2


def _edge_effects(view: LocalView, edges: EdgeWeights, node: int, margin: Margin) -> np.ndarray:
    """NaN for the loop, and for the edges that weigh too little to be measured."""
    whole, effects = float(margin(view.outputs())), np.full(len(edges.sources), np.nan)
    heaviest = np.argsort(-edges.weights.mean((0, 2)), kind="stable")
    for place in heaviest[edges.sources[heaviest] != node][:_MOST_REMOVED]:
        effects[place] = whole - float(margin(view.outputs(without=int(edges.sources[place]))))
    return effects


def _even_weights(topology: Topology, node: int) -> EdgeWeights:
    """For a blend in which no member weighs edges."""
    pointer, sources = topology.adjacency.arrays()
    row = slice(pointer[node], pointer[node + 1])
    weights = np.full((1, row.stop - row.start, 1), 1 / (row.stop - row.start), np.float32)
    note = "Trees have no attention: they read summaries, in which all neighbours weigh the same."
    return EdgeWeights(sources[row], weights, np.ones(weights.shape, bool), topology.edge_ids[row], [note])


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


@torch.no_grad()
def explain(run: Run, encoded: EncodedGraph, node: Any, *, heads: bool = False) -> pl.DataFrame:
    """The neighbours that most support the prediction come first, and the node's own row last."""
    graph, task, index = encoded.graph, run.task, find_node(encoded.graph, node)
    view = run.blend.local_view(encoded, index)
    edges = view.edge_weights() or _even_weights(graph.topology, index)
    is_self, of_other_table = edges.sources == index, edges.sources >= graph.num_nodes
    rows = np.where(of_other_table, index, edges.sources)  # whose labels and predictions are then blanked
    predictions, blank = run.predict(encoded, rows), pl.Series(of_other_table)

    def margin(outputs: Tensor) -> Tensor:
        return task.margin(outputs, predictions[is_self][0])

    effects, (own, others) = _edge_effects(view, edges, index, margin), _shares(view, margin)
    effects[is_self] = own
    features, itself = _own_features(view, encoded, margin), np.full(len(is_self), index)
    feature_list = pl.List(pl.Struct({"feature": pl.String, "effect": pl.Float64}))
    ids, predicted = id_series(graph), task.text(task.decide(predictions), graph)
    frame = pl.DataFrame(
        {
            "neighbour": node_names(graph, edges.sources),
            "is_self": is_self,
            "label": task.text(graph.y[rows], graph).set(blank, None),
            "prediction": predicted.set(blank, None),
            "effect": pl.Series(effects, nan_to_null=True),
            **_weight_columns(edges, heads=heads),
            **link_columns(graph, edges.edge_ids),
        }
    ).with_columns(
        node=ids.gather(itself),
        node_prediction=pl.lit(predicted[int(is_self.argmax())]),
        **{name: pl.lit(float(values[0])) for name, values in task.certainty(predictions[is_self]).items()},
        own_share=pl.lit(abs(own) / (abs(own) + abs(others) or 1)),
        own_features=pl.Series([features if flag else None for flag in is_self], dtype=feature_list),
        note=pl.lit(" ".join(edges.notes) or None, pl.String),
        **graph_column(graph, itself),
    )
    influence = pl.Series(task.influence(effects), nan_to_null=True)
    order = [pl.col("is_self"), pl.lit(influence), pl.col("weight")]
    return frame.sort(order, descending=[False, True, True], nulls_last=True, maintain_order=True)
