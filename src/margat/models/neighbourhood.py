"""Runs a network on the surroundings of a few nodes."""

import numpy as np
import torch
from torch import Tensor

from margat.config import Settings
from margat.database import Database
from margat.features.encoded import EncodedDatabase
from margat.features.tensors import features_and_labels
from margat.kernels import reference
from margat.models.predictor import EdgeWeights
from margat.nn.linear import Products, product
from margat.nn.network import Network
from margat.training.blocks import hop_block
from margat.training.sampler import Sampler

_MOST_EDGES = 1 << 23  # in one hop; beyond this the outer hops are sampled
_UNIFORM_WITHIN = 0.05


def affordable_fanouts(database: Database, nodes: np.ndarray, layers: int, most: int = _MOST_EDGES) -> tuple[int, ...]:
    """Every neighbour, written -1, for as many hops as that stays affordable."""
    pointer, sampler, random = database.topology.neighbours.arrays()[0], Sampler(database), np.random.default_rng(0)
    for hop in range(layers):
        if (pointer[nodes + 1] - pointer[nodes]).sum() > most and len(nodes) > 1:
            return (max(2, most // len(nodes) // 4),) * (layers - hop) + (-1,) * hop
        if hop < layers - 1:
            nodes = sampler.sample(nodes, (-1,), random)[0]
    return (-1,) * layers


class Neighbourhood:
    """All that the network reads for some nodes, which come first in `nodes`."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        encoded: EncodedDatabase,
        seeds: np.ndarray,
        fanouts: tuple[int, ...],
    ) -> None:
        self.network, random, device = network, np.random.default_rng(0), next(network.parameters()).device
        self.nodes, hops = Sampler(encoded.database).sample(seeds, fanouts, random)
        self.blocks = [hop_block(encoded, settings, self.nodes, hop, random).to(device) for hop in hops]
        self.edge_ids = encoded.topology.edge_ids[hops[-1].entries]  # of the seeds, which are never sampled
        x = features_and_labels(encoded, self.nodes).to(device)
        self.shape = (len(self.nodes), x.shape[1])
        self.products = {weight: product(x, weight).detach() for weight in network.input_weights()}

    def outputs(self) -> Tensor:
        return self.network(Products(self.shape, self.products), self.blocks)[0].cpu()


@torch.no_grad()
def edge_weights_of(
    network: Network, settings: Settings, encoded: EncodedDatabase, node: int, most_edges: int
) -> EdgeWeights:
    seeds = np.array([node])
    fanouts = affordable_fanouts(encoded.database, seeds, settings.layers, most_edges)
    around = Neighbourhood(network, settings, encoded, seeds, fanouts)
    sources = around.blocks[-1].adjacency.sources.cpu().numpy()
    result = (_attention if settings.attends else _fixed_weights)(around, settings, sources)
    if max(fanouts) > 0:
        result.notes.append("The neighbourhood is so large that the weights rest on a sample of its outer hops.")
    return result


def _fixed_weights(around: Neighbourhood, settings: Settings, sources: np.ndarray) -> EdgeWeights:
    fixed = around.blocks[-1].edge
    shares = sources == 0 if fixed is None or not fixed.any() else (fixed / fixed.sum()).cpu().numpy()
    weights = np.tile(shares.astype(np.float32)[:, None], (settings.layers, 1, 1))
    note = f"A {settings.model} model has no attention: its weights are fixed by the graph."
    return EdgeWeights(around.nodes[sources], weights, np.ones(weights.shape, bool), around.edge_ids, [note])


def _attention(around: Neighbourhood, settings: Settings, sources: np.ndarray) -> EdgeWeights:
    row, count = around.blocks[-1].adjacency, len(sources)
    traces = around.network(Products(around.shape, around.products), around.blocks)[1]
    weights = torch.stack([trace.weights[:count] for trace in traces]).cpu().numpy()
    kept = [reference.select(row, trace.scores[:count], settings.top_k or count) for trace in traces]
    notes = []
    if count == 1:
        notes.append("This node has no neighbours.")
    elif np.abs(weights.mean(2) * count - 1).max() < _UNIFORM_WITHIN:
        notes.append("The attention is no different from uniform, so the weights single out no neighbour.")
    return EdgeWeights(around.nodes[sources], weights, torch.stack(kept).cpu().numpy(), around.edge_ids, notes)
