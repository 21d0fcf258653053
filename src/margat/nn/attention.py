"""The pipeline that every attention layer shares: score, select, normalise, aggregate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from margat import kernels
from margat.errors import MargatError
from margat.graph.adjacency import Adjacency
from margat.kernels import AnyScorer, Dropout, LossSlot
from margat.nn.linear import Features, Linear, by_head, glorot, linear

Channels = int | tuple[int, int]


class Projected(NamedTuple):
    """All the per-node products of a layer, each `[nodes, heads, channels]`."""

    values: Tensor
    source: Tensor  # what the scorer reads of the sources; may be `values` itself
    target: Tensor  # and of the targets


class Trace(NamedTuple):
    """One pass through a layer, as the margin losses and the explanations need it."""

    layer: "AttentionConv"
    projected: Projected
    adjacency: Adjacency
    edge: Tensor | None  # as `AttentionConv._scorer` takes it
    scores: Tensor  # [edges, heads], before top-k and the softmax
    weights: Tensor  # [edges, heads], before dropout
    dropout: Dropout
    loss_slot: LossSlot | None = None  # if the pass scored `projected` itself, on the CPU's kernels

    def without_ignored_edges(self) -> "Trace":
        if self.adjacency.ignored is None:
            return self
        kept = (~self.adjacency.ignored).nonzero().squeeze(1)
        edge = None if self.edge is None else self.edge[kept]
        adjacency = self.adjacency.select(kept)
        return Trace(self.layer, self.projected, adjacency, edge, self.scores[kept], self.weights[kept], self.dropout)


def sides(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else (channels[0], channels[1])


def whole_number(name: str, value: int | None) -> int | None:
    if value is not None and (value != int(value) or value < 1):
        raise MargatError(f"{name} must be a whole number of at least 1, not {value}.")
    return None if value is None else int(value)


class AttentionConv(nn.Module):
    """Attention over an `Adjacency`. Subclasses supply `_project` and `_scorer`.

    The network uses these as they are. `EdgeListConv` adds the `forward` that users call.
    """

    _checkpointed = False  # whether the latest pass ran inside a reentrant checkpoint

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        *,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        residual: bool = False,
        top_k: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if heads < 1 or out_channels < 1:
            raise MargatError(f"heads and out_channels must be at least 1, not {heads} and {out_channels}.")
        if not 0 <= dropout <= 1:
            raise MargatError(f"dropout must lie between 0 and 1, not {dropout}.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.heads, self.concat = heads, concat
        self.negative_slope, self.dropout = negative_slope, dropout
        self.edge_dim, self.residual = edge_dim, residual
        self.top_k = whole_number("top_k", top_k)
        width = heads * out_channels if concat else out_channels
        self.res = linear(sides(in_channels)[1], width) if residual else None
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None
        self._watched = False  # by a MarginLoss, which then finds the latest pass in `_trace`
        self._trace: Trace | None = None

    def _project(self, source: Features, target: Features | None) -> Projected:
        raise NotImplementedError

    def _scorer(self, projected: Projected, edge: Tensor | None) -> AnyScorer:
        """`edge` is `[edges, features]`; or `[edges, heads, channels]`, if `lin_edge` has been applied to it."""
        raise NotImplementedError

    def _attention_vector(self, channels: int) -> nn.Parameter:
        vector = nn.Parameter(torch.empty(1, self.heads, channels))
        glorot(vector)
        return vector

    def _by_head(
        self, source: Features, of_source: list[Linear], target: Features | None, of_target: Linear
    ) -> Sequence[Tensor]:
        """The outputs of the sources' maps and then of the targets', each `[nodes, heads, channels]`."""
        if target is None:
            raise MargatError(f"{type(self).__name__} scores edges from both ends. Pass the targets' features too.")
        if target is source:
            return by_head(source, [*of_source, of_target], self.heads)
        return *by_head(source, of_source, self.heads), *by_head(target, [of_target], self.heads)

    def _draw_dropout(self) -> Dropout:
        return Dropout.draw(self.dropout if self.training else 0.0)

    def _join_heads(self, out: Tensor) -> Tensor:
        """From `[targets, heads, channels]` to the layer's output, with its bias."""
        out = out.flatten(1) if self.concat else out.mean(1)
        return out if self.bias is None else out + self.bias

    def _edge_weight(self, layer: Linear | None) -> Tensor:
        """The edge features' matrix, as `[features, heads, channels]`."""
        assert layer is not None
        return layer.weight.T.reshape(layer.weight.shape[1], self.heads, -1)

    def reset_parameters(self) -> None:
        for child in self.children():
            if hasattr(child, "reset_parameters"):
                child.reset_parameters()  # type: ignore[operator]
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith("att"):
                glorot(parameter)
            elif name in ("bias", "offset"):
                nn.init.zeros_(parameter)

    def _propagate(
        self, projected: Projected, adjacency: Adjacency, edge: Tensor | None, mask: Tensor | None = None
    ) -> tuple[Tensor, Trace]:
        """The targets' outputs. `mask` scales each edge's message."""
        scorer, values, bias = self._scorer(projected, edge), projected.values, self.bias
        dropout = self._draw_dropout()
        flat = self.concat or self.heads == 1
        out, scores, weights, loss_slot = kernels.attention(
            adjacency,
            scorer,
            values,
            bias if flat else None,
            top_k=self.top_k or 0,
            dropout=dropout,
            mask=mask,
            flat=flat,
        )
        if not flat:
            out = self._join_heads(out)
        return self._narrowed(out, values), Trace(self, projected, adjacency, edge, scores, weights, dropout, loss_slot)

    def _narrowed(self, out: Tensor, values: Tensor) -> Tensor:
        """Sums are kept in at least float32. Only a layer whose own weights are narrower hands back less."""
        if out.dtype == values.dtype:
            return out
        return out.to(torch.promote_types(values.dtype, next(self.parameters()).dtype))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_trace": None}  # it holds an autograd graph, which can't be copied

    def __repr__(self) -> str:
        top_k = "" if self.top_k is None else f", top_k={self.top_k}"
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads}{top_k})"
