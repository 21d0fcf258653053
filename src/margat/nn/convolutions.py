"""The layer through which each model reads a node's neighbours."""

from typing import Any

import torch
from torch import Tensor, nn

from margat import kernels
from margat.config import Settings
from margat.graph.adjacency import Adjacency
from margat.nn.attention import Projected
from margat.nn.linear import Features, Linear
from margat.nn.variants import CGAT, GAT, GATv2


class FixedConv(nn.Module):
    """A weighted sum whose weights come with the edges: GCN, and the neighbours' half of GraphSAGE."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lin, self.bias = Linear(inputs, outputs), nn.Parameter(torch.zeros(outputs))

    def _project(self, source: Features, target: Features) -> Projected:
        values = self.lin(source)
        return Projected(values, values, values)

    def _propagate(self, projected: Projected, adjacency: Adjacency, edge: Tensor) -> tuple[Tensor, None]:
        return kernels.aggregate(adjacency, edge, projected.values) + self.bias, None


def build_conv(settings: Settings, inputs: int, outputs: int, edge_dim: int, *, final: bool) -> Any:
    if not settings.attends:
        return None if settings.model == "mlp" else FixedConv(inputs, outputs)
    sizes = (inputs, outputs if final else settings.hidden, settings.heads, not final)
    options: dict[str, Any] = {"dropout": settings.attention_dropout, "edge_dim": edge_dim or None}
    if settings.model == "cgat":
        options["scorer_channels"] = settings.scorer_hidden
    variant = {"cgat": CGAT, "gat": GAT, "gatv2": GATv2}[settings.model]
    return variant(*sizes, top_k=settings.top_k or None, **options)
