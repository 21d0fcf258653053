"""A label that is worked out from a row's cells, a table's `where`, a dated label's backtest, and the median."""

import datetime
import sqlite3

import numpy as np
import polars as pl
import pytest
from helpers import command
from ledgers import ASK, ledger
from sklearn.metrics import roc_auc_score
from test_server import assert_rows, records

from margat import MargatError, NodeClassifier, NodeRegressor, backtest, read_graph
from margat.server.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
RANDOM, START, BAD = np.random.default_rng(0), datetime.datetime(2024, 1, 1), "status in ('B', 'D')"
RISK = RANDOM.random(600)
LOANS = pl.DataFrame(
    {
        "id": [f"l{number}" for number in range(600)],
        "granted": [START + datetime.timedelta(hours=12 * number + 1) for number in range(600)],
        "branch": RANDOM.choice(["north", "south", "test"], 600),
        "risk": RISK.round(2),
        "amount": RANDOM.integers(1, 50, 600) * 100,
        "status": np.where(
            RANDOM.random(600) < RISK**2, RANDOM.choice(["B", "D"], 600), RANDOM.choice(["A", "C"], 600)
        ),
    }
).with_columns(repaid=pl.col("amount") * (1 - pl.col("risk")))
IS_BAD = LOANS["status"].is_in(["B", "D"]).to_numpy()
READ = {"link": "branch", "time": "granted"}


def labels_of(graph):
    return np.array(graph.classes)[graph.y] if graph.classes else graph.y


@pytest.mark.parametrize(
    ("label", "expected", "named"),
    [
        (BAD, np.where(IS_BAD, "true", "false"), ["status"]),
        ("repaid / amount", 1 - LOANS["risk"].to_numpy(), ["amount", "repaid"]),
        ("case when amount > 2000 then 2 else 1 end", np.where(LOANS["amount"] > 2000, "2", "1"), ["amount"]),
    ],
)
def test_a_label_is_worked_out_and_its_columns_are_no_inputs(tmp_path, label, expected, named):
    LOANS.write_csv(tmp_path / "loans.csv")
    options = (tmp_path / "loans.csv", "--link", "branch", "--time", "granted", "--label", label)
    found = command("inspect", *options, "--schema-out", tmp_path / "s.toml", "--json").json
    assert [name for name, reason in sorted(found["ignored"].items()) if "worked out" in reason] == named
    assert list(labels_of(read_graph(tmp_path / "s.toml"))) == pytest.approx(list(expected))


def test_such_a_model_predicts_rows_that_lack_those_columns_and_scores_rows_that_have_them():
    model = NodeClassifier("trees").fit(read_graph(LOANS, **READ, label=BAD))
    table = model.predict_table(LOANS.drop("status"))
    assert_rows(table.to_dicts(), model.predict_table(LOANS))
    assert model.evaluate(LOANS)["test"]["roc_auc"] == pytest.approx(roc_auc_score(IS_BAD[-60:], table["p_true"][-60:]))


def test_a_worked_out_label_is_known_when_its_columns_are():
    entry = {"file": LOANS, "label": BAD, "time": "granted", "known_at": {"status": "20d"}}
    graph = read_graph({"tables": {"loans": entry | {"links": {"branch": "branches"}}}})
    assert (
        LOANS["granted"].filter(graph.train_mask).max() + datetime.timedelta(20)
        < LOANS["granted"].filter(graph.val_mask).min()
    )


def test_a_node_table_or_a_table_of_labels_takes_an_expression():
    edges = pl.DataFrame({"source": LOANS["id"][:-1], "target": LOANS["id"][1:]})
    nodes, outcomes = LOANS.select("id", "risk"), LOANS.select("id", "status").reverse()
    for graph in (
        read_graph(nodes.join(outcomes, on="id", maintain_order="left"), edges, label=BAD),
        read_graph(nodes, edges, labels=outcomes, label=BAD),
    ):
        assert list(labels_of(graph) == "true") == list(IS_BAD) and graph.x.shape[1] == 1


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("statos = 'B'", "no such column.*status"),
        ("sum(amount) > 0", "may not"),
        ("granted + interval 1 day", "TIMESTAMP"),
    ],
)
def test_a_bad_label_is_refused_with_its_fault(label, cause):
    with pytest.raises(MargatError, match=f"is no column, and as SQL it .*{cause}"):
        read_graph(LOANS, **READ, label=label)


PAYMENTS = pl.DataFrame(
    {"loan": LOANS["id"].gather(RANDOM.integers(600, size=900)), "paid": RANDOM.integers(-20, 99, 900)}
)


