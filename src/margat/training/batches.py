"""The batches of an epoch: whole graphs, or sampled neighbourhoods. Both feed the same loop.

A batch depends only on the seed, the epoch and the step, so a resumed run meets the same ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from margat import _workers
from margat._arrays import labelled
from margat.database.noise import add_random_edges
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import LabelInputs, draw_hidden
from margat.features.tensors import features_and_labels
from margat.nn.history import HistoryInputs
from margat.nn.linear import FeatureMatrix
from margat.nn.network import Block
from margat.training.blocks import hop_block, whole_block
from margat.training.constraints import Constraint, ConstraintMaker
from margat.training.job import Job
from margat.training.memory import DECOY_LEVELS, PART_NODES
from margat.training.sampler import Hop, Sampler

_NEW_LABEL_REPEATS = 4  # so that they catch up in a few steps. On folds of Cora it did better than 1.


@dataclass(frozen=True)
class Batch:
    x: FeatureMatrix | HistoryInputs
    blocks: list[Block]
    nodes: np.ndarray  # of the output's rows
    # The rest is for training only.
    constraints: Sequence[Constraint] = field(default_factory=list)  # per layer
    rows: Tensor | None = None  # the output's rows whose labels this rank learns from
    targets: Tensor | None = None  # of those rows
    unknown: Tensor | None = None  # the rows without a training label
    share: float = 1.0  # this rank's part of the step's labels
    clean: "Batch | None" = None  # what a teacher should see, if not this batch


class Batches:
    steps: int

    def __init__(self, job: Job) -> None:
        self.encoded, self.settings, self.task, self.val = job.encoded, job.plan.settings, job.plan.task, job.validates
        self.seed, self.place = job.plan.seed, _workers.place()
        self.device = torch.device(job.plan.device)
        self.known, self.targets = labelled(job.labels), job.plan.task.targets(job.labels)
        self.job = job
        self.repeats = np.ones(len(self.known), np.int8)  # how often each node's label counts in the loss

    @cached_property
    def constraints(self) -> ConstraintMaker | None:
        return ConstraintMaker(self.job) if self.settings.constrained else None

    def batch(self, epoch: int, step: int) -> Batch:
        raise NotImplementedError

    def with_validation_labels(self) -> "Batches":
        """Batches of the same kind, which learn from those too."""
        examples = self.job.train.joined(self.job.val)
        examples = examples[self.task.learnable(examples.labels)]
        shown = LabelInputs.of(examples, len(self.known), self.task.as_inputs)
        batches = type(self)(self.job._replace(encoded=replace(self.encoded, known_labels=shown), train=examples))
        batches.repeats[self.val] = _NEW_LABEL_REPEATS
        return batches

    def validation(self) -> Iterator[Batch]:
        """This rank's share of batches that together cover the validation nodes."""
        raise NotImplementedError

    def _steps_of(self, examples: int, batch_size: int) -> int:
        whole_pass = -(-examples // batch_size)
        return min(whole_pass, self.settings.epoch_steps or whole_pass)

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def _supervised(self, batch: Batch, learned: np.ndarray, mine: slice = slice(None)) -> Batch:
        """`learned` flags the graph's nodes whose labels the step learns from."""
        known = self.known[batch.nodes]
        rows = np.flatnonzero(learned[batch.nodes])[mine]
        rows = rows.repeat(self.repeats[batch.nodes[rows]])
        arrays = (rows, self.targets[batch.nodes[rows]], np.flatnonzero(~known))
        indices, targets, unknown = map(self._tensor, arrays)
        return replace(batch, rows=indices, targets=targets, unknown=unknown)

    def _on_device(self, batch: Batch) -> Batch:
        if self.constraints is None:
            return batch
        return replace(batch, constraints=list(map(self.constraints.on_device, batch.constraints, batch.blocks)))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.copy()).to(self.device)


