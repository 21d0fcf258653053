"""Which labels a model learns from, and which rows and columns its trees keep."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import command, frames, schema_of, tree_inputs

from margat import MargatError, MargatWarning, NodeClassifier, NodeRegressor, read_graph
from margat.models import tree_problem

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

START = datetime.date(2024, 1, 1)


def orders(days=range(200), seed=0, per_day=5):
    """The label follows `signal`, and from day 180 on it follows `fresh`."""
    random, day = np.random.default_rng(seed), np.repeat(days, per_day)
    signal, fresh = random.normal(size=(2, len(day)))
    columns = {
        "id": [f"o{each}-{number % per_day}" for number, each in enumerate(day)],
        "day": [START + datetime.timedelta(int(each)) for each in day],
        "card": [f"c{number}" for number in random.integers(30, size=len(day))],
        "signal": signal,
        "fresh": np.where(day >= 180, fresh, 0),
        "label": np.where(day >= 180, fresh, signal) > 0,
    }
    return pl.DataFrame(columns)


ORDERS = orders()
DAY = (pl.col("day") - START).dt.total_days()
IN_TURN = pl.when(DAY < 120).then(pl.lit("train")).when(DAY < 165).then(pl.lit("val")).otherwise(pl.lit("test"))


def timed(table, **options):
    return read_graph(table, link="card", time="day", **options)


def learned_days(model, trained):
    ids = model._run.split.nodes.filter(trained=trained)["id"].to_list()
    days = ORDERS.filter(pl.col("id").is_in(ids)).select(DAY).to_series()
    return days.min(), days.max()


@pytest.mark.parametrize(("split", "train", "val"), [(IN_TURN, (0, 89), (120, 134)), (None, (0, 99), (130, 149))])
def test_a_label_that_was_unknown_when_the_next_part_begins_is_left_out(split, train, val):
    graph = timed(ORDERS if split is None else ORDERS.with_columns(split=split), label_delay="30d")
    model = NodeClassifier("trees").fit(graph)
    assert (learned_days(model, True), learned_days(model, False)) == (train, val)
    assert "300 rows neither train nor validate" in " ".join(graph.notes)
    assert model.evaluate(graph) == model._run.metrics
    with pytest.raises(MargatError, match="was known before"):
        NodeClassifier("trees").fit(
            timed(ORDERS if split is None else ORDERS.with_columns(split=split), label_delay="300d")
        )


def test_the_latest_training_rows_validate_where_no_row_does():
    model = NodeClassifier("trees").fit(timed(ORDERS.with_columns(split=IN_TURN.replace("val", "train"))))
    assert (learned_days(model, True), learned_days(model, False)) == ((0, 147), (148, 164))


@pytest.mark.parametrize("option", ["time", "split_by"])
@pytest.mark.parametrize("settings", [{"model": "trees"}, {"model": "mlp", "epochs": 40, "min_epochs": 40}])
def test_the_served_model_learns_the_latest_labels_and_no_score_comes_from_them(tmp_path, option, settings):
    # The encoder is fitted before the test period, and so must have seen the column vary.
    history = ORDERS.with_columns(fresh=pl.when(DAY < 5).then(pl.col("signal").reverse()).otherwise("fresh"))
    graph, later = read_graph(history, link="card", **{option: "day"}), orders(range(200, 230), seed=1)
    NodeClassifier(**settings).fit(graph).save(tmp_path)
    model, both = NodeClassifier.load(tmp_path), pl.concat([history, later.with_columns(label=None)])
    assert model._run.metrics["test"]["accuracy"] < 0.7 and model.evaluate(graph) == model._run.metrics
    predicted = model.classes_[model.predict(both, later["id"])]
    assert (predicted == later["label"].to_numpy()).mean() > 0.72
    np.testing.assert_array_equal(model.classes_[model.predict(both)][len(history) :], predicted)


def test_every_rare_row_reaches_the_trees_and_the_weights_keep_the_rate(monkeypatch):
    monkeypatch.setattr(tree_problem, "_MOST_ROWS", 1000)
    y = (np.arange(50_000) % 500 == 0).astype(int)
    for labels in (y, y * 7.5, np.c_[y, np.ones_like(y)]):
        places, weights = tree_problem.sample_rows(labels, 0)
        assert y[places].sum() == 100 and len(places) == pytest.approx(1000, rel=0.1)
        assert np.average(y[places], weights=weights) == pytest.approx(y.mean(), rel=0.1)
    table = pl.DataFrame({"id": np.arange(len(y)), "noise": np.random.default_rng(0).random(len(y)), "label": y})
    graph = read_graph(table, link="id")
    model = NodeClassifier("trees", calibrate=False).fit(graph)
    assert model.predict_proba(graph)[:, 1].mean() == pytest.approx(y.mean(), rel=0.4)


def test_a_wide_schema_keeps_what_goes_with_the_label_and_names_the_rest():
    random, count = np.random.default_rng(0), 600
    key, first, second = np.arange(count), *random.normal(size=(2, count))

    def noise(columns):
        return pl.DataFrame(random.normal(size=(count, columns)), [f"c{number}" for number in range(columns)])

    tables = {"people": pl.DataFrame({"id": key, "home": key, "label": first + second > 0})}
    tables["wide"] = noise(40).with_columns(person=key, the_longest_name_of_all=first)
    tables |= {f"t{number}": noise(30).with_columns(home=key) for number in range(20)}
    tables["last"] = pl.DataFrame({"home": key, "telling": second})
    roles = {name: {"links": {"home": "homes"}} for name in tables} | {"wide": {"links": {"person": "people"}}}
    roles["people"] |= {"label": "label"}
    model = NodeClassifier("trees").fit(graph := read_graph(schema_of(tables, roles)))
    findings = model._run.findings
    assert (
        set(list(findings.shares)[:2]) == {"wide.the_longest_name_of_all", "last.telling"} and model.score(graph) > 0.8
    )
    assert "wide is wide" in findings.notes[0] and "people.home then t" in findings.notes[1]


@pytest.mark.parametrize("empty_in_training", [True, False])
@pytest.mark.parametrize("links", [{"buyer": "people"}, {"buyer": "people", "shop": "shops"}])
def test_an_empty_amount_is_skipped_as_sql_skips_it(empty_in_training, links):
    random = np.random.default_rng(0)
    people = pl.DataFrame({"id": np.arange(60), "label": np.arange(60) % 2})
    sales = pl.DataFrame({"buyer": np.arange(600) % 60, "shop": np.arange(600) % 7, "amount": random.random(600) * 90})
    gaps = sales.with_columns(pl.when(pl.Series(random.random(600) < 0.6)).then("amount"))
    roles = {"people": {"label": "label"}, "sales": {"links": links}}
    graph = read_graph(schema_of({"people": people, "sales": gaps if empty_in_training else sales}, roles))
    inputs = tree_inputs(NodeClassifier("trees").fit(graph), {"people": people, "sales": gaps})
    amount, through = pl.col("amount"), " through sales.buyer (back)" if len(links) == 1 else " through sales"
    expected = gaps.group_by("buyer").agg(sum=amount.sum(), mean=amount.mean()).sort("buyer")
    for name in ("sum", "mean"):
        np.testing.assert_allclose(inputs[f"{name} of sales.amount{through}"], expected[name], rtol=1e-4)


def test_other_rows_under_the_training_ids_are_told_apart():
    nodes, edges = frames()
    model = NodeClassifier("trees").fit(read_graph(nodes.drop("split"), edges))
    others = {"nodes": nodes.drop("split").with_columns(pl.exclude("id", "split").shuffle(0)), "edges": edges}
    with pytest.warns(MargatWarning, match="taken for other rows"):
        assert {split: each["nodes"] for split, each in model.evaluate(others).items()} == {"test": 240}
    corrected = nodes.drop("split").with_columns(
        label=pl.when(pl.int_range(240) < 6).then(pl.lit("art")).otherwise("label")
    )
    assert model.evaluate({"nodes": corrected, "edges": edges})["test"]["nodes"] == 24
    next_year = ORDERS.with_columns(pl.col("day") + datetime.timedelta(365))
    assert NodeClassifier("trees").fit(timed(ORDERS)).evaluate(next_year)["test"]["nodes"] == len(ORDERS)


def test_new_rows_with_no_labels_are_scored_and_told_what_they_lack():
    model, new = NodeClassifier("trees").fit(timed(ORDERS)), orders([200], per_day=40).with_columns(label=None)
    with pytest.warns(MargatWarning) as caught:
        assert model.predict_proba(timed(new)).shape == (40, 2)
    text = " ".join(str(each.message) for each in caught)
    assert "Put the earlier rows, with their labels, in nodes too" in text and "degrees" not in text
    with pytest.raises(MargatError, match="2 different times"):
        NodeClassifier("trees").fit(timed(orders([1, 2])))


def test_a_search_keeps_a_refitted_run(tmp_path):
    table = ORDERS.with_columns(label="signal").drop("signal")
    table.write_csv(tmp_path / "orders.csv")
    options = ("--link", "card", "--time", "day", "--set", "epochs=2", "--trials", 2, "--json")
    assert command("tune", tmp_path / "orders.csv", *options, "--out", tmp_path / "run").json["refitted"]
    assert NodeRegressor.load(tmp_path / "run").predict_interval(table).shape == (1000, 2)
