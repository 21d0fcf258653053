"""What the predictors that read a list of inputs have in common."""

import numpy as np

from margat.features.encoded import EncodedDatabase
from margat.inputs import Input
from margat.inputs.rows import may_read


def typical_values(x: np.ndarray) -> np.ndarray:
    """Each column's median over at most 2,000 evenly spaced rows, or 0 where those are all empty."""
    sample = x[:: 1 + len(x) // 2000]
    medians = np.ma.median(np.ma.masked_invalid(sample), axis=0)
    return np.nan_to_num(medians.filled(0)).astype(np.float32)


def labels_read(inputs: list[Input], encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
    """Flags the others whose labels these inputs may read for the node."""
    for each in inputs:
        if each.reads_labels:
            example = encoded.examples(np.array([node]))
            return may_read(each.filter, encoded.database, encoded.known_labels, example, others)
    return np.zeros(len(others), bool)
