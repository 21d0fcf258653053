"""The member that reads a node's own features and no edge."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from margat._arrays import row_chunks
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.features.tensors import own_features
from margat.models.predictor import Blueprint, Internals, LocalView, Predictor
from margat.nn.linear import Products, product
from margat.nn.network import OwnPath
from margat.nn.state import load_arrays, state_arrays


class OwnFeatures(Predictor):
    """It trains along with the network, in `GraphNetwork.fit`."""

    kind = "own"

    def __init__(self, path: OwnPath) -> None:
        self.path, self.device = path, path.first.weight.device

    @torch.no_grad()
    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        size = next(row_chunks(database.x)).stop
        parts = np.split(examples.rows, range(size, len(examples), size))
        return torch.cat([self.path(own_features(database, part).to(self.device)).cpu() for part in parts]).numpy()

    def local_view(self, encoded: EncodedDatabase, node: int, most_edges: int) -> LocalView:
        return _OwnView(self, encoded, node)

    def state(self) -> dict[str, np.ndarray]:
        return state_arrays(self.path)

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, np.ndarray], device: str) -> Self:
        """In training, label inputs follow the features. A node's own label is never shown, so their weights go."""
        features = len(blueprint.scales.nodes.scale)
        with torch.random.fork_rng(devices=[]):
            path = OwnPath(blueprint.settings, features, blueprint.task.outputs)
        load_arrays(path, state | {"first.weight": state["first.weight"][:, :features]})
        return cls(path.to(device).eval())


class _OwnView(LocalView):
    def __init__(self, member: OwnFeatures, encoded: EncodedDatabase, node: int) -> None:
        self.path, self.weight = member.path, member.path.first.weight
        self.values = encoded.scaled_row(node)
        self.product = product(own_features(encoded, np.array([node])).to(member.device), self.weight).detach()

    def _outputs(self, first_product: Tensor) -> Tensor:
        return self.path(Products((1, self.weight.shape[1]), {self.weight: first_product}))[0].cpu()

    def outputs(self, own: bool = True, others: bool = True) -> np.ndarray:
        return self._outputs(self.product * own).detach().numpy()

    @torch.enable_grad()
    def feature_effects(self, direction: np.ndarray) -> np.ndarray:
        first_product = self.product.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(self._outputs(first_product), first_product, torch.tensor(direction).float())
        return (gradient[0] @ self.weight.detach()).cpu().numpy() * self.values