class WholeGraphs(Batches):
    """A step is one graph, or a few graphs of a collection. Workers split its nodes, or the collection."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._parts = self._pack(self.known, self.settings.graphs_per_step)
        self._count = len(self._parts)
        if self.encoded.database.graph_id is not None:
            self._parts += self._pack(self.val, None)
        rank, size, _ = self.place
        self._mine = slice(rank, None, size) if self._count == 1 else slice(None)
        self._clean: dict[int, tuple[EncodedDatabase, Batch]] = {}
        self._noisy: dict[tuple[int, int], Batch] = {}
        self.steps = -(-self._count // size)

    def _pack(self, wanted: np.ndarray, per_part: int | None) -> list[np.ndarray]:
        """The nodes of the graphs that have `wanted` nodes, in parts."""
        groups = self.encoded.database.graph_id
        if groups is None:
            return [np.arange(len(wanted))]
        graphs, sizes = self._random(0).permutation(np.unique(groups[wanted])), np.bincount(groups)
        if per_part is None:  # an epoch keeps at least eight steps, if there are as many graphs
            per_part = max(1, min(round(PART_NODES / sizes[graphs].mean()), len(graphs) // 8))
        part = np.full(len(sizes), -1)
        part[graphs] = np.arange(len(graphs)) // per_part
        order = np.argsort(part[groups], kind="stable")
        return np.split(order, np.searchsorted(part[groups][order], np.arange(part.max() + 1)))[1:]

    def _part(self, part: int) -> tuple[EncodedDatabase, Batch]:
        if part not in self._clean:
            nodes, device = self._parts[part], self.device
            encoded = self.encoded.subgraph(nodes)
            most = self.settings.max_neighbours
            blocks = self._blocks(encoded, None if most is None else 2 * most, self._random(7, part))[0]
            self._clean[part] = encoded, Batch(features_and_labels(encoded, slice(None)).to(device), blocks, nodes)
        return self._clean[part]

    def _blocks(
        self, encoded: EncodedDatabase, most: int | None, random: np.random.Generator
    ) -> tuple[list[Block], np.ndarray]:
        """Each layer's block, with about `most` neighbours per node at most; and the edge of each entry."""
        whole, edge_ids = whole_block(encoded, self.settings, most, random)
        whole = last = whole.to(self.device)
        if encoded.database.num_nodes < whole.adjacency.num_targets:  # the other tables' rows need no output
            predicted = whole.adjacency.rows(0, encoded.database.num_nodes)
            last = whole.only(predicted, slice(predicted.num_edges))
        return [whole] * (self.settings.layers - 1) + [last], edge_ids

    def _variant(self, part: int, level: int) -> Batch:
        """Levels differ in their share of decoys, their sample of edges, and the kinds that are constrained."""
        if (part, level) not in self._noisy:
            encoded, clean = self._part(part)
            real, blocks, random = encoded.database.num_edges, clean.blocks, self._random(1, part, level)
            if level and self.settings.decoys:
                ratio = self.settings.decoys * level / (DECOY_LEVELS - 1)
                encoded = encoded.with_database(add_random_edges(encoded.database, ratio, random))
            topology, constraints = encoded.topology, dict[int, Constraint]()
            edge_ids = topology.edge_ids
            if (level and self.settings.decoys) or self.settings.max_neighbours:
                blocks, edge_ids = self._blocks(encoded, self.settings.max_neighbours, random)
            nodes = np.arange(topology.num_nodes) if topology.typed else clean.nodes
            for block in blocks:
                if self.constraints is not None and id(block) not in constraints:
                    false = edge_ids[: block.adjacency.num_edges] >= real
                    constraints[id(block)] = self.constraints.of(encoded, block, nodes, false, random, sampled=False)
            per_layer = [constraints[id(block)] for block in blocks] if constraints else []
            batch = replace(clean, blocks=blocks, constraints=per_layer, clean=clean)
            self._noisy[part, level] = self._supervised(batch, self.known, self._mine)
        return self._noisy[part, level]

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.place
        random = self._random(2, epoch)
        parts = random.permutation(self._count)[step * size : (step + 1) * size]
        by_kind = self.encoded.scales.kinds and self.constraints is not None
        varied = self.settings.decoys or self.settings.max_neighbours or by_kind
        level = random.integers(DECOY_LEVELS, size=self.steps)[step] if varied else 0
        part, learned = int(parts[rank % len(parts)]), self.known
        batch = self._variant(part, int(level))
        if self.settings.label_inputs:
            learned = learned & draw_hidden(len(learned), self._random(6, epoch, step))
            x = features_and_labels(self._part(part)[0].hiding(learned[batch.nodes]), slice(None))
            batch = self._supervised(replace(batch, x=x.to(self.device)), learned, self._mine)
        assert batch.rows is not None
        nodes = np.concatenate([self._parts[each] for each in parts])
        total = max(1, self.repeats[nodes[learned[nodes]]].sum())
        # A rank with no graph left repeats one at no weight, so that none waits for its gradients.
        share = len(batch.rows) / total if rank < len(parts) or self._count == 1 else 0.0
        return self._on_device(replace(batch, share=float(share)))

    def validation(self) -> Iterator[Batch]:
        parts = range(self._count, len(self._parts)) or range(1)
        return (self._part(part)[1] for part in parts[self.place.rank :: self.place.size])


