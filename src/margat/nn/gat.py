"""GAT and GATv2, with the arguments, parameter names and results of PyTorch Geometric's layers."""

from typing import Any

from torch import Tensor

from margat.errors import MargatError
from margat.kernels import Scorer
from margat.nn.attention import AttentionConv, Channels, Nodes, Projected, sides
from margat.nn.edge_list import FillValue
from margat.nn.linear import Features, linear


class GATConv(AttentionConv):
    """Graph attention (Veličković et al. 2018): φ(i, j) = LeakyReLU(a · [W h_i ‖ W h_j])."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: FillValue = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            heads,
            concat,
            negative_slope,
            dropout,
            add_self_loops,
            edge_dim,
            fill_value,
            bias,
            residual,
            kwargs,
        )
        width, shared = heads * out_channels, isinstance(in_channels, int)
        source, target = sides(in_channels)
        self.lin = linear(source, width) if shared else None
        self.lin_src = None if shared else linear(source, width)
        self.lin_dst = None if shared else linear(target, width)
        self.att_src, self.att_dst = (self._attention_vector(out_channels), self._attention_vector(out_channels))
        self.lin_edge = None if edge_dim is None else linear(edge_dim, width)
        self.att_edge = None if edge_dim is None else self._attention_vector(out_channels)

    def _project(self, source: Features, target: Features | None) -> Projected:
        for_source, for_target = self.lin or self.lin_src, self.lin or self.lin_dst
        assert for_source is not None and for_target is not None
        values = self._split_heads(for_source(source))
        if target is None or (target is source and self.lin is not None):
            return Projected(values, values, values)
        return Projected(values, values, self._split_heads(for_target(target)))

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        if edge is not None:
            assert self.att_edge is not None
            # Both maps are linear, so they fold into one with a column per head.
            edge = edge.to(self.att_edge.dtype) @ (self._edge_weight(self.lin_edge, edge) * self.att_edge).sum(-1)
        return Scorer(*projected[1:], self.att_src, self.att_dst, edge, slope=self.negative_slope)


class GATv2Conv(AttentionConv):
    """Dynamic graph attention (Brody et al. 2022): φ(i, j) = a · LeakyReLU(W [h_i ‖ h_j])."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: FillValue = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            heads,
            concat,
            negative_slope,
            dropout,
            add_self_loops,
            edge_dim,
            fill_value,
            bias,
            residual,
            kwargs,
        )
        width, (source, target) = heads * out_channels, sides(in_channels)
        self.share_weights = share_weights
        self.lin_l = linear(source, width, bias=bias)
        self.lin_r = self.lin_l if share_weights else linear(target, width, bias=bias)
        self.att = self._attention_vector(out_channels)
        self.lin_edge = None if edge_dim is None else linear(edge_dim, width)

    def _project(self, source: Features, target: Features | None) -> Projected:
        if target is None:
            raise MargatError("GATv2Conv scores edges from both ends. Pass the targets' features too.")
        values = self._split_heads(self.lin_l(source))
        same = target is source and self.share_weights
        return Projected(values, values, values if same else self._split_heads(self.lin_r(target)))

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        weight = None if edge is None else self._edge_weight(self.lin_edge, edge)
        return Scorer(*projected[1:], self.att, edge=edge, edge_weight=weight, slope=self.negative_slope)

    def forward(  # type: ignore[override]
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """As for `GATConv`, but with no `size`."""
        return super().forward(x, edge_index, edge_attr, None, return_attention_weights)
