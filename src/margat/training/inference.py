"""Prediction over full neighbourhoods, one layer and one stretch of nodes at a time."""

import io
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from margat._files import explained
from margat.graph import Adjacency
from margat.nn.attention import Projected
from margat.nn.linear import FeatureMatrix
from margat.nn.network import Block
from margat.training.inputs import Inputs
from margat.training.memory import capacity
from margat.training.model import Model

STRETCH = 1 << 21  # edges at a time; a node counts as `_NODE_COST` of them
_NODE_COST = 32
_KEPT_STRETCHES = 8


class Outputs(NamedTuple):
    logits: Tensor
    own: Tensor | None


def stretches(adjacency: Adjacency, node_cost: int = _NODE_COST) -> list[slice]:
    cost = adjacency.pointer.numpy() + node_cost * np.arange(adjacency.num_targets + 1)
    bounds = np.unique([*np.searchsorted(cost, np.arange(0, cost[-1], STRETCH)), adjacency.num_targets])
    return [slice(int(start), int(stop)) for start, stop in pairwise(bounds)]


def _table(rows: int, like: Tensor) -> Tensor:
    """Room for a row per node: in a temporary file if it would take much of the memory."""
    shape = (rows, *like.shape[1:])
    if 4 * np.prod(shape) < capacity(torch.device("cpu")) // 16:
        return torch.from_numpy(np.empty(shape, np.float32))
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))


def _collect(parts: list[slice], compute: Callable[[slice], list[Tensor]]) -> list[Tensor]:
    if len(parts) == 1:
        return [x.cpu() for x in compute(parts[0])]
    tables: list[Tensor] = []
    for part in parts:
        results = compute(part)
        tables = tables or [_table(parts[-1].stop, x) for x in results]
        for table, result in zip(tables, results, strict=True):
            table[part] = result.cpu()
    return tables


class _Sweep:
    def __init__(self, model: Model, inputs: Inputs, spill: IO[bytes]) -> None:
        self.inputs, self.device, self.edges = inputs, model.device, inputs.graph._edges
        dense_width = inputs.x.shape[1] if isinstance(inputs.x, np.ndarray) else 0
        self.parts = stretches(self.edges.adjacency, _NODE_COST + dense_width // 8)
        self.hidden: Tensor | None = None
        self._kept: dict[int, Tensor | int | None] = {}
        self._spill = spill

    def rows(self, part: slice) -> FeatureMatrix:
        return (self.inputs.features(part) if self.hidden is None else self.hidden[part]).to(self.device)

    def entries(self, part: slice) -> slice:
        return slice(int(self.edges.adjacency.pointer[part.start]), int(self.edges.adjacency.pointer[part.stop]))

    def block(self, part: slice) -> Block:
        """Edge inputs are computed once for all layers. Those of a large graph wait in a file."""
        pairs = self.edges.adjacency.rows(part.start, part.stop)
        if isinstance(kept := self._kept.get(part.start), int):
            self._spill.seek(kept)
            return Block(pairs, torch.from_numpy(np.load(self._spill)))
        if kept is None:
            behind = self.edges.edge_of[self.entries(part)]
            kept = self._kept[part.start] = self.inputs.edge_inputs(pairs, torch.arange(part.start, part.stop), behind)
            if kept is not None and len(self.parts) > _KEPT_STRETCHES:
                self._kept[part.start] = self._spill.seek(0, io.SEEK_END)
                np.save(self._spill, kept.numpy())
        return Block(pairs, kept)

    def through(self, layer: Any, attention: np.ndarray | None) -> Tensor:
        """Project every node once, then gather each stretch's neighbours from those tables."""

        def project(part: slice) -> list[Tensor]:
            x = self.rows(part)
            values, source, _ = layer.conv._project(x, x)
            return [values] if source is values else [values, source]

        def gather(part: slice) -> list[Tensor]:
            x, block, projected = self.rows(part), self.block(part), None
            if tables:
                sources = tables
                if self.device.type != "cpu":  # send only the rows that this stretch reads
                    needed, local = block.adjacency.sources.unique(return_inverse=True)
                    block = Block(Adjacency(block.adjacency.pointer, local.int(), len(needed)), block.edge)
                    sources = [table[needed].to(self.device) for table in tables]
                projected = Projected(sources[0], sources[-1], layer.conv._project(x, x).target)
            out, trace = layer(x, block.to(self.device), projected)
            if attention is not None:
                attention[self.entries(part)] += trace.weights.mean(1).cpu().numpy()
            return [out]

        tables = [] if layer.conv is None else _collect(self.parts, project)
        self.hidden = _collect(self.parts, gather)[0]
        return self.hidden


def _one_pass(
    model: Model, inputs: Inputs, attention: np.ndarray | None = None, watch: Callable[[Tensor], None] | None = None
) -> Outputs:
    network, own_path = model.network.eval(), model.network.own
    with explained(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as spill:
        sweep = _Sweep(model, inputs, spill)
        own = None if own_path is None else _collect(sweep.parts, lambda part: [own_path(sweep.rows(part))])[0]
        for layer in network.layers:
            hidden = sweep.through(layer, attention)
            if watch is not None:
                watch(hidden)
    if attention is not None:
        attention /= len(network.layers)
    return Outputs(_collect(sweep.parts, lambda part: [network.head(sweep.rows(part))])[0], own)


@torch.no_grad()
def outputs(
    model: Model, inputs: Inputs, *, attention: np.ndarray | None = None, watch: Callable[[Tensor], None] | None = None
) -> Outputs:
    """The logits of every node, before calibration.

    `attention`, zeros for each entry of the adjacency, receives the mean weight over layers and heads.
    `watch` is shown each layer's output.
    """
    result = _one_pass(model, inputs, attention, watch)
    for nodes in inputs.halves():
        for whole, blind in zip(result, _one_pass(model, inputs.hiding(nodes)), strict=True):
            if whole is not None and blind is not None:
                whole[nodes] = blind[nodes]
    return result


def probabilities(model: Model, result: Outputs) -> np.ndarray:
    return model.task.probabilities(model.combine(*result)).numpy()
