"""Measures the audits and the explanations on graphs whose false edges and labels are known."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from margat.analysis.audit import edge_scores
from margat.analysis.explain import explain
from margat.analysis.labels import label_scores
from margat.analysis.survey import Survey
from margat.graph import Graph
from margat.graph.graph import changed, with_edges
from margat.training import inference
from margat.training.fit import fit
from margat.training.metrics import score
from margat.training.model import Model

_TOP = 100
_EXPLAINED, _REMOVED, _FEWEST_NEIGHBOURS = 40, 2, 5
_PLAIN_GCN = {"model": "gcn", "layers": 2, "residual": False}


def _top_share(truth: np.ndarray, scores: np.ndarray, count: int) -> float:
    """Ties are broken at random, since the false edges come last in the list."""
    return float(truth[np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))[:count]].mean())


def _gcn_score(graph: Graph, seed: int) -> float | None:
    model, probabilities = fit(graph, "default", _PLAIN_GCN, seed)
    return score("accuracy", graph.y[graph.test_mask], probabilities[graph.test_mask], model.task)


def _edges(survey: Survey, real: int, seed: int) -> dict[str, Any]:
    graph, (suspicion, shown) = survey.graph, edge_scores(survey, seed)
    proper = graph.edge_index[0] != graph.edge_index[1]
    false, (attention, cosine, shared, _) = (np.arange(graph.num_edges) >= real)[proper], shown[proper].T
    # The better of two ways to add the clues that need no learning.
    heuristic = max(
        -(cosine + np.log1p(shared)), -(rankdata(cosine) + rankdata(shared)), key=lambda x: roc_auc_score(false, x)
    )
    result: dict[str, Any] = {}
    for name, scores in (("audit", suspicion[proper]), ("heuristic", heuristic), ("attention", -attention)):
        result |= {f"{name} auc": float(roc_auc_score(false, scores)), f"{name} top": _top_share(false, scores, _TOP)}
    if false.mean() > 0.25:
        result |= {
            "gcn noisy": _gcn_score(graph, seed),
            "gcn cleaned": _gcn_score(with_edges(graph, graph.edge_index[:, suspicion <= 0.5]), seed),
        }
    return result


def _labels(survey: Survey, clean: Graph, seed: int) -> dict[str, Any]:
    nodes, suspicion, _ = label_scores(survey, seed)
    train = survey.graph.train_mask[nodes]
    wrong = (survey.graph.y != clean.y)[nodes][train]
    return {
        "label auc": float(roc_auc_score(wrong, suspicion[train])),
        "label top": _top_share(wrong, suspicion[train], wrong.sum()),
    }


def faithfulness(survey: Survey, seed: int) -> dict[str, float]:
    """The mean fall in the predicted class's probability once two of a node's edges are really removed."""
    graph, model, random = survey.graph, survey.model, np.random.default_rng(seed)
    falls: dict[str, list[float]] = {"by effect": [], "by weight": [], "at random": []}
    nodes = np.flatnonzero(graph.test_mask & (graph._edges.in_degree >= _FEWEST_NEIGHBOURS))
    for node in random.permutation(nodes)[:_EXPLAINED]:
        frame = explain(model, graph, node, known=(survey.inputs, survey.probabilities))[:-1]
        orders = (
            frame["neighbour"],
            frame.sort("weight", descending=True)["neighbour"],
            random.permutation(frame["neighbour"]),
        )
        for values, order in zip(falls.values(), orders, strict=True):
            cut = (graph.edge_index == node).any(0) & np.isin(graph.edge_index, np.asarray(order)[:_REMOVED]).any(0)
            outputs = inference.outputs(model, survey.inputs.with_graph(with_edges(graph, graph.edge_index[:, ~cut])))
            values.append(
                float(
                    (survey.probabilities[node] - inference.probabilities(model, outputs)[node])[survey.predicted[node]]
                )
            )
    return {name: float(np.mean(values)) for name, values in falls.items()}


def measure_audit(model: Model, clean: Graph, graph: Graph, seed: int) -> dict[str, Any]:
    """`graph` is `clean` with false edges after its own, or with wrong labels, or unchanged."""
    survey = Survey(model, changed(graph, classes=list(map(str, range(model.task.classes)))))
    if graph.num_edges > clean.num_edges:
        return _edges(survey, clean.num_edges, seed)
    return _labels(survey, clean, seed) if (graph.y != clean.y).any() else faithfulness(survey, seed)
