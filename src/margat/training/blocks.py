"""The edges that a layer reads, with the numbers that go with each."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from margat.config import Settings
from margat.features.encoded import EncodedDatabase
from margat.features.evidence import EVIDENCE_WIDTH, edge_evidence
from margat.features.scales import Scales
from margat.graph.adjacency import Adjacency, view
from margat.graph.topology import Topology
from margat.nn.network import Block
from margat.training.sampler import Hop

_HISTORY_WIDTH = 3


def edge_width(scales: Scales, settings: Settings) -> int:
    """How many numbers the scorer gets with each edge."""
    relations = scales.kinds + _HISTORY_WIDTH if settings.relations else 0
    return scales.edge_width + relations + (EVIDENCE_WIDTH if settings.evidence else 0)


def _fixed_weights(topology: Topology, model: str, pairs: Adjacency, targets: Tensor) -> Tensor:
    """Those of GraphSAGE's mean, or of GCN."""
    own, taken = targets[pairs.targets], (pairs.pointer.diff() - 1).clamp(min=1)[pairs.targets]
    loop, degree = pairs.sources == own, view(topology.in_degree, np.int32)
    if model == "sage":
        return ~loop / taken
    # A sample stands in for all the target's neighbours.
    weights = ((degree[own] + 1.0) * (degree[pairs.sources] + 1.0)).rsqrt()
    return torch.where(loop, weights, weights * degree[own] / taken)


def _history(topology: Topology, edge_ids: np.ndarray) -> Tensor:
    """The logarithms of each edge's count of rows, of their span in time, and of its age. All 0 for one undated row."""
    if topology.history is None or not topology.num_edges:
        return torch.zeros(len(edge_ids), _HISTORY_WIDTH, dtype=torch.float32)
    history = topology.history.take(edge_ids, 0, mode="clip")
    history[:, 0] -= 1
    history[edge_ids < 0] = 0
    numbers = history.reshape(-1)
    telling = np.flatnonzero(numbers != 0)  # few, where most edges are single rows
    numbers[telling] = np.log1p(numbers[telling], dtype=float) * np.where(telling % _HISTORY_WIDTH, 0.3, 1)
    return torch.from_numpy(history)


def block_of(
    encoded: EncodedDatabase, settings: Settings, pairs: Adjacency, targets: Tensor, edge_ids: np.ndarray
) -> Block:
    """`pairs` and `targets` are in the graph's numbering. `edge_ids` names each pair's edge, or is negative."""
    database, scales = encoded.database, encoded.scales
    if settings.model in ("gcn", "sage"):
        return Block(pairs, _fixed_weights(database.topology, settings.model, pairs, targets))
    parts, kinds = [], None
    if scales.edges is not None and database.edge_attr is not None:
        attr, real = np.zeros((len(edge_ids), database.edge_attr.shape[1]), np.float32), edge_ids >= 0
        attr[real] = scales.edges.apply(database.edge_attr[edge_ids[real]])
        parts.append(torch.from_numpy(attr))
    if scales.kinds:
        kinds = torch.from_numpy(database.topology.message_kinds(pairs.sources.numpy(), edge_ids))
        parts.append(torch.eye(scales.kinds)[kinds])
    if settings.relations and settings.attends:
        parts.append(_history(database.topology, edge_ids))
    if settings.evidence and settings.attends:
        parts.append(edge_evidence(encoded, pairs, targets))
    if len(parts) > 1:
        return Block(pairs, torch.cat(parts, 1), kinds)
    return Block(pairs, parts[0] if parts else None, kinds)


def in_graph(pairs: Adjacency, ids: Tensor | None) -> tuple[Adjacency, Tensor]:
    """Pairs in the numbering of a batch whose nodes are `ids`, as pairs and targets in the graph's."""
    if ids is None:
        return pairs, torch.arange(pairs.num_targets)
    return Adjacency(pairs.pointer, ids[pairs.sources].int(), pairs.num_sources), ids[: pairs.num_targets]


def whole_block(
    encoded: EncodedDatabase, settings: Settings, most: int | None, random: np.random.Generator
) -> tuple[Block, np.ndarray]:
    """All nodes, each with its loop and a sample of about `most` neighbours; and the edge of each entry."""
    topology = encoded.topology
    (pairs, targets), edge_ids = in_graph(topology.adjacency, None), topology.edge_ids
    if most is not None:
        degrees = np.repeat(topology.in_degree, topology.in_degree + 1)
        kept = np.flatnonzero((random.random(len(degrees)) * degrees < most) | (edge_ids < 0))
        pairs, edge_ids = pairs.select(torch.from_numpy(kept)), edge_ids[kept]
    return block_of(encoded, settings, pairs, targets, edge_ids), edge_ids


def hop_block(
    encoded: EncodedDatabase, settings: Settings, nodes: np.ndarray, hop: Hop, random: np.random.Generator
) -> Block:
    database = encoded.database
    edge_ids = np.where(hop.entries >= 0, database.topology.edge_ids[hop.entries.clip(0)], -1)
    if database.edge_attr is not None and database.num_edges and not database.topology.typed:
        # A decoy borrows the features of a real edge. Where edges have kinds, the sampler has named one.
        edge_ids = np.where(hop.false, random.integers(database.num_edges, size=len(edge_ids)), edge_ids)
    block = block_of(encoded, settings, *in_graph(hop.adjacency, torch.from_numpy(nodes)), edge_ids)
    return replace(block, adjacency=hop.adjacency)
