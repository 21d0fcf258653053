"""How well held-out links are found: among every target, beside plain lists; and, second, against random targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from margat._progress import step
from margat.links.candidates import most_popular, own_recent
from margat.links.graph import LinkGraph, Views
from margat.links.holdout import Round
from margat.links.sampling import pairs_of, random_targets, some_sources
from margat.links.scorer import Scorer
from margat.tasks.metrics import average_precision, roc_auc

_MOST_SOURCES, _MOST_PAIRS = 2000, 4000
_CLEAR = 2.576  # standard errors, which chance exceeds once in 100
_VERDICTS = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
NAMES = {"recall": "recall", "ndcg": "NDCG", "map": "MAP"}


def _ndcg(hits: np.ndarray, counts: np.ndarray, top: int) -> np.ndarray:
    gains = 1 / np.log2(np.arange(top) + 2)
    return hits @ gains[: hits.shape[1]] / gains.cumsum()[np.minimum(counts, top) - 1]


def list_scores(hits: np.ndarray, counts: np.ndarray, top: int) -> dict[str, float]:
    """`hits` flags each source's list, and `counts` says how many links each has to find."""
    ranks, possible = np.arange(1, hits.shape[1] + 1), np.minimum(counts, top)
    return {
        "recall": float(np.mean(hits.sum(1) / counts)),
        "ndcg": float(np.mean(_ndcg(hits, counts, top))),
        "map": float(np.mean((hits * hits.cumsum(1) / ranks).sum(1) / possible)),
    }


def _verdict(graph: LinkGraph, views: Views, gains: np.ndarray) -> str:
    """By a paired test of each list's `gains` over a plain one. All the lists of one source are one observation."""
    by_source = np.bincount(views.nodes, gains)
    # An undirected link is in the lists of both its ends, which at worst doubles the variance.
    error = np.sqrt(np.square(by_source).sum() * (1 if graph.links.oriented else 2))
    if abs(by_source.sum()) <= _CLEAR * error:
        return "unclear"
    return "better" if by_source.sum() > 0 else "worse"


def comparisons(scores: dict[str, Any]) -> list[str]:
    """A sentence for each plain list that the model was tested against."""
    return [
        f"It is {_VERDICTS[each['verdict']]} the plain list {name!r}."
        for name, each in scores["baselines"].items()
        if "verdict" in each
    ]


def _hits(graph: LinkGraph, lists: np.ndarray, links: np.ndarray) -> np.ndarray:
    return np.isin(graph.keys(np.arange(len(lists))[:, None], lists), links) & (lists >= 0)


def _against_random(
    scorer: Scorer, views: Views, links: np.ndarray, random: np.random.Generator
) -> dict[str, float | None]:
    """Each link against one random target of its source."""
    graph = scorer.graph
    places, targets = np.divmod(random.permutation(links)[:_MOST_PAIRS], graph.size)
    exists = graph.known_from[targets] < views.times[places]  # as every random one does, so that this tells nothing
    places, targets = places[exists], targets[exists]
    others = random_targets(graph, views.times[places], random)[0]
    is_no_link = graph.may_link(views.nodes[places], others) & ~np.isin(graph.keys(places, others), links)
    if not graph.dated:
        is_no_link &= ~graph.are_linked(views.nodes[places], others)
    if not is_no_link.any():
        return {"roc_auc": None, "average_precision": None}
    logits = scorer.logits(
        pairs_of(graph, views, np.r_[places, places[is_no_link]], np.r_[targets, others[is_no_link]])
    )
    labels = np.arange(len(logits)) < len(places)
    return {"roc_auc": roc_auc(labels, logits), "average_precision": average_precision(labels, logits)}


def scores_of(scorer: Scorer, held: Round, top: int, *, new_only: bool) -> dict[str, Any]:
    """Means over the sources that gain a link. A link that is no candidate counts as missed."""
    scorer, graph = replace(scorer, reader=replace(scorer.reader, graph=held.graph)), held.graph
    random = np.random.default_rng(0)
    views, links = some_sources(held, _MOST_SOURCES, random)
    counts = np.bincount(links // graph.size)
    with step("Scoring the held-out links"):
        found = scorer.candidates(views, top, new_only=new_only)
        plain = {"most popular": most_popular(scorer.reader, views, top, new_only=new_only)}
        if not new_only:
            plain["own recent"] = own_recent(scorer.reader, views, top)
        hits, baselines = _hits(graph, scorer.ranked(views, found, top)[0], links), {}
        for name, lists in plain.items():
            theirs = _hits(graph, lists, links)
            gains = _ndcg(hits, counts, top) - _ndcg(theirs, counts, top)
            baselines[name] = list_scores(theirs, counts, top) | {"verdict": _verdict(graph, views, gains)}
        return {
            "sources": len(counts),
            "links": len(links),
            "top": top,
            **list_scores(hits, counts, top),
            "candidate_recall": float(np.mean(_hits(graph, found.targets, links).sum(1) / counts)),
            "baselines": baselines,
            "against_random": _against_random(scorer, views, links, random),
        }
