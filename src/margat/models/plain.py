"""A question's two plain members: its rule, and a linear model on fading counts. Each is a start with no trees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.models.forest import Forest
from margat.models.linear import Linear, fit_linear, fit_rule
from margat.models.predictor import Driver, Predictor
from margat.models.trees import BoostedTrees, TreeInputs, typical_values
from margat.tasks import Numbers, Task
from margat.training.job import Plan


class PlainRule(BoostedTrees):
    kind = "rule"

    @staticmethod
    def _fit(task: Task, x: np.ndarray, train: Examples) -> Linear:
        return fit_rule(task, x, train, 0)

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
        if database.database.question is None or not plan.settings.has_trees:
            return []
        inputs = TreeInputs(
            [np.empty(0, np.int64)],
            reads_labels=False,
            in_order=False,
            plain=False,
            directed=True,
            paths=[],
            core_only=True,
        )
        x = inputs.summaries(database, plan.task).of(train).values
        member = cls(
            plan.task,
            inputs,
            typical_values(x),
            Forest.blank(0, np.zeros(plan.task.outputs)),
            cls._fit(plan.task, x, train),
        )
        if plan.task.kind == Numbers.kind:
            member.set_spread(member.summaries(database).of(val).values, val.labels)
        return [member]

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        x = self.summaries(database).of(train).values
        return replace(self, start=self._fit(self.task, x, train))


class LinearModel(PlainRule):
    kind = "linear"

    @staticmethod
    def _fit(task: Task, x: np.ndarray, train: Examples) -> Linear:
        return fit_linear(task, x, train, 0)
