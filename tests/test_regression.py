"""Predicting a number."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import command, frames, masks, trainer_for, write_tables
from scipy import stats
from sklearn import metrics

from margat import Graph, MargatError, NodeClassifier, NodeRegressor, read_graph
from margat.tasks import Numbers
from margat.tasks.transform import Transform


def ring(nodes, noise=0.1):
    """Values drift along a ring. One feature gives a rough idea of a node's own, and the neighbours a good one."""
    random, place = np.random.default_rng(0), np.arange(nodes)
    level = np.sin(place / 20) + np.sin(place / 7)
    edges = np.stack([np.tile(place, 4), (np.tile(place, 4) + np.repeat([1, 2, 3, 4], nodes)) % nodes])
    x = np.c_[level + random.normal(size=nodes), random.normal(size=(nodes, 3))]
    return x, edges, level + noise * random.normal(size=nodes)


def test_a_number_is_learned_from_the_neighbours_and_its_interval_holds():
    graph = Graph(*ring(3000), **masks(3000))
    model, y = NodeRegressor(epochs=60).fit(graph), graph.y[graph.test_mask]
    predicted, (low, high) = model.predict(graph)[graph.test_mask], model.predict_interval(graph)[graph.test_mask].T
    scores = model.evaluate(graph)["test"]
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(y, predicted))
    assert scores["r2"] == model.score(graph) == pytest.approx(metrics.r2_score(y, predicted))
    assert scores["r2"] > 0.8 > 0.6 > NodeRegressor("mlp", epochs=60).fit(graph).score(graph)
    assert scores["coverage"] == np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.05)


def test_prices_need_no_transform():
    x, edges, level = ring(3000, noise=0.5)
    graph = Graph(x, edges, np.round(50_000 * np.exp(1.2 * level)), **masks(3000))
    model = NodeRegressor(epochs=60).fit(graph)
    predicted, (low, high) = model.predict(graph), model.predict_interval(graph).T
    assert predicted.mean() == pytest.approx(graph.y.mean(), rel=0.12)  # the medians' mean is a quarter too low
    cheap = graph.test_mask & (predicted < np.median(predicted))
    assert np.median(np.abs(np.log(predicted / graph.y))[cheap]) < 0.7 and low.min() >= 0
    assert np.mean(((low <= graph.y) & (graph.y <= high))[cheap]) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("shape", [np.exp, lambda z: 1e9 + np.exp(z), lambda z: -np.exp(z), lambda z: np.sinh(2 * z)])
def test_skewed_and_heavy_values_become_about_normal_and_come_back(shape):
    y = shape(np.random.default_rng(0).normal(size=5000))
    transform = Transform.fit(y)
    standard = transform.forward(y)
    assert stats.kstest(standard, "norm").statistic < 0.06
    np.testing.assert_allclose(transform.inverse(standard), y, rtol=1e-9, atol=1e-9)


def test_neighbours_with_near_values_are_alike_for_the_boundary_loss():
    y = np.array([0.0, 0.25, 4.0, 2.0, 3.5])  # the training labels' standard deviation is 1.6
    graph = Graph(np.eye(5), [[1, 2, 3, 4], [0, 0, 0, 0]], y, val_mask=[4], directed=True)
    for tolerance, same, different in ((0.5, [0, 1], [2, 3]), (1.5, [0, 1, 3], [2])):
        relations = (
            trainer_for(graph, label_tolerance=tolerance, decoys=0, boundary_weight=1.0)
            .batches.batch(0, 0)
            .constraints[0][0]
        )
        assert relations.same.edges[: relations.same.pointer[1]].tolist() == same
        assert relations.different.edges.tolist() == different


def test_the_loss_is_the_squared_error_and_the_spread_does_not_move_the_value():
    task = Numbers(transform=Transform(), lowest=-9, highest=9)
    outputs, targets = torch.tensor([[1.0, 0.5], [0.0, -1.0]], requires_grad=True), torch.tensor([3.0, 1.0])
    task.loss(outputs, targets).backward()
    torch.testing.assert_close(outputs.grad[:, 0], torch.tensor([-2.0, -1.0]))
    assert (outputs.grad[:, 1] < 0).all()  # both errors exceed their spread


@pytest.mark.parametrize("settings", [{}, {"batch_size": 40, "label_inputs": True}])
def test_test_values_change_no_bit(settings):
    x, edges, y = ring(150)
    graph, other = (Graph(x, edges, values, **masks(150)) for values in (y, np.where(masks(150)["test_mask"], 1e6, y)))
    first, second = (NodeRegressor(epochs=3, **settings).fit(each).predict_interval(each) for each in (graph, other))
    np.testing.assert_array_equal(first, second)


