"""Tables past the memory: read in slices, kept in a store, and added to.

The oracle is the same tables, loaded whole.
"""

import datetime
import errno
import shutil

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, command, schema_of
from polars.testing import assert_frame_equal

import margat
from margat import MargatError, NodeClassifier, read_graph
from margat.datasets.example import orders
from margat.tables import limits
from margat.targets.stores import slices, table_store
from margat.targets.stores.hashes import hashes_of

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
RANDOM, NIGHT = np.random.default_rng(0), datetime.datetime(2024, 11, 1)
ORDERS = orders(400).sort("placed").select("customer", "placed", "amount").with_row_index("id")
CUSTOMERS = ORDERS.select(id=pl.col("customer").unique(maintain_order=True)).with_columns(
    age=pl.int_range(pl.len()) % 50
)
TABLES = {
    "customers": CUSTOMERS,
    "orders": ORDERS.with_columns(shop=pl.col("id") % 7),
    "lines": pl.DataFrame({"order": np.arange(2 * len(ORDERS)) // 2, "price": RANDOM.gamma(2, size=2 * len(ORDERS))}),
    "shops": pl.DataFrame({"id": range(7), "floor": RANDOM.normal(size=7)}),
}
ROLES = {
    "customers": {"id": "id"},
    "orders": {"id": "id", "time": "placed", "links": {"customer": "customers", "shop": "shops"}},
    "lines": {"links": {"order": "orders"}},
    "shops": {"id": "id"},
}
ASK = {"for_each": "customers", "predict": "count(orders.*) = 0", "within": "30d"}
FIRST_NEW = ORDERS.filter(pl.col("placed") >= NIGHT)["id"][0]
OLD = TABLES | {"orders": TABLES["orders"][:FIRST_NEW], "lines": TABLES["lines"][: 2 * FIRST_NEW]}
NEW = {"lines": TABLES["lines"][2 * FIRST_NEW :], "orders": TABLES["orders"][FIRST_NEW:]}


def graph_of(tables):
    return read_graph(schema_of(tables, ROLES), **ASK)


@pytest.fixture(scope="module")
def model():
    return NodeClassifier(epochs=2).fit(graph_of(OLD))


@pytest.fixture(scope="module")
def whole(model):
    return model.predict_table(graph_of(TABLES))


@pytest.fixture
def little_memory(monkeypatch, whole):
    monkeypatch.setattr(limits, "ROWS_AT_ONCE", 5000)
    monkeypatch.setattr(slices, "_SLICE_ROWS", 2 * len(ORDERS))
    monkeypatch.setattr(slices, "_TRAINING_ROWS", 2 * len(ORDERS))
    monkeypatch.setattr(table_store, "_BATCH", 3000)


@pytest.fixture
def store(tmp_path):
    margat.convert(schema_of(OLD, ROLES), out=tmp_path / "store", **ASK)
    return tmp_path / "store"


def contents(store):
    return {path.name: path.read_bytes() for path in store.iterdir() if path.name != ".lock"}


def test_slices_give_the_answers_of_the_whole(model, whole, little_memory):
    graph = graph_of(TABLES)
    assert graph.dataset.slices > 1
    assert_frame_equal(model.predict_table(graph), whole, abs_tol=1e-5)
    assert_frame_equal(model.predict_table(graph, whole["id"][[9, 3]]), whole[[9, 3]], abs_tol=1e-5)
    assert model.review(graph, top=3)["id"].to_list() == whole.sort("p_true", descending=True)["id"][:3].to_list()


def test_training_reads_a_share_of_the_entities_and_says_so(little_memory):
    graph = graph_of(TABLES)
    assert "so training reads those of" in " ".join(graph.notes)
    assert set(NodeClassifier("trees").fit(graph).predict_table(graph)["id"]) == set(CUSTOMERS["id"])


def test_a_store_with_rows_added_answers_as_all_the_rows_do(model, whole, little_memory, store, tmp_path):
    (tmp_path / "night").mkdir()
    for name, rows in NEW.items():
        rows.write_csv(tmp_path / "night" / f"{name}.csv")
    before = contents(store)
    added = command("convert", tmp_path / "night", "--append", "--out", store, "--json").json
    assert added["rows"] == {name: len(rows) for name, rows in TABLES.items()}
    assert all(contents(store)[name] == content for name, content in before.items() if name != "store.json")
    assert_frame_equal(model.predict_table(store), whole, abs_tol=1e-5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW | {"lines": NEW["lines"].with_columns(order=pl.col("order") + 1)}, "is no id of orders"),
        ({"orders": TABLES["orders"][FIRST_NEW - 1 :]}, "is no new id"),
        ({"orders": NEW["orders"].drop("amount")}, "lacks the column 'amount'"),
        ({"orders": NEW["orders"].with_columns(shop=pl.lit(1.5))}, "doesn't fit the store's type"),
        ({"lines": OLD["lines"]}, r"the store has ([\d,]+) of these \1 rows already"),
        ({"order": NEW["orders"]}, "Did you mean 'orders'"),
    ],
)
def test_rows_that_do_not_fit_leave_the_store_as_it_was(store, rows, message):
    before = contents(store)
    with pytest.raises(MargatError, match=message):
        margat.convert(rows, out=store, append=True)
    assert contents(store) == before


