"""Adam, weight averaging and early stopping, one resumable step at a time."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from margat.errors import MargatError, warn
from margat.nn.network import Output
from margat.training.batches import Batch, Batches
from margat.training.metrics import score
from margat.training.model import Model
from margat.training.objective import Objective, class_weights, mean_loss

_RAMP = 50  # steps over which self-training sets in


@dataclass
class Progress:
    """With the tensors, all that a checkpoint holds. Every random draw derives from the seed and these."""

    epoch: int = 0
    step: int = 0
    loss: float = 0.0  # summed over this epoch's steps
    best: list[float] = field(default_factory=lambda: [-1.0, 0.0])  # the score, then minus the loss
    best_own: float = 1e30  # the own path's loss
    best_epoch: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    def __init__(self, model: Model, batches: Batches, val_labels: np.ndarray) -> None:
        self.model, self.batches, self.settings, self.ranks = model, batches, model.settings, batches.ranks
        self.val_labels, self._val_rows = val_labels, np.cumsum(batches.val) - 1
        settings, network = model.settings, model.network
        weights = class_weights(batches.labels[batches.known], model.task) if settings.class_weights else None
        self.objective: torch.nn.Module = Objective(
            network, settings, model.task, None if weights is None else weights.to(model.device)
        )
        if self.ranks.size > 1:
            self.objective = DistributedDataParallel(self.objective)
        self.optimiser = torch.optim.Adam(
            network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay,
            fused=model.device.type in ("cpu", "cuda"),
        )  # fmt: skip
        # The averaged weights are the ones that validate, teach, and are kept.
        self.average = copy.deepcopy(network).eval()
        self._pairs = [[weight.data for weight in each.parameters()] for each in (self.average, network)]
        self.best = {name: weight.detach().clone() for name, weight in network.named_parameters()}
        self.progress = Progress()
        self._seen: tuple[Batch, Output] | None = None  # the average's last output, until it changes

    @property
    def done(self) -> bool:
        epoch = self.progress.epoch
        return epoch >= self.settings.epochs or epoch - self.progress.best_epoch >= self.settings.patience

    def run(self) -> Iterator[None]:
        """Train, pausing after each step."""
        progress = self.progress
        while not self.done:
            self.step()
            if progress.step == self.batches.steps:
                self.end_epoch()
            yield

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.settings.precision == "bfloat16")

    def _predict(self, batch: Batch) -> Output:
        if self._seen is None or self._seen[0] is not batch:
            with torch.no_grad(), self._autocast():
                self._seen = batch, self.average(batch.x, batch.blocks)._replace(traces=[])
        return self._seen[1]

    def step(self) -> None:
        progress, settings = self.progress, self.settings
        updates = progress.epoch * self.batches.steps + progress.step
        seed_torch(self.model.device, self.batches.seed, updates + 1, self.ranks.rank)
        batch, teacher = self.batches.batch(progress.epoch, progress.step), None
        if settings.self_training and batch.unknown is not None and len(batch.unknown):
            teacher = self._predict(batch.clean or batch).logits.index_select(0, batch.unknown)
        self.optimiser.zero_grad()
        with self._autocast():
            loss = self.objective(batch, teacher, settings.self_training * min(1.0, updates / _RAMP))
        (loss * (batch.share * self.ranks.size)).backward()  # the ranks' gradients get averaged
        self.optimiser.step()
        torch._foreach_lerp_(self._pairs[0], self._pairs[1], 1 - min(settings.averaging, updates / (updates + 4)))
        self._seen = None
        progress.step += 1
        progress.loss += loss.item()

    def end_epoch(self) -> None:
        progress, task, batches = self.progress, self.model.task, self.batches
        row: dict[str, Any] = {"epoch": progress.epoch + 1, "loss": progress.loss / progress.step}
        both = torch.zeros(2, len(self.val_labels), task.classes)
        for batch in batches.validation():
            output, rows = self._predict(batch), np.flatnonzero(batches.val[batch.nodes])
            for logits, into in zip((output.logits, output.own), both, strict=True):
                if logits is not None:
                    into[self._val_rows[batch.nodes[rows]]] = logits[rows].cpu()
            # With label inputs, the training nodes have just seen their answers.
            if len(known := np.flatnonzero(batches.known[batch.nodes])) and not self.settings.label_inputs:
                row["train_accuracy"] = score(
                    "accuracy", batches.labels[batch.nodes[known]], output.logits[known].cpu().numpy(), task
                )
        both = self.ranks.sum(both)
        seen = task.covered(self.val_labels)  # the others count as errors, but add no loss
        row["val_loss"], own_loss = (
            float(mean_loss(logits[seen], torch.from_numpy(self.val_labels[seen]), task)) for logits in both
        )
        if not math.isfinite(row["val_loss"]):
            if progress.best_epoch == 0:
                raise MargatError("Training diverged in its first epoch. Lower learning_rate, or rescale the features.")
            warn(f"Training diverged in epoch {progress.epoch + 1}. The best earlier epoch is kept.")
            progress.epoch = self.settings.epochs
            return
        row["val_score"] = score(self.settings.metric, self.val_labels, task.probabilities(both[0]).numpy(), task)
        progress.epoch, progress.step, progress.loss = progress.epoch + 1, 0, 0.0
        progress.history.append(row)
        standing = [row["val_score"] or 0.0, -row["val_loss"]]
        if standing > progress.best or progress.epoch <= self.settings.min_epochs:
            progress.best, progress.best_epoch = standing, progress.epoch
            self._keep(own=False)
        if own_loss < progress.best_own:  # the own path peaks at an epoch of its own
            progress.best_own = own_loss
            self._keep(own=True)

    def _keep(self, *, own: bool) -> None:
        for (name, kept), weight in zip(self.best.items(), self._pairs[0], strict=True):
            if name.startswith("own.") == own:
                kept.copy_(weight)

    def tensors(self) -> dict[str, Tensor]:
        names = list(self.best)
        groups = {"average": self._pairs[0], "weights": self._pairs[1], "best": list(self.best.values())}
        result = {
            f"{group}/{name}": x for group, values in groups.items() for name, x in zip(names, values, strict=True)
        }
        for index, state in self.optimiser.state_dict()["state"].items():
            result |= {f"adam/{index}/{key}": value for key, value in state.items()}
        return result

    def restore(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])
        state = self.optimiser.state_dict()
        for name, tensor in tensors.items():
            if name.startswith("adam/"):
                _, index, key = name.split("/")
                state["state"].setdefault(int(index), {})[key] = tensor.clone()
        self.optimiser.load_state_dict(state)
        self.progress = progress

    def result(self) -> Model:
        """The model, with the best weights so far."""
        model = self.model
        model.network.load_state_dict(self.best if self.progress.history else self.average.state_dict())
        model.network.eval()
        model.history, model.best_epoch = self.progress.history, self.progress.best_epoch
        return model


def seed_torch(device: torch.device, *keys: int) -> None:
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