def test_an_effect_is_what_removing_the_edge_does_to_the_value():
    x, edges, y = ring(150)
    graph = Graph(x, edges, np.exp(2 * y), **masks(150))
    model = NodeRegressor(epochs=10).fit(graph)
    frame = model.explain(graph, 5)
    top = frame.row(0, named=True)
    cut = Graph(x, edges[:, ~np.isin(edges, [5, top["neighbour"]]).all(0)], graph.y, **masks(150))
    assert top["effect"] == pytest.approx(model.predict(graph)[5] - model.predict(cut)[5], abs=1e-3)
    assert frame["effect"][:-1].abs().is_sorted(descending=True)
    assert [top["low"], top["high"]] == pytest.approx(model.predict_interval(graph)[5], rel=1e-4)


def priced(values):
    nodes, edges = frames(len(values))
    return nodes.with_columns(label=pl.Series(values)), edges


def test_every_command_takes_a_number(tmp_path):
    values = np.round(100 + 30 * (np.arange(240) % 3) + np.random.default_rng(0).normal(size=240), 2)
    values[[0, 1]] = 400.5, np.nan
    write_tables(tmp_path, priced(values))
    assert command("inspect", tmp_path, "--json").json["numbers"]["highest"] == 400.5
    trained = command("train", tmp_path, "--set", "epochs=40", "--out", run := tmp_path / "run", "--json").json
    assert trained["metrics"]["test"]["r2"] > 0.5 and "RMSE" in command("evaluate", run).out
    assert command("convert", tmp_path, "--out", tmp_path / "store").status == 0
    assert command("evaluate", run, tmp_path / "store", "--json").json["metrics"] == trained["metrics"]
    assert command("predict", run, "--out", tmp_path / "out.csv").status == 0
    table = pl.read_csv(tmp_path / "out.csv")
    assert table.columns == ["id", "prediction", "low", "high"]
    np.testing.assert_allclose(table["prediction"], NodeRegressor.load(run).predict(read_graph(tmp_path)))
    assert "likely lies from" in command("explain", run, "--node", "n3").out
    audited = command("audit", run, "--out", tmp_path / "audit.csv", "--json").json
    assert (audited["suspect_labels"][0]["id"], audited["suspect_labels"][0]["label"]) == ("n0", 400.5)
    assert command("report", run, "--out", tmp_path / "report.html").status == 0
    assert "Predicted and true values" in (tmp_path / "report.html").read_text(encoding="utf-8")
    tuned = command(
        "tune",
        tmp_path,
        "--set",
        "epochs=2",
        "--set",
        "hidden=32",
        "--trials",
        2,
        "--out",
        tmp_path / "tuned",
        "--json",
    )
    scores = [float(line.split()[4].strip(",")) for line in tuned.err.splitlines() if line.startswith("Trial")]
    assert ("the best so far" in tuned.err.partition("Trial 2")[2]) == (scores[1] < scores[0])
    assert (
        "doesn't suit these labels"
        in command("train", tmp_path, "--set", "metric=accuracy", "--out", tmp_path / "x").err
    )
    with pytest.raises(MargatError, match=r"NodeRegressor\.load"):
        NodeClassifier.load(run)


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
def test_many_whole_numbers_are_refused_until_their_type_is_given(tmp_path):
    write_tables(tmp_path, priced(np.random.default_rng(0).integers(400, size=240)))
    train = ("train", tmp_path, "--set", "epochs=1", "--json", "--overwrite", "--out", tmp_path / "run")
    status, _, err = command(*train)
    assert status == 2 and "--type 'label=number'" in err and "--type 'label=category'" in err
    assert "rmse" in command(*train, "--type", "label=number").json["metrics"]["test"]
    assert "accuracy" in command(*train, "--type", "label=category").json["metrics"]["test"]
    with pytest.raises(MargatError, match="label=number"):
        NodeClassifier().fit(read_graph(tmp_path))
    assert NodeRegressor(epochs=1).fit(read_graph(tmp_path)).predict(read_graph(tmp_path)).shape == (240,)


def test_the_regressor_reads_ratings_as_numbers_and_keeps_the_graphs_split():
    nodes, edges = priced([-1, 5, 10] * 80)
    graph = read_graph(nodes.drop("split"), edges, types={"label": "category"})
    model = NodeRegressor(epochs=40, trees=False).fit(graph)
    errors = (model.predict(graph) - nodes["label"].to_numpy())[graph.test_mask]
    assert graph.classes == ["-1", "5", "10"] and np.abs(errors).mean() < 2
    assert model.evaluate(graph)["test"]["mae"] == pytest.approx(np.abs(errors).mean())
    with pytest.raises(MargatError, match="not a number"):
        NodeRegressor().fit(read_graph(*frames()))
    with pytest.raises(MargatError, match="NodeRegressor"):
        NodeClassifier().fit(Graph(*ring(30)))
