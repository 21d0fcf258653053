"""Large graphs: loading, training and prediction, sampled training beside DGL, and two workers."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import HERE, Worker, publish, timed

MARGAT = [sys.executable, "-m", "margat"]
TENTH = (240_000, 6_000_000, 20_000, 100)  # nodes, edges, training nodes, features


def generate(folder: Path, *sizes: object) -> Path:
    folder.mkdir()
    timed([sys.executable, HERE / "generated.py", folder, *sizes])
    return folder


def store(folder: Path, times: int) -> Path:
    """Generated and converted once per scratch folder."""
    graph = folder / f"graph-{times}"
    if not graph.exists():
        generate(graph, *(size * times for size in TENTH[:3]), TENTH[3])
        timed([*MARGAT, "convert", graph, "--features", graph / "x.npy", "--out", graph / "store"])
    return graph / "store"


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
    rows = []
    for times in (1, 10):
        graph, run = store(folder, times), folder / f"run-{times}"
        # `train` ends by predicting every node, for its metrics.
        train = timed(
            [
                *MARGAT,
                "train",
                graph,
                "--set",
                "epochs=1",
                "--set",
                "batch_size=1024",
                "--out",
                run,
                "--overwrite",
                "--json",
            ]
        )
        accuracy = json.loads(train.output)["metrics"]["test"]["accuracy"]
        rows.append(
            {
                "nodes": TENTH[0] * times,
                "edges": TENTH[1] * times,
                "seconds": train.seconds,
                "peak GB": train.gigabytes,
                "test accuracy": accuracy,
            }
        )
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
    launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]
    one, two = (
        float(
            timed(
                [*launch, count, HERE / "sampled_worker.py", "ranks", store(folder, 1)], {"OMP_NUM_THREADS": "1"}
            ).output
        )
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
