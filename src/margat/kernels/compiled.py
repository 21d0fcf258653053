"""The fused kernels as custom operators, so that `torch.compile` traces through a layer.

Eager code doesn't call these: an operator's first call imports the compiler, which takes seconds.
"""

from typing import Any

import torch
from torch import Tensor

from margat.graph import Adjacency
from margat.graph.cache import cached_adjacency
from margat.kernels import fused
from margat.kernels.backends import fused_backend
from margat.kernels.dropout import Dropout


@torch.library.custom_op("margat::adjacency", mutates_args=())
def _adjacency(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> list[Tensor]:
    built = cached_adjacency(edges, num_sources, num_targets, loops=loops)
    # Copies, because the compiler may reuse an operator's results as scratch space.
    return [x.clone() for x in _tensors(built)]


@_adjacency.register_fake
def _(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> list[Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return [
        edges.new_empty(size, dtype=dtype)
        for rows in (num_targets, num_sources)
        for size, dtype in ((rows + 1, torch.int64), (count, torch.int32), (count, torch.int32))
    ]


def _tensors(adjacency: Adjacency) -> list[Any]:
    return [x for part in (adjacency, adjacency.transposed) for x in (part.pointer, part.sources, part.order)]


def _rebuild(tensors: list[Tensor]) -> Adjacency:
    transposed = Adjacency(tensors[3], tensors[4], tensors[0].shape[0] - 1, tensors[5])
    return Adjacency(tensors[0], tensors[1], transposed.num_targets, tensors[2], transposed)


def adjacency(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> Adjacency:
    return _rebuild(_adjacency(edges, num_sources, num_targets, loops))


def _unpack(
    graph: list[Tensor],
    given: list[Tensor],
    present: list[bool],
    seed: Tensor | None,
    slope: float,
    top_k: int,
    rate: float,
) -> tuple[fused.AttentionCall, fused.Inputs]:
    backend = fused_backend(given[0])
    assert backend is not None
    tensors = iter(given)
    inputs: list[Any] = [next(tensors).contiguous() if there else None for there in present]
    return fused.AttentionCall(backend, _rebuild(graph), slope, top_k, Dropout(rate, seed)), fused.Inputs(*inputs)


@torch.library.custom_op("margat::attention", mutates_args=())
def _attention(
    graph: list[Tensor],
    given: list[Tensor],
    present: list[bool],
    seed: Tensor | None,
    slope: float,
    top_k: int,
    rate: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return fused.forward(*_unpack(graph, given, present, seed, slope, top_k, rate))  # type: ignore[return-value]


@_attention.register_fake
def _(graph: list[Tensor], given: list[Tensor], *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    values, dtype = given[0], torch.promote_types(given[0].dtype, torch.float32)
    scores = values.new_empty(graph[1].shape[0], values.shape[1], dtype=dtype)
    return scores.new_empty(graph[0].shape[0] - 1, *values.shape[1:]), scores, torch.empty_like(scores)


@torch.library.custom_op("margat::attention_backward", mutates_args=())
def _attention_backward(
    graph: list[Tensor],
    given: list[Tensor],
    present: list[bool],
    seed: Tensor | None,
    slope: float,
    top_k: int,
    rate: float,
    scores: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    outer: Tensor,
) -> list[Tensor]:
    call, inputs = _unpack(graph, given, present, seed, slope, top_k, rate)
    grads = fused.backward(call, inputs, scores, weights, grad_out, outer, for_edge=True)
    return [grad.to(x.dtype) for x, grad in zip(inputs, grads, strict=True) if x is not None and grad is not None]


@_attention_backward.register_fake
def _(graph: list[Tensor], given: list[Tensor], *rest: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in given]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    graph, given, ctx.present, seed, *ctx.options = inputs
    ctx.save_for_backward(seed, *output[1:], *graph, *given)


def _backward(ctx: Any, grad_out: Tensor, outer: Tensor, _: Tensor) -> tuple[Any, ...]:
    seed, scores, weights, *tensors = ctx.saved_tensors
    grads = _attention_backward(
        tensors[:6], tensors[6:], ctx.present, seed, *ctx.options, scores, weights, grad_out, outer
    )
    return [None] * 6, grads, None, None, None, None, None


_attention.register_autograd(_backward, setup_context=_remember)


def attention(call: fused.AttentionCall, tensors: tuple[Tensor | None, ...]) -> tuple[Tensor, Tensor, Tensor]:
    out, scores, weights = _attention(
        _tensors(call.adjacency),
        [x for x in tensors if x is not None],
        [x is not None for x in tensors],
        call.dropout.seed,
        call.slope,
        call.top_k,
        call.dropout.rate,
    )
    return out, scores, weights.detach()
