"""The member that runs boosted trees on a node's own columns and on summaries of its surroundings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from margat import _workers
from margat._arrays import under
from margat.database import Examples
from margat.database.luck import Luck
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import FOLDS
from margat.inputs import compute, mapped
from margat.inputs.input import as_json, from_json
from margat.inputs.selection import Selection, select
from margat.models.forest import Forest
from margat.models.input_lists import labels_read, typical_values
from margat.models.input_predictor import InputPredictor
from margat.models.linear import Linear, fit_rule, log_spread, main_output, rule_places
from margat.models.predictor import Blueprint, Driver, Internals, Predictor
from margat.models.tree_problem import TreeProblem, sample_rows, tree_problem
from margat.tasks import Numbers
from margat.training.job import Job, Plan

_MOST_KEPT_ROWS = 5000  # of the training inputs, for the network and the search for leaks


def selection_for(encoded: EncodedDatabase, train: Examples, plan: Plan) -> Selection:
    offers = plan.target.offers(encoded.database.links)
    return select(offers, encoded.database, encoded.known_labels, train, plan.task, in_order=plan.scores_later_rows)


class TrainingSample(NamedTuple):
    selection: Selection
    values: np.ndarray  # of its inputs
    labels: np.ndarray


@dataclass(frozen=True)
class BoostedTrees(InputPredictor):
    kind = "trees"

    forest: Forest
    start: Linear | None = None  # for a question: the rule that the trees correct
    sample: TrainingSample | None = None  # of what it was just fitted on; it is not saved
    # With `tree_folds`: a forest without each fold of the labels, which answers that fold. `forest` is their mean.
    by_fold: tuple[Forest, ...] = ()
    luck: Luck | None = None
    gains: np.ndarray = field(default_factory=lambda: np.empty(0))  # how much each input changes the outputs; not saved

    @property
    def reads_labels(self) -> bool:  # type: ignore[override]
        return any(each.reads_labels for each in self.inputs)

    @property
    def reads_inputs_alone(self) -> bool:  # type: ignore[override]
        return not self.by_fold

    @property
    def used(self) -> np.ndarray:
        asked = self.forest.features[np.isfinite(self.forest.thresholds)]  # a shallow tree's other levels ask nothing
        return np.union1d(asked, np.arange(0) if self.start is None else self.start.places)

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
        if not plan.settings.has_trees:
            return []
        selection = selection_for(database, train[sample_rows(train.labels, plan.seed)[0]], plan)
        if not plan.settings.tree_folds:
            return [cls._fitted(selection, database, train, val, plan)]
        # The training and validation labels are pooled, and a forest is fitted without each fold of them.
        examples = train.joined(val)
        examples = examples[plan.task.learnable(examples.labels)]
        database = Job(database, train, val, plan).with_validation_labels
        folds = database.known_labels.folds(database.database)[examples.rows]
        copies: list[BoostedTrees] = []
        for fold in range(FOLDS):
            held = examples[folds == fold]
            learned = examples[folds != fold]
            own_plan = replace(plan, seed=plan.seed + fold)
            copies.append(cls._fitted(selection, database.hiding(held.rows), learned, held, own_plan))
        forests = [each.forest for each in copies]
        luck = Luck.joined([each.luck for each in copies if each.luck is not None])
        gains = np.mean([each.gains for each in copies], 0)
        return [replace(copies[0], gains=gains, forest=Forest.mean_of(forests), by_fold=tuple(forests), luck=luck)]

    @classmethod
    def _fitted(
        cls, selection: Selection, database: EncodedDatabase, train: Examples, val: Examples, plan: Plan
    ) -> Self:
        task, (places, weights) = plan.task, sample_rows(train.labels, plan.seed)
        train = train[places]
        both = database.examples(np.r_[train.rows, val.rows])
        inputs = selection.inputs()
        x, held_x = np.split(compute(inputs, database.database, both, database.known_labels), [len(train)])

        kept, blank = slice(None, None, 1 + len(x) // _MOST_KEPT_ROWS), Forest.blank(0, np.zeros(task.outputs))
        sample = TrainingSample(selection, x[kept].copy(), train.labels[kept])
        rules = rule_places(inputs, selection.offers)
        start = fit_rule(task, x, train, rules) if rules else None
        problem = tree_problem(task, train.labels, val.labels)._replace(weights=weights)
        trees = cls(task, inputs, typical_values(x), blank, start, sample)
        trees = trees._grown(x, held_x, val.rows, problem, plan)
        if task.kind == Numbers.kind:
            trees.forest.base[1] = log_spread(task, trees.outputs(held_x), val.labels)
        return trees

    def _grown(
        self,
        x: np.ndarray,
        held_x: np.ndarray,
        held_rows: np.ndarray,
        problem: TreeProblem,
        plan: Plan,
        rounds: int | None = None,
    ) -> Self:
        if self.start is not None:
            problem = problem._replace(starts=(self.start.predict(x), self.start.predict(held_x)))

        def grow() -> list[np.ndarray]:
            forest, luck, gains = Forest.grown(x, held_x, problem, plan.seed, rounds)
            return [luck, gains, *forest.arrays().values()]

        luck, gains, *arrays = _workers.by_first(grow)
        return replace(self, gains=gains, forest=Forest(*arrays), luck=Luck(held_rows, luck))

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        places, weights = sample_rows(train.labels, plan.seed)
        x, labels = compute(self.inputs, database.database, train[places], database.known_labels), train.labels[places]
        problem = tree_problem(self.task, labels, labels[:0])._replace(weights=weights)
        trees = self._grown(x, x[:0], train.rows[:0], problem, plan, rounds=len(self.forest.features))
        if self.task.kind == Numbers.kind:
            trees.forest.base[1] = self.forest.base[1]
        return trees

    def outputs(self, values: np.ndarray) -> np.ndarray:
        outputs = self.forest.predict(values)
        if self.start is not None:
            outputs[:, main_output(self.task)] += self.start.predict(values)
        return outputs

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        used = self.used_inputs

        def by_each_forest(values: np.ndarray) -> np.ndarray:
            forests, wide = self.by_fold or [self.forest], self.widened(used, values)
            return np.stack([replace(self, forest=each).outputs(wide) for each in forests], 1)

        # [examples, forests, outputs]
        outputs = mapped(by_each_forest, used, database.database, examples, database.known_labels)
        answers = outputs.mean(1)
        # A row whose label was learned is answered by the one forest that didn't learn it.
        folds = self._folds(database, examples.rows)
        learned = folds < FOLDS
        answers[learned] = outputs[learned, folds[learned]]
        return answers

    def _folds(self, encoded: EncodedDatabase, rows: np.ndarray) -> np.ndarray:
        """`FOLDS` for a row that all the forests answer."""
        return encoded.known_labels.folds(encoded.database)[rows] if self.by_fold else np.full(len(rows), FOLDS)

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        return labels_read(self.inputs, encoded, node, others)

    def state(self) -> dict[str, Any]:
        arrays = {"inputs": as_json(self.inputs), "typical": self.typical}
        forests = {f"fold.{fold}": each for fold, each in enumerate(self.by_fold)} or {"forest": self.forest}
        arrays |= {f"{key}.{name}": array for key, each in forests.items() for name, array in each.arrays().items()}
        if self.start is not None:
            arrays |= {f"start.{name}": array for name, array in self.start.arrays().items()}
        return arrays

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, Any], device: str) -> Self:
        by_fold = [Forest(**under(f"fold.{fold}.", state)) for fold in range(FOLDS) if under("fold.", state)]
        forest = Forest.mean_of(by_fold) if by_fold else Forest(**under("forest.", state))
        inputs = from_json(state["inputs"])
        for each in (forest, *by_fold):
            each.check(len(inputs))
        start = Linear(**found) if (found := under("start.", state)) else None
        return cls(blueprint.task, inputs, state["typical"], forest, start, by_fold=tuple(by_fold))
