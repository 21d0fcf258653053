"""What the graph and the features say about pairs of nodes, with no learning."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from margat._arrays import Matrix, row_chunks
from margat.graph.adjacency import Adjacency, view
from margat.graph.topology import Topology
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.search import common, contains
from margat.kernels.cpu.vector import full, prefetch, total

# Of two longer neighbour lists, this many evenly spaced neighbours are checked, and the count scaled up.
MOST_CHECKED = 32
_LANES = 8


@Kernel
def _structure(
    chunk: int,
    start: int,
    stop: int,
    pair_pointer: Any,
    sources: Any,
    targets: Any,
    pointer: Any,
    neighbours: Any,
    out_degree: Any,
    shared: Any,
    target_degree: Any,
    source_degree: Any,
) -> None:
    scratch = np.empty((2, MOST_CHECKED), np.int64)
    for row in range(start, stop):
        i = np.int64(targets[row])
        for e in range(pair_pointer[row], pair_pointer[row + 1]):
            j = np.int64(sources[e])
            linked = i != j and contains(neighbours, pointer[i], pointer[i + 1], j)
            target_degree[e] = pointer[i + 1] - pointer[i] - 1 - linked
            source_degree[e] = max(0, out_degree[j] - linked)  # under time, a source's degree is of its own past
            short, long = min(i, j), max(i, j)
            if pointer[short + 1] - pointer[short] > pointer[long + 1] - pointer[long]:
                short, long = long, short
            size = pointer[short + 1] - pointer[short] if i != j else 0
            step = max(1, (size + MOST_CHECKED - 1) // MOST_CHECKED)
            hits = 0
            first = pointer[short]
            for node in common(neighbours, first, first + size, step, pointer[long], pointer[long + 1], scratch):
                hits += (node != i) & (node != j)
            shared[e] = hits * step


def structure(topology: Topology, pairs: Adjacency, targets: Tensor) -> Tensor:
    """`[3, pairs]`: shared neighbours, and the target's and source's degrees without the pair itself.

    Row `r` of `pairs` belongs to node `targets[r]`.
    """
    out = torch.empty(3, pairs.num_edges, dtype=torch.float32)
    _structure(
        Work(pairs.num_targets, 256, pairs.pointer, pairs.num_edges),
        pairs.pointer,
        pairs.sources,
        targets,
        topology.adjacency.pointer,
        topology.adjacency.sources,
        view(topology.out_degree, np.int32),
        *out,
    )
    return out


@Kernel
def _sparse_cosine(
    chunk: int,
    start: int,
    stop: int,
    pair_pointer: Any,
    sources: Any,
    targets: Any,
    pointer: Any,
    columns: Any,
    data: Any,
    weights: Any,
    inverse_norms: Any,
    scratch: Any,
    width: int,
    out: Any,
) -> None:
    base = chunk * width
    for row in range(start, stop):
        i = targets[row]
        for place in range(pointer[i], pointer[i + 1]):
            scratch[base + columns[place]] = data[place] * weights[columns[place]]
        for e in range(pair_pointer[row], pair_pointer[row + 1]):
            j = sources[e]
            product = np.float32(0)
            for place in range(pointer[j], pointer[j + 1]):
                product += data[place] * scratch[base + columns[place]]
            out[e] = product * inverse_norms[i] * inverse_norms[j]
        for place in range(pointer[i], pointer[i + 1]):
            scratch[base + columns[place]] = 0


@Kernel
def _dense_cosine(
    chunk: int,
    start: int,
    stop: int,
    pair_pointer: Any,
    sources: Any,
    targets: Any,
    x: Any,
    shift: Any,
    weights: Any,
    x_blocks: Any,
    shift_blocks: Any,
    weight_blocks: Any,
    inverse_norms: Any,
    width: int,
    out: Any,
) -> None:
    final, whole = pair_pointer[stop] - 1, width - width % _LANES
    for row in range(start, stop):
        i = np.int64(targets[row])
        for e in range(pair_pointer[row], pair_pointer[row + 1]):
            j = np.int64(sources[e])
            lanes = full(x_blocks, 0.0)
            for c in range(0, whole, _LANES):
                prefetch(x_blocks, sources[min(e + 4, final)] * width + c)
                own = (x_blocks[i * width + c] - shift_blocks[c]) * weight_blocks[c]
                lanes += own * (x_blocks[j * width + c] - shift_blocks[c])
            product = total(lanes)
            for c in range(whole, width):
                product += (x[i * width + c] - shift[c]) * weights[c] * (x[j * width + c] - shift[c])
            out[e] = product * inverse_norms[i] * inverse_norms[j]


class Cosine:
    """The cosine of two rows of `(x - shift) * scale`, without a scaled copy of `x`."""

    def __init__(self, x: Matrix, shift: np.ndarray, scale: np.ndarray) -> None:
        self.width, self.sparse = x.shape[1], sparse.issparse(x)
        weights = np.square(scale, dtype=np.float32)
        if self.sparse:
            squares = [x[rows].power(2) @ weights for rows in row_chunks(x)]
            arrays = [view(x.indptr, np.int64), view(x.indices, np.int32), view(x.data, np.float32)]
            self.arrays = [*arrays, view(weights, np.float32)]
        else:
            squares = [np.einsum("rc,c->r", np.square(x[rows] - shift), weights) for rows in row_chunks(x)]
            flat = [view(array, np.float32).view(-1) for array in (x, shift, weights)]
            # Overlapping rows, so that a block can start at any element. Narrow inputs use none.
            narrow = torch.zeros(_LANES, dtype=torch.float32)
            self.arrays = flat + [(narrow if self.width < _LANES else a).unfold(0, _LANES, 1) for a in flat]
        self.inverse_norms = view(1 / np.sqrt(np.maximum(np.concatenate(squares), 1e-20)), np.float32)

    def __call__(self, pairs: Adjacency, targets: Tensor) -> Tensor:
        out = torch.empty(pairs.num_edges, dtype=torch.float32)
        work = Work(pairs.num_targets, 128, pairs.pointer, pairs.num_edges)
        arguments = (pairs.pointer, pairs.sources, targets, *self.arrays, self.inverse_norms)
        if self.sparse:
            work.chunks = min(work.chunks, 2 * torch.get_num_threads())  # each needs a dense row
            _sparse_cosine(work, *arguments, out.new_zeros(work.chunks * self.width), self.width, out)
        else:
            _dense_cosine(work, *arguments, self.width, out)
        return out
