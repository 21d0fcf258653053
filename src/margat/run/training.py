"""The one way from a graph to a `Run`: in memory, or in a folder with checkpoints, by one worker or several."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from margat import _progress, _workers
from margat._workers import warnings_of_first
from margat.config import Request, Settings
from margat.database import Database, Examples
from margat.database.luck import Luck
from margat.database.split import Split
from margat.errors import log_notes, warn
from margat.features.label_inputs import LabelInputs
from margat.inputs.kept import keeping_values
from margat.legacy.settings import completed_settings
from margat.models.leaks import examine
from margat.models.predictor import Driver
from margat.models.stacking import Stack, fit_stack
from margat.reading.dataset import Dataset
from margat.run.driver import TrainingDriver
from margat.run.files import read_run
from margat.run.folder import CHECKPOINT, MANIFEST, check_free, locked
from margat.run.run import Refit, Run
from margat.run.saving import load_run, save_run
from margat.run.scoring import Validation
from margat.tables.split_names import NO_PART, TEST, TRAIN
from margat.targets.periods import Periods
from margat.tasks import Numbers
from margat.training.identity import check_same, identity, identity_of, is_of_earlier_release, must_begin_anew
from margat.training.job import Job, Plan, adapted, prepare_job
from margat.training.trial import Trial
from margat.trust.trust import Trust

if TYPE_CHECKING:
    from margat.training.loop import Trainer

_FOLDS_OF_ISOLATED = 3  # on Polblogs


@dataclass(frozen=True)
class Destination:
    """The folder to train into. Only the first worker touches it."""

    path: Path
    resume: bool = False
    overwrite: bool = False


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came, and the step has ended. `run` is the best model so far, on the first worker."""

    def __init__(self, run: Run | None) -> None:
        super().__init__()
        self.run = run


def _open(destination: Destination, stack: ExitStack) -> bytes:
    """Lock the folder. The result is the checkpoint to go on from, if there is one."""
    path = destination.path
    stack.enter_context(locked(path))
    check_free(path, resume=destination.resume, overwrite=destination.overwrite)
    return (path / CHECKPOINT).read_bytes() if destination.resume and (path / CHECKPOINT).exists() else b""


def _identity_of_saved_run(destination: Destination) -> bytes:
    """As JSON, with whether it finished. Empty if there is no run to resume."""
    if not destination.resume or destination.overwrite or not (destination.path / MANIFEST).exists():
        return b""
    run = load_run(destination.path, "cpu")
    version = read_run(destination.path)[0]["format_version"]
    saved = identity(run.digests, run.settings, run.request.seed, version)
    return json.dumps(saved | {"finished": run.finished}).encode()


def training_data(
    dataset: Dataset, request: Request, device: str, earlier: dict[str, Any] | None = None
) -> tuple[Dataset, Request]:
    """The graph with its features fixed. `earlier` is the identity of the work to go on with."""
    database = dataset.encoded_with(request.overrides.get("text_model"), device)
    if earlier is not None and is_of_earlier_release(earlier):  # whose presets were others
        base = {name: value for name, value in earlier["settings"].items() if name in Settings.model_fields}
        request = replace(request, base=completed_settings(base))
        for doubt in dataset.doubts:  # which that release didn't stop for
            warn(doubt)
    else:
        dataset.check_settled()
    return replace(dataset, database=database), request


def job_for(dataset: Dataset, request: Request, device: str = "cpu") -> tuple[Job, Trust]:
    """The job, which already goes by the trust in its links; and that trust."""
    examples = dataset.in_order_of_time
    job = prepare_job(dataset.encoded, examples, request, device)
    trust, database = Trust.learned(job), job.encoded.database
    if trust.aside is None:
        return job._replace(encoded=job.encoded.with_database(trust.with_doubts(database))), trust
    if trust.aside.isolates_training and job.plan.settings.folds == 1 and request.base is None:
        # Only the validation nodes still have edges to learn from.
        request = request.overridden({"folds": _FOLDS_OF_ISOLATED, **request.overrides})
    return adapted(job, database.without_edges(trust.aside.flags(database)), examples, request), trust


def _why_no_validation_score(request: Request, job: Job, trust: Trust) -> str | None:
    if trust.aside is not None:
        return "screening read those labels to judge the edges"
    if request.base is not None:
        return "an earlier release began this training"
    if job.plan.settings.folds == 1 and (len(job.val) < 2 or np.isin(job.val.rows, job.train.rows).any()):
        return "the labels are too few to hold any out"
    return None


