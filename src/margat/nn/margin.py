"""The two margin constraints on attention: equations 2, 3 and 4."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from margat import _borrowed, kernels
from margat.errors import MargatError
from margat.graph.adjacency import Adjacency
from margat.kernels import Margins
from margat.kernels.pairs import Relations
from margat.nn.attention import AttentionConv, Trace
from margat.nn.negatives import Negatives, NegativeSource, Pool, importance
from margat.nn.relations import relate


def _edge_features(trace: Trace, negatives: Negatives) -> Tensor | None:
    pairs, edge = negatives.pairs, negatives.evidence
    if trace.edge is not None and (given := trace.edge.shape[1] - (0 if edge is None else edge.shape[1])):
        # A non-edge has no features of its own. A constant would give it away, so it borrows some.
        borrowed = trace.edge[torch.randint(len(trace.edge), (pairs.num_edges,), device=trace.edge.device), :given]
        edge = borrowed if edge is None else torch.cat([borrowed, edge], 1)
    return edge


@dataclass(frozen=True)
class Constraints:
    structure_weight: float
    boundary_weight: float
    structure_margin: float
    boundary_margin: float
    negatives: int
    uniform: bool
    mean: bool = True

    def loss(self, trace: Trace, relations: Relations, pool: NegativeSource) -> Tensor:
        """One layer's λ_g L_g + λ_b L_b."""
        if trace.adjacency.num_edges == 0 or not (self.structure_weight or self.boundary_weight):
            return trace.scores.new_zeros(())
        pairs = edge = found = None
        if self.structure_weight:
            negatives = pool.draw(importance(trace, uniform=self.uniform), trace.adjacency.num_targets, self.negatives)
            pairs, edge, found = negatives.pairs, _edge_features(trace, negatives), negatives.found
        weights = self.structure_weight, self.boundary_weight
        margins = Margins(trace.adjacency, relations, *weights, self.structure_margin, self.boundary_margin, self.mean)
        if trace.loss_slot is not None and trace.loss_slot.takes(edge):
            return trace.loss_slot.margin_loss(pairs, edge, found, margins)
        negative_scores = None if pairs is None else kernels.score(pairs, trace.layer._scorer(trace.projected, edge))
        return kernels.margin_loss(trace.scores, negative_scores, found, margins)


class MarginLoss(nn.Module):
    """λ_g L_g + λ_b L_b, summed over the attention layers of `model`, for their latest forward pass.

        margin = MarginLoss(model)                      # once, before training
        loss = task_loss + margin(y, train_mask)        # after each forward pass

    Args:
        negatives: non-neighbours drawn for each node in each layer.
        sampling: "importance" draws them by the attention they receive; "uniform" is the ablation.
        reduction: "mean" over pairs and heads, or "sum" as the paper prints it.
        label_overlap: with many labels per node, the Jaccard index at which two nodes count as alike.
    """

    def __init__(
        self,
        model: nn.Module | Iterable[nn.Module],
        *,
        structure_weight: float = 1.0,
        boundary_weight: float = 1.0,
        structure_margin: float = 0.2,
        boundary_margin: float = 0.2,
        negatives: int = 2,
        sampling: str = "importance",
        reduction: str = "mean",
        label_overlap: float = 0.5,
    ) -> None:
        super().__init__()
        numbers = (structure_weight, boundary_weight, structure_margin, boundary_margin)
        if not all(0 <= number < math.inf for number in numbers) or negatives < 1:
            raise MargatError("Weights and margins must be finite and at least 0, and negatives at least 1.")
        if sampling not in ("importance", "uniform") or reduction not in ("mean", "sum"):
            raise MargatError("sampling must be 'importance' or 'uniform', and reduction 'mean' or 'sum'.")
        roots = [model] if isinstance(model, nn.Module) else list(model)
        # A plain list: the model's parameters are not this module's.
        self._layers = [layer for root in roots for layer in root.modules() if isinstance(layer, AttentionConv)]
        if not self._layers:
            raise MargatError("The model has no attention layer from margat.nn to constrain.")
        for layer in self._layers:
            layer._watched = True
        self._constraints = Constraints(*numbers, negatives, sampling == "uniform", reduction == "mean")
        self._overlap = label_overlap
        self._labels = torch.empty(0)
        self._relations: dict[Adjacency, Relations] = {}

    @_borrowed.never_compiled
    def forward(self, y: Tensor, train_mask: Tensor | None = None, batch: Tensor | None = None) -> Tensor:
        """`y` has a row per source node, and is read only where `train_mask` is set and it is not -1.

        In a bipartite layer, the targets are taken to be the first sources. `batch` gives each node's
        graph, so that negatives come from the same one.
        """
        traces = self._take_traces()
        labels = y.squeeze(1) if y.dim() == 2 else y
        labels = labels.long().clone() if train_mask is None else _only(labels.long(), train_mask)
        nodes = max(max(trace.adjacency.num_sources, trace.adjacency.num_targets) for trace in traces)
        if len(labels) < nodes or (batch is not None and (len(batch) < nodes or bool(batch.min() < 0))):
            raise MargatError(f"y and batch need a row for each of the {nodes} nodes, and batch can't be negative.")
        unchanged = labels.device == self._labels.device and torch.equal(labels, self._labels)
        earlier = self._relations if unchanged else {}
        self.__dict__.update(_relations={}, _labels=labels)  # `Module.__setattr__` is slow enough to count
        groups = None if batch is None else batch.long().contiguous()
        losses = []
        for trace in traces:
            adjacency = trace.adjacency
            if adjacency.num_targets > adjacency.num_sources:
                raise MargatError("MarginLoss needs a bipartite layer's targets to be the first of its sources.")
            if adjacency not in self._relations:
                self._relations[adjacency] = earlier.get(adjacency) or relate(adjacency, labels, self._overlap)
            losses.append(self._constraints.loss(trace, self._relations[adjacency], Pool(adjacency, groups=groups)))
        return sum(losses[1:], losses[0])

    def _take_traces(self) -> list[Trace]:
        traces = []
        for layer in self._layers:
            if layer._trace is None:
                continue
            if layer._checkpointed and torch.is_grad_enabled():
                raise MargatError(
                    "MarginLoss can't train a layer inside a reentrant checkpoint, which records no gradients. "
                    "Pass use_reentrant=False to torch.utils.checkpoint."
                )
            traces.append(layer._trace.without_ignored_edges())
            layer._trace = None
        if not traces:
            raise MargatError("Run the model before each call of MarginLoss, and after creating it.")
        return traces


def _holds_flags(mask: Tensor, nodes: int) -> bool:
    """A list of node numbers would not name nodes 0 and 1 over and over, once per node."""
    if mask.dtype in (torch.bool, torch.uint8):
        return True
    return mask.shape == (nodes,) and nodes > 2 and bool(((mask == 0) | (mask == 1)).all())


def _only(labels: Tensor, mask: Tensor) -> Tensor:
    """The labels where `mask` is set, or of the nodes that it lists, and -1 elsewhere."""
    nodes = labels.shape[0]
    if not _holds_flags(mask, nodes):
        mask = torch.zeros(nodes, dtype=torch.bool, device=labels.device).index_fill(0, mask.long(), True)
    elif mask.shape != (nodes,):
        raise MargatError(f"train_mask has shape {list(mask.shape)}, but y has {nodes} rows.")
    return torch.where(mask.bool() if labels.dim() == 1 else mask.bool()[:, None], labels, -1)
