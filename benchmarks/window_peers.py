"""Builds a peer's aggregates for `windows.py`, in the peer's own environment. It prints the seconds that they took."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def fastprop(examples: pd.DataFrame, lines: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Over all history, and over the last 60 and 180 days."""
    import getml

    with tempfile.TemporaryDirectory() as projects:
        getml.engine.launch(
            launch_browser=False, allow_push_notifications=False, project_directory=projects, quiet=True
        )
        try:
            getml.engine.set_project("windows")
            keys = {"join_key": ["CustomerID"]}
            population = getml.DataFrame.from_pandas(
                examples, "examples", keys | {"time_stamp": ["time"], "target": ["label"]}
            )
            roles = {"time_stamp": ["InvoiceDate"], "numerical": ["Quantity", "UnitPrice"]}
            categories = {"categorical": ["InvoiceNo", "StockCode", "Country"]}
            peripheral = getml.DataFrame.from_pandas(lines, "lines", keys | roles | categories)
            model = getml.data.DataModel(population.to_placeholder("examples"))
            model.add(peripheral.to_placeholder("lines"))
            for memory in (None, getml.data.time.days(60), getml.data.time.days(180)):
                model.population.join(model.lines, "CustomerID", ("time", "InvoiceDate"), memory=memory)
            kinds = ["AVG", "COUNT", "COUNT DISTINCT", "LAST", "MAX", "MIN", "STDDEV", "SUM", "TREND"]
            learner = getml.feature_learning.FastProp(aggregation=kinds, loss_function="CrossEntropyLoss")
            pipeline = getml.Pipeline(model, peripheral=[model.lines], feature_learners=[learner])
            pipeline.fit(population, {"lines": peripheral}, check=False)
            start = time.perf_counter()
            return pipeline.transform(population, {"lines": peripheral}), time.perf_counter() - start
        finally:
            getml.engine.shutdown()


def deep_feature_synthesis(examples: pd.DataFrame, lines: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Over the same three spans."""
    import featuretools

    tables = featuretools.EntitySet()
    categories = dict.fromkeys(["InvoiceNo", "StockCode", "Country"], "Categorical")
    tables.add_dataframe(lines, "lines", "line", categories, make_index=True, time_index="InvoiceDate")
    tables.normalize_dataframe("lines", "customers", "CustomerID")
    tables.add_last_time_indexes()
    kinds = ["mean", "count", "num_unique", "max", "min", "std", "sum", "trend", "time_since_last", "time_since_first"]
    start, parts = time.perf_counter(), []
    for window in (None, "60 days", "180 days"):
        matrix, _ = featuretools.dfs(
            entityset=tables,
            target_dataframe_name="customers",
            cutoff_time=examples[["CustomerID", "time"]],
            agg_primitives=kinds,
            trans_primitives=[],
            training_window=window,
            include_cutoff_time=False,
        )
        parts.append(matrix.astype(float).to_numpy())
    return np.hstack(parts), time.perf_counter() - start


if __name__ == "__main__":
    build, folder = {"getml": fastprop, "featuretools": deep_feature_synthesis}[sys.argv[1]], Path(sys.argv[2])
    inputs, seconds = build(*(pd.read_parquet(folder / f"{name}.parquet") for name in ("examples", "lines")))
    np.save(folder / "inputs.npy", inputs)
    print(f"\n{seconds}")
