"""A graph's features in a few dense dimensions."""

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, row_chunks
from margat.features.encoded import EncodedDatabase
from margat.features.scaling import sample_rows

_MOST_ROWS = 50_000  # on which the dimensions are found


def _singular_vectors(x: Matrix, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(x, count, n_iter=2, random_state=0)[2].T


def main_directions(x: Matrix, most: int) -> np.ndarray:
    """`[features, directions]`: the features that are not all 0, or `most` directions if there are more of those."""
    used = np.unique(x.nonzero()[1])
    if len(used) > most:
        return _singular_vectors(x, most)
    return sparse.eye_array(x.shape[1], dtype=np.float32, format="csc")[:, used].toarray()


def topics(encoded: EncodedDatabase, most: int) -> np.ndarray:
    """The scaled features, centred, along their `most` main directions."""
    x, scale = encoded.x, encoded.scales.nodes.apply
    if x.shape[1] <= most:
        basis = np.eye(x.shape[1], dtype=np.float32)
    else:
        sample = sample_rows(x)
        sample = scale(sample[:: 1 + sample.shape[0] // _MOST_ROWS])
        basis = _singular_vectors(sample, most)
    result = np.empty((x.shape[0], basis.shape[1]), basis.dtype)
    for rows in row_chunks(x):
        result[rows] = scale(x[rows]) @ basis
    result -= result.mean(0)
    return result
