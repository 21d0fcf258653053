"""Attention with a scorer of your own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from margat.errors import MargatError
from margat.graph.adjacency import Adjacency
from margat.kernels import AnyScorer
from margat.nn.attention import Channels, Projected, sides, whole_number
from margat.nn.edge_list import FillValue
from margat.nn.edge_list_conv import EdgeListConv
from margat.nn.linear import Features, linear


class CustomAttentionConv(EdgeListConv):
    """φ(i, j) = scorer(W_s h_j, W_t h_i), followed by top-k, the softmax and aggregation.

    Args:
        scorer: a function or module that maps the edges' `source` and `target` rows, each
            `[edges, heads, scorer_channels]`, to `[edges, heads]` scores. With edge features it also gets
            those, as `[edges, edge_dim]`. It must score each edge by itself: `MarginLoss` calls it on
            non-edges too.
        scorer_channels: by default, `out_channels`.

    The other arguments are those of `CGATConv`.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        *,
        scorer: Callable[..., Tensor],
        scorer_channels: int | None = None,
        top_k: int | None = None,
        concat: bool = True,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: FillValue = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs.update(top_k=top_k, dropout=dropout, edge_dim=edge_dim, bias=bias, residual=residual)
        kwargs.update(add_self_loops=add_self_loops, fill_value=fill_value)
        super().__init__(in_channels, out_channels, heads, concat, **kwargs)
        if not callable(scorer):
            raise MargatError(f"scorer must be a function or a module, not {type(scorer).__name__}.")
        self.scorer_channels = whole_number("scorer_channels", scorer_channels) or out_channels
        source, target = sides(in_channels)
        self.lin = linear(source, heads * out_channels)
        self.lin_source = linear(source, heads * self.scorer_channels)
        self.lin_target = linear(target, heads * self.scorer_channels)
        self.scorer = scorer

    def _project(self, source: Features, target: Features | None) -> Projected:
        return Projected(*self._by_head(source, [self.lin, self.lin_source], target, self.lin_target))

    def _scorer(self, projected: Projected, edge: Tensor | None) -> AnyScorer:
        def score(adjacency: Adjacency) -> Tensor:
            source = projected.source.index_select(0, adjacency.sources)
            target = projected.target.index_select(0, adjacency.targets)
            scores = self.scorer(source, target) if edge is None else self.scorer(source, target, edge)
            if not torch.jit.is_tracing() and scores.shape != source.shape[:2]:
                raise MargatError(
                    f"The scorer must return [edges, heads] = {list(source.shape[:2])}, not {list(scores.shape)}."
                )
            return scores

        return score
