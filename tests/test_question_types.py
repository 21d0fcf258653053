"""A question means what it means in DuckDB, for every type of column and of literal."""

import datetime
import re
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from margat import MargatError, NodeRegressor, convert, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
ASK = {"time": "placed", "for_each": "customer", "within": "7d"}
START, COUNT, CARD = datetime.datetime(2024, 1, 1), 240, 4_000_000_000_000_000_000
KEYS = [uuid.UUID(int=(2**125 + 11) * number) for number in (1, 2, 3)]
STAMPS = [START - datetime.timedelta(hours=each) for each in (0, 3, 7, 30)]
CELLS = {
    "tiny": pl.Series([-100, 0, 1, 100], dtype=pl.Int8),
    "small": pl.Series([0, 1, 9, 60_000], dtype=pl.UInt16),
    "items": pl.Series([1, 2, 5, 9, 100, 2000], dtype=pl.Int32),
    "card": pl.Series([CARD, CARD + 1, CARD + 2]),
    "serial": pl.Series([0, 2**64 - 1, 2**64 - 2], dtype=pl.UInt64),
    "single": pl.Series([0.1, 1.5, -0.0, 0.0], dtype=pl.Float32),
    "price": pl.Series([0.1, 9.5, 100.0, 250.25, 1000.0]),
    "odd": pl.Series([1.0, 200.0, np.nan, np.inf, -np.inf]),
    "amount": pl.Series([Decimal(each) for each in ("0.10", "0.20", "-0.30")], dtype=pl.Decimal(12, 2)),
    "paid": pl.Series([True, False]),
    "status": pl.Series(["", " ", "tea", " tea", "Tea ", "NA", "o'clock", "straße"]),
    "digits": pl.Series(["9", "100", "20", "1.5"]),
    "answer": pl.Series(["yes", "no", "Yes"]),
    "kind": pl.Series(["tea", "cake", ""], dtype=pl.Categorical),
    "grade": pl.Series(["small", "medium", "large"], dtype=pl.Enum(["small", "medium", "large"])),
    "born": pl.Series(STAMPS).dt.date(),
    "seen": pl.Series(STAMPS),
    "zoned": pl.Series(STAMPS).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"),
    "opens": pl.Series([datetime.time(1, 30), datetime.time(9), datetime.time(12, 0, 1)]),
    "wait": pl.Series([datetime.timedelta(minutes=each) for each in (1, 90, 2000)]),
    "token": pl.Series([each.bytes for each in KEYS]),
    "blob": pl.Series([b"tea", b"", b"\xff"]),
    "tags": pl.Series([["tea"], [], ["tea", "cake"], ["tea cake"]]),
    "point": pl.Series([{"x": 1, "y": 2}, {"x": 2, "y": 1}, {"x": 1, "y": None}]),
}
LITERALS = [
    *("0", "1", "1.5", "0.1", "1e2", "-0.3", str(CARD + 1), str(2**64 - 2), "true", "null"),
    *("''", "' '", "'tea'", "'100'", "'1.5'", "'0.1'", f"'{CARD + 1}'", "'t'", "'TRUE'", "'Yes'", "'nan'", "'medium'"),
    *("'2023-12-31'", "'2024-01-01'", "'2023-12-31 21:00:00'", "'2024-01-01 02:30:00+05:30'", "'09:00'", "'1 hour'"),
    *(f"'{str(KEYS[1]).upper()}'", "'[tea]'"),
]


def drawn_rows():
    random = np.random.default_rng(0)
    placed = [START + datetime.timedelta(hours=int(each)) for each in np.sort(random.integers(48, 720, size=COUNT))]
    columns = {"customer": [f"c{each}" for each in random.integers(12, size=COUNT)], "placed": placed}
    for name, cells in CELLS.items():
        columns[name] = cells.extend_constant(None, 1).gather(random.integers(len(cells) + 1, size=COUNT))
    return pl.DataFrame(columns)


ROWS = drawn_rows()


@pytest.fixture(scope="module")
def database():
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("set TimeZone = 'Asia/Kolkata'")
    connection.register("given", ROWS.to_arrow())
    connection.execute("create table orders as select * replace (token::uuid as token) from given")
    return connection


