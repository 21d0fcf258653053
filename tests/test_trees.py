"""Summaries of the surroundings against Polars, and saved trees against CatBoost."""

import catboost
import numpy as np
import polars as pl
import pytest
from helpers import command, communities, masks, schema_of, shop, small_graph, tree_inputs

from margat import Graph, NodeClassifier, NodeRegressor, read_graph
from margat.database import Examples
from margat.models.forest import Forest
from margat.models.tree_problem import tree_problem
from margat.tasks import task_for

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")
TABLES = shop()


def summaries(graph, model=None):
    return tree_inputs(model or NodeClassifier("trees").fit(graph), graph).with_columns(id=graph.ids).fill_nan(None)


def assert_columns(actual, expected, key):
    joined = actual.select("id").join(expected, left_on="id", right_on=key, how="left", maintain_order="left")
    for name in joined.columns[1:]:
        filled = joined[name].fill_null(0) if name.startswith(("count", "sum", "different")) else joined[name]
        np.testing.assert_allclose(actual[name], filled.cast(pl.Float64), rtol=1e-4, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("graph", [read_graph(schema_of(TABLES)), small_graph(directed=True)], ids=["linked", "plain"])
def test_summaries_in_chunks_are_those_of_one_pass(monkeypatch, graph):
    model = NodeClassifier("trees").fit(graph)
    whole = summaries(graph, model)
    monkeypatch.setattr("margat.inputs.evaluation._CHUNK", 70)
    assert summaries(graph, model).equals(whole)


def test_summaries_are_what_their_names_say():
    actual, (accounts, payments, logins) = summaries(read_graph(schema_of(TABLES))), TABLES.values()
    days = pl.col("ts").dt.epoch("s") / 86_400
    sent = (
        payments.join(accounts, left_on="receiver_id", right_on="account_id")
        .group_by("sender_id")
        .agg(
            **{
                "count through payments": pl.len(),
                "different ends through payments": pl.col("receiver_id").n_unique(),
                "sum of payments.amount through payments": pl.col("amount").sum(),
                "greatest of payments.amount through payments": pl.col("amount").max(),
                "least of accounts.age through payments": pl.col("age").min(),
                "span through payments": days.max() - days.min(),
            }
        )
    )
    assert_columns(actual, sent, "sender_id")
    received = payments.group_by("receiver_id").agg(
        pl.col("amount").mean().alias("mean of payments.amount through payments (back)")
    )
    assert_columns(actual, received, "receiver_id")
    devices = logins.join(accounts, on="account_id").with_columns(
        users=pl.len().over("device_id"), ages=pl.col("age").mean().over("device_id")
    )
    shared = {
        "greatest count through logins, then logins (back)": pl.col("users").max(),
        "mean of accounts.age through logins, then logins (back)": pl.col("ages").mean(),
    }
    assert_columns(actual, devices.group_by("account_id").agg(**shared), "account_id")


def test_running_summaries_are_those_of_strictly_earlier_rows():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "id": [f"r{n}" for n in range(300)],
            "t": random.integers(80, size=300),
            "card": random.integers(9, size=300),
            "amount": random.random(300),
            "label": random.integers(2, size=300),
        }
    )
    actual = summaries(read_graph(rows, link="card", time="t"))
    earlier = rows.join(rows, on="card").filter(pl.col("t_right") < pl.col("t"))
    way = "through nodes.card, then nodes.card (back)"
    expected = earlier.group_by("id").agg(
        **{
            f"count {way}": pl.len(),
            f"since last {way}": (pl.col("t") - pl.col("t_right")).min(),
            f"sum of nodes.amount {way}": pl.col("amount_right").sum(),
            f"greatest of nodes.amount {way}": pl.col("amount_right").max(),
            f"above mean of nodes.amount {way}": (pl.col("amount") - pl.col("amount_right")).mean(),
        }
    )
    assert_columns(actual, expected, "id")


