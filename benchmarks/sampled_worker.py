"""Sampled training on a store, in nodes per second. `scale.py` runs this."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy, elu

BATCH, FANOUT, HEADS, CHANNELS = 1024, 10, 4, 32
GAT = {
    "model": "gat",
    "layers": 2,
    "heads": HEADS,
    "hidden": CHANNELS,
    "readout": "linear",
    "residual": False,
    "shortcuts": False,
    "dropout": 0,
}


def margat_epoch(store: Path, request: dict[str, object]) -> Callable[[], int]:
    from margat import read_graph
    from margat.config import Request
    from margat.models.network import new_trainer
    from margat.run.training import job_for

    asked = Request.of(**request, batch_size=BATCH, fanout=FANOUT, input_dropout=0)
    trainer = new_trainer(job_for(read_graph(store).dataset, asked)[0])

    def epoch() -> int:
        for _ in range(trainer.batches.steps):
            trainer.step()
        trainer.progress.epoch, trainer.progress.step = trainer.progress.epoch + 1, 0
        return int(trainer.batches.known.sum())

    return epoch


def dgl_epoch(store: Path) -> Callable[[], int]:
    """The same network on the same arrays. Its fan-out is one more, as it counts the self-loop."""
    import dgl

    names = "pointer", "sources", "x", "y", "train_mask"
    pointer, sources, x, y, train = (torch.from_numpy(np.load(store / f"{name}.npy")) for name in names)
    graph = dgl.graph(("csc", (pointer, sources.long(), torch.tensor([], dtype=torch.long))))
    seeds = train.nonzero().flatten()
    width, sampler = HEADS * CHANNELS, dgl.dataloading.NeighborSampler([FANOUT + 1] * 2)
    layers = [dgl.nn.GATConv(inputs, CHANNELS, HEADS, allow_zero_in_degree=True) for inputs in (x.shape[1], width)]
    head = torch.nn.Linear(width, int(y.max()) + 1)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([*layers, head]).parameters(), 0.005)

    def epoch() -> int:
        for batch in seeds[torch.randperm(len(seeds))].split(BATCH):
            inputs, outputs, blocks = sampler.sample(graph, batch)
            hidden = x[inputs]
            for layer, block in zip(layers, blocks, strict=True):
                hidden = elu(layer(block, hidden).flatten(1))
            optimiser.zero_grad()
            cross_entropy(head(hidden), y[outputs]).backward()
            optimiser.step()
        return len(seeds)

    return epoch


def rate(epoch: Callable[[], int]) -> float:
    start = time.perf_counter()
    return epoch() / (time.perf_counter() - start)


def main(library: str, store: Path) -> None:
    if library == "dgl":
        epoch = dgl_epoch(store)
    else:
        from margat._workers import is_first, joined

        if library == "ranks":  # the default preset, under torchrun
            with joined("cpu"):
                epoch = margat_epoch(store, {"model": "cgat"})
                rates = [rate(epoch) for _ in range(2)]
            return print(rates[-1]) if is_first() else None
        epoch = margat_epoch(store, GAT)
    torch.set_num_threads(2)
    for _ in sys.stdin:
        print(json.dumps(rate(epoch)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
