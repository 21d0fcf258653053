"""The table of a run's inputs, and predictions from it alone."""

import datetime
import re

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import command, communities, masks
from polars.testing import assert_frame_equal
from worlds import Shop, frames_of, in_duckdb, trained

from margat import Graph, MargatError, NodeClassifier, read_graph
from margat.datasets.example import orders
from margat.inputs import evaluation

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

ORDERS = orders(120)
ASK = {"time": "placed", "for_each": "customer", "predict": "count(*) = 0", "within": "30d"}


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    (folder / "shop").mkdir()
    ORDERS.write_csv(folder / "shop" / "orders.csv")
    model = trained(folder / "shop" / "orders.csv", **ASK)
    model.save(folder / "churn")
    return model, folder


@pytest.fixture(scope="module")
def dated():
    schema = Shop(0).dated_label("events")
    return trained(schema), frames_of(schema)


def test_a_column_is_what_its_sentence_says(churn):
    model, as_of = churn[0], datetime.datetime(2024, 12, 20)
    table = model.inputs(ORDERS, as_of=as_of).sort("id")
    sentences = dict(model.describe_inputs(table).select("column", "sentence").rows())
    past = ORDERS.filter(pl.col("placed") < as_of).group_by("customer").agg(pl.col("placed").max()).sort("customer")
    assert table.columns[:2] == ["id", "as_of"] and table["as_of"].unique().to_list() == [as_of]
    assert table["id"].equals(past["customer"], check_names=False)
    assert sentences["orders_days_since_last"] == "the days since the last of its orders"
    np.testing.assert_allclose(
        table["orders_days_since_last"], (as_of - past["placed"]).dt.total_seconds() / 86_400, 1e-5
    )
    assert set(sentences) == set(table.columns[2:])
    assert all(re.fullmatch(r"[a-z0-9_]{1,63}", name) for name in sentences)


def test_a_name_does_not_depend_on_the_other_inputs(churn):
    other = trained(ORDERS.filter(pl.col("customer") > "c0020").drop("delivery"), **ASK)
    first, second = (
        dict(each.describe_inputs(each.inputs(ORDERS)).select("sentence", "column").rows())
        for each in (churn[0], other)
    )
    renamed = {text.replace("events", "orders"): name.replace("events", "orders") for text, name in second.items()}
    shared = first.keys() & renamed.keys()
    assert len(shared) > 15 and all(first[text] == renamed[text] for text in shared)


def test_the_column_that_makes_the_label_has_the_largest_share():
    rows = Shop(0).frame("orders").select("id", "at", "card", "amount", "delay")
    rows = rows.with_columns(label=pl.col("amount").fill_null(5) + pl.col("delay").fill_null(5) / 4 > 6)
    model = trained(rows, label="label", time="at", link="card")
    columns = model.describe_inputs(model.inputs(rows))
    assert columns["column"][0] == "amount" and columns["share"].sum() == pytest.approx(1)


def test_only_the_inputs_that_are_used_are_worked_out_and_only_once(churn, monkeypatch):
    model, asked, of_chunk = churn[0], [], evaluation._Evaluation.of_chunk
    monkeypatch.setattr(
        evaluation._Evaluation,
        "of_chunk",
        lambda self, inputs, rows: asked.append(inputs) or of_chunk(self, inputs, rows),
    )
    model.predict_table(ORDERS)
    (inputs,) = asked
    assert inputs == model._run.refit.blend.used_inputs and len(inputs) < len(model._run.blend.offered_inputs)


def test_rows_before_and_after_the_refit_are_scored_as_predict_scores_them(dated):
    model, frames = dated
    later = frames["orders"][:40].with_columns(
        id="n" + pl.col("id"), at=pl.col("at") + datetime.timedelta(90), label=None
    )
    frames = frames | {"orders": pl.concat([frames["orders"], later])}
    table = model.inputs(frames)
    assert 0 < (table["as_of"].cast(pl.Int64) / 86_400e6 > model._run.refit.after).sum() < len(table)
    assert_frame_equal(model.predict_inputs(table, coverage=0.8), model.predict_table(frames, coverage=0.8))
    assert_frame_equal(model.predict_inputs(table.to_pandas()), model.predict_table(frames))


def test_a_graph_of_arrays_has_a_table_and_no_query():
    graph = Graph(*communities(), **masks(240))
    model = NodeClassifier("trees").fit(graph)
    assert_frame_equal(model.predict_inputs(model.inputs(graph)), model.predict_table(graph))
    with pytest.raises(MargatError, match="trained on arrays"):
        model.sql("duckdb")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_commands_give_the_file_that_predict_gives(churn, suffix, tmp_path):
    run, table = churn[1] / "churn", tmp_path / f"inputs.{suffix}"
    said = command("inputs", run, "--out", table, "--json").json
    assert command("predict", run, "--inputs", table, "--out", tmp_path / "from-inputs.csv").status == 0
    assert command("predict", run, "--out", tmp_path / "from-rows.csv").status == 0
    assert (tmp_path / "from-inputs.csv").read_text() == (tmp_path / "from-rows.csv").read_text()
    assert pl.read_csv(tmp_path / "inputs-columns.csv")["column"].to_list() == [
        row["column"] for row in said["columns"]
    ]


