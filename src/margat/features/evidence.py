"""What the features and the topology say about a pair of nodes, as inputs to the attention's scorer."""

import torch
from torch import Tensor

from margat.features.encoded import EncodedGraph
from margat.graph import Adjacency
from margat.kernels.cpu.evidence import structure

EVIDENCE_WIDTH = 5  # cosine, shared neighbours, both degrees, and a flag for the self-loop


def edge_evidence(encoded: EncodedGraph, pairs: Adjacency, targets: Tensor) -> Tensor:
    """`[pairs, EVIDENCE_WIDTH]`. The sources of `pairs`, and `targets`, are the graph's node numbers."""
    mean, spread = encoded.scales.cosine
    columns = torch.empty(EVIDENCE_WIDTH, pairs.num_edges)
    cosine, counts, degrees, is_loop = columns[0], columns[1:4], columns[2:4], columns[4]
    torch.log1p(structure(encoded.graph.topology, pairs, targets), out=counts)
    degrees.sub_(1.5).mul_(0.5)  # to about the range of the rest
    is_loop.copy_(pairs.sources == targets[pairs.targets])
    # A signed logarithm: near-duplicates lie dozens of spreads above random pairs.
    standard = encoded.cosine(pairs, targets).sub_(mean).div_(spread)
    torch.mul(standard.abs().log1p_().copysign_(standard), 1 - is_loop, out=cosine)
    return columns.T.contiguous()
