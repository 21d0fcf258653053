"""The network for links: each end attends to its neighbours, and C-GAT's scorer judges the two together."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from margat.config import Settings
from margat.graph.adjacency import Adjacency
from margat.nn.convolutions import build_conv


class PairNetwork(nn.Module):
    """It has no weights for any one node, so it can't remember a link, and it scores new nodes as it does old ones."""

    def __init__(self, settings: Settings, columns: int, inputs: int) -> None:
        super().__init__()
        width, self.dropout = settings.hidden * settings.heads, settings.dropout
        self.own = nn.Linear(columns, width) if columns else None
        self.conv = build_conv(settings, width, width, 0, final=False) if columns and settings.attends else None
        if columns:
            self.ends, self.product = nn.Linear(width, 4 * width), nn.Linear(width, width, bias=False)
        self.pair, self.hidden, self.out = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, 1)

    def embed(self, x: Tensor, own: Tensor, adjacency: Adjacency) -> Tensor:
        """Of the nodes at `own` among the rows of `x`: what each brings to a pair as its source, and as its target."""
        assert self.own is not None
        hidden = functional.elu(self.own(x))
        vectors = hidden.index_select(0, own)
        if self.conv is not None and adjacency.num_edges:
            vectors = vectors + self.conv._propagate(self.conv._project(hidden, vectors), adjacency, None)[0]
        elif self.conv is not None:
            vectors = vectors + self.conv.bias
        return self.ends(functional.dropout(vectors, self.dropout, self.training)).unflatten(1, (2, 2, -1))

    def forward(self, inputs: Tensor, sources: Tensor | None, targets: Tensor | None) -> Tensor:
        """The scorer's edge features are the pair's `inputs`, and the product of its ends."""
        hidden = self.pair(inputs)
        if sources is not None and targets is not None:
            hidden = hidden + sources[:, 0] + targets[:, 0] + self.product(sources[:, 1] * targets[:, 1])
        hidden = functional.leaky_relu(hidden, 0.2)
        return self.out(hidden + torch.relu(self.hidden(hidden))).squeeze(1)