def rows_for(predict):
    return ROWS.select("customer", "placed", *(name for name in CELLS if re.search(rf"\b{name}\b", predict)))


def assert_labels(database, graph, predict):
    asked = pl.DataFrame([name.split("@") for name in graph.ids], ["entity", "moment"], orient="row").with_row_index()
    database.register("asked", asked.to_arrow())
    inside = "customer = entity and placed >= moment::timestamp and placed < moment::timestamp + interval 7 day"
    total = re.sub(r"^(sum\(.*\))", r"coalesce(\1, 0)", predict)
    query = f"select (select {total} from orders where {inside})::double from asked order by index"
    expected = np.array(database.execute(query).fetchall(), float)[:, 0]
    actual = np.array([*(name == "true" for name in graph.classes), np.nan])[graph.y] if graph.classes else graph.y
    np.testing.assert_allclose(actual, expected, rtol=1e-6, err_msg=predict)


def counted(condition):
    """True, false and empty each count differently."""
    return f"sum(case when {condition} then 1 when not ({condition}) then 100 else 10000 end)"


@settings(max_examples=20, deadline=None)
@given(
    column=st.sampled_from(list(CELLS)),
    test=st.sampled_from(["= {}", "<> {}", "> {}", "<= {}", "in ({}, null)", "between {0} and {0}"]),
    literal=st.sampled_from(LITERALS),
)
@example(column="price", test="> {}", literal="'100'")
@example(column="paid", test="= {}", literal="'t'")
@example(column="paid", test="= {}", literal="'TRUE'")
@example(column="card", test="= {}", literal=str(CARD + 1))
@example(column="serial", test="= {}", literal=str(2**64 - 2))
@example(column="single", test="= {}", literal="0.1")
@example(column="odd", test="> {}", literal="1e2")
@example(column="status", test="= {}", literal="''")
@example(column="status", test="= {}", literal="'tea'")
@example(column="digits", test="> {}", literal="'100'")
@example(column="answer", test="= {}", literal="'Yes'")
@example(column="zoned", test="<= {}", literal="'2024-01-01'")
@example(column="opens", test="> {}", literal="'09:00'")
@example(column="wait", test="> {}", literal="'1 hour'")
@example(column="token", test="= {}", literal=f"'{str(KEYS[1]).upper()}'")
@example(column="tags", test="= {}", literal="'[tea]'")
def test_any_column_meets_any_literal_as_in_duckdb(database, column, test, literal):
    predict = counted(f"{column} {test.format(literal)}")
    try:
        database.execute(f"select {predict} from orders").fetchall()
    except duckdb.Error:  # then margat may read the column in another way, or must name it
        try:
            read_graph(rows_for(predict), **ASK, predict=predict)
        except MargatError as error:
            assert re.search(rf" (has|needs numbers in) {column}\b", str(error))
        return
    assert_labels(database, read_graph(rows_for(predict), **ASK, predict=predict), predict)


@pytest.mark.parametrize(
    "predict",
    [
        *(f"count(distinct {name})" for name in ("card", "serial", "single", "odd", "status", "tags", "point")),
        "count(status)",
        "sum(amount) > 0",
        "sum(amount) = 0",
        "avg(amount * items) >= 0.1",
        f"max(card) = {CARD + 2}",
        f"sum(card) > {5 * CARD + 4}",
        "max(single) filter (where single < 1) = 0.1",
        "sum(paid)",
        "max(paid) = true",
        counted("upper(status) like '%_E'"),
        counted("items not in (1, 2) is null"),
    ],
)
def test_aggregates_are_exact(database, predict):
    assert_labels(database, read_graph(rows_for(predict), **ASK, predict=predict), predict)


@pytest.mark.parametrize(
    ("predict", "in_duckdb"),
    [
        (counted("items between symmetric 9 and 1"), counted("items between 1 and 9")),
        ("sum(price / tiny)", "sum(price / nullif(tiny, 0))"),
        ("sum(tiny * tiny)", "sum(tiny::int * tiny)"),
        ("avg(paid)", "avg(paid::int)"),
        ("avg(price > 9)", "avg((price > 9)::int)"),
        ("max(wait)", "max(epoch(wait))"),
        ("sum(digits)", "sum(digits::double)"),
        ("sum(items" + "+1-2" * 90 + ")", "sum(items - 90)"),
    ],
    ids=lambda text: text[:30],
)
def test_what_duckdb_lacks_has_its_plain_meaning(database, predict, in_duckdb):
    assert_labels(database, read_graph(rows_for(predict), **ASK, predict=predict), in_duckdb)


