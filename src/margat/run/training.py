"""The one way from a graph to a `Run`: in memory, or in a folder with checkpoints, alone or as one of several ranks."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from margat import _files
from margat._arrays import labelled
from margat._ranks import Ranks, warnings_of_first
from margat.config import Request
from margat.errors import MargatError, warn
from margat.features.drift import summarise_data
from margat.graph import Graph
from margat.graph.digests import label_digest
from margat.graph.graph import changed
from margat.graph.split import Split
from margat.models.stacking import Stack, fit_stack
from margat.run import format1
from margat.run.folder import CHECKPOINT, MANIFEST, check_free, locked
from margat.run.interrupt import deferred_interrupt
from margat.run.run import Run, check_graph
from margat.run.saving import load_run, save_run
from margat.tables.split_names import SPLITS
from margat.tasks.uncertainty import confidence_intervals
from margat.training import checkpoint
from margat.training.checkpoint import Checkpoint
from margat.training.display import announce, progress_bar
from margat.training.job import Job, prepare_job
from margat.training.loop import Progress, Trainer

_SOONEST = 1.0  # seconds between checkpoints
_OVERHEAD = 0.02  # the share of the time that they may take
_FINISHED = b"finished"


@dataclass(frozen=True)
class Destination:
    """The folder to train into. Only the first rank touches it."""

    path: Path
    resume: bool = False
    overwrite: bool = False


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came, and the step has ended. `run` is the best model so far, on the first rank."""

    def __init__(self, run: Run | None) -> None:
        super().__init__()
        self.run = run


class _Driver:
    """Runs a trainer's steps, and keeps what the run must know of them."""

    def __init__(
        self, folder: Path | None, start: Checkpoint | None, watch: Callable[[Trainer], None] | None, *, shown: bool
    ) -> None:
        self.folder, self.start, self.watch, self.shown = folder, start, watch, shown
        self.progress, self.finished, self.interrupted = Progress(), True, False
        self._due = 0.0  # when to write the next checkpoint

    def _save(self, trainer: Trainer) -> None:
        if self.folder is not None and trainer.ranks.rank == 0:
            start = time.monotonic()
            _files.write(self.folder / CHECKPOINT, checkpoint.dump(trainer))
            self._due = time.monotonic() + max(_SOONEST, (time.monotonic() - start) / _OVERHEAD)

    def __call__(self, trainer: Trainer) -> None:
        if self.start is not None:
            self.start.restore(trainer)
        if self.shown:
            announce(trainer)
        with deferred_interrupt() as interrupt, progress_bar(trainer, shown=self.shown) as update:
            self._save(trainer)
            for _ in trainer.run():
                update()
                if time.monotonic() > self._due:
                    self._save(trainer)
                if self.watch is not None:
                    self.watch(trainer)
                self.interrupted = trainer.ranks.any(interrupt.is_set())
                if self.interrupted:
                    break
            self._save(trainer)
        self.progress = self.progress if self.progress.history else trainer.progress  # the first trainer's
        self.finished = trainer.done


def _from_first(ranks: Ranks, act: Callable[[], bytes]) -> bytes:
    """The first rank acts, and all get its result or its error."""
    try:
        message = b"+" + act() if ranks.rank == 0 else b""
    except MargatError as error:
        message = b"!" + str(error).encode()
    message = ranks.from_first(message)
    if message.startswith(b"!"):
        raise MargatError(message[1:].decode())
    return message[1:]


def _open(destination: Destination, stack: ExitStack) -> bytes:
    """Lock the folder. The result is the checkpoint to go on from, if there is one."""
    path = destination.path
    stack.enter_context(locked(path))
    check_free(path, resume=destination.resume, overwrite=destination.overwrite)
    return (path / CHECKPOINT).read_bytes() if destination.resume and (path / CHECKPOINT).exists() else b""


def _format_1_settings(destination: Destination, start: Checkpoint | None) -> bytes:
    """Those of the work to resume, if it is of format 1."""
    if start is not None:
        return json.dumps(start.settings).encode() if start.version == 1 else b""
    if not destination.resume or destination.overwrite or not (destination.path / MANIFEST).exists():
        return b""
    run = load_run(destination.path, torch.device("cpu"))
    return run.settings.model_dump_json().encode() if run.split is None else b""


def _earlier_result(destination: Destination, job: Job) -> bytes:
    """`_FINISHED` if the folder holds the finished run of this very job."""
    if not destination.resume or destination.overwrite or not (destination.path / MANIFEST).exists():
        return b""
    run = load_run(destination.path, job.ranks.device)
    before = checkpoint.identity(run.digests, run.settings, run.request.seed)
    checkpoint.check_same(before, checkpoint.identity(job.digests, job.settings, job.seed), str(destination.path))
    return _FINISHED if run.finished else b""


