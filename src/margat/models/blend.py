"""A weighted sum of the members' outputs. The weights are fitted on held-out labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from margat._progress import step
from margat.config import Settings
from margat.database import Examples
from margat.errors import MargatError
from margat.features.encoded import EncodedDatabase
from margat.inputs import Input, mapped
from margat.models.input_predictor import InputPredictor
from margat.models.plain import LinearModel, PlainRule
from margat.models.predictor import Driver, EdgeWeights, Internals, Predictor
from margat.models.propagation import LabelPropagation
from margat.models.trees import BoostedTrees
from margat.tasks import Amounts, Task
from margat.training.job import Job, Plan
from margat.training.weights import LEAST, PULL, best_weights

# A question validates on one period, whose entities rise and fall together, and its trees have yet to learn from the
# latest. So its weights stay near these, by this share of the rows' worth of loss.
_FOR_A_QUESTION, _QUESTION_PULL = {"network": 0.4, "trees": 0.45, "linear": 0.1, "rule": 0.05}, 0.02
_FOR_AMOUNTS = {"network": 0.2, "trees": 0.33, "linear": 0.33, "rule": 0.33}


@dataclass(frozen=True)
class Member:
    """The mean of some predictors of one kind, each trained without another fold of the labels."""

    copies: list[Predictor]
    changes: dict[str, Any] = field(default_factory=dict)  # where its settings differ from the run's

    @property
    def kind(self) -> str:
        return self.copies[0].kind

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        first, *others = self.copies
        total = sum((each.predict(database, examples) for each in others), first.predict(database, examples, internals))
        return total / len(self.copies)


def predictors_for(settings: Settings) -> dict[str, type[Predictor]]:
    """By kind, in their order in a blend."""
    predictors: list[type[Predictor]] = [BoostedTrees, LinearModel, PlainRule, LabelPropagation]
    if settings.model != "trees":  # only these load PyTorch
        from margat.models.history import HistoryNetwork
        from margat.models.network import GraphNetwork
        from margat.models.own import OwnFeatures

        predictors = [HistoryNetwork if settings.history else GraphNetwork, OwnFeatures, *predictors]
    return {each.kind: each for each in predictors}


def fit_predictors(job: Job, drive: Driver) -> list[Predictor]:
    """In their order in a blend. The trees are fitted first, since the others may read them."""
    trees = BoostedTrees.fit(job.encoded, job.train, job.val, job.plan, drive)
    members: list[Predictor] = []
    for kind in predictors_for(job.plan.settings).values():
        if kind is BoostedTrees:
            members += trees
        else:
            members += kind.fit(job.encoded, job.train, job.val, job.plan, drive, trees)
    return members


def weigh(
    members: list[Member], outputs: list[np.ndarray], labels: np.ndarray, task: Task, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """A blend's weights and offsets, from the members' `outputs` for nodes that they didn't learn from."""
    # The own path is a fallback, and has no say until the labels give it one.
    start = np.array([member.kind != "own" for member in members], float)
    pull = PULL
    if any(member.kind == PlainRule.kind for member in members):
        shares = _FOR_AMOUNTS if isinstance(task, Amounts) else _FOR_A_QUESTION
        start, pull = np.array([shares.get(member.kind, 0) for member in members]), _QUESTION_PULL * len(labels)
    if failed := members[0].copies[0].failed_trial:
        start[0] = LEAST
    start /= start.sum()
    if not settings.calibrate:
        return start, np.empty(0)
    offsets = settings.class_weights and task.loss_weights(labels[task.learnable(labels)]) is not None
    return best_weights(
        outputs, labels, task, start, offsets=offsets, pull=pull, most_for_first=LEAST if failed else 20
    )


@dataclass(frozen=True)
class Blend:
    members: list[Member]
    weights: list[float]
    offsets: list[float] = field(default_factory=list)  # added to the outputs, to undo class weights

    @property
    def predictors(self) -> list[tuple[float, Predictor]]:
        """Each one that has any weight, with that weight."""
        pairs = zip(self.weights, self.members, strict=True)
        return [(weight / len(member.copies), each) for weight, member in pairs if weight for each in member.copies]

    @property
    def reads_labels(self) -> bool:
        return any(each.reads_labels for _, each in self.predictors)

    @property
    def _readers(self) -> list[tuple[float, InputPredictor]]:
        return [(weight, each) for weight, each in self.predictors if isinstance(each, InputPredictor)]

    @property
    def offered_inputs(self) -> list[Input]:
        return list(dict.fromkeys(each for _, reader in self._readers for each in reader.inputs))

    @property
    def used_inputs(self) -> list[Input]:
        """Those that the members which read inputs depend on."""
        return list(dict.fromkeys(each for _, reader in self._readers for each in reader.used_inputs))

    @property
    def reads_inputs_alone(self) -> bool:
        return all(each.reads_inputs_alone for _, each in self.predictors)

    def of_inputs(self, inputs: list[Input], values: np.ndarray) -> np.ndarray:
        """Where it `reads_inputs_alone`: its outputs, from the values of any list that holds its `used_inputs`."""
        return self._total((weight, each.outputs(each.widened(inputs, values))) for weight, each in self._readers)

    def effects(self, inputs: list[Input], values: np.ndarray) -> np.ndarray:
        """For each of the `inputs`: how far in all the outputs move, if it takes its typical value."""
        changes = dict.fromkeys(inputs, np.zeros(1))
        for weight, reader in self._readers:
            for each, change in reader.effects(inputs, values).items():
                changes[each] = changes[each] + weight * change
        return np.array([np.abs(change).sum() for change in changes.values()])

    def _total(self, terms: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
        total = np.sum([weight * outputs for weight, outputs in terms], 0)
        return total + np.array(self.offsets, np.float32) if self.offsets else total

    def combine(self, outputs: list[np.ndarray]) -> np.ndarray:
        """From each member's."""
        return self._total(zip(self.weights, outputs, strict=True))

    def _by_member(self, database: EncodedDatabase, examples: Examples, internals: Internals | None) -> np.ndarray:
        terms = []
        for place, (weight, member) in enumerate(zip(self.weights, self.members, strict=True)):
            if weight:
                own_internals = internals if place == 0 else None
                terms.append((weight, member.predict(database, examples, own_internals)))
        return self._total(terms)

    @step("Predicting")
    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        """`internals` are those of the first member."""
        if self.reads_inputs_alone:  # which are then worked out once for all the members
            used = self.used_inputs
            outputs = mapped(partial(self.of_inputs, used), used, database.database, examples, database.known_labels)
        else:
            outputs = self._by_member(database, examples, internals)
        if np.isnan(outputs).any():  # a store of format 1 has no checksums
            raise MargatError(
                "Some predictions are not numbers. If the graph is a store, it is damaged: convert it again."
            )
        return outputs

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> "Blend":
        """With the same weights. A member that has none stays as it is."""
        members = [
            replace(member, copies=[each.refitted(database, train, plan, drive) for each in member.copies])
            if weight
            else member
            for weight, member in zip(self.weights, self.members, strict=True)
        ]
        return replace(self, members=members)

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([each.reads_labels_of(encoded, node, others) for _, each in self.predictors])

    def edge_weights(self, encoded: EncodedDatabase, node: int, most_edges: int) -> EdgeWeights | None:
        return next(filter(None, (each.edge_weights(encoded, node, most_edges) for _, each in self.predictors)), None)
