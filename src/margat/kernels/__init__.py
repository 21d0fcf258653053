"""Attention kernels: a reference in plain PyTorch, Numba for CPUs, Triton for GPUs, and one dispatch."""

from margat.kernels.dispatch import activate, adjacency_of, aggregate, attention, hinge, linear, sampler, score
from margat.kernels.dropout import Dropout
from margat.kernels.pairs import Members
from margat.kernels.scorer import Scorer

__all__ = [
    "Dropout",
    "Members",
    "Scorer",
    "activate",
    "adjacency_of",
    "aggregate",
    "attention",
    "hinge",
    "linear",
    "sampler",
    "score",
]
