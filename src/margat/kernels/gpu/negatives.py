"""Draws negatives on a GPU: a search in the running sum of importance, and rejection of neighbours."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.gpu.aggregation import aggregate
from margat.kernels.gpu.tiles import Pointer

_TRIES = tl.constexpr(32)
_SLOTS = 64  # per program


def column_sums(adjacency: Adjacency, weights: Tensor) -> Tensor:
    transposed = adjacency.transposed
    return aggregate(transposed, transposed.order, weights, None).sum((1, 2))


@triton.jit
def _first_above(ascending: Pointer, low: tl.tensor, high: tl.tensor, bar: tl.tensor) -> tl.tensor:
    """For each range, the first place whose value exceeds `bar`, or else `high`."""
    while tl.max(high - low, 0) > 0:
        middle, searching = (low + high) // 2, low < high
        above = tl.load(ascending + middle, mask=searching, other=0) > bar
        low, high = tl.where(searching & ~above, middle + 1, low), tl.where(searching & above, middle, high)
    return low


@triton.jit(do_not_specialize=["sources", "slots", "count", "seed"])
def _draw(
    running: Pointer,
    sources: tl.tensor,
    members: Pointer,
    sorted_groups: Pointer,
    groups: Pointer,
    ids: Pointer,
    pointer: Pointer,
    neighbours: Pointer,
    slots: tl.tensor,
    count: tl.tensor,
    seed: tl.tensor,
    drawn: Pointer,
    found: Pointer,
    B: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    target = tl.where(places < slots, places // count, 0)
    first, last = tl.zeros_like(target), tl.zeros_like(target) + sources
    if groups is not None:
        group = tl.load(groups + target)
        first, last = (
            _first_above(sorted_groups, first, last, group - 1),
            _first_above(sorted_groups, first, last, group),
        )
    before = tl.load(running + first - 1, mask=first > 0, other=0.0)
    mass = tl.load(running + last - 1) - before
    node = target if ids is None else tl.load(ids + target).to(tl.int64)
    start, stop = tl.load(pointer + node), tl.load(pointer + node + 1)

    chosen, wanting, tries = target, (places < slots) & (mass > 0), 0
    while (tl.max(wanting.to(tl.int32), 0) > 0) & (tries < _TRIES):
        coarse, fine, _, _ = tl.randint4x(seed + tries, places.to(tl.uint32))
        point = (coarse.to(tl.uint32).to(tl.float64) + fine.to(tl.uint32).to(tl.float64) / 2**32) / 2**32
        source = _first_above(running, first, last - 1, before + point * mass)
        if groups is not None:
            source = tl.load(members + source)
        candidate = source if ids is None else tl.load(ids + source).to(tl.int64)
        at = _first_above(neighbours, start, stop, candidate - 1)
        allowed = wanting & (candidate != node) & (tl.load(neighbours + at, mask=at < stop, other=-1) != candidate)
        chosen, wanting = tl.where(allowed, source, chosen), wanting & ~allowed
        tries += 1
    tl.store(drawn + places, chosen, mask=places < slots)
    tl.store(found + places, (chosen != target).to(tl.uint8), mask=places < slots)


def draw_negatives(
    importance: Tensor, targets: int, count: int, neighbours: Adjacency, ids: Tensor | None, groups: Tensor | None
) -> tuple[Tensor, Tensor]:
    sorted_groups, members = (None, None) if groups is None else groups.sort(stable=True)
    # A float32 running sum would lose the small weights of a large graph.
    running = (importance if members is None else importance[members]).cumsum(0, dtype=torch.float64)
    slots, seed = targets * count, int(torch.randint(2**30, (), device="cpu"))
    drawn, found = running.new_empty(slots, dtype=torch.int32), running.new_empty(slots, dtype=torch.uint8)
    with torch.cuda.device_of(running):
        _draw[(-(-slots // _SLOTS),)](
            *(running, running.shape[0], members, sorted_groups, groups, ids, neighbours.pointer, neighbours.sources),
            *(slots, count, seed, drawn, found, _SLOTS),
            num_warps=2,
        )
    return drawn, found
