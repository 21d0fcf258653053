"""What a kernel is compiled for, and how it addresses its tile of `[edges, heads, channels]`."""

from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import triton
import triton.language as tl

from margat.kernels.dropout import HASH_FINISH, HASH_ROUNDS, HASH_STEP

_STEP, _FINISH = tl.constexpr(HASH_STEP), tl.constexpr(HASH_FINISH)
(_SHIFT_1, _FACTOR_1), (_SHIFT_2, _FACTOR_2) = (map(tl.constexpr, numbers) for numbers in HASH_ROUNDS)

_LANES = 128  # heads × channels in a tile, unless one head is wider
_WARP_FLOATS = 1024
_WARP_EDGES = 16
_HUB_WARPS = 16

Pointer: TypeAlias = tl.tensor  # or None, where an argument is optional


@dataclass(frozen=True, eq=False)  # hashed by identity, which every launch does
class Tile:
    """`B` before a size is the power of two that a program takes at once."""

    H: int  # heads
    C: int  # channels of the values
    S: int  # channels of the scorer
    D: int  # edge features
    BH: int
    BC: int
    BS: int
    BE: int  # edges, in a loop that reads their channels
    BK: int  # edges, in a loop that reads a number per head
    slope: float
    top_k: int
    threshold: int  # of dropout
    scale: float
    groups: int  # of `BH` heads, each with programs of its own
    warps: int


@cache
def tiles(
    heads: int,
    channels: int = 1,
    scorer_channels: int = 1,
    features: int = 0,
    slope: float = 0.0,
    top_k: int = 0,
    threshold: int = 0,
    scale: float = 1.0,
) -> tuple[Tile, Tile]:
    """The tile of an ordinary node, and that of a hub."""
    lanes, scorer_lanes = triton.next_power_of_2(channels), triton.next_power_of_2(scorer_channels)
    widest = max(lanes, scorer_lanes)
    group = min(triton.next_power_of_2(heads), max(1, _LANES // widest), 8)
    edges = max(1, min(_WARP_EDGES, _WARP_FLOATS // (group * widest)))
    sizes = heads, channels, scorer_channels, features, group, lanes, scorer_lanes
    rest = slope, top_k, threshold, scale, triton.cdiv(heads, group)
    warps = max(1, widest // _WARP_FLOATS)
    more = _HUB_WARPS // warps
    return Tile(*sizes, edges, 32, *rest, warps), Tile(*sizes, edges * more, 64 * more, *rest, _HUB_WARPS)


@triton.jit
def own_heads(T: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * T.BH + tl.arange(0, T.BH)


@triton.jit
def per_head(rows: tl.tensor, there: tl.tensor, T: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of these rows of a `[rows, heads]` tensor."""
    heads = own_heads(T)
    return rows.to(tl.int64)[:, None] * T.H + heads[None, :], there[:, None] & (heads < T.H)[None, :]


@triton.jit
def per_lane(C: tl.constexpr, BC: tl.constexpr, T: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of this program's part of one `[heads, C]` row."""
    heads, channels = own_heads(T), tl.arange(0, BC)
    return heads[:, None] * C + channels[None, :], (heads < T.H)[:, None] & (channels < C)[None, :]


@triton.jit
def read(addresses: Pointer, mask: tl.tensor) -> tl.tensor:
    """In at least float32, with zeros where masked."""
    values = tl.load(addresses, mask=mask, other=0.0)
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def gather(
    x: Pointer, stride: tl.tensor, rows: tl.tensor, there: tl.tensor, lanes: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """`[rows, heads, channels]`."""
    offsets = rows.to(tl.int64)[:, None, None] * stride + lanes[None, :, :]
    return read(x + offsets, there[:, None, None] & live[None, :, :])


@triton.jit
def drop(weights: tl.tensor, places: tl.tensor, seed: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """The rule of `margat.kernels.dropout`."""
    if T.threshold > 0:
        bits = (places * _STEP + seed).to(tl.uint32)
        bits = ((bits ^ (bits >> _SHIFT_1)).to(tl.int64) * _FACTOR_1).to(tl.uint32)
        bits = ((bits ^ (bits >> _SHIFT_2)).to(tl.int64) * _FACTOR_2).to(tl.uint32)
        weights = tl.where((bits >> _FINISH) >= T.threshold, weights * T.scale, 0.0)
    return weights


@triton.jit
def masked(weights: tl.tensor, mask: Pointer, edges: tl.tensor, there: tl.tensor) -> tl.tensor:
    if mask is not None:
        weights *= read(mask + edges, there)[:, None]
    return weights
