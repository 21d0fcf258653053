"""Training labels as inputs: they help, and no node ever reads its own."""

import numpy as np
import polars as pl
import pytest
from helpers import command, communities, frames, masks, small_graph, trainer_for, write_tables
from scipy import sparse

from margat import Graph, MargatWarning, NodeClassifier, read_graph

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")


@pytest.fixture(scope="module")
def trained():
    graph = small_graph(90)
    return graph, NodeClassifier(epochs=10, label_inputs=True).fit(graph)


@pytest.mark.parametrize(("batch_size", "many"), [(0, False), (60, False), (0, True)])
def test_the_neighbours_labels_classify_nodes_whose_features_say_nothing(batch_size, many):
    _, edges, y = communities(300)
    graph = Graph(np.ones((300, 1)), edges, np.c_[y == 0, y == 1] if many else y, **masks(300))
    settings = {"epochs": 40, "batch_size": batch_size, "evidence": False, "trees": False}
    without, shown = (
        NodeClassifier(label_inputs=flag, **settings).fit(graph).evaluate(graph)["test"]["accuracy"]
        for flag in (False, True)
    )
    assert without < 0.7 and shown > 0.9


@pytest.mark.parametrize("batch_size", [0, 20])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_step_shows_only_training_labels_and_none_that_it_learns_from(batch_size, layout):
    _, edges, y = communities(90)
    graph = Graph(layout(np.eye(90)) if layout is sparse.csr_array else np.arange(90.0)[:, None], edges, y, **masks(90))
    request = {"model": "cgat", "label_inputs": True, "batch_size": batch_size, "scaling": "none"}
    batches, shares = trainer_for(graph, **request).batches, []
    for epoch in range(12):
        batch = batches.batch(epoch, 0)
        if layout is sparse.csr_array:
            x = sparse.csr_array((batch.x.values, batch.x.layout.sources, batch.x.layout.pointer), batch.x.shape)
            x = x.toarray()
            nodes = x[:, :90].argmax(1)
        else:
            x = batch.x.numpy()
            nodes = x[:, 0].astype(int)
        shown = x[:, -3:].any(1)
        assert not shown[batch.rows].any() and graph.train_mask[nodes[shown]].all()
        np.testing.assert_array_equal(x[shown, -3:].argmax(1), y[nodes[shown]])
        shares.append(shown.mean())
    assert max(shares) > min(shares) + 0.1


def test_a_label_changes_its_neighbours_predictions_and_never_its_own(trained):
    graph, model = trained
    expected = model.predict_proba(graph)
    for node in np.flatnonzero(graph.train_mask)[:8]:
        y = np.where(np.arange(90) == node, (graph.y + 1) % 3, graph.y)
        moved = (model.predict_proba(graph.with_labels(y)) != expected).any(1)
        assert moved.any() and not moved[node]
    held_out = graph.with_labels(np.where(graph.train_mask, graph.y, (graph.y + 1) % 3))
    np.testing.assert_array_equal(model.predict_proba(held_out), expected)


def test_the_order_of_the_rows_changes_no_prediction():
    nodes, edges = frames(90)
    model = NodeClassifier(epochs=3, label_inputs=True).fit(graph := read_graph(nodes, edges))
    backwards = model.predict_proba(read_graph(nodes.reverse(), edges))
    np.testing.assert_allclose(backwards[::-1], model.predict_proba(graph), atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "width", "options", "request_", "expected"),
    [
        (6000, 8, {}, {}, True),
        (600, 8, {}, {}, False),
        (6000, 200, {}, {}, False),
        (6000, 8, {"graph_id": np.zeros(6000, int)}, {}, False),
        (6000, 8, {}, {"batch_size": 500}, False),
        (6000, 8, {}, {"model": "mlp"}, False),
    ],
)
def test_the_default_shows_plentiful_labels_beside_few_features(nodes, width, options, request_, expected):
    graph = Graph(np.ones((nodes, width)), *communities(nodes)[1:], **masks(nodes), **options)
    settings = trainer_for(graph, **request_).settings
    assert settings.label_inputs == expected


def test_a_graph_without_training_labels_is_predicted_with_a_warning(trained):
    graph, model = trained
    with pytest.warns(MargatWarning, match="the graph has none"):
        assert (model.predict(graph.with_labels(np.full(90, -1))) == graph.y).mean() > 0.7


@pytest.mark.filterwarnings("ignore:No validation node has a label")
@pytest.mark.parametrize("split", [None, pl.col("split").replace("val", "train")])
def test_a_saved_run_scores_as_it_did_in_training(tmp_path, split):
    nodes, edges = frames(90)
    folder = write_tables(
        tmp_path / "data", (nodes.drop("split") if split is None else nodes.with_columns(split), edges)
    )
    settings = ("--set", "label_inputs=true", "--set", "epochs=5", "--set", "layers=1", "--seed", "3")
    trained = command("train", folder, "--out", tmp_path / "run", *settings, "--json").json
    assert command("evaluate", tmp_path / "run", "--json").json["metrics"] == trained["metrics"]
    for arguments in (("audit", "--out", tmp_path / "edges.csv"), ("report", "--out", tmp_path / "report.html")):
        assert command(arguments[0], tmp_path / "run", *arguments[1:]).status == 0
        assert arguments[2].stat().st_size
