"""Runs one library's layer on request. Each library gets a process, since DGL needs its own PyTorch.

Reads one JSON request per line, and answers with one JSON line.
"""

import gc
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from shapes import SCALING, SHAPES, edge_list


def build(library: str, layer: str, name: str, device: str, bfloat16: bool) -> Callable[[], None]:
    """Forward and backward, to the input and the parameters, as a user would call it."""
    shape = (SHAPES | SCALING)[name]
    torch.manual_seed(0)
    edges = torch.from_numpy(edge_list(shape)).to(device)
    x = torch.randn(shape.nodes, shape.inputs, device=device, requires_grad=True)
    grad = torch.randn(shape.nodes, shape.heads * shape.channels, device=device)
    sizes = (shape.inputs, shape.channels, shape.heads)
    margin, graphs = None, []
    if library == "dgl":
        import dgl
        from dgl import nn
    elif library == "pyg":
        from torch_geometric import nn
    else:
        from margat import nn
    conv = (nn.CGATConv(*sizes, top_k=4) if layer == "CGATConv" else getattr(nn, layer)(*sizes)).to(device)
    if layer == "CGATConv":
        margin = nn.MarginLoss(conv)
        labels, train = (torch.randint(7, (shape.nodes,), device=device), torch.rand(shape.nodes, device=device) < 0.5)

    def step() -> None:
        x.grad = None
        conv.zero_grad()
        if library == "dgl" and not graphs:  # built once, and so part of the first call only
            graphs.append(dgl.add_self_loop(dgl.graph(tuple(edges), num_nodes=shape.nodes)))
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            out = conv(graphs[0], x).flatten(1) if graphs else conv(x, edges)
        if margin is None:
            out.backward(grad)
        else:
            torch.autograd.backward([out, margin(labels, train)], [grad, None])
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
            step = build(library, *request["build"], device, request.get("bfloat16", False))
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
