"""What each main job compiles when the kernels' cache is empty: `python benchmarks/first_run.py [JOB ...]`.

The jobs run on the demo's tables, since what is compiled doesn't depend on the number of rows. Given the names of some
jobs, it stores nothing, and lists each function's own seconds and types.
"""

import atexit
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import publish, timed
from numba.core import event

from margat.cli import main

FIRST_CALL = """
import torch
from margat import nn
conv = nn.{layer}(64, 8, 8)
margin = nn.MarginLoss(conv)
out = conv(torch.randn(3000, 64), torch.randint(3000, (2, 10000))).sum()
(out + margin(torch.arange(3000) % 7) if "{layer}" == "CGATConv" else out).backward()
"""
LAYERS = ("GATConv", "CGATConv")


class Counter(event.Listener):
    """CPU seconds inside Numba's compiler, and those of each function and signature, less those of its callees."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.own: dict[tuple[str, str, str], float] = {}
        self._open: list[tuple[str, str, str] | None] = []
        self._since = 0.0

    def _charge(self) -> None:
        spent, self._since = time.process_time() - self._since, time.process_time()
        if self._open:
            self.seconds += spent
        if function := next(filter(None, reversed(self._open)), None):
            self.own[function] = self.own.get(function, 0.0) + spent

    def on_start(self, event: Any) -> None:
        self._charge()
        self._open.append(event.data and (event.data["module"], event.data["qualname"], event.data["args"]))

    def on_end(self, event: Any) -> None:
        self._charge()
        self._open.pop()


def count(path: str, *arguments: str) -> None:
    """Runs one job in this process."""
    counter = Counter()
    for kind in ("numba:compiler_lock", "numba:run_pass"):
        event.register(kind, counter)
    atexit.register(lambda: Path(path).write_text(json.dumps([counter.seconds, list(counter.own.items())])))
    if arguments[0] in LAYERS:
        exec(FIRST_CALL.format(layer=arguments[0]))
    else:
        sys.argv[1:] = arguments
        main()


def jobs(folder: Path) -> dict[str, list[object]]:
    from margat.datasets.example import SCHEMA, example, orders

    for name, table in {**example().tables, "orders": orders(300)}.items():
        table.write_csv(folder / f"{name}.csv")
    (folder / "schema.toml").write_text(SCHEMA)
    dated = [folder / "orders.csv", "--time", "placed"]
    question = [*dated, "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d"]
    short = ["--set", "epochs=2", "--overwrite", "--out", folder / "run"]
    return {
        "inspect": ["inspect", *question],
        "question": ["train", *question, "--out", folder / "question"],
        "predict": ["predict", folder / "question", "--out", folder / "out.csv"],
        "dated label": ["train", *dated, "--label", "delivery", "--link", "customer", *short],
        "linked tables": ["train", folder / "schema.toml", *short],
        "Cora": ["train", "cora", *short],
        "links": ["train", "--edges", folder / "edges.csv", "--predict-links", *short],
        **{layer: [layer] for layer in LAYERS},
    }


def measure(name: str, arguments: list[object], folder: Path, *, listed: bool) -> dict[str, object]:
    path = folder / "counts.json"
    timed([sys.executable, __file__, "--count", path, *arguments], {"NUMBA_CACHE_DIR": str(folder / "caches" / name)})
    seconds, compiled = json.loads(path.read_text())
    ours = [(function.rpartition("_")[0], types) for (module, function, types), _ in compiled if "margat" in module]
    if listed:
        for (module, function, types), own in sorted(compiled, key=lambda each: -each[1]):
            print(f"{name}: {own:.2f} s {module}.{function}{types}")
    return {
        "job": name,
        "functions": len({function for function, _ in ours}),
        "signatures": len(ours),
        "with Numba's own": len(compiled),
        "CPU seconds": seconds,
    }


if __name__ == "__main__" and sys.argv[1:2] == ["--count"]:
    count(*sys.argv[2:])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        every, chosen = jobs(Path(scratch)), sys.argv[1:]
        rows = [measure(name, every[name], Path(scratch), listed=bool(chosen)) for name in chosen or every]
    print(*rows, sep="\n") if chosen else publish("first-run", rows)
