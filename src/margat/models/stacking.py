"""Trains a job's members, on its one split or on folds, and blends them on labels that they didn't learn from."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from margat import _workers
from margat.config import Settings
from margat.database import Examples
from margat.database.holdout import halves
from margat.models.blend import Blend, Member, fit_predictors, weigh
from margat.models.predictor import Driver, Predictor
from margat.training.job import Job, Plan


@dataclass(frozen=True)
class Stack:
    blend: Blend
    held_out: Examples  # each from the copy that didn't learn from it
    # Outputs for those, without the `Luck` of their own labels.
    fair_by_member: list[np.ndarray]
    fair: np.ndarray
    everywhere: list[np.ndarray]  # each member's outputs for all the job's nodes, if those were worked out


def _variants(settings: Settings) -> Iterator[dict[str, Any]]:
    """The changes that make each round's network differ from the others. Only the first round has other members."""
    yield {}
    if settings.minutes and settings.model != "trees":
        alone = {"trees": False, "propagation": False, "own_path": False}
        depth = {"layers": settings.layers + 2, "shortcuts": True} if not settings.batch_size else {"heads": 1}
        yield alone | depth
        yield alone | {"residual": not settings.residual, "hidden": min(2 * settings.hidden, 4096)}


def _weighed(members: list[Member], outputs: list[np.ndarray], labels: np.ndarray, plan: Plan) -> Blend:
    numbers = _workers.by_first(lambda: weigh(members, outputs, labels, plan.task, plan.settings))
    return Blend(members, *(each.tolist() for each in numbers))


def _blended_by_halves(blend: Blend, outputs: list[np.ndarray], labels: np.ndarray, plan: Plan) -> np.ndarray:
    """Each half of the rows gets the weights that suit the other half."""
    blended = blend.combine(outputs)
    for half in halves(labels):
        other_choice = _weighed(blend.members, [each[~half] for each in outputs], labels[~half], plan)
        blended[half] = other_choice.combine([each[half] for each in outputs])
    return blended


def _without_luck(predictor: Predictor, outputs: np.ndarray, val: Examples) -> np.ndarray:
    return outputs if predictor.luck is None else predictor.luck.taken_from(outputs, val.rows)


def _confidence(outputs: np.ndarray) -> float:
    """How far the classes' outputs lie apart."""
    return float(np.sqrt(outputs.var(1).mean()))


def _closed(stack: Stack, job: Job) -> Stack:
    """Members that went on to learn the validation labels take their own places. All that is held out stays as it was.

    No label is left to calibrate them, so each is weighed to be as confident as it was, outside the training rows.
    """
    members, weights, everywhere = list(stack.blend.members), list(stack.blend.weights), list(stack.everywhere)
    scored = job.with_validation_labels
    for place, member in enumerate(stack.blend.members):
        if (closed := member.copies[0].closed) is None:
            continue
        outputs = closed.predict(scored, scored.examples())
        before, after = (_confidence(np.delete(each, job.train.rows, 0)) for each in (everywhere[place], outputs))
        if after > 0:
            members[place], everywhere[place] = replace(member, copies=[closed]), outputs
            weights[place] *= before / after
    return replace(stack, blend=replace(stack.blend, members=members, weights=weights), everywhere=everywhere)


def fit_stack(job: Job, drive: Driver, interrupted: Callable[[], bool]) -> Stack:
    """Time is checked between folds, and an unfinished later round is dropped."""
    settings = job.plan.settings
    deadline = time.monotonic() + 60 * (settings.minutes or math.inf)
    folds, members, held_out = job.folds(), list[Member](), list[np.ndarray]()
    fair, everywhere, scored = list[np.ndarray](), list[np.ndarray](), job.with_validation_labels
    for changes in _variants(settings):
        trained: list[list[Predictor]] = []
        for fold in folds:
            if (members or trained) and (interrupted() or _workers.on_any(time.monotonic() > deadline)):
                break
            plan = replace(fold.plan, settings=settings.model_copy(update=changes))
            trained.append(fit_predictors(fold._replace(plan=plan), drive))
        if not changes:
            folds = folds[: len(trained)]
        if len(trained) < len(folds) or (changes and interrupted()):
            break
        for copies in zip(*trained, strict=True):
            members.append(Member(list(copies), changes))
            if settings.folds == 1 and job.plan.is_whole:
                # The run is about to score every node, and its validation nodes alone would cost nearly as much.
                everywhere.append(copies[0].predict(scored, scored.examples()))
                outputs = [everywhere[-1][job.val.rows]]
            else:
                pairs = zip(copies, folds, strict=True)
                outputs = [each.predict(fold.encoded, fold.val) for each, fold in pairs]
            held_out.append(np.concatenate(outputs))
            fair.append(np.concatenate(list(map(_without_luck, copies, outputs, (fold.val for fold in folds)))))
    rows = np.concatenate([fold.val.rows for fold in folds])
    examples = job.val.joined(job.train)
    examples = examples[np.searchsorted(examples.rows, rows)]
    blend = _weighed(members, held_out, examples.labels, job.plan)
    stack = Stack(blend, examples, fair, _blended_by_halves(blend, fair, examples.labels, job.plan), everywhere)
    return _closed(stack, job)
