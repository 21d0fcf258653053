"""The edges that a layer reads, with the numbers that go with each."""

import numpy as np
import torch
from torch import Tensor

from margat.config import Settings
from margat.features.encoded import EncodedGraph
from margat.features.evidence import EVIDENCE_WIDTH, edge_evidence
from margat.features.scales import Scales
from margat.graph import Adjacency
from margat.graph.adjacency import view
from margat.graph.topology import Topology
from margat.nn.network import Block
from margat.training.sampler import Hop


def edge_width(scales: Scales, settings: Settings) -> int:
    """How many numbers the scorer gets with each edge."""
    return scales.edge_width + (EVIDENCE_WIDTH if settings.evidence else 0)


def _fixed_weights(topology: Topology, model: str, pairs: Adjacency, targets: Tensor) -> Tensor:
    """Those of GraphSAGE's mean, or of GCN."""
    own, taken = targets[pairs.targets], (pairs.pointer.diff() - 1).clamp(min=1)[pairs.targets]
    loop, degree = pairs.sources == own, view(topology.in_degree, np.int32)
    if model == "sage":
        return ~loop / taken
    # A sample stands in for all the target's neighbours.
    weights = ((degree[own] + 1.0) * (degree[pairs.sources] + 1.0)).rsqrt()
    return torch.where(loop, weights, weights * degree[own] / taken)


def edge_inputs(
    encoded: EncodedGraph, settings: Settings, pairs: Adjacency, targets: Tensor, edge_ids: np.ndarray
) -> Tensor | None:
    """A `Block`'s `edge`. `edge_ids` names the edge whose features each pair has, or is negative."""
    graph, scaler = encoded.graph, encoded.scales.edges
    if settings.model in ("gcn", "sage"):
        return _fixed_weights(graph.topology, settings.model, pairs, targets)
    parts = []
    if scaler is not None and graph.edge_attr is not None:
        attr, real = np.zeros((len(edge_ids), graph.edge_attr.shape[1]), np.float32), edge_ids >= 0
        attr[real] = scaler.apply(graph.edge_attr[edge_ids[real]])
        parts.append(torch.from_numpy(attr))
    if settings.evidence and settings.attends:
        parts.append(edge_evidence(encoded, pairs, targets))
    if len(parts) > 1:
        return torch.cat(parts, 1)
    return parts[0] if parts else None


def in_graph(pairs: Adjacency, ids: Tensor | None) -> tuple[Adjacency, Tensor]:
    """Pairs in the numbering of a batch whose nodes are `ids`, as pairs and targets in the graph's."""
    if ids is None:
        return pairs, torch.arange(pairs.num_targets)
    return Adjacency(pairs.pointer, ids[pairs.sources].int(), pairs.num_sources), ids[: pairs.num_targets]


def whole_block(encoded: EncodedGraph, settings: Settings) -> Block:
    topology = encoded.graph.topology
    pairs, targets = in_graph(topology.adjacency, None)
    return Block(pairs, edge_inputs(encoded, settings, pairs, targets, topology.edge_ids))


def hop_block(
    encoded: EncodedGraph, settings: Settings, nodes: np.ndarray, hop: Hop, random: np.random.Generator
) -> Block:
    graph, edge_ids = encoded.graph, hop.entries
    if graph.edge_attr is not None:  # a decoy borrows the features of a real edge
        borrowed = random.integers(graph.num_edges, size=len(edge_ids)) if graph.num_edges else -1
        real = graph.topology.edge_ids[hop.entries.clip(0)]
        edge_ids = np.select([hop.entries >= 0, hop.entries == -1], [real, borrowed], -1)
    pairs, targets = in_graph(hop.adjacency, torch.from_numpy(nodes))
    return Block(hop.adjacency, edge_inputs(encoded, settings, pairs, targets, edge_ids))
