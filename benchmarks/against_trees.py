"""The trees and the default, beside LightGBM: scores, and CPU seconds on one thread.

pip install lightgbm
python benchmarks/against_trees.py [MODEL,... [DATA,...]]
"""

import sys
import time
import warnings
from functools import cache, partial
from typing import Any

import dated_labels
import linked_data
import numpy as np
import polars as pl
import torch
import tree_peer
from harness import publish
from sklearn.metrics import average_precision_score, roc_auc_score
from trials import finished, mean_text, once

import margat


def _pair(name: str, **options: Any) -> margat.Graph:
    folder = linked_data.TABLES / name
    return margat.read_graph(next(folder.glob("nodes.*")), next(folder.glob("edges.*")), **options)


TABLES = {
    "twitch-engb": (partial(_pair, "twitch-engb", label="mature"), "ROC AUC"),
    "reddit": (partial(_pair, "reddit", label="anomaly"), "ROC AUC"),
    "tolokers": (partial(_pair, "tolokers", label="banned"), "ROC AUC"),
    "bitcoin-otc": (partial(_pair, "bitcoin-otc", label="fraud", directed=True, time=False), "ROC AUC"),
    "house": (partial(_pair, "house", label="value"), "RMSE"),
    "imdb": (linked_data.imdb, "accuracy"),
}
LINKED = {
    "dblp": (linked_data.dblp, "accuracy"),
    "bank": (linked_data.bank, "PR AUC"),
    "ffsd": (linked_data.ffsd, "ROC AUC"),
    "f1": (linked_data.f1, "ROC AUC"),
    "flights": (dated_labels.late_flights, "ROC AUC"),
    "oulad": (dated_labels.failing_students, "ROC AUC"),
}
BY_HAND = {"flights": dated_labels.flights_by_hand, "oulad": dated_labels.students_by_hand}
# `margat reproduce accuracy` scores the default on these.
PUBLIC = ("cora", "citeseer", "chameleon-filtered", "actor", "pubmed", "amazon-photo", "minesweeper")
DATA = (
    TABLES
    | LINKED
    | {
        name: (partial(margat.load_dataset, name), "ROC AUC" if name == "minesweeper" else "accuracy")
        for name in PUBLIC
    }
)
MODELS = {"peer": {}, "trees": {"model": "trees"}, "default": {}}
TITLES = {"peer": "LightGBM", "trees": "`--model trees`", "default": "the default"}


@cache
def _graph(data: str) -> margat.Graph:
    graph = DATA[data][0]()
    assert graph.x is not None  # encoding belongs to reading, which is the same for all
    return graph


def _score(metric: str, y: np.ndarray, predictions: np.ndarray) -> float:
    if metric == "RMSE":
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    if metric == "accuracy":
        return float(np.mean(predictions.argmax(1) == y))
    return float((roc_auc_score if metric == "ROC AUC" else average_precision_score)(y, predictions[:, 1]))


def _by_hand(data: str, seed: int) -> dict[str, float]:
    table, start = BY_HAND[data](), time.process_time()
    score = roc_auc_score(*dated_labels.script_predictions(table, seed))
    return {"score": score, "seconds": time.process_time() - start}


def measure(data: str, model: str, seed: int) -> dict[str, Any]:
    if model == "peer" and data in BY_HAND:
        return _by_hand(data, seed)
    graph, metric, more = _graph(data), DATA[data][1], {}
    estimator = partial(margat.NodeRegressor if metric == "RMSE" else margat.NodeClassifier, seed=seed, **MODELS[model])
    if seed == 0 and model == "default":  # compile the kernels first
        estimator(epochs=1, trees=False).fit(graph)
    start = time.process_time()
    if model == "peer":
        predictions = tree_peer.predict(graph, seed, 1)
        seconds = time.process_time() - start
    else:
        fitted = estimator().fit(graph)
        seconds = time.process_time() - start
        predictions = fitted.predict(graph) if metric == "RMSE" else fitted.predict_proba(graph)
    tested = graph.test_mask & (graph.y >= 0)  # a cancelled flight has no label
    y, test = graph.y[tested], predictions[tested]
    if model == "default" and metric == "ROC AUC":
        more = {"mean probability": float(test[:, 1].mean()), "rate": float(y.mean())}
    if model == "default" and metric == "RMSE":
        low, high = fitted.predict_interval(graph)[graph.test_mask].T
        more = {"covered": float(np.mean((low <= y) & (y <= high)))}
    elif model == "default" and data in TABLES:
        sets = fitted.predict_table(graph, coverage=0.9)["set"].filter(graph.test_mask).str.split("|")
        more["covered"] = float(np.mean([fitted.classes[label] in each for label, each in zip(y, sets, strict=True)]))
    return {"score": _score(metric, y, test), "seconds": seconds, **more}


def _seeds(data: str, model: str) -> range:
    if model == "peer" and data in LINKED:  # whose aggregates would read the future
        return range(3 if data in BY_HAND else 0)
    return range(model in ("peer", "trees") if data in PUBLIC else 3)


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"


def _publish(rows: pl.DataFrame) -> None:
    tables, graphs = [], []
    for data, (_, metric) in DATA.items():
        of = {model: rows.filter(data=data, model=model) for model in MODELS}
        form = (1, 3) if metric == "RMSE" else (100, 1)
        cells = {model: mean_text(each["score"], *form) for model, each in of.items()}
        row = {"data": data, "metric": metric}
        if data in PUBLIC:
            graphs.append(row | {TITLES[model]: cells[model] for model in ("peer", "trees")})
            continue
        for model, title in TITLES.items():
            row[title] = cells[model] and f"{cells[model]} ({_two_digits(of[model]['seconds'].median())} s)"
        tables.append(row)
    publish("against-trees", tables)
    publish("against-trees-graphs", graphs)
    covered = rows.filter(pl.col("data").is_in(list(TABLES)), model="default").group_by("data", maintain_order=True)
    publish("coverage", [{"data": data, "covered, %": mean_text(each["covered"])} for (data,), each in covered])


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    models = sys.argv[1].split(",") if len(sys.argv) > 1 else MODELS
    for data in sys.argv[2].split(",") if len(sys.argv) > 2 else DATA:
        for model in filter(None, models):
            for seed in _seeds(data, model):
                once("against-trees", measure, data=data, model=model, seed=seed)
    _publish(finished("against-trees"))
