"""The member that reads a node's own features and no edge."""

from typing import Self

import numpy as np
import torch

from margat._arrays import row_chunks
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.features.tensors import own_features
from margat.models.predictor import Blueprint, Internals, Predictor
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
