"""Dropout as a hash of the seed and an element's place.

No mask is stored, the backward pass can visit edges in any order, and every backend drops the same
elements.
"""

from typing import NamedTuple

import torch
from torch import Tensor

HASH_STEP = 0x9E3779B1
HASH_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))
HASH_FINISH = 8  # leaves 24 bits


class Dropout(NamedTuple):
    rate: float = 0.0
    seed: Tensor | None = None  # on the CPU; a tensor, so that `torch.compile` doesn't freeze it

    @classmethod
    def draw(cls, rate: float) -> "Dropout":
        """Take a seed from PyTorch's generator."""
        return cls(rate, torch.randint(2**31, (), device="cpu")) if rate > 0 else NO_DROPOUT

    @property
    def threshold(self) -> int:
        return round(self.rate * 2 ** (32 - HASH_FINISH))

    @property
    def scale(self) -> float:
        return 1 / (1 - self.rate) if self.rate < 1 else 0.0

    def words(self) -> tuple[int, int, float]:
        """The seed, threshold and scale, as the fused kernels take them."""
        return (0, 0, 1.0) if self.seed is None else (int(self.seed), int(self.threshold), float(self.scale))

    def apply(self, x: Tensor) -> Tensor:
        if self.seed is None:
            return x
        bits = (torch.arange(x.numel(), device=x.device) * HASH_STEP + self.seed) & 0xFFFFFFFF
        for shift, factor in HASH_ROUNDS:
            bits = ((bits ^ (bits >> shift)) * factor) & 0xFFFFFFFF
        return x * ((bits >> HASH_FINISH) >= self.threshold).view(x.shape) * self.scale


NO_DROPOUT = Dropout()
