"""Ranks edges by how likely they are to be false, with no list of false ones to learn from."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from margat import _workers
from margat._progress import step
from margat.analysis.decoys import KINDS, draw_decoys
from margat.analysis.edge_features import SHOWN, EdgeFeatures
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.judge import Judge
from margat.analysis.link_rows import Verdict, is_judged_by_rows, judged_by_rows
from margat.analysis.links import given_edges
from margat.database import Database
from margat.database.ids import graph_column, node_names
from margat.database.noise import add_copies
from margat.errors import MargatError, warn
from margat.run.run import Prepared, Run
from margat.tables.split_names import TRAIN, VAL
from margat.tasks import Numbers, Task
from margat.training.memory import large_zeros
from margat.trust.judge import NO_SIGN
from margat.trust.trust import DOUBTFUL

MEANING = "An edge counts as false if it looks like a link between unrelated nodes, or one made to cross classes."

_DECOY_SHARE = 0.15  # few, so that they change the graph little
_EXAMPLES = 30_000  # decoys in all
_MOST_ROUNDS = 10
_CHUNK = 1 << 15  # edges that are scored at once
_TABLE_ROWS = 1 << 19
_FEWEST_DECOYS = 10
# Shares of edges that are like decoys. On the clean `actor`, whose links ignore its classes, 0.3 are; on Cora with as
# many false edges as true ones, 0.52.
_MOSTLY_RANDOM, _MANY_RANDOM = 0.7, 0.1
_LEAST_HOMOPHILY = 0.1  # adjusted for chance
_SIGNS = (
    "the two seem to be of different classes",
    "no neighbour is shared",
    "the features are less alike than along most edges",
    "screening set it aside",
)


def _by_kind(analysis: GraphAnalysis, edges: np.ndarray) -> dict[int, np.ndarray]:
    """The places among these given edges of each kind's."""
    types = analysis.given.topology.edge_type
    if types is None:
        return {0: np.arange(len(edges), dtype=np.int32)}
    return {int(kind): np.flatnonzero(types[edges] == kind) for kind in np.unique(types[edges])}


def _as_on_first_rank(array: np.ndarray) -> np.ndarray:
    return _workers.by_first(lambda: [array])[0]


