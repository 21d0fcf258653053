"""Whether a network is worth more epochs, judged by what it adds to the trees on the validation labels."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.tasks import Task
from margat.training.weights import best_weights

_BEYOND_CHANCE = 1.35  # in the summed loss: a useless member gains more than this one time in twenty
# A network that will lead in the end may add nothing at first. On minesweeper, one closed a quarter of its lag at each
# of four checks before it gained.
_CATCHING_UP = 0.8


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int
    gain: float  # by how much a blend with the network lowers the trees' loss per label
    lag: float  # by how much the network's own loss is higher than theirs
    verdict: Literal["open", "passed", "failed"]

    @property
    def sentence(self) -> str:
        after = f"After a trial of {self.epochs} epochs, the network"
        if self.verdict == "failed":
            return f"{after} added nothing to the trees, so it stopped there. --set trial=0 trains it in full."
        if self.verdict == "open":
            return f"{after} had yet to show that it adds to the trees."
        return f"{after} lowered the trees' validation loss by {self.gain:.2g}, so it trained on."


def _least_loss(outputs: list[np.ndarray], labels: np.ndarray, task: Task) -> float:
    weights, offsets = best_weights(outputs, labels, task, np.full(len(outputs), 1 / len(outputs)), offsets=True)
    blended = np.stack(outputs, -1) @ weights + offsets
    return task.blend_loss(blended, task.targets(labels))[0] / max(1, len(labels))


def judged(
    task: Task, network: np.ndarray, trees: np.ndarray, labels: np.ndarray, epochs: int, last: Trial | None
) -> Trial:
    """`last` is how it stood some epochs ago."""
    theirs, own, together = (_least_loss(each, labels, task) for each in ([trees], [network], [network, trees]))
    gain, lag = theirs - together, own - theirs
    if gain * len(labels) > _BEYOND_CHANCE:
        return Trial(epochs=epochs, gain=gain, lag=lag, verdict="passed")
    is_catching_up = last is None or lag < _CATCHING_UP * last.lag
    return Trial(epochs=epochs, gain=gain, lag=lag, verdict="open" if is_catching_up else "failed")
