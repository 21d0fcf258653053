"""A plain rule predicts by one input alone. A model may begin from one, and is judged against the best."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.database import Examples
from margat.tasks.categorical import FEWEST_RANKED
from margat.tasks.metrics import roc_auc

LAST_WINDOW = "the last window"
MEAN_OF_THREE = "the mean of the last three windows"
MEAN_OF_SIX = "the mean of the last six windows"
MEAN_SO_FAR = "the mean since the first row"
FADING_MEAN = "a fading mean"
FADING_COUNT = "a fading count of active days"
SINCE_LAST = "the time since the last row"
RULES_OF_AMOUNT = (LAST_WINDOW, MEAN_OF_THREE, MEAN_OF_SIX, MEAN_SO_FAR, FADING_MEAN)  # in the label's own unit

_MOST_RANGES, _ROWS_PER_RANGE = 64, 50
_NEVER = 1e30  # the time since the last row, where there is none


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    sign: int = 1  # -1 if its low values mean true
    usual: float = 0.0  # its value where it has none
    # For classes other than true and false: where each range of its values begins, and each class's share in each.
    edges: tuple[float, ...] = ()
    shares: tuple[tuple[str, tuple[float, ...]], ...] = ()

    def values(self, rules: dict[str, np.ndarray]) -> np.ndarray:
        """From the values of all `rules`. For true and false, the higher the likelier to be true."""
        usual = _NEVER if self.name.startswith(SINCE_LAST) else self.usual
        return self.sign * np.nan_to_num(rules[self.name].astype(np.float64), nan=usual)

    def scores(self, rules: dict[str, np.ndarray], examples: Examples) -> dict[str, float | None]:
        if examples.classes is None:
            errors = self.values(rules) - examples.labels
            return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        if self.shares:
            return {"accuracy": float(np.mean(self.predictions(rules, examples).argmax(1) == examples.labels))}
        truth = is_true(examples)
        is_scored = min(truth.sum(), (~truth).sum()) >= FEWEST_RANKED
        return {"roc_auc": roc_auc(truth, self.values(rules)) if is_scored else None}

    def predictions(self, rules: dict[str, np.ndarray], examples: Examples) -> np.ndarray:
        """Laid out as a task's, for the metrics that `shared_metric` gives."""
        values = self.values(rules)
        if examples.classes is None:
            return values[:, None]
        if not self.shares:
            return np.stack([values if name == "true" else -values for name in examples.classes], 1)
        shares, none = dict(self.shares), np.zeros(len(self.edges) + 1)
        table = np.array([shares.get(name, none) for name in examples.classes])
        return table.T[np.searchsorted(self.edges, values, "right")]

    def shared_metric(self, metric: str) -> str:
        """This one if the rule has it too. For true and false a rule decides nothing, and only orders the examples."""
        return "roc_auc" if metric in ("accuracy", "micro_f1", "macro_f1") and not self.shares else metric


def is_true(examples: Examples) -> np.ndarray:
    assert examples.classes is not None
    return np.array([name == "true" for name in examples.classes])[examples.labels]


def are_true_or_false(examples: Examples) -> bool:
    return examples.classes is not None and set(examples.classes) <= {"true", "false"}


def _rule_of_classes(name: str, rules: dict[str, np.ndarray], examples: Examples) -> Rule:
    """In each range of its values, it predicts the commonest class there. Having no value is a range of its own."""
    assert examples.classes is not None
    rule, count = Rule(name=name, usual=-_NEVER), min(_MOST_RANGES, 1 + len(examples) // _ROWS_PER_RANGE)
    values = rule.values(rules)
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="lower"))[1:]
    counts = np.zeros((len(examples.classes), len(edges) + 1))
    np.add.at(counts, (examples.labels, np.searchsorted(edges, values, "right")), 1)
    shares = tuple(zip(examples.classes, map(tuple, (counts / counts.sum(0)).round(4).tolist()), strict=True))
    return rule.model_copy(update={"edges": tuple(edges.tolist()), "shares": shares})


def best_rule(rules: dict[str, np.ndarray], examples: Examples) -> Rule:
    if examples.classes is None:
        candidates = [Rule(name=name, usual=examples.labels.mean()) for name in rules]
        return min(candidates, key=lambda rule: rule.scores(rules, examples)["rmse"] or 0)
    if not are_true_or_false(examples):
        candidates = [_rule_of_classes(name, rules, examples) for name in rules]
        return max(candidates, key=lambda rule: rule.scores(rules, examples)["accuracy"] or 0)
    truth, scores = is_true(examples), {}
    for name, values in rules.items():
        present = values[np.isfinite(values)]
        rule = Rule(name=name, usual=np.median(present) if len(present) else 0)
        scores[rule] = roc_auc(truth, rule.values(rules)) if 0 < truth.sum() < len(truth) else 0.5
    best = max(scores, key=lambda rule: abs(scores[rule] - 0.5))
    return best.model_copy(update={"sign": 1 if scores[best] >= 0.5 else -1})
