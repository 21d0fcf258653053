"""Why a node got its prediction: which neighbours, and which of its own features."""

from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from margat.analysis.tables import class_names, confidence, id_series
from margat.data.origin import origin_of
from margat.errors import MargatError
from margat.features.structure import STRUCTURE_NAMES
from margat.graph import Adjacency, Graph
from margat.kernels import reference
from margat.nn.linear import Products, product
from margat.nn.network import Block, Output
from margat.training import inference
from margat.training.batches import hop_block
from margat.training.inputs import Inputs
from margat.training.model import Model
from margat.training.sampler import Sampler

_MOST_REMOVED = 32  # neighbours, by weight, whose effect is measured
_MOST_FEATURES = 10
_UNIFORM_WITHIN = 0.05
_MOST_EDGES = 1 << 23  # in a node's neighbourhood; beyond this its outer hops are sampled


def find_node(graph: Graph, node: Any) -> int:
    matches = (id_series(graph).cast(pl.String) == str(node).strip()).arg_true()
    if len(matches) != 1:
        cause = "No node has" if matches.is_empty() else "Nodes of several graphs have"
        raise MargatError(
            f"{cause} the id {str(node)!r}. Give one id from the node table, such as {str(graph.ids[0])!r}."
        )
    return matches[0]


def _fanouts(graph: Graph, node: int, layers: int) -> tuple[int, ...]:
    """Every neighbour, for as many hops as that stays affordable."""
    pointer, reached = graph._edges.adjacency.arrays()[0], np.array([node])
    sampler, random = Sampler(graph), np.random.default_rng(0)
    for hop in range(1, layers):
        reached = sampler.sample(reached, (-1,), random)[0]
        if (pointer[reached + 1] - pointer[reached]).sum() > _MOST_EDGES:
            return (max(2, _MOST_EDGES // len(reached) // 4),) * (layers - hop) + (-1,) * hop
    return (-1,) * layers


class _Neighbourhood:
    """All that the network reads for one node, which is node 0 here."""

    def __init__(self, model: Model, inputs: Inputs, node: int) -> None:
        random, self.fanouts = np.random.default_rng(0), _fanouts(inputs.graph, node, model.settings.layers)
        self.nodes, hops = Sampler(inputs.graph).sample(np.array([node]), self.fanouts, random)
        self.blocks = [hop_block(inputs, self.nodes, hop, random).to(model.device) for hop in hops]
        self.model, self.sources = model, hops[-1].adjacency.sources.numpy()
        x = inputs.features(self.nodes).to(model.device)
        self.products = {weight: product(x, weight) for weight in model.network.input_weights()}
        self.shape = (len(self.nodes), x.shape[1])

    def run(self, own: Tensor | float = 1.0, others: float = 1.0, blocks: list[Block] | None = None) -> Output:
        """With the node's features, and all other nodes', multiplied by these."""
        products = {weight: torch.cat([rows[:1] * own, rows[1:] * others]) for weight, rows in self.products.items()}
        return self.model.network.read(Products(self.shape, products), blocks or self.blocks)

    def logits(self, output: Output) -> Tensor:
        return self.model.combine(output.logits, output.own)[0]

    def without(self, neighbour: int) -> list[Block]:
        """The blocks with no edge between the node and this neighbour."""
        blocks = []
        for adjacency, edge in self.blocks:
            sources, targets = adjacency.sources, adjacency.targets
            kept = ~(((sources == neighbour) & (targets == 0)) | ((sources == 0) & (targets == neighbour)))
            pointer = torch.searchsorted(kept.nonzero().squeeze(1), adjacency.pointer)
            blocks.append(
                Block(Adjacency(pointer, sources[kept], adjacency.num_sources), None if edge is None else edge[kept])
            )
        return blocks


def _margin(logits: Tensor, chosen: Tensor, *, multi_label: bool) -> Tensor:
    """The log-odds of the `chosen` class; with many labels, their mean over the decisions made."""
    if multi_label:
        return torch.where(chosen, logits, -logits).mean()
    return logits[chosen].sum() - logits[~chosen].logsumexp(0)


def _own_features(around: _Neighbourhood, inputs: Inputs, node: int, margin: Any) -> list[dict[str, Any]]:
    """Gradient times value for the node's own features, summed by column or word."""
    with torch.enable_grad():
        rows = {weight: products.clone().requires_grad_() for weight, products in around.products.items()}
        output = around.model.network.read(Products(around.shape, rows), around.blocks)
        grads = torch.autograd.grad(margin(output), list(rows.values()), allow_unused=True, materialize_grads=True)
    gradient = torch.stack([grad[0] @ weight for weight, grad in zip(rows, grads, strict=True)]).sum(0).cpu().numpy()
    values = inputs.scales.nodes.apply(inputs.x[[node]])
    effects = gradient[: values.shape[1]] * (values if isinstance(values, np.ndarray) else values.toarray())[0]
    encoder = origin_of(inputs.graph).encoder
    names = STRUCTURE_NAMES if not inputs.graph.x.shape[1] else encoder and encoder.feature_names()
    totals: dict[str, float] = {}
    for place in np.flatnonzero(effects):
        name = names[place] if names else f"feature {place}"
        totals[name] = totals.get(name, 0.0) + float(effects[place])
    for piece in [name for name in totals if "…" in name]:  # credit a piece to the word that it was cut from
        column, _, letters = piece.replace("…", "").rpartition(": ")
        words = (name for name in totals if "…" not in name and name.startswith(f"{column}: "))
        if word := next((name for name in words if letters in name[len(column) + 2 :]), None):
            totals[word] += totals.pop(piece)
    ranked = sorted(totals, key=lambda name: -abs(totals[name]))[:_MOST_FEATURES]
    return [{"feature": name, "effect": totals[name]} for name in ranked]


def _weights(around: _Neighbourhood, output: Output) -> tuple[np.ndarray, np.ndarray]:
    """`[layers, the node's edges, heads]`: the weights, and whether top-k kept each."""
    count, settings = len(around.sources), around.model.settings
    if not settings.attends:
        fixed = around.blocks[-1].edge
        share = around.sources == 0 if fixed is None or not fixed.any() else (fixed / fixed.sum()).cpu().numpy()
        weights = np.tile(share.astype(np.float32)[:, None], (settings.layers, 1, 1))
        return weights, np.ones(weights.shape, bool)
    row, top_k = around.blocks[-1].adjacency, settings.top_k or count
    kept = [reference.select(row, trace.scores[:count], top_k) for trace in output.traces]
    return torch.stack([trace.weights[:count] for trace in output.traces]).cpu().numpy(), torch.stack(
        kept
    ).cpu().numpy()


def _note(model: Model, weights: np.ndarray, *, sampled: bool) -> str | None:
    count, notes = weights.shape[1], []
    if not model.settings.attends:
        notes.append(f"A {model.settings.model} model has no attention: its weights are fixed by the graph.")
    elif count == 1:
        notes.append("This node has no neighbours.")
    elif np.abs(weights.mean(2) * count - 1).max() < _UNIFORM_WITHIN:
        notes.append("The attention is no different from uniform, so the weights single out no neighbour.")
    if sampled:
        notes.append("The neighbourhood is so large that weights and effects come from a sample of its outer hops.")
    return " ".join(notes) or None


@torch.no_grad()
def explain(
    model: Model, graph: Graph, node: Any, *, heads: bool = False, known: tuple[Inputs, np.ndarray] | None = None
) -> pl.DataFrame:
    """The neighbours that most support the prediction come first, and the node's own row last.

    `known` holds the graph's inputs and probabilities, if the caller has them.
    """
    index, task, inputs = find_node(graph, node), model.task, known[0] if known else model.inputs(graph)
    probabilities = known[1] if known else inference.probabilities(model, inference.outputs(model, inputs))
    around = _Neighbourhood(model, inputs.seen_from(index), index)
    decided = task.decide(probabilities[[index]])[0]
    chosen = torch.as_tensor(
        decided > 0 if task.multi_label else np.arange(task.classes) == decided, device=model.device
    )

    def margin(output: Output) -> Tensor:
        return _margin(around.logits(output), chosen, multi_label=task.multi_label)

    output, is_self = around.run(), around.sources == 0
    full, (weights, kept) = float(margin(output)), _weights(around, output)
    effects = np.full(len(is_self), np.nan)
    for place in np.argsort(np.where(is_self, np.inf, -weights.mean((0, 2))))[: min(_MOST_REMOVED, len(is_self) - 1)]:
        effects[place] = full - float(margin(around.run(blocks=around.without(int(around.sources[place])))))
    # The Shapley values of two players: the node's features, and everyone else's.
    alone, absent, blank = (float(margin(around.run(*scales))) for scales in ((1.0, 0.0), (0.0, 1.0), (0.0, 0.0)))
    own, others = (full - absent + alone - blank) / 2, (full - alone + absent - blank) / 2
    effects[is_self] = own

    neighbours, names = around.nodes[around.sources], graph.classes or []
    ids, predicted = id_series(graph), class_names(task.decide(probabilities[neighbours]), names)
    features = _own_features(around, inputs, index, margin)
    columns: dict[str, Any] = {
        "neighbour": ids.gather(neighbours),
        "is_self": is_self,
        "label": class_names(graph.y[neighbours], names),
        "prediction": predicted,
        "effect": pl.Series(effects, nan_to_null=True),
        "weight": weights.mean((0, 2)),
        "uniform": np.full(len(is_self), 1 / len(is_self)),
        "dropped": ~kept.any((0, 2)),
    }
    for layer, (shares, flags) in enumerate(zip(weights, kept, strict=True), 1):
        columns |= {f"weight_{layer}": shares.mean(1), f"dropped_{layer}": ~flags.any(1)}
        if heads:
            columns |= {f"weight_{layer}_head_{head}": share for head, share in enumerate(shares.T, 1)}
    listed = pl.List(pl.Struct({"feature": pl.String, "effect": pl.Float64}))
    frame = pl.DataFrame(columns).with_columns(
        node=ids.gather([index] * len(is_self)),
        node_prediction=pl.lit(predicted[int(is_self.argmax())]),
        confidence=pl.lit(float(confidence(probabilities[[index]], multi_label=task.multi_label)[0])),
        own_share=pl.lit(abs(own) / (abs(own) + abs(others) or 1)),
        own_features=pl.Series([features if flag else None for flag in is_self], dtype=listed),
        note=pl.lit(_note(model, weights, sampled=max(around.fanouts) > 0), pl.String),
    )
    return frame.sort(
        "is_self", "effect", "weight", descending=[False, True, True], nulls_last=True, maintain_order=True
    )
