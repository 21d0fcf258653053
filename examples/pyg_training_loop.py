"""`CGATConv` and `MarginLoss` inside an ordinary PyTorch Geometric loop. The data is synthetic."""

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import Sequential
from torch_geometric.utils import stochastic_blockmodel_graph

from margat.nn import CGATConv, MarginLoss  # was: from torch_geometric.nn import GATConv

torch.manual_seed(0)
y = torch.arange(3).repeat_interleave(200)
edge_index = stochastic_blockmodel_graph([200] * 3, 0.004 + 0.04 * torch.eye(3))
data = Data(
    x=torch.randn(600, 16) + 2 * torch.eye(3, 16)[y], edge_index=edge_index, y=y, train_mask=torch.rand(600) < 0.5
)

model = Sequential(
    "x, edge_index",
    [
        (CGATConv(16, 8, heads=8, top_k=6), "x, edge_index -> x"),
        torch.nn.ELU(),
        (CGATConv(64, 3, top_k=6), "x, edge_index -> x"),
    ],
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
margin = MarginLoss(model)  # new

for _ in range(60):
    optimiser.zero_grad()
    out = model(data.x, data.edge_index)
    loss = cross_entropy(out[data.train_mask], data.y[data.train_mask])
    loss = loss + margin(data.y, data.train_mask)  # new
    loss.backward()
    optimiser.step()

right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
print(f"Test accuracy: {right[~data.train_mask].float().mean():.3f}")
