"""A question's labels against DuckDB, its windows against plain code, and the questions that are refused."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import command, tree_inputs
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from margat import MargatError, NodeClassifier, read_graph
from margat.datasets.example import orders

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
START, DAY = datetime.datetime(2024, 1, 1), datetime.timedelta(1)
ASK = {"time": "placed", "for_each": "customer", "predict": "count(*) = 0", "within": "30d"}


def drawn_rows(seed, *, whole_days):
    """With empty cells, and many rows at the very bounds of the windows."""
    random, count = np.random.default_rng(seed), 500

    def with_gaps(values):
        return pl.Series(values).scatter(np.flatnonzero(random.random(count) < 0.2), None)

    hours = 24 * random.integers(120, size=count) + random.choice([0, 0, 7, 11, 15, 23], count)
    placed = pl.Series([START + datetime.timedelta(hours=int(each)) for each in hours])
    return pl.DataFrame(
        {
            "customer": with_gaps([f"c{number}" for number in random.geometric(0.04, count)]),
            "placed": placed.dt.date() if whole_days else placed,
            "price": with_gaps(random.normal(5, 4, count).round(1)),
            "items": with_gaps(random.integers(4, size=count)),
            "kind": with_gaps(random.choice(["tea", "Teapot", "cake", "o'clock"], count)),
            "gift": with_gaps(random.random(count) < 0.5),
        }
    )


VALUES = ["price", "price * items", "abs(price - 3)", "coalesce(items, 2)", "case when gift then price else -items end"]
CONDITIONS = [
    "price > 4",
    "not (price <= 4 or gift)",
    "kind is null",
    "kind in ('tea', 'o''clock')",
    "kind not in ('tea', null) or items = 1",
    "kind ilike 'tea%' and items is not null",
    "lower(kind) not like '_ea%'",
    "items between 1 and 2",
    "gift is not true",
    "placed >= '2024-01-20'",
]
aggregates = st.one_of(
    st.sampled_from(["count(*)", "count(kind)", "count(distinct kind)", "count(distinct items)"]),
    st.builds("{}({})".format, st.sampled_from(["sum", "avg", "min", "max"]), st.sampled_from(VALUES)),
)


@settings(max_examples=50)
@given(
    seed=st.integers(0, 1000),
    aggregate=aggregates,
    condition=st.none() | st.sampled_from(CONDITIONS),
    comparison=st.sampled_from(["", "", "> 1.005", "<= 0.505", "!= 0"]),
    days=st.sampled_from([7, 10, 24]),
    whole_days=st.booleans(),
)
def test_every_label_is_duckdbs_answer(seed, aggregate, condition, comparison, days, whole_days):
    rows = drawn_rows(seed, whole_days=whole_days)
    total = f"{aggregate} filter (where {condition})" if condition else aggregate
    comparison = comparison if aggregate.startswith("count") else comparison.replace("!= 0", "> 3.005")
    try:
        graph = read_graph(rows, **ASK | {"predict": f"{total} {comparison}", "within": f"{days}d"})
    except MargatError as error:
        assume("in every window that trains" not in str(error))
        raise
    asked = pl.DataFrame([name.split("@") for name in graph.ids], ["entity", "moment"], orient="row")
    connection = duckdb.connect()
    connection.execute(
        "create table rows(customer text, placed timestamp, price double, items int, kind text, gift bool)"
    )
    connection.register("frame", rows).execute("insert into rows select * from frame")
    total = f"coalesce({total}, 0)" if aggregate.startswith("sum") else total
    expected = {}
    for moment in asked["moment"].unique():
        inside = f"placed >= timestamp '{moment}' and placed < timestamp '{moment}' + interval {days} day"
        query = f"""select e.customer, (select {total} {comparison} from rows where customer = e.customer and {inside})
            from (select distinct customer from rows where placed < timestamp '{moment}' and customer is not null) e"""
        expected |= {f"{name}@{moment}": label for name, label in connection.execute(query).fetchall()}
    assert set(graph.ids) == set(expected)
    labels = np.array([expected[name] for name in graph.ids], float)
    actual = np.array([*(name == "true" for name in graph.classes), np.nan])[graph.y] if comparison else graph.y
    np.testing.assert_allclose(actual, labels, rtol=1e-5, atol=1e-5)


def moments(graph, mask):
    return sorted({datetime.datetime.fromisoformat(name.partition("@")[2]) for name in graph.ids[mask]})


@pytest.mark.parametrize("days", [1, 7, 30, 100])
def test_no_window_reaches_the_next_part_or_the_last_day(days):
    rows = orders(150)
    graph = read_graph(rows, **ASK | {"within": f"{days}d"})
    train, val, test = (moments(graph, mask) for mask in (graph.train_mask, graph.val_mask, graph.test_mask))
    assert train[-1] + days * DAY <= val[0] and val[-1] + days * DAY <= test[0]
    assert (test[-1] + days * DAY).date() == rows["placed"].max().date()


def test_a_stray_date_and_the_order_of_the_rows_change_no_example():
    rows = orders(200)
    stray = rows.tail(1).with_columns(placed=datetime.datetime(2099, 1, 1))
    clean, untidy = read_graph(rows, **ASK), read_graph(pl.concat([rows, stray]).reverse(), **ASK)
    labels = [{name: each.classes[y] for name, y in zip(each.ids, each.y, strict=True)} for each in (clean, untidy)]
    assert labels[0] == labels[1]


def test_only_recent_entities_are_asked_about():
    rows = orders(100)
    graph = read_graph(rows, **ASK, active_within="20d")
    for moment in moments(graph, slice(None)):
        recent = rows.filter(pl.col("placed").is_between(moment - 20 * DAY, moment, "left"))["customer"]
        assert {name[:5] for name in graph.ids if name.endswith(str(moment.date()))} == set(recent)


def test_times_may_be_numbers():
    rows = orders(100).with_columns(placed=pl.col("placed").dt.ordinal_day().cast(int))
    graph = read_graph(rows, **ASK | {"predict": "count(*)", "within": "30"})
    for name, label in list(zip(graph.ids, graph.y, strict=True))[::37]:
        entity, time = name.split("@")
        assert label == len(rows.filter(pl.col("placed").is_between(int(time), int(time) + 29), customer=entity))


def three_tables():
    rows = orders(120).with_row_index("order")
    random = np.random.default_rng(0)
    items = pl.DataFrame({"order": random.integers(len(rows), size=2 * len(rows))})
    items = items.with_columns(price=random.integers(1, 90, len(items)) / 2)
    customers = pl.DataFrame({"id": [*rows["customer"].unique().sort(), "idle"]})
    tables = {
        "customers": {"file": customers, "id": "id"},
        "orders": {"file": rows, "id": "order", "time": "placed", "links": {"customer": "customers"}},
        "items": {"file": items, "links": {"order": "orders"}},
    }
    return {"tables": tables}, rows, items.join(rows.cast({"order": int}), on="order")


def test_a_question_reaches_two_links_and_names_columns_of_both_tables():
    schema, _, items = three_tables()
    predict = "sum(items.price) filter (where orders.delivery = 'late')"
    graph = read_graph(schema, for_each="customers", predict=predict, within="30d")
    assert graph.y.max() > 0
    for name, label in list(zip(graph.ids, graph.y, strict=True))[::23]:
        entity, time = name[:5], datetime.datetime.fromisoformat(name[6:])
        inside = items.filter(pl.col("placed").is_between(time, time + 30 * DAY, "left"), customer=entity)
        assert label == pytest.approx(inside.filter(delivery="late")["price"].sum())


def test_windows_are_what_plain_code_finds():
    schema, rows, items = three_tables()
    graph = read_graph(schema, for_each="customers", predict="count(orders.*) = 0", within="30d")
    model, now = NodeClassifier("trees").fit(graph), rows["placed"].max() + datetime.timedelta(seconds=1)
    inputs, way = tree_inputs(model, graph), "through examples.entity, then orders.customer (back)"
    for name, found in zip(model.predict_table(graph)["id"], inputs.iter_rows(named=True), strict=True):
        own, bought = rows.filter(customer=name), items.filter(customer=name)
        month, quarter = (own.filter(pl.col("placed") >= now - days * DAY) for days in (30, 90))
        last_of_days = own.group_by(pl.col("placed").dt.date().alias("day")).agg(pl.col("placed").max())["placed"]
        ages = np.sort([(now - each) / DAY for each in last_of_days])
        expected = {
            f"count {way} within 30": len(month),
            f"active days {way} within 90": quarter["placed"].dt.date().n_unique(),
            f"days since last {way} that count": ages[0] if len(ages) else None,
            f"mean days between {way} that count": np.diff(ages).mean() if len(ages) > 1 else None,
            f"spread of days between {way} that count": np.diff(ages).std() if len(ages) > 2 else None,
            f"mean of orders.amount {way} within 30": month["amount"].mean(),
            f"sum of orders.amount {way} within 90": quarter["amount"].sum(),
            f"greatest of orders.amount {way}": own["amount"].max(),
            f"at the last moment of orders.amount {way}": own["amount"].last(),
            f"count {way}, then items.order (back)": len(bought),
            f"least of items.price {way}, then items.order (back)": bought["price"].min(),
        }
        actual = [found[key] for key in expected]
        np.testing.assert_allclose(actual, np.array(list(expected.values()), float), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"predict": "amount"}, "no single aggregate"),
        ({"predict": "sum(amount) + count(*)"}, "no single aggregate"),
        ({"predict": "sum(max(amount))"}, "may not"),
        ({"predict": "count(*) = 0; drop table orders"}, "second statement"),
        ({"predict": "sum((select 1))"}, "subquery"),
        ({"predict": "count(*) filter (where customer in (select 1))"}, "subquery"),
        ({"predict": "count(read_text('notes.txt'))"}, "may not"),
        ({"predict": "sum(amont)"}, "no such column.*amount"),
        ({"predict": "sum(delivery)"}, "needs numbers in delivery"),
        ({"predict": "count(*) > sum(amount)"}, "no number"),
        ({"predict": "count(*) >= 0"}, "answer true in every window"),
        ({"predict": "sum(amount) filter (where amount < 0)"}, "answer 0 in every window"),
        ({"within": "200d"}, "too long"),
    ],
)
def test_a_bad_question_is_refused_with_one_that_works(tmp_path, changes, cause):
    orders(60).write_csv(tmp_path / "orders.csv")
    with pytest.raises(MargatError, match=cause) as error:
        read_graph(tmp_path / "orders.csv", **ASK | changes)
    flag, _, value = str(error.value).rpartition("One that works: --")[2].partition(" ")
    assert len(set(read_graph(tmp_path / "orders.csv", **ASK | {flag: value.strip('"')}).y)) > 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--predict", "count(*) = 0", "--within", "30d"], "needs --for-each"),
        (["--for-each", "custmer", "--predict", "count(*) = 0", "--within", "30d"], "customer"),
        (["--for-each", "customer", "--predict", "count(*) = 0", "--within", "soon"], "--within"),
        (["--for-each", "customer", "--predict", "count(*) = 0", "--within", "9d", "--label", "amount"], "own labels"),
        (["--for-each", "customer", "--predict", "count(*) = 0", "--within", "9d", "--as-of", "never"], "--as-of"),
        (["--label", "amount", "--link", "customer", "--as-of", "2024-05-01"], "for a question"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, options, cause):
    orders(60).write_csv(tmp_path / "orders.csv")
    result = command("inspect", tmp_path / "orders.csv", "--time", "placed", *options)
    assert result.status == 2 and cause in result.err, result.err
