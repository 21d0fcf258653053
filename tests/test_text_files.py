"""A text model's own files, and those that it leaves behind."""

import json
import os
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import command, require, write_tables
from test_server_in_use import served
from test_text_models import EDGES, NODES

from margat import NodeClassifier, read_graph

NAME = "sentence-transformers/all-MiniLM-L6-v2"
FILES = {
    "allow_patterns": ["*.json", "*.txt", "*.safetensors", "README.md"],
    "ignore_patterns": ["onnx/*", "openvino/*"],
}


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """The real model's first layer, in a folder."""
    try:
        snapshot = huggingface_hub.snapshot_download(NAME, **FILES)
    except OSError as error:
        require(False, f"{NAME} can't be fetched: {error}")
    folder = shutil.copytree(snapshot, tmp_path_factory.mktemp("text") / "model")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    kept = {name: each.half().float() for name, each in weights.items() if "layer." not in name or "layer.0." in name}
    rewrite(folder, kept, num_hidden_layers=1)
    return folder


def rewrite(folder, weights, **settings):
    safetensors.torch.save_file(weights, folder / "new.safetensors", {"format": "pt"})
    (folder / "new.safetensors").replace(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))


def train(tmp_path, model, *more):
    tables = write_tables(tmp_path / "tables", (NODES, EDGES))
    options = ["--type", "title=text", "--model", "trees", "--set", f"text_model={model}", "--set", "folds=1"]
    result = command("train", tables, *options, *more, "--out", tmp_path / "run")
    assert result.status == 0, result.err
    return tmp_path / "run"


def test_no_vector_is_left_on_the_disk_unless_a_folder_is_named(monkeypatch, small_model, tmp_path):
    monkeypatch.delenv("MARGAT_TEXT_CACHE", raising=False)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    train(tmp_path, small_model)
    assert not list(tmp_path.rglob("*.sqlite"))


def test_the_named_cache_is_its_owners_and_takes_nothing_of_a_request(monkeypatch, small_model, tmp_path):
    monkeypatch.setenv("MARGAT_TEXT_CACHE", str(tmp_path / "vectors"))
    client = served(train(tmp_path, small_model))
    (file,) = (tmp_path / "vectors").iterdir()
    before = file.read_bytes()
    assert client.post("/predict", json={"tables": {"nodes": [{"id": "a", "title": "a shy panda"}]}}).is_success
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == before
    assert os.name == "nt" or stat.S_IMODE(file.stat().st_mode) == 0o600


def test_half_width_weights_give_what_the_same_in_full_width_give(monkeypatch, small_model, tmp_path):
    monkeypatch.setenv("MARGAT_TEXT_CACHE", str(tmp_path / "vectors"))
    half = shutil.copytree(small_model, tmp_path / "half")
    weights = safetensors.torch.load_file(half / "model.safetensors")
    rewrite(half, {name: each.half() for name, each in weights.items()}, dtype="float16", torch_dtype="float16")
    graph = read_graph(NODES, EDGES, types={"title": "text"})
    for name, model in (("narrow", half), ("wide", small_model)):
        NodeClassifier("trees", text_model=model, folds=1).fit(graph).save(tmp_path / name)
    narrow, wide = (basis_of(tmp_path / name) for name in ("narrow", "wide"))
    np.testing.assert_array_equal(narrow, wide)


def basis_of(run):
    """The main directions of the texts' vectors."""
    (file,) = run.glob("encoder-*.json")
    return json.loads(file.read_text())["columns"]["nodes"][-1]["basis"]


@pytest.mark.parametrize("file", ["tokenizer.json", "1_Pooling/config.json", "model.safetensors"])
def test_a_download_that_was_cut_off_is_finished(file, monkeypatch, small_model, tmp_path):
    cached = shutil.copytree(small_model, tmp_path / "snapshots" / ("0" * 40))
    if file == "model.safetensors":
        os.truncate(cached / file, 1_000_000)
    else:
        (cached / file).unlink()

    def hub(name, *, local_files_only=False, force_download=False, **_):
        """As the library does with a cache of which it has no listing."""
        if not local_files_only and (force_download or not (cached / file).exists()):
            shutil.copy(small_model / file, cached / file)
        return str(cached)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub)
    train(tmp_path, f"test/without-{Path(file).stem}")
    assert (cached / file).read_bytes() == (small_model / file).read_bytes()


def test_the_model_is_put_on_the_device_that_is_named(monkeypatch, small_model, tmp_path):
    """With a GPU that is only a name, which trees never use."""
    import sentence_transformers

    devices, load, ones = [], sentence_transformers.SentenceTransformer, torch.ones

    def on_cpu(*given, device=None, **options):
        devices.append(device)
        return load(*given, device="cpu", **options)

    def probe(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            return SimpleNamespace(device=device, add=ones(1).add)
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", on_cpu)
    monkeypatch.setattr(torch, "ones", probe)
    monkeypatch.setenv("MARGAT_TEXT_CACHE", str(tmp_path / "vectors"))
    run = train(tmp_path, small_model, "--device", "cuda:1")
    monkeypatch.setenv("MARGAT_TEXT_CACHE", str(tmp_path / "other vectors"))
    assert command("predict", run, "--device", "cuda:2", "--out", tmp_path / "out.csv").status == 0
    assert devices == ["cuda:1", "cuda:2"]
