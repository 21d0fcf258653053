"""A question on 2 million customers and 50 million orders, and on a tenth of that: whole commands."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import publish, timed

MARGAT = [sys.executable, "-m", "margat"]
ASK = ["--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d"]
DAYS, PARTS = 720, 10


def orders(customers: int, count: int, first_day: float, last_day: float, seed: int) -> pl.DataFrame:
    """In order of time. A few customers place far the most, and a third of them leave at some time."""
    random = np.random.default_rng(seed)
    days = np.sort(random.uniform(first_day, last_day, count))
    customer = (customers * random.random(count) ** 2).astype(np.int64)
    has_left = (customer % 3 == 0) & (days > customer * 7919 % DAYS)
    return pl.DataFrame(
        {
            "customer": np.where(has_left, customer + 1, customer),
            "placed": np.datetime64("2023-01-01", "us") + (days * 86_400e6).astype("timedelta64[us]"),
            "amount": random.lognormal(3, 1, count).round(2),
            "channel": pl.Series(["shop", "web", "app"]).gather(random.integers(3, size=count)),
        }
    )


def measure(folder: Path, customers: int, count: int) -> list[dict[str, object]]:
    files, store, run, out = (folder / name for name in ("orders", "store", "run", "answers.parquet"))
    files.mkdir(parents=True)
    for part in range(PARTS):
        rows = orders(customers, count // PARTS, DAYS * part / PARTS, DAYS * (part + 1) / PARTS, part)
        rows.write_parquet(files / f"{part}.parquet")
    orders(customers, count // 100, DAYS, 1.01 * DAYS, PARTS).write_parquet(new := folder / "new.parquet")
    one_thread = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    two_workers = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    steps = {
        "`convert`": timed([*MARGAT, "convert", files, *ASK, "--out", store]),
        "`train --model trees`": timed([*MARGAT, "train", store, "--model", "trees", "--out", run]),
        "`predict`": timed([*MARGAT, "predict", run, store, "--out", out]),
        "`convert --append`, 1% more": timed([*MARGAT, "convert", new, "--append", "--out", store]),
    }
    if count > 10_000_000:
        predict = ["-m", "margat", "predict", run, store, "--out"]
        steps["`predict`, one worker of one thread"] = timed([sys.executable, *predict, out], one_thread)
        shared = out.with_stem("shared")
        steps["`predict`, two such workers"] = timed(
            [*two_workers, "--nproc-per-node", 2, *predict, shared], one_thread
        )
        assert pl.read_parquet(out).equals(pl.read_parquet(shared))
    return [
        {"orders": count, "command": name, "seconds": each.seconds, "peak GB": each.gigabytes}
        for name, each in steps.items()
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch, "warm"), 2000, 50_000)  # compile the kernels first
        small = measure(Path(scratch, "small"), 200_000, 5_000_000)
        publish("question-scale", small + measure(Path(scratch, "large"), 2_000_000, 50_000_000))