def _fold_metrics(run: Run, stack: Stack, *, tested: bool) -> dict[str, Any]:
    """Scores from the copies that didn't learn each label. Where no label was kept for a test, they are that too."""
    predictions = run.task.predictions(run.blend.combine(stack.held_out))
    scores = run.task.scores(stack.labels, predictions) | {"folds": len(run.blend.members[0].copies)}
    main = {metric: scores[metric] for metric in (run.task.metrics[0], run.settings.metric)}
    scores["intervals"] = confidence_intervals(run.task, stack.labels, predictions, main)
    return {"val": scores} if tested else {"val": scores, "test": scores}


def _concluded(graph: Graph, request: Request, job: Job, stack: Stack, driver: _Driver) -> Run:
    """Calibrate on the held-out labels, and then score every split."""
    task, metric, learned = job.task, job.settings.metric, graph
    if folded := job.settings.folds > 1:
        none, trained = np.zeros(len(graph.y), bool), labelled(job.all_labels())
        learned = changed(graph, train_mask=trained, val_mask=none, test_mask=graph.test_mask & ~trained)
    held_out = stack.blend.combine(stack.held_out)
    run = Run(
        request=request,
        settings=job.settings,
        schema=None if graph.encoder is None else graph.schema,
        encoder=graph.encoder,
        scales=job.encoded.scales,
        split=Split.of(learned),
        task=task.calibrated(held_out, stack.labels),
        blend=stack.blend,
        directed=graph.directed,
        source=graph.source or {},
        digests=job.digests,
        history=driver.progress.history,
        best_epoch=driver.progress.best_epoch,
        finished=driver.finished,
        member_scores=[task.score(metric, stack.labels, task.predictions(each)) for each in stack.held_out],
        aside=job.aside,
    )
    encoded = run.encode(graph, scoring=True).shared_by(job.ranks)
    run.data = summarise_data(graph)
    distances = np.sort(run.task.nonconformity(held_out, stack.labels))
    run.nonconformity = distances.astype(np.float64)
    reusable = stack.everywhere and encoded.has_inputs_of(job.encoded)
    predictions = run.task.predictions(run.blend.combine(stack.everywhere)) if reusable else run.predict(encoded)
    run.metrics = run.scores(learned, predictions)
    if folded:
        used_up = bool((graph.test_mask & learned.train_mask).any())
        run.digests = job.digests | {"learned": label_digest(encoded.graph)}
        metrics = run.metrics | _fold_metrics(run, stack, tested=not used_up)
        run.metrics = {split: metrics[split] for split in SPLITS if split in metrics}
        if used_up:
            warn(
                f"With only {len(stack.labels)} labels, none is kept aside, and the graph's drawn masks are not used. "
                "The validation and test scores come from folds; folds=1 turns that off."
            )
    decided = run.task.decide(predictions)
    if (decided == decided[0]).all():
        warn("The model predicts the same class for every node. Rank by its probabilities, or add labels or features.")
    return run


def train(
    graph: Graph,
    request: Request,
    ranks: Ranks | None = None,
    *,
    destination: Destination | None = None,
    watch: Callable[[Trainer], None] | None = None,
    progress: bool = False,
) -> Run | None:
    """The run, or None on every rank but the first. `watch` is called after each step."""
    check_graph(graph)
    ranks, start = ranks or Ranks(), None
    first, folder = ranks.rank == 0, None if destination is None else destination.path
    with ExitStack() as stack:
        if destination is not None and (content := _from_first(ranks, lambda: _open(destination, stack))):
            start = Checkpoint(content, str(folder))
        if destination is not None and (before := _from_first(ranks, lambda: _format_1_settings(destination, start))):
            graph, request = format1.as_it_trained(graph, request, json.loads(before))
        graph = graph.as_arrays()
        job = prepare_job(graph, request, ranks)
        if destination is not None and start is None and _from_first(ranks, lambda: _earlier_result(destination, job)):
            return load_run(destination.path, ranks.device) if first else None
        if job.aside is not None and first:
            warn(str(job.aside))

        # A checkpoint holds one trainer, so work that has several starts anew.
        alone = job.settings.folds == 1 and not job.settings.minutes
        if start is not None and not alone:
            start.check(job)
        driver = _Driver(folder if alone else None, start if alone else None, watch, shown=progress and first)
        trained = fit_stack(job, driver, lambda: driver.interrupted)
        driver.finished &= alone or not driver.interrupted
        with warnings_of_first():
            concluded = _concluded(graph, request, job, trained, driver)
        run = concluded if first else None
        if run is not None and folder is not None:
            save_run(run, folder)
            if run.finished:
                (folder / CHECKPOINT).unlink(missing_ok=True)
    if driver.interrupted and not driver.finished:
        raise Interrupted(run)
    return run
