"""How a program's tile of `[rows, heads, channels]` is chosen, addressed and launched."""

from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from margat.kernels.dropout import HASH_FINISH, HASH_ROUNDS, HASH_STEP, Dropout

_STEP, _FINISH = tl.constexpr(HASH_STEP), tl.constexpr(HASH_FINISH)
(_SHIFT_1, _FACTOR_1), (_SHIFT_2, _FACTOR_2) = (map(tl.constexpr, numbers) for numbers in HASH_ROUNDS)

Pointer: TypeAlias = tl.tensor  # or None, where an argument is optional


def tile(heads: int, channels: int, *, most_rows: int = 128) -> dict[str, int]:
    """The sizes `H` and `C`, and a tile of `BR` rows, `BH` heads and `BC` channels."""
    lanes = triton.next_power_of_2(channels)
    group = min(triton.next_power_of_2(heads), max(1, 128 // lanes))
    return {"H": heads, "C": channels, "BR": max(1, min(most_rows, 2048 // (group * lanes))), "BH": group, "BC": lanes}


def launch(kernel: Any, programs: int, sizes: dict[str, int], *arguments: Any, **options: Any) -> None:
    """Run `programs` for each group of heads, on the device of the first argument."""
    device = arguments[0].device
    if programs:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            kernel[programs, triton.cdiv(sizes["H"], sizes["BH"])](*arguments, **sizes, **options)


def blocks(rows: int, sizes: dict[str, int]) -> int:
    return triton.cdiv(rows, sizes["BR"])


def wide(x: Tensor) -> torch.dtype:
    """The type that sums are kept in."""
    return torch.promote_types(x.dtype, torch.float32)


def dropout_options(dropout: Dropout) -> dict[str, Any]:
    return dict(zip(("seed", "THRESHOLD", "SCALE"), dropout.words(), strict=True))


@triton.jit
def own_rows(BR: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * BR + tl.arange(0, BR)


@triton.jit
def own_heads(BH: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * BH + tl.arange(0, BH)


@triton.jit
def per_head(rows: tl.tensor, used: tl.tensor, H: tl.constexpr, BH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of these rows of a `[rows, heads]` tensor."""
    heads = own_heads(BH)
    return rows.to(tl.int64)[:, None] * H + heads[None, :], used[:, None] & (heads < H)[None, :]


@triton.jit
def per_lane(H: tl.constexpr, C: tl.constexpr, BH: tl.constexpr, BC: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of this program's part of one `[heads, channels]` row."""
    heads, channels = own_heads(BH), tl.arange(0, BC)
    return heads[:, None] * C + channels[None, :], (heads < H)[:, None] & (channels < C)[None, :]


@triton.jit
def gather(
    x: Pointer, stride: tl.tensor, rows: tl.tensor, used: tl.tensor, lanes: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """`[rows, heads, channels]`, in at least float32, with zeros where masked."""
    offsets = rows.to(tl.int64)[:, None, None] * stride + lanes[None, :, :]
    values = tl.load(x + offsets, mask=used[:, None, None] & live[None, :, :], other=0.0)
    if x.dtype.element_ty != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def leaky(x: tl.tensor, SLOPE: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, x, x * SLOPE)


@triton.jit
def drop(
    weights: tl.tensor, places: tl.tensor, seed: tl.tensor, THRESHOLD: tl.constexpr, SCALE: tl.constexpr
) -> tl.tensor:
    """The rule of `margat.kernels.dropout`."""
    if THRESHOLD > 0:
        bits = (places * _STEP + seed).to(tl.uint32)
        bits = ((bits ^ (bits >> _SHIFT_1)).to(tl.int64) * _FACTOR_1).to(tl.uint32)
        bits = ((bits ^ (bits >> _SHIFT_2)).to(tl.int64) * _FACTOR_2).to(tl.uint32)
        weights = tl.where((bits >> _FINISH) >= THRESHOLD, weights * SCALE, 0.0)
    return weights
