"""One network for every model: only the way that a layer reads its neighbours differs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from margat import kernels
from margat.config import Settings
from margat.graph import Adjacency
from margat.nn.attention import Projected, Trace
from margat.nn.convolutions import build_conv
from margat.nn.linear import FeatureMatrix, Features, Linear, drop, first_rows, in_one_pass


class Block(NamedTuple):
    """The edges that one layer reads. Its targets are the first of its sources."""

    adjacency: Adjacency
    edge: Tensor | None  # the scorer's edge features, or the fixed weights of GCN and GraphSAGE

    def to(self, device: torch.device) -> "Block":
        return Block(self.adjacency.to(device), None if self.edge is None else self.edge.to(device))


class Layer(nn.Module):
    def __init__(
        self, settings: Settings, inputs: int, outputs: int, edge_dim: int, *, first: bool, final: bool
    ) -> None:
        super().__init__()
        self.conv = build_conv(settings, inputs, outputs, edge_dim, final=final)
        own = settings.residual or settings.model in ("sage", "mlp")
        self.skip = Linear(inputs, outputs, bias=self.conv is None) if own else None
        self.final, self.activation, self.rate = final, settings.activation, settings.dropout
        # A deep network starts out as a shallow one, if each layer adds only its share.
        self.step = 1 / max(1, settings.layers - 2) if settings.shortcuts and not first and not final else 0

    def forward(self, x: Features, block: Block, projected: Projected | None = None) -> tuple[Tensor, Trace | None]:
        """With the sources already `projected`, `x` needs only the targets' rows."""
        own = first_rows(x, block.adjacency.num_targets)
        out, trace = None, None
        if self.conv is not None:
            out, trace = self.conv._propagate(projected or self.conv._project(x, own), *block)
        if self.skip is not None:
            out = self.skip(own) if out is None else out + self.skip(own)
        assert out is not None
        if self.final:
            return out, trace
        out = kernels.activate(out, self.activation, self.rate * self.training)
        return torch.add(own, out, alpha=self.step) if self.step and isinstance(own, Tensor) else out, trace


class OwnPath(nn.Module):
    """A second opinion from the node's own features, which no edge can spoil."""

    def __init__(self, settings: Settings, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = Linear(inputs, width, bias=True), Linear(width, classes, bias=True)
        self.activation, self.rate = settings.activation, settings.dropout

    def forward(self, x: Features) -> Tensor:
        return self.second(kernels.activate(self.first(x), self.activation, self.rate * self.training))


class Output(NamedTuple):
    logits: Tensor
    own: Tensor | None  # the own path's logits
    traces: list[Trace]


class Network(nn.Module):
    def __init__(self, settings: Settings, features: int, classes: int, edge_dim: int) -> None:
        super().__init__()
        width, linear = settings.hidden * settings.heads, settings.readout == "linear"
        sizes = [features, *[width] * (settings.layers - 1), width if linear else classes]
        self.layers = nn.ModuleList(
            Layer(
                settings, sizes[n], sizes[n + 1], edge_dim, first=n == 0, final=n == settings.layers - 1 and not linear
            )
            for n in range(settings.layers)
        )
        self.head = Linear(width, classes, bias=True) if linear else nn.Identity()
        self.own = OwnPath(settings, features, width, classes) if settings.own_path else None
        self.input_dropout = settings.input_dropout

    def input_weights(self) -> list[Tensor]:
        """The matrices that multiply the node features."""
        readers = [module for name, module in self.layers[0].named_modules() if name != "conv.lin_edge"]
        return [module.weight for module in [*readers, self.own and self.own.first] if isinstance(module, Linear)]

    def forward(self, rows: FeatureMatrix, blocks: list[Block]) -> Output:
        return self.read(in_one_pass(drop(rows, self.input_dropout * self.training), self.input_weights()), blocks)

    def read(self, x: Features, blocks: list[Block]) -> Output:
        hidden, traces = x, []
        for layer, block in zip(self.layers, blocks, strict=True):
            hidden, trace = layer(hidden, block)
            if trace is not None:
                traces.append(trace)
        own = None if self.own is None else self.own(first_rows(x, hidden.shape[0])).float()
        return Output(self.head(hidden).float(), own, traces)
