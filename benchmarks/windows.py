"""The speed of a question's windows, beside two peers'.

Its argument is the Python of an environment that has getml, featuretools and pyarrow.
"""

import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from harness import HERE, publish, timed
from question_data import RETAIL
from sklearn.metrics import roc_auc_score

import margat
from margat.inputs import compute

QUESTION = {"time": "InvoiceDate", "for_each": "CustomerID", "predict": "count(*) = 0", "within": "60d"}
REPEATS = 3


def _test_score(graph: margat.Graph, inputs: np.ndarray) -> float:
    """Of one learner, whoever built the inputs."""
    train, val = (lightgbm.Dataset(inputs[mask], graph.y[mask]) for mask in (graph.train_mask, graph.val_mask))
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15, "feature_fraction": 0.5, "verbose": -1}
    model = lightgbm.train(settings, train, 1000, [val], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return 100 * roc_auc_score(graph.y[graph.test_mask], model.predict(inputs[graph.test_mask]))


def against_peers(python: str, folder: Path) -> None:
    """Each tool's time is from tables that it has loaded to the matrix of inputs."""
    lines = pl.read_parquet(RETAIL).drop("Description").drop_nulls("CustomerID")
    graph = margat.read_graph(lines, **QUESTION)
    run = margat.NodeClassifier("trees").fit(graph)._run
    times = []
    for _ in range(REPEATS):
        encoded, examples = run.read(margat.read_graph(lines, **QUESTION), scoring=True)
        start = time.perf_counter()
        inputs = compute(run.blend.members[0].copies[0].inputs, encoded.database, examples)
        times.append(time.perf_counter() - start)
    results = {"margat": (inputs, np.median(times))}
    names = pl.Series(graph.ids).str.split_exact("@", 1).struct.rename_fields(["CustomerID", "time"]).struct.unnest()
    asked = names.with_columns(pl.col("CustomerID").cast(int), pl.col("time").str.to_datetime(), label=graph.y)
    asked.write_parquet(folder / "examples.parquet")
    lines.cast({"CustomerID": int}).write_parquet(folder / "lines.parquet")
    for name, peer in (("getML's FastProp", "getml"), ("Featuretools", "featuretools")):
        seconds = float(timed([python, HERE / "window_peers.py", peer, folder]).output.split()[-1])
        results[name] = np.load(folder / "inputs.npy"), seconds
    rows = [
        {
            "tool": name,
            "examples": len(inputs),
            "inputs": inputs.shape[1],
            "seconds": seconds,
            "times margat's": seconds / results["margat"][1],
            "test ROC AUC": _test_score(graph, inputs),
        }
        for name, (inputs, seconds) in results.items()
    ]
    publish("windows", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        against_peers(sys.argv[1], Path(name))
