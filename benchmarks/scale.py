"""Large graphs: loading, training and prediction, sampled training beside DGL, and two workers."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import HERE, Worker, publish, timed

MARGAT = [sys.executable, "-m", "margat"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
TENTH = (240_000, 6_000_000, 20_000, 100)  # nodes, edges, training nodes, features


def generate(folder: Path, *sizes: object) -> Path:
    folder.mkdir()
    timed([sys.executable, HERE / "generated.py", folder, *sizes])
    return folder


def tables_of(folder: Path, times: int) -> Path:
    """Generated once per scratch folder, as is the store."""
    tables = folder / f"graph-{times}"
    return tables if tables.exists() else generate(tables, *(size * times for size in TENTH[:3]), TENTH[3])


def _conversion(tables: Path) -> list[object]:
    return [*MARGAT, "convert", tables, "--features", tables / "x.npy", "--out", tables / "store"]


def store(folder: Path, times: int) -> Path:
    tables = tables_of(folder, times)
    if not (tables / "store").exists():
        timed(_conversion(tables))
    return tables / "store"


def loading(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    script = "import sys, time; from margat import read_graph; t = time.perf_counter()\n"
    script += "read_graph(*sys.argv[1:]).x; print(time.perf_counter() - t)"
    rows = []
    for nodes in (100_000, 1_000_000):
        graph = generate(folder / f"csv-{nodes}", nodes, 10 * nodes, nodes // 2, 0, "csv")
        run = timed([sys.executable, "-c", script, graph / "nodes.csv", graph / "edges.csv"])
        rows.append(
            {
                "nodes": nodes,
                "edges": 10 * nodes,
                "read_graph s": float(run.output),
                "process s": run.seconds,
                "peak GB": run.gigabytes,
            }
        )
    return rows


def _training(graph: Path, times: int) -> list[object]:
    """The default preset for about 200 steps, which is one epoch on the larger graph. It ends by scoring every node."""
    settings = ("--set", f"epochs={10 // times}", "--set", "batch_size=1024")
    return [*MARGAT, "train", graph, *settings, "--out", graph.with_name("run"), "--overwrite", "--json"]


def large(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    rows = []
    for times in (1, 10):
        tables = tables_of(folder, times)
        graph, run = tables / "store", tables / "run"
        shutil.rmtree(graph, ignore_errors=True)
        commands = {
            "convert": _conversion(tables),
            "train": _training(graph, times),
            "explain": [*MARGAT, "explain", run, "--node", "user-7"],
            "audit": [*MARGAT, "audit", run, "--out", tables / "audit.parquet"],
        }
        for name, command in commands.items():
            done = timed(command)
            row = {"nodes": TENTH[0] * times, "edges": TENTH[1] * times, "command": name, "seconds": done.seconds}
            rows.append(row | {"own GB": done.own_gigabytes, "with mapped files, GB": done.gigabytes})
            if name == "train":
                rows[-1]["test accuracy"] = json.loads(done.output)["metrics"]["test"]["accuracy"]
            publish("large", rows)
    return rows


def shared(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    """Whole commands, from their start to their file, on one thread per worker."""
    graph, rows = store(folder, 1), []
    if not (run := graph.with_name("run")).exists():
        timed(_training(graph, 1))
    for name in ("predict", "audit"):
        command = ["-m", "margat", name, run, "--out", folder / "shared.parquet"]
        one, two = (timed([*TORCHRUN, count, *command], ONE_THREAD).seconds for count in (1, 2))
        rows.append({"command": name, "one worker, s": one, "two workers, s": two, "speed-up": one / two})
    return rows


def sampled(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    graph = store(folder, 1)
    with (
        Worker("sampled_worker.py", "margat", graph) as ours,
        Worker("sampled_worker.py", "dgl", graph, python=args.dgl) as theirs,
    ):
        rounds = [(ours.ask(), theirs.ask()) for _ in range(4)][1:]
    fast, slow = map(median, zip(*rounds, strict=True))
    return [{"margat nodes/s": fast, "dgl nodes/s": slow, "speed-up": fast / slow}]


def workers(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    one, two = (
        float(timed([*TORCHRUN, count, HERE / "sampled_worker.py", "ranks", store(folder, 1)], ONE_THREAD).output)
        for count in (1, 2)
    )
    return [{"one worker, nodes/s": one, "two workers, nodes/s": two, "speed-up": two / one}]


if __name__ == "__main__":
    measures = {function.__name__: function for function in (loading, large, shared, sampled, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=list(measures))
    parser.add_argument("--dgl", metavar="PYTHON", help="the interpreter of an environment with DGL, for `sampled`")
    parser.add_argument("--scratch", type=Path, help="a folder in which to keep the generated graphs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.measures:
            publish(name, measures[name](args, args.scratch or Path(scratch)))
