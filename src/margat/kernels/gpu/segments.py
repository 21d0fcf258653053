"""Cuts each target's edges into segments of bounded length, and adds up the segments' sums."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.graph import Adjacency
from margat.kernels.gpu.tiles import Pointer, gather, launch, per_lane, tile

LENGTH = 256


class Segments(NamedTuple):
    """Segment `i` starts target `i`. A hub's further segments follow all those, as "extras".

    There is room for the most extras that the edges could need, so that no count is read back from
    the device. Unused ones are empty.
    """

    rows: Tensor
    starts: Tensor
    stops: Tensor
    extras: Tensor  # [targets + 1]: target i has the extras from extras[i] to extras[i + 1]


_known: WeakKeyDictionary[Adjacency, Segments] = WeakKeyDictionary()


def segments_of(adjacency: Adjacency) -> Segments:
    if adjacency not in _known:
        pointer, targets = adjacency.pointer, adjacency.num_targets
        counts = (pointer.diff() - 1).clamp(min=0) // LENGTH
        extras = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        numbers = torch.arange(adjacency.num_edges // LENGTH, device=pointer.device)
        owners = (torch.searchsorted(extras, numbers, right=True) - 1).clamp(max=max(0, targets - 1))
        rows = torch.cat([torch.arange(targets, device=pointer.device), owners])
        starts = torch.cat([pointer[:-1], pointer[owners] + (numbers - extras[owners] + 1) * LENGTH])
        _known[adjacency] = Segments(rows, starts, torch.minimum(starts + LENGTH, pointer[rows + 1]), extras)
    return _known[adjacency]


@triton.jit
def _merge(
    sums: Pointer,
    rows: Pointer,
    extras: Pointer,
    targets: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    BR: tl.constexpr,
    BH: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """The program of a hub's first extra adds all its extras to its row."""
    extra = tl.program_id(0).to(tl.int64)
    row = tl.load(rows + targets + extra)
    last = tl.load(extras + row + 1)
    if (extra == tl.load(extras + row)) & (extra < last):
        lanes, live = per_lane(H, C, BH, BC)
        total = tl.load(sums + row * (H * C) + lanes, mask=live, other=0.0)
        while extra < last:
            some = extra + tl.arange(0, BR)
            total += tl.sum(gather(sums, H * C, targets + some, some < last, lanes, live), 0)
            extra += BR
        tl.store(sums + row * (H * C) + lanes, total, mask=live)


def merged(sums: Tensor, segments: Segments) -> Tensor:
    """From `[segments, heads, channels]` to `[targets, heads, channels]`, in the same memory."""
    targets = len(segments.extras) - 1
    launch(_merge, len(sums) - targets, tile(*sums.shape[1:]), sums, segments.rows, segments.extras, targets)
    # Not a view, which autograd would protect from in-place changes by the caller.
    return sums.resize_(targets, *sums.shape[1:])
