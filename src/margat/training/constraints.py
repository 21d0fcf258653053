"""What the margin losses compare in one block: its edges sorted by their ends' labels, and its negatives."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from margat._arrays import labelled
from margat.features.encoded import EncodedDatabase
from margat.features.evidence import edge_evidence
from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.relations import sort_edges
from margat.kernels.pairs import Relations
from margat.nn.negatives import NegativeSource, Pool, Shortlist
from margat.nn.network import Block
from margat.training.blocks import in_graph
from margat.training.job import Job
from margat.training.kinds import KindPool, draw_focus, relations_by_kind
from margat.training.stand_ins import StandIns

_SHORTLIST = 8  # candidates per negative

Constraint = tuple[Relations, NegativeSource]


def _pair_evidence(encoded: EncodedDatabase, ids: Tensor | None, pairs: Adjacency) -> Tensor:
    return edge_evidence(encoded, *in_graph(pairs, ids))


class ConstraintMaker:
    def __init__(self, job: Job) -> None:
        self.settings, self.task, self.device = job.plan.settings, job.plan.task, torch.device(job.plan.device)
        topology, predicted = job.encoded.topology, len(job.labels)
        # The nodes of other tables have no label. They borrow the first row's, which `known` rules out.
        self.known = np.pad(labelled(job.labels), (0, topology.num_nodes - predicted))
        self.targets = job.plan.task.targets(job.labels)
        self.stand_ins = StandIns(topology, self.known, predicted) if topology.typed else None

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def _alike(self, nodes: np.ndarray, first: Tensor, second: Tensor) -> Tensor:
        """`first` and `second` are places among `nodes`."""
        targets = self.targets[np.where(nodes < len(self.targets), nodes, 0)]
        return self.task.alike(self._tensor(targets), first, second, self.settings)

    def of(
        self,
        encoded: EncodedDatabase,
        block: Block,
        nodes: np.ndarray,
        false: np.ndarray,
        random: np.random.Generator,
        *,
        sampled: bool,
    ) -> Constraint:
        """`nodes` numbers the block's sources in the job's graph, and `false` flags its decoys.

        A `sampled` block has only some of the nodes of `encoded`.
        """
        database, adjacency, ids = encoded.database, block.adjacency, torch.from_numpy(nodes) if sampled else None
        evidence = partial(_pair_evidence, encoded, ids) if self.settings.evidence else None
        if block.kinds is None or self.stand_ins is None:
            alike = self._alike(nodes, adjacency.sources.long(), adjacency.targets)
            groups = (
                None
                if database.graph_id is None
                else torch.tensor(database.graph_id[nodes] if sampled else database.graph_id)
            )
            relations = sort_edges(adjacency, self._tensor(self.known[nodes]), alike, self._tensor(false))
            return relations, Pool(database.topology.adjacency, ids, groups, evidence)

        host = block.to(torch.device("cpu"))
        assert host.kinds is not None
        sources, targets = nodes[host.adjacency.sources.numpy()], nodes[host.adjacency.targets.numpy()]
        speakers = self.stand_ins.of(sources, targets, random)
        judged = np.flatnonzero(self.known[speakers] & self.known[targets])
        places = torch.arange(len(judged), device=self.device)
        verdicts = np.zeros(len(sources), np.int8)  # 1 for alike, -1 for unlike
        alike = self._alike(np.r_[speakers[judged], targets[judged]], places, places + len(judged))
        verdicts[judged] = np.where(alike.cpu().numpy(), 1, -1)
        verdicts[false] = -1
        focus = draw_focus(host.adjacency, (host.kinds.numpy() > 0) & ~false, random)
        relations = relations_by_kind(block, self._tensor(verdicts), self._tensor(focus))
        return relations, KindPool(database.topology, host, nodes, focus, evidence)

    def on_device(self, constraint: Constraint, block: Block) -> Constraint:
        """For one step. `block` is on the device."""
        relations, pool = constraint
        if self.device.type == "cpu" or not isinstance(pool, Pool):
            return constraint
        if pool.ids is None and pool.evidence is None:
            return relations, Pool(block.adjacency, groups=None if pool.groups is None else pool.groups.to(self.device))
        return relations, Shortlist.of(pool, block.adjacency, _SHORTLIST * self.settings.negatives, self.device)
