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

_NEVER = 1e30  # the time since the last row, where there is none


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    sign: int = 1  # for classes: -1 if its low values mean true
    usual: float = 0.0  # its value where it has none

    def values(self, rules: dict[str, np.ndarray]) -> np.ndarray:
        """From the values of all `rules`. For classes, the higher the likelier to be true."""
        usual = _NEVER if self.name == SINCE_LAST else self.usual
        return self.sign * np.nan_to_num(rules[self.name].astype(np.float64), nan=usual)

    def scores(self, rules: dict[str, np.ndarray], examples: Examples) -> dict[str, float | None]:
        if examples.classes is None:
            errors = self.values(rules) - examples.labels
            return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        truth = is_true(examples)
        is_scored = min(truth.sum(), (~truth).sum()) >= FEWEST_RANKED
        return {"roc_auc": roc_auc(truth, self.values(rules)) if is_scored else None}

    def predictions(self, rules: dict[str, np.ndarray], examples: Examples) -> np.ndarray:
        """Laid out as a task's, for the metrics that `shared_metric` gives."""
        values = self.values(rules)
        if examples.classes is None:
            return values[:, None]
        return np.stack([values if name == "true" else -values for name in examples.classes], 1)


def shared_metric(metric: str) -> str:
    """This one if a rule has it too. For classes a rule decides nothing, and only orders the examples."""
    return "roc_auc" if metric in ("accuracy", "micro_f1", "macro_f1") else metric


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