def test_slices_of_the_entities_give_the_same_table(churn, monkeypatch):
    model, file = churn[0], churn[1] / "shop" / "orders.csv"
    whole = model.inputs(file)
    monkeypatch.setattr("margat.tables.limits.ROWS_AT_ONCE", 300)
    monkeypatch.setattr("margat.targets.stores.slices._SLICE_ROWS", 300)
    assert model._run.dataset_of(file, model._run.target.ask()).slices > 1
    assert_frame_equal(model.inputs(file), whole)


def test_the_querys_table_gives_the_same_predictions(churn):
    queried = in_duckdb(churn[0].sql("duckdb"), {"orders": ORDERS}).sort("id")
    assert_frame_equal(churn[0].predict_inputs(queried), churn[0].predict_table(ORDERS), abs_tol=1e-5)


def test_a_table_that_does_not_suit_the_run_is_refused(churn):
    model = churn[0]
    table, name = model.inputs(ORDERS), "orders_days_since_last"
    for wrong, message in [
        (table.drop(name), f"lacks the column '{name}'"),
        (table.drop("id"), "lacks the column 'id'"),
        (table.with_columns(pl.lit("soon").alias(name)), "'soon' is not a number"),
        (table.with_columns(as_of=datetime.datetime(2024, 3, 1)), "learned from what happened after 2024-03-01"),
    ]:
        with pytest.raises(MargatError, match=message):
            model.predict_inputs(wrong)
    assert model.predict_inputs(table[:0]).columns == model.predict_inputs(table).columns


def test_options_that_mean_nothing_are_refused(churn, tmp_path):
    run, out = churn[1] / "churn", tmp_path / "out"
    for arguments, message in [
        (("inputs", run, "--sql", "oracle", "--out", f"{out}.sql"), "no dialect 'oracle'"),
        (("inputs", run, churn[1] / "shop/orders.csv", "--sql", "spark", "--out", f"{out}.sql"), "reads the run alone"),
        (("inputs", run, "--sql", "spark", "--as-of", "soon", "--out", f"{out}.sql"), "--as-of is 'soon'"),
        (("predict", run, "--inputs", f"{out}.tsv", "--as-of", "2025-01-01", "--out", f"{out}.csv"), "no other table"),
        (("inputs", run, "--out", churn[1] / "shop/orders.csv"), "the graph's own files"),
    ]:
        assert message in command(*arguments).err


def test_a_part_that_sql_cannot_give_names_the_option_without_it():
    schema = Shop(0).dated_label()
    with_network = NodeClassifier(epochs=1, hidden=4, calibrate=False).fit(read_graph(schema))
    table = with_network.inputs(frames_of(schema))
    for refused in (lambda: with_network.sql("duckdb"), lambda: with_network.predict_inputs(table)):
        with pytest.raises(MargatError, match=r"has a network.*--model trees"):
            refused()
    rows = schema["tables"]["orders"]
    remarks = pl.format(
        "order {} was {} we think", "id", pl.when("label").then(pl.lit("fine")).otherwise(pl.lit("late"))
    )
    rows |= {"file": rows["file"].with_columns(remark=remarks), "types": {"remark": "text"}, "keep": ["remark"]}
    with_words, frames = trained(schema), frames_of(schema)
    assert_frame_equal(with_words.predict_inputs(with_words.inputs(frames)), with_words.predict_table(frames))
    with pytest.raises(MargatError, match=r"the words of orders\.remark.*--ignore 'remark'"):
        with_words.sql("duckdb")


def test_a_questions_query_in_duckdb_gives_its_predictions(churn):
    model, folder = churn[:2]
    with duckdb.connect() as connection:
        connection.read_csv(str(folder / "shop" / "orders.csv")).create_view("orders")
        leaving = model.predict_inputs(connection.sql(model.sql("duckdb")).pl())
    assert_frame_equal(leaving.sort("id"), model.predict_table(ORDERS), abs_tol=1e-5)


def test_a_snapshot_that_was_split_by_time_answers_its_later_rows_as_predict_does():
    random, count = np.random.default_rng(0), 400
    size = random.normal(size=count)
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(count)]
    labels = [None if row >= 350 else str(each > 0) for row, each in enumerate(size + random.normal(size=count))]
    rows = pl.DataFrame({"id": range(count), "day": days, "size": size, "shop": random.choice(list("abcd"), count)})
    rows = rows.with_columns(label=pl.Series(labels))
    model = NodeClassifier("trees").fit(read_graph(rows, link="shop", split_by="day", time=False))
    assert_frame_equal(model.predict_inputs(model.inputs(rows)), model.predict_table(rows), check_dtypes=False)
    with pytest.raises(MargatError, match="in place of --split-by"):
        model.sql("duckdb")
