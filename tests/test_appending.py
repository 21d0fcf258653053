"""A question's store takes new rows whole or not at all, never twice, and is refused once it is damaged."""

import datetime
import shutil

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, command

import margat

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
RANDOM, START = np.random.default_rng(0), datetime.datetime(2024, 1, 1)
ORDERS = pl.DataFrame(
    {
        "customer": [f"c{number}" for number in RANDOM.integers(30, size=400)],
        "placed": [START + datetime.timedelta(hours=20 * number) for number in range(400)],
        "item": [f"p{number}" for number in RANDOM.integers(12, size=400)],
        "amount": RANDOM.integers(4, 400, size=400) / 4,
    }
)
OLD, NEW = ORDERS[:360], ORDERS[360:]
ASK = {"for_each": "customer", "predict": "count(*) = 0", "within": "30d"}


def written(rows, path, **options):
    rows.write_parquet(path) if path.suffix == ".parquet" else rows.write_csv(path, **options)
    return path


def store_of(source, **options):
    store = source.with_name("store")
    flags = [part for name, value in options.items() for part in ("--" + name.replace("_", "-"), value)]
    assert command("convert", source, *flags, "--out", store).status == 0
    return store


def contents(store):
    return {path.name: path.read_bytes() for path in store.iterdir() if path.name != ".lock"}


def refusal(store, rows):
    before = contents(store)
    result = command("convert", rows, "--append", "--out", store)
    assert result.status == 2 and contents(store) == before
    return result.err


@pytest.mark.parametrize("new_format", ["csv", "parquet"])
@pytest.mark.parametrize("old_format", ["csv", "parquet"])
def test_rows_that_the_store_has_are_refused_in_any_order_and_spelling(tmp_path, old_format, new_format):
    old = written(OLD, tmp_path / f"orders.{old_format}", datetime_format="%F %T", float_precision=2)
    store = store_of(old, time="placed", **ASK)
    overlapping = written(ORDERS[350:].reverse(), tmp_path / f"night.{new_format}")
    first = 41 + (new_format == "csv")
    assert f"the store has 10 of these 50 rows already (first: row {first})" in refusal(store, overlapping)

    with_equal_lines = written(pl.concat([NEW, NEW[-1]]), overlapping)
    assert command("convert", with_equal_lines, "--append", "--out", store, "--json").json["rows"] == {"orders": 401}
    assert "the store has 1 of these 1 rows" in refusal(store, written(NEW[7], overlapping))


@pytest.mark.parametrize(
    ("column", "entry", "predict"),
    [
        ("number", {"id": "number"}, "count(*) = 0"),
        ("number", {"id": "number"}, "list(item)"),
        ("order_id", {}, "count(*)"),
    ],
)
def test_a_taken_id_is_refused_though_nothing_links_to_it(tmp_path, column, entry, predict):
    numbered = ORDERS.with_row_index(column)
    orders = {"file": written(numbered[:360], tmp_path / "orders.csv"), "time": "placed", **entry}
    margat.convert({"tables": {"orders": orders}}, out=tmp_path / "store", **ASK | {"predict": predict})
    night = written(numbered[360:].with_columns(pl.col(column) - 1.0), tmp_path / "night.csv")
    assert f"row 2, column {column!r}: '359.0' is no new id" in refusal(tmp_path / "store", night)
    assert command("convert", written(numbered[360:], night), "--append", "--out", tmp_path / "store").status == 0


def test_a_taken_id_of_several_columns_is_refused(tmp_path):
    numbered = ORDERS.with_columns(book=pl.int_range(400) // 10, page=pl.int_range(400) % 10)
    orders = {"file": numbered[:360], "time": "placed", "id": ["book", "page"]}
    margat.convert({"tables": {"orders": orders}}, out=tmp_path / "store", **ASK)
    night = written(numbered[360:].with_columns(pl.col("book") - 1), tmp_path / "night.csv")
    assert "both have the id '35,0'" in refusal(tmp_path / "store", night)
    assert command("convert", written(numbered[360:], night), "--append", "--out", tmp_path / "store").status == 0


@pytest.mark.parametrize("row", ["c1,,p1,1.5", "c1,2024-13-45 10:00:00,p1,1.5", 'c1,2024-12-01 10:00:00,p1,"1,5"'])
def test_a_row_with_which_the_store_would_not_open_is_refused(tmp_path, row):
    store = store_of(written(OLD, tmp_path / "orders.csv", datetime_format="%F %T"), time="placed", **ASK)
    (tmp_path / "night.csv").write_text(f"{NEW.write_csv(datetime_format='%F %T')}{row}\n")
    assert "night.csv: row 42" in refusal(store, tmp_path / "night.csv")


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_one_flipped_bit_is_refused_on_reading_and_on_appending(tmp_path, share):
    store = store_of(written(OLD, tmp_path / "orders.parquet"), time="placed", **ASK)
    file = next(store.glob("*.parquet"))
    content = bytearray(file.read_bytes())
    content[int(share * len(content))] ^= 1
    file.write_bytes(content)
    with pytest.raises(margat.MargatError, match=f"damaged .{file.name} fails its checksum"):
        margat.read_graph(store)
    assert "fails its checksum" in refusal(store, written(NEW, tmp_path / "night.csv"))


def test_a_store_with_no_checksums_takes_new_rows_and_has_them_from_then_on(tmp_path):
    fixtures = ROOT / "tests" / "fixtures"
    store = shutil.copytree(fixtures / "store-3-tables", tmp_path / "store")
    file, rows = next(store.glob("*.parquet")), pl.read_csv(fixtures / "purchases.csv", infer_schema=False)
    assert "already" in refusal(store, written(rows[5:9], tmp_path / "night.csv"))
    night = written(rows[-1].with_columns(customer=pl.lit("newcomer")), tmp_path / "night.csv")
    assert command("convert", night, "--append", "--out", store, "--json").json["rows"] == {"purchases": len(rows) + 1}
    file.write_bytes(file.read_bytes().replace(b"Polars", b"Qolars"))
    assert "fails its checksum" in command("inspect", store).err


def test_an_old_store_still_finds_an_id_that_was_written_as_a_float(tmp_path):
    store = shutil.copytree(ROOT / "tests" / "fixtures" / "store-3-float-ids", tmp_path / "store")
    model = margat.NodeRegressor.load(ROOT / "tests" / "fixtures" / "run-3-question")
    whole = model.predict_table(store).filter(pl.col("id").is_in(["1e+05", "100000"]))
    assert model.predict_table(store, ["1e+05"])["prediction"].to_list() == pytest.approx(whole["prediction"].to_list())
    assert "Convert all the tables again" in refusal(store, written(NEW.drop("item"), tmp_path / "night.csv"))
