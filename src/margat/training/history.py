"""The batches of the network for dated tables, and what the margin losses compare in one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from margat.database import Examples
from margat.features.recent_rows import RecentRows, Rows
from margat.graph.adjacency import Adjacency
from margat.kernels import Members, Relations
from margat.nn.history import HistoryInputs
from margat.nn.negatives import Negatives
from margat.nn.network import Block
from margat.training.batches import Batch, Batches
from margat.training.job import Job

CHUNK = 2048  # examples that are predicted together


class Cells(NamedTuple):
    """The inputs of some examples that no sampling changes."""

    own: Tensor
    summaries: Tensor
    start: Tensor

    def at(self, places: np.ndarray) -> "Cells":
        return Cells(*(each[places] for each in self))


def joined_rows(ways: list[Rows], examples: int) -> Rows:
    """With each row's owner as its target in the block, and no values."""
    none = np.empty(0, np.int64)
    owners = np.concatenate([none, *(place * examples + rows.owners for place, rows in enumerate(ways))])
    keys, nodes = (np.concatenate([none, *(getattr(rows, name) for rows in ways)]) for name in ("keys", "nodes"))
    return Rows(owners, keys, nodes, none, np.concatenate([none > 0, *(rows.has_label for rows in ways)]))


def network_inputs(cells: Cells, ways: list[Rows], *, attends: bool) -> tuple[HistoryInputs, Block]:
    owners = joined_rows(ways, len(cells.own)).owners
    counts = np.bincount(owners, minlength=len(ways) * len(cells.own))
    adjacency = Adjacency.from_arrays(np.r_[0, np.cumsum(counts)], np.arange(len(owners)), len(owners))
    shares = None if attends else torch.tensor(1 / counts[owners], dtype=torch.float32)
    return HistoryInputs(*cells, [torch.from_numpy(rows.values) for rows in ways]), Block(adjacency, shares)


@dataclass(frozen=True)
class OthersRows:
    """The negatives of L_g: rows that other examples of the batch reached by the same way, from another key."""

    bounds: Tensor  # where each way's rows begin
    pointer: Tensor  # and each target's
    keys: Tensor

    def draw(self, weights: Tensor, targets: int, count: int) -> Negatives:
        totals = torch.cat([weights.new_zeros(1), weights + 1e-3]).cumsum(0)
        per_way = targets // (len(self.bounds) - 1) * count
        starts, stops = (each.repeat_interleave(per_way) for each in (self.bounds[:-1], self.bounds[1:]))
        chances = torch.lerp(totals[starts], totals[stops], torch.rand_like(totals[starts]))
        drawn = torch.searchsorted(totals[1:], chances).clamp(max=len(weights) - 1)
        own = self.pointer[:-1].clamp(max=len(weights) - 1).repeat_interleave(count)
        found = (self.keys[drawn] != self.keys[own]) & (starts <= drawn) & (drawn < stops)
        pairs = Adjacency(torch.arange(0, len(drawn) + 1, count, device=drawn.device), drawn.int(), len(weights))
        return Negatives(pairs, found.byte(), None)


class HistoryBatches(Batches):
    """`cells` are those of the job's training examples, and then of its validation examples."""

    def __init__(self, job: Job, recent: RecentRows, cells: Cells) -> None:
        super().__init__(job)
        self._recent, self._cells = recent, cells
        self._size = min(self.settings.batch_size or len(job.train), len(job.train))
        self.steps = self._steps_of(len(job.train), self._size)

    def _of(self, examples: Examples, places: np.ndarray, ways: list[Rows]) -> Batch:
        x, block = network_inputs(self._cells.at(places), ways, attends=self.settings.attends)
        return Batch(x.to(self.device), [block.to(self.device)], examples.rows)

    def _constraint(self, batch: Batch, ways: list[Rows]) -> tuple[Relations, OthersRows]:
        """L_b sets the rows whose known label is the example's against those whose known label is not."""
        rows, adjacency = joined_rows(ways, len(batch.nodes)), batch.blocks[0].adjacency
        judged = np.flatnonzero(rows.has_label)
        pairs = np.r_[rows.nodes[judged], batch.nodes[rows.owners[judged] % len(batch.nodes)]]
        places, is_alike = torch.arange(len(judged)), np.zeros(len(rows.nodes), bool)
        targets = torch.from_numpy(self.targets[pairs])
        is_alike[judged] = self.task.alike(targets, places, places + len(judged), self.settings).numpy()
        is_unlike = rows.has_label & ~is_alike
        same, different, trusted = (
            Members.where(adjacency, self._tensor(flags)) for flags in (is_alike, is_unlike, ~is_unlike)
        )
        boundary_pairs = (same.pointer.diff() * different.pointer.diff()).sum()
        bounds = self._tensor(np.cumsum([0, *(len(each.nodes) for each in ways)]))
        negatives = OthersRows(bounds, adjacency.pointer, self._tensor(rows.keys))
        return Relations(same, different, trusted, trusted.pointer.diff(), boundary_pairs), negatives

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.place
        everyone = self._random(2, epoch, step).choice(len(self.job.train), self._size, replace=False)
        places = everyone[rank::size] if rank < len(everyone) else everyone[:1]
        examples = self.job.train[places]
        ways = self._recent.of(examples, self._random(3, epoch, step, rank))
        batch = self._supervised(self._of(examples, places, ways), self.known)
        constraints = [self._constraint(batch, ways)] if self.settings.constrained and ways else []
        return replace(batch, constraints=constraints, share=len(everyone[rank::size]) / len(everyone))

    @cached_property
    def _validation(self) -> list[Batch]:
        train, val, (rank, size, _) = self.job.train, self.job.val, self.place
        parts = np.split(np.arange(len(val)), range(CHUNK, len(val), CHUNK))[rank::size]
        return [self._of(val[part], len(train) + part, self._recent.of(val[part])) for part in parts]

    def validation(self) -> Iterator[Batch]:
        return iter(self._validation)
