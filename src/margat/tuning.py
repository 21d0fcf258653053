"""A search over settings with Optuna, on validation scores alone."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from margat.classifier.resumable import check_free
from margat.classifier.run import Run
from margat.classifier.saved import MANIFEST, claimed, load_run, save_run
from margat.config import Settings
from margat.errors import MargatError
from margat.graph import Graph
from margat.training.checkpoint import check_same, data_digests
from margat.training.fit import plan, prepare, train
from margat.training.ranks import Ranks

STORAGE = "tuning.log"
_REPORT_EVERY = 20  # epochs
_RANDOM_TRIALS = 20  # before Optuna's model of the scores takes over
_VARIED = 4  # settings per trial; the rest stay as the best trial has them
_SPACE: dict[str, tuple[Any, ...]] = {
    "learning_rate": (0.003, 0.005, 0.01, 0.02),
    "weight_decay": (0.0, 0.0001, 0.0005, 0.001, 0.002),
    "dropout": (0.0, 0.2, 0.3, 0.5, 0.7),
    "input_dropout": (0.0, 0.2, 0.5, 0.7),
    "layers": (2, 3, 4, 6, 10),
    "hidden": (16, 32, 64),
    "residual": (False, True),
    "activation": ("elu", "relu"),
    "readout": ("linear", "attention"),
    "label_inputs": (False, True),
    "scaling": ("auto", "columns"),
}
_ATTENTION_SPACE = {"attention_dropout": (0.0, 0.2, 0.5)}
_CGAT_SPACE: dict[str, tuple[Any, ...]] = {
    "structure_weight": (0.1, 0.3, 1.0, 2.0),
    "boundary_weight": (0.1, 0.3, 1.0, 2.0),
    "structure_margin": (0.2, 0.5, 1.0),
    "decoys": (0.0, 0.3, 1.0),
    "self_training": (0.0, 0.5, 1.0, 2.0),
    "top_k": (None, 4, 8),
}


class _Held:
    """The journal's lock. The folder's lock does its work, and unlike Optuna's it can't outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


@dataclass
class Search:
    graph: Graph
    path: Path
    preset: str
    request: dict[str, Any]  # these stay fixed
    seed: int
    device: torch.device

    def _space(self, start: Settings) -> dict[str, list[Any]]:
        space = _SPACE | (_ATTENTION_SPACE if start.attends else {}) | (_CGAT_SPACE if start.model == "cgat" else {})
        fixed = {*self.request, *["layers"] * (len(start.fanout) > 1)}
        if self.graph.graph_id is not None:  # a held-out graph has no labels to show
            fixed.add("label_inputs")
        return {
            name: list(dict.fromkeys([*values, getattr(start, name)]))
            for name, values in space.items()
            if name not in fixed
        }

    def _study(self, who: dict[str, Any], *, overwrite: bool) -> optuna.Study:
        journal = self.path / STORAGE
        if overwrite:
            journal.unlink(missing_ok=True)
        elif journal.exists():
            with journal.open("rb+") as file:  # a kill may have cut the last line short
                file.truncate(file.read().rfind(b"\n") + 1)
        check_free(self.path, resume=journal.exists(), overwrite=overwrite)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal), _Held())),  # type: ignore[arg-type]
            study_name="margat",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2 * _REPORT_EVERY),
            load_if_exists=True,
        )
        check_same(study.user_attrs.get("identity", who), who, str(self.path))
        study.set_user_attr("identity", who)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # it was interrupted
            study.tell(trial.number, state=TrialState.FAIL)
        return study

    def _ask(self, study: optuna.Study, start: dict[str, Any], place: int, *, first: bool) -> optuna.Trial:
        """A few settings are drawn anew. With tens of trials, drawing them all would rarely beat the preset."""
        seed = (self.seed + place) % 2**32  # so that a resumed search doesn't draw its first trials again
        kept = start
        if not first:
            varied = np.random.default_rng(seed).permutation(list(start))[:_VARIED]
            kept = {name: value for name, value in study.best_params.items() if name not in varied}
        study.enqueue_trial(kept)
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        return study.ask()

    def _trial(
        self, trial: optuna.Trial, request: dict[str, Any], digests: dict[str, str], deadline: float
    ) -> Run | TrialState:
        trainer = prepare(self.graph, self.preset, request, self.seed, Ranks(device=self.device))

        def stop() -> bool:
            progress = trainer.progress
            if progress.step == 0 and progress.epoch % _REPORT_EVERY == 0 and not trainer.done:
                trial.report(progress.best[0], progress.epoch)
                if trial.should_prune():
                    return True
            return time.monotonic() > deadline

        train(trainer, stop)
        if not trainer.done:
            return TrialState.FAIL if time.monotonic() > deadline else TrialState.PRUNED
        trial.set_user_attr("value", trainer.progress.best[0])
        return Run.concluded(trainer, self.graph, self.preset, request, digests)

    def run(
        self, trials: int | None, minutes: float | None, *, overwrite: bool, tell: Callable[[str], None]
    ) -> tuple[Run, int]:
        """The best run, and the number of trials so far. The first trial is the preset itself."""
        deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
        start, digests = (
            plan(self.graph, self.preset, self.request, self.seed, self.device).settings,
            data_digests(self.graph),
        )
        space = self._space(start)
        who = {
            "data": digests,
            "settings": {
                **asdict(start),
                "fanout": list(start.fanout),
                "seed": self.seed,
                "fixed": sorted(self.request),
            },
        }
        with claimed(self.path):
            study = self._study(who, overwrite=overwrite)
            while True:
                done = study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
                best = max((trial.value or 0 for trial in done if trial.state == TrialState.COMPLETE), default=None)
                if best is not None and (len(done) >= (trials or math.inf) or time.monotonic() > deadline):
                    return load_run(self.path, self.device), len(done)
                trial = self._ask(study, {name: getattr(start, name) for name in space}, len(done), first=best is None)
                chosen = {name: trial.suggest_categorical(name, values) for name, values in space.items()}
                result: Run | TrialState = TrialState.PRUNED
                with suppress(*() if best is None else (MargatError,)):  # a trial may diverge
                    result = self._trial(trial, self.request | chosen, digests, math.inf if best is None else deadline)
                if isinstance(result, TrialState):
                    study.tell(trial, state=result)
                    tell(f"Trial {len(done) + 1}: {'pruned' if result == TrialState.PRUNED else 'out of time'}.")
                    continue
                # With no validation split, the nodes that chose the epoch stand in.
                value = result.metrics.get("val", {}).get(start.metric) or trial.user_attrs["value"]
                if better := best is None or value > best or not (self.path / MANIFEST).exists():
                    save_run(result, self.path)
                study.tell(trial, value)
                tell(f"Trial {len(done) + 1}: validation {start.metric} {value:.4f}" + ", the best so far." * better)
