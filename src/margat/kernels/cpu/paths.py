"""Counts the paths of three edges between pairs of nodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.cpu.launch import Kernel, Work
from margat.kernels.cpu.search import common


@Kernel
def _paths(
    chunk: int, start: int, stop: int, firsts: Any, seconds: Any, pointer: Any, neighbours: Any, most: int, out: Any
) -> None:
    scratch = np.empty((2, most), np.int64)
    for e in range(start, stop):
        i, j = np.int64(firsts[e]), np.int64(seconds[e])
        if pointer[i + 1] - pointer[i] > pointer[j + 1] - pointer[j]:
            i, j = j, i
        paths, step = 0.0, (pointer[i + 1] - pointer[i] + most - 1) // most
        for place in range(pointer[i], pointer[i + 1], step):
            k = np.int64(neighbours[place])
            if k == i or k == j:  # noqa: SIM109
                continue
            short, long = (k, j) if pointer[k + 1] - pointer[k] < pointer[j + 1] - pointer[j] else (j, k)
            stride = (pointer[short + 1] - pointer[short] + most - 1) // most
            sample = pointer[short], pointer[short + 1], stride
            for m in common(neighbours, *sample, pointer[long], pointer[long + 1], scratch):
                if m != i and m != j and m != k:
                    paths += step * stride / np.sqrt((pointer[k + 1] - pointer[k]) * (pointer[m + 1] - pointer[m]))
        out[e] = paths


def three_step_paths(adjacency: Adjacency, firsts: Tensor, seconds: Tensor, most: int) -> Tensor:
    """Paths through hubs count for less. Each step tries at most `most` evenly spaced neighbours."""
    out = torch.empty(len(firsts), dtype=torch.float32)
    _paths(Work(len(firsts), 512), firsts, seconds, adjacency.pointer, adjacency.sources, most, out)
    return out
