"""A module's weights as the arrays that a run saves."""

import numpy as np
import torch
from torch import nn


def state_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
