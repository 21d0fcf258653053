"""The batches of an epoch: whole graphs, or sampled neighbourhoods. Both feed the same loop.

A batch depends only on the seed, the epoch and the step, so a resumed run meets the same ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from margat.graph import Adjacency
from margat.graph.graph import subgraph
from margat.graph.noise import add_random_edges
from margat.nn.linear import FeatureMatrix
from margat.nn.negatives import Pool, Shortlist
from margat.nn.network import Block
from margat.nn.relations import Relations, labels_alike, sort_edges
from margat.training.hints import draw_hidden
from margat.training.inputs import Inputs
from margat.training.ranks import Ranks
from margat.training.sampler import Hop, Sampler

DECOY_LEVELS = 8  # from none up to the `decoys` setting
PART_NODES = 2000  # small graphs are packed into steps of about this size
_SHORTLIST = 8  # candidates per negative


@dataclass(frozen=True)
class Batch:
    x: FeatureMatrix
    blocks: list[Block]
    nodes: np.ndarray  # of the output's rows
    # The rest is for training only.
    constraints: list[tuple[Relations, Pool | Shortlist]] = field(default_factory=list)  # per layer
    rows: Tensor | None = None  # the output's rows whose labels this rank learns from
    labels: Tensor | None = None  # of those rows
    unknown: Tensor | None = None  # the rows without a training label
    share: float = 1.0  # this rank's part of the step's labels
    clean: "Batch | None" = None  # what a teacher should see, if not this batch


class Batches:
    """`labels` holds training labels only, and -1 elsewhere."""

    steps: int

    def __init__(self, inputs: Inputs, labels: np.ndarray, val: np.ndarray, seed: int, ranks: Ranks) -> None:
        self.inputs, self.settings, self.labels, self.val = inputs, inputs.settings, labels, val
        self.seed, self.ranks = seed, ranks
        self.known = (labels if labels.ndim == 1 else labels[:, 0]) >= 0

    def batch(self, epoch: int, step: int) -> Batch:
        raise NotImplementedError

    def validation(self) -> Iterator[Batch]:
        """This rank's share of batches that together cover the validation nodes."""
        raise NotImplementedError

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def _supervised(self, batch: Batch, learned: np.ndarray, mine: slice = slice(None)) -> Batch:
        """`learned` flags the graph's nodes whose labels the step learns from."""
        known = self.known[batch.nodes]
        rows = np.flatnonzero(learned[batch.nodes])[mine]
        arrays = (rows, self.labels[batch.nodes[rows]], np.flatnonzero(~known))
        indices, labels, unknown = (torch.from_numpy(array.copy()).to(self.ranks.device) for array in arrays)
        return replace(batch, rows=indices, labels=labels, unknown=unknown)

    def _pool(self, inputs: Inputs, ids: Tensor | None) -> Pool:
        """`ids` gives a sampled batch's nodes."""
        groups = (
            None
            if inputs.graph.graph_id is None
            else torch.tensor(inputs.graph.graph_id[slice(None) if ids is None else ids.numpy()])
        )
        evidence = partial(_pair_evidence, inputs, ids) if self.settings.evidence else None
        return Pool(inputs.graph._edges.adjacency, ids, groups, evidence)

    def _relations(self, block: Block, nodes: np.ndarray, false: np.ndarray) -> Relations:
        labels, flags = (torch.from_numpy(array).to(self.ranks.device) for array in (self.labels[nodes], false))
        adjacency, known = block.adjacency, torch.from_numpy(self.known[nodes]).to(self.ranks.device)
        alike = labels_alike(labels, adjacency.sources.long(), adjacency.targets, self.settings.label_overlap)
        return sort_edges(adjacency, known, alike, flags)

    def _on_device(self, pool: Pool, adjacency: Adjacency) -> Pool | Shortlist:
        """`adjacency` is the layer's, on the device."""
        device = self.ranks.device
        if device.type == "cpu":
            return pool
        if pool.ids is None and pool.evidence is None:
            return Pool(adjacency, groups=None if pool.groups is None else pool.groups.to(device))
        return Shortlist.of(pool, adjacency, _SHORTLIST * self.settings.negatives, device)


def _in_graph(pairs: Adjacency, ids: Tensor | None) -> tuple[Adjacency, Tensor]:
    """Pairs in a batch's numbering, as `Inputs` takes them."""
    if ids is None:
        return pairs, torch.arange(pairs.num_targets)
    return Adjacency(pairs.pointer, ids[pairs.sources].int(), pairs.num_sources), ids[: pairs.num_targets]


