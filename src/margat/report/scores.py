"""How good the model is, and whether the links helped. Nothing here trains a model."""

from typing import Any, NamedTuple

import numpy as np

from margat.analysis.graph_analysis import GraphAnalysis
from margat.inputs.book import RowBook
from margat.inputs.words import figure, shown
from margat.tables.split_names import SPLITS, TEST, TRAIN, VAL
from margat.targets.periods import followed_values
from margat.tasks import METRIC_NAMES, Classes, Numbers
from margat.tasks.uncertainty import compare, confidence_intervals, why_no_ranking
from margat.training.weights import best_weights

MOST_CLASSES = 15  # in the confusion matrix
THRESHOLDS = 1000  # steps from 0 to 1
_MEMBERS = {
    "network": "The network, which reads the links",
    "own": "A row's own columns alone",
    "trees": "Boosted trees on summaries of the surroundings",
    "linear": "A linear model on fading counts",
    "rule": "A plain rule",
    "propagation": "Labels spread along the links",
}


def scored_rows(analysis: GraphAnalysis) -> tuple[str, np.ndarray]:
    for name, part in (("test", TEST), ("validation", VAL)):
        if len(rows := np.flatnonzero(analysis.examples.flags(part))):
            return name, rows
    return "", rows


def _without_links(analysis: GraphAnalysis, rows: np.ndarray) -> tuple[str, np.ndarray]:
    """The own path's predictions, if the run has one that reads no edge; or else the whole model's with no edges."""
    run, encoded, database = analysis.run, analysis.encoded, analysis.database
    own = next((member for member in run.blend.members if member.kind == "own"), None)
    if own is not None and database.features.shape[1]:
        val = analysis.examples[analysis.examples.flags(VAL)]
        weight = best_weights([own.predict(encoded, val)], val.labels, run.task, np.ones(1))[0][0] if len(val) else 1
        return "Features only, no links", run.task.predictions(weight * own.predict(encoded, analysis.examples[rows]))
    bare = run.encoded(database.without_edges(np.ones(database.num_edges, bool)), encoded.known_labels)
    return "This model, with the links removed", run.predict(bare, rows)


def _score_text(analysis: GraphAnalysis, value: float | None) -> str:
    is_error = analysis.task.merit(analysis.run.settings.metric, 1.0) < 0
    return "not available" if value is None else figure(value) if is_error else f"{value:.1%}"


def members(analysis: GraphAnalysis) -> list[tuple[str, float, str]]:
    """Each one's name, its share of the blend, and its own validation score."""
    rows = analysis.run.members()
    total = sum(row["weight"] for row in rows)
    return [(_MEMBERS[row["kind"]], row["weight"] / total, _score_text(analysis, row["score"])) for row in rows]


def _confusion(analysis: GraphAnalysis, rows: np.ndarray) -> dict[str, Any]:
    y, decided = analysis.examples.labels[rows], analysis.decided[rows]
    sizes = np.bincount(y, minlength=analysis.task.outputs)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    counts = [[int(np.count_nonzero(decided[y == true] == guess)) for guess in shown] for true in shown]
    pairs, times = np.unique(np.stack([y, decided])[:, y != decided], axis=1, return_counts=True)
    mistake = None
    if len(times):
        true, guess = analysis.text(pairs[:, times.argmax()])
        mistake = {"true": true, "guess": guess, "count": int(times.max()), "of": int(sizes[pairs[0, times.argmax()]])}
    return {"names": analysis.text(shown).to_list(), "counts": counts, "mistake": mistake, "classes": len(sizes)}


def _thresholds(analysis: GraphAnalysis, rows: np.ndarray, toward: int) -> dict[str, Any]:
    """At each threshold, how many nodes reach it, and how many of those are of the class."""
    chances, truth = (
        analysis.predictions[rows, toward],
        analysis.task.label_memberships(analysis.examples.labels[rows])[:, toward],
    )
    steps = np.arange(THRESHOLDS + 1) / THRESHOLDS
    flagged, right = (len(each) - np.searchsorted(np.sort(each), steps) for each in (chances, chances[truth]))
    return {"toward": toward, "flagged": flagged.tolist(), "right": right.tolist()}


def by_period(analysis: GraphAnalysis) -> list[dict[str, Any]]:
    """For a question: each past time's rate, and its score if the model didn't train on it."""
    examples, run, described = analysis.examples, analysis.run, list[dict[str, Any]]()
    if run.periods is None or examples.time is None:
        return described
    for time in np.unique(examples.time[examples.has_label]).tolist():
        rows = np.flatnonzero(examples.has_label & (examples.time == time))
        rate, part = float(followed_values(examples[rows], run.periods.rate_of).mean()), examples.part[rows[0]]
        score = ""
        if part in (VAL, TEST):
            value = analysis.task.shown_score(run.settings.metric, examples.labels[rows], analysis.predictions[rows])
            score = _score_text(analysis, value)
        described.append(
            {
                "time": analysis.prepared.target.time_text(time),
                "part": [*SPLITS, None][part],
                "entities": len(rows),
                "rate": figure(rate) if examples.classes is None else f"{rate:.1%}",
                "of": run.target.class_words(run.periods.rate_of),
                "score": score,
            }
        )
    return described


class _Rival(NamedTuple):
    """What the model is set beside: a question's best plain rule, or else a model with no links."""

    name: str
    predictions: np.ndarray
    metric: str  # that both can be scored by
    sentence: str  # with places for the verdict and the figures


