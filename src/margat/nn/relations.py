"""What the training labels say about each edge."""

import torch
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels import Relations, sort_edges

__all__ = ["Relations", "labels_alike", "relate", "sort_edges"]


def labels_alike(labels: Tensor, sources: Tensor, targets: Tensor, overlap: float) -> Tensor:
    """Of one class or, with many labels per node, with a Jaccard index that reaches `overlap`."""
    if labels.dim() == 1:
        return labels.index_select(0, sources) == labels.index_select(0, targets)
    flags = labels > 0
    sizes, step = flags.sum(1), max(1, (1 << 24) // labels.shape[1])
    pairs = zip(sources.split(step), targets.split(step), strict=True)
    both = torch.cat([(flags[some] & flags[others]).sum(1) for some, others in pairs])
    return both >= overlap * (sizes[sources] + sizes[targets] - both)


def relate(adjacency: Adjacency, labels: Tensor, overlap: float) -> Relations:
    """Sort the edges by their ends' `labels`, where -1 is unknown. The targets are the first sources."""
    known = (labels if labels.dim() == 1 else labels[:, 0]) >= 0
    return sort_edges(adjacency, known, labels_alike(labels, adjacency.sources, adjacency.targets, overlap))
