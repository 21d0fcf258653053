"""Explains a predictor that reads a list of inputs. An input that is left out takes its typical value."""

from collections.abc import Callable

import numpy as np

from margat.features.cells import feature_of
from margat.features.encoded import EncodedDatabase
from margat.inputs import Input, compute
from margat.inputs.rows import may_read
from margat.models.predictor import LocalView
from margat.models.readings import Reading, readings_of


def typical_values(x: np.ndarray) -> np.ndarray:
    """Each column's median over at most 2,000 evenly spaced rows, or 0 where those are all empty."""
    sample = x[:: 1 + len(x) // 2000]
    medians = np.ma.median(np.ma.masked_invalid(sample), axis=0)
    return np.nan_to_num(medians.filled(0)).astype(np.float32)


class InputView(LocalView):
    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        inputs: list[Input],
        typical: np.ndarray,
        used: np.ndarray,
        encoded: EncodedDatabase,
        node: int,
    ) -> None:
        """`function` gives the outputs for rows of values. It reads only the inputs at the `used` places."""
        self.function, self.inputs, self.typical, self.used = function, inputs, typical, used
        self.encoded, self.example = encoded, encoded.examples(np.array([node]))
        self.values = compute(inputs, encoded.database, self.example, encoded.known_labels)
        self.is_own = np.array([not each.way for each in inputs], bool)

    def reads_labels_of(self, others: np.ndarray) -> np.ndarray:
        for each in self.inputs:
            if each.reads_labels:
                return may_read(each.filter, self.encoded.database, self.encoded.known_labels, self.example, others)
        return super().reads_labels_of(others)

    def values_with(self, *, own: bool, others: bool) -> np.ndarray:
        return np.where(np.where(self.is_own, own, others), self.values, self.typical)

    def outputs(self, own: bool = True, others: bool = True) -> np.ndarray:
        return self.function(self.values_with(own=own, others=others))[0]

    def _effects(self, sets: list[np.ndarray], direction: np.ndarray) -> np.ndarray:
        """What each set of inputs adds by not being typical."""
        rows = np.repeat(self.values, 1 + len(sets), 0)
        for row, places in zip(rows[1:], sets, strict=True):
            row[places] = self.typical[places]
        outputs = self.function(rows)
        return (outputs[0] - outputs[1:]) @ direction

    def feature_effects(self, direction: np.ndarray) -> np.ndarray:
        unusual = np.flatnonzero(self.is_own & (self.values[0] != self.typical))
        cells = (self.inputs[place].column for place in unusual)
        places = [feature_of(self.encoded.database, cell).place for cell in cells if cell is not None]
        effects = np.zeros(self.encoded.x.shape[1], np.float32)
        effects[places] = self._effects(list(unusual[:, None]), direction)
        return effects

    def readings(self, direction: np.ndarray) -> list[Reading]:
        every = [
            Reading(each, each.topic, value, usual, 0.0)
            for each, value, usual in zip(self.inputs, self.values[0].tolist(), self.typical.tolist(), strict=True)
        ]
        used = self.used[self.values[0, self.used] != self.typical[self.used]]
        return readings_of(every, used, lambda sets: self._effects(sets, direction))
