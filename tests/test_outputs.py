"""Outputs in every format, outputs that would lose something, damaged stores, and other platforms' stand-ins."""

import errno
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import polars as pl
import pytest
import torch
from helpers import command, frames, small_graph, write_tables

from margat import MargatError, NodeClassifier, convert, read_graph
from margat._workers import device_named
from margat.config import Settings
from margat.models import layerwise
from margat.tables.formats.writing import FORMATS, write_chunks
from margat.tables.table import read_table
from margat.training import memory

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices and modes")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder with tables, whose edges have a column that a spreadsheet would compute, and a quick run."""
    nodes, edges = frames(60)
    nodes = nodes.with_columns(label=pl.when(pl.int_range(pl.len()) < 58).then("label"))
    folder = write_tables(
        tmp_path_factory.mktemp("small"), (nodes, edges.with_columns(pl.int_range(pl.len()).mod(5).alias("=1+1")))
    )
    assert command("train", folder, "--model", "gat", "--set", "epochs=2", "--out", folder / "run").status == 0
    return folder


def rows_in(path):
    table = read_table(path, "table", {"id", "source"}, [])
    return table.holding(table.lazy).frame.height


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_command_writes_every_format(small, tmp_path, suffix):
    out, labels, cleaned = (tmp_path / f"{name}{suffix}" for name in ("out", "labels", "cleaned"))
    for name, rows in (("predict", 60), ("review", 2), ("embed", 60)):
        assert command(name, small / "run", "--out", out).status == 0 and rows_in(out) == rows
    result = command("audit", small / "run", "--out", out, "--labels-out", labels, "--cleaned", cleaned, "--json").json
    assert (rows_in(out), rows_in(labels)) == (result["edges"], 58)
    again = command("predict", small / "run", "--nodes", small / "nodes.csv", "--edges", cleaned, "--out", out)
    assert again.status == 0, again.err


def test_no_output_replaces_an_input(small, tmp_path):
    other, store = (
        write_tables(tmp_path / "other", tuple(pl.read_csv(small / f"{n}.csv") for n in ("nodes", "edges"))),
        tmp_path / "store",
    )
    assert command("convert", other, "--like", small / "run", "--out", store).status == 0
    (tmp_path / "link.csv").symlink_to(small / "edges.csv")
    for graph, out in (
        (other, small / "nodes.csv"),
        (other, tmp_path / "link.csv"),
        (store, store / "ids.parquet"),
        (other, next((small / "run").glob("split-*"))),
    ):
        before = out.read_bytes()
        assert "own files" in command("predict", small / "run", graph, "--out", out).err and out.read_bytes() == before


