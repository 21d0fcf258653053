"""The member that spreads the known labels along the edges. It has no weights to learn, so few labels suffice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import FOLDS
from margat.models.predictor import Blueprint, Driver, Internals, Predictor
from margat.training.job import Plan

_STEPS, _ONWARD = 30, 0.9  # the share of a label that each step passes on


def _spread(walk: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    mass = labels
    for _ in range(_STEPS):
        mass = _ONWARD * (walk @ mass) + labels
    # Each class gets its share of the labels, however well its labelled nodes happen to be linked.
    reached = mass[~labels.any(1)].sum(0)
    return mass * labels.sum(0) / np.where(reached > 0, reached, 1)


@dataclass(frozen=True)
class LabelPropagation(Predictor):
    kind = "propagation"
    reads_labels = True

    @classmethod
    def fit(
        cls,
        database: EncodedDatabase,
        train: Examples,
        val: Examples,
        plan: Plan,
        drive: Driver,
        fitted: Sequence[Predictor] = (),
    ) -> list[Predictor]:
        return [cls()] if plan.settings.propagation else []

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        topology, known, nodes = database.topology, database.known_labels, examples.rows
        (pointer, sources), scale = topology.neighbours.arrays(), (topology.in_degree + 1).astype(np.float32) ** -0.5
        weights = (topology.edge_ids >= 0) * scale[sources] * np.repeat(scale, np.diff(pointer))
        walk, labels = sparse.csr_array((weights, sources, pointer)), known.columns(np.arange(topology.num_nodes))
        folds, mass = known.folds(database.database), np.zeros((len(nodes), labels.shape[1]), np.float32)
        for fold in np.unique(folds[nodes]):  # a labelled node hears the other folds only
            heard, rows = (folds != fold) | (fold == FOLDS), folds[nodes] == fold
            mass[rows] = _spread(walk, labels * heard[:, None])[nodes[rows]]
        shares = mass / mass.sum(1, keepdims=True).clip(1e-20)
        return np.log(shares + 0.02)

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        folds = encoded.known_labels.folds(encoded.database)
        return (folds[others] != folds[node]) & (folds[others] != FOLDS)

    def state(self) -> dict[str, np.ndarray]:
        return {}

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, np.ndarray], device: str) -> Self:
        return cls()
