"""What the benchmarks share: peer processes, and results stored with their hardware."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil

HERE = Path(__file__).parent


class Worker:
    """A script that answers JSON lines. It sleeps between requests, so workers can take turns."""

    def __init__(self, script: str, *arguments: object, python: str = sys.executable) -> None:
        self.process = subprocess.Popen(
            [python, str(HERE / script), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "DGLBACKEND": "pytorch"},
        )

    def ask(self, **request: object) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


class Timed(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory on Linux, mapped files included
    own_gigabytes: float  # without them, which the system can drop and read again; sampled
    output: str
    cpu_seconds: float


def timed(command: list[object], env: dict[str, str] | None = None) -> Timed:
    start, own = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, env=os.environ | (env or {}))
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            memory = process.memory_info()
            own = max(own, memory.rss - memory.shared)
            time.sleep(0.02)
        if ended[1]:
            raise RuntimeError(f"{command} failed")
        output.seek(0)
        seconds, usage = time.perf_counter() - start, ended[2]
        return Timed(seconds, usage.ru_maxrss * 1024 / 1e9, own / 1e9, output.read(), usage.ru_utime + usage.ru_stime)


def hardware() -> dict[str, object]:
    import torch

    name = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": name,
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        **{package: version(package) for package in ("torch", "numba", "torch-geometric")},
    }


def stored(name: str) -> list[dict[str, Any]]:
    """The rows of `results/NAME.json`, if they are from this hardware."""
    path = HERE / "results" / f"{name}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    return results["rows"] if results.get("hardware") == hardware() else []


def publish(name: str, rows: list[dict[str, Any]]) -> None:
    """Store the rows in `results/NAME.json`, and print them as a Markdown table."""
    rows = [{key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in row.items()} for row in rows]
    (HERE / "results").mkdir(exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    (HERE / "results" / f"{name}.json").write_text(f'{{"hardware": {json.dumps(hardware())}, "rows": [\n{lines}\n]}}\n')
    columns = list(dict.fromkeys(key for row in rows for key in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(key, "") for key in columns] for row in rows)):
        print("| " + " | ".join(f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")
