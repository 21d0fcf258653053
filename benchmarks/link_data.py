"""The published splits of some graphs in `MARGAT_DATA`, and their measures. A model sees only `graph`."""

import datetime
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from linked_data import TABLES
from sklearn.metrics import average_precision_score, roc_auc_score

import margat

LINKS = TABLES.parent / "links"


class Pairs(NamedTuple):
    """Held-out links, and as many pairs that are none."""

    graph: margat.Graph
    later: margat.Graph  # in which they are scored
    pairs: pl.DataFrame
    labels: np.ndarray
    measure: str

    def score(self, scores: np.ndarray) -> float:
        if self.measure == "Hits@100":
            return 100 * np.mean(scores[self.labels] > np.sort(scores[~self.labels])[-100])
        return 100 * (roc_auc_score if self.measure == "ROC AUC" else average_precision_score)(self.labels, scores)


class Lists(NamedTuple):
    graph: margat.Graph
    seen: pl.DataFrame  # source and target, as text, as are those of `wanted`
    wanted: pl.DataFrame
    top: int
    measure: str

    def score(self, lists: pl.DataFrame) -> float:
        """`lists` has each source's targets in order."""
        lists = lists.select(pl.col("source", "target").cast(str))
        ranked, scores = dict(lists.group_by("source").agg("target").rows()), []
        for source, targets in self.wanted.group_by("source").agg("target").rows():
            hits = np.isin(ranked.get(source, [""])[: self.top], targets)
            ranks, possible = np.arange(1, len(hits) + 1), min(len(targets), self.top)
            ndcg = (hits / np.log2(ranks + 1)).sum() / (1 / np.log2(np.arange(possible) + 2)).sum()
            scores.append(ndcg if self.measure.startswith("NDCG") else (hits * hits.cumsum() / ranks).sum() / possible)
        return 100 * np.mean(scores)


def _hidden(x: object, edges: np.ndarray, measure: str, unused: float, seed: int, *, develop: bool) -> Pairs:
    """A tenth tests, and the `unused` share is the published validation part.

    To `develop`, the test is dropped first.
    """
    random, nodes = np.random.default_rng(seed), edges.max() + 1 if x is None else x.shape[0]
    edges = random.permutation(np.unique(np.sort(edges[:, edges[0] != edges[1]], 0), axis=1), axis=1)
    count, drawn = edges.shape[1] // 10, np.sort(random.integers(nodes, size=(2, edges.shape[1])), 0)
    others = drawn[:, (drawn[0] != drawn[1]) & ~np.isin(drawn[0] * nodes + drawn[1], edges[0] * nodes + edges[1])]
    edges = edges[:, count:] if develop else edges
    graph = margat.Graph(x, edges[:, count + int(10 * unused * count) * (not develop) :], ids=np.arange(nodes))
    pairs = np.hstack([edges[:, :count], others[:, :count]])
    return Pairs(
        graph, graph, pl.DataFrame({"source": pairs[0], "target": pairs[1]}), np.arange(2 * count) < count, measure
    )


def plain(name: str, seed: int, develop: bool = False) -> Pairs:
    return _hidden(
        None, pl.read_parquet(LINKS / name / "edges.parquet").to_numpy().T, "ROC AUC", 0, seed, develop=develop
    )


def citations(name: str, seed: int, develop: bool = False) -> Pairs:
    graph = margat.load_dataset(name)
    return _hidden(graph.x, graph.edge_index.astype(np.int64), "Hits@100", 0.05, seed, develop=develop)


def uci(seed: int, develop: bool = False) -> Pairs:
    """The last 15% of the messages, each against one random receiver, as of its own time."""
    messages = pl.read_parquet(LINKS / "uci" / "messages.parquet")
    receivers = messages["target"].unique().sort()
    if develop:
        messages = messages.filter(pl.col("seconds") <= pl.col("seconds").quantile(0.85))
        receivers = messages["target"].unique().sort()
    is_late = pl.col("seconds") > pl.col("seconds").quantile(0.85)
    test = messages.filter(is_late)
    others = test.with_columns(target=np.random.default_rng(seed).choice(receivers, len(test)))
    graphs = [
        margat.read_graph(edges=each, time="seconds", directed=True, predict_links=True)
        for each in (messages.filter(~is_late), messages)
    ]
    return Pairs(*graphs, pl.concat([test, others]), np.arange(2 * len(test)) < len(test), "average precision")


def _as_text(frame: pl.DataFrame, source: str, target: str) -> pl.DataFrame:
    return frame.select(source=pl.col(source).cast(str), target=pl.col(target).cast(str))


def lastfm(seed: int, develop: bool = False) -> Lists:
    parts = [pl.read_parquet(LINKS / "lastfm" / f"{part}.parquet") for part in ("train", "valid", "test")]
    graph = margat.read_graph(parts[0], for_each="user", predict="list(artist)")
    seen, valid, test = (_as_text(part, "user", "artist") for part in parts)
    return Lists(graph, seen, valid if develop else test, 20, "NDCG@20")


def retail(seed: int, develop: bool = False) -> Lists:
    """The products of the 30 days from the cutoff, for the customers who had bought before it."""
    cutoff = datetime.datetime(2011, 10, 10) if develop else datetime.datetime(2011, 11, 9)
    lines = pl.read_parquet(TABLES / "retail" / "lines.parquet").drop_nulls("CustomerID").filter(pl.col("Quantity") > 0)
    past = lines.filter(pl.col("InvoiceDate") < cutoff)
    graph = margat.read_graph(
        past, time="InvoiceDate", for_each="CustomerID", predict="list(StockCode)", within="30d", as_of=cutoff
    )
    following = lines.filter(pl.col("InvoiceDate").is_between(cutoff, cutoff + datetime.timedelta(30), "left"))
    seen, wanted = (_as_text(each, "CustomerID", "StockCode") for each in (past, following))
    return Lists(graph, seen, wanted.unique().join(seen, on="source", how="semi"), 12, "MAP@12")


CASES: dict[str, Callable[..., Pairs | Lists]] = {
    **{name: partial(plain, name) for name in ("usair", "pb", "power")},
    **{name: partial(citations, name) for name in ("cora", "citeseer", "pubmed")},
    "uci": uci,
    "lastfm": lastfm,
    "retail": retail,
}


def score_of(model: margat.LinkPredictor, case: Pairs | Lists) -> float:
    if isinstance(case, Pairs):
        return case.score(model.predict(case.later, case.pairs)["score"].to_numpy())
    sources = case.wanted.join(case.seen, on="source", how="semi")["source"].unique()
    return case.score(model.recommend(case.graph, sources, top=case.top))
