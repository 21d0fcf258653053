"""The fused kernels as custom operators, so that `torch.compile` traces through a layer.

Eager code doesn't call these: an operator's first call imports the compiler, which takes seconds.
"""

from typing import Any

import torch
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.graph.cache import cached_adjacency
from margat.kernels.backends import backend_name, load_backend
from margat.kernels.call import AttentionCall, Inputs, Upstream
from margat.kernels.dropout import Dropout

_GRAPH_TENSORS = 7
_WAITS = (torch.Tag.cudagraph_unsafe,)  # they read the edges on the host, which a replayed CUDA graph would skip


def _flatten(adjacency: Adjacency) -> list[Any]:
    transposed = adjacency.transposed
    by_target = [adjacency.pointer, adjacency.sources, adjacency.order, adjacency.targets]
    return [*by_target, transposed.pointer, transposed.sources, transposed.order]


def _unflatten(graph: list[Tensor]) -> Adjacency:
    pointer, sources, order, targets, source_pointer, source_targets, source_order = graph
    transposed = Adjacency(source_pointer, source_targets, pointer.shape[0] - 1, source_order)
    adjacency = Adjacency(pointer, sources, transposed.num_targets, order, transposed)
    adjacency._targets = targets
    return adjacency


@torch.library.custom_op("margat::adjacency", mutates_args=(), tags=_WAITS)
def _adjacency(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> list[Tensor]:
    built = cached_adjacency(edges, num_sources, num_targets, loops=loops, keep_given_loops=True)
    # Copies, because the compiler may reuse an operator's results as scratch space.
    return [x.clone() for x in _flatten(built)]


@_adjacency.register_fake
def _(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> list[Tensor]:
    count = edges.shape[1] + (torch.sym_min(num_sources, num_targets) if loops else 0)

    def rows(nodes: int) -> list[Tensor]:
        columns, order = (edges.new_empty(count, dtype=torch.int32) for _ in range(2))
        return [edges.new_empty(nodes + 1, dtype=torch.int64), columns, order]

    return [*rows(num_targets), edges.new_empty(count, dtype=torch.int64), *rows(num_sources)]


def adjacency(edges: Tensor, num_sources: int, num_targets: int, loops: bool) -> Adjacency:
    built = _unflatten(_adjacency(edges, num_sources, num_targets, loops))
    if loops:
        built.ignore_given_loops(edges.shape[1])
    return built


def _inputs(given: list[Tensor], present: list[bool]) -> Inputs:
    tensors = iter(given)
    return Inputs(*(next(tensors).contiguous() if there else None for there in present))


@torch.library.custom_op("margat::attention", mutates_args=(), tags=_WAITS)
def _attention(
    graph: list[Tensor],
    given: list[Tensor],
    ignored: Tensor | None,
    seed: Tensor | None,
    present: list[bool],
    slope: float,
    top_k: int,
    rate: float,
) -> tuple[Tensor, Tensor, Tensor]:
    call = AttentionCall(_unflatten(graph), slope, top_k, Dropout(rate, seed))
    call.adjacency.ignored = ignored
    return tuple(load_backend(backend_name(given[0])).forward(call, _inputs(given, present)))


@_attention.register_fake
def _(graph: list[Tensor], given: list[Tensor], *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    values, dtype = given[0], torch.promote_types(given[0].dtype, torch.float32)
    scores = values.new_empty(graph[1].shape[0], values.shape[1], dtype=dtype)
    return scores.new_empty(graph[0].shape[0] - 1, *values.shape[1:]), scores, torch.empty_like(scores)


@torch.library.custom_op("margat::attention_backward", mutates_args=(), tags=_WAITS)
def _attention_backward(
    graph: list[Tensor],
    given: list[Tensor],
    seed: Tensor | None,
    present: list[bool],
    slope: float,
    top_k: int,
    rate: float,
    scores: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    grad_scores: Tensor,
) -> list[Tensor]:
    call, inputs = AttentionCall(_unflatten(graph), slope, top_k, Dropout(rate, seed)), _inputs(given, present)
    backend, upstream = load_backend(backend_name(given[0])), Upstream(grad_out.contiguous(), grad_scores.contiguous())
    grads = backend.backward(call, inputs, scores, weights, upstream, inputs.edge is not None)
    wanted = [(x, grad) for x, grad in zip(inputs, grads, strict=True) if x is not None]
    # An operator's results may not share memory.
    return [grad.to(x.dtype, copy=grad._base is not None).contiguous() for x, grad in wanted]


@_attention_backward.register_fake
def _(graph: list[Tensor], given: list[Tensor], *rest: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in given]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    graph, given, _, seed, *ctx.options = inputs
    ctx.save_for_backward(seed, *output[1:], *graph, *given)


def _backward(ctx: Any, grad_out: Tensor, grad_scores: Tensor, _: Tensor) -> tuple[Any, ...]:
    seed, scores, weights, *tensors = ctx.saved_tensors
    graph, given = tensors[:_GRAPH_TENSORS], tensors[_GRAPH_TENSORS:]
    grads = _attention_backward(graph, given, seed, *ctx.options, scores, weights, grad_out, grad_scores)
    return [None] * _GRAPH_TENSORS, grads, None, None, None, None, None, None


_attention.register_autograd(_backward, setup_context=_remember)


def attention(call: AttentionCall, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    graph, dropout = _flatten(call.adjacency), call.dropout
    given, present = [x for x in inputs if x is not None], [x is not None for x in inputs]
    out, scores, weights = _attention(
        graph, given, call.adjacency.ignored, dropout.seed, present, call.slope, call.top_k, dropout.rate
    )
    return out, scores, weights.detach()
