"""A caller's edges, with the self-loops that PyTorch Geometric would give them."""

from typing import NamedTuple

import torch
from torch import Tensor

from margat.errors import MargatError, choices
from margat.graph.adjacency import Adjacency, append_loops

_REDUCTIONS = {"min": "amin", "max": "amax", "mul": "prod"}
_FILLS = ("mean", "add", "sum", *_REDUCTIONS)

FillValue = float | Tensor | str | None


def entries_of(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The edge list and the values of a sparse `[targets, sources]` matrix, in its own order."""
    if matrix.layout == torch.sparse_csr:
        targets = torch.repeat_interleave(matrix.crow_indices().diff())
        return torch.stack([matrix.col_indices(), targets]), matrix.values()
    if matrix.layout == torch.sparse_csc:
        sources = torch.repeat_interleave(matrix.ccol_indices().diff())
        return torch.stack([sources, matrix.row_indices()]), matrix.values()
    entries = matrix.to_sparse_coo().coalesce()
    return entries.indices().flip(0), entries.values()


def as_matrix(adjacency: Adjacency, values: Tensor, layout: torch.layout) -> Tensor:
    """`[edges, heads]` values as a sparse `[targets, sources, heads]` tensor: CSR if asked, and else COO."""
    shape, sources = (adjacency.num_targets, adjacency.num_sources, values.shape[1]), adjacency.sources.long()
    if layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(adjacency.pointer.clone(), sources, values, shape, check_invariants=False)
    return torch.sparse_coo_tensor(
        torch.stack([adjacency.targets, sources]), values, shape, check_invariants=False
    ).coalesce()


class EdgeList(NamedTuple):
    """Moves per-edge rows between three orders.

    - Given: the caller's.
    - Listed: PyTorch Geometric's. With `loops`, that is the given edges less their loops, then a loop per node.
    - Sorted: the adjacency's.
    """

    given: Tensor  # [2, edges]
    adjacency: Adjacency
    loops: bool

    def _appended(self) -> Tensor:
        """The list that `adjacency.order` refers to."""
        return append_loops(self.given, self.adjacency.num_sources, self.adjacency.num_targets)

    def _is_listed(self) -> Tensor:
        appended = self._appended()
        is_added = torch.arange(appended.shape[1], device=appended.device) >= self.given.shape[1]
        return is_added | (appended[0] != appended[1])

    def _order(self) -> Tensor:
        assert self.adjacency.order is not None
        return self.adjacency.order

    def listed(self) -> Tensor:
        """The `[2, edges]` list itself."""
        return self._appended()[:, self._is_listed()] if self.loops else self.given

    def sorted_to_listed(self, rows: Tensor) -> Tensor:
        places = self._order().long().unsqueeze(1).expand_as(rows)
        if not self.loops:
            return torch.zeros_like(rows).scatter(0, places, rows)
        is_listed = self._is_listed()
        return rows.new_zeros(is_listed.shape[0], rows.shape[1]).scatter(0, places, rows)[is_listed]

    def listed_to_sorted(self, rows: Tensor) -> Tensor:
        if not self.loops:
            return rows.index_select(0, self._order())
        places = (self._is_listed().cumsum(0) - 1).clamp(min=0)
        return rows.index_select(0, places.index_select(0, self._order()))

    def given_to_listed(self, rows: Tensor, fill: FillValue) -> Tensor:
        return self._with_loop_rows(rows, fill)[self._is_listed()] if self.loops else rows

    def given_to_sorted(self, rows: Tensor, fill: FillValue) -> Tensor:
        return (self._with_loop_rows(rows, fill) if self.loops else rows).index_select(0, self._order())

    def _with_loop_rows(self, rows: Tensor, fill: FillValue) -> Tensor:
        """`[edges, features]` rows, followed by a row for each added loop."""
        nodes = self._appended().shape[1] - self.given.shape[1]
        if not isinstance(fill, str):
            value = fill if isinstance(fill, Tensor) else rows.new_full((1,), 1.0 if fill is None else fill)
            return torch.cat([rows, value.to(rows).expand(nodes, rows.shape[1])])
        if fill not in _FILLS:
            raise MargatError(f"fill_value is {fill!r}. {choices(fill, _FILLS)}")
        # Given loops, and edges into a node that gets no loop, go to a spare last row.
        first, second = self.given[0].long(), self.given[1].long()
        index = torch.where((first == second) | (second >= nodes), nodes, second).unsqueeze(1)
        start = rows.new_full((nodes + 1, rows.shape[1]), float(fill == "mul"))
        if fill in _REDUCTIONS:
            filled = start.scatter_reduce(0, index.expand_as(rows), rows, _REDUCTIONS[fill], include_self=False)
        else:
            filled = start.scatter_add(0, index.expand_as(rows), rows)
        if fill == "mean":
            counts = index.new_zeros(nodes + 1, 1).scatter_add(0, index, torch.ones_like(index))
            filled = filled / counts.clamp(min=1)
        return torch.cat([rows, filled[:-1]])
