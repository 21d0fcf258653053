"""A table whose rows stop long before the others' is left out."""

import numpy as np
import polars as pl
import pytest
from helpers import command, write_schema
from ledgers import DAYS, day, ledger, rows_of

from margat import NodeClassifier, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
ORDERS = ledger(100, rows_each=15)
ROLES = {name: {"time": "placed", "links": {"customer": "customers"}} for name in ("orders", "visits")}
ASK = {"for_each": "customers", "predict": "count(orders.*) = 0", "within": "30d"}


def visits(first, last, each=10):
    return rows_of(np.repeat(np.arange(1, 101), each), np.random.default_rng(1), first, last)


def schema(roles=ROLES, **tables):
    return {"tables": {name: {"file": rows, **roles[name]} for name, rows in tables.items()}}


def test_a_question_is_answered_as_if_a_stale_table_were_not_there(tmp_path):
    file = write_schema(tmp_path / "shop", {"orders": ORDERS, "visits": visits(-300, 200)}, ROLES)
    flags = ("--for-each", "customers", "--predict", ASK["predict"], "--within", "30d", "--model", "trees")
    result = command("train", file, *flags, "--out", tmp_path / "run", "--json")
    assert "The rows of visits stop at 2023-07-19" in result.err
    assert not any("visits" in name for name in result.json["inputs"]["shares"])
    assert command("predict", tmp_path / "run", "--out", tmp_path / "p.csv").status == 0
    without = read_graph(schema(orders=ORDERS), **ASK)
    expected = NodeClassifier("trees").fit(without).predict_table(without)["p_true"]
    np.testing.assert_allclose(pl.read_csv(tmp_path / "p.csv")["p_true"], expected, atol=1e-5)


def test_those_who_were_asked_about_before_a_table_began_do_not_seem_idle_in_it():
    orders, random = ledger(400, rows_each=8), np.random.default_rng(0)
    early = pl.col("placed") - pl.duration(days=pl.Series(random.integers(1, 40, len(orders))))
    looks = orders.select("customer", early).sample(fraction=0.6, seed=1)
    past = orders.filter(pl.col("placed") < day(540))
    graph = read_graph(schema(orders=past, visits=looks.filter(pl.col("placed").is_between(day(480), day(540)))), **ASK)
    table = NodeClassifier("trees").fit(graph).predict_table(graph)
    buyers = orders.filter(pl.col("placed").is_between(day(540), day(570)))["customer"]
    assert table["p_true"].mean() == pytest.approx(1 - table["id"].is_in(buyers.implode()).mean(), abs=0.08)


def test_dated_labels_leave_it_out_too_with_the_undated_rows_that_hang_on_it():
    orders = ORDERS.with_columns(returned=pl.int_range(pl.len()) % 3 == 0)
    pages = pl.DataFrame({"visit": np.arange(2000) // 2, "seconds": np.arange(2000) % 17})
    roles = {
        "orders": ROLES["orders"] | {"label": "returned"},
        "visits": ROLES["visits"] | {"id": "id"},
        "pages": {"links": {"visit": "visits"}},
    }
    given = schema(roles, orders=orders, visits=visits(0, 200).with_row_index("id"), pages=pages)
    graph, without = read_graph(given), read_graph(schema(roles, orders=orders))
    assert any("The rows of visits stop" in note for note in graph.notes)
    with_it, without_it = (NodeClassifier("trees").fit(each).predict_proba(each) for each in (graph, without))
    np.testing.assert_allclose(with_it, without_it, atol=1e-6)


@pytest.mark.parametrize(
    "rows",
    [
        visits(400, DAYS),
        visits(0, DAYS - 10),
        visits(0, 30, each=1),
        visits(0, 1, each=3).with_columns(placed=pl.Series([day(0), day(180), day(360)] * 100)),
    ],
    ids=["starts late", "lags a little", "describes each customer once", "comes twice a year"],
)
def test_a_table_that_is_only_quiet_is_kept_where_one_that_stopped_is_not(rows):
    roles = ROLES | {"calls": ROLES["visits"]}
    notes = read_graph(schema(roles, orders=ORDERS, visits=rows, calls=visits(0, 100)), **ASK).notes
    assert [note.split()[3] for note in notes if " stop at " in note] == ["calls"]
