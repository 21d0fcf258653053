"""The operations that layers call. Each runs on the backend that suits its input."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from margat.graph.adjacency import Adjacency
from margat.graph.cache import cached_adjacency
from margat.graph.tracing import needs_plain_operations
from margat.kernels import compiled, fused, reference
from margat.kernels.backends import MAX_WIDTH, backend_name, load_backend, numba_serves
from margat.kernels.call import AttentionCall, Inputs
from margat.kernels.cpu import activation, product, projection, relations, transposition
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.fused import LossSlot
from margat.kernels.pairs import Margins, Relations
from margat.kernels.scorer import AnyScorer, Scorer

_FEW_ROWS = 128  # below which PyTorch's own product starts and ends sooner, on one matrix of 64 × 64
_PLAIN = (Tensor, nn.Parameter)  # a subclass may keep its numbers elsewhere


class Attended(NamedTuple):
    """The tensors are float32, or float64 if the inputs are."""

    out: Tensor
    scores: Tensor
    weights: Tensor  # before dropout and the mask; they carry no gradient
    loss_slot: LossSlot | None = None


def adjacency_of(edges: Tensor, num_sources: int, num_targets: int, *, loops: bool) -> Adjacency:
    if needs_plain_operations() or edges.is_meta:
        return Adjacency.traced(edges, num_sources, num_targets, loops=loops)
    if torch.compiler.is_compiling():
        return compiled.adjacency(edges, num_sources, num_targets, loops)
    return cached_adjacency(edges, num_sources, num_targets, loops=loops)


def attention(
    adjacency: Adjacency,
    scorer: AnyScorer,
    values: Tensor,  # [sources, heads, channels]
    bias: Tensor | None = None,  # [1, heads, channels]
    *,
    top_k: int = 0,
    dropout: Dropout = NO_DROPOUT,
    mask: Tensor | None = None,  # [edges], which scales each message
    flat: bool = False,
) -> Attended:
    """Score, select, normalise and aggregate.

    With `flat`, the bias is `[heads × channels]` and the output `[targets, heads × channels]`.
    """
    name = backend_name(values)
    if name != "reference" and _too_wide(values):
        name = "reference"
    compiling = torch.compiler.is_compiling()
    # Views and their gradients count on a small graph, so the fused kernels do without them.
    if flat and (name == "reference" or compiling):
        bias = None if bias is None else bias.view(1, values.shape[1], -1)
        out, scores, weights, _ = attention(adjacency, scorer, values, bias, top_k=top_k, dropout=dropout, mask=mask)
        return Attended(out.flatten(1), scores, weights)
    if name == "reference":
        return Attended(*reference.attention(adjacency, scorer, values, bias, top_k, dropout, mask))
    dtype = torch.float64 if values.dtype == torch.float64 else torch.float32
    shared = _rows(values, name), _dense(bias, dtype), _dense(mask, dtype)
    if isinstance(scorer, Scorer) and _has_kernel(scorer):
        source = None if scorer.source is values else _rows(scorer.source, name)
        one_set_of_nodes = source is None and scorer.target is values and adjacency.num_targets == values.shape[0]
        target = None if one_set_of_nodes else _rows(scorer.target, name)
        inputs, slope = Inputs(*shared, None, source, target, *_parameters(scorer, dtype)), float(scorer.slope)
    else:
        inputs, slope = Inputs(*shared, _dense(reference.score(adjacency, scorer), dtype)), 0.0
    call = AttentionCall(adjacency, slope, int(top_k), dropout, flat, name == "numba" and inputs.scores is None)
    if compiling:
        return Attended(*compiled.attention(call, inputs))
    out, scores, weights, zero = fused.apply_attention(load_backend(name), call, *inputs)
    return Attended(out, scores, weights, None if zero is None else LossSlot(zero, scores, call, inputs))


def score(adjacency: Adjacency, scorer: AnyScorer) -> Tensor:
    """The `[edges, heads]` scores alone."""
    if not isinstance(scorer, Scorer) or torch.compiler.is_compiling():
        return reference.score(adjacency, scorer)
    name = backend_name(scorer.source)
    if name == "reference" or not _has_kernel(scorer):
        return reference.score(adjacency, scorer)
    dtype = torch.float64 if scorer.source.dtype == torch.float64 else torch.float32
    ends = _rows(scorer.source, name), _rows(scorer.target, name)
    inputs = Inputs(None, None, None, None, *ends, *_parameters(scorer, dtype))
    call = AttentionCall(adjacency, float(scorer.slope), 0, NO_DROPOUT)
    return fused.apply_attention(load_backend(name), call, *inputs)[1]


def _too_wide(rows: Tensor) -> bool:
    _, heads, channels = rows.shape
    return heads * channels > MAX_WIDTH


def _has_kernel(scorer: Scorer) -> bool:
    if scorer.edge is not None and scorer.edge.dim() == 3:
        return False
    # The backward passes read the sign of a score's input from the score, which a negative slope flips.
    return scorer.slope >= 0 and not _too_wide(scorer.source)


def _parameters(scorer: Scorer, dtype: torch.dtype) -> list[Tensor | None]:
    return [_dense(x, dtype) for x in (scorer.att, scorer.att_target, scorer.edge, scorer.edge_weight, scorer.offset)]


def _dense(x: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if x is None:
        return None
    return (x if x.dtype == dtype else x.to(dtype)).contiguous()


def _rows(x: Tensor, backend: str) -> Tensor:
    """`x` with contiguous rows, of a type that the backend reads. Rows may lie apart."""
    if backend == "numba" and x.dtype not in (torch.float32, torch.float64, torch.bfloat16):
        x = x.float()
    return x if x.is_contiguous() or x.stride()[1:] == (x.shape[2], 1) else x.contiguous()


def aggregate(adjacency: Adjacency, weights: Tensor, values: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
    """Sum `[sources, channels]` values with constant `[edges]` weights."""
    if values.shape[1] > MAX_WIDTH:
        return torch.cat([aggregate(adjacency, weights, part, dropout) for part in values.split(MAX_WIDTH, 1)], 1)
    name = backend_name(values)
    weights = weights.to(torch.promote_types(values.dtype, torch.float32)).contiguous().view(-1, 1)
    if name == "reference":
        return reference.aggregate(adjacency, weights, values.unsqueeze(1), dropout).squeeze(1)
    rows = _rows(values.contiguous().unsqueeze(1), name)
    return fused.Aggregate.apply(load_backend(name), adjacency, weights, rows, dropout).squeeze(1)


def margin_loss(scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, settings: Margins) -> Tensor:
    """See `reference.margin_loss`."""
    return _module(scores, "margins").margin_loss(scores, negative_scores, found, settings)


def sort_edges(adjacency: Adjacency, known: Tensor, alike: Tensor, false: Tensor | None = None) -> Relations:
    """See `reference.sort_edges`."""
    module = relations if numba_serves(alike) else reference
    return module.sort_edges(adjacency, known, alike, false)


def activate(x: Tensor, function: str | None, rate: float) -> Tensor:
    """Dropout at `rate`, after "elu" or "relu" if asked."""
    if function is None and rate == 0:
        return x
    if x.dtype in (torch.float32, torch.float64) and backend_name(x) == "numba":
        return activation.Activate.apply(x, activation.KINDS.index(function), Dropout.draw(rate))
    x = x if function is None else getattr(functional, function)(x)
    return Dropout.draw(rate).apply(x) if x.is_cpu else functional.dropout(x, rate)


def _has_own_products(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and backend_name(x) == "numba"
        and type(x) in _PLAIN
        and x.layout == torch.strided
        and x.dtype == torch.float32
        and x.dim() == 2
        and not torch.is_autocast_enabled("cpu")
    )


def can_project(x: Tensor, parameters: list[Any], heads: int = 1) -> bool:
    """Whether `project` suits these, which are a weight and a bias in turn."""
    if not projection.SUITS_CPU or not _has_own_products(x):
        return False
    rows, inputs = x.shape
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        outputs = weight.shape[0]
        if not _is_plain(weight, outputs, inputs) or not (bias is None or _is_plain(bias, outputs)):
            return False
        if not 0 < outputs * inputs <= projection.MOST_WEIGHTS or outputs % heads:
            return False
    # BLAS rounds a few rows otherwise than many, and a prediction must not depend on the rows that come with it.
    return rows >= (_FEW_ROWS if len(parameters) == 2 and torch.is_grad_enabled() else 1)


def _is_plain(x: Tensor, *shape: int) -> bool:
    return (
        type(x) in _PLAIN and x.shape == shape and x.dtype == torch.float32 and x.is_cpu and x.layout == torch.strided
    )


def project(x: Tensor, parameters: list[Any], heads: int) -> tuple[Tensor, ...]:
    """`x @ weight.T + bias` for each weight and bias, as `[rows, heads, channels]`. Ask `can_project` first."""
    return projection.project(heads, x, *parameters)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if can_project(x, [weight, bias]):
        return projection.project(None, x, weight, bias)[0]
    if (
        _has_own_products(x)
        and x.shape[0] * max(weight.shape) >= (1 << 17 if product.prefers_onednn() else 1 << 20)
        and weight.dtype == torch.float32
    ):
        return product.Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def side_by_side(weights: list[Tensor]) -> Tensor:
    """The weights' transposes as one matrix, which `aggregate` reads a row at a time."""
    if all(_has_own_products(weight) and weight.shape[1] == weights[0].shape[1] for weight in weights):
        return transposition.SideBySide.apply(*weights)
    return torch.cat(weights).T


def sampler(x: Tensor) -> ModuleType:
    """The module whose `column_sums` and `draw_negatives` suit `x`'s device."""
    return _module(x, "negatives")


def _module(x: Tensor, name: str) -> ModuleType:
    """A backend's module of this name. The reference has the functions of them all."""
    backend = "numba" if numba_serves(x) else backend_name(x)
    return reference if backend == "reference" else getattr(load_backend(backend), name)
