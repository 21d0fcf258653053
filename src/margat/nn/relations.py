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


def _alike(labels: Tensor, sources: Tensor, targets: Tensor, overlap: float) -> Tensor:
    if labels.dim() == 1:
        return labels[sources] == labels[targets]
    flags = labels > 0
    sizes, step = flags.sum(1), max(1, (1 << 24) // labels.shape[1])
    pairs = zip(sources.split(step), targets.split(step), strict=True)
    both = torch.cat([(flags[some] & flags[others]).sum(1) for some, others in pairs])
    return both >= overlap * (sizes[sources] + sizes[targets] - both)


def relate(adjacency: Adjacency, labels: Tensor, overlap: float, false: Tensor | None = None) -> Relations:
    """Sort the edges by their ends' `labels`, where -1 is unknown. The targets are the first sources.

    With many labels per node, two nodes are alike if their Jaccard index reaches `overlap`. Edges
    flagged `false` are known to be so, and count as different.
    """
    sources, targets = adjacency.sources.long(), adjacency.targets
    known = (labels if labels.dim() == 1 else labels[:, 0]) >= 0
    judged, alike = known[sources] & known[targets], _alike(labels, sources, targets, overlap)
    same, different = (judged & alike) | (sources == targets), judged & ~alike
    if false is not None:
        same, different = same & ~false, different | false
    sets = [Members.where(adjacency, chosen) for chosen in (same, different, ~different)]
    sizes = [members.pointer.diff() for members in sets]
    return Relations(sets[0], sets[1], sets[2], sizes[2], (sizes[0] * sizes[1]).sum())