def test_a_full_disk_or_a_kill_leaves_the_old_store_whole(monkeypatch, model, whole, store):
    def full(self):
        shutil.copytree(store, store.with_name("killed"))  # as a kill would leave it, just before the last step
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(store)
    with monkeypatch.context() as patch, pytest.raises(MargatError, match="the disk is full"):
        patch.setattr(table_store.TableStore, "commit", full)
        margat.convert(NEW, out=store, append=True)
    assert contents(store) == before
    assert_frame_equal(model.predict_table(store.with_name("killed")), model.predict_table(store))
    margat.convert(NEW, out=store.with_name("killed"), append=True)
    assert_frame_equal(model.predict_table(store.with_name("killed")), whole, abs_tol=1e-5)


def test_a_lone_table_may_be_stored_under_another_name(tmp_path):
    asked = ("--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d")
    for name in ("orders", "all_orders"):
        ORDERS.write_csv(tmp_path / f"{name}.csv")
    command("train", tmp_path / "orders.csv", *asked, "--model", "trees", "--out", tmp_path / "run")
    command("convert", tmp_path / "all_orders.csv", *asked, "--out", tmp_path / "store")
    for source in ("orders.csv", "store"):
        assert command("predict", tmp_path / "run", tmp_path / source, "--out", tmp_path / f"{source}.tsv").status == 0
    assert (tmp_path / "store.tsv").read_text() == (tmp_path / "orders.csv.tsv").read_text()


def test_a_damaged_store_is_refused(store):
    next(store.glob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(MargatError, match="the store is damaged"):
        read_graph(store)


def test_the_saved_store_opens_and_finds_an_entity_by_its_hash(little_memory):
    folder = ROOT / "tests" / "fixtures"
    rows = pl.read_csv(folder / "purchases.csv", infer_schema=False)
    store = table_store.TableStore.open(folder / "store-3-tables")
    order = store.layout.of_entities[0]
    found = store.scan(order).filter(pl.col(table_store.HASH) == hashes_of(rows[order.path[0]][:1])[0]).collect()
    assert len(found) == (rows[order.path[0]] == rows[order.path[0]][0]).sum()
    model = margat.NodeRegressor.load(folder / "run-3-question")
    assert_frame_equal(model.predict_table(store.path), model.predict_table(folder / "purchases.csv"), abs_tol=1e-5)


def test_a_table_past_the_memory_is_refused_with_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "_LEAST_BYTES", 2**40)
    monkeypatch.setattr(limits, "ROWS_AT_ONCE", 1000)
    ORDERS.write_parquet(tmp_path / "orders.parquet")
    assert (
        "the limit for this machine's memory"
        in command("inspect", tmp_path / "orders.parquet", "--link", "customer").err
    )
