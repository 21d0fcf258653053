"""What a question may say beyond one aggregate: whom to ask, when, and about which of several tables or classes."""

import datetime
import html

import numpy as np
import polars as pl
import pytest
from helpers import command, tree_inputs
from ledgers import ASK, DAYS, FLAGS, day, ledger
from polars.testing import assert_frame_equal
from test_server import assert_rows, records

from margat import LinkPredictor, NodeClassifier, NodeRegressor, backtest, convert, read_graph
from margat.server.scorer import Scorer
from margat.tables import limits
from margat.targets.stores import slices

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
RANDOM = np.random.default_rng(0)
ROWS = ledger(60, rows_each=25).with_columns(number=pl.col("customer").cast(int))
ROWS = ROWS.with_columns(
    refund=pl.col("amount") * (pl.col("number") % 4) / 10 * RANDOM.uniform(0.5, 1.5, len(ROWS)),
    plan=pl.Series(["free", "gold", "team"]).gather((ROWS["number"] + (RANDOM.random(len(ROWS)) < 0.1)) % 3),
    product=RANDOM.integers(4, size=len(ROWS)),
).drop("number")
REGULAR = "count(*) filter (where placed >= now() - interval '90 days') >= 4"


def times_of(graph):
    return sorted({datetime.datetime.fromisoformat(name.partition("@")[2]) for name in graph.ids})


def labels_at(graph, time):
    labels = zip(graph.ids, graph.y, strict=True)
    return {name.partition("@")[0]: label for name, label in labels if name.endswith(f"@{time.date()}")}


def regulars(rows, time):
    recent = rows.filter(pl.col("placed").is_between(time - datetime.timedelta(90), time, "left"))
    return set(recent.group_by("customer").len().filter(pl.col("len") >= 4)["customer"])


def test_train_says_the_whole_question_back_and_predict_scores_those_that_where_keeps(tmp_path):
    ROWS.write_csv(tmp_path / "orders.csv")
    options = (*FLAGS, "--predict", "sum(refund) / sum(amount)", "--after", "14d", "--where", REGULAR)
    said = command("train", tmp_path / "orders.csv", *options, "--out", tmp_path / "run").err
    sentence = (
        "For each customer for which, so far, the number of orders where placed >= NOW() - INTERVAL '90' DAYS is at "
        "least 4: over the 30 days after a gap of 14 days, what will be the sum of refund in orders divided by the "
        "sum of amount in orders?"
    )
    assert sentence in " ".join(said.split())
    assert f"--where keeps {len(regulars(ROWS, day(DAYS - 45)))} of the 60 entities" in said
    command("predict", tmp_path / "run", "--as-of", day(DAYS - 5).isoformat(), "--out", tmp_path / "p.csv")
    table = pl.read_csv(tmp_path / "p.csv")
    assert set(table["id"].cast(str)) == regulars(ROWS, day(DAYS - 5))
    np.testing.assert_allclose(table["prediction"], table["id"] % 4 / 10, atol=0.07)
    assert command("report", tmp_path / "run", "--out", tmp_path / "r.html").status == 0
    assert sentence in html.unescape((tmp_path / "r.html").read_text())
    command("inspect", tmp_path / "orders.csv", *options, "--schema-out", tmp_path / "s.toml")
    assert command("inspect", tmp_path / "s.toml", "--json").json["question"]["sentence"] == sentence


def test_a_ratios_past_is_an_input_and_its_plain_rule():
    graph = read_graph(ROWS, **ASK, predict="sum(refund) / sum(amount)")
    model, now = NodeRegressor().fit(graph), ROWS["placed"].max() + datetime.timedelta(seconds=1)
    recent = ROWS.filter(pl.col("placed") >= now - datetime.timedelta(90))
    ratios = recent.group_by(id="customer").agg(ratio=pl.col("refund").sum() / pl.col("amount").sum())
    inputs = tree_inputs(model, graph).select(pl.selectors.matches("^formula .* within 90$").as_expr().alias("input"))
    both = inputs.with_columns(model.predict_table(graph)["id"]).join(ratios, on="id")
    np.testing.assert_allclose(both["input"], both["ratio"], rtol=1e-4)
    assert model._run.periods.rule_scores["test"]["mae"] < 0.04


