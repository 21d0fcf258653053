"""What the tasks with named classes share: probabilities, and their metrics."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from margat.database import Examples
from margat.errors import MargatError, choices
from margat.tables.columns.labels import class_key
from margat.tasks.metrics import average_precision, class_scores, macro_f1, roc_auc
from margat.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_SHARPEN = 0.5  # the temperature of a teacher's predictions
_BINS = 15
FEWEST_RANKED = 5  # rows of a class, and of the others. One row alone is ranked first one time in a few, by luck.


def class_names(examples: Examples, count: int) -> list[str]:
    return list(map(str, range(count))) if examples.classes is None else examples.classes[:count]


OTHER_SPELLING = {"true": "1", "false": "0", "1": "true", "0": "false"}


class Categorical(Task):
    metrics = ("accuracy", "micro_f1", "macro_f1", "roc_auc", "pr_auc")

    classes: list[str]
    class_type: Literal["text", "integer", "boolean"] = "text"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def typed_classes(self) -> np.ndarray:
        """The classes as values of the labels' own type."""
        keys = [class_key(name) for name in self.classes]
        if self.class_type == "boolean":
            return np.array([key in ("1", "true") for key in keys])
        if self.class_type == "integer" and all(key.lstrip("-").isdecimal() for key in keys):
            return np.array([int(key) for key in keys])
        return np.array(self.classes, object)

    def group_names(self) -> list[str]:
        return self.classes

    def aligned(self, examples: Examples) -> Examples:
        """Classes are matched by name. Those that the task lacks follow its own in `examples.classes`."""
        if not examples.has_label.any():
            return replace(examples, labels=self._unlabelled(len(examples.labels)), classes=self.classes)
        if examples.classes is None:
            return self._numbered(examples)
        number = {class_key(name): place for place, name in enumerate(self.classes)}
        # One file writes True and False, and another 1 and 0.
        number = {OTHER_SPELLING[key]: place for key, place in number.items() if key in OTHER_SPELLING} | number
        new = [name for name in examples.classes if class_key(name) not in number]
        number |= {class_key(name): place for place, name in enumerate(new, len(self.classes))}
        places = np.array([number[class_key(name)] for name in examples.classes])
        return self._renumbered(examples, places, self.classes + new)

    @abstractmethod
    def _unlabelled(self, nodes: int) -> np.ndarray: ...

    @abstractmethod
    def _numbered(self, examples: Examples) -> Examples:
        """Examples that name no classes are taken to number them as the task does."""

    @abstractmethod
    def _renumbered(self, examples: Examples, places: np.ndarray, names: list[str]) -> Examples:
        """`places` gives each of their classes its place among `names`."""

    @abstractmethod
    def probabilities(self, outputs: "Tensor") -> "Tensor":
        """As `predictions`, with gradients."""

    def disagreement(self, outputs: "Tensor", teacher: "Tensor") -> "Tensor":
        # A squared error, unlike cross-entropy, lets the labels overrule a confident mistake.
        guesses = self.probabilities(teacher / _SHARPEN)
        return (self.probabilities(outputs) - guesses).square().sum() / len(guesses)

    def details(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {f"p_{name}": column for name, column in zip(self.classes, predictions.T, strict=True)}

    def class_of_interest(self, name: str | None) -> int | None:
        if name is None:
            return self._ranked_classes()[0] if len(self._ranked_classes()) == 1 else None
        keys = list(map(class_key, self.classes))
        if class_key(str(name)) not in keys:
            raise MargatError(f"There is no class {name!r}. {choices(str(name), self.classes)}")
        return keys.index(class_key(str(name)))

    def nonconformity(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the least likely of a node's labels. A class that the model lacks is never covered."""
        distances = np.where(self.label_memberships(y), self._distances(outputs), 0).max(1)
        return np.where(self.learnable(y), distances, 2.0)

    def _distances(self, outputs: np.ndarray) -> np.ndarray:
        return 1 - self.predictions(outputs.astype(np.float64))

    def covering(self, outputs: np.ndarray, bound: float) -> dict[str, pl.Series | np.ndarray]:
        inside, names = self._distances(outputs) <= bound, np.array(self.classes, object)
        return {"set": pl.Series(["|".join(names[row]) for row in inside], dtype=pl.String), "set_size": inside.sum(1)}

    def memberships(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    @abstractmethod
    def _ranked_classes(self) -> list[int]:
        """Those over which ROC AUC and PR AUC are averaged."""

    @abstractmethod
    def _hit_rate(self, metric: str, y: np.ndarray, decided: np.ndarray) -> float:
        """Accuracy or micro F1."""

    @abstractmethod
    def _decision_confidence(self, predictions: np.ndarray) -> np.ndarray:
        """The probability of each decision, laid out as the labels."""

    def score(self, metric: str, y: np.ndarray, predictions: np.ndarray) -> float | None:
        if metric in ("accuracy", "micro_f1"):
            return self._hit_rate(metric, y, self.decide(predictions))
        if metric == "macro_f1":
            return macro_f1(y, self.decide(predictions), self.outputs)
        measure = roc_auc if metric == "roc_auc" else average_precision
        truth, values = self.label_memberships(y), []
        for column in self._ranked_classes():
            if 0 < truth[:, column].sum() < len(y):
                values.append(measure(truth[:, column], predictions[:, column]))
        return float(np.mean(values)) if values else None

    def shown_score(self, metric: str, y: np.ndarray, predictions: np.ndarray) -> float | None:
        if metric in ("roc_auc", "pr_auc"):
            counts = self.label_memberships(y)[:, self._ranked_classes()].sum(0)
            if np.minimum(counts, len(y) - counts).sum() < FEWEST_RANKED:
                return None
        return self.score(metric, y, predictions)

    def reliability(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """For each bin of confidence that is used: its mean confidence, its accuracy and its share."""
        right = (self.decide(predictions) == y).ravel()
        confidence = self._decision_confidence(predictions).ravel()
        bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
        counts = np.bincount(bins)
        used = counts > 0
        means = [np.bincount(bins, values)[used] / counts[used] for values in (confidence, right)]
        return np.stack([*means, counts[used] / len(right)])

    def scores(self, y: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
        confidence, accuracy, share = self.reliability(y, predictions)
        columns = class_scores(y, self.decide(predictions), self.outputs)
        return {
            "nodes": len(y),
            **{metric: self.shown_score(metric, y, predictions) for metric in self.metrics},
            "calibration_error": float(share @ np.abs(confidence - accuracy)),
            "per_class": {
                name: {score: values[place].item() for score, values in columns.items()}
                for place, name in enumerate(self.classes)
            },
        }

    def baseline(self, y: np.ndarray) -> np.ndarray:
        return self.label_memberships(y).mean(0)
