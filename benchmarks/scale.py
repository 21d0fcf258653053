"""Large graphs: loading, training and prediction, sampled training beside DGL, and two workers."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import HERE, Worker, publish, timed

MARGAT = [sys.executable, "-m", "margat"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
SIZES = (240_000, 6_000_000, 20_000, 100)  # nodes, edges, training nodes, features


def generate(folder: Path, *sizes: object) -> Path:
    folder.mkdir()
    timed([sys.executable, HERE / "generated.py", folder, *sizes])
    return folder


def tables_of(folder: Path) -> Path:
    """Generated once per scratch folder, as is the store."""
    tables = folder / "graph"
    return tables if tables.exists() else generate(tables, *SIZES)


def _conversion(tables: Path) -> list[object]:
    return ["convert", tables, "--features", tables / "x.npy", "--out", tables / "store"]


def store(folder: Path) -> Path:
    tables = tables_of(folder)
    if not (tables / "store").exists():
        timed([*MARGAT, *_conversion(tables)])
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


def large(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    """Whole commands, from their start to their file, on one thread per worker."""
    tables, rows = tables_of(folder), []
    graph, run, out = tables / "store", tables / "run", tables / "out.parquet"
    shutil.rmtree(graph, ignore_errors=True)
    for command in (
        _conversion(tables),
        ["train", graph, "--set", "epochs=1", "--out", run, "--overwrite"],
        ["explain", run, "--node", "user-7"],
        ["predict", run, "--out", out],
        ["audit", run, "--out", out],
    ):
        done = timed([*MARGAT, *command], ONE_THREAD)
        rows.append(row := {"command": command[0], "seconds": done.seconds, "own GB": done.own_gigabytes})
        row["with mapped files, GB"] = done.gigabytes
        if out in command:
            shared = timed([*TORCHRUN, 2, "-m", "margat", *command], ONE_THREAD).seconds
            row |= {"two workers, seconds": shared, "speed-up": done.seconds / shared}
        publish("large", rows)
    return rows


def sampled(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    graph = store(folder)
    with (
        Worker("sampled_worker.py", "margat", graph) as ours,
        Worker("sampled_worker.py", "dgl", graph, python=args.dgl) as theirs,
    ):
        rounds = [(ours.ask(), theirs.ask()) for _ in range(4)][1:]
    fast, slow = map(median, zip(*rounds, strict=True))
    return [{"margat nodes/s": fast, "dgl nodes/s": slow, "speed-up": fast / slow}]


def workers(args: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    one, two = (
        float(timed([*TORCHRUN, count, HERE / "sampled_worker.py", "ranks", store(folder)], ONE_THREAD).output)
        for count in (1, 2)
    )
    return [{"one worker, nodes/s": one, "two workers, nodes/s": two, "speed-up": two / one}]


if __name__ == "__main__":
    measures = {function.__name__: function for function in (loading, large, sampled, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=list(measures))
    parser.add_argument("--dgl", metavar="PYTHON", help="the interpreter of an environment with DGL, for `sampled`")
    parser.add_argument("--scratch", type=Path, help="a folder in which to keep the generated graphs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.measures:
            publish(name, measures[name](args, args.scratch or Path(scratch)))
