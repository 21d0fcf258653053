"""What training may see, and the tasks that it must handle."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
import torch
from helpers import collection, communities, finished, frames, masks, small_graph, trainer_for
from scipy import sparse
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer
from torch_geometric import nn as pyg

from margat import Graph, MargatError, MargatWarning, NodeClassifier, read_graph
from margat.config import MODELS, PRESETS
from margat.features.evidence import edge_evidence
from margat.graph.adjacency import Adjacency
from margat.reproduce.corruptions import corrupt
from margat.tasks import Classes
from margat.training import job
from margat.training.weights import best_weights

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")


def relabelled(graph, mask, labels):
    return graph.with_labels(np.where(mask, labels, graph.y))


@pytest.mark.parametrize(
    ("preset", "batch_size", "label_inputs"),
    [*((preset, 0, False) for preset in PRESETS), ("default", 50, False), ("default", 0, True), ("default", 50, True)],
)
def test_test_labels_change_no_bit_and_validation_labels_no_weight(preset, batch_size, label_inputs):
    graph, settings = small_graph(90), {"epochs": 4, "batch_size": batch_size, "label_inputs": label_inputs}
    if preset == "best":
        settings |= {"folds": 2, "minutes": 0}
    if preset == "default":  # as on a graph with many features
        settings["self_training"] = 1.0
    expected = NodeClassifier(preset=preset, **settings).fit(graph).predict_proba(graph)
    for labels in (-1, (graph.y + 1) % 3, 7):
        other = relabelled(graph, graph.test_mask, labels)
        np.testing.assert_array_equal(
            NodeClassifier(preset=preset, **settings).fit(other).predict_proba(other), expected
        )
    weights = []
    for each in (graph, relabelled(graph, graph.val_mask, (graph.y + 1) % 4)):
        trainer = finished(trainer_for(each, preset, **settings))
        weights.append(torch.nn.utils.parameters_to_vector(trainer.networks.parameters()))
    assert torch.equal(*weights)


@pytest.mark.parametrize("label", [None, "aardvark", "ART", "art|law"])
def test_test_labels_in_a_table_change_no_bit(label):
    nodes, edges = frames(90)
    hidden = nodes.with_columns(label=pl.when(split="test").then(pl.lit(label, pl.String)).otherwise("label"))
    first, second = (
        NodeClassifier(epochs=3).fit(graph := read_graph(table, edges)).predict_proba(graph)
        for table in (nodes, hidden)
    )
    np.testing.assert_array_equal(first, second)


def test_training_labels_and_the_seed_do_matter_and_the_callers_random_state_is_kept():
    graph, state = small_graph(90), torch.get_rng_state()
    other = relabelled(graph, np.arange(90) == 0, 1)
    results = [
        NodeClassifier(seed=seed, epochs=3).fit(each).predict_proba(graph)
        for seed, each in ((0, graph), (1, graph), (0, other))
    ]
    assert (results[0] != results[1]).any() and (results[0] != results[2]).any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_and_only_the_mlp_ignores_the_edges(model):
    graph = small_graph()
    accuracy = NodeClassifier(model, epochs=60).fit(graph).evaluate(graph)["test"]["accuracy"]
    assert 0.4 < accuracy < 0.8 if model == "mlp" else accuracy > 0.85


@pytest.mark.parametrize("model", ["gcn", "sage"])
def test_the_baselines_match_pytorch_geometric(model):
    graph = small_graph(30)
    trainer = trainer_for(graph, "paper-cora", model=model, layers=1, readout="attention")
    batch, layer = trainer.batches.batch(0, 0), trainer.networks.network.layers[0]
    peer = pyg.GCNConv(8, 3) if model == "gcn" else pyg.SAGEConv(8, 3)
    weights = (
        {"lin.weight": layer.conv.lin.weight, "bias": layer.conv.bias}
        if model == "gcn"
        else {"lin_l.weight": layer.conv.lin.weight, "lin_l.bias": layer.conv.bias, "lin_r.weight": layer.skip.weight}
    )
    peer.load_state_dict(weights)
    torch.testing.assert_close(layer(batch.x, batch.blocks[0])[0], peer(batch.x, graph.to_pyg().edge_index))


def test_early_stopping_keeps_the_best_validation_epoch():
    graph = small_graph()
    model = NodeClassifier(preset="paper-cora", patience=3, learning_rate=0.3).fit(graph)
    history = model._run.history
    assert len(history) == model._run.best_epoch + 3
    assert (model.predict(graph) == graph.y)[graph.val_mask].mean() == max(row["val_score"] for row in history)


def test_no_epoch_before_min_epochs_is_kept():
    def progress(**settings):
        return finished(trainer_for(small_graph(), "paper-cora", patience=3, learning_rate=0.3, **settings)).progress

    early = progress().best_epoch
    late = progress(min_epochs=early + 20)
    scores = [row["val_score"] for row in late.history]
    assert late.best_epoch >= early + 20 and scores[late.best_epoch - 1] == max(scores[early + 19 :])
    assert progress(min_epochs=50, epochs=2).best_epoch == 2


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_bag_of_words_keeps_its_lengths_if_only_they_tell_the_class(layout):
    _, edges, y = communities(300)
    draws = np.random.default_rng(0).random((300, 400))
    telling, even = (
        Graph(layout((draws < share) * 1.0), edges, y, **masks(300)) for share in (0.01 * 4.0 ** y[:, None], 0.05)
    )
    model = NodeClassifier("mlp", epochs=40).fit(telling)
    assert model.settings["scaling"] == "columns" and model.evaluate(telling)["test"]["accuracy"] > 0.55
    assert NodeClassifier("mlp", epochs=1).fit(even).settings["scaling"] == "auto"


def test_edge_evidence_matches_networkx_and_scikit_learn():
    x, edges = (np.random.default_rng(0).random((30, 200)) < 0.1) * 1.0, communities(30)[1]
    inputs = trainer_for(Graph(x, edges, np.arange(30) % 3)).job.encoded
    every = Adjacency.from_arrays(np.arange(31) * 30, np.tile(np.arange(30), 30), 30)
    cosines = metrics.pairwise.cosine_similarity(TfidfTransformer().fit_transform(x))
    np.testing.assert_allclose(inputs.cosine(every, torch.arange(30)).view(30, 30), cosines, atol=1e-5)
    evidence = edge_evidence(inputs, every, torch.arange(30)).view(30, 30, -1)
    for i, j in zip(*np.nonzero(1 - np.eye(30)), strict=True):
        without = nx.Graph(edges.T.tolist())
        without.remove_edges_from([(i, j)])  # an edge doesn't count toward its own ends
        counts = np.log1p([len(list(nx.common_neighbors(without, i, j))), without.degree[i], without.degree[j]])
        np.testing.assert_allclose(evidence[i, j, 1:], [counts[0], *(counts[1:] - 1.5) / 2, 0], atol=1e-5)


@pytest.mark.parametrize("width", [3, 8, 21])
def test_the_cosine_of_dense_features(width):
    from margat.kernels.cpu.evidence import Cosine

    x, shift, scale = (
        np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((6, width), width, width)
    )
    every = Adjacency.from_arrays(np.arange(7) * 6, np.tile(np.arange(6), 6), 6)
    expected = metrics.pairwise.cosine_similarity((x - shift - 1) * scale)
    np.testing.assert_allclose(Cosine(x, shift + 1, scale)(every, torch.arange(6)).view(6, 6), expected, atol=1e-5)


def test_random_edges_do_not_drag_the_default_below_its_features():
    x, _, y = communities(900, signal=2.0)
    clean = Graph(x, np.random.default_rng(1).integers(900, size=(2, 900)), y, **masks(900))
    graph = Graph(x, corrupt(clean.dataset, "random:4", 2).database.edge_index, y, **masks(900))
    default, mlp, gcn = (
        NodeClassifier(epochs=60, **settings).fit(graph).evaluate(graph)["test"]["accuracy"]
        for settings in ({}, {"model": "mlp"}, {"model": "gcn", "residual": False})
    )
    assert default > mlp - 0.03 > gcn


def test_calibration_finds_the_weights_behind_the_labels():
    graph, own = torch.randn(2, 20_000, 3)
    labels = torch.multinomial((0.5 * graph + 2 * own).softmax(1), 1).squeeze(1).numpy()
    weights, _ = best_weights([graph, own], labels, Classes(classes=list("abc")), np.array([1.0, 0.0]))
    assert weights == pytest.approx((0.5, 2), abs=0.06)


def test_metrics_match_scikit_learn():
    graph = small_graph()
    model = NodeClassifier("mlp", epochs=20).fit(graph)
    scores, y, chances = (
        model.evaluate(graph)["test"],
        graph.y[graph.test_mask],
        model.predict_proba(graph)[graph.test_mask],
    )
    report = metrics.classification_report(y, chances.argmax(1), output_dict=True)
    assert scores["accuracy"] == scores["micro_f1"] == pytest.approx(report["accuracy"])
    assert scores["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])
    assert scores["per_class"]["1"]["recall"] == pytest.approx(report["1"]["recall"])
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, chances, multi_class="ovr"))
    assert scores["pr_auc"] == pytest.approx(metrics.average_precision_score(np.eye(3)[y], chances))


def test_one_positive_in_400():
    x, edges, _ = communities(8000)
    y = (np.arange(8000) % 400 == 0).astype(int)
    x[y == 1, 7] += 8
    graph = Graph(x, edges, y)
    model = NodeClassifier(epochs=30).fit(graph)
    assert model.settings["class_weights"] and model.settings["metric"] == "pr_auc"
    assert all(
        scores["per_class"]["1"]["support"] and scores["pr_auc"] > 0.8 for scores in model.evaluate(graph).values()
    )


@pytest.mark.filterwarnings("always:The model predicts the same class")
def test_a_model_that_predicts_one_class_and_a_class_of_one_are_warned_of():
    with pytest.warns(MargatWarning) as caught:
        NodeClassifier(epochs=30).fit(Graph(np.ones((60, 2)), np.empty((2, 0)), np.r_[np.zeros(59), 1]))
    assert {"only one training node", "same class for every node"} <= {
        part
        for w in caught
        for part in ("only one training node", "same class for every node")
        if part in str(w.message)
    }


@pytest.mark.parametrize("settings", [{}, {"graphs_per_step": 3}, {"batch_size": 100}])
def test_many_labels_on_many_graphs_with_the_test_graphs_unseen(settings):
    graph = collection()
    model = NodeClassifier(epochs=25, **settings).fit(graph)
    predicted, y = model.predict(graph)[graph.test_mask], graph.y[graph.test_mask]
    assert model.evaluate(graph)["test"]["micro_f1"] == pytest.approx(metrics.f1_score(y, predicted, average="micro"))
    assert (predicted == y).mean() > 0.9
    other = graph.to_arrays()
    other.x[graph.test_mask] *= 9
    first, second = (NodeClassifier(epochs=2, **settings).fit(each).predict_proba(graph) for each in (graph, other))
    np.testing.assert_array_equal(first, second)


def test_a_graph_with_no_features_is_learned_from_its_structure():
    graph = Graph(None, *communities()[1:], **masks(240))
    assert NodeClassifier(epochs=40).fit(graph).evaluate(graph)["test"]["accuracy"] > 0.9


def test_directed_messages_flow_from_source_to_target_only():
    model = NodeClassifier(epochs=3).fit(small_graph(directed=True))
    x = communities()[0][:2]
    before = model.predict_proba(Graph(x, [[0], [1]], directed=True))
    for node, unmoved in ((1, [True, False]), (0, [False, False])):
        after = model.predict_proba(Graph(x + (np.arange(2) == node)[:, None], [[0], [1]], directed=True))
        assert (after == before).all(1).tolist() == unmoved


@pytest.mark.parametrize("batch_size", [0, 200])
def test_edge_features_tell_the_scorer_which_edges_to_trust(batch_size):
    x, good, y = communities(600)
    edges = np.concatenate([good, np.random.default_rng(1).integers(600, size=(2, 4 * good.shape[1]))], 1)
    graph = Graph(x, edges, y, edge_attr=np.arange(edges.shape[1]) < good.shape[1], **masks(600))
    settings = {"epochs": 50, "batch_size": batch_size, "learning_rate": 0.03, "layers": 2}
    informed, blind = (
        NodeClassifier(**settings).fit(each).evaluate(each)["test"]["accuracy"]
        for each in (graph, Graph(x, edges, y, **masks(600)))
    )
    assert informed > blind + 0.1


def test_training_ends_on_a_complete_graph_and_without_validation_nodes():
    x, _, y = communities(30)
    graph = Graph(x, np.nonzero(np.ones((30, 30))), y, train_mask=np.ones(30, bool))
    with pytest.warns(MargatWarning, match="3 training nodes choose the epoch"):
        assert np.isfinite(NodeClassifier(epochs=3, decoys=1, folds=1).fit(graph).predict_proba(graph)).all()


def test_bfloat16_trains_where_the_cpu_has_it_and_is_declined_elsewhere(monkeypatch):
    graph = small_graph()
    monkeypatch.setattr(job, "has_bfloat16", lambda: True)
    assert NodeClassifier(epochs=30, precision="bfloat16").fit(graph).evaluate(graph)["test"]["accuracy"] > 0.85
    monkeypatch.setattr(job, "has_bfloat16", lambda: False)
    with pytest.warns(MargatWarning, match="no bfloat16"):
        assert NodeClassifier(epochs=1, precision="bfloat16").fit(graph).settings["precision"] == "float32"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layer": 2}, "Did you mean 'layers'"),
        ({"dropout": 1}, "below 1"),
        ({"heads": 2.5}, "whole"),
        ({"model": "bert"}, "cgat"),
        ({"preset": "finest"}, "paper-cora"),
        ({"seed": -1}, "seed"),
        ({"device": "abacus"}, "not available"),
        ({"fanout": 0}, "neighbours"),
    ],
)
def test_bad_settings_get_a_clear_error(settings, message):
    with pytest.raises(MargatError, match=message):
        NodeClassifier(**settings)
