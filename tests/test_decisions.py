"""Scoring a few nodes, true effects, the review queue, thresholds, coverage and embeddings."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import circles, command, communities, frames, masks, schema_of, shop, small_graph, write_tables

from margat import Graph, MargatError, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")
SHOP = shop(200)


@cache
def shop_model():
    accounts = SHOP["accounts"].with_columns(is_fraud=pl.when(pl.int_range(pl.len()) < 170).then("is_fraud"))
    graph = read_graph(schema_of(tables := SHOP | {"accounts": accounts}))
    return NodeClassifier(epochs=25).fit(graph), graph, tables


@pytest.mark.parametrize(
    ("features", "directed", "settings"),
    [
        (True, False, {"label_inputs": True, "layers": 2}),
        (True, True, {"calibrate": False}),
        (True, False, {"model": "gcn", "layers": 2}),
        (True, False, {"model": "trees"}),
        (False, False, {"calibrate": False}),
    ],
)
def test_an_effect_is_what_removing_the_edge_does_among_triangles(features, directed, settings):
    whole, _ = circles(240, false=0.05)

    def graph_of(edges):
        return Graph(whole.x if features else None, edges, whole.y, directed=directed, **masks(240))

    model, edges = NodeClassifier(epochs=10, **settings).fit(graph := graph_of(whole.edge_index)), whole.edge_index
    everyone = model.predict_proba(graph)
    np.testing.assert_allclose(model.predict_proba(graph, [9, 0, 9]), everyone[[9, 0, 9]], atol=1e-4)
    for node in (0, 9):  # one trains, and one doesn't
        chosen, rows = everyone[node].argmax(), model.explain(graph, node)[:-1].select("neighbour", "effect").rows()
        for neighbour, effect in rows[:2] + rows[-1:]:
            after = model.predict_proba(graph_of(edges[:, ~np.isin(edges, [node, neighbour]).all(0)]))[node]
            assert effect == pytest.approx(everyone[node, chosen] - after[chosen], abs=2e-5)


def test_an_effect_is_what_removing_the_rows_of_linked_tables_does():
    model, graph, tables = shop_model()
    before = model.predict_proba(graph)[175]
    frame = model.explain(graph, "a175")[:-1]
    for neighbour, effect in frame.group_by("link", maintain_order=True).first().select("neighbour", "effect").rows():
        both = pl.all_horizontal(pl.nth(0, 1).is_in(["a175", neighbour]))
        cut = {name: tables[name].filter(~both) for name in ("payments", "logins")}
        after = model.predict_proba(read_graph(schema_of(tables | cut)))[175]
        assert effect == pytest.approx(before[1] - after[1], abs=2e-5)


def test_a_label_is_marked_as_read_if_and_only_if_it_could_matter():
    graph = small_graph()
    frame = NodeClassifier(epochs=5, label_inputs=True).fit(graph).explain(graph, 9)[:-1]
    np.testing.assert_array_equal(frame["label_read"], graph.train_mask[frame["neighbour"]])
    assert not NodeClassifier("gat", epochs=2).fit(graph).explain(graph, 9)["label_read"].any()


def test_a_node_without_features_owes_nothing_to_them():
    _, edges, y = communities()
    own = NodeClassifier(epochs=3).fit(graph := Graph(None, edges, y)).explain(graph, 0).row(-1, named=True)
    assert (own["own_share"], own["own_features"]) == (0, []) and "no features" in own["note"]


def test_the_queue_ranks_the_unlabelled_by_the_rarer_class_with_the_users_own_values():
    model, graph, _ = shop_model()
    queue, chances = model.review(graph, top=8), model.predict_proba(graph)[170:, 1]
    np.testing.assert_allclose(queue["score"], np.sort(chances)[::-1][:8])
    assert queue["id"].to_list() == [f"a{170 + place}" for place in np.argsort(-chances, kind="stable")[:8]]
    assert "usually" in queue["reasons"][0] and model.review(graph, top=1, class_name="0")["prediction"][0] == "0"
    told = model.explain(graph, queue["id"][0])["reasons"][-1].to_list()
    assert queue["reasons"][0].startswith(next(each["reason"] for each in told if each["effect"] > 0))
    with pytest.raises(MargatError, match="no class 'fraud'"):
        model.review(graph, class_name="fraud")


def test_with_many_classes_the_least_certain_come_first():
    x, edges, y = communities()
    graph = Graph(x, edges, np.where(np.arange(240) < 200, y, -1))
    model = NodeClassifier(epochs=5, trees=False).fit(graph)
    expected = 200 + np.argsort(model.predict_proba(graph)[200:].max(1))[:3]
    assert model.review(graph, top=3)["id"].to_list() == expected.tolist()


def test_budgets_and_thresholds_are_what_the_probabilities_give():
    x, edges, y = communities(900, signal=0.7, degree=1)
    graph = Graph(x, edges[:, :100], y == 0, **masks(900))
    model = NodeClassifier("trees").fit(graph)
    result = model.evaluate(graph, budgets=[25], precision=0.8, recall=0.9)
    chances = model.predict_proba(graph)[:, 1]
    (val, val_truth), (test, truth) = ((chances[mask], y[mask] == 0) for mask in (graph.val_mask, graph.test_mask))
    decisions, hits = result["test"]["decisions"], truth[np.argsort(-test)[:25]].sum()
    assert decisions["budgets"] == [{"flagged": 25, "precision": hits / 25, "recall": hits / truth.sum()}]
    by_precision, by_recall = decisions["thresholds"]
    assert by_precision["threshold"] == min(each for each in val if val_truth[val >= each].mean() >= 0.8)
    assert by_recall["threshold"] == max(each for each in val if (val >= each)[val_truth].mean() >= 0.9)
    assert by_recall["recall"] == (test >= by_recall["threshold"])[truth].mean()
    # Hanley and McNeil's standard error.
    area, ones, zeros = result["test"]["roc_auc"], truth.sum(), (~truth).sum()
    spread = (
        area * (1 - area)
        + (ones - 1) * (area / (2 - area) - area**2)
        + (zeros - 1) * (2 * area**2 / (1 + area) - area**2)
    )
    assert np.ptp(decisions["intervals"]["roc_auc"]) == pytest.approx(3.92 * np.sqrt(spread / ones / zeros), rel=0.3)


@pytest.mark.parametrize("task", ["classes", "labels", "number"])
def test_sets_and_intervals_cover_what_they_promise(task):
    x, edges, y = communities(4500, signal=0.7, degree=1)
    y = {"classes": y, "labels": np.c_[y == 0, y < 2, y == 2], "number": y + 0.3 * x[:, 7] ** 2}[task]
    graph = Graph(x, edges, y, **masks(4500))
    model = (NodeRegressor if task == "number" else NodeClassifier)("mlp", epochs=15, layers=1).fit(graph)
    table, y = model.predict_table(graph, coverage=0.8).filter(graph.test_mask), y[graph.test_mask]
    if task == "number":
        covered = (table["low"].to_numpy() <= y) & (y <= table["high"].to_numpy())
    else:
        wanted = [np.flatnonzero(each) if task == "labels" else [each] for each in y]
        covered = [set(map(str, each)) <= set(text.split("|")) for each, text in zip(wanted, table["set"], strict=True)]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.04)
    measured = model.evaluate(graph, coverage=0.8)["test"]["decisions"]["coverage"]["measured"]
    assert measured == pytest.approx(np.mean(covered), abs=0.005)
    with pytest.raises(MargatError, match="at most"):
        model.predict_table(graph, coverage=0.9999)
    graph.x[graph.test_mask] = graph.x[graph.test_mask][::-1]
    with pytest.warns(UserWarning, match="are covered, not 80%"):
        model.evaluate(graph, coverage=0.8)


def test_the_users_own_split_holds_unless_all_labels_are_asked_for():
    graph = small_graph()
    model = NodeClassifier(epochs=8, label_inputs=True, trees=False, calibrate=False).fit(graph)
    before, with_all = model.predict_proba(graph), model.predict_proba(graph, all_labels=True)
    graph.y[12] = (graph.y[12] + 1) % 3  # a test node
    np.testing.assert_array_equal(model.predict_proba(graph), before)
    changes = np.abs(model.predict_proba(graph, all_labels=True) - with_all).max(1)
    assert changes[12] < 1e-5 and changes.max() > 1e-3


def test_the_vectors_are_what_the_network_decides_from():
    graph = small_graph()
    model = NodeClassifier(epochs=5, label_inputs=True, trees=False, own_path=False, calibrate=False).fit(graph)
    vectors, odds = np.c_[model.embed(graph), np.ones(240)], np.diff(np.log(model.predict_proba(graph)))
    np.testing.assert_allclose(vectors @ np.linalg.lstsq(vectors, odds)[0], odds, atol=1e-3)


@pytest.mark.parametrize("content", ["n7\nn3\n", "id\r\nn7\r\nn3", "\ufeffn7\n\nn3\n", "score,id\n1,n7\n2,n3\n"])
def test_only_the_listed_nodes_are_written(trained, tmp_path, content):
    (tmp_path / "ids.txt").write_bytes(content.encode())
    assert command("predict", trained[2], "--only", tmp_path / "ids.txt", "--out", tmp_path / "p.csv").status == 0
    table = pl.read_csv(tmp_path / "p.csv")
    assert table["id"].to_list() == ["n7", "n3"]
    np.testing.assert_allclose(table.select("^p_.*$"), trained[0].predict_proba(trained[1])[[7, 3]], atol=1e-4)


@pytest.mark.parametrize(("content", "message"), [("n7\nnobody\n", "'nobody'"), ("id\n", "is empty")])
def test_a_list_with_an_unknown_id_or_with_none_is_refused(trained, tmp_path, content, message):
    (tmp_path / "ids.txt").write_text(content)
    assert message in command("predict", trained[2], "--only", tmp_path / "ids.txt", "--out", tmp_path / "p.csv").err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("size") / 100, "'size' is unlike the training data: its scale has changed"),
        (pl.col("age") * 12, "'age' is unlike the training data: its scale has changed"),
        (pl.lit(None, int).alias("age"), "'age' is unlike the training data: 100% of its values are empty"),
        (pl.col("colour") + "ish", "'colour' is unlike the training data: 100% of its values are unseen"),
        (
            pl.lit("quite other words").alias("title"),
            "'title' is unlike the training data: 100% of its values are unseen",
        ),
        (None, "The degrees have shifted"),
    ],
)
def test_broken_input_is_named(trained, tmp_path, change, message):
    nodes, edges = frames(seed=1)
    tables = (nodes, edges[::3]) if change is None else (nodes.with_columns(change), edges)
    err = command("predict", trained[2], write_tables(tmp_path, tables), "--out", tmp_path / "p.csv").err
    assert message in err and err.count("Warning") == 1


@pytest.mark.filterwarnings("error::margat.MargatWarning")
@pytest.mark.parametrize("seed", range(1, 5))
def test_fresh_data_of_the_same_kind_raises_no_warning(trained, seed):
    assert len(trained[0].predict(read_graph(*frames(60 * seed, seed)))) == 60 * seed
    assert len(shop_model()[0].predict(read_graph(schema_of(shop(60 * seed, seed))))) == 60 * seed