def schema_of(loans, payments, *wheres):
    tables = {
        "loans": {"file": loans, "id": "id", "label": BAD, "time": "granted", "links": {"branch": "branches"}},
        "payments": {"file": payments, "links": {"loan": "loans"}},
    }
    for entry, where in zip(tables.values(), wheres, strict=False):
        entry["where"] = where
    return {"tables": tables}


def test_where_reads_what_a_filtered_table_would_give_from_frames_from_a_database_and_in_the_server(tmp_path):
    wheres, real = ("branch <> 'test'", "paid > 0"), LOANS.filter(pl.col("branch") != "test")
    by_hand = read_graph(
        schema_of(real, PAYMENTS.filter(pl.col("paid") > 0, pl.col("loan").is_in(real["id"].implode())))
    )
    with sqlite3.connect(tmp_path / "bank.db") as connection:
        connection.execute("create table payments(loan text, paid integer)")
        connection.executemany("insert into payments values (?, ?)", PAYMENTS.rows())
    in_database = schema_of(LOANS, None, *wheres) | {"database": f"sqlite:///{tmp_path / 'bank.db'}"}
    for graph in (read_graph(in_database), read_graph(schema_of(LOANS, PAYMENTS, *wheres))):
        assert list(graph.ids) == list(real["id"]) and graph.num_edges == by_hand.num_edges
    model = NodeClassifier("trees").fit(graph)
    loan = real.tail(1).with_columns(id=pl.lit("new"), granted=pl.col("granted") + datetime.timedelta(9)).drop("status")
    payments = pl.DataFrame({"loan": ["new", "new"], "paid": [-5, 40]})
    served = Scorer(model._run, {"loans": LOANS, "payments": PAYMENTS})
    later = {"loans": pl.concat([LOANS, loan], how="diagonal"), "payments": pl.concat([PAYMENTS, payments])}
    answers = served.predict([], {"loans": records(loan), "payments": records(payments)})[0]
    assert_rows(answers, model.predict_table(later, nodes=["new"]))
    with pytest.raises(MargatError, match="only for rows where"):
        served.predict([], {"loans": records(loan.with_columns(branch=pl.lit("test")))})


@pytest.mark.parametrize(("where", "cause"), [("payed > 0", "no such column.*paid"), ("paid > 100", "no row is left")])
def test_a_bad_where_is_refused(where, cause):
    with pytest.raises(MargatError, match=cause):
        read_graph(schema_of(LOANS, PAYMENTS, None, where))


def test_a_backtest_of_a_dated_label_scores_each_period_by_a_model_of_the_rows_before_it(tmp_path):
    loans = LOANS.with_columns(bad=pl.Series(IS_BAD)).drop("status")
    table = backtest(NodeClassifier("trees"), read_graph(loans, **READ, label="bad"), 2, plot=tmp_path / "p.svg")
    assert table["time"].to_list() == [loans["granted"][row].isoformat() for row in (480, 540)]
    until = loans[:540].with_columns(split=pl.Series(["train"] * 480 + ["test"] * 60))
    model = NodeClassifier("trees").fit(graph := read_graph(until, **READ, label="bad"))
    assert table["roc_auc"][0] == pytest.approx(model.evaluate(graph)["test"]["roc_auc"], abs=1e-6)
    assert table["rate"].to_list() == pytest.approx([IS_BAD[480:540].mean(), IS_BAD[540:].mean()])


@pytest.mark.parametrize("model", ["trees", "cgat"])
def test_with_the_metric_mae_a_label_is_predicted_by_its_median(model):
    """One time in four, each is 8 more."""
    loans = LOANS.select(
        "granted",
        "branch",
        "risk",
        cost=10 * pl.col("risk") + pl.Series(8 * (np.random.default_rng(1).random(600) < 0.25)),
    )
    graph = read_graph(loans, **READ, label="cost")
    mean, median = (
        NodeRegressor(model, metric=metric, epochs=3).fit(graph).predict(graph) - 10 * RISK
        for metric in ("rmse", "mae")
    )
    assert mean.mean() == pytest.approx(2, abs=0.6) and median.mean() == pytest.approx(0, abs=0.6)


def test_with_the_metric_mae_a_questions_amount_is_predicted_by_its_median():
    graph = read_graph(ledger(150, rows_each=6), **ASK, predict="sum(amount)")
    mean, median = (NodeRegressor(metric=metric).fit(graph) for metric in ("rmse", "mae"))
    assert median.evaluate(graph)["test"]["mae"] < 0.85 * mean.evaluate(graph)["test"]["mae"]
    assert np.median(median.predict(graph)) < 0.1 * np.median(mean.predict(graph))