def _pair_evidence(inputs: Inputs, ids: Tensor | None, pairs: Adjacency) -> Tensor:
    return inputs.evidence(*_in_graph(pairs, ids))


def whole_block(inputs: Inputs) -> Block:
    edges = inputs.graph._edges
    return Block(edges.adjacency, inputs.edge_inputs(*_in_graph(edges.adjacency, None), edges.edge_of))


def hop_block(inputs: Inputs, nodes: np.ndarray, hop: Hop, random: np.random.Generator) -> Block:
    edges, behind = inputs.graph._edges, hop.entries
    if edges.attr is not None:
        borrowed = random.integers(len(edges.attr), size=len(behind)) if len(edges.attr) else -1
        behind = np.select([behind >= 0, behind == -1], [edges.edge_of[behind.clip(0)], borrowed], -1)
    return Block(hop.adjacency, inputs.edge_inputs(*_in_graph(hop.adjacency, torch.from_numpy(nodes)), behind))


class WholeGraphs(Batches):
    """A step is one graph, or a few graphs of a collection. Ranks split its nodes, or the collection."""

    def __init__(self, inputs: Inputs, labels: np.ndarray, val: np.ndarray, seed: int, ranks: Ranks) -> None:
        super().__init__(inputs, labels, val, seed, ranks)
        self._parts = self._pack(self.known, self.settings.graphs_per_step)
        self._count = len(self._parts)
        if inputs.graph.graph_id is not None:
            self._parts += self._pack(val, None)
        self._mine = slice(ranks.rank, None, ranks.size) if self._count == 1 else slice(None)
        self._clean: dict[int, tuple[Inputs, Batch]] = {}
        self._noisy: dict[tuple[int, int], tuple[Batch, Relations | None, Pool]] = {}
        self.steps = -(-self._count // ranks.size)

    def _pack(self, wanted: np.ndarray, per_part: int | None) -> list[np.ndarray]:
        """The nodes of the graphs that have `wanted` nodes, in parts."""
        groups = self.inputs.graph.graph_id
        if groups is None:
            return [np.arange(len(wanted))]
        graphs, sizes = self._random(0).permutation(np.unique(groups[wanted])), np.bincount(groups)
        if per_part is None:  # an epoch keeps at least eight steps, if there are as many graphs
            per_part = max(1, min(round(PART_NODES / sizes[graphs].mean()), len(graphs) // 8))
        part = np.full(len(sizes), -1)
        part[graphs] = np.arange(len(graphs)) // per_part
        order = np.argsort(part[groups], kind="stable")
        return np.split(order, np.searchsorted(part[groups][order], np.arange(part.max() + 1)))[1:]

    def _part(self, part: int) -> tuple[Inputs, Batch]:
        if part not in self._clean:
            nodes, inputs, device = self._parts[part], self.inputs, self.ranks.device
            if len(nodes) < inputs.graph.num_nodes:
                hints = inputs.hints and inputs.hints.subset(nodes)
                inputs = Inputs(subgraph(inputs.graph, nodes), inputs.scales, self.settings, inputs.x[nodes], hints)
            blocks = [whole_block(inputs).to(device)] * self.settings.layers
            self._clean[part] = inputs, Batch(inputs.features(slice(None)).to(device), blocks, nodes)
        return self._clean[part]

    def _variant(self, part: int, level: int) -> tuple[Batch, Relations | None, Pool]:
        if (part, level) not in self._noisy:
            inputs, clean = self._part(part)
            real, block = inputs.graph.num_edges, clean.blocks[0]
            if level:
                ratio = self.settings.decoys * level / (DECOY_LEVELS - 1)
                inputs = inputs.with_graph(add_random_edges(inputs.graph, ratio, self._random(1, part, level)))
                block = whole_block(inputs).to(self.ranks.device)
            batch = replace(clean, blocks=[block] * self.settings.layers, clean=clean)
            batch = self._supervised(batch, self.known, self._mine)
            false = inputs.graph._edges.edge_of >= real
            relations = self._relations(block, clean.nodes, false) if self.settings.constrained else None
            self._noisy[part, level] = batch, relations, self._pool(inputs, None)
        return self._noisy[part, level]

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.ranks
        random = self._random(2, epoch)
        parts = random.permutation(self._count)[step * size : (step + 1) * size]
        level = random.integers(DECOY_LEVELS, size=self.steps)[step] if self.settings.decoys else 0
        part, learned = int(parts[rank % len(parts)]), self.known
        batch, relations, pool = self._variant(part, int(level))
        if self.settings.label_inputs:
            learned = learned & draw_hidden(len(learned), self._random(6, epoch, step))
            x = self._part(part)[0].hiding(learned[batch.nodes]).features(slice(None))
            batch = self._supervised(replace(batch, x=x.to(self.ranks.device)), learned, self._mine)
        assert batch.rows is not None
        total = max(1, sum(np.count_nonzero(learned[self._parts[each]]) for each in parts))
        # A rank with no graph left repeats one at no weight, so that none waits for its gradients.
        share = len(batch.rows) / total if rank < len(parts) or self._count == 1 else 0.0
        constraints = [] if relations is None else [(relations, self._on_device(pool, batch.blocks[0].adjacency))]
        return replace(batch, share=float(share), constraints=constraints * self.settings.layers)

    def validation(self) -> Iterator[Batch]:
        parts = range(self._count, len(self._parts)) or range(1)
        return (self._part(part)[1] for part in parts[self.ranks.rank :: self.ranks.size])


class SampledNeighbours(Batches):
    """A step is `batch_size` training nodes, split among the ranks, with a sample of their neighbours."""

    def __init__(self, inputs: Inputs, labels: np.ndarray, val: np.ndarray, seed: int, ranks: Ranks) -> None:
        super().__init__(inputs, labels, val, seed, ranks)
        assert self.settings.batch_size
        self._size, self._sampler = self.settings.batch_size, Sampler(inputs.graph)
        self._fanouts = self.settings.fanout * (self.settings.layers // len(self.settings.fanout))
        self._train, groups = np.flatnonzero(self.known), inputs.graph.graph_id
        unknown = ~self.known if groups is None else ~self.known & np.isin(groups, groups[self.known])
        self._unknown = np.flatnonzero(unknown)
        self._order = (-1, self._train)
        self.steps = -(-len(self._train) // self._size)

    def _sample(
        self, inputs: Inputs, seeds: np.ndarray, random: np.random.Generator, decoys: float
    ) -> tuple[Batch, np.ndarray, list[Hop]]:
        nodes, hops = self._sampler.sample(seeds, self._fanouts, random, decoys)
        blocks = [hop_block(inputs, nodes, hop, random).to(self.ranks.device) for hop in hops]
        return Batch(inputs.features(nodes).to(self.ranks.device), blocks, seeds), nodes, hops

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.ranks
        if self._order[0] != epoch:
            self._order = (epoch, self._random(2, epoch).permutation(self._train))
        everyone = self._order[1][step * self._size : (step + 1) * self._size]
        seeds, random = everyone[rank::size], self._random(3, epoch, step, rank)
        share = len(seeds) / len(everyone)
        seeds = seeds if len(seeds) else everyone[:1]
        if self.settings.self_training:
            count = min(len(seeds) // 2, len(self._unknown) * len(seeds) // len(self._train))
            seeds = np.concatenate([seeds, random.choice(self._unknown, count, replace=False)])
        level = self._random(4, epoch, step).integers(DECOY_LEVELS)  # shared, so that ranks take equally long
        inputs = self.inputs
        if self.settings.label_inputs:
            inputs = inputs.hiding(seeds).hiding(draw_hidden(len(self.known), self._random(6, epoch, step)))
        batch, nodes, hops = self._sample(inputs, seeds, random, self.settings.decoys * level / (DECOY_LEVELS - 1))
        constraints = []
        if self.settings.constrained:
            pool = self._pool(self.inputs, torch.from_numpy(nodes))
            constraints = [
                (self._relations(block, nodes, hop.entries == -1), self._on_device(pool, block.adjacency))
                for block, hop in zip(batch.blocks, hops, strict=True)
            ]
        return replace(self._supervised(batch, self.known), constraints=constraints, share=share)

    def validation(self) -> Iterator[Batch]:
        # The same sample in every epoch, so that epochs differ only in their weights.
        nodes = np.flatnonzero(self.val)
        size = min(self._size, -(-len(nodes) // self.ranks.size))
        for start in range(0, len(nodes), size)[self.ranks.rank :: self.ranks.size]:
            yield self._sample(self.inputs, nodes[start : start + size], self._random(5, start), 0.0)[0]
