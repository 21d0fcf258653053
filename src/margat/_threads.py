"""How many threads to use, and running a compiled function over a range of items on them."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import joblib
import numba
import numpy as np
from threadpoolctl import ThreadpoolController

_PER_THREAD = 2000  # items; fewer are done before a thread would start


def keep_to_cpu_limit() -> None:
    """PyTorch, Numba and BLAS count the host's cores, though a container may be allowed the time of only a few."""
    limit = joblib.cpu_count()
    if os.environ.get("OMP_NUM_THREADS") or limit >= numba.config.NUMBA_DEFAULT_NUM_THREADS:
        return
    os.environ["OMP_NUM_THREADS"] = str(limit)  # for the libraries that are loaded later
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(min(limit, thread_count()))
    for pool in ThreadpoolController().lib_controllers:
        pool.set_num_threads(min(limit, pool.num_threads))


def thread_count() -> int:
    """PyTorch's, if it is loaded, so that one call sets them all."""
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) else numba.config.NUMBA_NUM_THREADS


def in_threads(kernel: Callable[..., None], count: int, *arguments: Any, per_thread: int = _PER_THREAD) -> None:
    """`kernel(first, last, *arguments)` must write the results of those items alone."""
    threads = min(thread_count(), count // per_thread)
    if threads < 2:
        return kernel(0, count, *arguments)
    bounds = np.linspace(0, count, 8 * threads + 1).astype(int).tolist()  # small parts, since hubs make them uneven
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda part: kernel(*part, *arguments), pairwise(bounds)))
