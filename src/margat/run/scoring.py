"""The scores of a run. No label that shaped the model is scored as if it had not."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from margat.database import Examples
from margat.database.luck import Luck
from margat.tables.split_names import NO_PART, SPLITS, VAL
from margat.tasks import Task
from margat.tasks.uncertainty import confidence_intervals

Metrics = dict[str, dict[str, Any]]  # by split


@dataclass(frozen=True)
class Validation:
    """What a run needs in order to score its validation rows fairly, or why it can't."""

    luck: Luck | None = None  # by place among the split's nodes
    why_not: str = "the run was saved before margat could take out what those labels chose"
    stands_for_test: bool = False  # whether the labels were too few to keep any for a test

    def made_fair(self, examples: Examples, outputs: np.ndarray, places: np.ndarray | None) -> "Scored":
        """`places` are those of the `examples` among the split's nodes."""
        if places is None:
            return Scored(examples, outputs)
        if self.luck is None:
            has_chosen = (examples.part == VAL) & (places >= 0)
            return Scored(replace(examples, part=np.where(has_chosen, NO_PART, examples.part)), outputs)
        part = np.where(np.isin(places, self.luck.rows), VAL, examples.part)
        return Scored(replace(examples, part=part), self.luck.taken_from(outputs, places))


class Scored(NamedTuple):
    """Rows whose validation and test parts can be scored as they are."""

    examples: Examples
    outputs: np.ndarray


def metrics_of(task: Task, given: Scored, fair: Scored) -> Metrics:
    """The training rows are scored as they are `given`. A split with no `fair` rows has their count, and no score."""
    metrics = {}
    for split, flags in given.examples.by_split().items():
        examples, outputs = given if split == "train" else fair
        if (rows := examples.by_split()[split]).any():
            metrics[split] = task.scores(examples.labels[rows], task.predictions(outputs[rows]))
        elif flags.any():
            metrics[split] = unscored(task.scores(examples.labels[flags], task.predictions(outputs[flags])))
    return metrics


def with_folds(metrics: Metrics, task: Task, metric: str, fair: Scored, folds: int, *, as_test: bool) -> Metrics:
    """Validation scores that come from folds have intervals, and may stand for the test."""
    if not (rows := fair.examples.flags(VAL)).any():
        return metrics
    main = {name: metrics["val"][name] for name in (task.metrics[0], metric)}
    intervals = confidence_intervals(task, fair.examples.labels[rows], task.predictions(fair.outputs[rows]), main)
    val = metrics["val"] | {"folds": folds, "intervals": intervals}
    metrics = ({"test": val} if as_test else {}) | metrics | {"val": val}
    return {split: metrics[split] for split in SPLITS if split in metrics}


def unscored(scores: dict[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(name for name in scores if name not in ("per_class", "folds", "intervals")) | {
        "nodes": scores["nodes"]
    }


def doubt_of_chance(metrics: Metrics) -> str | None:
    """For two classes: a sentence, if random scores would reach the test's ROC AUC over one time in twenty."""
    scores = metrics.get("test", {})
    counts = [each["support"] for each in (scores.get("per_class") or {}).values()]
    if len(counts) != 2 or scores.get("roc_auc") is None or sum(counts) != scores["nodes"]:
        return None
    spread = np.sqrt((sum(counts) + 1) / (12 * counts[0] * counts[1]))  # by Mann and Whitney
    if scores["roc_auc"] > 0.5 + 1.645 * spread:
        return None
    return (
        f"The model's test ROC AUC of {scores['roc_auc']:.2f} is no better than guessing could give, "
        "so its predictions and reasons may mean nothing."
    )


def to_print(metrics: Metrics) -> Metrics:
    """How well a model recalls its training labels says nothing of new rows, so the command doesn't show it."""
    return {split: unscored(scores) if split == "train" else scores for split, scores in metrics.items()}