def with_later_facts(closed, shipped):
    """A customer may close, and an order may ship, long after its own row's time."""
    ids = ROWS["customer"].unique().sort()
    customers = pl.DataFrame({"id": ids, "closed": [closed if int(each) % 2 else None for each in ids]})
    shipments = pl.DataFrame({"id": [0, 1], "sent": [day(-1), shipped], "lost": [False, True]})
    orders = ROWS.with_columns(shipment=(pl.col("customer").cast(int) % 3 == 0).cast(int))
    tables = {
        "customers": {"file": customers, "id": "id", "time": False},
        "shipments": {"file": shipments, "id": "id", "time": "sent"},
        "orders": {"file": orders, "time": "placed", "links": {"customer": "customers", "shipment": "shipments"}},
    }
    return {"tables": tables}


def test_where_sees_neither_the_windows_rows_nor_a_later_date_nor_a_later_row_that_an_earlier_one_links_to():
    schema, ask = (
        with_later_facts(day(300), day(400)),
        {"for_each": "customers", "predict": "count(*)", "within": "30d"},
    )
    everyone = read_graph(schema, **ask)
    foreseeing = "count(*) filter (where placed >= now()) = 0 and closed is null and count(*) filter (where lost) = 0"
    graph = read_graph(schema, **ask, where=foreseeing)
    for time in times_of(everyone):
        expected = {
            name
            for name in labels_at(everyone, time)
            if not (int(name) % 2 and time > day(300)) and not (int(name) % 3 == 0 and time > day(400))
        }
        assert set(labels_at(graph, time)) == expected


def test_rows_in_the_gap_are_neither_inputs_nor_labels():
    ask = ASK | {"predict": "sum(amount)", "after": "14d"}
    graph = read_graph(ROWS, **ask)
    time = times_of(graph)[-1]
    in_gap = pl.col("placed").is_between(time, time + datetime.timedelta(14), "left")
    changed = pl.concat([ROWS, ROWS.filter(in_gap).with_columns(amount=1e6)])
    assert len(changed) > len(ROWS) and labels_at(read_graph(changed, **ask), time) == labels_at(graph, time)
    model = NodeRegressor().fit(graph)
    assert_frame_equal(model.predict_table(changed, as_of=time), model.predict_table(ROWS, as_of=time))
    train, val, test = (
        [datetime.datetime.fromisoformat(name.partition("@")[2]) for name in graph.ids[mask]]
        for mask in (graph.train_mask, graph.val_mask, graph.test_mask)
    )
    assert min(min(val) - max(train), min(test) - max(val)) >= datetime.timedelta(44)


def bills():
    """On the 1st of each month, for two years, until each subscriber leaves."""
    months = pl.date_range(datetime.date(2022, 1, 1), datetime.date(2023, 12, 1), "1mo", eager=True)
    stays = np.random.default_rng(0).geometric(0.03, 200)
    return pl.DataFrame(
        [(f"s{number}", month) for number, count in enumerate(stays) for month in months[:count]],
        ["who", "billed"],
        orient="row",
    )


