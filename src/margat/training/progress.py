"""How far a network's training has come."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """With the tensors, all that a checkpoint holds. Every random draw derives from the seed and these."""

    epoch: int = 0
    step: int = 0
    loss: float = 0.0  # summed over this epoch's steps
    best: list[float] = field(default_factory=lambda: [-1.0, 0.0])  # the score's merit, then minus the loss
    best_own: float = 1e30  # the own path's loss
    best_epoch: int = 0
    best_by_half: dict[str, list[float]] = field(default_factory=dict)  # as `best`, by member and validation half
    last_gain: list[float] | None = None  # the epoch and shortfall of the last rise by `min_gain`
    history: list[dict[str, Any]] = field(default_factory=list)
    trial: dict[str, Any] | None = None  # a `Trial`, once it has been held
    closed: int = 0  # steps since the stop, which learn from the validation labels too
