"""Each node has any number of labels. Labels are rows of 0 and 1, and each has a probability of its own."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from margat.config import Settings
from margat.database import Examples
from margat.errors import MargatError
from margat.tasks.categorical import Categorical, class_names

if TYPE_CHECKING:
    from torch import Tensor

_MOST_FLAGS = 1 << 24  # that `homophily` compares


class MultiLabel(Categorical):
    kind = "labels"

    @classmethod
    def fit(cls, train: Examples) -> Self:
        class_type = "integer" if train.classes is None else train.class_type
        return cls.model_validate({"classes": class_names(train, train.labels.shape[1]), "class_type": class_type})

    @classmethod
    def _homophily(cls, edges: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        ends = y[edges[:, :: max(1, edges.shape[1] * y.shape[1] // _MOST_FLAGS)]]
        shares = ends.mean((0, 1))
        within, chance = float((ends[0] == ends[1]).mean()), np.mean(shares**2 + (1 - shares) ** 2)
        return within, float((within - chance) / max(1 - chance, 1e-9))

    def profile(self, y: np.ndarray) -> dict[str, Any]:
        return {"metric": "micro_f1", "paper_metric": "micro_f1", "labels_per_node": self.outputs}

    def _unlabelled(self, nodes: int) -> np.ndarray:
        return np.full((nodes, self.outputs), -1, np.int8)

    def _numbered(self, examples: Examples) -> Examples:
        if examples.labels.shape[1:] != (self.outputs,):
            raise MargatError("The graph's labels have another shape than those the model was trained on.")
        return replace(examples, classes=self.classes)

    def _renumbered(self, examples: Examples, places: np.ndarray, names: list[str]) -> Examples:
        if examples.labels.shape[1:] == (self.outputs,) and (examples.classes or [])[: self.outputs] == self.classes:
            return examples
        given = examples.labels if examples.labels.ndim == 2 else examples.labels[:, None] == np.arange(len(places))
        y = np.zeros((len(given), len(names)), np.int8)
        y[:, places[: given.shape[1]]] = given
        y[~examples.has_label] = -1
        return replace(examples, labels=y[:, : self.outputs], classes=self.classes)

    def text(self, y: np.ndarray, classes: list[str] | None = None) -> pl.Series:
        names = np.array(self.classes, object)
        joined = ["|".join(names[row > 0]) if row[0] >= 0 else None for row in y]
        return pl.Series(joined, dtype=pl.String)

    def as_inputs(self, y: np.ndarray) -> np.ndarray:
        return 2 * y - 1

    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        """Summed over a node's labels."""
        from torch.nn import functional

        truth = targets.to(outputs.dtype)
        total = functional.binary_cross_entropy_with_logits(outputs, truth, reduction="sum", pos_weight=weights)
        return total / max(1, len(outputs))

    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        return float((np.logaddexp(0, outputs) - targets * outputs).sum()), self.predictions(outputs) - targets

    def loss_weights(self, y: np.ndarray) -> np.ndarray:
        """The square root of each label's odds against."""
        positives = y.sum(0, np.int64).clip(1)
        return np.sqrt((len(y) - positives).clip(1) / positives).astype(np.float32)

    def alike(self, targets: "Tensor", first: "Tensor", second: "Tensor", settings: Settings) -> "Tensor":
        from margat.nn.relations import labels_alike

        return labels_alike(targets, first, second, settings.label_overlap)

    def probabilities(self, outputs: "Tensor") -> "Tensor":
        return outputs.sigmoid()

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-outputs))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions > 0.5).astype(np.int8)

    def _decision_confidence(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions, 1 - predictions)

    def certainty(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """That of the least certain label."""
        return {"confidence": self._decision_confidence(predictions).min(1)}

    def _ranked_classes(self) -> list[int]:
        return list(range(self.outputs))

    def _hit_rate(self, metric: str, y: np.ndarray, decided: np.ndarray) -> float:
        if metric == "accuracy":
            return float((decided == y).all(1).mean())
        return 2 * int(np.count_nonzero(decided & y)) / max(1, int(np.count_nonzero(decided) + np.count_nonzero(y)))

    def slopes(self, outputs: np.ndarray, toward: np.ndarray) -> np.ndarray:
        chances = self.predictions(outputs)
        return (np.arange(self.outputs) == toward[:, None]) * chances * (1 - chances)

    def label_memberships(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def agreement(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The share of all labels that the two are expected to share."""
        return super().agreement(first, second) / self.outputs
