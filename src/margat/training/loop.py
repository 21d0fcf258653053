"""Adam, weight averaging and early stopping, one resumable step at a time."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from margat import _borrowed, _workers
from margat.database.holdout import halves
from margat.database.luck import Luck
from margat.errors import MargatError, warn
from margat.training.adam import Adam
from margat.training.batches import Batch, Batches
from margat.training.job import Job
from margat.training.objective import Objective
from margat.training.progress import Progress
from margat.training.trial import Trial, judged

_RAMP = 50  # steps over which self-training sets in
_MEMBERS = ("network", "own")


class Trainer:
    def __init__(self, job: Job, networks: nn.Module, batches: Batches, rival: np.ndarray | None = None) -> None:
        """`networks` answer as `JointNetworks` do. `rival` has the trees' validation outputs, for the trial."""
        settings = job.plan.settings
        self.device = device = torch.device(job.plan.device)
        self.job, self.settings, self.task, self.place = job, settings, job.plan.task, _workers.place()
        self.networks, self.batches, self.rival = networks.to(device), batches, rival
        self._val_rows = np.cumsum(self.batches.val) - 1
        weights = job.plan.task.loss_weights(job.train.labels) if settings.class_weights else None
        self.objective: torch.nn.Module = Objective(
            networks, settings, job.plan.task, None if weights is None else torch.from_numpy(weights).to(device)
        )
        if self.place.size > 1:
            self.objective = DistributedDataParallel(self.objective)
        self.optimiser = Adam(networks.parameters(), settings.learning_rate, settings.weight_decay)
        # The averaged weights are the ones that validate, teach, and are kept.
        self.average = copy.deepcopy(networks).eval()
        self._averaged = [weight.data for weight in self.average.parameters()]
        self._weights = [weight.data for weight in networks.parameters()]
        self.best = {name: weight.detach().clone() for name, weight in networks.named_parameters()}
        # Each member's validation outputs: at its best epoch, and at the best for the other half of the rows.
        self._kept = torch.zeros(len(_MEMBERS), len(job.val), self.task.outputs)
        self._fair = torch.zeros_like(self._kept)
        self._halves = halves(job.val.labels)
        self.progress = Progress()
        self._seen: tuple[Batch, dict[str, Tensor]] | None = None  # the average's last outputs, until it changes

    @property
    def trial(self) -> Trial | None:
        return None if self.progress.trial is None else Trial(**self.progress.trial)

    @property
    def failed_trial(self) -> bool:
        return self.trial is not None and self.trial.verdict == "failed"

    @property
    def stopped(self) -> bool:
        """Whether the best epoch has been chosen."""
        progress, settings = self.progress, self.settings
        if self.failed_trial:
            return True
        since = progress.last_gain[0] if progress.last_gain and settings.min_gain else progress.best_epoch
        return progress.epoch >= settings.epochs or progress.epoch - since >= settings.patience

    @property
    def _closing_steps(self) -> int:
        """A network that peaked early would soon learn the labels by heart. Folds have learned them all already."""
        diverged = len(self.progress.history) < self.progress.epoch
        if diverged or self.failed_trial or self.settings.folds > 1:
            return 0
        return min(self.settings.closing_steps, self.progress.best_epoch // 2)

    @property
    def done(self) -> bool:
        return self.stopped and self.progress.closed >= self._closing_steps

    def run(self) -> Iterator[None]:
        """Train, pausing after each step."""
        progress = self.progress
        while not self.stopped:
            self.step()
            if progress.step == self.batches.steps:
                self.end_epoch()
            yield
        if not self.done:
            yield from self._close()

    def _close(self) -> Iterator[None]:
        """Go on from the best weights, with the validation labels too."""
        progress, self.batches = self.progress, self.batches.with_validation_labels()
        if not progress.closed:
            self.networks.load_state_dict(self.best)
            self.average.load_state_dict(self.best)
        while not self.done:
            self._learn(progress.epoch + progress.closed, 0)
            progress.closed += 1
            yield

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.settings.precision == "bfloat16")

    def _predict(self, batch: Batch) -> dict[str, Tensor]:
        if self._seen is None or self._seen[0] is not batch:
            with torch.no_grad(), self._autocast():
                self._seen = batch, self.average(batch.x, batch.blocks)[0]
        return self._seen[1]

    def step(self) -> None:
        self.progress.loss += self._learn(self.progress.epoch, self.progress.step)
        self.progress.step += 1

    def _learn(self, epoch: int, step: int) -> float:
        """From that batch. The result is its loss."""
        settings, updates = self.settings, epoch * self.batches.steps + step
        seed_torch(self.device, self.job.plan.seed, updates + 1, self.place.rank)
        batch, teacher = self.batches.batch(epoch, step), None
        if settings.self_training and batch.unknown is not None and len(batch.unknown):
            teacher = self._predict(batch.clean or batch)["network"].index_select(0, batch.unknown)
        self.optimiser.zero_grad()
        with self._autocast():
            loss = self.objective(batch, teacher, settings.self_training * min(1.0, updates / _RAMP))
        (loss * (batch.share * self.place.size)).backward()  # the workers' gradients get averaged
        self.optimiser.step()
        _borrowed.lerp_all(self._averaged, self._weights, 1 - min(settings.averaging, updates / (updates + 4)))
        self._seen = None
        return loss.item()

    def _validate(self, row: dict[str, Any]) -> Tensor:
        """The network's and the own path's outputs for the validation nodes. `row` gets a training score."""
        job, task = self.job, self.task
        both = torch.zeros(2, len(job.val.labels), task.outputs)
        for batch in self.batches.validation():
            outputs, rows = self._predict(batch), np.flatnonzero(self.batches.val[batch.nodes])
            for member, into in zip(outputs.values(), both, strict=False):
                into[self._val_rows[batch.nodes[rows]]] = member[rows].cpu()
            # With label inputs, the training nodes have just seen their answers.
            if len(known := np.flatnonzero(self.batches.known[batch.nodes])) and not self.settings.label_inputs:
                metric, predictions = task.metrics[0], task.predictions(outputs["network"][known].cpu().numpy())
                row[f"train_{metric}"] = task.score(metric, job.labels[batch.nodes[known]], predictions)
        return torch.from_numpy(_workers.summed(both.numpy()))

    def end_epoch(self) -> None:
        progress, task, labels = self.progress, self.task, self.job.val.labels
        row: dict[str, Any] = {"epoch": progress.epoch + 1, "loss": progress.loss / progress.step}
        network, own = self._validate(row)
        row["val_loss"], own_loss = self._loss(network, labels), self._loss(own, labels)
        if not math.isfinite(row["val_loss"]):
            if progress.best_epoch == 0:
                raise MargatError("Training diverged in its first epoch. Lower learning_rate, or rescale the features.")
            warn(f"Training diverged in epoch {progress.epoch + 1}. The best earlier epoch is kept.")
            progress.epoch = self.settings.epochs
            return
        row["val_score"] = task.score(self.settings.metric, labels, task.predictions(network.numpy()))
        progress.epoch, progress.step, progress.loss = progress.epoch + 1, 0, 0.0
        progress.history.append(row)
        standing = [task.merit(self.settings.metric, row["val_score"]), -row["val_loss"]]
        if standing > progress.best or progress.epoch <= self.settings.min_epochs:
            progress.best, progress.best_epoch = standing, progress.epoch
            self._keep("network", network)
            self._note_gain(row["val_score"])
        self._let_halves_choose(network, own)
        learnable = task.learnable(labels)
        is_on_trial = self.trial is None or self.trial.verdict == "open"
        if self.rival is not None and is_on_trial and progress.epoch % self.settings.trial == 0:
            trial = judged(
                task, network[learnable].numpy(), self.rival[learnable], labels[learnable], progress.epoch, self.trial
            )
            progress.trial = trial.model_dump()
        if own_loss < progress.best_own:  # the own path peaks at an epoch of its own
            progress.best_own = own_loss
            self._keep("own", own)

    def _loss(self, outputs: Tensor, labels: np.ndarray) -> float:
        learnable = self.task.learnable(labels)  # the others count as errors, but add no loss
        return float(self.task.loss(outputs[learnable], torch.from_numpy(self.task.targets(labels[learnable]))))

    def _let_halves_choose(self, network: Tensor, own: Tensor) -> None:
        """Each half of the validation rows chooses an epoch for the other, as all of them do for the kept model."""
        task, metric, best = self.task, self.settings.metric, self.progress.best_by_half
        for number, half in enumerate(self._halves):
            labels, outputs = self.job.val.labels[half], network[half]
            score = task.score(metric, labels, task.predictions(outputs.numpy()))
            standing = [task.merit(metric, score), -self._loss(outputs, labels)]
            if standing > best.get(f"network {number}", []) or self.progress.epoch <= self.settings.min_epochs:
                best[f"network {number}"] = standing
                self._fair[0, ~half] = network[~half]
            if (standing := [-self._loss(own[half], labels)]) > best.get(f"own {number}", []):
                best[f"own {number}"] = standing
                self._fair[1, ~half] = own[~half]

    def luck(self, member: str) -> Luck:
        place = _MEMBERS.index(member)
        return Luck(self.job.val.rows, (self._kept[place] - self._fair[place]).numpy() * bool(self._halves))

    def _note_gain(self, score: float | None) -> None:
        """A gain counts if it closes `min_gain` of what was left to a perfect score."""
        progress, settings = self.progress, self.settings
        left = self.task.shortfall(settings.metric, score)
        early = progress.epoch <= settings.min_epochs
        if progress.last_gain is None or early or left < (1 - settings.min_gain) * progress.last_gain[1]:
            progress.last_gain = [progress.epoch, left]

    def _keep(self, member: str, outputs: Tensor) -> None:
        self._kept[_MEMBERS.index(member)] = outputs
        for (name, kept), weight in zip(self.best.items(), self._averaged, strict=True):
            if name.startswith(f"{member}."):
                kept.copy_(weight)

    def tensors(self) -> dict[str, Tensor]:
        """All the state, under the names of the weights that it belongs to."""
        names, result = list(self.best), {"validation/kept": self._kept, "validation/fair": self._fair}
        for group, values in (("average", self._averaged), ("weights", self._weights), ("best", self.best.values())):
            result |= {f"{group}/{name}": value for name, value in zip(names, values, strict=True)}
        for name, state in zip(names, self.optimiser.states, strict=True):
            result |= {f"adam/{name}/{key}": value for key, value in state.items()}
        return result

    def restore(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        if "validation/kept" not in tensors:  # before format 4. No luck is then known, and none is taken off.
            tensors, self._halves = tensors | {"validation/kept": self._kept, "validation/fair": self._fair}, []
        for name, tensor in self.tensors().items():
            if name in tensors or not name.startswith("adam/"):  # earlier releases kept none for an unused weight
                tensor.copy_(tensors[name])
        self.progress = progress

    def result(self) -> nn.Module:
        """With the best weights so far."""
        self.networks.load_state_dict(self.best if self.progress.history else self.average.state_dict())
        return self.networks.eval()

    def closed_result(self) -> nn.Module | None:
        """With the weights after the closing steps, if it has taken them all."""
        return self.average if self.progress.closed and self.done else None


def seed_torch(device: torch.device, *keys: int) -> None:
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
