"""Runs survive kills, Ctrl-C, full disks and each other."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import command, frames, write_tables

from margat import MargatError, NodeClassifier, _files
from margat.run import driver
from margat.run.folder import locked
from margat.training.loop import Trainer


def weights(folder):
    """The file's name is its checksum, and the calibration is the rest of the model."""
    manifest = json.loads((folder / "run.json").read_text())
    return manifest["files"]["weights"], manifest["members"], manifest["history"]


def at_step(monkeypatch, number, action):
    step, calls = Trainer.step, []

    def counted(trainer):
        calls.append(None)
        if len(calls) == number:
            action()
        step(trainer)

    monkeypatch.setattr(Trainer, "step", counted)
    monkeypatch.setattr(driver, "_SOONEST", -1)
    monkeypatch.setattr(driver, "_OVERHEAD", 1e9)


@pytest.mark.parametrize("batch_size", [0, 40])
def test_ctrl_c_leaves_a_usable_model_and_resuming_gives_the_same_bits(monkeypatch, tables, tmp_path, batch_size):
    train = (
        "train",
        tables,
        "--set",
        "epochs=12",
        "--set",
        "self_training=1",
        "--set",
        f"batch_size={batch_size}",
        "--out",
    )
    assert command(*train, tmp_path / "whole").status == 0
    at_step(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGINT))
    assert command(*train, run := tmp_path / "broken").status == 130
    assert "interrupted" in (result := command("predict", run, "--out", tmp_path / "p.csv")).err and result.status == 0
    assert "--resume" in command(*train, run).err
    assert "Resuming after" in command(*train, run, "--resume").err
    assert weights(run) == weights(tmp_path / "whole") and not (run / "checkpoint.safetensors").exists()
    assert command(*train, run, "--resume", "--json").json["finished"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_after_kill_9_resuming_gives_the_same_bits(tables, tmp_path):
    train = [
        "train",
        tables,
        "--set",
        "epochs=60",
        "--set",
        "patience=60",
        "--set",
        "batch_size=40",
        "--resume",
        "--out",
    ]
    assert command(*train, tmp_path / "whole").status == 0
    # It checkpoints at every step, so that the kill is likely to land inside a write.
    script = "from margat.run import driver as r; r._SOONEST, r._OVERHEAD = -1, 1e9\n"
    script += "from margat.cli import main; main()"
    checkpoint = tmp_path / "killed" / "checkpoint.safetensors"
    with subprocess.Popen([sys.executable, "-c", script, *map(str, train), checkpoint.parent]) as process:
        seen = set()
        while len(seen) < 10 and process.poll() is None:
            seen |= {checkpoint.stat().st_mtime_ns} if checkpoint.exists() else set()
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming after" in command(*train, checkpoint.parent).err
    assert weights(checkpoint.parent) == weights(tmp_path / "whole")
    assert not list(checkpoint.parent.glob("*.partial"))


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(monkeypatch, tables, tmp_path):
    def full(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    train = ("train", tables, "--set", "epochs=8", "--out")
    with monkeypatch.context() as patch:
        at_step(patch, 5, lambda: patch.setattr(Path, "write_bytes", full))
        status, _, err = command(*train, tmp_path / "run")
    assert status == 2 and "the disk is full" in err
    assert "Resuming after epoch 4" in command(*train, tmp_path / "run", "--resume").err
    command(*train, tmp_path / "whole")
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_resuming_with_anything_else_names_the_difference(monkeypatch, tables, tmp_path):
    at_step(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    command("train", tables, "--out", run := tmp_path / "run")
    nodes, edges = frames()
    for arguments, message in (
        ((tables, "--set", "hidden=16"), "hidden was 32 and is now 16"),
        ((tables, "--seed", "3"), "seed was 0 and is now 3"),
        ((write_tables(tmp_path / "other", (nodes, edges[5:])),), "the edges changed"),
    ):
        status, _, err = command("train", *arguments, "--out", run, "--resume")
        assert status == 2 and message in err
    content = bytearray((run / "checkpoint.safetensors").read_bytes())
    content[len(content) // 2] ^= 1
    (run / "checkpoint.safetensors").write_bytes(content)
    assert "checkpoint is damaged" in command("train", tables, "--out", run, "--resume").err


def test_two_runs_cannot_write_to_one_folder(tables, tmp_path):
    with locked(tmp_path):
        status, _, err = command("train", tables, "--out", tmp_path)
    assert status == 2 and "another run is writing" in err


def test_a_finished_run_is_replaced_only_when_asked_and_only_as_a_whole(monkeypatch, trained, tables, tmp_path):
    before, write = weights(run := shutil.copytree(trained[2], tmp_path / "run")), _files.write
    train = ("train", tables, "--set", "epochs=2", "--out", run)
    assert "--overwrite" in command(*train).err
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(_files, "write", lambda path, content: 1 / 0 if path.name == "run.json" else write(path, content))
        NodeClassifier(epochs=2).fit(trained[1]).save(run)
    np.testing.assert_array_equal(
        NodeClassifier.load(run).predict_proba(trained[1]), trained[0].predict_proba(trained[1])
    )
    assert command(*train, "--overwrite").status == 0
    kinds = sorted(path.stem.partition("-")[0] for path in run.glob("[!.]*"))
    assert weights(run) != before and kinds == ["encoder", "inputs", "known", "run", "split", "weights"]


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights-*", lambda content: content[:-1] + b"x", "damaged"),
        ("encoder-*", lambda content: b"", "damaged"),
        ("run.json", lambda content: content[:200], "damaged"),
        ("run.json", lambda content: content.replace(b'"hidden": 32', b'"hidden": 33'), "damaged"),
        ("split-*", lambda content: content[:-9], "damaged"),
        ("run.json", lambda content: content.replace(b'"kind": "own"', b'"kind": "os"'), "damaged"),
        ("run.json", lambda content: content.replace(b'"best_epoch": ', b'"best_epoch": 0.'), "damaged.*checksum"),
        ("run.json", lambda content: content.replace(b'"weights-', b'"../weights-'), "damaged"),
        ("run.json", lambda content: content.replace(b'"format_version": 4', b'"format_version": 99'), "newer margat"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_clear_error(trained, tmp_path, pattern, change, message):
    file = next(shutil.copytree(trained[2], tmp_path / "run").glob(pattern))
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(MargatError, match=message):
        NodeClassifier.load(tmp_path / "run")
