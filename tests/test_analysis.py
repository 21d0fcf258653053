"""Explanations and audits."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import circles, command, communities, frames, masks, small_graph, write_tables
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from margat import Graph, MargatError, MargatWarning, NodeClassifier
from margat.analysis.audit import audit_table, edge_scores
from margat.analysis.label_noise import class_doubts
from margat.config import MODELS
from margat.kernels.cpu.paths import three_step_paths
from margat.reproduce.audits import faithfulness


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
def test_the_audit_finds_planted_edges_and_estimates_how_many_there_are(share):
    graph, false = circles(false=share)
    analysis = NodeClassifier(epochs=30, trees=False).fit(graph)._analysis(graph)
    found = edge_scores(analysis)
    assert roc_auc_score(false, found.suspicion) > max(0.95, *(roc_auc_score(false, -clue) for clue in found.shown.T))
    assert found.false_share == pytest.approx(false.mean(), rel=1 / 3)
    assert false[found.suspicion > 0.5].mean() > 0.7
    audit = audit_table(analysis, found)
    assert audit["suspicion"].is_sorted(descending=True) and "no neighbour is shared" in audit["reason"][0]


def test_the_audits_shared_neighbours_are_those_of_the_matrix(trained):
    model, graph, _ = trained
    audit, linked = model.audit(graph), np.zeros((graph.num_nodes,) * 2, bool)
    linked[tuple(graph.edge_index)] = linked[tuple(graph.edge_index[::-1])] = True
    ends = [linked[audit[end].str.slice(1).cast(int).to_numpy()] for end in ("source", "target")]
    np.testing.assert_array_equal(audit["shared_neighbours"], (ends[0] & ends[1]).sum(1))


def test_the_audit_flags_flipped_labels():
    graph, _ = circles(false=0)
    flipped = np.flatnonzero(graph.train_mask)[::11]
    graph.y[flipped] = (graph.y[flipped] + 1) % 3
    labels = NodeClassifier(epochs=30).fit(graph).audit_labels(graph)
    assert labels.filter(pl.col("suspicion") > 0.8)["id"].is_in(flipped.tolist()).sum() > 0.6 * len(flipped)
    assert labels["id"].head(len(flipped)).is_in(flipped.tolist()).mean() > 0.55


@pytest.mark.parametrize(("separation", "unjudged"), [(2.5, []), (0.3, [0, 1])])
def test_right_labels_of_a_rare_class_are_not_doubted_for_being_hard_to_tell(separation, unjudged):
    random = np.random.default_rng(0)
    rare = random.random(8000) < 0.03
    chance = expit(separation * random.normal(separation * rare) - separation**2 / 2 + logit(0.03))  # Bayes' own
    doubts = class_doubts(np.c_[~rare, rare], np.c_[1 - chance, chance])
    assert (chance[rare] < 0.5).mean() > 0.4 and (doubts.suspicion[rare] > 0.8).mean() <= 0.05
    assert doubts.unjudged == unjudged


def test_paths_of_three_edges_are_counted_with_their_weights():
    graph = Graph(None, [[0, 0, 2, 3, 0], [1, 2, 3, 1, 3]])  # 0-2-3-1 is the only such path from 0 to 1
    paths = three_step_paths(graph.dataset.encoded.topology.adjacency, *torch.tensor([[0], [1]], dtype=torch.int32), 32)
    assert paths.item() == pytest.approx(1 / np.sqrt(3 * 4))


def test_the_cleaned_table_keeps_the_users_rows_and_columns(tmp_path):
    nodes, edges = frames()
    false = pl.DataFrame({"source": ["n0", "n1"], "target": ["n1", "n0"]})
    write_tables(tmp_path, (nodes, edges := pl.concat([edges, false]).with_columns(pl.lit("kept").alias("remark"))))
    command("train", tmp_path, "--out", run := tmp_path / "run", "--set", "epochs=40")
    files = (
        "--out",
        tmp_path / "audit.csv",
        "--cleaned",
        tmp_path / "clean.csv",
        "--labels-out",
        tmp_path / "labels.csv",
    )
    result = command("audit", run, *files, "--threshold", 0.02, "--json").json
    audit = pl.read_csv(tmp_path / "audit.csv")
    assert audit.row(0)[:2] == ("n0", "n1") and len(pl.read_csv(tmp_path / "labels.csv")) == 240
    suspects = {frozenset(pair) for pair in audit.filter(pl.col("suspicion") > 0.02)["source", "target"].rows()}
    assert pl.read_csv(tmp_path / "clean.csv").rows() == [
        row for row in edges.rows() if frozenset(row[:2]) not in suspects
    ]
    left = {node for row in pl.read_csv(tmp_path / "clean.csv").rows() for node in row[:2]}
    assert result["cleaning"]["removed_edges"] == len(suspects)
    assert result["cleaning"]["nodes_left_without_edges"] == len({*edges["source"], *edges["target"]} - left)
    assert "own files" in command("audit", run, "--out", tmp_path / "a.csv", "--cleaned", tmp_path / "edges.csv").err


def test_removing_the_top_neighbours_moves_the_prediction_most():
    graph = Graph(*communities(signal=0.3), **masks(240), classes="abc")  # hard enough that no neighbour is spare
    falls = faithfulness(NodeClassifier(epochs=15).fit(graph)._analysis(graph), 0)
    assert falls["by effect"] > max(0.01, 2 * falls["at random"])


def test_weights_sum_to_one_despite_dropout_and_top_k_is_shown():
    graph = small_graph()
    model = NodeClassifier(epochs=5, attention_dropout=0.5, top_k=2, layers=2).fit(graph)
    frame = model.explain(graph, 5, heads=True)
    assert set(frame["neighbour"]) == set(graph.edge_index[:, (graph.edge_index == 5).any(0)].ravel())
    np.testing.assert_allclose(frame.select(pl.col("^weight.*$"), "uniform").sum().row(0), 1, atol=1e-5)
    assert (
        frame["weight_2_head_1"].gt(0).sum() == 2
        and frame["dropped_1"].equals(frame["weight_1"] == 0)
        and frame["dropped_1"].any()
    )
    assert frame["confidence"][0] == pytest.approx(model.predict_proba(graph)[5].max())


def test_uniform_attention_is_called_so():
    model = NodeClassifier("gat", epochs=5).fit(small_graph())
    assert "no different from uniform" in model.explain(Graph(np.ones((4, 8)), [[0, 0, 0], [1, 2, 3]]), 0)["note"][0]


def test_the_deciding_column_or_word_is_named(trained):
    x, edges, _ = communities()
    graph = Graph(x, edges, x[:, 6] > 0, **masks(240))
    own = NodeClassifier(epochs=60).fit(graph).explain(graph, x[:, 6].argmax()).row(-1, named=True)
    assert own["own_share"] > 0.7 and own["own_features"][0]["feature"] == "feature 6"
    node = frames()[0].filter(pl.col("title").str.contains("goal"))["id"][0]
    assert "title: goal" in [
        each["feature"] for each in command("explain", trained[2], "--node", node, "--json").json["own_features"]
    ]
    with pytest.raises(MargatError, match="No node has the id 'nobody'"):
        trained[0].explain(trained[1], "nobody")


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
@pytest.mark.parametrize("model", MODELS)
def test_every_model_and_task_can_be_explained_audited_and_reported(model, tmp_path):
    x, edges, y = communities(180)
    kind = MODELS.index(model) % 3
    graph = Graph(None if kind == 1 else x, edges, np.c_[y == 0, y < 2] if kind == 0 else y % 2, directed=kind == 2)
    fitted = NodeClassifier(model, epochs=2, folds=1).fit(graph)
    node = np.bincount(edges[1]).argmax()
    explanation, audit, labels = fitted.explain(graph, node), fitted.audit(graph), fitted.audit_labels(graph)
    heard = {*edges[0, edges[1] == node], *(() if graph.directed else edges[1, edges[0] == node]), node}
    assert set(explanation["neighbour"].cast(int)) == heard and explanation["weight"].sum() == pytest.approx(1)
    assert explanation["confidence"][0] == pytest.approx(fitted.predict_table(graph)["confidence"][int(node)], abs=1e-5)
    assert sorted(audit.select("source", "target").cast(int).rows()) == sorted(map(tuple, graph.edge_index.T.tolist()))
    assert sorted(labels["id"].cast(int)) == list(range(180))
    for suspicion in (audit["suspicion"], labels["suspicion"]):
        assert suspicion.is_between(0, 1).all() and suspicion.is_sorted(descending=True) and suspicion.n_unique() > 1
    if model in ("gat", "mlp"):
        fitted.report(graph, tmp_path / "report.html")
        assert "with the links removed" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_graphs_too_small_to_audit_still_get_an_answer(tmp_path):
    model, x = NodeClassifier(epochs=2).fit(small_graph()), communities()[0][:2]
    bare = Graph(x, np.empty((2, 0)))
    assert model.audit(bare).is_empty() and "no neighbours" in model.explain(bare, 0)["note"][0]
    model.report(bare, tmp_path / "report.html")
    with pytest.warns(MargatWarning, match="too small"):
        assert model.audit(Graph(x, [[0, 1], [1, 1]]))["suspicion"].to_list() == [0.5, 0]
