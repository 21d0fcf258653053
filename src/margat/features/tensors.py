"""The nodes' features as a network takes them."""

import numpy as np
import torch
from scipy import sparse

from margat._arrays import Matrix
from margat.features.encoded import EncodedDatabase
from margat.graph.adjacency import Adjacency, view
from margat.kernels.cpu.memory import empty
from margat.nn.linear import FeatureMatrix, SparseRows


def _as_tensor(x: Matrix) -> FeatureMatrix:
    if sparse.issparse(x):
        return SparseRows(Adjacency.from_arrays(x.indptr, x.indices, x.shape[1]), view(x.data, np.float32))
    return view(x, np.float32)


def own_features(encoded: EncodedDatabase, nodes: np.ndarray | slice) -> FeatureMatrix:
    """The scaled features of these nodes."""
    scaler = encoded.scales.nodes
    if isinstance(nodes, slice) or sparse.issparse(encoded.x) or scaler.unit_rows:
        return _as_tensor(scaler.apply(encoded.x[nodes]))
    # The same as `apply`, on all threads and in place: every sampled step comes through here.
    x = view(encoded.x, np.float32)
    rows = torch.index_select(x, 0, torch.from_numpy(nodes), out=empty(x, len(nodes), x.shape[1]))
    return rows.sub_(torch.from_numpy(scaler.shift)).mul_(torch.from_numpy(scaler.scale))


def features_and_labels(encoded: EncodedDatabase, nodes: np.ndarray | slice) -> FeatureMatrix:
    """The same, followed by the labels that are shown."""
    if not encoded.label_inputs:
        return own_features(encoded, nodes)
    numbers = np.arange(*nodes.indices(encoded.x.shape[0])) if isinstance(nodes, slice) else nodes
    return _as_tensor(encoded.known_labels.beside(encoded.scales.nodes.apply(encoded.x[nodes]), numbers))
