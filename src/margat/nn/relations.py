"""What the training labels say about each edge."""

from typing import NamedTuple

import torch
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels import Members


class Relations(NamedTuple):
    same: Members  # N⁺: both ends known and alike, and the self-loop
    different: Members  # N⁻: both ends known and unlike
    trusted: Members  # N \ N⁻
    trusted_counts: Tensor  # per target
    boundary_pairs: Tensor  # the sum of |N⁺| |N⁻| over the targets


def labels_alike(labels: Tensor, sources: Tensor, targets: Tensor, overlap: float) -> Tensor:
    """Of one class or, with many labels per node, with a Jaccard index that reaches `overlap`."""
    if labels.dim() == 1:
        return labels[sources] == labels[targets]
    flags = labels > 0
    sizes, step = flags.sum(1), max(1, (1 << 24) // labels.shape[1])
    pairs = zip(sources.split(step), targets.split(step), strict=True)
    both = torch.cat([(flags[some] & flags[others]).sum(1) for some, others in pairs])
    return both >= overlap * (sizes[sources] + sizes[targets] - both)


def relate(adjacency: Adjacency, labels: Tensor, overlap: float) -> Relations:
    """Sort the edges by their ends' `labels`, where -1 is unknown. The targets are the first sources."""
    known = (labels if labels.dim() == 1 else labels[:, 0]) >= 0
    return sort_edges(adjacency, known, labels_alike(labels, adjacency.sources.long(), adjacency.targets, overlap))


def sort_edges(adjacency: Adjacency, known: Tensor, alike: Tensor, false: Tensor | None = None) -> Relations:
    """`known` flags the labelled nodes, and `alike` the edges whose ends' labels agree.

    Edges flagged `false` are known to be so, and count as different.
    """
    sources, targets = adjacency.sources.long(), adjacency.targets
    judged = known[sources] & known[targets]
    same, different = (judged & alike) | (sources == targets), judged & ~alike
    if false is not None:
        same, different = same & ~false, different | false
    sets = [Members.where(adjacency, chosen) for chosen in (same, different, ~different)]
    sizes = [members.pointer.diff() for members in sets]
    return Relations(sets[0], sets[1], sets[2], sizes[2], (sizes[0] * sizes[1]).sum())