def _luck(database: Database, examples: Examples, plan: Plan, stack: Stack, outputs: np.ndarray) -> Luck:
    """By place among the learned `examples`. `outputs` are the run's, for all rows."""
    learned, rows = examples.learned, stack.held_out.rows
    if not plan.is_whole:  # training numbered only the rows that it could see
        rows = np.flatnonzero(plan.target.visible_nodes(database, learned))[rows]
    return Luck.joined([Luck(np.searchsorted(learned.rows, rows), outputs[rows] - stack.fair)])


def _warn_of_unseen_classes(examples: Examples) -> None:
    if examples.labels.ndim == 1 and examples.labels.dtype.kind == "i":
        unseen = np.setdiff1d(examples.labels[examples.flags(TEST)], examples.learned.labels)
        if names := [examples.classes[each] if examples.classes else str(each) for each in unseen[:5]]:
            warn(f"Only test rows have the class {' or '.join(map(repr, names))}, so the model never predicts it.")


def _judged_periods(run: Run, database: Database, examples: Examples, outputs: np.ndarray) -> Periods | None:
    """With the model set against the best plain rule, on the last part."""
    if (periods := run.target.periods(database, examples)) is None:
        return None
    flags = examples.by_split()[list(periods.rule_scores)[-1]]
    predictions, metric = run.task.predictions(outputs[flags]), run.settings.metric
    comparison = run.target.against_rule(periods.rule, database, examples[flags], predictions, run.task, metric)
    return periods.model_copy(update={"comparison": comparison})


def _concluded(dataset: Dataset, request: Request, job: Job, trust: Trust, stack: Stack, driver: TrainingDriver) -> Run:
    """Calibrate on the held-out labels, and then score every split."""
    database = dataset.encoded
    given = dataset.examples
    examples = dataset.in_order_of_time
    plan = job.plan
    task = plan.task
    folded = plan.settings.folds > 1
    if folded:  # every label of the job has then trained
        trained = np.isin(examples.rows, job.train.joined(job.val).rows)
        examples = replace(examples, part=np.select([trained, examples.part == TEST], [TRAIN, TEST], NO_PART))
    labels, metric = stack.held_out.labels, plan.settings.metric
    run = Run(
        request=request,
        settings=plan.settings,
        schema=None if database.encoder is None else database.schema,
        encoder=database.encoder,
        scales=job.encoded.scales,
        split=Split.of(database, examples, plan.target.asked_at(examples)),
        task=task.calibrated(stack.fair, labels).checked_on(len(labels)),
        blend=stack.blend,
        directed=database.directed,
        source=dataset.source or {},
        digests=plan.digests,
        history=driver.progress.history,
        best_epoch=driver.progress.best_epoch,
        finished=driver.finished,
        trial=Trial(**driver.progress.trial) if driver.progress.trial else None,
        member_scores=[task.shown_score(metric, labels, task.predictions(each)) for each in stack.fair_by_member],
        merit=task.merit(metric, task.score(metric, labels, task.predictions(stack.fair))),
        trust=trust,
    )
    prepared = run.prepared(database, given, scoring=True)
    run.data = plan.target.summarise(database, database if plan.is_whole else job.encoded.database, examples.learned)
    run.nonconformity = np.sort(run.task.nonconformity(stack.fair, labels)).astype(np.float64)
    reusable = stack.everywhere and prepared.encoded.has_inputs_of(job.with_validation_labels)
    outputs = run.blend.combine(stack.everywhere) if reusable else run.outputs(prepared.encoded)
    run.trust = trust.knowing(database, job, run.task.predictions(outputs))
    used_up = bool(((given.part == TEST) & (examples.part == TRAIN)).any())
    if why_not := _why_no_validation_score(request, job, trust):
        run.validation = Validation(why_not=why_not)
    else:
        run.validation = Validation(_luck(database, examples, plan, stack, outputs), stands_for_test=used_up)
    run.metrics = run.scores(prepared, outputs)
    run.periods = _judged_periods(run, database, given, outputs)
    if used_up:
        warn(
            f"With only {len(labels)} labels, none is kept aside, and the graph's drawn masks are not used. "
            "The validation and test scores come from folds; folds=1 turns that off."
        )
    if reason := run.task.why_no_interval():
        warn(reason)
    _warn_of_unseen_classes(examples)
    decided = run.task.decide(run.task.predictions(outputs))
    if (decided == decided[0]).all():
        if isinstance(run.task, Numbers):
            warn("The model predicts the same number for every node. Add labels or features.")
        else:
            warn("The model predicts the same class for every node. Rank by probability, or add labels or features.")
    return run


