"""What every member of a blend can do, and what only some can."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from margat.config import Settings
from margat.database import Examples
from margat.database.luck import Luck
from margat.errors import MargatError
from margat.features.encoded import EncodedDatabase
from margat.features.scales import Scales
from margat.tasks import Task
from margat.training.job import Plan

if TYPE_CHECKING:
    from margat.training.loop import Trainer

# Runs a trainer's steps. The caller's driver shows progress, writes checkpoints, and may stop early.
Driver = Callable[["Trainer"], None]


class Blueprint(NamedTuple):
    """What fixes a predictor's shape."""

    settings: Settings
    task: Task
    scales: Scales


@dataclass
class Internals:
    """Filled in, during a prediction of the whole graph, by a predictor that has such things."""

    watch: Callable[[np.ndarray], None] = lambda hidden: None  # is shown each layer's output
    attention: np.ndarray | None = None  # for each entry of the adjacency, the mean over layers and heads


@dataclass
class EdgeWeights:
    """How a predictor weighs one node's edges, the loop among them."""

    sources: np.ndarray  # the node at each edge's other end
    weights: np.ndarray  # [layers, edges, heads]
    kept: np.ndarray  # likewise: whether top-k kept each
    edge_ids: np.ndarray  # -1 for the loop
    notes: list[str] = field(default_factory=list)


class Predictor(ABC):
    kind: ClassVar[str]  # its name in a saved run
    reads_labels: bool = False  # of other nodes
    reads_inputs_alone: bool = False  # whether a table of `Input`s is all that it needs
    failed_trial: bool = False  # of a network that has just been fitted
    luck: Luck | None = None  # of one that has just been fitted, if the validation rows chose when it stopped
    closed: "Predictor | None" = None  # of one that has just been fitted: itself, once it has learned those rows too

    @classmethod
    def fit(
        cls,
        database: EncodedDatabase,
        train: Examples,
        val: Examples,
        plan: Plan,
        drive: Driver,
        fitted: Sequence["Predictor"] = (),
    ) -> list["Predictor"]:
        """The members of this kind that the plan's settings ask for, and any that train along with them.

        `fitted` has the trees, if there are any, since they are fitted first.
        """
        return []

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> "Predictor":
        """Learned anew from more examples, for as long as its validation once chose."""
        return self

    @abstractmethod
    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        """The task's outputs. No example's own label is among its inputs."""

    def embed(self, encoded: EncodedDatabase) -> np.ndarray:
        """A vector for each row of the table to predict."""
        raise MargatError("The model trees has no network, and so no vectors. Train with --model cgat.")

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        """Flags the others whose labels reach the node's prediction."""
        return np.zeros(len(others), bool)

    def edge_weights(self, encoded: EncodedDatabase, node: int, most_edges: int) -> EdgeWeights | None:
        """Beyond `most_edges` in one hop, it may read a sample."""
        return None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that is saved. Being arrays and plain JSON, it runs no code when it is loaded."""

    @classmethod
    @abstractmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, Any], device: str) -> Self: ...
