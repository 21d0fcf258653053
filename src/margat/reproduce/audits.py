"""Measures the audits and the explanations on graphs whose false edges and labels are known."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from margat.analysis.audit import edge_scores
from margat.analysis.explanation_table import explain
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.labels import audit_labels
from margat.config import Request
from margat.database import Database
from margat.reading.dataset import Dataset
from margat.run.run import Run
from margat.run.training import train
from margat.tables.split_names import TEST, TRAIN

_TOP = 100
_EXPLAINED, _REMOVED, _FEWEST_NEIGHBOURS = 40, 2, 5
_PLAIN_GCN = {"model": "gcn", "layers": 2, "residual": False}


def _top_share(truth: np.ndarray, scores: np.ndarray, count: int) -> float:
    """Ties are broken at random, since the false edges come last in the list."""
    return float(truth[np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))[:count]].mean())


def _gcn_score(analysis: GraphAnalysis, database: Database, seed: int) -> float | None:
    run = train(Dataset(database, analysis.examples), Request.of("default", seed, **_PLAIN_GCN))
    assert run is not None
    return run.metrics["test"]["accuracy"]


def _edges(analysis: GraphAnalysis, real: int, seed: int) -> dict[str, Any]:
    graph, found = analysis.given, edge_scores(analysis)
    proper, suspicion = graph.edge_index[0] != graph.edge_index[1], found.suspicion
    false, (attention, cosine, shared, agreement) = (found.edges >= real)[proper], found.shown[proper].T
    # The better of two ways to add the signs that need no learning.
    heuristic = max(
        -(cosine + np.log1p(shared)), -(rankdata(cosine) + rankdata(shared)), key=lambda x: roc_auc_score(false, x)
    )
    clue = max(-attention, -cosine, -shared, -agreement, key=lambda x: roc_auc_score(false, x))
    result: dict[str, Any] = {"estimated share": found.false_share, "true share": float(false.mean())}
    for name, scores in (("audit", suspicion[proper]), ("heuristic", heuristic), ("clue", clue)):
        result |= {f"{name} auc": float(roc_auc_score(false, scores)), f"{name} top": _top_share(false, scores, _TOP)}
    if false.mean() > 0.25:
        result |= {
            "gcn noisy": _gcn_score(analysis, graph, seed),
            "gcn cleaned": _gcn_score(analysis, graph.with_edges(graph.edge_index[:, suspicion <= 0.5]), seed),
        }
    return result


def _labels(analysis: GraphAnalysis, clean: Dataset) -> dict[str, Any]:
    nodes, suspicion = (column.to_numpy() for column in audit_labels(analysis).select("node", "suspicion"))
    trained = analysis.examples.part[nodes] == TRAIN
    wrong = (analysis.examples.labels != clean.examples.labels)[nodes][trained]
    return {
        "label auc": float(roc_auc_score(wrong, suspicion[trained])),
        "label top": _top_share(wrong, suspicion[trained], wrong.sum()),
    }


def faithfulness(analysis: GraphAnalysis, seed: int) -> dict[str, float]:
    """The mean fall in the predicted class's probability once two of a node's edges are really removed."""
    graph, run, random = analysis.database, analysis.run, np.random.default_rng(seed)
    falls: dict[str, list[float]] = {"by effect": [], "by weight": [], "at random": []}
    nodes = np.flatnonzero(analysis.examples.flags(TEST) & (graph.topology.in_degree >= _FEWEST_NEIGHBOURS))
    for node in random.permutation(nodes)[:_EXPLAINED]:
        frame = explain(run, analysis.prepared, node)[:-1]
        orders = (
            frame["neighbour"],
            frame.sort("weight", descending=True)["neighbour"],
            random.permutation(frame["neighbour"]),
        )
        for values, order in zip(falls.values(), orders, strict=True):
            cut = (graph.edge_index == node).any(0) & np.isin(graph.edge_index, np.asarray(order)[:_REMOVED]).any(0)
            after = run.predict(
                analysis.encoded.with_database(graph.with_edges(graph.edge_index[:, ~cut])), np.array([node])
            )
            values.append(float((analysis.predictions[node] - after[0])[analysis.decided[node]]))
    return {name: float(np.mean(values)) for name, values in falls.items()}


def measure_audit(run: Run, clean: Dataset, graph: Dataset, seed: int) -> dict[str, Any]:
    """`graph` is `clean` with false edges after its own, or with wrong labels, or unchanged."""
    analysis = GraphAnalysis(run, run.read(graph, scoring=True))
    if graph.database.num_edges > clean.database.num_edges:
        return _edges(analysis, clean.database.num_edges, seed)
    return (
        _labels(analysis, clean)
        if (graph.examples.labels != clean.examples.labels).any()
        else faithfulness(analysis, seed)
    )
