"""The member that runs boosted trees on a node's own columns and on summaries of its surroundings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from margat import _workers
from margat._arrays import under
from margat.database import Examples
from margat.database.luck import Luck
from margat.errors import MargatError
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import FOLDS
from margat.features.label_summaries import LabelSummaries
from margat.features.readable import Columns, ReadableColumns
from margat.features.selection import choose_features, choose_paths
from margat.features.summaries import Path, Summaries
from margat.legacy.trees import first_paths
from margat.models.forest import Forest
from margat.models.linear import Linear, fit_rule, main_output
from margat.models.predictor import Blueprint, Driver, Internals, LocalView, Predictor
from margat.models.readings import Reading, readings_of, with_typical
from margat.models.tree_problem import TreeProblem, sample_rows, tree_problem
from margat.tasks import Numbers, Task
from margat.training.job import Job, Plan

_MOST_LABEL_COLUMNS = 32  # with more, the neighbours' labels are not summarised
_MOST_KEPT_ROWS = 5000  # of the training inputs, from which their medians and shares are measured
OTHER_LINKS = "This graph's links are not of the kinds that the model was trained on. Give it the same tables."


@dataclass(frozen=True)
class TreeInputs:
    """Which summaries the trees read."""

    chosen: list[np.ndarray]  # the features that are read or summarised
    reads_labels: bool
    in_order: bool  # whether a labelled row sees only the labels of earlier rows
    plain: bool  # whether the edges had no kinds, repeats or times. Any other graph is then read as such.
    directed: bool
    paths: list[Path] | None = None  # None in format 2, which also took an empty amount for the median
    core_only: bool = False  # of a question's windows
    notes: list[str] = field(default_factory=list)  # on what was left out

    @classmethod
    def choose(cls, encoded: EncodedDatabase, train: Examples, plan: Plan) -> "TreeInputs":
        database, targets = encoded.database, plan.task.as_inputs(train.labels)
        chosen, notes = choose_features(database, train, targets)
        # A held-out graph has no labels to show, and in time a label needs its moment.
        has_labels = (
            database.graph_id is None
            and database.question is None
            and (train.known_at is not None or not database.timed)
        )
        reads_labels = has_labels and plan.task.input_width <= _MOST_LABEL_COLUMNS
        inputs = cls(chosen, reads_labels, plan.validates_later, database.is_plain, database.directed, [])
        paths, more = choose_paths(replace(inputs.summaries(encoded, plan.task), paths=None), train, targets)
        return replace(inputs, paths=paths, notes=notes + more)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {f"chosen.{number}": places for number, places in enumerate(self.chosen)}
        arrays["manner"] = np.array([self.reads_labels, self.in_order, self.plain, self.directed])
        if self.core_only:
            arrays["core_only"] = np.array(True)
        if self.paths is not None:
            arrays["paths"] = np.array(self.paths, np.int64).reshape(-1, 2)
        return arrays

    @classmethod
    def of_arrays(cls, arrays: dict[str, np.ndarray]) -> "TreeInputs":
        chosen = [arrays[f"chosen.{number}"] for number in range(len(under("chosen.", arrays)))]
        reads_labels, in_order, plain, directed = arrays["manner"].tolist()
        paths = list(map(tuple, arrays["paths"].tolist())) if "paths" in arrays else None
        return cls(chosen, reads_labels, in_order, plain, directed, paths, bool(arrays.get("core_only")))

    def summaries(self, encoded: EncodedDatabase, task: Task) -> Summaries:
        database = encoded.database.as_plain_graph(directed=self.directed) if self.plain else encoded.database
        labels = LabelSummaries(database, encoded.known_labels, task.input_names(), self.in_order)
        readable = ReadableColumns(database, self.chosen, skips_empty=self.paths is not None)
        summaries = Summaries(database, readable, labels if self.reads_labels else None, self.paths, self.core_only)
        if self.paths is None:
            return replace(summaries, paths=first_paths(summaries))
        if any(max(path) >= len(database.links.indexes) for path in self.paths):
            raise MargatError(OTHER_LINKS)
        return summaries


def typical_values(x: np.ndarray) -> np.ndarray:
    """Each column's median over at most 2,000 evenly spaced rows, or 0 where those are all empty."""
    sample = x[:: 1 + len(x) // 2000]
    medians = np.ma.median(np.ma.masked_invalid(sample), axis=0)
    return np.nan_to_num(medians.filled(0)).astype(np.float32)


class TrainingSample(NamedTuple):
    columns: Columns
    labels: np.ndarray


@dataclass(frozen=True)
class BoostedTrees(Predictor):
    kind = "trees"

    task: Task
    inputs: TreeInputs
    typical: np.ndarray  # each column's median in training
    forest: Forest
    start: Linear | None = None  # for a question: the rule that the trees correct
    sample: TrainingSample | None = None  # of what it was just fitted on; it is not saved
    # With `tree_folds`: a forest without each fold of the labels, which answers that fold. `forest` is their mean.
    by_fold: tuple[Forest, ...] = ()
    luck: Luck | None = None

    @property
    def reads_labels(self) -> bool:  # type: ignore[override]
        return self.inputs.reads_labels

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
        inputs = TreeInputs.choose(database, train[sample_rows(train.labels, plan.seed)[0]], plan)
        if not plan.settings.tree_folds:
            return [cls._fitted(inputs, database, train, val, plan)]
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
            copies.append(cls._fitted(inputs, database.hiding(held.rows), learned, held, own_plan))
        forests = [each.forest for each in copies]
        luck = Luck.joined([each.luck for each in copies if each.luck is not None])
        return [replace(copies[0], forest=Forest.mean_of(forests), by_fold=tuple(forests), luck=luck)]

    @classmethod
    def _fitted(cls, inputs: TreeInputs, database: EncodedDatabase, train: Examples, val: Examples, plan: Plan) -> Self:
        task, (places, weights) = plan.task, sample_rows(train.labels, plan.seed)
        train = train[places]
        both = database.examples(np.r_[train.rows, val.rows])
        columns = inputs.summaries(database, task).of(both)
        x, held_x = np.split(columns.values, [len(train)])

        kept, blank = slice(None, None, 1 + len(x) // _MOST_KEPT_ROWS), Forest.blank(0, np.zeros(task.outputs))
        sample = TrainingSample(replace(columns, values=x[kept].copy()), train.labels[kept])
        start = None if database.database.question is None else fit_rule(task, x, train, len(inputs.chosen[0]))
        problem = tree_problem(task, train.labels, val.labels)._replace(weights=weights)
        trees = cls(task, inputs, typical_values(x), blank, start, sample)._grown(x, held_x, val.rows, problem, plan)
        if task.kind == Numbers.kind:
            trees.set_spread(held_x, val.labels)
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
            forest, luck = Forest.fit_with_luck(x, held_x, problem, plan.seed, rounds)
            return [luck, *forest.arrays().values()]

        luck, *arrays = _workers.by_first(grow)
        return replace(self, forest=Forest(*arrays), luck=Luck(held_rows, luck))

    def set_spread(self, held_x: np.ndarray, labels: np.ndarray) -> None:
        """For a number, one for all rows."""
        errors = self.outputs(held_x)[:, 0] - self.task.targets(labels)
        self.forest.base[1] = np.log(np.abs(errors).mean() + 1e-3)

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        places, weights = sample_rows(train.labels, plan.seed)
        x, labels = self.summaries(database).of(train[places]).values, train.labels[places]
        problem = tree_problem(self.task, labels, labels[:0])._replace(weights=weights)
        trees = self._grown(x, x[:0], train.rows[:0], problem, plan, rounds=len(self.forest.features))
        if self.task.kind == Numbers.kind:
            trees.forest.base[1] = self.forest.base[1]
        return trees

    def summaries(self, encoded: EncodedDatabase) -> Summaries:
        return self.inputs.summaries(encoded, self.task)

    def outputs(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] != len(self.typical):
            raise MargatError(OTHER_LINKS)
        outputs = self.forest.predict(values)
        if self.start is not None:
            outputs[:, main_output(self.task)] += self.start.predict(values)
        return outputs

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        def by_each_forest(values: np.ndarray) -> np.ndarray:
            forests = self.by_fold or [self.forest]
            return np.stack([replace(self, forest=each).outputs(values) for each in forests], 1)

        outputs = self.summaries(database).mapped(examples, by_each_forest)  # [examples, forests, outputs]
        answers = outputs.mean(1)
        # A row whose label was learned is answered by the one forest that didn't learn it.
        folds = self._folds(database, examples.rows)
        learned = folds < FOLDS
        answers[learned] = outputs[learned, folds[learned]]
        return answers

    def _folds(self, encoded: EncodedDatabase, rows: np.ndarray) -> np.ndarray:
        """`FOLDS` for a row that all the forests answer."""
        return encoded.known_labels.folds(encoded.database)[rows] if self.by_fold else np.full(len(rows), FOLDS)

    def local_view(self, encoded: EncodedDatabase, node: int, most_edges: int) -> LocalView:
        (fold,) = self._folds(encoded, np.array([node]))
        return _TreesView(replace(self, forest=self.by_fold[fold]) if fold < FOLDS else self, encoded, node)

    def state(self) -> dict[str, np.ndarray]:
        arrays = self.inputs.arrays() | {"typical": self.typical}
        forests = {f"fold.{fold}": each for fold, each in enumerate(self.by_fold)} or {"forest": self.forest}
        arrays |= {f"{key}.{name}": array for key, each in forests.items() for name, array in each.arrays().items()}
        if self.start is not None:
            arrays |= {f"start.{name}": array for name, array in self.start.arrays().items()}
        return arrays

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, np.ndarray], device: str) -> Self:
        by_fold = [Forest(**under(f"fold.{fold}.", state)) for fold in range(FOLDS) if under("fold.", state)]
        forest = Forest.mean_of(by_fold) if by_fold else Forest(**under("forest.", state))
        for each in (forest, *by_fold):
            each.check(len(state["typical"]))
        start = Linear(**found) if (found := under("start.", state)) else None
        return cls(blueprint.task, TreeInputs.of_arrays(state), state["typical"], forest, start, None, tuple(by_fold))


