"""Times margat's layers beside PyTorch Geometric's and DGL's, taking turns, on the same threads."""

import argparse
import time
from contextlib import ExitStack
from statistics import geometric_mean, median

from harness import Worker, publish, stored
from shapes import MINIBATCHES, SHAPES

LAYERS = ["GATConv", "GATv2Conv", "CGATConv"]
ENOUGH = 4  # seconds on one shape, after which no further round starts
SETTLE = 0.05  # seconds, for the previous worker's threads to stop spinning


def race(entrants: dict[str, tuple[Worker, str]], shape: str, rounds: int, **options: bool) -> dict[str, float]:
    """Milliseconds of each entrant's first call, and the median of its later ones."""
    result, samples = {}, {name: [] for name in entrants}
    for name, (worker, layer) in entrants.items():
        worker.ask(build=[layer, shape], **options)
        if name == "margat":  # compiling is timed by `startup.py`
            worker.ask(seconds=0)
            worker.ask(build=[layer, shape], **options)
        result[f"{name} first"] = 1000 * worker.ask(seconds=0)[0]
    deadline = time.perf_counter() + ENOUGH
    for _ in range(rounds):
        for name, (worker, _) in entrants.items():
            time.sleep(SETTLE)
            samples[name] += worker.ask(seconds=0.2)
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
        for layer in args.layers:
            entrants = {name: (worker, layer) for name, worker in workers.items()}
            if layer == "CGATConv":
                entrants = {"margat": entrants["margat"], "pyg": (workers["pyg"], "GATv2Conv")}
            ratios = []
            for shape in args.shapes:
                times = race(entrants, shape, args.rounds, bfloat16=args.bfloat16)
                ratios.append(min(times[name] for name in entrants if name != "margat") / times["margat"])
                rows.append({"layer": layer, "shape": shape, "speed-up": ratios[-1], **times})
            if args.measure == "speed":
                rows.append({"layer": layer, "shape": "geometric mean", "speed-up": geometric_mean(ratios)})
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--dgl", metavar="PYTHON", help="the interpreter of an environment with DGL")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--layers", nargs="+", default=LAYERS, choices=LAYERS)
    args = parser.parse_args()
    name = args.measure + ("-bfloat16" if args.bfloat16 else "") + ("-cuda" if args.device == "cuda" else "")
    # A run of some layers keeps the others' rows, so that a table can be measured in parts.
    kept = [row for row in stored(name) if row["layer"] not in args.layers]
    publish(name, sorted(kept + measures[args.measure](args), key=lambda row: LAYERS.index(row["layer"])))
