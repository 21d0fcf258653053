"""What a score means for someone who acts on it: its uncertainty, what a review would catch, and where to cut."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from margat.errors import MargatError, warn
from margat.run.run import Prepared, Run
from margat.tables.split_names import VAL
from margat.tasks.uncertainty import confidence_intervals, share_interval

BUDGET_SHARES = (0.01, 0.05, 0.1)  # of the nodes


def _caught(truth: np.ndarray, flagged: np.ndarray) -> dict[str, Any]:
    hits, count = int((truth & flagged).sum()), int(flagged.sum())
    return {
        "flagged": count,
        "precision": hits / count if count else None,
        "recall": hits / int(truth.sum()) if truth.any() else None,
    }


def at_budgets(truth: np.ndarray, scores: np.ndarray, budgets: Sequence[int] | None) -> list[dict[str, Any]]:
    """Precision and recall if only so many nodes are reviewed, from the highest score down."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    counts = budgets or [max(1, round(share * len(truth))) for share in BUDGET_SHARES]
    return [_caught(truth, ranks < count) for count in sorted({min(count, len(truth)) for count in counts})]


def threshold_for(truth: np.ndarray, scores: np.ndarray, goal: str, wanted: float) -> float | None:
    """The lowest score that gives the wanted precision, or the highest that gives the wanted recall."""
    from sklearn.metrics import precision_recall_curve

    if not truth.any():
        return None
    precision, recall, thresholds = precision_recall_curve(truth, scores.astype(float))  # in float32, 9/10 < 0.9
    reached = thresholds[{"precision": precision, "recall": recall}[goal][:-1] >= wanted]
    return float(reached[0 if goal == "precision" else -1]) if len(reached) else None


def _coverage(run: Run, outputs: np.ndarray, y: np.ndarray, wanted: float, split: str) -> dict[str, Any]:
    covered = run.task.nonconformity(outputs, y) <= run.conformal_bound(wanted)
    if share_interval(float(covered.mean()), len(y), 0.99)[1] < wanted and split == "test":
        warn(
            f"Only {covered.mean():.1%} of the test labels are covered, not {wanted:.0%}. These nodes differ from "
            "those that validated the model, as later ones may."
        )
    return {"wanted": wanted, "measured": float(covered.mean())}


def decision_scores(
    run: Run,
    prepared: Prepared,
    outputs: np.ndarray,
    metrics: dict[str, Any],
    *,
    budgets: Sequence[int] | None = None,
    goals: dict[str, float | None],
    coverage: float | None = None,
    class_name: str | None = None,
) -> dict[str, dict[str, Any]]:
    """For the validation and the test nodes. A threshold is chosen on the first, and measured on both."""
    task, predictions = run.task, run.task.predictions(outputs)
    toward, wanted = (
        task.class_of_interest(class_name),
        {goal: value for goal, value in goals.items() if value is not None},
    )
    if toward is None and (budgets or wanted):
        raise MargatError("Budgets and thresholds are for one class. Name it with --class.")
    if not all(0 < value <= 1 for value in wanted.values()) or min(budgets or [1]) < 1:
        raise MargatError("A wanted precision or recall lies above 0 and up to 1, and a budget is at least 1.")
    val = prepared.examples.flags(VAL)
    if wanted and not val.any():
        raise MargatError(
            "A threshold is chosen on validation nodes that the model didn't train on, and there are none."
        )
    thresholds: dict[str, float | None] = {}
    for goal, value in wanted.items():
        truth = task.label_memberships(prepared.examples.labels[val])[:, toward]
        thresholds[goal] = threshold_for(truth, predictions[val, toward], goal, value)
    examples, fair_outputs = run.fair(prepared, outputs)
    results: dict[str, dict[str, Any]] = {}
    for split, mask in examples.by_split().items():
        if split == "train" or not mask.any():
            continue
        y, fair = examples.labels[mask], task.predictions(fair_outputs[mask])
        scores = {metric: metrics[split][metric] for metric in task.metrics}
        entities = run.target.entities_of(prepared.database, examples[mask])
        result = results[split] = {"intervals": confidence_intervals(task, y, fair, scores, entities)}
        if coverage is not None:
            result["coverage"] = _coverage(run, fair_outputs[mask], y, coverage, split)
        if toward is None:
            continue
        truth = task.label_memberships(y)[:, toward]
        result |= {"class": task.group_names()[toward], "budgets": at_budgets(truth, fair[:, toward], budgets)}
        result["thresholds"] = [
            {"goal": goal, "wanted": wanted[goal], "threshold": threshold}
            | _caught(truth, predictions[mask, toward] >= (np.inf if threshold is None else threshold))
            for goal, threshold in thresholds.items()
        ]
    return results
