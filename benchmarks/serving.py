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
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import timedelta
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
# What no server of this kind can beat: it takes the same body, and gives a fixed answer.
EMPTY_HANDLER = """
import json
from fastapi import FastAPI
from margat.server.app import serve

app = FastAPI()

@app.post("/predict")
async def predict(body: dict) -> dict:
    return {"predictions": []}

serve(app, "127.0.0.1", 0, lambda url: print(json.dumps({"url": url}), flush=True))
"""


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
def started(command: list[Any]) -> Iterator[tuple[str, psutil.Process]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"].removeprefix("http://"), psutil.Process(server.pid)
        finally:
            server.terminate()


def served(run: Path, graph: Path) -> AbstractContextManager[tuple[str, psutil.Process]]:
    return started([*MARGAT, "serve", run, graph, "--port", "0", "--json"])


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


def at_once(address: str, body: Body, count: int, seed: int = 0) -> float:
    """Requests a second. Each client sends its share of them, one after another."""
    start, each = time.perf_counter(), -(-count // CLIENTS)
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(milliseconds, address, body, each), range(seed, seed + CLIENTS)))
    return CLIENTS * each / (time.perf_counter() - start)


def measured(address: str, name: str, body: Body, count: int) -> dict[str, object]:
    milliseconds(address, body, 5)
    times = milliseconds(address, body, count)
    return {
        "request": name,
        "median, ms": np.median(times),
        "99th percentile, ms": np.quantile(times, 0.99),
        f"a second, from {CLIENTS} clients": at_once(address, body, 4 * count),
    }


def of_an_empty_handler() -> dict[str, object]:
    with started([sys.executable, "-c", EMPTY_HANDLER]) as (address, _):
        return measured(address, "any, to an empty FastAPI handler", linked_at_random(100_000), 300)


def of_a_graph(address: str, nodes: int) -> Iterator[dict[str, object]]:
    among = f"among {nodes:,} nodes"
    yield measured(address, f"a known id {among}", lambda random: {"ids": [f"user-{random.integers(nodes)}"]}, 200)
    yield measured(address, f"a new node {among}", linked_at_random(nodes), 200)
    yield measured(address, "the same, linked to the hub", lambda random: new_node(np.arange(LINKS)), 20)


def of_a_question(run: Path, path: Path, name: str) -> Iterator[dict[str, object]]:
    rows = pl.read_parquet(path)
    newest, last = json.loads(rows.tail(300).write_json()), rows["placed"].max()

    def entity(random: np.random.Generator) -> dict[str, Any]:
        return {"ids": [newest[random.integers(300)]["customer"]]}

    def with_row(random: np.random.Generator) -> dict[str, Any]:
        """It has a time of its own, and is answered as of that."""
        placed = last + timedelta(seconds=int(random.integers(3600)))
        row = newest[random.integers(300)] | {"placed": str(placed)}
        return {"ids": [row["customer"]], "tables": {"orders": [row]}}

    with served(run, path) as (address, _):
        yield measured(address, f"a question's entity, {name}", entity, 200)
        yield measured(address, "the same, with a new row", with_row, 200)


def of_questions(folder: Path) -> Iterator[dict[str, object]]:
    orders(20_000).write_parquet(path := folder / "orders.parquet")
    question = ("--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d")
    for name, settings in {"by trees": (), "by trees and a network": ("--set", "epochs=2")}.items():
        timed([*MARGAT, "train", path, *question, *settings, "--out", folder / name])
        yield from of_a_question(folder / name, path, name)


def memory(address: str, process: psutil.Process, nodes: int) -> Iterator[dict[str, object]]:
    for before, after in pairwise((0, 1000, 2000, 4000)):
        at_once(address, linked_at_random(nodes), after - before, seed=after)
        yield {"requests": after, "MB": round(process.memory_info().rss / 1e6)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run, settings = Path(scratch, "run"), ("--set", "batch_size=1024", "--set", "epochs=2")
        timed([*MARGAT, "train", write_tables(Path(scratch, "train"), 10_000), *settings, "--out", run])
        rows = [of_an_empty_handler()]
        with served(run, write_tables(Path(scratch, "small"), 100_000)) as (address, process):
            sizes = list(memory(address, process, 100_000))
            rows += of_a_graph(address, 100_000)
        with served(run, write_tables(Path(scratch, "large"), 1_000_000)) as (address, _):
            rows += of_a_graph(address, 1_000_000)
        publish("serving", [*rows, *of_questions(Path(scratch))])
        publish("serving-memory", sizes)
