"""A question's predictions by our own `predict`, and by its query in DuckDB and in Spark. One id has 5% of the rows."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from harness import HERE, publish, stored
from question_scale import ASK, DAYS, MARGAT, PARTS, orders

ROWS_PER_CUSTOMER, TRAINED_ON = 25, 500_000
DUCKDB = """
import duckdb, pathlib, sys
query, orders, out = sys.argv[1:]
duckdb.sql("SET memory_limit = '6GB'; SET preserve_insertion_order = false")
duckdb.read_parquet(f"{orders}/*.parquet").create_view("orders")
duckdb.sql(pathlib.Path(query).read_text()).write_parquet(out)
"""
SPARK = "--master local[2] --driver-memory 6g --conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=16"


def write_orders(folder: Path, count: int) -> Path:
    (files := folder / "orders").mkdir(parents=True)
    for part in range(PARTS):
        rows = orders(count // ROWS_PER_CUSTOMER, count // PARTS, DAYS * part / PARTS, DAYS * (part + 1) / PARTS, part)
        is_hub = pl.Series(np.random.default_rng(part).random(len(rows)) < 0.05)
        rows.with_columns(customer=pl.when(is_hub).then(1).otherwise("customer")).write_parquet(
            files / f"{part}.parquet"
        )
    return files


def measured(command: list[object], folder: Path, **env: str) -> dict[str, float]:
    """Of the command and all that it starts, by sampling."""
    start, peak, seconds = time.perf_counter(), 0, dict[int, float]()
    process = psutil.Popen(list(map(str, command)), env=os.environ | env, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return {"seconds": time.perf_counter() - start, "CPU seconds": sum(seconds.values()), "peak GB": peak / 1e9}


def share_unlike(ours: Path, theirs: Path) -> float:
    """Of the entities, those whose probabilities differ by over 0.001."""
    own, other = (pl.read_parquet(each, columns=["id", "p_true"]).sort("id") for each in (ours, theirs))
    assert own["id"].equals(other["id"])
    return float(((own["p_true"] - other["p_true"]).abs() > 1e-3).sum() / len(own))


def measure(folder: Path, run: Path, count: int) -> list[dict[str, object]]:
    files = write_orders(folder, count)
    store, inputs, ours, by_duckdb, by_spark = (
        folder / name for name in ("store", "inputs.parquet", "ours.parquet", "duckdb.parquet", "spark")
    )
    spark = [sys.executable, HERE.parent / "examples" / "score_on_spark.py", run, files, by_spark]
    on_spark = {"PYSPARK_SUBMIT_ARGS": f"{SPARK} pyspark-shell", "PYSPARK_PYTHON": sys.executable}
    steps = {
        "`convert`": measured([*MARGAT, "convert", files, *ASK, "--out", store], folder),
        "`predict`, from that store": measured([*MARGAT, "predict", run, store, "--out", ours], folder),
        "the query in DuckDB": measured([sys.executable, "-c", DUCKDB, run.with_suffix(".sql"), files, inputs], folder),
        "`predict --inputs`": measured([*MARGAT, "predict", run, "--inputs", inputs, "--out", by_duckdb], folder),
    }
    steps["`predict --inputs`"]["share unlike ours"] = share_unlike(ours, by_duckdb)
    steps["the Spark program"] = measured(spark, folder, SPARK_LOCAL_IP="127.0.0.1", **on_spark)
    steps["the Spark program"]["share unlike ours"] = share_unlike(ours, by_spark / "*.parquet")
    return [{"orders": count, "work": name, **figures} for name, figures in steps.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[500_000, 5_000_000, 50_000_000], help="of orders")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, sample = Path(scratch, "run"), write_orders(Path(scratch, "sample"), TRAINED_ON)
        subprocess.run([*MARGAT, "train", sample, *ASK, "--out", run], check=True, stdout=subprocess.DEVNULL)
        subprocess.run([*MARGAT, "inputs", run, "--sql", "duckdb", "--out", run.with_suffix(".sql")], check=True)
        for count in options.counts:
            rows = [row for row in stored("queries") if row["orders"] != count]
            rows += measure(Path(scratch, str(count)), run, count)
            publish("queries", sorted(rows, key=lambda row: row["orders"]))
