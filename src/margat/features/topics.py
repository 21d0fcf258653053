"""A graph's features in a few dense dimensions."""

import numpy as np

from margat._arrays import row_chunks
from margat.features.encoded import EncodedDatabase
from margat.features.scaling import sample_rows

_MOST_ROWS = 50_000  # on which the dimensions are found


def topics(encoded: EncodedDatabase, most: int) -> np.ndarray:
    """The scaled features, centred, along their `most` main directions."""
    x, scale = encoded.x, encoded.scales.nodes.apply
    if x.shape[1] <= most:
        basis = np.eye(x.shape[1], dtype=np.float32)
    else:
        from sklearn.utils.extmath import randomized_svd

        sample = sample_rows(x)
        sample = scale(sample[:: 1 + sample.shape[0] // _MOST_ROWS])
        basis = randomized_svd(sample, most, n_iter=2, random_state=0)[2].T
    result = np.empty((x.shape[0], basis.shape[1]), basis.dtype)
    for rows in row_chunks(x):
        result[rows] = scale(x[rows]) @ basis
    result -= result.mean(0)
    return result
