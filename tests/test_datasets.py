import functools
import http.server
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import command
from torch_geometric.io import read_planetoid_data

from margat import MargatError, load_dataset
from margat.datasets import public as datasets
from margat.datasets.planetoid import unpickle


def data_folder():
    return Path(os.environ["MARGAT_DATA"])


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "nodes", "splits"),
    [
        ("cora", 2708, (1208, 500, 1000)),
        ("citeseer", 3327, (1812, 500, 1000)),  # 15 more nodes have no label
        ("pubmed", 19_717, (18_217, 500, 1000)),
        ("ppi", 56_944, (44_906, 6514, 5524)),
        ("amazon-photo", 7650, (4590, 1530, 1530)),
        ("minesweeper", 10_000, (5000, 2500, 2500)),
        ("actor", 7600, (3648, 2432, 1520)),
        ("chameleon-filtered", 890, (409, 287, 194)),
    ],
)
def test_the_published_counts(name, nodes, splits):
    graph = load_dataset(name)
    assert (graph.num_nodes, graph.train_mask.sum(), graph.val_mask.sum(), graph.test_mask.sum()) == (nodes, *splits)
    assert name != "amazon-photo" or graph.num_edges == 119_081 + 1  # and one self-loop
    assert name != "ppi" or (len(np.unique(graph.graph_id)), graph.y.shape[1]) == (24, 121)


@pytest.mark.data
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_planetoid_matches_pytorch_geometric(name):
    ours, theirs = load_dataset(name).to_pyg(), read_planetoid_data(str(data_folder() / name), name)
    assert all(ours[field].equal(theirs[field]) for field in ("x", "val_mask", "test_mask")) and ours.y.clamp(
        min=0
    ).equal(theirs.y)
    assert {(a, b) for a, b in ours.edge_index.T.tolist() if a != b} == set(map(tuple, theirs.edge_index.T.tolist()))


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "trap").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(MargatError, match="mkdir"):
        unpickle(tmp_path / "trap")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.data
def test_downloads_are_checked_and_cached(monkeypatch, tmp_path):
    (served := tmp_path / "served").mkdir()
    shutil.copyfile(data_folder() / "minesweeper" / "minesweeper.npz", served / "minesweeper.npz")
    (served / "actor.npz").write_bytes(b"something else")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setitem(datasets.ADDRESSES, "heterophilous", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("MARGAT_DATA", str(tmp_path / "empty"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        first = load_dataset("minesweeper")
        for name, message in (("actor", "checksum"), ("chameleon-filtered", "Could not download")):
            with pytest.raises(MargatError, match=message):
                load_dataset(name)
        server.shutdown()
    assert (load_dataset("minesweeper", split=3).test_mask != first.test_mask).any()


@pytest.mark.data
def test_the_paper_preset_learns_cora_on_the_numba_kernels(tmp_path):
    result = command("train", "cora", "--preset", "paper-cora", "--out", tmp_path, "--json")
    assert "numba kernels" in result.err and result.json["metrics"]["test"]["accuracy"] > 0.855


@pytest.mark.data
def test_real_tables_train_unchanged(tmp_path):
    linqs, facebook = (data_folder() / "tables" / name for name in ("cora-linqs", "facebook"))
    result = command(
        "train",
        "--nodes",
        linqs / "cora.content.gz",
        "--edges",
        linqs / "cora.cites",
        "--set",
        "epochs=40",
        "--out",
        tmp_path,
        "--json",
    )
    assert result.json["metrics"]["test"]["accuracy"] > 0.82
    files = (
        "--nodes",
        facebook / "facebook_target.csv",
        "--edges",
        facebook / "facebook_edges.csv",
        "--features",
        facebook / "facebook.json",
    )
    summary = command("inspect", *files, "--label", "page_type", "--json").json
    assert (summary["nodes"], summary["columns"], list(summary["ignored"])) == (
        22_470,
        {"page_name": "text"},
        ["facebook_id"],
    )
