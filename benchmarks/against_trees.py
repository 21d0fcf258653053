"""The default preset beside LightGBM on neighbour aggregates: scores, and CPU seconds on one thread.

    pip install lightgbm
    python benchmarks/against_trees.py [MODEL,... [DATA,...]]

The model "earlier" is the default of whichever margat is imported. Run it with PYTHONPATH set to release 1.
"""

import sys
import time
import warnings
from functools import cache, partial
from typing import Any

import linked_data
import numpy as np
import polars as pl
import torch
import tree_peer
from harness import publish
from sklearn.metrics import roc_auc_score
from trials import finished, mean_text, once

import margat


def _pair(name: str, **options: Any) -> margat.Graph:
    folder = linked_data.TABLES / name
    return margat.read_graph(next(folder.glob("nodes.*")), next(folder.glob("edges.*")), **options)


TABLES = {
    "twitch-engb": (partial(_pair, "twitch-engb", label="mature"), "ROC AUC"),
    "reddit": (partial(_pair, "reddit", label="anomaly"), "ROC AUC"),
    "tolokers": (partial(_pair, "tolokers", label="banned"), "ROC AUC"),
    "bitcoin-otc": (partial(_pair, "bitcoin-otc", label="fraud", directed=True), "ROC AUC"),
    "imdb": (linked_data.imdb, "accuracy"),
    "house": (partial(_pair, "house", label="value"), "RMSE"),
}
# `margat reproduce accuracy` scores the default on these, so here it has one seed, for its time.
PUBLIC = ("cora", "citeseer", "chameleon-filtered", "actor", "pubmed", "amazon-photo", "minesweeper")
DATA = TABLES | {
    name: (partial(margat.load_dataset, name), "ROC AUC" if name == "minesweeper" else "accuracy") for name in PUBLIC
}
MODELS = {"peer": {}, "trees": {"model": "trees"}, "default": {}, "best": {"preset": "best"}, "earlier": {}}


@cache
def _graph(data: str) -> margat.Graph:
    graph = DATA[data][0]()
    assert graph.x is not None  # encoding belongs to reading, which is the same for all
    return graph


def _score(metric: str, y: np.ndarray, predictions: np.ndarray) -> float:
    if metric == "RMSE":
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    return float(roc_auc_score(y, predictions[:, 1]) if metric == "ROC AUC" else np.mean(predictions.argmax(1) == y))


def measure(data: str, model: str, seed: int) -> dict[str, Any]:
    graph, metric, more = _graph(data), DATA[data][1], {}
    estimator = partial(margat.NodeRegressor if metric == "RMSE" else margat.NodeClassifier, seed=seed, **MODELS[model])
    if seed == 0 and model in ("default", "earlier"):  # compile the kernels first
        estimator(epochs=2, **({"trees": False} if model == "default" else {})).fit(graph)
    start = time.process_time()
    if model == "peer":
        predictions = tree_peer.predict(graph, seed, 1)
        seconds = time.process_time() - start
    else:
        fitted = estimator().fit(graph)
        seconds = time.process_time() - start
        predictions = fitted.predict(graph) if metric == "RMSE" else fitted.predict_proba(graph)
    y, test = graph.y[graph.test_mask], predictions[graph.test_mask]
    if model == "default" and metric == "ROC AUC":
        more = {"mean probability": float(test[:, 1].mean()), "rate": float(y.mean())}
    if model == "default" and metric == "RMSE":
        low, high = fitted.predict_interval(graph)[graph.test_mask].T
        more = {"covered": float(np.mean((low <= y) & (y <= high)))}
    elif model == "default":
        sets = fitted.predict_table(graph, coverage=0.9)["set"].filter(graph.test_mask).str.split("|")
        more["covered"] = float(np.mean([fitted.classes[label] in each for label, each in zip(y, sets, strict=True)]))
    return {"score": _score(metric, y, test), "seconds": seconds, **more}


def _publish(rows: pl.DataFrame) -> None:
    scores, times = [], []
    for data, (_, metric) in DATA.items():
        of = {model: rows.filter(data=data, model=model) for model in MODELS}
        form = (1, 3) if metric == "RMSE" else (100, 1)
        cells = {model: mean_text(each["score"], *form) for model, each in of.items()}
        if data in PUBLIC:
            cells["default"] = "see below"
        columns = {"LightGBM": "peer", "`--model trees`": "trees", "default": "default", "`--preset best`": "best"}
        scores.append({"data": data, "metric": metric} | {title: cells[model] for title, model in columns.items()})
        seconds = {model: each["seconds"].median() or "" for model, each in of.items()}
        timed = {title: model for title, model in columns.items() if model != "best"} | {"release 1": "earlier"}
        times.append({"data": data} | {title: seconds[model] for title, model in timed.items()})
    publish("against-trees", scores)
    publish("training-time", times)
    covered = rows.filter(pl.col("data").is_in(list(TABLES)), model="default").group_by("data", maintain_order=True)
    publish("coverage", [{"data": data, "covered, %": mean_text(each["covered"])} for (data,), each in covered])


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    models = sys.argv[1].split(",") if len(sys.argv) > 1 else [name for name in MODELS if name != "earlier"]
    for data in sys.argv[2].split(",") if len(sys.argv) > 2 else DATA:
        for model in filter(None, models):
            for seed in range(5 if data in TABLES and model not in ("best", "earlier") else 1):
                once("against-trees", measure, data=data, model=model, seed=seed)
    _publish(finished("against-trees"))
