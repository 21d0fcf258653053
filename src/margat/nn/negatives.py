"""Layer-wise sampling of the non-neighbours that the structure loss compares with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from margat import kernels
from margat.graph.adjacency import Adjacency
from margat.nn.attention import Trace


class Negatives(NamedTuple):
    pairs: Adjacency  # the same number of sources for each target
    found: Tensor  # uint8 per pair; 0 where the target has no negative to give
    evidence: Tensor | None  # the last of each pair's edge features


class NegativeSource(Protocol):
    def draw(self, weights: Tensor, targets: int, count: int) -> Negatives: ...


def importance(trace: Trace, *, uniform: bool) -> Tensor:
    """Each source's chance of being drawn, up to a factor: its column sum of attention (proposition 2)."""
    if uniform:
        return trace.weights.new_ones(trace.adjacency.num_sources)
    return kernels.sampler(trace.weights).column_sums(trace.adjacency, trace.weights)


def _regular(sources: Tensor, count: int, num_sources: int) -> Adjacency:
    return Adjacency(torch.arange(0, sources.shape[0] + 1, count, device=sources.device), sources, num_sources)


@dataclass(frozen=True)
class Pool:
    """Where a layer's negatives come from: its sources, less each target's `neighbours`."""

    neighbours: Adjacency
    ids: Tensor | None = None  # the sources' numbers in `neighbours`, for a sampled batch
    groups: Tensor | None = None  # each source's graph
    evidence: Callable[[Adjacency], Tensor] | None = None

    def draw(self, weights: Tensor, targets: int, count: int) -> Negatives:
        sources = weights.shape[0]
        groups = None if self.groups is None else self.groups[:sources]
        drawn, found = kernels.sampler(weights).draw_negatives(
            weights, targets, count, self.neighbours, self.ids, groups
        )
        pairs = _regular(drawn, count, sources)
        return Negatives(pairs, found, None if self.evidence is None else self.evidence(pairs))


@dataclass(frozen=True)
class Shortlist:
    """Uniform negatives drawn beforehand on the host, to be resampled by importance on a device.

    This serves an accelerator when the full graph or its evidence stays on the host. It approaches
    `Pool`'s distribution as the list grows.
    """

    sources: Tensor  # [targets, length]
    found: Tensor
    evidence: Tensor | None

    @classmethod
    def of(cls, pool: Pool, adjacency: Adjacency, length: int, device: torch.device) -> "Shortlist":
        pairs, found, evidence = pool.draw(torch.ones(adjacency.num_sources), adjacency.num_targets, length)
        sources, found = (x.view(-1, length).to(device) for x in (pairs.sources, found))
        return cls(sources, found, None if evidence is None else evidence.to(device))

    def draw(self, weights: Tensor, targets: int, count: int) -> Negatives:
        chances = (weights[self.sources] * self.found).unsqueeze(1).expand(-1, count, -1)
        choice = (chances / torch.empty_like(chances).exponential_()).argmax(2)  # the exponential race
        places = (choice + torch.arange(targets, device=choice.device)[:, None] * chances.shape[2]).flatten()
        found = (chances[:, 0].flatten()[places] > 0).byte()
        pairs = _regular(self.sources.flatten()[places], count, len(weights))
        return Negatives(pairs, found, None if self.evidence is None else self.evidence[places])
