"""Constrained graph attention (Wang et al. 2019)."""

from typing import Any

from margat.nn.attention import Channels
from margat.nn.edge_list import FillValue
from margat.nn.edge_list_conv import EdgeListConv
from margat.nn.variants import CGAT


class CGATConv(EdgeListConv, CGAT):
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
        kwargs.update(negative_slope=negative_slope, dropout=dropout, edge_dim=edge_dim, bias=bias, residual=residual)
        kwargs.update(
            add_self_loops=add_self_loops, fill_value=fill_value, top_k=top_k, scorer_channels=scorer_channels
        )
        super().__init__(in_channels, out_channels, heads, concat, **kwargs)
