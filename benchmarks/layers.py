"""Times margat's layers beside PyTorch Geometric's and DGL's, taking turns, on the same threads."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from harness import Worker, publish, stored
from linked_data import TABLES
from shapes import MINIBATCHES, REAL, SHAPES

import margat

LAYERS = ["GATConv", "GATv2Conv", "CGATConv"]
TURN = 0.2  # seconds, or one call if that is longer
ENOUGH = 3  # seconds on one shape, after which no further round starts
SETTLE = 0.05  # seconds, for the previous worker's threads to stop spinning


def saved_edges(shape: str, folder: str) -> str:
    """A file of a real graph's edges, which a peer's worker can read without margat."""
    if shape == "real tolokers":
        graph = margat.read_graph(TABLES / "tolokers/nodes.csv.gz", TABLES / "tolokers/edges.csv.gz", label="banned")
    else:
        graph = margat.load_dataset({"real Pubmed": "pubmed", "real Amazon Photo": "amazon-photo"}[shape])
    edges, path = graph.to_pyg().edge_index.numpy(), Path(folder, f"{shape}.npy")
    edges = edges[:, edges[0] != edges[1]]  # every library adds the loops
    assert (graph.num_nodes, edges.shape[1]) == REAL[shape][:2]
    np.save(path, edges)
    return str(path)


def race(entrants: dict[str, tuple[Worker, str]], shape: str, rounds: int, **options: object) -> dict[str, float]:
    """Milliseconds of each entrant's first call, and the median of its later ones."""
    result, samples = {}, {name: [] for name in entrants}
    for name, (worker, layer) in entrants.items():
        worker.ask(build=[layer, shape], **options)
        if name == "margat":  # compiling is timed by `first_run.py`
            worker.ask(seconds=0)
            worker.ask(build=[layer, shape], **options)
        result[f"{name} first"] = 1000 * worker.ask(seconds=0)[0]
    deadline = time.perf_counter() + ENOUGH
    for _ in range(rounds):
        for name, (worker, _) in entrants.items():
            time.sleep(SETTLE)
            samples[name] += worker.ask(seconds=TURN)
        if time.perf_counter() > deadline:
            break
    return {name: 1000 * median(times) for name, times in samples.items()} | result


def speed(args: argparse.Namespace) -> list[dict[str, object]]:
    rows = []
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker("worker.py", name, args.device, args.threads))
            for name in ("margat", "pyg")
        }
        if args.dgl:
            workers["dgl"] = stack.enter_context(Worker("worker.py", "dgl", args.device, args.threads, python=args.dgl))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        files = {shape: saved_edges(shape, folder) for shape in args.shapes if shape in REAL}
        for layer in args.layers:
            entrants = {name: (worker, layer) for name, worker in workers.items()}
            if layer == "CGATConv":
                entrants = {"margat": entrants["margat"], "pyg": (workers["pyg"], "GATv2Conv")}
            ratios = {}
            for shape in args.shapes:
                times = race(entrants, shape, args.rounds, bfloat16=args.bfloat16, edges=files.get(shape, ""))
                ratios[shape] = min(times[name] for name in entrants if name != "margat") / times["margat"]
                rows.append({"layer": layer, "shape": shape, "speed-up": ratios[shape], **times})
            for name, group in (("geometric mean", SHAPES), ("geometric mean, real", REAL)):
                if timed := [ratio for shape, ratio in ratios.items() if shape in group]:
                    rows.append({"layer": layer, "shape": name, "speed-up": geometric_mean(timed)})
    return rows


def minibatches(args: argparse.Namespace) -> list[dict[str, object]]:
    """Every call has new edges, so the first is like any other."""
    args.shapes = list(MINIBATCHES)
    return [{key: value for key, value in row.items() if not key.endswith(" first")} for row in speed(args)]


def peak(args: argparse.Namespace, library: str, layer: str, shape: str) -> float:
    with Worker("worker.py", library, args.device, args.threads) as worker:
        worker.ask(build=[layer, "cora"])  # load the libraries' code first
        worker.ask(seconds=0)
        worker.ask(build=[layer, shape])
        return worker.ask(memory=True)[0]


def memory(args: argparse.Namespace) -> list[dict[str, object]]:
    rows = []
    for shape in ("ppi", "arxiv") if args.device == "cuda" else ("arxiv",):
        for layer in args.layers:
            ours = peak(args, "margat", layer, shape)
            theirs = peak(args, "pyg", layer.replace("CGATConv", "GATv2Conv"), shape)
            rows.append({"layer": layer, "shape": shape, "margat MB": ours, "pyg MB": theirs, "ratio": theirs / ours})
    return rows


def scaling(args: argparse.Namespace) -> list[dict[str, object]]:
    rows = []
    for layer in args.layers:
        with Worker("worker.py", "margat", args.device, args.threads) as worker:
            small, large = (race({"margat": (worker, layer)}, shape, args.rounds)["margat"] for shape in ("x1", "x10"))
        less, more = (peak(args, "margat", layer, shape) for shape in ("x1", "x10"))
        rows.append({"layer": layer, "ms": small, "ms at 10x": large, "time": large / small, "memory": more / less})
    return rows


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (speed, minibatches, memory, scaling)}
    shapes = SHAPES | REAL if (TABLES / "tolokers").is_dir() else SHAPES  # those are in `MARGAT_DATA`
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--dgl", metavar="PYTHON", help="the interpreter of an environment with DGL")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--shapes", nargs="+", default=list(shapes), choices=list(SHAPES | REAL))
    parser.add_argument("--layers", nargs="+", default=LAYERS, choices=LAYERS)
    args = parser.parse_args()
    name = args.measure + ("-bfloat16" if args.bfloat16 else "") + ("-cuda" if args.device == "cuda" else "")
    # A run of some layers keeps the others' rows, so that a table can be measured in parts.
    kept = [row for row in stored(name) if row["layer"] not in args.layers]
    publish(name, sorted(kept + measures[args.measure](args), key=lambda row: LAYERS.index(row["layer"])))
