"""The pairs that the ranker learns from: held-out links, some of their sources' candidates, and a few random targets.

The ranker learns the odds of a link, plus the logarithm of how rarely such a pair was drawn. So its own output is a
probability, among the candidates and beyond them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat._arrays import distinct
from margat._progress import step
from margat.database import Examples
from margat.links.candidates import COUNT, candidates
from margat.links.graph import LinkGraph, Views
from margat.links.holdout import Round
from margat.links.inputs import Inputs, PairReader

_NEAR, _FAR = 4.0, 0.7  # candidates and random targets that are drawn for each link
_FEWEST_DRAWN = 60_000  # of both, where the links are few
_HEAD = 8  # a candidate's chance of being drawn halves by this place in its list


class Sample(NamedTuple):
    inputs: Inputs
    labels: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    is_random: np.ndarray

    @classmethod
    def joined(cls, parts: list["Sample"]) -> "Sample":
        inputs, *arrays = zip(*parts, strict=True)
        return cls(Inputs.joined(list(inputs)), *map(np.concatenate, arrays))

    def only(self, kept: np.ndarray) -> "Sample":
        inputs = self.inputs._replace(x=self.inputs.x[kept], ends=self.inputs.ends[:, kept])
        return Sample(inputs, *(each[kept] for each in self[1:]))


def random_targets(graph: LinkGraph, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One of those that exist at each time, or -1; and how many do."""
    targets = np.arange(graph.targets.start, graph.targets.stop)
    targets = targets[np.lexsort((graph.hashes[targets], graph.known_from[targets]))]
    counts = np.searchsorted(graph.known_from[targets], times)
    return np.where(counts > 0, targets[(random.random(len(times)) * counts).astype(int)], -1), counts


def pairs_of(graph: LinkGraph, views: Views, places: np.ndarray, targets: np.ndarray) -> Examples:
    return Examples.of_pairs(views.nodes[places], targets, views.times[places] if graph.dated else None)


def some_sources(held: Round, most: int, random: np.random.Generator) -> tuple[Views, np.ndarray]:
    """Of those that gain links.

    The second result has a key for each of their links: of its source's place, and its target.
    """
    views, places = held.sources()
    order = np.lexsort((held.graph.hashes[views.nodes], views.times))[random.permutation(len(views.nodes))]
    chosen = np.sort(order[:most])
    kept = np.isin(places, chosen)
    return views.take(chosen), np.unique(
        held.graph.keys(np.searchsorted(chosen, places[kept]), held.links.ends[1][kept])
    )


def _of_round(
    reader: PairReader, held: Round, most_links: int, least_drawn: float, new_only: bool, random: np.random.Generator
) -> Sample:
    graph, (views, links) = held.graph, some_sources(held, most_links // 2, random)
    active, idle = len(views.nodes), held.idle_sources()
    due = len(idle) * active / len(held.sources()[0].nodes)  # the idle sources that would come with these
    idle = random.permutation(idle[np.argsort(graph.hashes[idle])])[: min(active, int(np.ceil(due)))]
    views = Views(*map(np.concatenate, zip(views, Views.of(idle, held.time), strict=True)))
    count = len(views.nodes)

    thinned = min(1, most_links / len(links))
    per_source = max(thinned * len(links), least_drawn / (_NEAR + _FAR)) / count
    shares = 1 / (_HEAD + np.arange(COUNT))
    chances = (_NEAR * per_source * shares / shares.sum()).clip(0, 1)
    is_drawn = random.random((count, COUNT)) < chances
    owners = np.repeat(np.arange(count), random.poisson(_FAR * per_source, count))
    targets = random_targets(graph, views.times[owners], random)[0]
    is_allowed = graph.may_link(views.nodes[owners], targets)
    if not graph.dated:
        is_allowed &= ~graph.are_linked(views.nodes[owners], targets)
    far, learned = distinct(graph.keys(owners, targets)[is_allowed]), links[random.random(len(links)) < thinned]

    found = candidates(
        reader, views, is_drawn, new_only=new_only, others=np.stack(np.divmod(np.r_[far, learned], graph.size))
    )
    owners, ranks = np.nonzero(found.targets >= 0)
    listed = graph.keys(owners, found.targets[owners, ranks])
    near, far = listed[is_drawn[owners, ranks]], np.setdiff1d(far, listed, assume_unique=True)
    keys = np.sort(np.r_[learned, np.setdiff1d(np.r_[near, far], links, assume_unique=True)])
    places, targets = np.divmod(keys, graph.size)
    _, in_keys, in_listed = np.intersect1d(keys, listed, assume_unique=True, return_indices=True)
    drawn = -np.expm1(-_FAR * per_source / random_targets(graph, views.times[places], random)[1].clip(1))
    drawn[in_keys] = chances[ranks[in_listed]]
    # A link to a target that didn't exist yet could not have been asked about.
    kept = np.flatnonzero(graph.known_from[targets] < views.times[places]) if held.asks_all else np.arange(len(keys))
    kept = kept[np.lexsort((graph.hashes[targets[kept]], places[kept]))]
    weights = np.where(places[kept] < active, 1, due / max(1, len(idle)))
    inputs = reader.inputs(pairs_of(graph, views, places[kept], targets[kept]), found.walked(keys[kept]))
    return Sample(inputs, np.isin(keys[kept], links), np.log(thinned / drawn[kept]), weights, np.isin(keys[kept], far))


class Sampler:
    """Draws from each round once, however many samples it is in."""

    def __init__(self, reader: PairReader, seed: int, *, new_only: bool) -> None:
        self.reader, self.seed, self.new_only = reader, seed, new_only
        self._drawn: dict[Examples, Sample] = {}  # by the round's links

    def sample(self, rounds: list[Round], most_links: int) -> Sample:
        """About `most_links` of the rounds' links, with the pairs that they are compared with."""
        rounds, random, parts = [each for each in rounds if len(each.links)], np.random.default_rng(self.seed), []
        links_each, least_drawn = max(2, most_links // len(rounds)), min(_FEWEST_DRAWN, 2 * most_links) / len(rounds)
        with step("Counting paths", len(rounds)) as progress:
            for held in rounds:
                if (part := self._drawn.get(held.links)) is None:
                    reader = replace(self.reader, graph=held.graph)
                    part = _of_round(reader, held, links_each, least_drawn, self.new_only, random)
                    self._drawn[held.links] = part
                else:  # links and other pairs are thinned alike, so the offsets hold
                    part = part.only(random.random(len(part.labels)) * part.labels.sum() < links_each)
                parts.append(part)
                progress.done += 1
        return Sample.joined(parts)


def loss_of(logits: np.ndarray, sample: Sample) -> float:
    signed = np.where(sample.labels, -1, 1) * (logits + sample.offsets)
    return float(np.average(np.logaddexp(0, signed), weights=sample.weights))
