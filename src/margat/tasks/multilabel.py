"""Each node has any number of labels. Labels are rows of 0 and 1, and each has a probability of its own."""

from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from margat._arrays import labelled
from margat.config import Settings
from margat.errors import MargatError
from margat.graph import Graph
from margat.graph.graph import changed
from margat.nn.relations import labels_alike
from margat.tasks.categorical import Categorical, class_names
from margat.tasks.label_noise import Doubts
from margat.tasks.task import TreeProblem

_MOST_FLAGS = 1 << 24  # that `homophily` compares


class MultiLabel(Categorical):
    kind = "labels"

    @classmethod
    def fit(cls, graph: Graph, y: np.ndarray) -> Self:
        class_type = "integer" if graph.classes is None else graph.class_type
        return cls.model_validate({"classes": class_names(graph, y.shape[1]), "class_type": class_type})

    @classmethod
    def summary(cls, graph: Graph) -> dict[str, Any]:
        counts = graph.y[labelled(graph.y)].sum(0, np.int64).tolist()
        return {"multi_label": True, "classes": dict(zip(class_names(graph, len(counts)), counts, strict=True))}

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

    def _numbered(self, graph: Graph) -> Graph:
        if graph.y.shape[1:] != (self.outputs,):
            raise MargatError("The graph's labels have another shape than those the model was trained on.")
        return changed(graph, classes=self.classes)

    def _renumbered(self, graph: Graph, places: np.ndarray, names: list[str]) -> Graph:
        if graph.y.shape[1:] == (self.outputs,) and (graph.classes or [])[: self.outputs] == self.classes:
            return graph
        given = graph.y if graph.y.ndim == 2 else graph.y[:, None] == np.arange(len(places))
        y = np.zeros((len(given), len(names)), np.int8)
        y[:, places[: given.shape[1]]] = given
        y[~labelled(graph.y)] = -1
        return changed(graph, y=y[:, : self.outputs], classes=self.classes)

    def text(self, y: np.ndarray, graph: Graph) -> pl.Series:
        names = np.array(self.classes, object)
        joined = ["|".join(names[row > 0]) if row[0] >= 0 else None for row in y]
        return pl.Series(joined, dtype=pl.String)

    def as_inputs(self, y: np.ndarray) -> np.ndarray:
        return 2 * y - 1

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Summed over a node's labels."""
        truth = targets.to(outputs.dtype)
        total = functional.binary_cross_entropy_with_logits(outputs, truth, reduction="sum", pos_weight=weights)
        return total / max(1, len(outputs))

    def loss_weights(self, y: np.ndarray) -> Tensor:
        """The square root of each label's odds against."""
        positives = y.sum(0, np.int64).clip(1)
        return torch.tensor(np.sqrt((len(y) - positives).clip(1) / positives), dtype=torch.float32)

    def alike(self, targets: Tensor, first: Tensor, second: Tensor, settings: Settings) -> Tensor:
        return labels_alike(targets, first, second, settings.label_overlap)

    def tree_problem(self, y: np.ndarray, held: np.ndarray) -> TreeProblem:
        shares = self.baseline(y)
        varied = np.flatnonzero((shares > 0) & (shares < 1))
        with np.errstate(divide="ignore"):
            constant = np.log(shares) - np.log1p(-shares)
        loss = "MultiLogloss" if len(varied) > 1 else "Logloss"
        return TreeProblem(loss, y[:, varied], varied.tolist(), constant, labelled(held), held[:, varied])

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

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

    def margin(self, outputs: Tensor, prediction: np.ndarray, toward: int | None = None) -> Tensor:
        """The mean log-odds of the decisions made."""
        if toward is not None:
            return outputs[toward]
        return torch.where(torch.as_tensor(prediction > 0.5, device=outputs.device), outputs, -outputs).mean()

    def label_memberships(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def agreement(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The share of all labels that the two are expected to share."""
        return super().agreement(first, second) / self.outputs

    def label_doubts(self, y: np.ndarray, predictions: np.ndarray) -> Doubts:
        return Doubts(np.abs(y - predictions).max(1), [])
