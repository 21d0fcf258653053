"""One new node at a time, over HTTP on loopback. The default preset is trained as it is on a large graph."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
from harness import publish, timed

MARGAT = [sys.executable, "-m", "margat"]
LINKS, HUB = 10, 10_000  # of a new node, and of node 0


def write_tables(folder: Path, nodes: int) -> Path:
    """Ten edges per node, most within a class."""
    random, y = np.random.default_rng(0), np.arange(nodes) % 2
    source, target = random.integers(nodes, size=(2, 10 * nodes))
    target = np.where(random.random(len(source)) < 0.6, target - target % 2 + source % 2, target)
    source[: min(HUB, nodes // 10)] = 0
    ids = "user-" + pl.int_range(nodes, eager=True).cast(pl.String)
    columns = {"age": random.integers(18, 90, nodes) + 9 * y, "spend": random.lognormal(3, 1, nodes).round(2)}
    folder.mkdir()
    pl.DataFrame({"id": ids, **columns, "label": y}).write_parquet(folder / "nodes.parquet")
    first = np.unique(np.minimum(source, target) * nodes + np.maximum(source, target), return_index=True)[1]
    edges = {"source": ids.gather(source[first]), "target": ids.gather(target[first])}
    pl.DataFrame(edges).write_parquet(folder / "edges.parquet")
    return folder


def milliseconds(client: httpx.Client, targets: np.ndarray) -> float:
    edges = [{"source": "new", "target": f"user-{target}"} for target in targets]
    start = time.perf_counter()
    client.post(
        "/predict", json={"tables": {"nodes": [{"id": "new", "age": 40, "spend": 20.5}], "edges": edges}}
    ).raise_for_status()
    return 1000 * (time.perf_counter() - start)


@contextmanager
def served(run: Path, graph: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with subprocess.Popen([*MARGAT, "serve", run, graph, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            address = json.loads(server.stdout.readline())["url"]
            yield httpx.Client(base_url=address, timeout=600, trust_env=False), psutil.Process(server.pid)
        finally:
            server.terminate()


def requests(client: httpx.Client, nodes: int, count: int) -> list[float]:
    return [
        milliseconds(client, targets)
        for targets in np.random.default_rng(count).integers(1, nodes, size=(count, LINKS))
    ]


def latency(run: Path, graph: Path, nodes: int) -> dict[str, object]:
    with served(run, graph) as (client, _):
        requests(client, nodes, 20)
        times, hub = requests(client, nodes, 500), [milliseconds(client, np.arange(LINKS)) for _ in range(3)]
    row = {"nodes": nodes, "median, ms": np.median(times), "99th percentile, ms": np.quantile(times, 0.99)}
    return row | {"linked to the hub, ms": np.median(hub)}


def memory(run: Path, graph: Path, nodes: int) -> Iterator[dict[str, object]]:
    with served(run, graph) as (client, process):
        for before, after in pairwise((0, 1000, 5000, 10_000)):
            requests(client, nodes, after - before)
            yield {"requests": after, "MB": round(process.memory_info().rss / 1e6)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run, settings = Path(scratch, "run"), ("--set", "batch_size=1024", "--set", "epochs=2")
        timed([*MARGAT, "train", write_tables(Path(scratch, "train"), 10_000), *settings, "--out", run])
        graphs = {nodes: write_tables(Path(scratch, str(nodes)), nodes) for nodes in (100_000, 1_000_000)}
        publish("serving", [latency(run, graph, nodes) for nodes, graph in graphs.items()])
        publish("serving-memory", list(memory(run, graphs[100_000], 100_000)))
