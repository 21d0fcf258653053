"""A question's labels against DuckDB, its windows against plain code, and the questions that are refused."""

import datetime
import re
import shlex

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import command, tree_inputs
from hypothesis import Phase, assume, given, settings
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
numbers = st.builds(
    "{}{}".format,
    st.sampled_from(["count(*)", "count(kind)", "count(distinct kind)", "count(distinct items)"])
    | st.builds(
        "{}({})".format, st.sampled_from(["sum", "avg", "min", "max", "first", "last"]), st.sampled_from(VALUES)
    ),
    st.just("") | st.sampled_from(CONDITIONS).map(" filter (where {})".format),
).map(lambda text: text.replace("count(*)", "count(orders.*)"))
OF_VISITS = ["count(visits.*)", "max(pages)", "sum(pages) filter (where pages > 1)"]
PREDICTED = [
    *("{0}", "{0} > 1.005", "{0} / {1}", "{0} - {2}", "{0} <= 0.505 and {2} < 2 or {1} > 3.005"),
    *("case when {0} > 2.005 then 'high' when {2} > 0 then 'seen' else 'low' end", "coalesce(last(kind), 'none')"),
    *("first(kind)", "mode(kind)", "mode(items) = 1 or last(gift)"),
]
WHERE = [
    *(None, "{0} > 1.005", "{2} > 0 or {0} is null", "last(kind) <> 'cake' and customer <> 'c1'"),
    "count(*) filter (where placed >= now() - interval '20 days') >= 2",
    "max(seen) > now() - interval 1 month or date_diff('day', min(placed), now()) > 30",
]


def drawn_visits(seed):
    random = np.random.default_rng(seed + 1)
    seen = [START + datetime.timedelta(hours=int(each)) for each in random.integers(24 * 119, size=200)]
    customers = [f"c{number}" for number in random.geometric(0.04, 200)]
    return pl.DataFrame({"customer": customers, "seen": seen, "pages": random.integers(1, 5, 200)})


def in_duckdb(expression, rows):
    """Each aggregate becomes a query of its own, over those of the entity's `rows` that it is about."""

    def query(match):
        function, value, condition = match[1], re.sub(r"\w+\.\*", "*", match[2]), match[3] or ""
        table, time = ("visits", "seen") if re.search("visits|pages|seen", match[0]) else ("orders", "placed")
        order = {"first": f"{time}, {value}", "last": f"{time}, {value} nulls first", "mode": value}.get(function)
        call = f"{function}({value}{f' order by {order}' if order else ''}){condition}"
        call = f"coalesce({call}, 0)" if function == "sum" else call
        return f"(select {call} from {table} t where t.customer = e.customer and {rows.format(time=time)})"

    inside = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*"
    pattern = rf"(count|sum|avg|min|max|first|last|mode)\(({inside})\)( filter \({inside}\))?"
    expression = re.sub(r" / (.*)", r" / nullif(\1, 0)", expression)
    return re.sub(pattern, query, expression).replace("now()", "e.moment")


@settings(max_examples=30, phases=[Phase.generate])  # to shrink a failure takes minutes
@given(
    seed=st.integers(0, 1000),
    parts=st.tuples(numbers, numbers, st.sampled_from(OF_VISITS)),
    predict=st.sampled_from(PREDICTED),
    where=st.sampled_from(WHERE),
    lengths=st.sampled_from(
        [("7 days", "0 days"), ("10 days", "4 days"), ("24 days", "0 days"), ("1 month", "0 days")]
    ),
    whole_days=st.booleans(),
)
def test_every_label_and_every_where_is_duckdbs_answer(seed, parts, predict, where, lengths, whole_days):
    rows, visits = drawn_rows(seed, whole_days=whole_days), drawn_visits(seed)
    predict, where, (within, after) = predict.format(*parts), where and where.format(*parts), lengths
    if within == "1 month":  # which needs a longer history
        rows, visits = (
            pl.concat([table, table.with_columns(pl.col(time).dt.offset_by("120d"))])
            for table, time in ((rows, "placed"), (visits, "seen"))
        )
    tables = {"orders": {"file": rows, "time": "placed"}, "visits": {"file": visits, "time": "seen"}}
    try:
        graph = read_graph(
            {"tables": tables}, for_each="customer", predict=predict, where=where, within=within, after=after
        )
    except MargatError as error:
        assume(not re.search("in (every|the) windows? that train|No entity", str(error)))
        raise
    actual = dict(zip(graph.ids, np.array(graph.classes)[graph.y] if graph.classes else graph.y, strict=True))
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(
        "create table orders(customer text, placed timestamp, price double, items int, kind text, gift bool)"
    )
    connection.register("given", rows).register("given_visits", visits)
    connection.execute("insert into orders from given; create table visits as from given_visits")
    opens = f"e.moment + interval '{after}'"
    label = in_duckdb(predict, f"{{time}} >= {opens} and {{time}} < {opens} + interval '{within}'")
    is_kept = in_duckdb(where or "true", "{time} < e.moment")
    query = f"""select e.customer || '@' || e.moment::date, ({label})::{"text" if graph.classes else "double"} as label
        from (select distinct customer, moment from (select customer, placed from orders union all
            select customer, seen from visits), (select unnest(?)::timestamp as moment) where placed < moment) e
        where customer is not null and ({is_kept})"""
    times = [
        graph.dataset.database.schema.question.time_text(each) for each in graph.dataset.database.schema.question.times
    ]
    expected = {name: label for name, label in connection.execute(query, [times]).fetchall() if label is not None}
    if "(other)" in actual.values():
        expected = {name: label if label in graph.classes else "(other)" for name, label in expected.items()}
    assert actual == (expected if graph.classes else pytest.approx(expected, rel=1e-5, abs=1e-5))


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
        ({"predict": "amount"}, "no aggregate"),
        ({"predict": "median(amount)"}, "The aggregates are"),
        ({"predict": "last(amount order by amount)"}, "always go by time"),
        ({"predict": "count(*) filter (where placed > now())"}, "is for --where"),
        ({"predict": "max(placed)"}, "has the type TIMESTAMP"),
        ({"where": "delivery = 'late'"}, "outside any aggregate"),
        ({"where": "count(*)"}, "not true or false"),
        ({"where": "sum(amont) > 50"}, "no such column.*amount"),
        ({"where": "max(placed) > 5"}, "can't be worked out"),
        ({"after": "100d"}, "--after 100d is too long"),
        ({"every": "1y"}, "--every 1y is too long"),
        ({"every": "1s"}, "the limit is"),
        ({"within": "1y"}, "too long"),
        ({"predict": "sum(max(amount))"}, "may not"),
        ({"predict": "count(*) = 0; drop table orders"}, "second statement"),
        ({"predict": "sum((select 1))"}, "subquery"),
        ({"predict": "count(*) filter (where customer in (select 1))"}, "subquery"),
        ({"predict": "count(read_text('notes.txt'))"}, "may not"),
        ({"predict": "sum(amont)"}, "no such column.*amount"),
        ({"predict": "sum(delivery)"}, "needs numbers in delivery"),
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
    assert len(set(read_graph(tmp_path / "orders.csv", **ASK | changes | {flag: shlex.split(value)[0]}).y)) > 1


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
