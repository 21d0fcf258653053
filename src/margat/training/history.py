"""The batches of the network for dated tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from margat.database import Examples
from margat.features.recent_rows import RecentRows, Rows
from margat.graph.adjacency import Adjacency
from margat.nn.history import HistoryInputs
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
    nodes = np.concatenate([none, *(rows.nodes for rows in ways)])
    return Rows(owners, nodes, none, np.concatenate([none > 0, *(rows.has_label for rows in ways)]))


def network_inputs(cells: Cells, ways: list[Rows], *, attends: bool) -> tuple[HistoryInputs, Block]:
    owners = joined_rows(ways, len(cells.own)).owners
    counts = np.bincount(owners, minlength=len(ways) * len(cells.own))
    adjacency = Adjacency.from_arrays(np.r_[0, np.cumsum(counts)], np.arange(len(owners)), len(owners))
    shares = None if attends else torch.tensor(1 / counts[owners], dtype=torch.float32)
    return HistoryInputs(*cells, [torch.from_numpy(rows.values) for rows in ways]), Block(adjacency, shares)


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

    def batch(self, epoch: int, step: int) -> Batch:
        rank, size, _ = self.place
        everyone = self._random(2, epoch, step).choice(len(self.job.train), self._size, replace=False)
        places = everyone[rank::size] if rank < len(everyone) else everyone[:1]
        examples = self.job.train[places]
        ways = self._recent.of(examples, self._random(3, epoch, step, rank))
        batch = self._supervised(self._of(examples, places, ways), self.known)
        return replace(batch, share=len(everyone[rank::size]) / len(everyone))

    @cached_property
    def _validation(self) -> list[Batch]:
        train, val, (rank, size, _) = self.job.train, self.job.val, self.place
        parts = np.split(np.arange(len(val)), range(CHUNK, len(val), CHUNK))[rank::size]
        return [self._of(val[part], len(train) + part, self._recent.of(val[part])) for part in parts]

    def validation(self) -> Iterator[Batch]:
        return iter(self._validation)
