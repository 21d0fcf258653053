"""The label audit beside cleanlab, both given the same probabilities. It needs `pip install cleanlab`."""

import warnings
from typing import Any

import linked_data
import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from harness import publish
from sklearn.metrics import average_precision_score, f1_score

import margat
from margat.analysis.label_noise import DOUBTFUL
from margat.analysis.labels import label_doubts, unbiased_predictions
from margat.reproduce.corruptions import corrupt


def _verdicts(graph: margat.Graph, seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each one's ranking of the training labels, and those that it flags."""
    analysis, y = margat.NodeClassifier(seed=seed).fit(graph)._analysis(graph), graph.y[graph.train_mask]
    probabilities = unbiased_predictions(analysis)[graph.train_mask].astype(np.float64)
    suspicion = label_doubts(analysis.task, y, probabilities).suspicion
    theirs = -get_label_quality_scores(y, probabilities), find_label_issues(y, probabilities, n_jobs=1)
    return {"margat": (suspicion, suspicion > DOUBTFUL), "cleanlab": theirs}


def flipped(name: str) -> dict[str, Any]:
    clean, scores = margat.load_dataset(name), []
    for seed in range(3):
        graph = clean.with_labels(corrupt(clean.dataset, "flipped:0.1", seed).examples.labels)
        wrong, row = (graph.y != clean.y)[graph.train_mask], {}
        for who, (ranking, flags) in _verdicts(graph, seed).items():
            row |= {f"{who}, PR AUC": average_precision_score(wrong, ranking), f"{who}, F1": f1_score(wrong, flags)}
        scores.append(row)
    return {"data": name} | {key: 100 * float(np.mean([row[key] for row in scores])) for key in sorted(scores[0])}


def bank() -> dict[str, Any]:
    """Its labels are all right."""
    graph = linked_data.bank()
    labels = margat.NodeClassifier().fit(graph).audit_labels(graph)
    frauds = labels.filter(label=graph.classes[1])["suspicion"]
    return {"data": "bank", "frauds flagged": 100 * (frauds > DOUBTFUL).mean()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    publish("label-audit", [flipped("cora"), flipped("citeseer"), bank()])