def _refit(run: Run, dataset: Dataset, job: Job, drive: Driver) -> Refit | None:
    """In a split that was drawn by time, the latest labels have only tested. The model that serves learns them."""
    database, examples = dataset.encoded, dataset.examples
    if examples.drawn != "time" or examples.time is None:
        return None
    known = run.task.learnable(examples.labels) & (examples.known_at is None or np.isfinite(examples.known_at))
    examples = replace(examples, part=np.where(known, TRAIN, NO_PART))
    if not run.blend.reads_inputs_alone:  # no input depends on later rows, but a network's random draws would
        database, examples = job.plan.target.as_it_stood(database, examples)
    train = examples.learned
    encoded = run.encoded(database, LabelInputs.of(train, database.num_nodes, run.task.as_inputs))
    known_at = train.time if train.known_at is None else train.known_at
    assert known_at is not None
    return Refit(run.blend.refitted(encoded, train, job.plan, drive), float(known_at.max()))


def _completed(run: Run, dataset: Dataset, job: Job, driver: TrainingDriver) -> None:
    """Look for leaks, and refit. Neither changes a score."""
    run.findings = examine(job, run.blend)
    log_notes([*dataset.notes, *run.findings.notes])
    for warning in run.findings.warnings:
        warn(warning)
    if run.finished:
        again = TrainingDriver(None, None, None, shown=driver.shown)
        again.announces = False
        refitted = _refit(run, dataset, job, again)
        driver.interrupted, run.finished = again.interrupted, again.finished
        run.refit = refitted if run.finished else None


def train(
    dataset: Dataset,
    request: Request,
    device: str = "cpu",
    *,
    destination: Destination | None = None,
    watch: Callable[["Trainer"], None] | None = None,
    progress: bool = False,
    completes: Callable[[Run], bool] = lambda run: True,
) -> Run | None:
    """The run, or None on every worker but the first.

    `watch` is called after each step. `completes` says, once the scores are known, whether the run will be kept.
    """
    first = _workers.place().rank == 0
    folder = None if destination is None else destination.path
    start = None  # the checkpoint to go on from
    earlier = None  # the identity of the work that is resumed
    with _progress.shown(progress and first), keeping_values(), ExitStack() as stack:
        if destination is not None and (content := _workers.from_first(lambda: _open(destination, stack))):
            from margat.training.checkpoint import Checkpoint

            start = Checkpoint(content, str(folder))
            earlier = start.identity
        elif destination is not None and (content := _workers.from_first(lambda: _identity_of_saved_run(destination))):
            earlier = json.loads(content)
        dataset, request = training_data(dataset, request, device, earlier)
        job, trust = job_for(dataset, request, device)
        if request.base is not None and earlier and must_begin_anew(earlier, identity_of(job.plan)):
            warn(f"{folder}: an earlier release began this training, and read the data otherwise. It begins anew.")
            request, start, earlier = replace(request, base=None), None, None
            job, trust = job_for(dataset, request, device)
        if earlier is not None and folder is not None:
            check_same(earlier, identity_of(job.plan), str(folder))
            if earlier.get("finished"):
                return load_run(folder, device) if first else None
        for finding in trust.findings() if first else ():
            warn(finding)
        # A checkpoint holds one trainer, so work that has several starts anew.
        alone = job.plan.settings.folds == 1 and not job.plan.settings.minutes
        driver = TrainingDriver(folder if alone else None, start if alone else None, watch, shown=progress and first)
        trained = fit_stack(job, driver, lambda: driver.interrupted)
        driver.finished &= alone or not driver.interrupted
        with warnings_of_first():
            run = _concluded(dataset, request, job, trust, trained, driver)
            if completes(run):
                _completed(run, dataset, job, driver)
        if first and folder is not None:
            save_run(run, folder)
            if run.finished:
                (folder / CHECKPOINT).unlink(missing_ok=True)
    if driver.interrupted and not run.finished:
        raise Interrupted(run if first else None)
    return run if first else None