@pytest.mark.parametrize(
    ("predict", "in_duckdb"),
    [
        ("sum(amount) > 0", None),
        ("count(distinct card)", None),
        (counted(f"card = {CARD + 1} or serial = {2**64 - 2}"), None),
        (counted("price > '100' and amount < '0.11'"), None),
        (counted("paid = 't' or born = '2024-01-01'"), None),
        (counted("opens > '09:00' or seen < '2023-12-31 21:00'"), None),
        (counted("zoned in ('2023-12-31 21:00:00Z', '2024-01-01 05:30')"), None),
        (counted("items like '1%' or items = 'none'"), counted("items::text like '1%'")),
    ],
)
def test_a_text_file_has_the_types_that_its_cells_spell(database, tmp_path, predict, in_duckdb):
    rows_for(predict).write_csv(tmp_path / "orders.csv", time_format="%H:%M:%S")
    assert_labels(database, read_graph(tmp_path / "orders.csv", **ASK, predict=predict), in_duckdb or predict)


def test_parquet_a_store_and_a_database_keep_their_cells(database, tmp_path):
    predict = counted(f"status = '' or amount + 0.2 = 0.3 or token = '{str(KEYS[1]).upper()}'")
    rows = rows_for(predict).to_arrow()
    place = rows.schema.get_field_index("token")
    parquet.write_table(rows.set_column(place, "token", pa.array(rows["token"].to_pylist(), pa.uuid())), tmp_path / "o")
    convert(tmp_path / "o", out=tmp_path / "store", **ASK, predict=predict)
    database.execute(f"attach '{tmp_path}/shop.duckdb'")
    database.execute(f"create table shop.orders as select {', '.join(rows.column_names)} from orders; detach shop")
    for source in (tmp_path / "o", tmp_path / "store", f"duckdb:///{tmp_path}/shop.duckdb"):
        assert_labels(database, read_graph(source, **ASK, predict=predict), predict)


def test_a_saved_question_reads_a_text_file_as_it_read_the_typed_table(tmp_path):
    predict = "sum(amount) filter (where digits > '20' and paid = 't')"
    rows = rows_for(predict)
    rows.write_csv(tmp_path / "orders.csv")
    model = NodeRegressor("trees").fit(read_graph(rows, **ASK, predict=predict))
    np.testing.assert_array_equal(model.predict(tmp_path / "orders.csv"), model.predict(rows))


def test_the_filter_of_a_list_is_sql_too():
    rows = ROWS.select("customer", "placed", "items", "price")
    filtered = read_graph(rows, **ASK, predict="list(items) filter (where price > '100')")
    by_hand = read_graph(rows.filter(pl.col("price") > 100), **ASK, predict="list(items)")
    assert filtered.num_edges == by_hand.num_edges


@pytest.mark.parametrize(
    ("predict", "cause"),
    [
        ("sum(price" + "+1" * 500 + ")", "more than 200 terms"),
        ("sum(price * 1e300)", r"has price \* 1e300, which is \S+ in row \d+ of the"),
        ("max(odd) > 5", r"has odd, which is (nan|-?inf) in row \d+"),
        ("count(*) filter (where paid and price > 'cheap')", "has price > 'cheap', which can't be worked out"),
        ("count(*) filter (where paid or born > 5)", "has born > 5, which can't be worked out"),
        ("sum(1 + card * card)", r"has card \* card, which can't be worked out .Overflow"),
        ("count(*) filter (where status)", "has status, which is no boolean"),
        ("avg(born)", "needs numbers in born, whose type is DATE"),
        ("max(price, 2)", "each of one value"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_part(predict, cause):
    with pytest.raises(MargatError, match=cause):
        read_graph(rows_for(predict), **ASK, predict=predict)
