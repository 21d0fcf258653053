import json

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, command, communities, masks, small_graph

from margat import Graph
from margat.config import Profile, Request
from margat.config.settings import validated
from margat.reproduce import catalogue, tables, trials
from margat.reproduce.catalogue import EXPERIMENTS
from margat.reproduce.corruptions import corrupt
from margat.reproduce.experiment import MODEL_NAMES, Point

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "curves"])
def test_each_experiment_writes_its_table_figure_and_rows(monkeypatch, folder, name):
    x, edges, y = communities(150, degree=3)
    words = np.c_[x > 1, np.eye(150)]  # a small stand-in for a citation graph
    monkeypatch.setattr("margat.models.forest._MOST_ROUNDS", 10)  # no score is judged here
    for module in (trials, catalogue):
        monkeypatch.setattr(module, "dataset", lambda name, split: Graph(words, edges, y, **masks(150)).dataset)
    for part, cells in command("reproduce", name, "--quick", "--out", folder, "--json").json["tables"].items():
        rows = pl.read_csv(folder / f"{part}-rows.csv", infer_schema=False)
        assert len(pl.read_csv(folder / f"{part}.csv")) == len(cells) > 1
        page = (folder / f"{part}.md").read_text(encoding="utf-8")
        trained = [cell for cell in cells if not cell["panel"].startswith("Lazy walk")]
        for cell in trained:  # with one seed, a mean is the value of one of its rows
            own = rows.filter(series=cell["series"], dataset=cell["dataset"])["value"].str.split(" ").explode()
            assert (own.cast(float) - cell["mean"]).abs().min() < 1e-3 and cell["series"] in page
        assert json.loads(rows["settings"][0])["epochs"] == 2 and len(rows["data"][0]) == 16
        assert (folder / f"{part}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.data
def test_an_interrupted_experiment_resumes(monkeypatch, tmp_path):
    arguments, measure, ran = (
        ("reproduce", "ablation", "--quick", "--datasets", "citeseer", "--out", tmp_path, "--json"),
        trials._measure,
        [],
    )
    expected = command(*arguments).json
    ledger = tmp_path / "trials.jsonl"
    ledger.write_bytes(ledger.read_bytes()[:-50])  # as a kill during the last write would leave it
    monkeypatch.setattr(trials, "_measure", lambda trial: ran.append(trial) or measure(trial))
    assert command(*arguments).json == expected and len(ran) == 1


def test_rivals_are_chosen_on_validation_scores():
    facts = {"dataset": "cora", "train_on": "", "best_epoch": 1, "epochs": 1, "data": "", "settings": {}}
    scores = [("a", 0, 0.9, 0.6), ("a", 1, 0.7, 0.8), ("b", 0, 0.95, 0.99), ("b", 1, 0.5, 0.99)]
    rows = tables.seed_rows(
        (Point("", "MLP", None, None, rival=rival), {**facts, "seed": seed, "val": val, "test": test})
        for rival, seed, val, test in scores
    )
    assert "| MLP | 70.0 ± 14.1 | 2 |" in tables.markdown(tables.summary(rows), "")


def test_corruptions_do_what_they_say():
    graph = small_graph(600)
    edges = graph.num_edges
    for change, expected in (
        ("random:1", 2 * edges),
        ("per-node:0.5", edges + 300),
        ("dropped:0.3", 0.7 * edges),
        ("rewired:1", edges),
    ):
        assert corrupt(graph.dataset, change, 0).database.num_edges == pytest.approx(expected, rel=0.03)
    ends = corrupt(graph.dataset, "lookalikes:0.5", 0).database.edge_index[:, edges:]
    assert (np.diff(graph.y[ends], axis=0) != 0).all() and np.mean((graph.x[ends[0]] * graph.x[ends[1]]).sum(1)) > 3
    assert len(np.unique(corrupt(graph.dataset, "hubs:0.2", 0).database.edge_index[0, edges:])) == 3
    flipped = corrupt(graph.dataset, "flipped:0.1", 0).examples.labels != graph.y
    assert flipped.sum() == flipped[graph.train_mask].sum() == 36
    assert corrupt(graph.dataset, "labels:20", 0).examples.by_split()["train"].sum() == 60


@pytest.mark.parametrize("dataset", ["cora", "citeseer", "pubmed"])
def test_each_paper_preset_is_the_stored_winner_on_validation(dataset):
    rows = pl.read_csv(ROOT / "docs/results/selection-rows.csv").filter(dataset=dataset)
    cells = rows.group_by("panel", "series", "x").agg(
        pl.col("val").mean().round(6), pl.col("best_epoch").mean(), pl.first("settings")
    )
    profile = Profile(train_nodes=1, features=1, outputs=2, homophily=1)
    for model, name in MODEL_NAMES.items():
        ranked = cells.filter(series=name).sort("panel", "val", "best_epoch", descending=[False, True, False])
        preset = Request.of(f"paper-{dataset}", model=model, batch_size=0).resolve(profile)
        assert validated(json.loads(ranked["settings"][0])) == preset


@pytest.mark.data
def test_other_code_trains_again(monkeypatch, tmp_path):
    trial, ran = trials.Trial("cora", "default", 0), []
    monkeypatch.setattr(trials, "_measure", lambda trial: ran.append(trial) or {})
    for version in ("one", "one", "two"):
        monkeypatch.setattr(trials, "_code_version", lambda version=version: version)
        trials.Ledger(tmp_path).row(trial)
    assert len(ran) == 2
