"""How near each of `GATConv`'s kernels is to its floor, at this machine's measured rates.

A kernel's floor is the bytes that it must read and write, at the rate of a plain streaming sum over as
much memory as the node rows take. The dense products' floor is their operations, at the rate of a
large square product.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median

import torch
from harness import publish
from shapes import SHAPES
from worker import build

from margat.kernels import linear
from margat.kernels.cpu.launch import Kernel


def best(work: Callable[[], object], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def kernel_times(name: str) -> dict[str, float]:
    """The median seconds that one step spends in each kernel, and in all."""
    step, samples, launch = build("margat", "GATConv", name, "cpu"), [], Kernel.__call__

    def spy(kernel: Kernel, *arguments: object, **named: object) -> None:
        samples[-1][kernel._function.__name__.strip("_")] += best(lambda: launch(kernel, *arguments, **named), 1)

    Kernel.__call__ = spy
    for _ in range(7 if name == "arxiv" else 25):
        samples.append(defaultdict(float))
        samples[-1]["whole layer"] = best(step, 1)
    Kernel.__call__ = launch
    return {kernel: median(sample[kernel] for sample in samples) for kernel in samples[-1]}


def measure(name: str, flops: float) -> dict[str, object]:
    nodes, edges, inputs, heads, channels, *_ = SHAPES[name]
    rows = torch.ones(nodes, heads * channels)
    rate, times = rows.nbytes / best(rows.sum), kernel_times(name)
    node, per_edge, index = rows.nbytes, 4 * heads * (edges + nodes), 4 * (edges + nodes)
    gathered = per_edge * channels + index
    moved = {
        "forward": gathered + node + 2 * per_edge,
        "backward_targets": gathered + 2 * node + 4 * per_edge,
        "backward_sources": gathered + 3 * node + 2 * per_edge + index,
    }
    floors = {kernel: size / rate for kernel, size in moved.items()}
    times["dense and Python"] = times["whole layer"] - sum(times[kernel] for kernel in moved)
    floors["dense and Python"] = 6 * nodes * inputs * heads * channels / flops
    floors["whole layer"] = sum(floors.values())
    return {"shape": name, "GB/s": rate / 1e9, "GFLOP/s": flops / 1e9} | {
        kernel: f"{1000 * times[kernel]:.3g} / {1000 * floor:.2g}"
        if floor < 0.01
        else f"{1000 * times[kernel]:.0f} / {1000 * floor:.0f}"
        for kernel, floor in floors.items()
    }


if __name__ == "__main__":
    torch.set_num_threads(2)
    square = torch.randn(1536, 1536)
    with torch.no_grad():
        flops = 2 * 1536**3 / best(lambda: linear(square, square))
    publish("floor", [measure(name, flops) for name in ("cora", "pubmed", "ppi", "arxiv")])
