"""Trains a job's members, on its one split or on folds, and blends them on labels that they didn't learn from."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from margat.config import Settings
from margat.models.blend import Blend, Member, fit_predictors, weigh
from margat.models.predictor import Driver, Predictor
from margat.training.job import Job


@dataclass(frozen=True)
class Stack:
    blend: Blend
    held_out: list[np.ndarray]  # each member's outputs for the `labels`, from the copy that didn't learn from them
    labels: np.ndarray
    everywhere: list[np.ndarray]  # each member's outputs for all the job's nodes, where `held_out` was taken from those


def _variants(settings: Settings) -> Iterator[dict[str, Any]]:
    """The changes that make each round's network differ from the others. Only the first round has other members."""
    yield {}
    if settings.minutes and settings.model != "trees":
        alone = {"trees": False, "propagation": False, "own_path": False}
        depth = {"layers": settings.layers + 2, "shortcuts": True} if not settings.batch_size else {"heads": 1}
        yield alone | depth
        yield alone | {"residual": not settings.residual, "hidden": min(2 * settings.hidden, 4096)}


def fit_stack(job: Job, drive: Driver, interrupted: Callable[[], bool]) -> Stack:
    """Time is checked between folds, and an unfinished later round is dropped."""
    settings, ranks = job.plan.settings, job.plan.ranks
    deadline = time.monotonic() + 60 * (settings.minutes or math.inf)
    folds, members, held_out = job.folds(), list[Member](), list[np.ndarray]()
    everywhere, scored = list[np.ndarray](), job.with_validation_labels
    for changes in _variants(settings):
        trained: list[list[Predictor]] = []
        for fold in folds:
            if (members or trained) and (interrupted() or ranks.any(time.monotonic() > deadline)):
                break
            plan = replace(fold.plan, settings=settings.model_copy(update=changes))
            trained.append(fit_predictors(fold._replace(plan=plan), drive))
        if not changes:
            folds = folds[: len(trained)]
        if len(trained) < len(folds) or (changes and interrupted()):
            break
        for copies in zip(*trained, strict=True):
            members.append(Member(list(copies), changes))
            if settings.folds == 1 and not job.encoded.database.timed:
                # The run is about to score every node, and its validation nodes alone would cost nearly as much.
                everywhere.append(copies[0].predict(scored.shared_by(ranks), scored.examples()))
                held_out.append(everywhere[-1][job.val.rows])
                continue
            outputs = [
                each.predict(fold.encoded.shared_by(ranks), fold.val) for each, fold in zip(copies, folds, strict=True)
            ]
            held_out.append(np.concatenate(outputs))
    labels = np.concatenate([fold.val.labels for fold in folds])
    numbers = ranks.by_first(lambda: weigh(members, held_out, labels, job.plan.task, settings))
    return Stack(Blend(members, *(each.tolist() for each in numbers)), held_out, labels, everywhere)