@posix
def test_a_link_is_written_through_and_the_mode_is_kept(monkeypatch, small, tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.readlink(f"/proc/self/fd/{file}")) or fsync(file))
    command("predict", small / "run", "--out", tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink() and rows_in(tmp_path / "real.csv") == 60
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600 and synced[-1] == str(tmp_path)


def test_every_output_is_checked_before_any_is_written(small, tmp_path):
    (tmp_path / "file").touch()
    status, _, err = command(
        "audit", small / "run", "--out", tmp_path / "a.csv", "--cleaned", tmp_path / "file" / "c.csv"
    )
    assert status == 2 and "can't be written" in err and not (tmp_path / "a.csv").exists()


@posix
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_full_device_is_named(small, tmp_path, suffix):
    (out := tmp_path / f"out{suffix}").symlink_to("/dev/full")
    assert "the disk is full" in command("predict", small / "run", "--out", out).err


@posix
def test_piped_input_works_when_the_output_exists(small, tmp_path):
    (out := tmp_path / "out.csv").touch()
    with subprocess.Popen(["cat", small / "nodes.csv"], stdout=subprocess.PIPE) as pipe:
        tables = ("--nodes", f"/dev/fd/{pipe.stdout.fileno()}", "--edges", small / "edges.csv")
        assert command("predict", small / "run", *tables, "--out", out).status == 0 and rows_in(out) == 60


def test_a_store_fills_an_empty_folder_that_cannot_be_replaced_and_clears_a_killed_one(monkeypatch, small, tmp_path):
    (here := tmp_path / "mounted").mkdir()
    monkeypatch.chdir(here)
    for folder in (tmp_path, here):
        (folder / ".mounted.0123abcd.partial").mkdir()
    before = here.stat().st_ino
    assert command("convert", small, "--out", ".").status == 0
    assert here.stat().st_ino == before and read_graph(here).num_nodes == 60 and not list(tmp_path.rglob("*.partial"))


def test_a_changed_byte_in_any_file_of_a_store_is_refused(small, tmp_path):
    convert(small, out=tmp_path / "store")
    for file in (tmp_path / "store").iterdir():
        whole = file.read_bytes()
        place = whole.index(b'"art"') + 1 if file.suffix == ".json" else len(whole) // 2
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(MargatError, match="fails its checksum"):
            read_graph(tmp_path / "store")
        file.write_bytes(whole)


def test_a_store_of_format_1_that_would_predict_nan_is_refused(tmp_path):
    fixtures = Path(__file__).with_name("fixtures")
    features = max(
        shutil.copytree(fixtures / "store-1", tmp_path / "store").glob("x*.bin"),
        key=lambda file: "ind" not in file.name,
    )
    features.write_bytes(np.full(features.stat().st_size // 4, np.nan, np.float32).tobytes())
    with pytest.raises(MargatError, match="damaged"):
        NodeClassifier.load(fixtures / "run-1").predict(read_graph(tmp_path / "store"))


@posix
def test_a_full_disk_is_named_in_a_large_prediction_and_in_a_store(monkeypatch, small, tmp_path):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def full_for_polars(*_, **__):
        raise pl.exceptions.ComputeError("parquet: underlying IO error: No space left on device")

    monkeypatch.setattr(layerwise, "CHUNK_EDGES", 500)
    monkeypatch.setattr("margat.training.memory.capacity", lambda device: 0)
    monkeypatch.setattr(os, "posix_fallocate", full)
    assert "the disk is full" in command("predict", small / "run", "--out", tmp_path / "p.csv").err
    monkeypatch.setattr(pl.DataFrame, "write_parquet", full_for_polars)
    assert "the disk is full" in command("convert", small, "--out", tmp_path / "store").err
    assert not list(tmp_path.iterdir())


def test_a_stale_lock_is_named_where_files_cannot_be_locked(monkeypatch, small, tmp_path):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (tmp_path / ".lock").touch()
    assert f"remove {tmp_path / '.lock'}" in command("train", small, "--out", tmp_path).err


def test_a_ranks_memory_is_its_share(monkeypatch):
    whole = memory.capacity("cpu")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert memory.capacity("cpu") == whole // 4


def test_the_memory_estimate_counts_the_messages_that_the_reference_backend_keeps(monkeypatch):
    arguments = ((graph := small_graph()).dataset.encoded, Settings(hidden=32, heads=4), 3, "cpu")
    fused = memory.full_batch_bytes(*arguments)
    monkeypatch.setenv("MARGAT_BACKEND", "reference")
    messages = 2 * graph.dataset.encoded.topology.adjacency.num_edges * 128 * 4
    assert memory.full_batch_bytes(*arguments) > fused + 3 * messages


def test_a_rank_opens_its_own_gpu_and_a_failure_gives_its_cause(monkeypatch):
    def ones(*_, device):
        raise RuntimeError(f"out of memory on {device}")

    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(MargatError, match="out of memory on cuda:3"):
        device_named("cuda")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_table_written_in_chunks_is_the_table_written_whole(tmp_path, monkeypatch, suffix):
    frame = pl.DataFrame({"name": [f"näme {number}" for number in range(10)], "score": np.arange(10) / 4})
    monkeypatch.setattr("margat.tables.formats.writing._TEXT_ROWS", 3)
    write_chunks(frame.iter_slices(4), path := tmp_path / f"out{suffix}")
    readers = {".parquet": pl.read_parquet, ".xlsx": pl.read_excel, ".tsv": partial(pl.read_csv, separator="\t")}
    assert readers.get(suffix, pl.read_csv)(path).equals(frame)
