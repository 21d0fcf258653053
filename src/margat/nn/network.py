"""One network for every model: only the way that a layer reads its neighbours differs."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from margat import kernels
from margat.config import Settings
from margat.graph.adjacency import Adjacency
from margat.nn.attention import AttentionConv, Projected, Trace
from margat.nn.convolutions import build_conv
from margat.nn.linear import FeatureMatrix, Features, Linear, drop, first_rows, in_one_pass


@dataclass(frozen=True)
class Block:
    """The edges that one layer reads. Its targets are the first of its sources."""

    adjacency: Adjacency
    edge: Tensor | None  # the scorer's edge features, or the fixed weights of GCN and GraphSAGE
    kinds: Tensor | None = None  # of each edge's message, where those differ

    def to(self, device: torch.device) -> "Block":
        edge, kinds = (None if each is None else each.to(device) for each in (self.edge, self.kinds))
        return Block(self.adjacency.to(device), edge, kinds)

    def only(self, adjacency: Adjacency, edges: Tensor | slice) -> "Block":
        """`adjacency` holds these of its edges."""
        return Block(adjacency, *(None if each is None else each[edges] for each in (self.edge, self.kinds)))

    @cached_property
    def messages(self) -> tuple[Adjacency, Tensor, Tensor]:
        """The same edges, from a message for each source and kind that it sends; and each message's source and kind."""
        assert self.kinds is not None
        count = int(self.kinds.max()) + 1
        keys, numbers = torch.unique(self.adjacency.sources.long() * count + self.kinds, return_inverse=True)
        return Adjacency(self.adjacency.pointer, numbers.int(), len(keys)), keys // count, keys % count


class KindGates(nn.Module):
    """Each kind of message scales and shifts its source's values in its own way.

    That happens once per source and kind, not per edge, so the fused kernels serve unchanged.
    """

    def __init__(self, kinds: int, heads: int, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(0.5 * torch.randn(kinds, heads, channels))
        self.shift = nn.Parameter(torch.zeros(kinds, heads, channels))

    def forward(self, conv: AttentionConv, projected: Projected, block: Block) -> tuple[Tensor, Trace]:
        adjacency, sources, kinds = block.messages
        values = projected.values.index_select(0, sources)
        scored = values if projected.source is projected.values else projected.source.index_select(0, sources)
        values = torch.addcmul(self.shift.index_select(0, kinds), values, (1 + self.gain).index_select(0, kinds))
        out, trace = conv._propagate(Projected(values, scored, projected.target), adjacency, block.edge)
        return out, trace._replace(projected=projected, adjacency=block.adjacency, loss_slot=None)


class Layer(nn.Module):
    def __init__(
        self, settings: Settings, inputs: int, outputs: int, edge_dim: int, kinds: int, *, first: bool, final: bool
    ) -> None:
        super().__init__()
        self.conv = build_conv(settings, inputs, outputs, edge_dim, final=final)
        own = settings.residual or settings.model in ("sage", "mlp")
        self.skip = Linear(inputs, outputs, bias=self.conv is None) if own else None
        self.gates = KindGates(kinds, self.conv.heads, self.conv.out_channels) if kinds else None
        self.final, self.activation, self.rate = final, settings.activation, settings.dropout
        # A deep network starts out as a shallow one, if each layer adds only its share.
        self.step = 1 / max(1, settings.layers - 2) if settings.shortcuts and not first and not final else 0

    def forward(self, x: Features, block: Block, projected: Projected | None = None) -> tuple[Tensor, Trace | None]:
        """With the sources already `projected`, `x` needs only the targets' rows."""
        own = first_rows(x, block.adjacency.num_targets)
        out, trace = None, None
        if self.conv is not None:
            projected = projected or self.conv._project(x, own)
            if self.gates is None:
                out, trace = self.conv._propagate(projected, block.adjacency, block.edge)
            else:
                out, trace = self.gates(self.conv, projected, block)
        if self.skip is not None:
            out = self.skip(own) if out is None else out + self.skip(own)
        assert out is not None
        if self.final:
            return out, trace
        out = kernels.activate(out, self.activation, self.rate if self.training else 0.0)
        if self.step and isinstance(own, Tensor):
            out = torch.add(own, out, alpha=self.step)
        return out, trace


class Network(nn.Module):
    def __init__(self, settings: Settings, features: int, outputs: int, edge_dim: int, kinds: int) -> None:
        """`kinds` counts the kinds of message, or is 0 if all are alike."""
        super().__init__()
        width, has_head = settings.hidden * settings.heads, settings.readout == "linear"
        sizes = [features, *[width] * (settings.layers - 1), width if has_head else outputs]
        self.layers = nn.ModuleList()
        for number in range(settings.layers):
            final = number == settings.layers - 1 and not has_head
            self.layers.append(
                Layer(settings, sizes[number], sizes[number + 1], edge_dim, kinds, first=number == 0, final=final)
            )
        self.head = Linear(width, outputs, bias=True) if has_head else nn.Identity()

    def input_weights(self) -> list[Tensor]:
        """The matrices that multiply the node features."""
        readers = [module for name, module in self.layers[0].named_modules() if name != "conv.lin_edge"]
        return [module.weight for module in readers if isinstance(module, Linear)]

    def forward(self, x: Features, blocks: list[Block]) -> tuple[Tensor, list[Trace]]:
        """The outputs of the last block's targets, and a trace of each layer that attends."""
        traces = []
        for layer, block in zip(self.layers, blocks, strict=True):
            x, trace = layer(x, block)
            if trace is not None:
                traces.append(trace)
        return self.head(x).float(), traces


class OwnPath(nn.Module):
    """A second opinion from the node's own features, which no edge can spoil."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__()
        width = settings.hidden * settings.heads
        self.first, self.second = Linear(features, width, bias=True), Linear(width, outputs, bias=True)
        self.activation, self.rate = settings.activation, settings.dropout

    def input_weights(self) -> list[Tensor]:
        return [self.first.weight]

    def forward(self, x: Features) -> Tensor:
        hidden = kernels.activate(self.first(x), self.activation, self.rate if self.training else 0.0)
        return self.second(hidden).float()


class JointNetworks(nn.Module):
    """The network and the own path while they train. Together, they walk sparse features once and not twice."""

    def __init__(self, network: Network, own: OwnPath | None, input_dropout: float) -> None:
        super().__init__()
        self.network, self.own, self.input_dropout = network, own, input_dropout

    def forward(self, features: FeatureMatrix, blocks: list[Block]) -> tuple[dict[str, Tensor], list[Trace]]:
        """Each one's outputs under its name, and the network's traces."""
        weights = self.network.input_weights() + ([] if self.own is None else self.own.input_weights())
        x = in_one_pass(drop(features, self.input_dropout if self.training else 0.0), weights)
        outputs, traces = self.network(x, blocks)
        if self.own is None:
            return {"network": outputs}, traces
        return {"network": outputs, "own": self.own(first_rows(x, len(outputs)))}, traces
