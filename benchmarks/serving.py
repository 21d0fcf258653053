"""Requests over HTTP on loopback, one at a time and from 16 clients.

The default preset is trained as it is on a large graph.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
from harness import publish, timed

from margat.datasets.example import orders

MARGAT = [sys.executable, "-m", "margat"]
LINKS, HUB = 10, 10_000  # of a new node, and of node 0
CLIENTS = 16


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


Body = Callable[[np.random.Generator], dict[str, Any]]


def new_node(targets: np.ndarray) -> dict[str, Any]:
    edges = [{"source": "new", "target": f"user-{target}"} for target in targets]
    return {"tables": {"nodes": [{"id": "new", "age": 40, "spend": 20.5}], "edges": edges}}


def linked_at_random(nodes: int) -> Body:
    return lambda random: new_node(random.integers(1, nodes, size=LINKS))


@contextmanager
def served(run: Path, graph: Path) -> Iterator[tuple[str, psutil.Process]]:
    with subprocess.Popen([*MARGAT, "serve", run, graph, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"].removeprefix("http://"), psutil.Process(server.pid)
        finally:
            server.terminate()


def milliseconds(address: str, body: Body, count: int, seed: int = 0) -> list[float]:
    """Of each of one client's requests. It shares the server's cores, so it is the lightest that Python has."""
    random, times = np.random.default_rng(seed), []
    with closing(HTTPConnection(address)) as connection:
        for _ in range(count):
            content, start = json.dumps(body(random)).encode(), time.perf_counter()
            connection.request("POST", "/predict", content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(answer)
            times.append(1000 * (time.perf_counter() - start))
    return times


def measured(address: str, name: str, body: Body, count: int) -> dict[str, object]:
    milliseconds(address, body, 5)
    times, start, each = milliseconds(address, body, count), time.perf_counter(), 1 + count // CLIENTS
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(milliseconds, address, body, each), range(CLIENTS)))
    return {
        "request": name,
        "median, ms": np.median(times),
        "99th percentile, ms": np.quantile(times, 0.99),
        f"a second, from {CLIENTS} clients": CLIENTS * each / (time.perf_counter() - start),
    }


def of_a_graph(run: Path, graph: Path, nodes: int) -> Iterator[dict[str, object]]:
    with served(run, graph) as (address, _):
        among = f"among {nodes:,} nodes"
        yield measured(address, f"a known id {among}", lambda random: {"ids": [f"user-{random.integers(nodes)}"]}, 300)
        yield measured(address, f"a new node {among}", linked_at_random(nodes), 300)
        yield measured(address, "the same, linked to the hub", lambda random: new_node(np.arange(LINKS)), 30)


def of_a_question(folder: Path) -> Iterator[dict[str, object]]:
    rows, path, run = orders(20_000), folder / "orders.parquet", folder / "question"
    rows.write_parquet(path)
    question = ("--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d")
    timed([*MARGAT, "train", path, *question, "--set", "epochs=2", "--out", run])
    newest = json.loads(rows.tail(300).with_columns(placed=rows["placed"].max()).write_json())

    def entity(random: np.random.Generator) -> dict[str, Any]:
        return {"ids": [random.choice(newest)["customer"]]}

    def with_row(random: np.random.Generator) -> dict[str, Any]:
        row = random.choice(newest)
        return {"ids": [row["customer"]], "tables": {"orders": [row]}}

    with served(run, path) as (address, _):
        yield measured(address, "a question's entity", entity, 300)
        yield measured(address, "the same, with a new row", with_row, 100)


def memory(run: Path, graph: Path, nodes: int) -> Iterator[dict[str, object]]:
    with served(run, graph) as (address, process):
        for before, after in pairwise((0, 1000, 2000, 4000)):
            milliseconds(address, linked_at_random(nodes), after - before, seed=after)
            yield {"requests": after, "MB": round(process.memory_info().rss / 1e6)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run, settings = Path(scratch, "run"), ("--set", "batch_size=1024", "--set", "epochs=2")
        timed([*MARGAT, "train", write_tables(Path(scratch, "train"), 10_000), *settings, "--out", run])
        graphs = {nodes: write_tables(Path(scratch, str(nodes)), nodes) for nodes in (100_000, 1_000_000)}
        rows = [row for nodes, graph in graphs.items() for row in of_a_graph(run, graph, nodes)]
        publish("serving", [*rows, *of_a_question(Path(scratch))])
        publish("serving-memory", list(memory(run, graphs[100_000], 100_000)))
