"""GAT and GATv2, with the arguments, parameters and results of PyTorch Geometric's layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from margat import kernels
from margat.graph.adjacency import Adjacency
from margat.graph.tracing import needs_plain_operations
from margat.nn.attention import Channels, Projected, Trace
from margat.nn.edge_list import FillValue
from margat.nn.edge_list_conv import EdgeListConv, Nodes
from margat.nn.linear import Linear, is_unaltered
from margat.nn.variants import GAT, GATv2

# Aggregating before projecting pays where the inputs are this many times narrower than a head,
# and the usual way would gather at least this many numbers.
_NARROWER = 4
_MANY_GATHERED = 1 << 24


@contextmanager
def _starting_as_pytorch_geometric(conv: EdgeListConv) -> Iterator[None]:
    """Around a layer's construction: end with that library's order of parameters, and its weights for this seed.

    An optimiser's saved state goes by that order.
    """
    with torch.random.fork_rng(devices=[]):
        yield
    for name in ("bias", "res"):  # these come last
        value = getattr(conv, name)
        delattr(conv, name)
        setattr(conv, name, value)
    # It draws each linear map once when making it, and again with the rest.
    for child in conv.children():
        if isinstance(child, Linear):
            child.random_bias = True
            child.reset_parameters()
    conv.reset_parameters()


class GATConv(EdgeListConv, GAT):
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
        kwargs.update(negative_slope=negative_slope, dropout=dropout, edge_dim=edge_dim, bias=bias, residual=residual)
        kwargs.update(add_self_loops=add_self_loops, fill_value=fill_value)
        with _starting_as_pytorch_geometric(self):
            super().__init__(in_channels, out_channels, heads, concat, **kwargs)

    def _attend(
        self, source: Tensor, target: Tensor | None, adjacency: Adjacency, edge: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Trace]:
        if target is source and self._aggregates_first(source, adjacency):
            return self._aggregate_then_project(source, adjacency, edge, mask)
        return super()._attend(source, target, adjacency, edge, mask)

    def _aggregates_first(self, x: Tensor, adjacency: Adjacency) -> bool:
        if torch.compiler.is_compiling() or needs_plain_operations():
            return False
        if adjacency.num_edges * self.heads * self.out_channels < _MANY_GATHERED:
            return False
        narrow = x.shape[1] * _NARROWER <= self.out_channels and x.shape[1] == self.in_channels
        ordinary = x.is_cpu and x.layout == torch.strided and x.dtype in (torch.float32, torch.float64)
        # MarginLoss, and a hook on `lin`, need the projected rows.
        return narrow and ordinary and not self._watched and self.lin is not None and is_unaltered(self.lin)

    def _aggregate_then_project(
        self, x: Tensor, adjacency: Adjacency, edge: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Trace]:
        """Σ α W h = W Σ α h, and a · W h = (Wᵀ a) · h, so the kernels can gather the narrow inputs."""
        assert self.lin is not None
        weight = self.lin.weight.view(self.heads, self.out_channels, -1)
        rows = x.unsqueeze(1).repeat(1, self.heads, 1)
        projected = Projected(rows, rows, rows)
        att, att_target = ((vector.unsqueeze(-1) * weight).sum(2) for vector in (self.att_src, self.att_dst))
        scorer = self._scorer(projected, edge)._replace(att=att, att_target=att_target)
        dropout = self._draw_dropout()
        sums, scores, weights, _ = kernels.attention(
            adjacency, scorer, rows, top_k=self.top_k or 0, dropout=dropout, mask=mask
        )
        out = self._join_heads(torch.einsum("nhi,hci->nhc", sums, weight).to(x.dtype))
        return out, Trace(self, projected, adjacency, edge, scores, weights, dropout)


class GATv2Conv(EdgeListConv, GATv2):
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
        kwargs.update(negative_slope=negative_slope, dropout=dropout, edge_dim=edge_dim, bias=bias, residual=residual)
        kwargs.update(add_self_loops=add_self_loops, fill_value=fill_value, share_weights=share_weights)
        with _starting_as_pytorch_geometric(self):
            super().__init__(in_channels, out_channels, heads, concat, **kwargs)

    def reset_parameters(self) -> None:
        if self.share_weights:  # PyTorch Geometric draws the shared map under each of its names
            self.lin_l.reset_parameters()
        super().reset_parameters()

    def forward(  # type: ignore[override]
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """As for `GATConv`, but with no `size`."""
        return super().forward(x, edge_index, edge_attr, None, return_attention_weights)
