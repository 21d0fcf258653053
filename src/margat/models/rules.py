"""The plain rules that a question's model must beat, and what is said of its periods."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat._progress import step
from margat.database import Database, Examples
from margat.database.routes import entities_of
from margat.features.cells import features_by_table
from margat.inputs import compute
from margat.inputs.offers import Offers
from margat.inputs.statistics.answers import SINCE_LAST
from margat.tables.split_names import SPLITS, TRAIN
from margat.tasks import Task
from margat.tasks.categorical import FEWEST_RANKED
from margat.tasks.metrics import roc_auc
from margat.tasks.uncertainty import Comparison, compare

_MOST_ROWS = 50_000  # on which the best rule is chosen
_NEVER = 1e30  # the time since the last row, where there is none


def rule_values(database: Database, examples: Examples) -> dict[str, np.ndarray]:
    """Each plain rule's value for each example. Some are of the numbers that the question names, as in its filter."""
    question = database.question
    assert question is not None
    named = {
        table: [each for each in features if each.is_number and f"{table}.{each.cell.column}" in question.formats]
        for table, features in features_by_table(database).items()
    }
    rules = Offers(database.links, question, summarised=named).rules()
    return dict(zip(rules, compute(list(rules.values()), database, examples).T, strict=True))


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    sign: int = 1  # for classes: -1 if its low values mean true
    usual: float = 0.0  # its value where it has none

    def values(self, rules: dict[str, np.ndarray]) -> np.ndarray:
        """From `rule_values`. For classes, the higher the likelier to be true."""
        usual = _NEVER if self.name == SINCE_LAST else self.usual
        return self.sign * np.nan_to_num(rules[self.name].astype(np.float64), nan=usual)

    def scores(self, rules: dict[str, np.ndarray], examples: Examples) -> dict[str, float | None]:
        if examples.classes is None:
            errors = self.values(rules) - examples.labels
            return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        truth = is_true(examples)
        is_scored = min(truth.sum(), (~truth).sum()) >= FEWEST_RANKED
        return {"roc_auc": roc_auc(truth, self.values(rules)) if is_scored else None}

    def predictions(self, database: Database, examples: Examples) -> np.ndarray:
        """Laid out as a task's, for the metrics that `shared_metric` gives."""
        values = self.values(rule_values(database, examples))
        if examples.classes is None:
            return values[:, None]
        return np.stack([values if name == "true" else -values for name in examples.classes], 1)

    def against(
        self, database: Database, examples: Examples, predictions: np.ndarray, task: Task, metric: str
    ) -> Comparison | None:
        """Whether a model's `predictions` for these examples are better."""
        ours, entities = self.predictions(database, examples), entities_of(database, examples)
        return compare(task, shared_metric(metric), examples.labels, predictions, ours, entities)


def shared_metric(metric: str) -> str:
    """This one if a rule has it too. For classes a rule decides nothing, and only orders the examples."""
    return "roc_auc" if metric in ("accuracy", "micro_f1", "macro_f1") else metric


class Period(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time: str
    part: str | None  # None between two parts, where only the refit learns
    entities: int
    rate: float  # the share that is true, or the mean


class Periods(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    sentence: str
    periods: list[Period]
    rule: Rule  # the best on the training examples
    rule_scores: dict[str, dict[str, float | None]]  # by split
    comparison: Comparison | None = None  # of a model with the rule, on the last of those


def is_true(examples: Examples) -> np.ndarray:
    assert examples.classes is not None
    return np.array([name == "true" for name in examples.classes])[examples.labels]


def best_rule(rules: dict[str, np.ndarray], examples: Examples) -> Rule:
    if examples.classes is None:
        candidates = [Rule(name=name, usual=examples.labels.mean()) for name in rules]
        return min(candidates, key=lambda rule: rule.scores(rules, examples)["rmse"] or 0)
    truth, scores = is_true(examples), {}
    for name, values in rules.items():
        present = values[np.isfinite(values)]
        rule = Rule(name=name, usual=np.median(present) if len(present) else 0)
        scores[rule] = roc_auc(truth, rule.values(rules)) if 0 < truth.sum() < len(truth) else 0.5
    best = max(scores, key=lambda rule: abs(scores[rule] - 0.5))
    return best.model_copy(update={"sign": 1 if scores[best] >= 0.5 else -1})


@step("Scoring the plain rules")
def periods_of(database: Database, examples: Examples) -> Periods | None:
    """None unless the examples are a question's past ones."""
    question, examples = database.question, examples[examples.has_label]
    if question is None or examples.time is None or not examples.flags(TRAIN).any():
        return None
    times, first, places, sizes = np.unique(examples.time, return_index=True, return_inverse=True, return_counts=True)
    rates = np.bincount(places, examples.labels if examples.classes is None else is_true(examples)) / sizes
    periods = [
        Period(time=question.time_text(time), part=[*SPLITS, None][part], entities=size, rate=rate)
        for time, part, size, rate in zip(times, examples.part[first], sizes, rates, strict=True)
    ]
    trained = np.flatnonzero(examples.flags(TRAIN))
    sample = examples[trained[:: 1 + len(trained) // _MOST_ROWS]]
    rule = best_rule(rule_values(database, sample), sample)
    held_out = {
        split: examples[flags] for split, flags in examples.by_split().items() if split != "train" and flags.any()
    }
    scores = {split: rule.scores(rule_values(database, each), each) for split, each in held_out.items()}
    return Periods(sentence=question.sentence, periods=periods, rule=rule, rule_scores=scores)


def with_comparison(
    periods: Periods, database: Database, examples: Examples, predictions: np.ndarray, task: Task, metric: str
) -> Periods:
    """`predictions` are a model's, for all the `examples`."""
    flags = examples.by_split()[list(periods.rule_scores)[-1]]
    comparison = periods.rule.against(database, examples[flags], predictions[flags], task, metric)
    return periods.model_copy(update={"comparison": comparison})
