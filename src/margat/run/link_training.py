"""From a graph to a `LinkRun`."""

from dataclasses import replace

import numpy as np

from margat.config import Request
from margat.config.links import link_settings
from margat.errors import warn
from margat.links.columns import NodeColumns, Topics
from margat.links.graph import LinkGraph
from margat.links.holdout import Round, holdout_of
from margat.links.inputs import PairReader, spans_for
from margat.links.ranker import Ranker
from margat.links.sampling import Sampler
from margat.links.scorer import Scorer
from margat.links.scores import scores_of
from margat.reading.dataset import Dataset
from margat.run.link_run import LinkRun

_TRAINING_LINKS, _VALIDATION_LINKS = 40_000, 8000
_REPEATS = 0.01  # of the links: with fewer, repeats are not recommended
_TOP = 10


def _repeat_share(graph: LinkGraph, rounds: list[Round]) -> float:
    if graph.links.times is None:
        return 0.0
    are_repeats = [graph.links.times.known[graph.places_of(*held.links.ends)] < held.links.time for held in rounds]
    return float(np.concatenate(are_repeats).mean())


def link_graph(dataset: Dataset, text_model: str | None = None, device: str = "cpu") -> LinkGraph:
    """With what training may see."""
    graph = LinkGraph.of(dataset.encoded_with(text_model, device), loops=True)
    graph = graph if graph.as_of is None else graph.before(graph.as_of)
    return replace(graph, loops=bool(graph.is_loop.any()))


def train_links(dataset: Dataset, request: Request, device: str) -> LinkRun:
    settings, seed = link_settings(request), request.seed
    graph = link_graph(dataset, settings.text_model, device)
    database, holdout, spans = graph.database, holdout_of(graph, seed, _TRAINING_LINKS), spans_for(graph)
    topics = Topics.fit(graph, graph.asked.times[-1] if graph.dated else None)
    reader = PairReader.of(graph, NodeColumns(graph, topics), spans, settings)
    vectors, repeats = reader.columns.topics, _repeat_share(graph, holdout.train) >= _REPEATS

    sampler = Sampler(reader, seed, new_only=not repeats)
    train, val = sampler.sample(holdout.train, _TRAINING_LINKS), sampler.sample([holdout.val], _VALIDATION_LINKS)
    ranker = Ranker.fit(train, val, vectors, settings, seed, device)
    scores = scores_of(Scorer(reader, ranker), holdout.test, _TOP, new_only=not repeats)
    for name, plain in scores["baselines"].items():
        if plain["verdict"] == "worse":
            warn(f"On the test links, the model does worse than the plain list {name!r}.")

    train = sampler.sample(holdout.whole, _TRAINING_LINKS)
    times = None if graph.events is None else graph.events.times
    return LinkRun(
        request=request,
        settings=settings,
        schema=None if database.encoder is None else database.schema,
        encoder=database.encoder,
        source=dataset.source or {},
        metrics={"test": scores},
        directed=graph.links.oriented,
        topics=topics,
        spans=spans,
        repeats=repeats,
        loops=graph.loops,
        ranker=ranker,
        refit=ranker.refitted(train, vectors, settings, seed, device),
        learned_until=None if times is None else float(times.known.max()),
    )