def test_label_shares_hold_training_labels_only_and_never_a_nodes_own():
    graph = small_graph(90)
    model = NodeClassifier("trees").fit(graph)
    before = summaries(graph, model)
    node = int(np.flatnonzero(graph.test_mask)[0])
    neighbours = np.setdiff1d(graph.edge_index[:, (graph.edge_index == node).any(0)], [node])
    known = neighbours[graph.train_mask[neighbours]]
    assert before["number known of labels through edges"][node] == len(known) > 0
    assert before["share of label 0 through edges"][node] == np.mean(graph.y[known] == 0)
    assert summaries(graph.with_labels(np.where(graph.train_mask, graph.y, (graph.y + 1) % 3)), model).equals(before)
    for node in np.flatnonzero(graph.train_mask)[:6].tolist():
        after = summaries(graph.with_labels(np.where(np.arange(90) == node, (graph.y + 1) % 3, graph.y)), model)
        assert after.row(node) == before.row(node) and not after.equals(before)


@pytest.mark.parametrize("kind", ["number", "two classes", "five classes", "labels"])
def test_saved_trees_give_catboosts_outputs(monkeypatch, kind):
    random, models, fit = np.random.default_rng(0), [], catboost.CatBoost.fit
    monkeypatch.setattr(catboost.CatBoost, "fit", lambda *given, **more: models.append(fit(*given, **more)))
    x = random.normal(size=(900, 5)).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] + random.normal(size=900)
    x[y + random.normal(size=900) > 1, 3] = np.nan
    classes = np.searchsorted([-1, 0, 1, 2], y)
    y = {"number": y, "two classes": classes // 3, "five classes": classes, "labels": np.c_[y > 0, y > 1] * 1}[kind]
    problem = tree_problem(task_for(y).fit(Graph(x, [], y).dataset.examples), y[:600], y[600:])
    actual = Forest.fit(x[:600], x[600:], problem, 0).predict(x)[:, problem.outputs]
    np.testing.assert_allclose(
        actual,
        models[0].predict(x, "RawFormulaVal", ntree_end=models[0].get_best_iteration() + 1).reshape(900, -1),
        atol=1e-5,
    )


def test_sorting_for_catboost_changes_no_tree(monkeypatch):
    random = np.random.default_rng(0)
    x = np.c_[random.lognormal(size=(900, 3)), random.poisson(0.3, (900, 2)), np.ones(900), np.full(900, np.nan)]
    y = (x[:, 0] + x[:, 3] + random.normal(size=900) > 2).astype(np.int64)
    x[random.random(900) < 0.2, 0] = x[800:, 1] = np.nan
    x = x.astype(np.float32)
    task = task_for(y).fit(Examples(np.arange(900), None, y, None, np.zeros(900, np.int8)))
    problem = tree_problem(task, y[:700], y[700:])
    plain = Forest.fit(x[:700], x[700:], problem, 0, 30)
    monkeypatch.setattr("margat.models.forest._SORTED_ROWS", range(1000))
    np.testing.assert_equal(Forest.fit(x[:700], x[700:], problem, 0, 30).arrays(), plain.arrays())
    assert len(plain.features) > 5


def test_trees_learn_every_task():
    x, edges, y = communities(600)
    for estimator, labels in (
        (NodeClassifier, y),
        (NodeClassifier, np.c_[y == 0, y < 2, y > 5]),
        (NodeRegressor, y + 0.1 * x[:, 7]),
    ):
        graph = Graph(x, edges, labels, **masks(600))
        assert estimator("trees").fit(graph).score(graph) > 0.85


def test_the_command_runs_trees_alone_and_leaves_them_out_of_the_baselines(tables, tmp_path):
    def members(*options):
        result = command("train", tables, *options, "--set", "epochs=1", "--overwrite", "--out", tmp_path, "--json")
        return [member["kind"] for member in result.json["members"]]

    assert members("--set", "trees=false") == ["network", "own"]
    assert members("--model", "gat") == members("--preset", "paper-cora") == ["network"]
    assert members("--model", "trees") == ["trees"]
    assert "Trees have no attention" in command("explain", tmp_path, "--node", "n1").out
    assert command("report", tmp_path, "--out", tmp_path / "report.html").status == 0


def test_under_a_split_by_time_a_training_row_sees_no_later_label():
    tables = TABLES | {"accounts": TABLES["accounts"].drop("split")}
    graph = read_graph(schema_of(tables, accounts={"split_by": "opened"}))
    model, order = NodeClassifier("trees").fit(graph), tables["accounts"]["opened"].arg_sort().to_numpy()
    before = summaries(graph, model)
    after = summaries(
        graph.with_labels(np.where(np.isin(np.arange(len(order)), order[100:]), 1 - graph.y, graph.y)), model
    )
    assert after[order[:100]].equals(before[order[:100]]) and not after.equals(before)
