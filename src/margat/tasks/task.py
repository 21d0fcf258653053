"""What every task must answer.

Three kinds of array pass through a task, each with a row per node:

- labels, laid out as `Graph.y`;
- outputs, the raw `[nodes, task.outputs]` array of a predictor, which a blend adds up;
- predictions, made from outputs for the user: probabilities, or a number with its interval.

The methods that take tensors are for networks. Trees alone load no PyTorch.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from margat._arrays import labelled
from margat.config import Settings
from margat.database import Examples
from margat.errors import MargatError

if TYPE_CHECKING:
    from torch import Tensor

METRIC_NAMES = {
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "calibration_error": "calibration error",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "coverage": "within interval",
}
_MOST_EDGES = 1 << 20
_STEP = 1e-5


class Task(BaseModel, ABC):
    """Its fields are saved with the run."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: ClassVar[str]  # its name in a saved run
    metrics: ClassVar[tuple[str, ...]]  # those that can choose the epoch; the first is the plainest

    # Labels

    @classmethod
    @abstractmethod
    def fit(cls, train: Examples) -> Self:
        """The task that the training labels pose."""

    def for_metric(self, metric: str | None, train: Examples) -> "Task":
        """The task whose loss suits the metric that the user chose."""
        return self

    @classmethod
    def homophily(cls, edges: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
        """The share of edges whose ends are alike, and that share adjusted for chance. None if no edge tells."""
        edges = edges[:, :: max(1, edges.shape[1] // _MOST_EDGES)]
        edges = edges[:, labelled(y)[edges].all(0) & (edges[0] != edges[1])]
        return cls._homophily(edges, y) if edges.size else None

    @classmethod
    @abstractmethod
    def _homophily(cls, edges: np.ndarray, y: np.ndarray) -> tuple[float, float]: ...

    @abstractmethod
    def profile(self, y: np.ndarray) -> dict[str, Any]:
        """The fields of a `Profile` that the training labels decide."""

    @abstractmethod
    def aligned(self, examples: Examples) -> Examples:
        """With their labels in this task's form."""

    def learnable(self, y: np.ndarray) -> np.ndarray:
        """Flags the rows that can have a loss."""
        return labelled(y)

    def groups(self, y: np.ndarray) -> np.ndarray | None:
        """Each label's class, if labels fall into classes."""
        return None

    @abstractmethod
    def text(self, y: np.ndarray, classes: list[str] | None = None) -> pl.Series:
        """Labels or decisions as the user reads them, with null for unlabelled. `classes` may go beyond the task's."""

    # Training

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    def input_width(self) -> int:
        """Of `as_inputs`."""
        return self.outputs

    @abstractmethod
    def as_inputs(self, y: np.ndarray) -> np.ndarray:
        """Labels as features. A row of zeros must mean "not shown"."""

    def targets(self, y: np.ndarray) -> np.ndarray:
        """Labels as `loss` and `alike` take them."""
        return y

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor", weights: "Tensor | None" = None) -> "Tensor":
        """The mean per node, or 0 for no rows."""

    @abstractmethod
    def blend_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """The part of `loss` by which members are weighed, summed over the rows; and its slope in each output."""

    def loss_weights(self, y: np.ndarray) -> np.ndarray | None:
        """The `weights` that lift rare labels."""
        return None

    @abstractmethod
    def disagreement(self, outputs: "Tensor", teacher: "Tensor") -> "Tensor":
        """The self-training loss: the mean distance from a teacher's outputs."""

    @abstractmethod
    def alike(self, targets: "Tensor", first: "Tensor", second: "Tensor", settings: Settings) -> "Tensor":
        """For L_b: whether the labels of nodes `first[i]` and `second[i]` count as the same."""

    def calibrated(self, outputs: np.ndarray, y: np.ndarray) -> Self:
        """With whatever `predictions` learns from held-out labels."""
        return self

    def checked_on(self, labels: int) -> Self:
        """Told how many held-out labels calibrated it."""
        return self

    def why_no_interval(self) -> str | None:
        """If its predictions should have one, and can't."""
        return None

    # Predictions

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def decide(self, predictions: np.ndarray) -> np.ndarray:
        """The labels that these predictions stand for."""

    @abstractmethod
    def certainty(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """The output columns that say how sure each prediction is."""

    def details(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """The output columns that follow those."""
        return {}

    @abstractmethod
    def score(self, metric: str, y: np.ndarray, predictions: np.ndarray) -> float | None:
        """One metric, or None where these labels leave it undefined."""

    def shown_score(self, metric: str, y: np.ndarray, predictions: np.ndarray) -> float | None:
        """As `score`, but also None where the labels are too few for it to mean anything."""
        return self.score(metric, y, predictions)

    def merit(self, metric: str, score: float | None) -> float:
        """A score, turned so that higher is better."""
        return score or 0.0

    def shortfall(self, metric: str, score: float | None) -> float:
        """How far a score is from a perfect one."""
        is_error = self.merit(metric, 1.0) < 0
        return (score or 0.0) if is_error else 1 - (score or 0.0)

    @abstractmethod
    def scores(self, y: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
        """All that `evaluate` reports of one split."""

    @abstractmethod
    def baseline(self, y: np.ndarray) -> np.ndarray:
        """The one prediction that suits these labels best, knowing nothing else."""

    # Analysis

    def slopes(self, outputs: np.ndarray, toward: np.ndarray) -> np.ndarray:
        """`[nodes, outputs]`: of each node's column `toward` among its predictions. These are central differences."""
        steps, rows = _STEP * np.eye(self.outputs), np.arange(len(outputs))
        changes = [self.predictions(outputs + step) - self.predictions(outputs - step) for step in steps]
        return np.stack([each[rows, toward] for each in changes], 1) / (2 * _STEP)

    def class_of_interest(self, name: str | None) -> int | None:
        """The class of this name, or else the one that people look for, if any stands out."""
        if name is not None:
            raise MargatError("This model predicts a number, so it has no classes. Leave --class out.")
        return None

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        return 1 - self.certainty(predictions)["confidence"]

    @abstractmethod
    def nonconformity(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far each label lies from its prediction."""

    @abstractmethod
    def covering(self, outputs: np.ndarray, bound: float) -> dict[str, pl.Series | np.ndarray]:
        """The output columns that hold every label whose `nonconformity` is within the bound."""

    @abstractmethod
    def memberships(self, predictions: np.ndarray) -> np.ndarray:
        """How much each node belongs to each of `group_names`, from 0 to 1."""

    @abstractmethod
    def label_memberships(self, y: np.ndarray) -> np.ndarray:
        """The same for labels that are `learnable`."""

    @abstractmethod
    def group_names(self) -> list[str]: ...

    def agreement(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For pairs of memberships, the chance that the two nodes are alike."""
        return np.einsum("ij,ij->i", first, second)