class SampledNeighbours(Batches):
    """A step is `batch_size` training nodes, split among the workers, with a sample of their neighbours."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert self.settings.batch_size
        self._size, self._sampler = self.settings.batch_size, Sampler(self.encoded.database)
        self._fanouts = self.settings.fanout * (self.settings.layers // len(self.settings.fanout))
        self._train, groups = np.flatnonzero(self.known), self.encoded.database.graph_id
        unknown = ~self.known if groups is None else ~self.known & np.isin(groups, groups[self.known])
        self._unknown = np.flatnonzero(unknown)
        self._order = (-1, self._train)
        self.steps = self._steps_of(len(self._train), self._size)

    def _sample(
        self, encoded: EncodedDatabase, seeds: np.ndarray, random: np.random.Generator, decoys: float
    ) -> tuple[Batch, np.ndarray, list[Hop]]:
        nodes, hops = self._sampler.sample(seeds, self._fanouts, random, decoys)
        blocks = [hop_block(encoded, self.settings, nodes, hop, random).to(self.device) for hop in hops]
        return Batch(features_and_labels(encoded, nodes).to(self.device), blocks, seeds), nodes, hops

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.place
        if self._order[0] != epoch:
            self._order = (epoch, self._random(2, epoch).permutation(self._train))
        everyone = self._order[1][step * self._size : (step + 1) * self._size]
        seeds, random = everyone[rank::size], self._random(3, epoch, step, rank)
        share = len(seeds) / len(everyone)
        seeds = seeds if len(seeds) else everyone[:1]
        if self.settings.self_training:
            count = min(len(seeds) // 2, len(self._unknown) * len(seeds) // len(self._train))
            seeds = np.concatenate([seeds, random.choice(self._unknown, count, replace=False)])
        level = self._random(4, epoch, step).integers(DECOY_LEVELS)  # shared, so that workers take equally long
        encoded = self.encoded
        if self.settings.label_inputs:
            encoded = encoded.hiding(seeds).hiding(draw_hidden(len(self.known), self._random(6, epoch, step)))
        batch, nodes, hops = self._sample(encoded, seeds, random, self.settings.decoys * level / (DECOY_LEVELS - 1))
        constraints = []
        if self.constraints is not None:
            constraints = [
                self.constraints.of(self.encoded, block, nodes, hop.false, random, sampled=True)
                for block, hop in zip(batch.blocks, hops, strict=True)
            ]
        return self._on_device(replace(self._supervised(batch, self.known), constraints=constraints, share=share))

    def validation(self) -> Iterator[Batch]:
        # The same sample in every epoch, so that epochs differ only in their weights.
        nodes = np.flatnonzero(self.val)
        size = min(self._size, -(-len(nodes) // self.place.size))
        for start in range(0, len(nodes), size)[self.place.rank :: self.place.size]:
            yield self._sample(self.encoded, nodes[start : start + size], self._random(5, start), 0.0)[0]
