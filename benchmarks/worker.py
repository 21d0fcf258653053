"""Runs one library's layer on request. Each library gets a process, since DGL needs its own PyTorch.

Reads one JSON request per line, and answers with one JSON line.
"""

import gc
import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from shapes import MINIBATCHES, REAL, SCALING, SHAPES, edge_list


def build(
    library: str, layer: str, name: str, device: str, bfloat16: bool = False, edges: str = ""
) -> Callable[[], None]:
    """Forward and backward, to the input and the parameters, as a user would call it. `edges` names a file."""
    shape = (SHAPES | REAL | MINIBATCHES | SCALING)[name]
    torch.manual_seed(0)
    arrays = [np.load(edges)] if edges else [edge_list(shape, seed) for seed in range(64 if shape.graphs else 1)]
    lists = cycle([torch.from_numpy(array).to(device) for array in arrays])
    x = torch.randn(shape.nodes, shape.inputs, device=device, requires_grad=True)
    grad = torch.randn(shape.nodes, shape.heads * shape.channels, device=device)
    if library == "dgl":
        import dgl
        from dgl import nn
    elif library == "pyg":
        from torch_geometric import nn
    else:
        from margat import nn
    sizes, options = (shape.inputs, shape.channels, shape.heads), {"top_k": 4} if layer == "CGATConv" else {}
    convs = [getattr(nn, layer)(*sizes, **options).to(device) for _ in range(3 if shape.graphs else 1)]
    leaves = [x, *(parameter for conv in convs for parameter in conv.parameters())]
    margin = nn.MarginLoss(convs) if layer == "CGATConv" else None
    labels, train = torch.randint(7, (shape.nodes,), device=device), torch.rand(shape.nodes, device=device) < 0.5
    batch = torch.arange(shape.nodes, device=device) // (shape.nodes // shape.graphs) if shape.graphs else None
    graph = None

    def step() -> None:
        nonlocal graph
        for leaf in leaves:
            leaf.grad = None
        if shape.graphs or graph is None:  # a single graph is built once, as part of the first call
            graph = next(lists).clone() if shape.graphs else next(lists)
            if library == "dgl":
                graph = dgl.add_self_loop(dgl.graph(tuple(graph), num_nodes=shape.nodes))
        out = x
        with torch.autocast(device, torch.bfloat16) if bfloat16 else nullcontext():
            for conv in convs:
                hidden = out if out is x else out.relu()
                out = conv(graph, hidden).flatten(1) if library == "dgl" else conv(hidden, graph)
        if margin is None:
            out.backward(grad)
        else:
            torch.autograd.backward([out, margin(labels, train, batch)], [grad, None])
        if device == "cuda":
            torch.cuda.synchronize()

    return step


def status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_megabytes(step: Callable[[], None], device: str) -> float:
    """The most memory that a first call adds to the process, its adjacency included."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = status("VmRSS")
    step()
    return status("VmHWM") - before


def main() -> None:
    library, device, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    step: Callable[[], None] = gc.collect
    for line in sys.stdin:
        request = json.loads(line)
        answer = []
        if "build" in request:
            step = gc.collect
            step()
            step = build(library, *request.pop("build"), device, **request)
        elif "memory" in request:
            answer = [peak_megabytes(step, device)]
        else:
            while not answer or sum(answer) < request["seconds"]:
                start = time.perf_counter()
                step()
                answer.append(time.perf_counter() - start)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
