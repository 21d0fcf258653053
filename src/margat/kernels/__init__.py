"""Attention kernels: a reference in plain PyTorch, Numba for CPUs, Triton for GPUs, and one dispatch."""

from margat.kernels.dispatch import (
    activate,
    adjacency_of,
    aggregate,
    attention,
    can_project,
    linear,
    margin_loss,
    project,
    sampler,
    score,
    side_by_side,
    sort_edges,
)
from margat.kernels.dropout import Dropout
from margat.kernels.fused import LossSlot
from margat.kernels.pairs import Margins, Members, Relations
from margat.kernels.scorer import AnyScorer, Scorer

__all__ = [
    "AnyScorer",
    "Dropout",
    "LossSlot",
    "Margins",
    "Members",
    "Relations",
    "Scorer",
    "activate",
    "adjacency_of",
    "aggregate",
    "attention",
    "can_project",
    "linear",
    "margin_loss",
    "project",
    "sampler",
    "score",
    "side_by_side",
    "sort_edges",
]
