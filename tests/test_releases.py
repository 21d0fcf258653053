"""What a release saved still opens, predicts the same and resumes, and the paper presets train as they did.

Each release wrote its own fixtures, from the tables beside them. `run-4-noisy` was made with a lower bar for the rows
that a noisy link needs, so that its table could be small.
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import assert_same_graph, command, small_graph

from margat import LinkPredictor, MargatError, MargatWarning, NodeClassifier, NodeRegressor, read_graph

FIXTURES = Path(__file__).with_name("fixtures")
PROBABILITIES = json.loads((FIXTURES / "release-1-probabilities.json").read_text())
LOSSES = json.loads((FIXTURES / "release-1-losses.json").read_text())
PREDICTIONS = json.loads((FIXTURES / "release-2-predictions.json").read_text())
PREDICTIONS |= json.loads((FIXTURES / "format-3-predictions.json").read_text())
PREDICTIONS |= json.loads((FIXTURES / "format-4-predictions.json").read_text())
SMALL = ("--set", "hidden=2", "--set", "heads=2", "--set", "layers=2")

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def probabilities(run):
    return NodeClassifier.load(run).predict_proba(read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv"))


def classmates():
    nodes = pl.read_csv(FIXTURES / "nodes.csv").select("id", "label")
    pairs = nodes.join(nodes, on="label", maintain_order="left_right").select(source="id", target="id_right")
    return pairs.filter(pl.col("source") < pl.col("target"))


def test_a_run_of_format_1_gives_the_predictions_it_gave():
    graph = read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv")
    expected = pl.read_csv(FIXTURES / "run-1-predictions.csv").select("^p_.*$").to_numpy()
    model = NodeClassifier.load(FIXTURES / "run-1")
    np.testing.assert_allclose(model.predict_proba(graph), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(read_graph(FIXTURES / "store-1")), expected, atol=1e-4)


def test_a_store_of_format_1_holds_its_graph():
    stored, graph = read_graph(FIXTURES / "store-1"), read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv")
    assert_same_graph(stored, graph)
    np.testing.assert_allclose(stored.edge_attr, graph.edge_attr, atol=1e-6)


def test_a_run_of_format_1_can_be_saved_again_and_gives_no_score_where_it_cannot_know_its_test_nodes(tmp_path):
    NodeClassifier.load(FIXTURES / "run-1-label-inputs").save(tmp_path)
    np.testing.assert_allclose(probabilities(tmp_path), PROBABILITIES["run-1-label-inputs"], atol=1e-4)
    graph = read_graph(FIXTURES, ignore="split")
    with pytest.raises(MargatError, match="doesn't record the nodes"):
        NodeClassifier.load(tmp_path).evaluate(graph)


@pytest.mark.parametrize("name", ["run-1-label-inputs", "tuning-1"])
def test_a_run_predicts_as_it_did(name):
    np.testing.assert_allclose(probabilities(FIXTURES / name), PROBABILITIES[name], atol=1e-4)


@pytest.mark.parametrize("model", ["cgat", "gat", "gatv2"])
def test_a_checkpoint_resumes_to_the_model_that_release_1_reached(tmp_path, model):
    run = shutil.copytree(FIXTURES / f"checkpoint-1-{model}", tmp_path / "run")
    settings = ("--model", model, "--set", "epochs=8", "--set", "min_epochs=8", *SMALL)
    result = command("train", FIXTURES, *settings, "--out", run, "--resume")
    assert result.status == 0 and "Resuming after epoch 4" in result.err, result.err
    np.testing.assert_allclose(probabilities(run), PROBABILITIES[f"checkpoint-1-{model}"], atol=1e-4)


@pytest.mark.parametrize("name", ["tuning-1", "tuning-4"])
def test_a_search_goes_on_from_its_log(tmp_path, name):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    result = command("tune", FIXTURES, "--set", "epochs=3", *SMALL, "--trials", 3, "--out", run, "--json")
    assert result.json["trials"] == 3 and result.err.count("Trial ") == 1


@pytest.mark.parametrize("case", LOSSES)
def test_the_paper_presets_train_as_they_did(tmp_path, case):
    preset, model = case.split()
    NodeClassifier(model, preset, epochs=4).fit(small_graph(90)).save(tmp_path)
    history = json.loads((tmp_path / "run.json").read_text())["history"]
    assert [row["loss"] for row in history] == pytest.approx(LOSSES[case], rel=2e-3)


@pytest.mark.parametrize("source", ["shop/schema.toml", "store-2"])
def test_a_run_and_a_store_of_format_2_give_the_predictions_they_gave(source):
    actual = NodeClassifier.load(FIXTURES / "run-2").predict_proba(read_graph(FIXTURES / source))
    expected = pl.read_csv(FIXTURES / "run-2-predictions.csv").select("^p_.*$").to_numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_checkpoint_of_format_2_resumes_to_the_network_that_it_reached(tmp_path):
    run = shutil.copytree(FIXTURES / "checkpoint-2", tmp_path / "run")
    result = command(
        "train",
        FIXTURES / "shop" / "schema.toml",
        "--set",
        "epochs=8",
        "--set",
        "folds=1",
        *SMALL,
        "--out",
        run,
        "--resume",
    )
    assert result.status == 0 and "Resuming after epoch 4" in result.err, result.err
    resumed, whole = (json.loads((each / "run.json").read_text())["history"] for each in (run, FIXTURES / "run-2"))
    assert [row["loss"] for row in resumed] == pytest.approx([row["loss"] for row in whole], rel=2e-3)


def test_resuming_a_finished_run_of_format_1_leaves_it_as_it_is(tmp_path):
    run = shutil.copytree(FIXTURES / "run-1", tmp_path / "run")
    before = (run / "run.json").read_bytes()
    options = [part for name, value in json.loads(before)["request"].items() for part in ("--set", f"{name}={value}")]
    result = command("train", FIXTURES, *options, "--out", run, "--resume")
    assert result.status == 0 and (run / "run.json").read_bytes() == before, result.err


def test_a_timed_run_of_format_2_gives_the_predictions_it_gave_on_its_store_even_when_saved_again(tmp_path):
    NodeClassifier.load(FIXTURES / "run-2-timed").save(tmp_path)
    for run in (FIXTURES / "run-2-timed", tmp_path):
        actual = NodeClassifier.load(run).predict_proba(read_graph(FIXTURES / "store-2-timed"))
        np.testing.assert_allclose(actual[:, 1], PREDICTIONS["run-2-timed"], atol=1e-4)


def test_a_timed_run_of_format_2_reads_no_date_that_lies_in_the_future():
    model = NodeClassifier.load(FIXTURES / "run-2-timed")
    tables = {name: pl.read_csv(FIXTURES / "orders" / f"{name}.csv") for name in ("orders", "shops", "visits")}
    later, due = pl.col("due") > pl.col("day"), pl.col("due")
    given, moved, past = (
        model.predict_proba(tables | {"orders": tables["orders"].with_columns(due=dates)})
        for dates in (due, pl.when(later).then(pl.lit("2024-09-09")).otherwise(due), pl.lit("2023-12-01"))
    )
    np.testing.assert_array_equal(given, moved)
    assert not np.allclose(given, past)


def test_a_run_of_format_2_gives_the_numbers_and_intervals_it_gave():
    graph = read_graph(FIXTURES / "orders" / "orders.csv", label="amount", link=["shop", "card"], ignore="due")
    model = NodeRegressor.load(FIXTURES / "run-2-number")
    actual = np.c_[model.predict(graph), model.predict_interval(graph)]
    np.testing.assert_allclose(actual, PREDICTIONS["run-2-number"], atol=1e-4)


def test_a_checkpoint_whose_data_is_now_read_otherwise_begins_anew_and_finishes(tmp_path):
    run = shutil.copytree(FIXTURES / "checkpoint-2-timed", tmp_path / "run")
    settings = ("--set", "epochs=8", "--set", "calibrate=false", *SMALL)
    with warnings.catch_warnings(action="always"):
        result = command("train", FIXTURES / "orders" / "schema.toml", *settings, "--out", run, "--resume", "--json")
    assert result.json["finished"] and "It begins anew" in result.err


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("source", ["orders/schema.toml", "store-{}"])
def test_a_timed_run_and_a_store_give_the_predictions_they_gave(source, version):
    name, graph = f"run-{version}-timed", read_graph(FIXTURES / source.format(version))
    actual = NodeClassifier.load(FIXTURES / name).predict_proba(graph)
    np.testing.assert_allclose(actual[:, 1], PREDICTIONS[name], atol=1e-4)


def test_a_plain_graphs_run_of_format_4_still_knows_which_edges_came_later():
    model, nodes = NodeClassifier.load(FIXTURES / "run-4-graph"), FIXTURES / "nodes.csv"
    actual = model.predict_proba({"nodes": nodes, "edges": classmates()})
    np.testing.assert_allclose(actual, PREDICTIONS["run-4-graph"], atol=1e-4)
    later = pl.DataFrame({"source": "n0", "target": [f"n{each}" for each in range(20, 30)]})
    with pytest.warns(MargatWarning, match="edges that training didn't see"):
        actual = model.predict_proba({"nodes": nodes, "edges": pl.concat([classmates(), later])})
    np.testing.assert_allclose(actual, PREDICTIONS["run-4-graph, with later edges"], atol=1e-4)


def test_a_run_of_format_4_that_doubts_its_links_gives_the_predictions_it_gave():
    actual = NodeClassifier.load(FIXTURES / "run-4-noisy").predict_proba(FIXTURES / "payments.csv")
    np.testing.assert_allclose(actual[-40:, 1], PREDICTIONS["run-4-noisy"], atol=1e-4)


def test_a_checkpoint_of_format_4_resumes_to_the_network_that_it_reached(tmp_path):
    run = shutil.copytree(FIXTURES / "checkpoint-4", tmp_path / "run")
    result = command("train", FIXTURES, "--set", "epochs=8", "--set", "folds=1", *SMALL, "--out", run, "--resume")
    assert result.status == 0 and "Resuming after epoch 4" in result.err, result.err
    history = json.loads((run / "run.json").read_text())["history"]
    assert [row["loss"] for row in history] == pytest.approx(PREDICTIONS["checkpoint-4"], rel=2e-3)


def test_trees_on_folds_of_format_3_give_the_predictions_they_gave():
    actual = NodeClassifier.load(FIXTURES / "run-3-folds").predict_proba(FIXTURES / "orders" / "orders.csv")
    np.testing.assert_allclose(actual[:, 1], PREDICTIONS["run-3-folds"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "table"),
    [("run-3-question", "purchases.csv"), ("run-4-question", "purchases.csv"), ("run-4-question", "store-4-tables")],
)
def test_a_question_gives_the_answers_it_gave(name, table):
    model, source = NodeRegressor.load(FIXTURES / name), FIXTURES / table
    actual = np.c_[model.predict(source), model.predict_interval(source)]
    np.testing.assert_allclose(actual, PREDICTIONS[name], rtol=1e-3, atol=1e-3)


def test_a_checkpoint_of_format_3_whose_network_read_other_inputs_begins_anew_and_finishes(tmp_path):
    run = shutil.copytree(FIXTURES / "checkpoint-3", tmp_path / "run")
    options = ("--set", "epochs=8", *SMALL, "--out", run, "--resume", "--json")
    with warnings.catch_warnings(action="always"):
        result = command("train", FIXTURES / "orders" / "schema.toml", *options)
    assert result.json["finished"] and "It begins anew" in result.err


@pytest.mark.parametrize(
    ("name", "table"),
    [("run-3-links", "."), ("run-3-list", "purchases.csv"), ("run-4-links", "."), ("run-4-list", "payments.csv")],
)
def test_a_run_of_links_gives_the_scores_it_gave(name, table):
    scores = LinkPredictor.load(FIXTURES / name).predict(FIXTURES / table, pl.DataFrame(PREDICTIONS[name]))["score"]
    np.testing.assert_allclose(scores, PREDICTIONS[name]["score"], 0.002)
