"""The three built-in kinds of attention: their weights, and how they score an edge."""

from typing import Any

import torch
from torch import Tensor, nn

from margat.kernels import Scorer
from margat.nn.attention import AttentionConv, Projected, sides, whole_number
from margat.nn.linear import Features, by_head, linear


class GAT(AttentionConv):
    """φ(i, j) = LeakyReLU(a · [W h_i ‖ W h_j])."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **options)
        width, shared = self.heads * self.out_channels, isinstance(self.in_channels, int)
        source, target = sides(self.in_channels)
        self.lin = linear(source, width) if shared else None
        self.lin_src = None if shared else linear(source, width)
        self.lin_dst = None if shared else linear(target, width)
        self.att_src = self._attention_vector(self.out_channels)
        self.att_dst = self._attention_vector(self.out_channels)
        self.lin_edge = None if self.edge_dim is None else linear(self.edge_dim, width)
        self.att_edge = None if self.edge_dim is None else self._attention_vector(self.out_channels)

    def _project(self, source: Features, target: Features | None) -> Projected:
        shared = self.lin
        for_source, for_target = (self.lin_src, self.lin_dst) if shared is None else (shared, shared)
        assert for_source is not None and for_target is not None
        if target is None or (target is source and shared is not None):
            (values,) = by_head(source, [for_source], self.heads)
            return Projected(values, values, values)
        values, of_targets = self._by_head(source, [for_source], target, for_target)
        return Projected(values, values, of_targets)

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        if edge is not None:
            assert self.att_edge is not None
            if edge.dim() == 3:
                edge = (edge * self.att_edge).sum(-1)
            else:  # both maps are linear, so they fold into one with a column per head
                edge = edge.to(self.att_edge.dtype) @ (self._edge_weight(self.lin_edge) * self.att_edge).sum(-1)
        return Scorer(projected.source, projected.target, self.att_src, self.att_dst, edge, slope=self.negative_slope)


class _PairAttention(AttentionConv):
    """Attention whose scorer adds the two ends' rows before its LeakyReLU."""

    att: nn.Parameter
    lin_edge: Any

    def _pair_scorer(self, projected: Projected, edge: Tensor | None, offset: Tensor | None) -> Scorer:
        weight = self._edge_weight(self.lin_edge) if edge is not None and edge.dim() == 2 else None
        return Scorer(projected.source, projected.target, self.att, None, edge, weight, offset, self.negative_slope)


class GATv2(_PairAttention):
    """φ(i, j) = a · LeakyReLU(W [h_i ‖ h_j])."""

    def __init__(self, *sizes: Any, share_weights: bool = False, **options: Any) -> None:
        super().__init__(*sizes, **options)
        width, bias = self.heads * self.out_channels, self.bias is not None
        source, target = sides(self.in_channels)
        self.share_weights = share_weights
        self.lin_l = linear(source, width, bias=bias)
        self.lin_r = self.lin_l if share_weights else linear(target, width, bias=bias)
        self.att = self._attention_vector(self.out_channels)
        self.lin_edge = None if self.edge_dim is None else linear(self.edge_dim, width)

    def _project(self, source: Features, target: Features | None) -> Projected:
        if target is source and self.share_weights:
            (values,) = by_head(source, [self.lin_l], self.heads)
            return Projected(values, values, values)
        values, of_targets = self._by_head(source, [self.lin_l], target, self.lin_r)
        return Projected(values, values, of_targets)

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        return self._pair_scorer(projected, edge, None)


class CGAT(_PairAttention):
    """φ(i, j) = LeakyReLU(MLP(W_r [h_i ‖ h_j]))."""

    def __init__(self, *sizes: Any, scorer_channels: int | None = None, **options: Any) -> None:
        super().__init__(*sizes, **options)
        self.scorer_channels = whole_number("scorer_channels", scorer_channels) or max(4, 32 // self.heads)
        hidden = self.heads * self.scorer_channels
        source, target = sides(self.in_channels)
        self.lin = linear(source, self.heads * self.out_channels)
        # W_r in two halves, so that its products are per node and not per edge.
        self.lin_source = linear(source, hidden)
        self.lin_target = linear(target, hidden, bias=True)
        self.lin_edge = None if self.edge_dim is None else linear(self.edge_dim, hidden)
        self.att = self._attention_vector(self.scorer_channels)
        self.offset = nn.Parameter(torch.zeros(1, self.heads))

    def _project(self, source: Features, target: Features | None) -> Projected:
        return Projected(*self._by_head(source, [self.lin, self.lin_source], target, self.lin_target))

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        return self._pair_scorer(projected, edge, self.offset)
