"""Runs a compiled function over a range of items, on as many threads as PyTorch may use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch

_PER_THREAD = 2000  # items; fewer are done before a thread would start


def in_threads(kernel: Callable[..., None], count: int, *arguments: Any, per_thread: int = _PER_THREAD) -> None:
    """`kernel(first, last, *arguments)` must write the results of those items alone."""
    threads = min(torch.get_num_threads(), count // per_thread)
    if threads < 2:
        return kernel(0, count, *arguments)
    bounds = np.linspace(0, count, 8 * threads + 1).astype(int).tolist()  # small parts, since hubs make them uneven
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda part: kernel(*part, *arguments), pairwise(bounds)))