def _rival(analysis: GraphAnalysis, rows: np.ndarray) -> _Rival:
    periods, metric = analysis.run.periods, analysis.run.settings.metric
    if periods is None:
        return _Rival(*_without_links(analysis, rows), metric, "The links {}: {} against doing without them.")
    examples = analysis.examples[rows]
    return _Rival(
        f"The best plain rule: {periods.rule.name}",
        periods.rule.predictions(analysis.run.target.rule_values(analysis.database, examples), examples),
        periods.rule.shared_metric(metric),
        "The model {}: {} against the best plain rule.",
    )


def _entities(analysis: GraphAnalysis, rows: np.ndarray) -> np.ndarray | None:
    return analysis.run.target.entities_of(analysis.database, analysis.examples[rows])


def _class_name(analysis: GraphAnalysis, number: int) -> str:
    if analysis.run.target.makes_labels:
        return repr(analysis.run.target.class_words(analysis.task.group_names()[number]))
    return RowBook(analysis.database).class_name(analysis.task, number)


def _verdict(analysis: GraphAnalysis, rows: np.ndarray, rival: _Rival) -> str:
    y, ours = analysis.examples.labels[rows], analysis.predictions[rows]
    comparison = compare(analysis.task, rival.metric, y, ours, rival.predictions, _entities(analysis, rows))
    if comparison is None:
        return "The labels are too few to tell which of these is better."
    return rival.sentence.format(comparison.verdict, comparison.figures)


def _why_no_score(analysis: GraphAnalysis, y: np.ndarray) -> str:
    task, name = analysis.task, METRIC_NAMES[analysis.run.settings.metric]
    if isinstance(task, Numbers):
        return f"There is no {name}, since the labels are all the same."
    counts = task.label_memberships(y).sum(0)
    rarest = RowBook(analysis.database).class_name(task, int(counts.argmin()))  # as `train` and `backtest` call it
    return f"There is no {name}, since {why_no_ranking(int(counts.min()), rarest)}."


def _in_plain_words(analysis: GraphAnalysis, score: str, naive: str) -> str:
    task, metric = analysis.task, analysis.run.settings.metric
    chosen = None if isinstance(task, Numbers) else task.class_of_interest(None)
    kind = "of a class" if chosen is None else f"labelled {_class_name(analysis, chosen)}"
    meanings = {
        "accuracy": f"It is right {score} of the time",
        "roc_auc": f"Given one case {kind} and one other, it ranks the right one higher {score} of the time",
        "pr_auc": f"Of the cases that it ranks highest, {score} are ones {kind}, on average over all depths",
        "micro_f1": f"It scores {score} for finding the true labels while adding no false ones",
        "macro_f1": f"It scores {score} for finding each class while adding no other, with rare classes counted in "
        "full",
        "rmse": f"It is typically off by {score}, with large misses counted more",
        "mae": f"It is off by {score} on average",
        "r2": f"It accounts for {score} of how the values vary",
    }
    return f"{meanings[metric]} ({METRIC_NAMES[metric]}). The same answer for all would get {naive}."


def _errors_by_range(y: np.ndarray, predictions: np.ndarray) -> list[dict[str, Any]]:
    """By fifths of the true values, or fewer parts where many are the same."""
    parts, ranges = np.searchsorted(np.quantile(y, (0.2, 0.4, 0.6, 0.8)), y), []
    for part in np.unique(parts):
        values, (predicted, low, high) = y[parts == part], predictions[parts == part].T
        bias, covered = (predicted - values).mean(), np.mean((low <= values) & (values <= high))
        figures = {"low": values.min(), "high": values.max(), "error": np.abs(predicted - values).mean()}
        about = {
            "bias": f"{shown(abs(bias))} too {'high' if bias > 0 else 'low'}",
            "rows": len(values),
            "covered": covered,
        }
        ranges.append({name: shown(each) for name, each in figures.items()} | about)
    return ranges


def answer(analysis: GraphAnalysis, split: str, rows: np.ndarray) -> dict[str, Any]:
    examples, task, metric = analysis.examples, analysis.task, analysis.run.settings.metric
    y, known = examples.labels[rows], examples.flags(TRAIN)
    scores, rival = task.scores(y, analysis.predictions[rows]), _rival(analysis, rows)
    score, naive = scores[metric], "Always the mean" if isinstance(task, Numbers) else "Always the majority class"
    values = {"This model": score}
    if score is not None:
        constant = np.tile(task.baseline(examples.labels[known if known.any() else rows]), (len(rows), 1))
        if rival.metric == metric:
            values[rival.name] = task.score(metric, y, rival.predictions)
        values[naive] = task.score(metric, y, constant)
        words = _in_plain_words(analysis, _score_text(analysis, score), _score_text(analysis, values[naive]))
    else:
        words = _why_no_score(analysis, y)
    # An error has no upper end, so the largest fills the bar.
    full = (max(value or 0 for value in values.values()) or 1) if task.merit(metric, 1.0) < 0 else 1
    intervals = confidence_intervals(task, y, analysis.predictions[rows], {metric: score}, _entities(analysis, rows))
    has_intervals = isinstance(task, Numbers) and not task.why_no_interval()
    toward = task.class_of_interest(None)
    return {
        "split": split,
        "metric": METRIC_NAMES[metric],
        "bars": {name: (max(0, value or 0) / full, _score_text(analysis, value)) for name, value in values.items()},
        "interval": [_score_text(analysis, end) for end in intervals.get(metric, ())],
        "verdict": None if score is None else _verdict(analysis, rows, rival),
        "words": words,
        "ranges": _errors_by_range(y, analysis.predictions[rows]) if has_intervals else None,
        "scores": scores,
        "confusion": _confusion(analysis, rows) if isinstance(task, Classes) else None,
        "thresholds": None if toward is None else _thresholds(analysis, rows, toward),
        "width": float(np.median(task.uncertainty(analysis.predictions[rows]))) if has_intervals else None,
    }
