"""A linear map that keeps sparse inputs sparse."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from margat import kernels
from margat.errors import MargatError
from margat.graph.adjacency import Adjacency
from margat.kernels.dropout import NO_DROPOUT, Dropout


class SparseRows(NamedTuple):
    """A CSR matrix. Its product with a dense one is an aggregation, which applies dropout on the way."""

    layout: Adjacency
    values: Tensor
    dropout: Dropout = NO_DROPOUT

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.num_targets, self.layout.num_sources

    def to(self, device: torch.device) -> "SparseRows":
        return SparseRows(self.layout.to(device), self.values.to(device), self.dropout)


class Products(NamedTuple):
    """Stands in for sparse rows whose products with several matrices were taken in one pass."""

    shape: tuple[int, int]
    results: dict[Tensor, Tensor]  # by weight


FeatureMatrix = Tensor | SparseRows
Features = FeatureMatrix | Products


def in_one_pass(x: Features, weights: list[Tensor]) -> Features:
    """Walking sparse rows costs more than the arithmetic, so all their readers should share one walk."""
    if not isinstance(x, SparseRows) or len(weights) == 1:
        return x
    results = kernels.aggregate(x.layout, x.values, kernels.side_by_side(weights), x.dropout)
    return Products(x.shape, dict(zip(weights, results.split([len(weight) for weight in weights], 1), strict=True)))


def first_rows(x: Features, count: int) -> Features:
    if count == x.shape[0]:
        return x
    if isinstance(x, Tensor):
        return x[:count]
    if isinstance(x, Products):
        return Products((count, x.shape[1]), {weight: result[:count] for weight, result in x.results.items()})
    layout = x.layout.rows(0, count)
    return SparseRows(layout, x.values[: layout.num_edges], x.dropout)


def drop(x: FeatureMatrix, rate: float) -> FeatureMatrix:
    if isinstance(x, Tensor):
        return kernels.activate(x, None, rate)
    return x._replace(dropout=Dropout.draw(rate))


def product(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if not torch.jit.is_tracing() and x.shape[-1] != weight.shape[1]:
        raise MargatError(f"Expected features of shape [rows, {weight.shape[1]}], but got {list(x.shape)}.")
    if isinstance(x, Products):
        out = x.results[weight]
    elif isinstance(x, SparseRows):
        out = kernels.aggregate(x.layout, x.values, weight.T, x.dropout)
    elif x.layout == torch.strided:
        return kernels.linear(x, weight, bias)
    else:
        out = torch.sparse.mm(x, weight.T)
    return out if bias is None else out + bias


def glorot(parameter: Tensor) -> None:
    bound = math.sqrt(6 / (parameter.shape[-2] + parameter.shape[-1]))
    nn.init.uniform_(parameter, -bound, bound)


class Linear(nn.Module):
    random_bias = False  # uniform within 1 / sqrt(inputs), or else zero

    def __init__(self, inputs: int, outputs: int, *, bias: bool = False) -> None:
        super().__init__()
        self.weight: Tensor = nn.Parameter(torch.empty(outputs, inputs)) if inputs >= 0 else nn.UninitializedParameter()
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.in_channels, self.out_channels = inputs, outputs
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if nn.parameter.is_lazy(self.weight):
            return
        glorot(self.weight)
        if self.bias is not None and self.random_bias:
            bound = 1 / math.sqrt(self.weight.shape[1])
            nn.init.uniform_(self.bias, -bound, bound)
        elif self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Features) -> Tensor:
        return product(x, self.weight, self.bias)


class _LazyLinear(LazyModuleMixin, Linear):
    cls_to_become = Linear

    def initialize_parameters(self, x: Features) -> None:
        if self.has_uninitialized_params():  # type: ignore[misc]
            self.weight.materialize((self.out_channels, x.shape[-1]))  # type: ignore[attr-defined]
            self.reset_parameters()
        self.in_channels = self.weight.shape[1]


def is_unaltered(module: nn.Module) -> bool:
    """Whether calling `module` would only multiply by its weight: no hook, pruning or subclass has a say."""
    hooks = module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
    return type(module) is Linear and not hooks and "forward" not in module.__dict__


def split_heads(x: Tensor, heads: int) -> Tensor:
    rows, width = x.shape
    return x.view(rows, heads, width // heads)


def by_head(x: Features, layers: list[Linear], heads: int) -> Sequence[Tensor]:
    """Each layer's output, as `[rows, heads, channels]`."""
    if isinstance(x, Tensor) and not torch.compiler.is_compiling() and all(map(is_unaltered, layers)):
        parameters = [each for layer in layers for each in (layer.weight, layer.bias)]
        if kernels.can_project(x, parameters, heads):
            return kernels.project(x, parameters, heads)
    return [split_heads(layer(x), heads) for layer in layers]


def linear(inputs: int, outputs: int, *, bias: bool = False) -> Linear:
    """With `inputs` of -1, the size is taken from the first input, as in PyTorch Geometric."""
    return Linear(inputs, outputs, bias=bias) if inputs > 0 else _LazyLinear(-1, outputs, bias=bias)
