"""Each node has one of several classes. Labels are class numbers, and predictions sum to 1."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from margat.config import Settings
from margat.config.default import SKEWED
from margat.database import Examples
from margat.errors import MargatError, warn
from margat.tables.limits import CLASSES
from margat.tasks.categorical import Categorical, class_names

if TYPE_CHECKING:
    from torch import Tensor


def _log_softmax(outputs: np.ndarray) -> np.ndarray:
    columns = np.array(outputs.T, order="C")  # NumPy is slow to reduce a short last dimension
    columns -= columns.max(0)
    columns -= np.log(np.exp(columns).sum(0))
    return np.ascontiguousarray(columns.T)


class Classes(Categorical):
    kind = "classes"

    positive: int = 1  # of two classes, the rarer in training

    @classmethod
    def fit(cls, train: Examples) -> Self:
        """A class beyond those of the training nodes gets no output."""
        y = train.labels
        if y.max() >= CLASSES:
            raise MargatError(f"Class numbers reach {y.max():,}, and the limit is {CLASSES:,}. Number them from 0.")
        counts = np.bincount(y)
        if np.count_nonzero(counts) < 2:
            raise MargatError("The training nodes all have the same class. Label some nodes of another.")
        names = class_names(train, len(counts))
        if len(lonely := np.flatnonzero(counts == 1)):
            examples = ", ".join(repr(names[number]) for number in lonely[:5])
            warn(f"{len(lonely)} classes have only one training node, too few to learn from: {examples}.")
        positive = 1 if counts[1] <= counts[0] else 0
        return cls.model_validate({"classes": names, "class_type": train.class_type, "positive": positive})

    @classmethod
    def _homophily(cls, edges: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        ends = y[edges]
        shares = np.bincount(ends.ravel()) / ends.size
        within, chance = float((ends[0] == ends[1]).mean()), shares @ shares
        return within, float((within - chance) / max(1 - chance, 1e-9))

    def profile(self, y: np.ndarray) -> dict[str, Any]:
        counts = np.unique(y, return_counts=True)[1]
        imbalance = float(counts.max() / counts.min())
        even_metric, skewed_metric = ("roc_auc", "pr_auc") if self.outputs == 2 else ("accuracy", "macro_f1")
        metric = skewed_metric if imbalance > SKEWED else even_metric
        return {"imbalance": imbalance, "metric": metric, "exclusive": True}

    def _unlabelled(self, nodes: int) -> np.ndarray:
        return np.full(nodes, -1)

    def _numbered(self, examples: Examples) -> Examples:
        if examples.labels.ndim == 2 or examples.labels.dtype.kind == "f":
            raise MargatError("The graph's labels are no class numbers, unlike those the model was trained on.")
        return replace(examples, classes=[*self.classes, *map(str, range(self.outputs, examples.labels.max() + 1))])

    def _renumbered(self, examples: Examples, places: np.ndarray, names: list[str]) -> Examples:
        if examples.labels.ndim == 2:
            raise MargatError("The graph has several labels per node, but the model was trained on one.")
        return replace(examples, labels=np.where(examples.labels >= 0, places[examples.labels], -1), classes=names)

    def learnable(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y < self.outputs)

    def groups(self, y: np.ndarray) -> np.ndarray:
        return y

    def text(self, y: np.ndarray, classes: list[str] | None = None) -> pl.Series:
        names = classes or self.classes
        return pl.Series([*names, None], dtype=pl.String)[np.where(y < 0, len(names), y)]

    def as_inputs(self, y: np.ndarray) -> np.ndarray:
        return y[:, None] == np.arange(self.outputs)

    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        from torch.nn import functional

        columns = outputs.T.contiguous().unsqueeze(0)  # classes first, as in `probabilities`
        return functional.cross_entropy(columns, targets.unsqueeze(0), weights, reduction="sum") / max(1, len(outputs))

    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        logs, true = _log_softmax(outputs), (np.arange(len(targets)), targets)
        slopes = np.exp(logs)
        slopes[true] -= 1
        return float(-logs[true].sum()), slopes

    def loss_weights(self, y: np.ndarray) -> np.ndarray:
        """The square root of each class's rarity, which lifts rare classes without drowning the rest."""
        weights = np.bincount(y, minlength=self.outputs).clip(1) ** -0.5
        return (weights / weights[y].mean()).astype(np.float32)

    def alike(self, targets: "Tensor", first: "Tensor", second: "Tensor", settings: Settings) -> "Tensor":
        return targets[first] == targets[second]

    def probabilities(self, outputs: "Tensor") -> "Tensor":
        # Classes first: PyTorch's softmax over a short last dimension is not vectorised.
        return outputs.T.contiguous().softmax(0).T.contiguous()

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(outputs))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.argmax(1)

    def _decision_confidence(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.max(1)

    def certainty(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        return {"confidence": predictions.max(1)}

    def _ranked_classes(self) -> list[int]:
        return [self.positive] if self.outputs == 2 else list(range(self.outputs))

    def _hit_rate(self, metric: str, y: np.ndarray, decided: np.ndarray) -> float:
        return float((decided == y).mean())

    def slopes(self, outputs: np.ndarray, toward: np.ndarray) -> np.ndarray:
        chances = self.predictions(outputs)
        return np.take_along_axis(chances, toward[:, None], 1) * (self.as_inputs(toward) - chances)

    def label_memberships(self, y: np.ndarray) -> np.ndarray:
        return self.as_inputs(y)
