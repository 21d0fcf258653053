"""A scorer of your own: the Transformer's scaled dot product, with top-k and `MarginLoss`. The data is synthetic."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, elu

from margat.nn import CustomAttentionConv, MarginLoss


def dot_product(source: Tensor, target: Tensor) -> Tensor:
    """From `[edges, heads, channels]` rows for each end to `[edges, heads]` scores."""
    return (source * target).sum(-1) / source.shape[-1] ** 0.5


torch.manual_seed(0)
y = torch.arange(600) % 3
x = torch.randn(600, 16) + 2 * torch.eye(3, 16)[y]
link_chance = torch.where(y[:, None] == y[None], 0.04, 0.004)
edge_index = (torch.rand(600, 600) < link_chance).nonzero().T
train_mask = torch.rand(600) < 0.5

first = CustomAttentionConv(16, 8, heads=8, scorer=dot_product, top_k=6)
second = CustomAttentionConv(64, 3, scorer=dot_product, scorer_channels=8, top_k=6)
model = torch.nn.ModuleList([first, second])
optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
margin = MarginLoss(model)


def predict() -> Tensor:
    return second(elu(first(x, edge_index)), edge_index)


for _ in range(60):
    optimiser.zero_grad()
    loss = cross_entropy(predict()[train_mask], y[train_mask]) + margin(y, train_mask)
    loss.backward()
    optimiser.step()

right = predict().argmax(1) == y
print(f"Test accuracy: {right[~train_mask].float().mean():.3f}")
