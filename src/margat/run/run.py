"""A trained model with all that ties it to the user's tables: the only route from a source to predictions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.database import Database, Examples
from margat.database.digests import label_digest
from margat.database.ids import find_nodes, key_columns
from margat.database.split import Split
from margat.errors import MargatError, log_notes, warn
from margat.features.drift import DataSummary, column_changes
from margat.features.encoded import EncodedDatabase, GivenEdges, node_matrix
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.inputs import Input
from margat.models.blend import Blend
from margat.models.leaks import Findings
from margat.models.predictor import Internals
from margat.reading.dataset import Dataset
from margat.run.base import BaseRun
from margat.run.scoring import Metrics, Scored, Validation, metrics_of, with_folds
from margat.run.slices import by_slice
from margat.tables.schemas.matched import Ask, NoEntitiesError
from margat.tables.split_names import TRAIN, VAL
from margat.targets.choice import target_of
from margat.targets.periods import Periods
from margat.targets.target import Target
from margat.tasks import Task
from margat.training.trial import Trial
from margat.trust.trust import Trust

_MOST_WARNINGS = 10

Work = Callable[[EncodedDatabase, np.ndarray | None], np.ndarray]  # an entry for each of some rows, or of all


class Prepared(NamedTuple):
    """A source as a run reads it."""

    encoded: EncodedDatabase
    examples: Examples  # one for each row of the table to predict, with the task's own numbering of classes

    @property
    def database(self) -> Database:
        return self.encoded.database

    @property
    def target(self) -> Target:
        return target_of(self.database.schema)


class Answers(NamedTuple):
    keys: pl.DataFrame  # the columns that tell each row
    outputs: np.ndarray
    notes: list[str]


class Refit(NamedTuple):
    """The blend, learned again from every label of a split by time. No score comes from a label that it learned."""

    blend: Blend
    after: float  # when its last label was known. It answers only the examples that are later.


@dataclass(kw_only=True)
class Run(BaseRun):
    scales: Scales
    split: Split | None  # None in format 1, which didn't keep it
    task: Task
    blend: Blend
    directed: bool | None  # None where format 1 didn't keep it
    digests: dict[str, str]
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    finished: bool = True
    member_scores: list[float | None] = field(default_factory=list)  # each member's alone, on the validation nodes
    trust: Trust = field(default_factory=Trust)
    refit: Refit | None = None
    periods: Periods | None = None  # of a question
    trial: Trial | None = None  # of the network
    findings: Findings = field(default_factory=Findings)
    validation: Validation = field(default_factory=Validation)
    _noted: set[str] = field(default_factory=set)  # so that reading the same tables again repeats nothing
    merit: float = 0.0  # of a run that was just trained: its validation score, to choose by and never to show
    # Format 1 has neither of these.
    data: DataSummary | None = None
    nonconformity: np.ndarray | None = None  # of the held-out labels, in ascending order

    def members(self) -> list[dict[str, Any]]:
        """Each member's kind, its weight in the blend, and its own validation score."""
        scores = [] if self.validation.luck is None else self.member_scores
        rows = zip_longest(self.blend.members, self.blend.weights, scores)
        return [{"kind": member.kind, "weight": weight, "score": score} for member, weight, score in rows]

    # From a source to what the predictors read

    def read(self, source: Any, *, scoring: bool = False, all_labels: bool = False, ask: Ask | None = None) -> Prepared:
        """For `scoring`, no test label is among the inputs, and a question is asked at its past times."""
        database, examples = self._with_features(source, ask or (None if scoring else self.target.ask()))
        return self.prepared(database, examples, scoring=scoring, all_labels=all_labels)

    def read_both_ways(self, source: Any, ask: Ask | None) -> tuple[Prepared, Prepared]:
        """To predict, and for scoring. What has changed since training is looked for once."""
        database, examples = self._with_features(source, ask)
        present = self.prepared(database, examples, scoring=False)
        if ask is not None:  # the examples to score are others, and so is the database that holds them
            try:
                database, examples = self._with_features(source, None)
            except NoEntitiesError as error:  # as where the rows span less than a window
                warn(f"There is no score. {error}")
        return present, replace(self, data=None).prepared(database, examples, scoring=True)

    def _with_features(self, source: Any, ask: Ask | None) -> tuple[Database, Examples]:
        database, examples = self.dataset_of(source, ask).for_model(self.schema, self.encoder, ask)
        if ask is not None and self.split is not None:
            self.target.check_not_learned(examples, self.split.tested_from)
        log_notes(note for note in database.notes if note not in self._noted)
        self._noted.update(database.notes)
        return database, examples

    def prepared(self, database: Database, examples: Examples, *, scoring: bool, all_labels: bool = False) -> Prepared:
        """From a database with this run's features."""
        if self.directed is not None and database.directed != self.directed:
            raise MargatError(
                f"The model was trained on {'directed' if self.directed else 'undirected'} edges, and this graph's "
                f"are not. Make the graph with directed={self.directed}."
            )
        examples = self.task.aligned(examples)
        learned = None if self.split is None else self.split.parts_in(database, examples)
        self._warn_of_changes(database, has_training_rows=learned is not None and bool(learned[0].any()))
        every_label = not scoring and (all_labels or (examples.drawn is not None and self.split is not None))
        if self.split is not None:
            examples = self.split.applied_to(examples, learned, database.ids, warns=scoring)
        elif scoring and examples.drawn and label_digest(examples) != self.digests["labels or split"]:
            examples = replace(examples, part=np.full(len(examples), TRAIN, np.int8))  # any of them may have trained
        if self.settings.folds > 1:  # the validation nodes have trained too
            examples = replace(examples, part=np.where(examples.part == VAL, TRAIN, examples.part))
        is_input = np.isin(examples.part, (TRAIN, VAL) if self.settings.tree_folds else TRAIN)
        shown = examples[self.task.learnable(examples.labels) & (every_label | is_input)]
        if self.blend.reads_labels and not len(shown):
            warn(
                "This model reads the training labels of a node's neighbours, and the graph has none, so it "
                "predicts less well. Give the labels and the split too, if you have them."
            )
        known = LabelInputs.of(shown, database.num_nodes, self.task.as_inputs)
        encoded = self.encoded(database, known, self.trust.set_aside(database, has_training_rows=learned is not None))
        return Prepared(encoded, examples if examples.drawn else target_of(database.schema).in_order_of_time(examples))

    def _warn_of_changes(self, database: Database, *, has_training_rows: bool) -> None:
        if self.data is not None:
            changes = target_of(database.schema).changes(database, self.data, has_training_rows=has_training_rows)
            for change in (changes + column_changes(database, self.data))[:_MOST_WARNINGS]:
                warn(change)

    def encoded(self, database: Database, known: LabelInputs, aside: np.ndarray | None = None) -> EncodedDatabase:
        """Without the edges that `aside` flags."""
        database, given = self.trust.with_doubts(database), None
        if aside is not None and aside.any():
            database, given = database.without_edges(aside), GivenEdges(database, aside)
        x = node_matrix(database)
        encoded = EncodedDatabase.of(database, x, self.scales, known, label_inputs=self.settings.label_inputs)
        return replace(encoded, given=given)

    # From that to predictions

    def is_for_refit(self, examples: Examples) -> np.ndarray:
        if self.refit is None or examples.time is None:
            return np.zeros(len(examples), bool)
        return examples.time > self.refit.after

    @property
    def blends(self) -> list[Blend]:
        return [self.blend] if self.refit is None else [self.blend, self.refit.blend]

    @property
    def used_inputs(self) -> list[Input]:
        return list(dict.fromkeys(each for blend in self.blends for each in blend.used_inputs))

    def outputs_of_inputs(self, values: np.ndarray, examples: Examples) -> np.ndarray:
        """Where its blend `reads_inputs_alone`: from `[examples, used_inputs]`."""
        outputs, later = np.empty((len(examples), self.task.outputs), np.float32), self.is_for_refit(examples)
        for blend, rows in zip(self.blends, (~later, later), strict=False):
            outputs[rows] = blend.of_inputs(self.used_inputs, values[rows])
        return outputs

    def blend_for(self, example: Examples) -> Blend:
        return self.refit.blend if self.refit and self.is_for_refit(example).all() else self.blend

    def outputs(
        self, encoded: EncodedDatabase, rows: np.ndarray | None = None, internals: Internals | None = None
    ) -> np.ndarray:
        """For these rows of the table to predict, or for all."""
        examples = encoded.examples(rows)
        outputs = self.blend_for(examples).predict(encoded, examples, internals)
        later = self.is_for_refit(examples)
        if self.refit is not None and later.any() and not later.all():
            outputs[later] = self.refit.blend.predict(encoded, examples[later])
        return outputs

    def predict(self, encoded: EncodedDatabase, rows: np.ndarray | None = None) -> np.ndarray:
        return self.task.predictions(self.outputs(encoded, rows))

    def embed(self, encoded: EncodedDatabase) -> np.ndarray:
        return self.blend.members[0].copies[0].embed(encoded)

    def conformal_bound(self, coverage: float) -> float:
        """The nonconformity that this share of new labels stays within, if they are like the held-out ones."""
        if not 0 < coverage < 1:
            raise MargatError(f"The coverage is {coverage!r}. Make it a share between 0 and 1, such as 0.9.")
        if self.nonconformity is None:
            raise MargatError("This run is of format 1, which kept no errors to set a coverage by. Train it again.")
        count = len(self.nonconformity)
        if (rank := math.ceil(round(coverage * (count + 1), 9))) > count:
            raise MargatError(
                f"{count} validation labels vouch for a coverage of {count / (count + 1):.3f} at most. Ask for less."
            )
        return float(self.nonconformity[rank - 1])

    def table(self, keys: pl.DataFrame, predictions: np.ndarray) -> pl.DataFrame:
        """What `margat predict` writes, for the rows with these `key_columns`."""
        task = self.task
        columns = {"prediction": task.text(task.decide(predictions)), **task.certainty(predictions)}
        return pl.DataFrame({**keys.to_dict(), **columns, **task.details(predictions)})

    def answers(
        self, source: Any, ids: Any = None, *, as_of: Any = None, all_labels: bool = False, work: Work | None = None
    ) -> Answers:
        """For these ids, or for all. Tables that exceed the memory are read a slice at a time.

        `work` gives something else in the place of the `outputs`.
        """
        ask, work = self.target.ask(as_of, ids), work or self.outputs
        dataset = self.dataset_of(source, ask)
        if ask and ids is None and (count := dataset.slices) > 1:
            return Answers(
                *by_slice(partial(self._of_slice, dataset, work), self.target.subject_table or "", ask, count),
                dataset.notes,
            )
        encoded = self.read(dataset, all_labels=all_labels, ask=ask).encoded
        rows = None if ids is None else find_nodes(encoded.database, ids)
        keys = key_columns(encoded.database)
        if rows is not None:
            keys = keys[rows]
        return Answers(keys, work(encoded, rows), encoded.database.notes)

    def _of_slice(self, dataset: Dataset, work: Work, ask: Ask) -> tuple[Database, np.ndarray]:
        encoded = self.read(dataset, ask=ask).encoded
        return encoded.database, work(encoded, None)

    def predicted_table(self, answers: Answers, coverage: float | None) -> pl.DataFrame:
        bound = None if coverage is None else self.conformal_bound(coverage)
        if bound is not None and self.schema is not None and self.schema.is_split_by_time:
            warn("The coverage holds only as far as later rows are like those that validated. `evaluate` measures it.")
        if bound is None and (reason := self.task.why_no_interval()):
            warn(reason)
        table = self.table(answers.keys, self.task.predictions(answers.outputs))
        return table if bound is None else table.with_columns(**self.task.covering(answers.outputs, bound))

    def fair(self, prepared: Prepared, outputs: np.ndarray) -> Scored:
        """Of all the rows, which must have been read for scoring."""
        encoded, examples = prepared
        places: np.ndarray | None = np.arange(len(examples))  # format 1 doesn't say which rows it learned
        if self.split is not None:
            places = self.split.places_in((encoded.given or encoded).database, examples)
        return self.validation.made_fair(examples, outputs, places)

    def scores(self, prepared: Prepared, outputs: np.ndarray) -> Metrics:
        """Of each split that has labels."""
        fair = self.fair(prepared, outputs)
        metrics = metrics_of(self.task, Scored(prepared.examples, outputs), fair)
        if self.settings.folds == 1 or self.validation.luck is None:
            return metrics
        folds, as_test = len(self.blend.members[0].copies), self.validation.stands_for_test
        return with_folds(metrics, self.task, self.settings.metric, fair, folds, as_test=as_test)

    def evaluate(self, prepared: Prepared, outputs: np.ndarray) -> Metrics:
        if not (metrics := self.scores(prepared, outputs)):
            raise MargatError(
                "No node in any split of this graph has a label, so there is nothing to score. Use predict."
            )
        if self.split is None and "test" not in metrics and prepared.examples.drawn:
            raise MargatError(
                "This run is of format 1, which doesn't record the nodes that it learned from, so any of these may "
                "be among them. Mark the new ones as test in a split column, or train again."
            )
        return metrics
