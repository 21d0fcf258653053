"""A caller's edge list, with the self-loops that PyTorch Geometric would give it."""

import torch
from torch import Tensor

from margat.errors import MargatError, choices

_REDUCTIONS = {"mean": "mean", "add": "sum", "sum": "sum", "min": "amin", "max": "amax", "mul": "prod"}

FillValue = float | Tensor | str | None


def edges_of(matrix: Tensor) -> Tensor:
    """The edge list of a sparse `[targets, sources]` matrix."""
    return matrix.to_sparse_coo().coalesce().indices().flip(0)


def with_loops(edges: Tensor, nodes: int) -> Tensor:
    """The list without its loops, followed by one loop per node."""
    loops = torch.arange(nodes, device=edges.device, dtype=edges.dtype).expand(2, nodes)
    return torch.cat([edges[:, edges[0] != edges[1]], loops], 1)


def attr_with_loops(edges: Tensor, attr: Tensor, nodes: int, targets: int, fill: FillValue) -> Tensor:
    """The features of `with_loops(edges, nodes)`."""
    proper = edges[0] != edges[1]
    attr = attr[proper]
    if not isinstance(fill, str):
        value = torch.as_tensor(1.0 if fill is None else fill, dtype=attr.dtype, device=attr.device)
        return torch.cat([attr, value.expand(nodes, attr.shape[1])])
    if fill not in _REDUCTIONS:
        raise MargatError(f"fill_value is {fill!r}. {choices(fill, _REDUCTIONS)}")
    index = edges[1, proper].long()[:, None].expand_as(attr)
    start = attr.new_full((targets, attr.shape[1]), float(fill == "mul"))
    return torch.cat([attr, start.scatter_reduce(0, index, attr, _REDUCTIONS[fill], include_self=False)[:nodes]])
