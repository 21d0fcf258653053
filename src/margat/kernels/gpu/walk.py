"""Gives each node to a program. Hubs get a second launch, whose programs are many times wider."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.gpu.tiles import Tile

_HUB_DEGREE = 256
FEW_EDGES = 8192  # among which no hub is worth the search


class Walk(NamedTuple):
    """An adjacency, as kernels take it."""

    pointer: Any
    others: Any  # each edge's other end
    order: Any  # each edge's row in the per-edge tensors, or None where that is its own place
    hubs: Any  # the nodes to visit, or None for all


_hubs: WeakKeyDictionary[Adjacency, Tensor] = WeakKeyDictionary()


def hubs_of(adjacency: Adjacency) -> Tensor | None:
    """Finding them waits for the device, once per adjacency."""
    if adjacency.num_edges <= FEW_EDGES:
        return None
    if (hubs := _hubs.get(adjacency)) is None:
        hubs = _hubs[adjacency] = (adjacency.pointer.diff() > _HUB_DEGREE).nonzero()
    return hubs if hubs.shape[0] else None


def visit(
    kernel: Any,
    adjacency: Adjacency,
    order: Tensor | None,
    sizes: tuple[Tile, Tile],
    *arguments: Any,
    programs: int | None = None,
) -> None:
    """Launch `kernel(walk, count, longest, *arguments, T)`, which must visit the walk's `count` nodes.

    There is a program per node, unless `programs` says otherwise. The first launch sees a hub as a
    node with no edges, so the second must overwrite its results, or add to them.
    """
    hubs, count, (tile, wide) = hubs_of(adjacency), adjacency.num_targets, sizes
    walk = Walk(adjacency.pointer, adjacency.sources, order, None)
    programs = count if programs is None else programs
    if not programs:
        return
    with torch.cuda.device_of(walk.pointer):
        longest = adjacency.num_edges if hubs is None else _HUB_DEGREE
        kernel[programs, tile.groups](walk, count, longest, *arguments, tile, num_warps=tile.warps)
        if hubs is not None:
            walk, count = walk._replace(hubs=hubs), hubs.shape[0]
            launch = kernel[min(programs, count), wide.groups]
            launch(walk, count, adjacency.num_edges, *arguments, wide, num_warps=wide.warps)


# For a kernel that `visit` launches. Triton would otherwise compile it again for some of these numbers.
visitor = triton.jit(do_not_specialize=["count", "longest", "seed"])


@triton.jit
def own_node(walk: Walk, place: tl.tensor, longest: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The walk's node at `place`, and where its edges start and stop."""
    node = place.to(tl.int64)
    if walk.hubs is not None:
        node = tl.load(walk.hubs + node)
    start, stop = tl.load(walk.pointer + node), tl.load(walk.pointer + node + 1)
    return node, start, tl.where(stop - start > longest, start, stop)


@triton.jit
def next_edges(walk: Walk, at: tl.tensor, stop: tl.tensor, B: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`B` edges: their rows in the per-edge tensors, their other ends, and which of them there are."""
    edges = at + tl.arange(0, B)
    there = edges < stop
    others = tl.load(walk.others + edges, mask=there, other=0)
    if walk.order is not None:
        edges = tl.load(walk.order + edges, mask=there, other=0).to(tl.int64)
    return edges, others, there
