"""A question's two plain members: its rule, and a linear model on fading counts."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from margat._arrays import under
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.inputs import compute
from margat.inputs.input import as_json, from_json
from margat.models.input_lists import labels_read, typical_values
from margat.models.input_predictor import InputPredictor
from margat.models.linear import Linear, fit_linear, fit_rule, log_spread, main_output, rule_places
from margat.models.predictor import Blueprint, Driver, Predictor
from margat.tasks import Numbers, Task
from margat.training.job import Plan


@dataclass(frozen=True)
class _LinearMember(InputPredictor):
    linear: Linear
    base: np.ndarray  # [outputs], to which it adds

    @staticmethod
    @abstractmethod
    def _fit(task: Task, x: np.ndarray, train: Examples, rules: dict[str, int]) -> Linear: ...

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
        tables, task = database.database, plan.task
        offers = plan.target.offers(tables.links)
        inputs = offers.core()
        if not inputs or not plan.settings.has_trees:
            return []
        x = compute(inputs, tables, train)
        linear = cls._fit(task, x, train, rule_places(inputs, offers))
        member = cls(task, inputs, typical_values(x), linear, np.zeros(task.outputs))
        if task.kind == Numbers.kind:
            member.base[1] = log_spread(task, member.predict(database, val), val.labels)
        return [member]

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        x = compute(self.inputs, database.database, train)
        rules = rule_places(self.inputs, plan.target.offers(database.database.links))
        return replace(self, linear=self._fit(self.task, x, train, rules))

    def outputs(self, values: np.ndarray) -> np.ndarray:
        outputs = np.tile(self.base.astype(np.float32), (len(values), 1))
        outputs[:, main_output(self.task)] += self.linear.predict(values)
        return outputs

    @property
    def used(self) -> np.ndarray:
        return np.unique(self.linear.places)

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        return labels_read(self.inputs, encoded, node, others)

    def state(self) -> dict[str, Any]:
        arrays = {f"start.{name}": array for name, array in self.linear.arrays().items()}
        return arrays | {"inputs": as_json(self.inputs), "typical": self.typical, "base": self.base}

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, Any], device: str) -> Self:
        linear = Linear(**under("start.", state))
        return cls(blueprint.task, from_json(state["inputs"]), state["typical"], linear, state["base"])


class PlainRule(_LinearMember):
    kind = "rule"
    _fit = staticmethod(fit_rule)


class LinearModel(_LinearMember):
    kind = "linear"
    _fit = staticmethod(fit_linear)
