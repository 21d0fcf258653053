"""The plain rules that a question's model must beat, and what is said of its periods."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat._progress import step
from margat.database import Database, Examples
from margat.features.windows import RULES, RULES_OF_AMOUNT, Windows
from margat.tables.split_names import SPLITS, TRAIN, VAL
from margat.tasks.metrics import roc_auc

_MOST_ROWS = 50_000  # on which the best rule is chosen


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    sign: int = 1  # for classes: -1 if its low values mean true
    usual: float = 0.0  # for numbers: the answer where the rule has none

    @property
    def place(self) -> int:
        return RULES.index(self.name)

    def scores(self, rules: np.ndarray, examples: Examples) -> dict[str, float | None]:
        """`rules` is from `Windows.rules`."""
        values = rules[:, self.place].astype(np.float64)
        if examples.classes is None:
            errors = np.where(np.isnan(values), self.usual, values) - examples.labels
            return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        truth = is_true(examples)
        ranks = self.sign * np.nan_to_num(values, nan=1e30 if self.place == len(RULES) - 1 else 0)
        return {"roc_auc": roc_auc(truth, ranks) if 0 < truth.sum() < len(truth) else None}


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
    rule: Rule  # the best on the training and validation examples
    rule_scores: dict[str, dict[str, float | None]]  # by split


def is_true(examples: Examples) -> np.ndarray:
    assert examples.classes is not None
    return np.array([name == "true" for name in examples.classes])[examples.labels]


def best_rule(rules: np.ndarray, examples: Examples) -> Rule:
    if examples.classes is None:
        usual = float(examples.labels.mean())
        candidates = [Rule(name=name, usual=usual) for name in RULES[:RULES_OF_AMOUNT]]
        return min(candidates, key=lambda rule: rule.scores(rules, examples)["rmse"] or 0)
    scores = {name: Rule(name=name).scores(rules, examples)["roc_auc"] or 0.5 for name in RULES}
    name = max(scores, key=lambda name: abs(scores[name] - 0.5))
    return Rule(name=name, sign=1 if scores[name] >= 0.5 else -1)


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
    learned = np.flatnonzero(examples.flags(TRAIN, VAL))
    windows, sample = Windows(database, question), examples[learned[:: 1 + len(learned) // _MOST_ROWS]]
    rule = best_rule(windows.rules(sample), sample)
    held_out = {
        split: examples[flags] for split, flags in examples.by_split().items() if split != "train" and flags.any()
    }
    scores = {split: rule.scores(windows.rules(each), each) for split, each in held_out.items()}
    return Periods(sentence=question.sentence, periods=periods, rule=rule, rule_scores=scores)
