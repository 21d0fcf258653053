"""What the features and the topology say about a pair of nodes, as inputs to the attention's scorer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from margat.features.encoded import EncodedDatabase
from margat.graph.adjacency import Adjacency, view
from margat.kernels.cpu.evidence import structure
from margat.kernels.cpu.paths import three_step_paths

EVIDENCE_WIDTH = 5  # cosine, shared neighbours, both degrees, and a flag for the self-loop
_LARGE = 2_000_000  # edges, beyond which paths are sampled more thinly


def edge_evidence(encoded: EncodedDatabase, pairs: Adjacency, targets: Tensor) -> Tensor:
    """`[pairs, EVIDENCE_WIDTH]`. The sources of `pairs`, and `targets`, are the graph's node numbers."""
    mean, spread = encoded.scales.cosine
    columns = torch.empty(EVIDENCE_WIDTH, pairs.num_edges)
    cosine, counts, degrees, is_loop = columns[0], columns[1:4], columns[2:4], columns[4]
    torch.log1p(structure(encoded.topology, pairs, targets), out=counts)
    degrees.sub_(1.5).mul_(0.5)  # to about the range of the rest
    is_loop.copy_(pairs.sources == targets[pairs.targets])
    # A signed logarithm: near-duplicates lie dozens of spreads above random pairs.
    standard = encoded.cosine(pairs, targets).sub_(mean).div_(spread)
    torch.mul(standard.abs().log1p_().copysign_(standard), 1 - is_loop, out=cosine)
    return columns.T.contiguous()


class PairClues(NamedTuple):
    """An entry per pair. None counts the edge between the two, so that edges and other pairs are measured alike."""

    cosine: np.ndarray
    shared: np.ndarray  # neighbours
    paths: np.ndarray  # of three edges
    degrees: np.ndarray  # [2, pairs]: the smaller, then the larger

    @classmethod
    def of(cls, encoded: EncodedDatabase, ends: np.ndarray) -> "PairClues":
        """`ends` is `[2, pairs]`."""
        topology, (first, second) = encoded.topology, np.ascontiguousarray(ends)
        pairs = Adjacency.from_arrays(np.arange(len(first) + 1), first, topology.num_nodes)
        targets = view(second, np.int64)
        shared, *degrees = structure(topology, pairs, targets).numpy()
        most = 8 if topology.num_edges > _LARGE else 32
        paths = three_step_paths(topology.adjacency, pairs.sources, torch.tensor(second), most).numpy()
        return cls(encoded.cosine(pairs, targets).numpy(), shared, paths, np.sort(degrees, 0))

    def of_structure(self) -> list[np.ndarray]:
        """As inputs of a linear model."""
        near = [np.log1p(self.shared), self.shared > 0, np.log(self.paths + 0.01) / 3, self.paths > 0]
        return [*near, *np.log1p(self.degrees), self.degrees[0] == 0]
