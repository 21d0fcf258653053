"""Constrained graph attention (Wang et al. 2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from margat.errors import MargatError
from margat.kernels import Scorer
from margat.nn.attention import AttentionConv, Channels, Projected, sides
from margat.nn.edge_list import FillValue
from margat.nn.linear import Features, linear


class CGATConv(AttentionConv):
    """φ(i, j) = LeakyReLU(MLP(W_r [h_i ‖ h_j])), with only each target's `top_k` edges aggregated.

    The arguments before `top_k` are those of `GATConv`. Top-k is per head and stays on in evaluation.
    `scorer_channels` is the MLP's hidden width per head: by default 32 shared among the heads, and at
    least 4. Train the layer with `MarginLoss`.
    """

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
        top_k: int | None = None,
        scorer_channels: int | None = None,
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
        for name, value in (("top_k", top_k), ("scorer_channels", scorer_channels)):
            if value is not None and (value != int(value) or value < 1):
                raise MargatError(f"{name} must be a whole number of at least 1, not {value}.")
        scorer_channels = scorer_channels or max(4, 32 // heads)
        self.top_k, self.scorer_channels = None if top_k is None else int(top_k), scorer_channels
        (source, target), hidden = sides(in_channels), heads * scorer_channels
        self.lin = linear(source, heads * out_channels)
        # W_r in two halves, so that its products are per node and not per edge.
        self.lin_source, self.lin_target = linear(source, hidden), linear(target, hidden, bias=True)
        self.lin_edge = None if edge_dim is None else linear(edge_dim, hidden)
        self.att = self._attention_vector(scorer_channels)
        self.offset = nn.Parameter(torch.zeros(1, heads))

    def _project(self, source: Features, target: Features | None) -> Projected:
        if target is None:
            raise MargatError("CGATConv scores edges from both ends. Pass the targets' features too.")
        return Projected(*map(self._split_heads, (self.lin(source), self.lin_source(source), self.lin_target(target))))

    def _scorer(self, projected: Projected, edge: Tensor | None) -> Scorer:
        weight = None if edge is None else self._edge_weight(self.lin_edge, edge)
        return Scorer(*projected[1:], self.att, None, edge, weight, self.offset, self.negative_slope)
