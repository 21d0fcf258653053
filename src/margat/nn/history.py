"""The network for dated tables: an example attends to a sample of the rows that it may see, one way at a time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from margat.config import Settings
from margat.nn.attention import Trace
from margat.nn.convolutions import build_conv
from margat.nn.network import Block

# Opinions share all but their last weights (TabM). Half of them don't read the summaries, which drift with time: on
# later weeks of New York's flights, that was worth a point of ROC AUC.
_OPINIONS, _WITHOUT_SUMMARIES = 4, 2
_BODY = 4  # times the attention's width


class HistoryInputs(NamedTuple):
    own: Tensor  # [examples, width], as are the summaries
    summaries: Tensor
    start: Tensor  # [examples, outputs], to which the network adds
    rows: list[Tensor]  # for each way: [rows, that way's width]

    def to(self, device: torch.device) -> "HistoryInputs":
        own, summaries, start, *rows = (each.to(device) for each in (*self[:3], *self.rows))
        return HistoryInputs(own, summaries, start, rows)


class HistoryAttention(nn.Module):
    """A block's targets are the examples, once for each way, and its sources are all the ways' rows in turn."""

    def __init__(self, settings: Settings, own: int, summaries: int, rows: list[int], outputs: int) -> None:
        super().__init__()
        width, self.settings = settings.hidden * settings.heads, settings
        body = _BODY * width
        self.own, self.summaries = nn.Linear(own, body), nn.Linear(summaries, body)
        self.conv = build_conv(settings, width, width, 0, final=False) if rows else None
        if self.conv is not None:
            self.rows = nn.ModuleList(nn.Linear(each, width) for each in rows)
            self.query = nn.Linear(body, width) if settings.attends else None
            self.ways = nn.Parameter(torch.zeros(len(rows), 1, width))
            self.join = nn.Linear(len(rows) * width, body)
        self.gains = nn.Parameter(torch.randn(_OPINIONS, 1, body))
        self.shared = nn.Linear(body, body // 2)
        self.heads = nn.Parameter(torch.zeros(_OPINIONS, body // 2, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def _dropped(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate, self.training)

    def _attended(self, own: Tensor, rows: list[Tensor], block: Block) -> tuple[Tensor, Trace | None]:
        assert self.conv is not None
        sources = torch.cat([layer(each) for layer, each in zip(self.rows, rows, strict=True)]).relu()
        targets = None if self.query is None else (self.query(own.relu()) + self.ways).flatten(0, 1)
        out, trace = self.conv._propagate(self.conv._project(sources, targets), block.adjacency, block.edge)
        by_example = (out.view(len(rows), len(own), -1) + self.ways).transpose(0, 1).flatten(1)
        return self.join(by_example), trace

    def hidden(self, x: HistoryInputs, block: Block) -> tuple[Tensor, Trace | None]:
        """`[opinions, examples, width]`"""
        hidden, trace = self.own(self._dropped(x.own, self.settings.input_dropout)), None
        if self.conv is not None:
            history, trace = self._attended(hidden, x.rows, block)
            hidden = hidden + history
        informed = hidden + self.summaries(self._dropped(x.summaries, self.settings.input_dropout))
        both = self._dropped(torch.stack([hidden, informed]).relu(), self.settings.dropout)
        opinions = both[[0] * _WITHOUT_SUMMARIES + [1] * (_OPINIONS - _WITHOUT_SUMMARIES)] * self.gains
        return self.shared(opinions).relu(), trace

    def forward(self, x: HistoryInputs, block: Block) -> tuple[Tensor, Trace | None]:
        """`[opinions, examples, outputs]`"""
        hidden, trace = self.hidden(x, block)
        return (hidden @ self.heads).float() + self.bias + x.start, trace


class Opinions(nn.Module):
    """The network as a trainer runs it. Each opinion learns alone, and their mean is what validates."""

    def __init__(self, network: HistoryAttention) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: HistoryInputs, blocks: list[Block]) -> tuple[dict[str, Tensor], list[Trace]]:
        """It gives no traces, since the margin losses don't apply to rows of history."""
        first, *others = self.network(x, blocks[0])[0]
        if not self.training:
            return {"network": torch.stack([first, *others]).mean(0)}, []
        return {"network": first} | {f"opinion {number}": each for number, each in enumerate(others, 2)}, []
