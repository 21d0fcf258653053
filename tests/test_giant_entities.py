"""One id with a great share of the rows doesn't carry a question's score."""

import numpy as np
import polars as pl
import pytest
from helpers import command
from ledgers import ASK, DAYS, FLAGS, ledger, rows_of

from margat import NodeRegressor, read_graph

ROWS = ledger(60, rows_each=25)


def with_giant(name, rows):
    return pl.concat([ROWS, rows_of([name] * rows, np.random.default_rng(1)).with_columns(pl.col("amount") * 20)])


@pytest.mark.parametrize("name", ["0", "wholesaler"])
def test_the_score_is_that_of_the_others_and_the_giant_is_still_predicted(name, tmp_path):
    rows = with_giant(name, round(len(ROWS) * 45 / 55))
    rows = rows.with_columns(points=pl.when(customer=pl.lit(name)).then(0).otherwise(1))  # which singles it out
    rows.write_csv(tmp_path / "orders.csv")
    options = ("--predict", "sum(amount)", "--model", "trees", "--out", tmp_path / "run", "--json")
    result = command("train", tmp_path / "orders.csv", *FLAGS, *options)
    assert f"The id '{name}' has 45% of the rows" in result.err and "gives the answer" not in result.err
    assert ("stand for many" in result.err) == (name == "0")
    alone = NodeRegressor("trees").fit(graph := read_graph(ROWS, **ASK, predict="sum(amount)")).evaluate(graph)
    assert result.json["metrics"]["test"]["r2"] == pytest.approx(alone["test"]["r2"], abs=0.15)
    predicted = NodeRegressor.load(tmp_path / "run").predict_table(rows).filter(id=name)["prediction"].item()
    assert float(predicted) == pytest.approx(rows.filter(customer=name)["amount"].sum() * 30 / DAYS, rel=0.3)


@pytest.mark.parametrize(("name", "is_named"), [("-1", True), ("Guest", True), ("C0000", True), ("4710", False)])
def test_an_id_that_is_only_somewhat_larger_is_left_out_if_it_is_a_placeholder(name, is_named):
    rows = with_giant(name, 5 * ROWS["customer"].value_counts()["count"].max())
    graph = read_graph(rows, **ASK, predict="count(*) = 0")
    assert any(f"The id '{name}'" in note for note in graph.notes) == is_named
    assert any(each.startswith(f"{name}@") for each in graph.ids[graph.test_mask]) != is_named