class _TreesView(LocalView):
    """Trees can't scale a feature away, so what is left out takes its typical value."""

    def __init__(self, trees: BoostedTrees, encoded: EncodedDatabase, node: int) -> None:
        summaries, self.example = trees.summaries(encoded), encoded.examples(np.array([node]))
        self.trees, self.columns, self.labels = trees, summaries.of(self.example), summaries.labels
        self.places, self.width = summaries.readable.own_places, encoded.x.shape[1]

    def reads_labels_of(self, others: np.ndarray) -> np.ndarray:
        if self.labels is None:
            return super().reads_labels_of(others)
        return self.labels.read_by(self.example, others)

    def outputs(self, own: bool = True, others: bool = True) -> np.ndarray:
        kept = np.where(np.arange(len(self.columns.names)) < len(self.places), own, others)
        return self.trees.outputs(np.where(kept, self.columns.values, self.trees.typical))[0]

    def _effects(self, sets: list[np.ndarray], direction: np.ndarray) -> np.ndarray:
        outputs = self.trees.outputs(with_typical(self.columns.values, self.trees.typical, sets))
        return (outputs[0] - outputs[1:]) @ direction

    def feature_effects(self, direction: np.ndarray) -> np.ndarray:
        effects = np.zeros(self.width, np.float32)
        effects[self.places] = self._effects(list(np.arange(len(self.places))[:, None]), direction)
        return effects

    def readings(self, direction: np.ndarray) -> list[Reading]:
        start = self.trees.start
        used = np.union1d(self.trees.forest.features, np.empty(0, np.int64) if start is None else start.places)
        return readings_of(self.columns, self.trees.typical, used, lambda sets: self._effects(sets, direction))
