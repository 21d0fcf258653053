"""Folds, the preset `best`, label propagation, and the economies of the default."""

import json

import numpy as np
import pytest
from helpers import circles, command, communities, finished, masks, small_graph, trainer_for

from margat import Graph, MargatWarning, NodeClassifier
from margat.config import Request
from margat.run.training import job_for

QUICK = {"epochs": 12, "min_epochs": 12, "layers": 2}


def test_few_labels_all_train_and_each_is_scored_by_a_copy_that_never_saw_it(tmp_path):
    x, edges, _ = communities(300)
    y = np.where(np.arange(300) < 60, np.random.default_rng(0).integers(2, size=300), -1)  # only by heart
    graph = Graph(x, edges, y)
    with pytest.warns(MargatWarning, match="scores come from folds"):
        NodeClassifier(**QUICK).fit(graph).save(tmp_path)
    scores = NodeClassifier.load(tmp_path).evaluate(graph)
    assert scores["train"]["nodes"] == scores["test"]["nodes"] == 60 and scores["test"]["folds"] == 5
    low, high = scores["test"]["intervals"]["accuracy"]
    assert low < 0.5 < high and high - low == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(60), abs=0.03)


def test_folds_share_out_the_training_and_validation_labels_and_no_test_label():
    graph = small_graph()
    folds = job_for(graph.dataset, Request.of("best"))[0].folds()
    np.testing.assert_array_equal(sum(fold.validates for fold in folds), ~graph.test_mask)
    for fold in folds:
        np.testing.assert_array_equal(fold.labels >= 0, ~graph.test_mask & ~fold.validates)
        np.testing.assert_array_equal(fold.encoded.known_labels.shown, fold.labels >= 0)


def test_best_stacks_several_networks_and_keeps_to_its_time(tmp_path):
    graph = small_graph()
    model = NodeClassifier(preset="best", folds=2, **QUICK).fit(graph)
    model.save(tmp_path)
    members = json.loads((tmp_path / "run.json").read_text())["members"]
    assert [(each["kind"], each["copies"]) for each in members] == [
        (kind, 2) for kind in ("network", "own", "trees", "network", "network")
    ]
    np.testing.assert_array_equal(NodeClassifier.load(tmp_path).predict_proba(graph), model.predict_proba(graph))
    assert model.score(graph) > 0.9
    hurried = NodeClassifier(preset="best", minutes=1e-9, **QUICK).fit(graph)
    assert [len(member.copies) for member in hurried._run.blend.members] == [1, 1, 1]


def test_a_search_scores_on_folds_and_tries_nothing_twice(tables, tmp_path):
    fixed = "epochs=2 trees=false weight_decay=0 dropout=0 input_dropout=0 layers=1 hidden=4 learning_rate=0.01"
    fixed += " readout=linear label_inputs=false scaling=none activation=elu"
    options = [part for each in fixed.split() for part in ("--set", each)]
    result = command("tune", tables, "--model", "gcn", *options, "--trials", 9, "--out", tmp_path, "--json").json
    assert result["trials"] == 2  # only `residual` is left to vary
    assert (result["settings"]["folds"], result["metrics"]["val"]["nodes"]) == (3, 192)


def test_with_no_features_the_default_matches_label_propagation():
    whole, _ = circles(false=0.1)
    part = np.arange(600) % 12
    graph = Graph(None, whole.edge_index, whole.y, train_mask=part == 0, val_mask=part == 1, test_mask=part > 1)
    links = np.zeros((600, 600))
    links[tuple(graph.edge_index)] = links[tuple(graph.edge_index[::-1])] = 1
    walk = links / np.sqrt(np.outer(links.sum(1), links.sum(1)).clip(1))
    spread = np.linalg.solve(np.eye(600) - 0.9 * walk, np.eye(3)[graph.y] * graph.train_mask[:, None])
    model = NodeClassifier(epochs=20, folds=1).fit(graph)
    assert model.score(graph) >= (spread.argmax(1) == graph.y)[graph.test_mask].mean() - 0.01
    before = model.predict_proba(graph, [12])
    graph.y[12] = (graph.y[12] + 1) % 3
    np.testing.assert_allclose(model.predict_proba(graph, [12]), before, atol=1e-6)  # it never reads its own label


def test_a_rare_classs_mean_probability_is_its_rate():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(3000, 4)), np.arange(3000) // 15 % 25 == 0
    graph = Graph(x + 0.7 * y[:, None], random.integers(3000, size=(2, 3000)), y, **masks(3000))
    model = NodeClassifier(epochs=25, trees=False, layers=1).fit(graph)
    assert model.settings["class_weights"]
    assert model.predict_proba(graph)[graph.test_mask, 1].mean() == pytest.approx(0.04, rel=0.2)


def test_a_step_on_a_dense_graph_reads_a_sample_of_each_nodes_edges():
    graph = Graph(*communities(600, degree=30), **masks(600))
    trainer = trainer_for(graph, decoys=0.0)
    samples = [trainer.batches.batch(epoch, 0).blocks[0].adjacency for epoch in range(4)]
    assert [each.num_edges / 600 for each in samples] == pytest.approx([17] * 4, rel=0.05)
    assert len({each.num_edges for each in samples}) > 1
    assert graph.dataset.encoded.topology.linked(samples[0].sources.numpy(), samples[0].targets.numpy()).all()
    assert trainer_for(graph, model="gat").settings.max_neighbours is None


def test_training_stops_once_gains_are_small():
    graph = Graph(*communities(600, signal=0.5, degree=1), **masks(600))
    hasty, patient = (finished(trainer_for(graph, patience=6, epochs=12, min_gain=gain)).progress for gain in (0.9, 0))
    assert len(hasty.history) == 7 < len(patient.history) and hasty.best_epoch > 1
