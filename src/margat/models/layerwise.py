"""A network's outputs for a whole graph, one layer and one chunk of nodes at a time."""

import io
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from margat import _workers
from margat._files import explained
from margat.config import Settings
from margat.features.encoded import EncodedDatabase
from margat.features.tensors import features_and_labels
from margat.graph.adjacency import Adjacency
from margat.models.predictor import Internals
from margat.nn.attention import Projected
from margat.nn.linear import FeatureMatrix
from margat.nn.network import Block, Network
from margat.training.blocks import block_of
from margat.training.memory import large_zeros

CHUNK_EDGES = 1 << 21  # a node counts as `_NODE_COST` of them
_NODE_COST = 32
_KEPT_CHUNKS = 8  # with more, their edge inputs wait in a file


def node_chunks(adjacency: Adjacency, node_cost: int = _NODE_COST) -> list[slice]:
    cost = adjacency.pointer.numpy() + node_cost * np.arange(adjacency.num_targets + 1)
    bounds = np.unique([*np.searchsorted(cost, np.arange(0, cost[-1], CHUNK_EDGES)), adjacency.num_targets])
    return [slice(int(start), int(stop)) for start, stop in pairwise(bounds)]


class _Sweep:
    def __init__(self, settings: Settings, encoded: EncodedDatabase, device: torch.device, spill: IO[bytes]) -> None:
        self.settings, self.encoded, self.device, self.topology = settings, encoded, device, encoded.topology
        dense_width = encoded.x.shape[1] if isinstance(encoded.x, np.ndarray) else 0
        self.parts = node_chunks(self.topology.adjacency, _NODE_COST + dense_width // 8)
        self.hidden: Tensor | None = None
        self._kept: dict[int, Block | int] = {}
        self._spill = spill

    def collect(self, compute: Callable[[slice], list[Tensor]]) -> list[Tensor]:
        """Tables with a row per node, from each chunk's."""
        chunks = _workers.in_turns(self.parts, lambda part: [x.cpu().numpy() for x in compute(part)])
        if len(self.parts) == 1:
            return list(map(torch.from_numpy, next(chunks)))
        tables: list[np.ndarray] = []
        for part, results in zip(self.parts, chunks, strict=True):
            tables = tables or [large_zeros(self.parts[-1].stop, *x.shape[1:]) for x in results]
            for table, result in zip(tables, results, strict=True):
                table[part] = result
        return list(map(torch.from_numpy, tables))

    def rows(self, part: slice) -> FeatureMatrix:
        return (features_and_labels(self.encoded, part) if self.hidden is None else self.hidden[part]).to(self.device)

    def entries(self, part: slice) -> slice:
        return slice(int(self.topology.adjacency.pointer[part.start]), int(self.topology.adjacency.pointer[part.stop]))

    def block(self, part: slice) -> Block:
        """Edge inputs are computed once for all layers. Those of a large graph wait in a file."""
        pairs = self.topology.adjacency.rows(part.start, part.stop)
        edge_ids, kept = self.topology.edge_ids[self.entries(part)], self._kept.get(part.start)
        if isinstance(kept, int):
            self._spill.seek(kept)
            edge = torch.from_numpy(np.load(self._spill))
            return Block(pairs, edge, torch.from_numpy(np.load(self._spill)) if self.encoded.scales.kinds else None)
        if kept is None:
            targets = torch.arange(part.start, part.stop)
            kept = self._kept[part.start] = block_of(self.encoded, self.settings, pairs, targets, edge_ids)
            if kept.edge is not None and len(self.parts) > _KEPT_CHUNKS:
                self._kept[part.start] = self._spill.seek(0, io.SEEK_END)
                for each in (kept.edge, kept.kinds):
                    if each is not None:
                        np.save(self._spill, each.numpy())
        return kept

    def through(self, layer: Any, attention: np.ndarray | None) -> Tensor:
        """Project every node once, then gather each chunk's neighbours from those tables."""

        def project(part: slice) -> list[Tensor]:
            x = self.rows(part)
            values, source, _ = layer.conv._project(x, x)
            return [values] if source is values else [values, source]

        def gather(part: slice) -> list[Tensor]:
            x, block, projected = self.rows(part), self.block(part), None
            if tables:
                sources = tables
                if self.device.type != "cpu":  # send only the rows that this chunk reads
                    needed, local = block.adjacency.sources.unique(return_inverse=True)
                    block = block.only(Adjacency(block.adjacency.pointer, local.int(), len(needed)), slice(None))
                    sources = [table[needed].to(self.device) for table in tables]
                projected = Projected(sources[0], sources[-1], layer.conv._project(x, x).target)
            out, trace = layer(x, block.to(self.device), projected)
            if attention is not None:
                attention[self.entries(part)] += trace.weights.mean(1).cpu().numpy()
            return [out]

        tables = [] if layer.conv is None else self.collect(project)
        self.hidden = self.collect(gather)[0]
        return self.hidden


def predict(
    network: Network, settings: Settings, encoded: EncodedDatabase, internals: Internals | None = None
) -> Tensor:
    attention = None
    if internals is not None and settings.attends:
        attention = internals.attention = large_zeros(encoded.topology.adjacency.num_edges)
    with explained(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as spill:
        sweep = _Sweep(settings, encoded, next(network.parameters()).device, spill)
        for layer in network.layers:
            hidden = sweep.through(layer, attention)
            if internals is not None:
                internals.watch(hidden.numpy())
    if attention is not None:
        attention[:] = _workers.summed(attention)
        attention /= len(network.layers)
    return sweep.collect(lambda part: [network.head(sweep.rows(part))])[0][: encoded.database.num_nodes]
