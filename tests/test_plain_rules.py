"""A question's model is set against a fair rule, by a paired test, and a score that can't be had says why."""

import datetime
import html
import re

import numpy as np
import polars as pl
import pytest
from helpers import command
from ledgers import DAYS, FLAGS, day, ledger
from sklearn.metrics import roc_auc_score

import margat

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def balances(customers=150):
    """Each account's wanders, and is written down every five days."""
    random, days = np.random.default_rng(0), np.arange(0, DAYS, 5)
    walks = 30 + np.cumsum(random.normal(0, 10, (customers, len(days))), 1)
    ids, times = np.repeat(np.arange(customers), len(days)), [day(int(each)) for each in days] * customers
    return pl.DataFrame({"customer": ids, "placed": times, "balance": walks.ravel().round(1)})


def said_in_report(run, folder):
    assert command("report", run, "--out", folder / "report.html").status == 0
    return html.unescape((folder / "report.html").read_text())


@pytest.mark.parametrize("predict", ["min(balance) < 0", "count(*) filter (where balance < 0) > 0"])
def test_the_best_rule_is_as_good_as_the_latest_value_of_the_questions_column(predict, tmp_path):
    (rows := balances()).write_csv(tmp_path / "rows.csv")
    about = command("inspect", tmp_path / "rows.csv", *FLAGS, "--predict", predict, "--json").json["question"]
    truth, latest = [], []
    for time in (datetime.datetime.fromisoformat(each["time"]) for each in about["periods"] if each["part"] == "test"):
        balance, placed = pl.col("balance"), pl.col("placed")
        facts = rows.group_by("customer").agg(
            latest=balance.filter(placed < time).last(),
            truth=balance.filter(placed.is_between(time, time + datetime.timedelta(30), "left")).min() < 0,
        )
        truth, latest = [*truth, *facts["truth"]], [*latest, *facts["latest"]]
    assert re.fullmatch(r"the latest (rows\.)?balance", about["rule"]["name"])
    assert about["rule_scores"]["test"]["roc_auc"] == pytest.approx(roc_auc_score(truth, -np.array(latest)), abs=1e-3)


def test_a_lead_that_one_customer_makes_is_no_clear_difference(tmp_path):
    """In every period the rule is too low for the one that keeps growing. As rows, that would be much evidence."""
    growth = pl.when(customer=pl.lit("1")).then(2 ** ((pl.col("placed") - day(0)).dt.total_days() / 90)).otherwise(1)
    rows = balances(15).cast({"customer": str}).with_columns(amount=(100 + pl.col("balance") % 7) * growth)
    rows.drop("balance").write_csv(tmp_path / "rows.csv")
    options = (*FLAGS, "--predict", "sum(amount)", "--model", "trees")
    result = command("train", tmp_path / "rows.csv", *options, "--out", tmp_path / "run", "--json").json
    comparison, rule = result["question"]["comparison"], result["question"]["rule_scores"]["test"]
    assert comparison["difference"] == pytest.approx(result["metrics"]["test"]["rmse"] - rule["rmse"])
    assert abs(comparison["difference"]) > 0.15 * rule["rmse"] and comparison["low"] < 0 < comparison["high"]
    assert "The model made no clear difference" in said_in_report(tmp_path / "run", tmp_path)


def test_a_model_that_reads_what_no_rule_does_has_helped(tmp_path):
    rows = balances(60)
    rows = rows.with_columns(bill=pl.col("balance").shift(6).over("customer") % 50).drop_nulls()
    rows.with_columns(pl.col("balance") % 50).write_csv(tmp_path / "rows.csv")
    options = (*FLAGS, "--predict", "avg(bill) > 25", "--model", "trees")
    assert "The model helped: +0." in command("train", tmp_path / "rows.csv", *options, "--out", tmp_path / "run").out
    assert (
        "the model helped in 1 of the 1 periods"
        in command("backtest", tmp_path / "rows.csv", *options, "--periods", 1).out
    )


def test_a_test_with_no_true_answer_has_no_score_and_says_why(tmp_path):
    rows = ledger(15).with_columns(amount=pl.when(pl.col("placed") > day(150)).then(1).otherwise("amount"))
    rows.write_csv(tmp_path / "rows.csv")
    options = (*FLAGS, "--predict", "count(*) filter (where amount > 20) > 0", "--model", "trees")
    trained = command("train", tmp_path / "rows.csv", *options, "--out", tmp_path / "run").out
    tested = command("backtest", tmp_path / "rows.csv", *options, "--periods", 1, "--out", tmp_path / "p.csv").out
    for text in (trained, tested, said_in_report(tmp_path / "run", tmp_path)):
        assert re.search(r"There is no (score|\w+ AUC)[^.]*, since none of the labels is true", text)
        assert "ROC AUC 0" not in text


def test_an_interval_of_a_perfect_score_allows_for_the_mistakes_that_so_few_rows_may_miss():
    y = (np.arange(600) % 25 == 0).astype(int)
    part = np.arange(600) // 25 % 3
    x = np.c_[y].astype(float)
    graph = margat.Graph(x, np.array([[0], [1]]), y, train_mask=part == 0, val_mask=part == 1, test_mask=part == 2)
    scores = margat.NodeClassifier("trees").fit(graph).evaluate(graph, intervals=True)["test"]
    assert scores["roc_auc"] == 1
    # If a third of the positives looked like any other row, all 8 would still come first one time in 26.
    assert scores["decisions"]["intervals"]["roc_auc"][0] < 5 / 6
    assert scores["decisions"]["intervals"]["pr_auc"][0] < 0.7