def test_monthly_bills_are_asked_about_by_the_calendar():
    rows = bills()
    graph = read_graph(rows, time="billed", for_each="who", predict="count(*) = 0", within="1mo", active_within="1mo")
    assert times_of(graph) == [datetime.datetime(2022 + month // 12, 1 + month % 12, 1) for month in range(1, 23)]
    model = NodeClassifier().fit(graph)
    table = model.predict_table(rows)
    assert_frame_equal(table, model.predict_table(rows, as_of="2024-01-01"))
    assert set(table["id"]) == set(rows.filter(billed=datetime.date(2023, 12, 1))["who"])
    assert table["p_true"].mean() == pytest.approx(0.03, abs=0.03)
    assert backtest(NodeClassifier(), graph, 2)["time"].to_list() == ["2023-10-01", "2023-11-01"]
    in_days = read_graph(rows, time="billed", for_each="who", predict="count(*) = 0", within="30d")
    assert "pass --within 1mo" in str(in_days.notes) and "1mo" not in str(graph.notes)


def test_an_unfinished_month_is_not_taken_for_silence_and_past_windows_are_whole_months():
    graph = read_graph(ROWS, **ASK | {"predict": "sum(amount)", "within": "1mo"})
    model, first = NodeRegressor().fit(graph), datetime.datetime(2024, 8, 1)
    table = model.predict_table(ROWS)
    assert_frame_equal(table, model.predict_table(ROWS, as_of=first))
    july = ROWS.filter(pl.col("placed").is_between(datetime.datetime(2024, 7, 1), first, "left"))
    last_window = tree_inputs(model, graph).select(pl.selectors.matches(r"^answer .* within 30\.4")).to_series()
    np.testing.assert_allclose(last_window, [july.filter(customer=name)["amount"].sum() for name in table["id"]], 1e-4)


@pytest.mark.parametrize(
    ("changes", "check"),
    [
        ({"every": "1w"}, lambda times: set(np.diff(times)) == {datetime.timedelta(7)}),
        ({"every": "1mo"}, lambda times: {each.day for each in times} == {1} and len(times) == 18),
        ({"within": "1q"}, lambda times: {(each.month % 3, each.day) for each in times} == {(1, 1)}),
        ({"within": "2d"}, lambda times: set(np.diff(times)) == {datetime.timedelta(2)} and len(times) > 290),
    ],
)
def test_the_times_follow_the_step(changes, check):
    assert check(times_of(read_graph(ROWS, **ASK | changes, predict="count(*)")))


def with_visits():
    visits = ledger(60, rows_each=8, seed=1).select("customer", seen="placed")
    return {"orders": ROWS, "visits": visits}


def schema_of(tables):
    return {"tables": {name: {"file": rows} for name, rows in tables.items()}}


def test_a_row_of_any_table_makes_an_entity_active():
    tables = with_visits()
    graph = read_graph(schema_of(tables), **ASK, predict="count(orders.*) = 0", active_within="10d")
    rows = pl.concat([ROWS.select("customer", seen="placed"), tables["visits"]])
    for time in times_of(graph):
        recent = rows.filter(pl.col("seen").is_between(time - datetime.timedelta(10), time, "left"))
        assert set(labels_at(graph, time)) == set(recent["customer"])


def test_a_question_of_two_tables_is_served_and_explained_as_it_is_predicted():
    tables, now = with_visits(), day(DAYS)
    graph = read_graph(schema_of(tables), **ASK, predict="count(orders.*) = 0 and count(visits.*) = 0", where=REGULAR)
    model, new = NodeClassifier().fit(graph), pl.DataFrame({"customer": ["3"], "seen": [now + datetime.timedelta(1)]})
    later, as_of = tables | {"visits": pl.concat([tables["visits"], new])}, now + datetime.timedelta(2)
    served = Scorer(model._run, tables).predict(["3", "4"], {"visits": records(new)}, as_of.isoformat())[0]
    assert_rows(served, model.predict_table(later, nodes=["3", "4"], as_of=as_of))
    assert len(model.explain(tables, "3"))


def test_several_columns_make_one_entity_in_a_file_and_in_the_slices_of_a_store(tmp_path, monkeypatch):
    ask = ASK | {"for_each": ["customer", "product"], "predict": "sum(amount)", "where": "product < 3 and count(*) > 1"}
    graph = read_graph(ROWS, **ask)
    time = times_of(graph)[-1]
    placed, pair = pl.col("placed"), pl.format("{},{}", "customer", "product")
    totals = ROWS.group_by(pair.alias("pair"), "product").agg(
        earlier=(placed < time).sum(),
        total=pl.col("amount").filter(placed.is_between(time, time + datetime.timedelta(30), "left")).sum(),
    )
    expected = totals.filter(pl.col("product") < 3, pl.col("earlier") > 1).select("pair", "total")
    assert labels_at(graph, time) == pytest.approx(dict(expected.rows()), rel=1e-5)
    model = NodeRegressor().fit(graph)
    whole = model.predict_table(ROWS)
    convert(ROWS, out=tmp_path / "store", **ask)
    monkeypatch.setattr(limits, "ROWS_AT_ONCE", 500)
    monkeypatch.setattr(slices, "_SLICE_ROWS", 500)
    assert model._run.dataset_of(tmp_path / "store", model._run.target.ask()).slices > 2
    assert_rows(model.predict_table(tmp_path / "store").to_dicts(), whole)
    assert_rows(model.predict_table(tmp_path / "store", nodes=whole["id"][:2]).to_dicts(), whole[:2])


def test_text_gives_classes_with_a_rule_reasons_a_report_and_a_backtest(tmp_path):
    ROWS.write_csv(tmp_path / "orders.csv")
    options = (tmp_path / "orders.csv", *FLAGS, "--predict", "last(plan)")
    result = command("train", *options, "--out", tmp_path / "run", "--json").json
    assert result["metrics"]["test"]["accuracy"] > 0.8 and result["question"]["rule_scores"]["test"]["accuracy"] > 0.75
    assert command("review", tmp_path / "run", "--top", 5, "--class", "gold", "--out", tmp_path / "q.csv").status == 0
    assert all("plan" in each for each in pl.read_csv(tmp_path / "q.csv")["reasons"])
    assert command("report", tmp_path / "run", "--out", tmp_path / "r.html").status == 0
    (period,) = command("backtest", *options, "--periods", 1, "--json").json["periods"]
    assert period["accuracy"] > 0.8 and period["rule_accuracy"] > 0.75


@pytest.mark.parametrize("has_rare_values", [True, False])
def test_rare_values_are_one_class_and_a_later_value_is_never_predicted(has_rare_values):
    plan = pl.when(pl.col("placed") > day(DAYS - 40), customer=pl.lit("5")).then(pl.lit("new")).otherwise("plan")
    if has_rare_values:
        plan = pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.int_range(pl.len()).cast(str)).otherwise(plan)
    graph = read_graph(rows := ROWS.with_columns(plan=plan), **ASK, predict="last(plan)")
    assert set(graph.classes) == {"free", "gold", "team", "(other)" if has_rare_values else "new"}
    model = NodeClassifier().fit(graph)
    assert "p_new" not in model.predict_table(rows).columns and model.evaluate(rows)["test"]["accuracy"] > 0.5


def test_a_list_takes_where_a_gap_and_the_calendar():
    rows = ROWS.select("customer", "placed", product=(pl.col("customer").cast(int) + pl.col("product")) % 20)
    graph = read_graph(rows, **ASK | {"within": "1mo"}, predict="list(product)", after="1mo", where=REGULAR)
    model, july = LinkPredictor("trees").fit(graph), datetime.datetime(2024, 7, 1)
    assert set(model.recommend(rows, as_of=day(DAYS))["source"]) == regulars(rows, day(DAYS))
    bought = rows.filter(pl.col("placed").is_between(july, datetime.datetime(2024, 8, 1), "left"))
    tested = bought.filter(pl.col("customer").is_in(regulars(rows, datetime.datetime(2024, 6, 1))))
    assert model.evaluate(rows)["test"]["links"] == tested.n_unique(["customer", "product"])
