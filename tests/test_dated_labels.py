"""Where the labels have a date, the score holds on later rows, or the user is asked."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import SHOP, command, frames, schema_of, shop, write_tables
from sklearn.metrics import roc_auc_score

from margat import MargatError, NodeClassifier, convert, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
START = datetime.datetime(2024, 1, 1)


def bursts(cards=300, seed=0):
    """A card's payments come within an hour and share a label, which the amount only hints at."""
    random = np.random.default_rng(seed)
    card = np.repeat(np.arange(cards), 6)
    fraud = (random.random(cards) < 0.3)[card]
    at = [START + datetime.timedelta(hours=int(each), minutes=row % 6) for row, each in enumerate(card)]
    amount = (random.normal(size=len(card)) + 0.5 * fraud).round(2)
    return pl.DataFrame({"card": [f"c{each}" for each in card], "paid": at, "amount": amount, "label": fraud})


def with_dates(table, name="joined"):
    return table.with_columns(**{name: pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(pl.len()) % 90)})


@pytest.mark.parametrize("time", [pl.col("paid"), pl.col("paid").cast(pl.String), pl.col("paid").dt.epoch("s")])
def test_the_only_date_of_a_table_of_events_is_its_time(time):
    table = bursts(600).select("card", "amount", "label", ts=time)
    earlier, later = table[:1800], table[1800:]
    graph = read_graph(earlier, link="card")
    model = NodeClassifier("trees").fit(graph)
    on_later_rows = roc_auc_score(later["label"], model.predict_proba(later.drop("label"))[:, 1])
    assert model.evaluate(graph)["test"]["roc_auc"] < on_later_rows + 0.15 < 0.9
    assert graph.test_mask[-1] and any("as of its 'ts'" in note for note in graph.notes)


@pytest.mark.parametrize(
    "table",
    [
        bursts().with_columns(settled=pl.col("paid") + pl.duration(days=1)),
        bursts().with_columns(paid=pl.when(pl.int_range(pl.len()) > 0).then("paid")),
        bursts().with_columns(paid=pl.when(pl.int_range(pl.len()) % 8 > 0).then("paid")),
    ],
    ids=["two dates", "a gap", "many gaps"],
)
def test_an_unclear_time_is_asked_for(table):
    with pytest.raises(MargatError, match=r"has a date \(paid.*--time false"):
        NodeClassifier("trees").fit(read_graph(table, link="card"))
    NodeClassifier("trees").fit(read_graph(table, link="card", time=False))


@pytest.mark.parametrize(
    ("name", "cells", "outcome"),
    [
        ("created", pl.col("paid").dt.epoch("s").shuffle(0), "time"),
        ("event_time", pl.col("paid").dt.epoch("ms"), "time"),
        ("step", pl.int_range(pl.len()) // 9, "time"),
        ("time", pl.int_range(pl.len()) % 180, "asked"),
        ("month", pl.format("2024-0{}", 1 + pl.int_range(pl.len()) // 400), "asked"),
        ("year_to_date_sales", pl.int_range(pl.len()) * 1.5, "feature"),
        ("days_since_start_date", pl.int_range(pl.len()) % 180, "feature"),
    ],
)
def test_numbers_are_the_time_only_if_they_look_like_a_clock(name, cells, outcome):
    graph = read_graph(bursts().with_columns(cells.alias(name)).drop("paid"), link="card")
    assert any(f"as of its {name!r}" in note for note in graph.notes) == (outcome == "time")
    if outcome == "asked":
        with pytest.raises(MargatError, match=rf"has a date \({name}\)"):
            NodeClassifier("trees").fit(graph)
    elif outcome == "feature":
        NodeClassifier("trees").fit(graph)


def test_the_only_date_of_a_snapshot_is_a_feature():
    days = np.random.default_rng(0).permutation(3000)[:400]
    joined = [START + datetime.timedelta(days=int(each)) for each in days]
    table = pl.DataFrame({"group": np.arange(400) % 8, "joined": joined, "label": days + np.arange(400) > 1700})
    graph = read_graph(table, link="group", time=False)
    assert NodeClassifier("trees").fit(graph).evaluate(graph)["test"]["roc_auc"] > 0.9


def test_dated_nodes_are_asked_about_unless_the_split_is_the_users_own(tmp_path):
    nodes, edges = frames()
    write_tables(tmp_path, (with_dates(nodes), edges))
    train = ("train", tmp_path, "--model", "trees", "--overwrite", "--out", tmp_path / "run")
    assert command(*train).status == 0
    asked = command(*train, "--ignore", "split")
    assert asked.status == 2 and "--time joined" in asked.err and "--time false" in asked.err
    assert command("convert", tmp_path, "--ignore", "split", "--out", tmp_path / "store").status == 2
    for answer in ("false", "joined"):
        assert command(*train, "--ignore", "split", "--time", answer).status == 0


def test_rows_that_are_only_scored_are_not_asked_about(tmp_path):
    nodes, edges = frames()
    nodes = with_dates(nodes).drop("split")
    model = NodeClassifier("trees").fit(read_graph(nodes, edges, time=False))
    assert len(model.predict(read_graph(nodes, edges))) == len(nodes)
    convert(nodes, edges, out=tmp_path / "store", like=model)


def test_a_birthday_is_no_time():
    nodes, edges = frames()
    NodeClassifier("trees").fit(read_graph(with_dates(nodes, "date_of_birth").drop("split"), edges))


def test_dated_rows_beside_labels_with_no_time_are_asked_about(tmp_path):
    tables, roles = shop(), SHOP | {"accounts": {"id": "account_id", "label": "is_fraud"}}
    with pytest.raises(MargatError, match=r"payments \(by 'ts'\) are dated.*--time opened"):
        NodeClassifier("trees").fit(read_graph(schema_of(tables, roles)))
    NodeClassifier("trees").fit(read_graph(schema_of(tables, roles), time=False))
    NodeClassifier("trees").fit(read_graph(schema_of(tables, roles, payments={"time": False})))


def test_a_time_that_only_the_edges_have_is_refused_and_a_snapshot_is_kept_in_the_schema(tmp_path):
    nodes, edges = frames()
    write_tables(tmp_path, (nodes, with_dates(edges, "ts")))
    for options in (("--time", "ts"), ()):
        result = command("train", tmp_path, *options, "--out", tmp_path / "run")
        assert result.status == 2 and "--time false" in result.err
    assert command("inspect", tmp_path, "--time", "false", "--schema-out", tmp_path / "schema.toml").status == 0
    assert command("train", tmp_path / "schema.toml", "--model", "trees", "--out", tmp_path / "run").status == 0


def test_a_split_that_ignores_time_is_refused():
    table = bursts().with_columns(split=pl.Series(["train", "val", "test"] * 600))
    with pytest.raises(MargatError, match="doesn't follow time"):
        NodeClassifier("trees").fit(read_graph(table, link="card", time="paid"))


def test_validation_rows_that_are_mixed_among_the_training_rows_give_way_to_the_latest():
    table = bursts().with_columns(split=pl.Series(["train", "train", "val"] * 500 + ["test"] * 300))
    graph = read_graph(table, link="card", time="paid")
    scores = NodeClassifier("trees").fit(graph).evaluate(graph)
    assert [scores[split]["nodes"] for split in ("train", "val", "test")] == [1350, 150, 300]