def _judges(analysis: GraphAnalysis, edges: np.ndarray) -> dict[int, Judge]:
    """For each kind of edge that has enough. Given edges and decoys are measured in the same graphs."""
    database, random = analysis.given, np.random.default_rng([analysis.seed, 2_000_003])
    pools = {kind: edges[places] for kind, places in _by_kind(analysis, edges).items()}
    counts = {kind: int(np.clip(_DECOY_SHARE * len(pool), 6, _EXAMPLES / len(pools))) for kind, pool in pools.items()}
    given, decoys = defaultdict(list), defaultdict(list)
    for _ in range(min(_MOST_ROUNDS, -(-_EXAMPLES // sum(counts.values())))):
        originals = np.concatenate([random.choice(pool, counts[kind]) for kind, pool in pools.items()])
        kinds, ways = np.repeat(list(pools), list(counts.values())), np.arange(len(originals)) % len(KINDS)
        pairs = draw_decoys(analysis, originals, ways, random)
        noisy, added = add_copies(database, _as_on_first_rank(pairs), originals)
        features = EdgeFeatures(analysis.of_other_edges(noisy), analysis)
        of_decoys = features.of(slice(database.num_edges, None))[1]
        for kind, pool in pools.items():
            sample = random.choice(pool, min(len(pool), 2 * counts[kind]), replace=False)
            given[kind].append(features.of(sample)[1])
            for way in range(len(KINDS)):
                decoys[kind, way].append(of_decoys[(kinds[added] == kind) & (ways[added] == way)])
        del noisy, features  # a second copy of the graph, which a kernel's first compilation would keep with this frame
    judges = {}
    for kind, examples in given.items():
        groups = [np.concatenate(examples), *(np.concatenate(decoys[kind, way]) for way in range(len(KINDS)))]
        if min(map(len, groups)) >= _FEWEST_DECOYS:
            judges[kind] = Judge(groups[0], groups[1:], analysis.seed)
    return judges


@dataclass(frozen=True)
class EdgeScores:
    edges: np.ndarray  # places in the given graph's `edge_index`
    suspicion: np.ndarray
    shown: np.ndarray  # `[edges, SHOWN]`
    judged: np.ndarray  # flags those whose suspicion is a probability. No other's is above one half.
    false_share: float | None  # an estimate, of the edges that could be judged
    shares: dict[str, float | None]  # the same for each kind of edge, where they have kinds
    reasons: pl.Series | None  # of the edges that were judged by their rows, with null for any other


def _judged(features: EdgeFeatures, judge: Judge | None, edges: np.ndarray, part: np.ndarray) -> list[np.ndarray]:
    if judge is None:
        return [features.shown(edges[part])]
    shown, rows = features.of(edges[part])
    return [shown, judge.suspicion(rows)]


def _is_telling(analysis: GraphAnalysis, judge: Judge, edges: np.ndarray) -> bool:
    """Many edges like decoys are false only if true ones are unlike decoys, which the labels must bear out."""
    if not _MANY_RANDOM < (share := judge.shares.sum()) <= _MOSTLY_RANDOM:
        return bool(share <= _MANY_RANDOM)
    database, examples = analysis.given, analysis.examples
    labels = examples[examples.flags(TRAIN, VAL)].labels_by_row(database.topology.num_nodes)
    homophily = analysis.task.homophily(database.edge_index[:, edges], labels)
    return homophily is not None and homophily[1] > _LEAST_HOMOPHILY


def _by_model(analysis: GraphAnalysis, judge: Judge, edges: np.ndarray, suspicion: np.ndarray) -> Verdict:
    """An edge that the model does without has the run's own doubt, since a forged edge may be unlike every decoy.

    But where the judge suspects those edges too, they are like its decoys, and it ranks them better.
    """
    share, given = float(judge.shares.sum()), analysis.encoded.given
    aside = np.zeros(len(edges), bool) if given is None else given.aside[edges]
    if aside.any() and suspicion[aside].mean() < DOUBTFUL:
        suspicion = np.where(aside, analysis.run.trust.doubts(analysis.given, analysis.beliefs)[edges], suspicion)
        share = max(share, float(suspicion.mean()))
    return Verdict(edges, suspicion, share, _is_telling(analysis, judge, edges[~aside]))


def _warn_of_no_share(kind: str, verdict: Verdict | None) -> None:
    edges = f"edges in {kind}" if kind else "edges"
    if verdict is None:
        warn(
            f"The graph is too small or too dense to compare its {edges} with random ones, so each gets a suspicion "
            "of 0.5."
        )
    else:
        warn(
            f"Too many {edges} look no different from random ones, so their suspicion says little. It only orders "
            "them, and none counts as a suspect."
        )


def _verdicts(analysis: GraphAnalysis, edges: np.ndarray, proper: np.ndarray) -> tuple[dict[int, Verdict], np.ndarray]:
    """For each kind of edge that has enough `proper` ones; and what is `SHOWN` of each edge."""
    database, by_rows = analysis.given, is_judged_by_rows(analysis.given, edges)
    whole = analysis if analysis.encoded.given is None else analysis.of_other_edges(database)
    judges = _judges(analysis, edges[proper & ~by_rows]) if (proper & ~by_rows).any() else {}
    verdicts = judged_by_rows(database, edges[proper & by_rows], analysis.run.trust.judges, analysis.seed)
    features, shown = EdgeFeatures(whole, analysis), large_zeros(len(edges), len(SHOWN))
    if judges:
        features.prepare()
    for kind, places in _by_kind(analysis, edges).items():
        parts, suspicions = np.split(places, range(_CHUNK, len(places), _CHUNK)) if len(places) else [], []
        results = _workers.in_turns(parts, partial(_judged, features, judges.get(kind), edges))
        for part, (of_part, *suspicion) in zip(parts, results, strict=True):
            shown[part] = of_part
            suspicions += suspicion
        if kind in judges:
            verdicts[kind] = _by_model(analysis, judges[kind], edges[places], np.concatenate(suspicions))
    return verdicts, shown


@step("Weighing the edges")
def edge_scores(analysis: GraphAnalysis, chosen: np.ndarray | None = None) -> EdgeScores:
    """Of each of the user's edges, or of the `chosen` ones, which are in ascending order."""
    database, own = analysis.given, given_edges(analysis.given)
    edges = np.arange(database.num_edges, dtype=np.int32) if chosen is None else chosen
    edges = edges if own is None else np.intersect1d(edges, own)
    proper = database.edge_index[0, edges] != database.edge_index[1, edges]  # a loop links nothing
    verdicts, shown = _verdicts(analysis, edges, proper)
    suspicion, judged = np.full(len(edges), 0.5), np.zeros(len(edges), bool)
    false, shares = 0.0, dict[str, float | None]()
    for kind, places in _by_kind(analysis, edges).items():
        name, verdict = database.topology.kinds[kind].name if database.topology.typed else "", verdicts.get(kind)
        if verdict is not None:
            suspicion[np.searchsorted(edges, verdict.edges)] = verdict.suspicion / (1 if verdict.is_telling else 2)
        if verdict is not None and verdict.is_telling:
            false += verdict.share * len(places)
            judged[places], shares[name] = True, verdict.share
        elif len(places):
            shares[name] = None
            _warn_of_no_share(name, verdict)
    suspicion[~proper] = 0
    false_share = float(false / judged.sum()) if judged.any() else None
    shares = shares if database.topology.typed else {}
    return EdgeScores(edges, suspicion, shown, judged, false_share, shares, _reasons_by_rows(edges, verdicts))


def _reasons_by_rows(edges: np.ndarray, verdicts: dict[int, Verdict]) -> pl.Series | None:
    if not (worded := [each for each in verdicts.values() if each.reasons is not None]):
        return None
    reasons = pl.repeat(None, len(edges), dtype=pl.String, eager=True)
    for verdict in worded:
        reasons = reasons.scatter(np.searchsorted(edges, verdict.edges), verdict.reasons)
    return reasons


def _signs(analysis: GraphAnalysis, scores: EdgeScores) -> np.ndarray:
    """For each edge, a bit for each of `_SIGNS` that it shows."""
    _, similarity, shared, agreement = scores.shown.T
    aside = analysis.encoded.given
    unalike = similarity < (np.quantile(similarity, 0.25) if len(similarity) else 0) + 1e-9
    signs = [
        agreement < np.median(agreement) / 2 if len(agreement) else agreement > 0,
        (shared == 0) & (shared > 0).any(),
        unalike & bool(analysis.database.x.shape[1]) & ~unalike.all(),
        np.zeros(len(shared), bool) if aside is None else aside.aside[scores.edges],
    ]
    return np.packbits(np.stack(signs), 0, "little")[0]


def for_task(task: Task, text: str) -> str:
    """A number has no classes."""
    if not isinstance(task, Numbers):
        return text
    return text.replace("be of different classes", "have very different values").replace(
        "cross classes", "join unlike values"
    )


def _reasons(task: Task, signs: np.ndarray) -> pl.Series:
    texts = ["; ".join(text for bit, text in enumerate(_SIGNS) if code >> bit & 1) for code in range(1 << len(_SIGNS))]
    texts[0] = NO_SIGN
    return pl.Series([for_task(task, text) for text in texts]).gather(signs)


def audit_chunks(analysis: GraphAnalysis, scores: EdgeScores) -> Iterator[pl.DataFrame]:
    """The most suspicious first. The last column, `edge`, is each one's place in the given graph's `edge_index`."""
    database, signs, ranking = analysis.given, _signs(analysis, scores), np.argsort(-scores.suspicion, kind="stable")
    all_nodes = np.arange(database.topology.num_nodes)
    names = node_names(database, all_nodes)
    labels = {
        "label": analysis.text(analysis.examples.labels, all_nodes),
        "prediction": analysis.text(analysis.decided, all_nodes),
    }
    for order in np.split(ranking, range(_TABLE_ROWS, len(ranking), _TABLE_ROWS)):
        edges, shown = scores.edges[order], scores.shown.take(order, 0)
        ends = dict(zip(("source", "target"), database.edge_index.take(edges, 1), strict=True))
        reasons = _reasons(analysis.task, signs[order])
        columns = {
            **{end: names.gather(nodes) for end, nodes in ends.items()},
            "suspicion": scores.suspicion[order],
            **{name: pl.Series(shown[:, column], nan_to_null=True) for column, name in enumerate(SHOWN)},
            **{f"{end}_{kind}": text.gather(nodes) for kind, text in labels.items() for end, nodes in ends.items()},
            **graph_column(database, ends["source"]),
            **database.edges.origins(edges),
            "reason": reasons if scores.reasons is None else scores.reasons.gather(order).fill_null(reasons),
            "edge": edges,
        }
        yield pl.DataFrame(columns).with_columns(pl.col("shared_neighbours").cast(pl.Int32))


def audit_table(analysis: GraphAnalysis, scores: EdgeScores) -> pl.DataFrame:
    return pl.concat(audit_chunks(analysis, scores))


def audit_edges(analysis: GraphAnalysis) -> pl.DataFrame:
    return audit_table(analysis, edge_scores(analysis))


def edges_to_cut(database: Database, scores: EdgeScores, threshold: float) -> np.ndarray:
    """The suspects that are rows of a table of edges. A link column's can't be cut without their rows."""
    may_go, topology = scores.judged, database.topology
    if database.tables is not None and topology.edge_type is not None:
        of_edge_table = np.array([kind.table in database.tables.schema.edge_tables for kind in topology.kinds])
        may_go = may_go & of_edge_table[topology.edge_type[scores.edges]]
    if not may_go.any():
        raise MargatError(
            "The audit can't tell this graph's edges from random ones, so --cleaned would cut true ones. Leave it "
            "out, and keep your own table."
        )
    return scores.edges[may_go & (scores.suspicion > threshold)]


def cleaning_effects(run: Run, prepared: Prepared, removed: np.ndarray) -> dict[str, Any]:
    """What removing these given edges does: to the nodes, and to this same model's validation score."""
    scoring, val = prepared.encoded, prepared.examples[prepared.examples.flags(VAL)]
    database = scoring.database if scoring.given is None else scoring.given.database
    flags = np.zeros(database.num_edges, bool)
    flags[removed] = True
    cleaned = database.without_edges(flags)
    linked = [
        (each.topology.in_degree + each.topology.out_degree > 0)[: database.num_nodes] for each in (database, cleaned)
    ]
    scores: list[float | None] = [None, None]
    if len(val):
        versions = (run.encoded(each, scoring.known_labels) for each in (database, cleaned))
        outputs = (run.fair(prepared, run.outputs(each)).outputs[val.rows] for each in versions)
        scores = [run.task.score(run.settings.metric, val.labels, run.task.predictions(each)) for each in outputs]
    return {
        "removed_edges": len(removed),
        "nodes_left_without_edges": int((linked[0] & ~linked[1]).sum()),
        "metric": run.settings.metric,
        "validation_before": scores[0],
        "validation_after": scores[1],
    }
