"""The Numba backend."""

from margat.kernels.cpu.attention import aggregate, attend, attend_backward
from margat.kernels.cpu.scores import additive_backward, additive_scores, pair_backward, pair_scores

__all__ = [
    "additive_backward",
    "additive_scores",
    "aggregate",
    "attend",
    "attend_backward",
    "pair_backward",
    "pair_scores",
]
