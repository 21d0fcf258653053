"""A search over settings with Optuna, on folds of the training and validation labels."""

import math
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from margat.config import Request, Settings
from margat.database import Database
from margat.errors import MargatError
from margat.reading.dataset import Dataset
from margat.run.folder import MANIFEST, check_free, locked
from margat.run.run import Run
from margat.run.saving import load_run, save_run
from margat.run.scoring import Validation, unscored
from margat.run.training import job_for, train, training_data
from margat.targets.choice import target_of
from margat.training.identity import check_same, identity_of
from margat.training.job import Job
from margat.training.loop import Trainer

STORAGE = "tuning.log"
_REPORT_EVERY = 20  # epochs
_RANDOM_TRIALS = 20  # before Optuna's model of the scores takes over
_FOLDS = 3
_ENOUGH_LABELS = 5000  # to validate on without folds
_MOST_REPEATS = 200  # draws in a row that were all tried before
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
_NOT_FOR_HISTORY: tuple[str, ...] = (
    "layers",
    "residual",
    "activation",
    "readout",
    "scaling",
    "decoys",
    "self_training",
)
_NOT_FOR_HISTORY += ("structure_weight", "boundary_weight", "structure_margin")


def _without_validation_scores(run: Run) -> Run:
    """The best of many trials is partly the luckiest."""
    chosen_by = ("val", "test") if run.validation.stands_for_test else ("val",)
    metrics = {split: unscored(scores) if split in chosen_by else scores for split, scores in run.metrics.items()}
    return replace(run, metrics=metrics, validation=Validation(why_not="they chose the settings"))


class _Held:
    """The journal's lock. The folder's lock does its work, and unlike Optuna's it can't outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


@dataclass
class Search:
    dataset: Dataset
    path: Path
    request: Request  # its settings stay fixed
    device: str
    progress: bool = False

    def _tell(self, text: str) -> None:
        if self.progress:
            print(text, file=sys.stderr)

    def _space(self, start: Settings, database: Database) -> dict[str, list[Any]]:
        space = _SPACE | (_ATTENTION_SPACE if start.attends else {}) | (_CGAT_SPACE if start.model == "cgat" else {})
        fixed = set(self.request.overrides)
        if start.history:
            space = space | {"history": (6, 12, 24), "hidden": (8, 16)}
            fixed.update(_NOT_FOR_HISTORY)
        if len(start.fanout) > 1:
            fixed.add("layers")
        if database.graph_id is not None or not target_of(database.schema).can("label_inputs"):
            fixed.add("label_inputs")
        return {
            name: list(dict.fromkeys([*values, getattr(start, name)]))
            for name, values in space.items()
            if name not in fixed
        }

    def _needs_folds(self, job: Job) -> bool:
        """The best of many trials on a few hundred labels is mostly the luckiest."""
        chosen = "folds" in self.request.overrides or self.request.base is not None or job.plan.settings.folds > 1
        return not (job.plan.scores_later_rows or chosen) and len(job.val) < _ENOUGH_LABELS

    def _study(self, *, overwrite: bool) -> optuna.Study:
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
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # it was interrupted
            study.tell(trial.number, state=TrialState.FAIL)
        return study

    def _ask(self, study: optuna.Study, start: dict[str, Any], place: int, *, first: bool) -> optuna.Trial:
        """A few settings are drawn anew. With tens of trials, drawing them all would rarely beat the preset."""
        seed = (self.request.seed + place) % 2**32  # so that a resumed search doesn't draw its first trials again
        kept = start
        if not first:
            varied = np.random.default_rng(seed).permutation(list(start))[:_VARIED]
            kept = {name: value for name, value in study.best_params.items() if name not in varied}
        study.enqueue_trial(kept)
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        return study.ask()

    def _train(
        self, trial: optuna.Trial, chosen: dict[str, Any], deadline: float, best: float | None
    ) -> Run | TrialState:
        def watch(trainer: Trainer) -> None:
            progress = trainer.progress
            first_fold = trainer.job.plan.seed == self.request.seed
            if first_fold and progress.step == 0 and progress.epoch % _REPORT_EVERY == 0 and not trainer.stopped:
                trial.report(progress.best[0], progress.epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
            if time.monotonic() > deadline and not trainer.done:
                raise TimeoutError

        try:
            run = train(
                self.dataset,
                self.request.overridden(chosen),
                self.device,
                watch=watch,
                completes=lambda run: self._is_better(run, best),
            )
        except optuna.TrialPruned:
            return TrialState.PRUNED
        except TimeoutError:
            return TrialState.FAIL
        assert run is not None
        return run

    def _is_better(self, run: Run, best: float | None) -> bool:
        return best is None or run.merit > best or not (self.path / MANIFEST).exists()

    def _conclude(self, study: optuna.Study, trial: optuna.Trial, run: Run, best: float | None, number: int) -> None:
        metric, score, better = (
            run.settings.metric,
            run.task.merit(run.settings.metric, run.merit),
            self._is_better(run, best),
        )
        if better:
            save_run(_without_validation_scores(run), self.path)
        study.tell(trial, run.merit)
        self._tell(f"Trial {number}: validation {metric} {score:.4f}{', the best so far.' if better else ''}")

    def run(self, trials: int | None, minutes: float | None, *, overwrite: bool) -> tuple[Run, int]:
        """The best run, and the number of trials so far. The first trial is the preset itself."""
        self.request = self.request.overridden({"model": self.request.overrides.get("model", "cgat")})
        if self.request.overrides["model"] == "trees":
            raise MargatError(
                "The search is over the network's settings, and the model trees has no network. Use train."
            )
        deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
        with locked(self.path):
            study, fixed = self._study(overwrite=overwrite), sorted(self.request.overrides)
            before = study.user_attrs.get("identity")
            self.dataset, self.request = training_data(self.dataset, self.request, self.device, before)
            job = job_for(self.dataset, self.request, self.device)[0]
            space, identity = self._space(job.plan.settings, job.encoded.database), identity_of(job.plan)
            if self._needs_folds(job):
                self.request = self.request.overridden({"folds": _FOLDS})
            identity["settings"]["fixed"] = fixed
            check_same(before or identity, identity, str(self.path))
            study.set_user_attr("identity", before or identity)
            start = {name: getattr(job.plan.settings, name) for name in space}
            repeats = 0
            while True:
                done = study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
                best = max((trial.value or 0 for trial in done if trial.state == TrialState.COMPLETE), default=None)
                spent = len(done) >= (trials or math.inf) or time.monotonic() > deadline or repeats > _MOST_REPEATS
                if best is not None and spent:
                    return load_run(self.path, self.device), len(done)
                trial = self._ask(study, start, len(study.get_trials(deepcopy=False)), first=best is None)
                chosen = {name: trial.suggest_categorical(name, values) for name, values in space.items()}
                if best is not None and any(chosen == each.params for each in done):
                    study.tell(trial, state=TrialState.FAIL)
                    repeats += 1
                    continue
                repeats = 0
                try:
                    result = self._train(trial, chosen, math.inf if best is None else deadline, best)
                except MargatError:  # a trial may diverge, but the preset must not
                    if best is None:
                        raise
                    result = TrialState.PRUNED
                if isinstance(result, Run):
                    self._conclude(study, trial, result, best, len(done) + 1)
                else:
                    study.tell(trial, state=result)
                    self._tell(f"Trial {len(done) + 1}: {'pruned' if result == TrialState.PRUNED else 'out of time'}.")
