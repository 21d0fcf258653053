"""Training, and the top 10 of 100,000 sources among 50,000 targets, from 3 million links: whole commands."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import publish, timed

SOURCES, TARGETS, LINKS, TASTES = 100_000, 50_000, 3_000_000, 200


def write_links(path: Path) -> None:
    """A source takes most targets from its own taste, and a few targets of each taste are far the most popular."""
    random, drawn = np.random.default_rng(0), int(1.4 * LINKS)
    sources = (SOURCES * random.random(drawn) ** 1.5).astype(int)
    tastes = np.where(random.random(drawn) < 0.7, sources % TASTES, (TASTES * random.random(drawn) ** 3).astype(int))
    targets = (TARGETS / TASTES * random.random(drawn) ** 2.5).astype(int) * TASTES + tastes
    pl.DataFrame({"user": sources, "item": targets}).unique(maintain_order=True).head(LINKS).write_parquet(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_links(links := Path(scratch, "links.parquet"))
        margat, run = [sys.executable, "-m", "margat"], Path(scratch, "run")
        train = timed(
            [*margat, "train", links, "--for-each", "user", "--predict", "list(item)", "--out", run, "--json"]
        )
        recommend = timed([*margat, "recommend", run, "--out", Path(scratch, "best.parquet")])
    print(json.loads(train.output)["metrics"]["test"], recommend.output)
    steps = {"`train`": train, "`recommend`": recommend}
    publish(
        "link-scale",
        [{"command": name, "seconds": each.seconds, "peak GB": each.gigabytes} for name, each in steps.items()],
    )
