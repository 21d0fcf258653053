"""Whole commands on `retail`, beside the script that they replace: seconds, and peak memory."""

import sys
import tempfile
from pathlib import Path

import polars as pl
from harness import HERE, Timed, publish, timed
from question_data import RETAIL

MARGAT = [sys.executable, "-m", "margat"]
TRAIN = [*MARGAT, "train", "--time", "InvoiceDate", "--for-each", "CustomerID", "--overwrite"]
CHURN = ["--predict", "count(*) = 0", "--within", "60d"]
SCRIPT, REPEATS = "the hand-made script", 3


def with_ten_times_the_rows(folder: Path) -> Path:
    lines = pl.read_parquet(RETAIL)
    copies = [
        lines.with_columns(pl.col("CustomerID") + 100_000 * copy, pl.col("InvoiceNo") + str(copy)) for copy in range(10)
    ]
    pl.concat(copies).write_parquet(folder / "larger.parquet")
    return folder / "larger.parquet"


def commands(folder: Path) -> dict[str, Timed]:
    """The short ones take turns, and each one's quickest counts."""
    short = {
        SCRIPT: [sys.executable, HERE / "hand_made.py", RETAIL],
        "importing the libraries of `train`": [
            sys.executable,
            "-c",
            "import catboost, duckdb, numba, polars, pydantic, scipy.optimize, sqlglot, typer",
        ],
        "`train` on churn": [*TRAIN, RETAIL, *CHURN, "--out", folder / "churn"],
        "`predict` of it": [*MARGAT, "predict", folder / "churn", "--out", folder / "out.csv"],
        "`report` of it": [*MARGAT, "report", folder / "churn", "--out", folder / "report.html"],
        "`demo`": [*MARGAT, "demo", "--out", folder / "demo"],
    }
    rounds = [{name: timed(command) for name, command in short.items()} for _ in range(REPEATS)]
    larger, lists = with_ten_times_the_rows(folder), ["--predict", "list(StockCode)", "--within", "30d"]
    return {name: min(each[name] for each in rounds) for name in short} | {
        "`train` on churn, with ten times the rows": timed([*TRAIN, larger, *CHURN, "--out", folder / "larger"]),
        "`train` on `list(StockCode)`": timed([*TRAIN, RETAIL, *lists, "--out", folder / "lists"]),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = commands(Path(scratch))
    rows = [
        {
            "work": name,
            "seconds": each.seconds,
            "times the script's": each.seconds / results[SCRIPT].seconds,
            "CPU seconds": each.cpu_seconds,
            "peak GB": each.own_gigabytes,
        }
        for name, each in results.items()
    ]
    publish("question-time", rows)
