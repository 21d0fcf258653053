"""A question from training to its answers: in Python, with the command, in the report and from the server."""

import datetime
import sqlite3

import numpy as np
import polars as pl
import pytest
from helpers import command
from sklearn.metrics import roc_auc_score
from test_server import assert_rows, records

import margat
from margat import MargatError, NodeClassifier, NodeRegressor, read_graph
from margat.datasets.example import orders
from margat.server.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
ROWS, CUTOFF, MONTH = orders(900), datetime.datetime(2024, 11, 1), datetime.timedelta(30)
PAST = ROWS.filter(pl.col("placed") < CUTOFF)
ASK = {"time": "placed", "for_each": "customer", "predict": "count(*) = 0", "within": "30d"}
FLAGS = [part for name, value in ASK.items() for part in (f"--{name.replace('_', '-')}", value)]


def spending(ids, start=CUTOFF, stop=CUTOFF + MONTH):
    inside = ROWS.filter(pl.col("placed").is_between(start, stop, "left"))
    totals = dict(inside.group_by("customer").agg(pl.col("amount").sum()).rows())
    return np.array([totals.get(name, 0) for name in ids])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With orders.csv, a run that was trained on it, and what `train` said."""
    path = tmp_path_factory.mktemp("question")
    PAST.write_csv(path / "orders.csv")
    result = command("train", path / "orders.csv", *FLAGS, "--out", path / "run")
    assert result.status == 0, result.err
    (path / "said.txt").write_text(result.err + result.out)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return NodeClassifier.load(folder / "run")


def test_a_question_trains_the_trees_alone_unless_a_setting_is_for_the_network(model):
    assert model.settings["model"] == "trees"
    assert NodeClassifier(epochs=1).fit(read_graph(PAST, **ASK)).settings["model"] == "cgat"


def test_the_model_finds_what_recency_cannot_and_its_probabilities_hold_later(model):
    table = model.predict_table(PAST, as_of=CUTOFF)
    left, last = spending(table["id"]) == 0, dict(PAST.group_by("customer").agg(pl.col("placed").max()).rows())
    recency = roc_auc_score(left, [(CUTOFF - last[name]).total_seconds() for name in table["id"]])
    assert set(table["id"]) == set(last) and roc_auc_score(left, table["p_true"]) > recency + 0.02
    assert table["p_true"].mean() == pytest.approx(left.mean(), abs=0.04)


def test_train_and_inspect_say_the_question_back(folder):
    inspected = command("inspect", folder / "orders.csv", *FLAGS)
    for text in ((folder / "said.txt").read_text(), inspected.out):
        assert "For each customer: will the number of orders over the next 30 days be 0?" in text
        assert "% true" in text and "The best plain rule is" in text
    periods = command("inspect", folder / "orders.csv", *FLAGS, "--json").json["question"]["periods"]
    start = datetime.datetime.fromisoformat(periods[-1]["time"])
    ids = PAST.filter(pl.col("placed") < start)["customer"].unique()
    assert periods[-1]["rate"] == pytest.approx((spending(ids, start, start + MONTH) == 0).mean())


@pytest.mark.parametrize("as_of", [CUTOFF, "2024-10-15T12:30:00"])
def test_rows_after_the_time_change_nothing(model, as_of):
    later = pl.col("placed") >= datetime.datetime.fromisoformat(str(as_of))
    rewritten = ROWS.with_columns(
        amount=pl.when(later).then(1e6).otherwise("amount"),
        customer=pl.when(later).then(pl.col("customer").reverse()).otherwise("customer"),
    )
    expected, actual = (model.predict_table(rows, as_of=as_of).sort("id") for rows in (ROWS.filter(~later), rewritten))
    assert_rows(actual.to_dicts(), expected)


def test_a_row_dated_today_does_not_yet_make_its_entity_active_at_noon():
    rows, today = PAST.with_columns(pl.col("placed").dt.date()), datetime.date(2024, 10, 25)
    model = NodeClassifier("trees").fit(read_graph(rows, **ASK, active_within="20d", as_of=today))
    recent = rows.filter(pl.col("placed").is_between(today - datetime.timedelta(19), today, "left"))["customer"]
    assert set(rows.filter(placed=today)["customer"]) - set(recent)
    assert set(model.predict_table(rows, as_of=f"{today}T12:00:00")["id"]) == set(recent)


def test_training_as_of_a_time_reads_nothing_later():
    tables = (PAST, ROWS.with_columns(amount=pl.when(pl.col("placed") >= CUTOFF).then(1e6).otherwise("amount")))
    as_of = datetime.datetime(2024, 10, 20)
    first, second = (NodeClassifier("trees").fit(read_graph(rows, **ASK, as_of=as_of)) for rows in tables)
    assert_rows(first.predict_table(PAST).to_dicts(), second.predict_table(PAST))


def test_the_command_scores_a_newer_copy_and_an_entity_with_no_history(folder, model, tmp_path):
    ROWS.write_csv(tmp_path / "newer.csv")
    (tmp_path / "ids.txt").write_text("stranger\nc0003\n")
    out = ("--as-of", "2024-12-01", "--out", tmp_path / "p.csv")
    assert command("predict", folder / "run", tmp_path / "newer.csv", *out).status == 0
    whole = pl.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(whole["p_true"], model.predict_table(ROWS, as_of="2024-12-01")["p_true"], atol=1e-5)
    result = command("predict", folder / "run", tmp_path / "newer.csv", "--only", tmp_path / "ids.txt", *out)
    assert result.status == 0, result.err
    chosen = dict(pl.read_csv(tmp_path / "p.csv").select("id", "p_true").rows())
    assert list(chosen) == ["stranger", "c0003"] and 0 < chosen["stranger"] < 1
    assert chosen["c0003"] == pytest.approx(whole.filter(id="c0003")["p_true"].item(), abs=1e-5)


def test_the_scores_are_from_before_the_refit(folder, model):
    saved, evaluated = model._run.metrics, command("evaluate", folder / "run", "--json").json
    assert model._run.refit is not None
    assert evaluated["metrics"]["test"]["roc_auc"] == pytest.approx(saved["test"]["roc_auc"], abs=1e-4)


def test_explain_review_and_the_report_agree_with_predict(folder, model, tmp_path):
    expected = dict(model.predict_table(PAST).select("id", "p_true").rows())
    assert command("review", folder / "run", "--top", 5, "--out", tmp_path / "q.csv").status == 0
    queue = pl.read_csv(tmp_path / "q.csv")
    assert queue["score"].to_list() == pytest.approx(sorted(expected.values())[:-6:-1], abs=1e-5)
    assert all("orders" in each for each in queue["reasons"])
    explained = command("explain", folder / "run", "--node", queue["id"][0], "--json").json
    assert explained["confidence"] == pytest.approx(queue["score"][0], abs=1e-4)
    assert command("report", folder / "run", "--out", tmp_path / "r.html").status == 0
    page = (tmp_path / "r.html").read_text()
    assert "will the number of orders over the next 30 days be 0?" in page and "plain rule" in page


def test_the_server_answers_as_predict_does_with_new_rows_and_a_time(model):
    served, ids = Scorer(model._run, PAST), ["c0003", "c0010"]
    assert_rows(served.predict(ids, {})[0], model.predict_table(PAST, nodes=ids))
    as_of, ids = CUTOFF + MONTH, [*ids, "stranger"]
    new = ROWS.filter(pl.col("placed").is_between(CUTOFF, as_of, "left")).head(30)
    ids += new["customer"].unique().sort().to_list()[-3:]
    answers = served.predict(ids, {"orders": records(new)}, as_of.isoformat())[0]
    assert_rows(answers, model.predict_table(pl.concat([PAST, new]), nodes=ids, as_of=as_of))


def test_amounts_are_possible_add_up_and_match_the_plain_rule():
    model = NodeRegressor().fit(read_graph(PAST, **ASK | {"predict": "sum(amount)"}))
    table = model.predict_table(PAST, as_of=CUTOFF)
    truth, rule = spending(table["id"]), spending(table["id"], CUTOFF - 3 * MONTH, CUTOFF) / 3
    predicted, (low, high) = model.predict(PAST, as_of=CUTOFF), model.predict_interval(PAST, as_of=CUTOFF).T
    assert low.min() >= 0 and predicted.min() >= 0 and predicted.sum() == pytest.approx(truth.sum(), rel=0.15)
    assert np.mean((predicted - truth) ** 2) < np.mean((rule - truth) ** 2)
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.9, abs=0.05)


def test_a_mean_is_learned_from_the_entities_that_have_one():
    model = NodeRegressor("trees").fit(read_graph(PAST, **ASK | {"predict": "avg(amount)"}))
    means = ROWS.filter(pl.col("placed") >= CUTOFF).group_by(id="customer").agg(pl.col("amount").mean())
    both = model.predict_table(PAST).join(means, on="id")
    assert np.corrcoef(both["prediction"].cast(float), both["amount"])[0, 1] > 0.7


def test_a_backtest_scores_each_period_as_a_model_of_that_day_would(folder, tmp_path):
    options = ("--model", "trees", "--periods", 2, "--out", tmp_path / "periods.csv", "--json")
    result = command("backtest", folder / "orders.csv", *FLAGS, *options).json
    first, second = result["periods"]
    start = datetime.datetime.fromisoformat(first["time"])
    assert datetime.datetime.fromisoformat(second["time"]) == start + MONTH
    then = read_graph(ROWS.filter(pl.col("placed") < start + datetime.timedelta(1)), **ASK, as_of=start)
    table = NodeClassifier("trees").fit(then).predict_table(ROWS, as_of=start)
    left = spending(table["id"], start, start + MONTH) == 0
    assert first["roc_auc"] == pytest.approx(roc_auc_score(left, table["p_true"]), abs=1e-3)
    assert result["scores"]["roc_auc"]["spread"] == pytest.approx(abs(first["roc_auc"] - second["roc_auc"]) / 2)
    assert (tmp_path / "periods.png").read_bytes()[1:4] == b"PNG" and len(pl.read_csv(tmp_path / "periods.csv")) == 2


def test_a_database_and_a_written_schema_ask_what_the_file_does(folder, tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as connection:
        connection.execute("create table customers(id text primary key)")
        connection.execute(
            "create table orders(customer text references customers(id), placed timestamp, amount real, delivery text)"
        )
        connection.executemany("insert into customers values (?)", PAST.select("customer").unique().rows())
        connection.executemany("insert into orders values (?, ?, ?, ?)", PAST.cast({"placed": str}).rows())
    expected = command("inspect", folder / "orders.csv", *FLAGS, "--schema-out", tmp_path / "s.toml", "--json").json
    question = ("--for-each", "customers", *FLAGS[4:])
    for source in ([tmp_path / "s.toml"], [f"sqlite:///{tmp_path / 'shop.db'}", *question]):
        assert command("inspect", *source, "--json").json["question"]["periods"] == expected["question"]["periods"]


def test_what_makes_no_sense_for_a_question_is_refused(folder, model, tmp_path):
    graph = read_graph(PAST, **ASK)
    for act in (model.audit, lambda each: margat.cross_validate(model, each)):
        with pytest.raises(MargatError, match="question"):
            act(graph)
    with pytest.raises(MargatError, match="question"):
        margat.convert(graph, out=tmp_path / "store")
    result = command("predict", folder / "run", "--within", "60d", "--out", tmp_path / "p.csv")
    assert "not what this model was trained for" in result.err
