"""A folder of tables is read with no schema written by hand."""

import datetime
import tomllib

import numpy as np
import polars as pl
import pytest
from helpers import assert_same_graph, command
from ledgers import day, ledger

import margat

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


@pytest.fixture
def shop(tmp_path):
    """The codes of `kind_id` are customers' ids too, by chance."""
    random, orders = np.random.default_rng(0), ledger(60, rows_each=12).with_row_index("id")
    count, ids = len(orders), np.arange(1, 61)
    tables = {
        "customers": pl.DataFrame({"id": ids, "age": 20 + ids % 40, "left": ids % 3 == 0}),
        "orders": orders.rename({"customer": "customer_id"}).with_columns(
            kind_id=random.integers(1, 4, count),
            packer=pl.Series(random.choice(["s-ann", "s-bob"], count)),
            device_id=random.integers(1000, 1300, count),
            returned=pl.when(pl.col("id") % 9 == 0).then(pl.col("placed") + datetime.timedelta(3)),
        ),
        "lines": pl.DataFrame(
            {"order_id": random.integers(count, size=900), "shelf": np.arange(900) % 3, "row": np.arange(900) % 2}
        ),
        "places": pl.DataFrame({"shelf": np.arange(6) // 2, "row": np.arange(6) % 2, "height": np.arange(6) / 4}),
        "staff": pl.DataFrame({"staff_id": ["s-ann", "s-bob"], "grade": [1, 2]}),
        "holidays": pl.DataFrame({"holiday": ["May Day"], "falls_on": [day(120)]}),
    }
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    return tmp_path


def printed_schema(text):
    return text[text.index("# To keep") :].partition("Error:")[0]


def test_inspect_prints_the_keys_links_and_times_as_a_schema_that_the_folder_then_uses(shop):
    said = command("inspect", shop, "--label", "left").out
    tables = tomllib.loads(printed_schema(said))["tables"]
    assert {name: (entry.get("id"), entry.get("time"), entry.get("links")) for name, entry in tables.items()} == {
        "customers": ("id", None, None),
        "orders": ("id", "placed", {"customer_id": "customers", "packer": "staff", "device_id": "device_id (values)"}),
        "lines": (None, "order_id.placed", {"order_id": "orders", "shelf,row": "places"}),
        "places": (["shelf", "row"], None, None),
        "staff": ("staff_id", None, None),
    }
    assert "No link was found between holidays and customers" in said
    guessed = margat.read_graph(shop, label="left")
    (shop / "schema.toml").write_text(printed_schema(said))
    assert margat.read_graph(shop).num_edges == guessed.num_edges


def test_train_and_predict_take_the_folder(shop):
    question = ("--for-each", "customers", "--predict", "count(orders.*) = 0", "--within", "60d")
    assert command("train", shop, *question, "--out", shop / "run").status == 0
    for source in ((), (shop,)):
        assert command("predict", shop / "run", *source, "--out", shop / "predictions.csv").status == 0
        assert pl.read_csv(shop / "predictions.csv")["id"].to_list() == list(range(1, 61))
    assert "predictions" not in tomllib.loads(printed_schema(command("inspect", shop, *question).out))["tables"]


def test_a_dictionary_of_frames_is_read_as_their_folder_is(shop):
    frames = {file.stem: pl.read_csv(file) for file in sorted(shop.glob("*.csv"))}
    frames["staff"] = frames["staff"].to_pandas()
    graphs = [margat.read_graph(each, label="left", time=False) for each in (shop, frames)]
    assert_same_graph(*graphs)
    model = margat.NodeClassifier("trees").fit(graphs[1])
    np.testing.assert_array_equal(model.predict_proba(frames), model.predict_proba(shop))
    with pytest.raises(margat.MargatError, match="the dictionary of tables: no table has a column 'gone'"):
        margat.read_graph(frames, label="gone")


def test_a_lone_tables_unused_id_is_pointed_out():
    rows = pl.DataFrame({"member_no": [f"M{each:04}" for each in range(200)], "left": np.arange(200) % 2})
    rows = rows.with_columns(club=pl.format("C{}", pl.int_range(200) % 7))
    notes = [" ".join(margat.read_graph(rows, label="left", link="club", id=id).notes) for id in (None, "member_no")]
    assert ["pass it as --id" in each for each in notes] == [True, False]


@pytest.mark.parametrize("name", ["customers", "staff"])
def test_a_spreadsheets_row_of_sums_is_refused_in_any_table(shop, name):
    (shop / "staff.csv").write_text("staff_id,grade\ns-ann,1\ns-bob,2\ns-cy,4\nSum,5\n")
    assert margat.read_graph(shop, label="left", time=False).num_nodes == 60  # so someone is called Sum
    table = pl.read_csv(file := shop / f"{name}.csv")
    with file.open("a") as rows:
        print("Total", table[:, 1].sum(), *[""] * (table.width - 2), sep=",", file=rows)
    with pytest.raises(
        margat.MargatError, match=f"{name}.csv: row {len(table) + 2}, 'Total', looks like a row of sums"
    ):
        margat.read_graph(shop, label="left", time=False)


def test_what_is_ambiguous_stops_it_and_the_guess_is_shown_for_the_user_to_correct(shop):
    orders = pl.read_csv(shop / "orders.csv")
    orders.with_columns(returned="placed").write_csv(shop / "orders.csv")
    result = command("inspect", shop, "--for-each", "customers", "--predict", "count(orders.*)", "--within", "60d")
    assert result.status == 2 and "has the dates placed, returned" in result.err
    assert tomllib.loads(printed_schema(result.err))["tables"]["orders"]["links"]["customer_id"] == "customers"


def test_parquet_files_are_tables_unless_they_are_parts_of_one(tmp_path):
    orders, ask = ledger(40, rows_each=9), {"for_each": "customer", "predict": "count(*)", "within": "60d"}
    for name, rows in (("parts/a", orders[::2]), ("parts/b", orders[1::2]), ("tables/orders", orders)):
        rows.write_parquet(tmp_path / f"{name}.parquet", mkdir=True)
    orders.select(id=pl.col("customer").unique()).write_parquet(tmp_path / "tables/customers.parquet")
    parts, tables = (margat.read_graph(tmp_path / name, **ask) for name in ("parts", "tables"))
    assert dict(zip(parts.ids, parts.y, strict=True)) == dict(zip(tables.ids, tables.y, strict=True))
