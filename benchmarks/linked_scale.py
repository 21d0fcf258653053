"""Time and memory on generated accounts with ten dated payments each: reading and building, and then training."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import publish, timed

SCHEMA = """
[tables.accounts]
file = "accounts.csv"
id = "account_id"
label = "is_fraud"
time = false

[tables.payments]
file = "payments.csv"
time = "ts"
links = { sender_id = "accounts", receiver_id = "accounts" }
"""
# `x` and `edge_attr` are made when first asked for.
READ = "import sys, margat; graph = margat.read_graph(sys.argv[1]); graph.x, graph.edge_attr"


def write_tables(folder: Path, accounts: int) -> Path:
    """Fraudulent accounts pay more, and a few accounts receive many of the payments."""
    folder.mkdir()
    random, payments = np.random.default_rng(2024), 10 * accounts
    ids, fraud = "a" + pl.int_range(accounts, eager=True).cast(pl.String), random.random(accounts) < 0.05
    columns = {"age": random.integers(18, 90, accounts), "plan": random.choice(["free", "plus", "pro"], accounts)}
    pl.DataFrame({"account_id": ids, **columns, "is_fraud": fraud}).write_csv(folder / "accounts.csv")
    senders, receivers = random.integers(accounts, size=payments), (accounts * random.random(payments) ** 2).astype(int)
    pl.DataFrame(
        {
            "sender_id": ids.gather(senders),
            "receiver_id": ids.gather(receivers),
            "amount": random.lognormal(3 + 0.5 * fraud[senders]).round(2),
            "ts": pl.from_epoch(pl.Series(1_700_000_000 + random.integers(30_000_000, size=payments))),
        }
    ).write_csv(folder / "payments.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    (folder / "schema.toml").write_text(SCHEMA)
    return folder / "schema.toml"


def reading(schema: Path) -> dict[str, float]:
    run = timed([sys.executable, "-c", READ, schema])
    return {"read and build, s": run.seconds, "read and build, GB": run.gigabytes}


def training(schema: Path) -> dict[str, float]:
    run = timed([sys.executable, "-m", "margat", "train", schema, "--out", schema.parent / "run"])
    return {"train, s": run.seconds, "train, GB": run.gigabytes}


if __name__ == "__main__":
    rows = [{"accounts": accounts, "payments": 10 * accounts} for accounts in (100_000, 1_000_000)]
    with tempfile.TemporaryDirectory() as scratch:
        schemas = [write_tables(Path(scratch, str(row["accounts"])), row["accounts"]) for row in rows]
        for measure in (reading, training):
            for row, schema in zip(rows, schemas, strict=True):
                row |= measure(schema)
                publish("linked-scale", rows)
