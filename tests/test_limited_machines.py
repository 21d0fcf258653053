"""A container's limits, as mock files tell them; and a disk that can't take the kernels' cache."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import command, python, require

ONE_CPU = """
import builtins, io, json, os
os.environ.pop("OMP_NUM_THREADS", None)
opened, exists, limit = builtins.open, os.path.exists, "/sys/fs/cgroup/cpu.max"
builtins.open = lambda path, *a, **k: io.StringIO("100000 100000") if path == limit else opened(path, *a, **k)
os.path.exists = lambda path: path == limit or exists(path)

import threadpoolctl, torch
import margat.nn
print(json.dumps([torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())]))
"""
COUNT_EDGES = """
import resource, sys
import numpy as np
import margat
if sys.argv[1] == "full":  # no file may grow
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(margat.Graph(np.eye(3), np.array([[0, 1, 1], [1, 0, 2]])).num_edges)
"""


def test_threads_are_as_many_as_the_containers_cpus():
    require((os.cpu_count() or 1) > 1, "one core leaves nothing to limit")
    assert set(json.loads(python("-c", ONE_CPU).stdout)) == {1}


def test_a_table_past_the_containers_memory_is_refused_before_it_is_loaded(monkeypatch, tmp_path):
    files = {
        "/proc/self/cgroup": "0::/jobs/7\n",
        "/sys/fs/cgroup/jobs/memory.max": "300000000",
        "/sys/fs/cgroup/jobs/7/memory.max": "max",
    }
    read_text = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, *a, **k: files.get(str(path)) or read_text(path, *a, **k))
    pl.DataFrame(dict.fromkeys(("card", "label"), np.zeros(4_100_000, np.int8))).write_parquet(
        tmp_path / "rows.parquet"
    )
    status, _, err = command("inspect", tmp_path / "rows.parquet", "--link", "card")
    assert status == 2 and "memory is 2,000,000" in " ".join(err.split())


def test_kernels_run_though_their_cache_is_full_or_cut_off(tmp_path):
    pytest.importorskip("resource")
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-c", COUNT_EDGES, "room", env=environment).stdout == "2\n"
    cut_off, missing, *_ = sorted(tmp_path.rglob("*.nbi"))
    cut_off.write_bytes(b"")
    missing.unlink()
    assert python("-c", COUNT_EDGES, "full", env=environment).stdout == "2\n"
