"""The pipeline that every attention layer shares: score, select, normalise, aggregate."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from margat import kernels
from margat.errors import MargatError
from margat.graph import Adjacency
from margat.kernels import Dropout, Scorer, reference
from margat.nn.edge_list import FillValue, attr_with_loops, edges_of, with_loops
from margat.nn.linear import Features, Linear, glorot, linear

Channels = int | tuple[int, int]
Nodes = Tensor | tuple[Tensor, Tensor | None]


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
    edge: Tensor | None  # [edges, features]
    scores: Tensor  # [edges, heads], before top-k and the softmax
    weights: Tensor  # [edges, heads], before dropout
    dropout: Dropout


def sides(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else (channels[0], channels[1])


class AttentionConv(nn.Module):
    """Subclasses supply `_project` and `_scorer`."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        dropout: float,
        add_self_loops: bool,
        edge_dim: int | None,
        fill_value: FillValue,
        bias: bool,
        residual: bool,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        if heads < 1 or out_channels < 1:
            raise MargatError(f"heads and out_channels must be at least 1, not {heads} and {out_channels}.")
        if not 0 <= dropout <= 1:
            raise MargatError(f"dropout must lie between 0 and 1, not {dropout}.")
        self.flow = options.pop("flow", "source_to_target")
        if self.flow not in ("source_to_target", "target_to_source"):
            raise MargatError(f"flow must be 'source_to_target' or 'target_to_source', not {self.flow!r}.")
        if options.pop("aggr", "add") not in ("add", "sum"):
            raise MargatError("Attention is a weighted sum, so aggr must be 'add' or 'sum'.")
        if options:
            raise TypeError(f"{type(self).__name__} got an unexpected argument {next(iter(options))!r}")
        self.in_channels, self.out_channels, self.heads, self.concat = (in_channels, out_channels, heads, concat)
        self.negative_slope, self.dropout, self.add_self_loops = negative_slope, dropout, add_self_loops
        self.edge_dim, self.fill_value, self.residual = edge_dim, fill_value, residual
        self.top_k: int | None = None
        width = heads * out_channels if concat else out_channels
        self.res = linear(sides(in_channels)[1], width) if residual else None
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None
        self._watched = False  # by a MarginLoss
        self._trace: Trace | None = None

    def _project(self, source: Features, target: Features | None) -> Projected:
        raise NotImplementedError

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        raise NotImplementedError

    def _attention_vector(self, channels: int) -> nn.Parameter:
        vector = nn.Parameter(torch.empty(1, self.heads, channels))
        glorot(vector)
        return vector

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(x.shape[0], self.heads, x.shape[1] // self.heads)

    def _edge_weight(self, layer: Linear | None, edge: Tensor) -> Tensor:
        """The edge features' matrix, as `[features, heads, channels]`."""
        assert layer is not None
        if nn.parameter.is_lazy(layer.weight):
            layer(edge[:0])
        return layer.weight.T.reshape(edge.shape[1], self.heads, -1)

    def reset_parameters(self) -> None:
        for child in self.children():
            if isinstance(child, Linear):
                child.reset_parameters()
        for name, parameter in self.named_parameters(recurse=False):
            (glorot if name.startswith("att") else nn.init.zeros_)(parameter)

    def _propagate(self, projected: Projected, adjacency: Adjacency, edge: Tensor | None) -> tuple[Tensor, Trace]:
        scorer, values = self._scorer(projected, edge), projected.values
        dropout = Dropout.draw(self.dropout if self.training else 0.0)
        fused_bias = self.bias is not None and (self.concat or self.heads == 1)
        bias = self.bias.view(1, self.heads, -1) if self.bias is not None and fused_bias else None
        out, scores, weights = kernels.attention(
            adjacency, scorer, values, bias, top_k=self.top_k or 0, dropout=dropout
        )
        out = out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)
        if self.bias is not None and not fused_bias:
            out = out + self.bias
        out = out.to(torch.promote_types(values.dtype, scorer.att.dtype))
        return out, Trace(self, projected, adjacency, edge, scores, weights, dropout)

    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Map `[nodes, in_channels]`, or a pair for sources and targets, to the targets' outputs.

        With `return_attention_weights`, the result is `out, (edge_index, weights)`.
        """
        if not isinstance(edge_index, Tensor):
            raise MargatError(f"edge_index must be a [2, edges] tensor or a sparse tensor, not {type(edge_index)}.")
        source, target = x if isinstance(x, tuple | list) else (x, x)
        if edge_index.device != source.device:
            raise MargatError(f"x is on {source.device} but edge_index is on {edge_index.device}. Move one of them.")
        edges, matrix = edge_index, edge_index.layout != torch.strided
        if matrix:
            edges, size = edges_of(edge_index), (edge_index.shape[1], edge_index.shape[0])
        elif self.flow == "target_to_source":
            edges = edges.flip(0)
        sources = source.shape[0]
        targets = target.shape[0] if target is not None else sources if size is None else size[1]
        if size is not None and (size[0] not in (None, sources) or size[1] not in (None, targets)):
            raise MargatError(f"size is {tuple(size)}, but there are {sources} sources and {targets} targets.")
        adjacency = kernels.adjacency_of(edges, sources, targets, loops=self.add_self_loops)

        projected = self._project(source, target)
        if target is None:
            projected = projected._replace(target=projected.source.new_zeros(targets, *projected.source.shape[1:]))
        out, trace = self._propagate(projected, adjacency, self._edge_features(edges, edge_attr, adjacency))
        if self._watched:
            self._trace = trace
        if self.res is not None and target is not None:
            out = out + self.res(target)
        if not return_attention_weights:
            return out
        edges, alpha = self._listed_weights(edges, trace)
        if matrix:
            shape = (targets, sources, self.heads)
            return out, (torch.sparse_coo_tensor(edges.flip(0), alpha, shape, check_invariants=False), alpha)
        return out, (edges.flip(0) if self.flow == "target_to_source" else edges, alpha)

    def _edge_features(self, edges: Tensor, attr: Tensor | None, adjacency: Adjacency) -> Tensor | None:
        """`attr` in the adjacency's order."""
        if attr is None or self.edge_dim is None:
            return None
        attr = attr[:, None] if attr.dim() == 1 else attr
        if attr.dim() != 2 or attr.shape[0] != edges.shape[1] or self.edge_dim not in (-1, attr.shape[1]):
            raise MargatError(f"edge_attr must have shape [{edges.shape[1]}, {self.edge_dim}], not {list(attr.shape)}.")
        if self.add_self_loops:
            loops = min(adjacency.num_sources, adjacency.num_targets)
            attr = attr_with_loops(edges, attr, loops, adjacency.num_targets, self.fill_value)
        assert adjacency.order is not None
        return attr.index_select(0, adjacency.order)

    def _listed_weights(self, edges: Tensor, trace: Trace) -> tuple[Tensor, Tensor]:
        """The edges that were used, in the caller's order, and their weights, with gradients."""
        adjacency, weights = trace.adjacency, trace.weights
        if trace.scores.requires_grad:
            weights = reference.normalise(adjacency, trace.scores, self.top_k or 0)
        if self.add_self_loops:
            edges = with_loops(edges, min(adjacency.num_sources, adjacency.num_targets))
        assert adjacency.order is not None
        return edges, torch.empty_like(weights).index_copy(0, adjacency.order.long(), trace.dropout.apply(weights))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_trace": None}  # it holds an autograd graph, which can't be copied

    def __repr__(self) -> str:
        top_k = "" if self.top_k is None else f", top_k={self.top_k}"
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads}{top_k})"
