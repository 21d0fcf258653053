"""A predictor whose outputs are a function of a list of inputs."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.inputs import Input, mapped
from margat.models.predictor import Internals, Predictor
from margat.tasks import Task


@dataclass(frozen=True)
class InputPredictor(Predictor):
    task: Task
    inputs: list[Input]  # all that it was offered
    typical: np.ndarray  # each one's median in training

    @property
    def reads_inputs_alone(self) -> bool:  # type: ignore[override]
        return True

    @property
    @abstractmethod
    def used(self) -> np.ndarray:
        """The places of the inputs that its outputs depend on. No other needs to be worked out."""

    @abstractmethod
    def outputs(self, values: np.ndarray) -> np.ndarray:
        """From `[examples, inputs]`."""

    @cached_property
    def used_inputs(self) -> list[Input]:
        return [self.inputs[place] for place in self.used]

    def widened(self, inputs: list[Input], values: np.ndarray) -> np.ndarray:
        """As `outputs` takes them, from the values of any list that holds its `used_inputs`."""
        places, wide = {each: place for place, each in enumerate(inputs)}, np.tile(self.typical, (len(values), 1))
        wide[:, self.used] = values[:, [places[each] for each in self.used_inputs]]
        return wide

    def effects(self, inputs: list[Input], values: np.ndarray) -> dict[Input, np.ndarray]:
        """`[examples, outputs]` for each used input: what it adds by not being typical."""
        wide = self.widened(inputs, values)
        outputs, effects = self.outputs(wide), {}
        for place in self.used:
            without = wide.copy()
            without[:, place] = self.typical[place]
            effects[self.inputs[place]] = outputs - self.outputs(without)
        return effects

    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        used = self.used_inputs

        def outputs(values: np.ndarray) -> np.ndarray:
            return self.outputs(self.widened(used, values))

        return mapped(outputs, used, database.database, examples, database.known_labels)
