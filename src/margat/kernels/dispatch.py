"""The operations that layers call. Each runs on the backend that suits its input."""

from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional

from margat.graph import Adjacency
from margat.graph.cache import cached_adjacency
from margat.kernels import compiled, cpu, fused, reference
from margat.kernels.backends import MAX_WIDTH, backend_name, fused_backend
from margat.kernels.cpu import activation, negatives, product
from margat.kernels.cpu.hinge import hinge as cpu_hinge
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.pairs import Members
from margat.kernels.scorer import Scorer


def adjacency_of(edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> Adjacency:
    if torch.compiler.is_compiling():
        return compiled.adjacency(edges, num_sources, num_targets, loops)
    return cached_adjacency(edges, num_sources, num_targets, loops=loops)


def attention(
    adjacency: Adjacency,
    scorer: Scorer,
    values: Tensor,  # [sources, heads, channels]
    bias: Tensor | None = None,  # [1, heads, channels]
    *,
    top_k: int = 0,
    dropout: Dropout = NO_DROPOUT,
) -> tuple[Tensor, Tensor, Tensor]:
    """Score, select, normalise and aggregate.

    Returns the output, the scores, and the weights before dropout, which carry no gradient. All are
    float32, or float64 if the inputs are.
    """
    result = _fused(adjacency, scorer, values, bias, top_k, dropout)
    return result or reference.attention(adjacency, scorer, values, bias, top_k, dropout)  # type: ignore[return-value]


def score(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    """The `[edges, heads]` scores alone."""
    result = _fused(adjacency, scorer, None, None, 0, NO_DROPOUT)
    return reference.score(adjacency, scorer) if result is None else result[1]


def _fused(
    adjacency: Adjacency, scorer: Scorer, values: Tensor | None, bias: Tensor | None, top_k: int, dropout: Dropout
) -> tuple[Tensor | None, Tensor, Tensor | None] | None:
    """The fused kernels' result, or None where the reference must serve."""
    width = max(x.shape[1] * x.shape[2] for x in (scorer.source, values) if x is not None)
    # The backward passes read the sign of a score's input from the score, which a negative slope flips.
    if scorer.slope < 0 or width > MAX_WIDTH:
        return None
    backend = fused_backend(scorer.source)
    if backend is None:
        return None
    dtype = torch.float64 if scorer.source.dtype == torch.float64 else torch.float32
    nodes = (
        values,
        None if scorer.source is values else scorer.source,
        None if scorer.target is values else scorer.target,
    )
    first, source, target = (None if x is None else _rows(x, backend) for x in nodes)
    rest = [None if x is None else _dense(x, dtype) for x in (bias, *scorer[2:7])]
    tensors = (first, rest[0], source, target, *rest[1:])
    call = fused.AttentionCall(backend, adjacency, float(scorer.slope), int(top_k), dropout)
    if torch.compiler.is_compiling():
        return compiled.attention(call, tensors)
    return fused.Attention.apply(call, *tensors)


def _dense(x: Tensor, dtype: torch.dtype) -> Tensor:
    return (x if x.dtype == dtype else x.to(dtype)).contiguous()


def _rows(x: Tensor, backend: ModuleType) -> Tensor:
    """`x` with contiguous rows, of a type that the backend reads. Rows may lie apart."""
    if backend is cpu and x.dtype != torch.float64:
        x = x.float()
    return x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous()


def aggregate(adjacency: Adjacency, weights: Tensor, values: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
    """Sum `[sources, channels]` values with constant `[edges]` weights."""
    if values.shape[1] > MAX_WIDTH:
        return torch.cat([aggregate(adjacency, weights, part, dropout) for part in values.split(MAX_WIDTH, 1)], 1)
    backend = fused_backend(values)
    weights = _dense(weights, torch.promote_types(values.dtype, torch.float32)).view(-1, 1)
    if backend is None:
        return reference.aggregate(adjacency, weights, values.unsqueeze(1), dropout).squeeze(1)
    rows = _rows(values.contiguous().unsqueeze(1), backend)
    return fused.Aggregate.apply(backend, adjacency, weights, rows, dropout).squeeze(1)


def hinge(
    high: Tensor, highs: Members, low: Tensor, lows: Members, margin: float, counted: Tensor | None = None
) -> Tensor:
    """See `reference.hinge`."""
    run = cpu_hinge if backend_name(high) == "numba" else reference.hinge
    return run(high, highs, low, lows, counted, margin)


def activate(x: Tensor, function: str | None, rate: float) -> Tensor:
    """Dropout at `rate`, after "elu" or "relu" if asked."""
    if function is None and rate == 0:
        return x
    if x.dtype in (torch.float32, torch.float64) and backend_name(x) == "numba":
        return activation.Activate.apply(x, activation.KINDS.index(function), Dropout.draw(rate))
    x = x if function is None else getattr(functional, function)(x)
    return Dropout.draw(rate).apply(x) if x.is_cpu else functional.dropout(x, rate)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.shape[0] * max(weight.shape) >= (1 << 17 if product.prefers_onednn() else 1 << 20)
        and x.dtype == weight.dtype == torch.float32
        and backend_name(x) == "numba"
        and not torch.is_autocast_enabled("cpu")
    ):
        return product.Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def sampler(x: Tensor) -> ModuleType:
    """The module whose `column_sums` and `draw_negatives` suit `x`'s device."""
    return negatives if backend_name(x) == "numba" else reference
