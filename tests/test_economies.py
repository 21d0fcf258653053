"""Where the default spends its time: the network's trial, and the trees' folds."""

import numpy as np
import pytest
import torch
from helpers import command, communities, frames, masks, write_tables

from margat import Graph, MargatError, NodeClassifier, NodeRegressor
from margat.tasks import Classes
from margat.training.trial import judged

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def test_a_network_goes_on_if_it_adds_to_the_trees_or_is_catching_up():
    random, task = np.random.default_rng(0), Classes(classes=["no", "yes"])
    first, second = random.normal(size=(2, 3000))
    labels = (random.random(3000) < 1 / (1 + np.exp(-2 * first - second))).astype(np.int64)

    def verdict(network, last=None):
        outputs = (torch.tensor(np.c_[0 * each, each], dtype=torch.float32) for each in (network, 2 * first))
        return judged(task, *outputs, labels, 10, last)

    noise = random.normal(size=3000)
    useless = verdict(noise)
    assert useless.verdict == "open" and verdict(second, useless).verdict == "passed"
    assert verdict(noise + 0.1 * first, useless).verdict == "failed"
    assert verdict(noise + 3 * first, useless).verdict == "open"


def test_train_says_that_it_stopped_a_network_that_adds_nothing(tmp_path):
    nodes, edges = frames(600)
    nodes = nodes.select(
        "id", "size", "split", label=nodes["age"].rank("ordinal") % 2, copy=nodes["age"].rank("ordinal") % 2
    )
    folder = write_tables(tmp_path / "tables", (nodes.with_columns(copy=nodes["copy"] * 2.5), edges))
    said = command("train", folder, "--set", "learning_rate=0.00001", "--keep", "copy", "--out", tmp_path / "run")
    assert "After a trial of 20 epochs, the network added nothing to the trees" in said.out
    run = NodeClassifier.load(tmp_path / "run")._run
    assert len(run.history) == 20 and run.blend.weights[0] == pytest.approx(0.01)


def two_classes(change=lambda y: y):
    x, edges, y = communities(600, signal=0.5)
    return Graph(x, edges, change((y == 0).astype(int)), **masks(600))


def test_the_trees_learn_from_validation_labels_and_from_no_test_label(tmp_path):
    parts, model = masks(600), NodeClassifier(epochs=3).fit(two_classes())
    assert model.settings["tree_folds"]
    model.save(tmp_path)
    expected = NodeClassifier.load(tmp_path).predict_proba(two_classes())
    np.testing.assert_allclose(expected, model.predict_proba(two_classes()), atol=1e-6)
    assert model.evaluate(two_classes()) == model._run.metrics
    flipped = two_classes(lambda y: np.where(parts["test_mask"], 1 - y, y))
    np.testing.assert_array_equal(
        NodeClassifier(epochs=3).fit(flipped).predict_proba(flipped), model.predict_proba(flipped)
    )
    np.testing.assert_allclose(model.predict_proba(flipped), expected, atol=1e-6)
    only_val = Graph(
        np.c_[parts["val_mask"], np.arange(600) % 2],
        np.empty((2, 0), int),
        **parts,
        y=np.where(parts["val_mask"], np.arange(600) % 2, np.arange(600) // 2 % 2),
    )
    for folded in (True, False):
        found = NodeClassifier("trees", tree_folds=folded).fit(only_val).evaluate(only_val)["val"]["accuracy"]
        assert (found == 1) == folded


@pytest.mark.parametrize("estimator", [NodeClassifier, NodeRegressor])
def test_a_row_is_answered_by_the_trees_that_did_not_learn_it(estimator):
    """Labels that are noise can be learned by heart, and only so."""
    x, edges, _ = communities(1500)
    y = np.random.default_rng(1).integers(2, size=1500).astype(float if estimator is NodeRegressor else int)
    graph = Graph(x, edges, y, **masks(1500))
    model = estimator("trees", tree_folds=True, calibrate=False).fit(graph)
    predicted = model.predict(graph) if estimator is NodeRegressor else model.predict_proba(graph)[:, 1]
    assert np.corrcoef(predicted[~graph.test_mask], y[~graph.test_mask])[0, 1] < 0.12
    explained = model.explain(graph, 9).row(-1, named=True)
    if estimator is NodeClassifier:
        assert explained["confidence"] == pytest.approx(max(predicted[9], 1 - predicted[9]), abs=1e-5)


def test_tree_folds_are_refused_where_labels_are_too_few():
    with pytest.raises(MargatError, match="tree_folds"):
        NodeClassifier("trees", tree_folds=True).fit(Graph(*communities(30)))
