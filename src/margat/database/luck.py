"""What a validation row's own label did for its outputs, by helping to choose the round, the epoch and the blend.

On labels of pure noise, the best of many rounds scores well above chance. So the validation rows are halved, and each
half is scored by the model that the other half would have chosen. The difference from the model that is kept is luck.
"""

from typing import NamedTuple

import numpy as np


class Luck(NamedTuple):
    rows: np.ndarray  # in ascending order
    outputs: np.ndarray  # for each of them: the kept model's outputs, less those of the other half's choice

    def taken_from(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`outputs` are those of `rows`. A row that chose nothing has no luck."""
        fair, chose = outputs.copy(), np.isin(rows, self.rows)
        fair[chose] -= self.outputs[np.searchsorted(self.rows, rows[chose])]
        return fair

    @classmethod
    def joined(cls, parts: list["Luck"]) -> "Luck":
        """Of parts that share no row."""
        rows, outputs = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        order = np.argsort(rows)
        return cls(rows[order], outputs[order])
