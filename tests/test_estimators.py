"""The habits of scikit-learn, and what each task computes."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
import torch
from helpers import communities, frames, masks, small_graph, write_tables
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight

import margat
from margat import Graph, MargatError, NodeClassifier, NodeRegressor, cross_validate, read_graph
from margat.reading.graph import ReadGraph
from margat.tasks import Classes, MultiLabel

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")


@pytest.mark.parametrize("estimator", [NodeClassifier, NodeRegressor])
def test_parameters_can_be_read_set_and_cloned(estimator):
    model = estimator("gat", seed=np.int64(3), epochs=2, fanout=[4, 3]).set_params(hidden=np.int32(8), epochs=1)
    params = {
        "model": "gat",
        "preset": "default",
        "seed": 3,
        "device": "cpu",
        "epochs": 1,
        "fanout": [4, 3],
        "hidden": 8,
    }
    copy = clone(model.fit(small_graph(30)))
    assert copy.get_params() == params and model.settings["hidden"] == 8
    assert is_classifier(copy) == (estimator is NodeClassifier) != is_regressor(copy)
    with pytest.raises(MargatError, match="not trained"):
        copy.predict(small_graph(30))
    with pytest.raises(MargatError, match="Did you mean 'hidden'"):
        model.set_params(hiden=4)
    assert model.get_params() == params


@pytest.mark.parametrize("values", [[10, 2, 7], [True, False, True], ["b", "a", "007"]])
@pytest.mark.parametrize("saved", [False, True])
def test_classes_have_the_labels_own_type(tmp_path, values, saved):
    nodes, edges = frames(60)
    nodes = nodes.with_columns(label=pl.Series(values * 20))
    graph = read_graph(write_tables(tmp_path, (nodes, edges))) if saved else read_graph(nodes, edges)
    NodeClassifier(epochs=3).fit(graph).save(tmp_path / "run")
    model = NodeClassifier.load(tmp_path / "run")
    assert model.classes_[graph.y].tolist() == values * 20 and type(model.classes_.tolist()[0]) is type(values[0])
    predicted = model.classes_[model.predict(graph)]
    assert model.score(graph) == accuracy_score(nodes["label"].filter(graph.test_mask), predicted[graph.test_mask])


def test_cross_validation_scores_each_node_once_and_leaves_the_test_nodes_out(monkeypatch):
    graph, fit, folds = small_graph(150), NodeClassifier.fit, []
    monkeypatch.setattr(NodeClassifier, "fit", lambda model, fold: folds.append(ReadGraph(fold)) or fit(model, fold))
    result = cross_validate(NodeClassifier(epochs=15), graph, folds=3)
    np.testing.assert_array_equal(sum(fold.test_mask * 1 for fold in folds), ~graph.test_mask)
    assert not any(((fold.train_mask | fold.val_mask) & (fold.test_mask | graph.test_mask)).any() for fold in folds)
    assert all(np.ptp(np.bincount(graph.y[fold.test_mask])) <= 1 for fold in folds)
    assert result["test_score"][0] == fit(NodeClassifier(epochs=15), folds[0]).score(folds[0])
    assert result["test_score"].tolist() == result["test_accuracy"].tolist() and result["test_score"].mean() > 0.7
    with pytest.raises(MargatError, match="folds is 1"):
        cross_validate(NodeClassifier(), graph, folds=1)


@pytest.mark.parametrize(
    "labels", [lambda y: np.array(list("abc"))[y], lambda y: y + 0.5, lambda y: np.c_[y < 1, y < 2]]
)
def test_networkx_in_both_directions(labels):
    x, edges, y = communities(30)
    graph = Graph(x, edges, labels(y), **masks(30), edge_attr=np.arange(edges.shape[1]), directed=True)
    network = graph.to_networkx()
    assert nx.utils.edges_equal(network.edges, nx.DiGraph(edges.T.tolist()).edges) and network.is_directed()
    again = Graph.from_networkx(network)
    order, other = np.lexsort(graph.edge_index), np.lexsort(again.edge_index)
    np.testing.assert_array_equal(again.edge_attr[other], graph.edge_attr[order])
    np.testing.assert_array_equal(again.edge_index[:, other], graph.edge_index[:, order])
    for name in ("x", "ids", "y", "classes", "train_mask", "val_mask", "test_mask"):
        np.testing.assert_array_equal(getattr(again, name), getattr(graph, name), err_msg=name)


def test_the_calibration_error_is_the_mean_gap_between_confidence_and_accuracy():
    confidence = np.array([0.9] * 4 + [0.62] * 6)
    y = np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 1])
    scores = Classes(classes=["a", "b"]).scores(y, np.c_[confidence, 1 - confidence])
    assert scores["calibration_error"] == pytest.approx(0.4 * (0.9 - 3 / 4) + 0.6 * (0.62 - 2 / 6))


def test_class_weights_are_the_square_root_of_the_balanced_ones():
    y = np.repeat([0, 1, 2], [90, 9, 1])
    weights = Classes(classes=list("abc")).loss_weights(y)
    balanced = np.sqrt(compute_class_weight("balanced", classes=np.arange(3), y=y))
    np.testing.assert_allclose(weights, balanced / balanced[y].mean(), rtol=1e-6)
    np.testing.assert_allclose(MultiLabel(classes=["a", "b"]).loss_weights(np.c_[y == 0, y == 2]), [1 / 3, 99**0.5])


def test_self_training_is_the_squared_distance_from_a_sharpened_teacher():
    student, teacher = torch.tensor([[0.5, 0.5], [0.2, 0.8]]).log(), torch.tensor([[0.75, 0.25], [0.5, 0.5]]).log()
    # At half the temperature, odds of 3 become 9.
    expected = (2 * (0.9 - 0.5) ** 2 + 2 * (0.5 - 0.2) ** 2) / 2
    assert Classes(classes=["a", "b"]).disagreement(student, teacher).item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [int, str])
def test_pandas_users_get_frames_that_merge_with_their_own(kind):
    nodes, edges = (each.to_pandas() for each in frames())
    nodes = nodes.assign(id=nodes["id"].str[1:].astype(kind), label=nodes["label"] == "art")
    edges = edges.map(lambda name: kind(name[1:]))
    model = clone(NodeClassifier(epochs=3).set_output(transform="pandas")).fit(graph := margat.read_graph(nodes, edges))
    merged = nodes.merge(model.predict_table({"nodes": nodes, "edges": edges}), on="id")
    assert len(merged) == len(nodes) and merged["prediction"].dtype == bool
    assert merged["prediction"].tolist() == model.classes_[model.predict(graph)].tolist()
    assert len(edges.merge(model.audit(graph), on=["source", "target"])) == graph.num_edges
    assert len(nodes.merge(model.audit_labels(graph), on=["id", "label"])) == len(nodes)
    assert isinstance(model.set_output(transform="default").predict_table(graph), pl.DataFrame)
