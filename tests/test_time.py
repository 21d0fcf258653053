"""With a time, the future changes nothing."""

import datetime
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from helpers import command, schema_of, tree_inputs, write_schema
from hypothesis import given, settings
from hypothesis import strategies as st

import margat
from margat import MargatError, NodeClassifier, cross_validate, read_graph
from margat.tables.schemas.clock import duration

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
START, DAYS, TEST_DAY = datetime.date(2024, 1, 1), 60, 48
ROLES = {
    "orders": {"id": "id", "label": "late", "time": "day", "links": {"shop": "shops", "card": "card"}},
    "shops": {"id": "id"},
    "items": {"links": {"order": "orders", "product": "product"}},
    "visits": {"time": "day", "links": {"shop": "shops"}},
    "notes": {"time": "order.day", "links": {"order": "orders"}},
    "refers": {"time": "day", "links": {"first": "orders", "second": "orders"}},
}


def world(seed, first_day=0, orders=240, prefix="o", wild=False):
    """Tables of every kind, from `first_day` on. A `wild` world has other values, scales and types."""
    random = np.random.default_rng(seed)

    def days(count):
        return [START + datetime.timedelta(int(day)) for day in random.integers(first_day, DAYS, count)]

    def pick(stem, among, count):
        return [f"{stem}{number}" for number in random.integers(among, size=count)]

    ids, scale = [f"{prefix}{number}" for number in range(orders)], 1000 if wild else 1
    table = pl.DataFrame(
        {
            "id": ids,
            "day": days(orders),
            "shop": pick("s", 8, orders),
            "card": pick("c", 60 if wild else 30, orders),
            "amount": random.lognormal(size=orders) * scale,
            "way": pick("way ", 40 if wild else 3, orders),
            "late": random.integers(3 if wild else 2, size=orders),
        }
    )
    day = (pl.col("day") - START).dt.total_days()
    split = pl.when(day < 36).then(pl.lit("train")).when(day < TEST_DAY).then(pl.lit("val")).otherwise(pl.lit("test"))
    return {
        "orders": table.with_columns(split=split),
        "shops": pl.DataFrame({"id": [f"s{number}" for number in range(8)], "floor": np.arange(8.0) ** 2}),
        "items": pl.DataFrame(
            {
                "order": random.choice(ids, 2 * orders),
                "product": pick("p", 20 if wild else 9, 2 * orders),
                "pieces": random.random(2 * orders) * scale,
            }
        ),
        "visits": pl.DataFrame(
            {"shop": pick("s", 8, orders), "day": days(orders), "stars": random.random(orders) * scale}
        ),
        "notes": pl.DataFrame({"order": random.choice(ids, orders), "length": random.random(orders) * scale}),
        "refers": pl.DataFrame(
            {"first": random.choice(ids, orders), "second": random.choice(ids, orders), "day": days(orders)}
        ),
    }


WORLD = world(0)


def rewritten(day, seed, size, spared=None):
    """`WORLD` before `day`, and another from then on. The order `spared` stays, with its own items."""
    moment = START + datetime.timedelta(day)
    orders = WORLD["orders"].filter(
        (pl.col("day") < moment) | (pl.col("id") == pl.lit(spared, pl.String)).fill_null(False)
    )
    kept, earlier = orders["id"].to_list(), orders.filter(pl.col("day") < moment)["id"].to_list()
    past = {
        "orders": orders,
        "items": WORLD["items"].filter(pl.col("order").is_in(kept)),
        "visits": WORLD["visits"].filter(pl.col("day") < moment),
        "notes": WORLD["notes"].filter(pl.col("order").is_in(earlier)),
        "refers": WORLD["refers"].filter(
            pl.col("day") < moment, pl.col("first").is_in(kept), pl.col("second").is_in(kept)
        ),
    }
    future = world(seed, day, size, "new", wild=True)
    # Later rows may name earlier ones too.
    future["refers"] = future["refers"].with_columns(first=pl.Series(np.random.default_rng(seed).choice(kept, size)))
    return {"shops": WORLD["shops"]} | {name: pl.concat([future[name], frame]) for name, frame in past.items()}


def graph_of(tables, **options):
    return read_graph(schema_of(tables, ROLES), label_delay="2d", **options)


@pytest.fixture(scope="module")
def model():
    model = NodeClassifier(epochs=4, calibrate=False).fit(graph_of(WORLD))
    assert model.settings["history"] and model._run.blend.reads_labels
    return model


def inputs(model, graph, order):
    """A row's prediction, and every number that the trees read for it."""
    node = np.flatnonzero(graph.ids == order)
    return model.predict_proba(graph)[node], tree_inputs(model, graph).to_numpy()[node]


@settings(max_examples=8)
@given(row=st.integers(0, 239), seed=st.integers(1, 99), size=st.integers(5, 80))
def test_nothing_at_or_after_a_rows_time_changes_its_inputs(model, row, seed, size):
    order, day = WORLD["orders"]["id"][row], (WORLD["orders"]["day"][row] - START).days
    before, after = (inputs(model, graph_of(tables), order) for tables in (WORLD, rewritten(day, seed, size, order)))
    np.testing.assert_allclose(after[0], before[0], atol=1e-5)
    np.testing.assert_array_equal(after[1], before[1])


@pytest.mark.parametrize(("table", "column"), [("orders", "amount"), ("visits", "stars"), ("items", "pieces")])
def test_the_past_does_change_them(model, table, column):
    order = WORLD["orders"].filter(pl.col("id").is_in(WORLD["items"]["order"].to_list())).sort("day")["id"][-1]
    others = pl.col("id") != order if table == "orders" else pl.lit(True)
    tables = WORLD | {table: WORLD[table].with_columns(pl.when(others).then(pl.col(column) + 2).otherwise(column))}
    before, after = (inputs(model, graph_of(each), order) for each in (WORLD, tables))
    assert not np.allclose(after[0], before[0], atol=1e-6) and not np.array_equal(after[1], before[1], equal_nan=True)


@settings(max_examples=3)
@given(seed=st.integers(1, 99), size=st.integers(5, 200), batch_size=st.sampled_from([0, 40]))
def test_nothing_from_the_test_period_changes_the_model(seed, size, batch_size):
    models = [
        NodeClassifier(epochs=2, batch_size=batch_size).fit(graph_of(each))
        for each in (WORLD, rewritten(TEST_DAY, seed, size))
    ]
    assert models[0]._run.encoder == models[1]._run.encoder and models[0]._run.schema == models[1]._run.schema
    np.testing.assert_array_equal(*(each.predict_proba(graph_of(WORLD)) for each in models))


def test_a_label_is_an_input_only_after_its_delay():
    table = pl.DataFrame({"t": np.arange(400), "card": [f"c{t % 8}" for t in range(400)], "label": np.arange(400) % 2})

    def shares(**options):
        graph = read_graph(table, link="card", time="t", **options)
        columns = tree_inputs(NodeClassifier("trees").fit(graph), graph)
        return {column.name: column.to_numpy() for column in columns if "label" in column.name}

    assert not shares()
    known = shares(label_delay=16)["number known of labels through nodes.card, then nodes.card (back)"]
    assert known[:200].tolist() == [sum(earlier + 16 < t for earlier in range(t % 8, t, 8)) for t in range(200)]
    with pytest.raises(MargatError, match="plain numbers"):
        shares(label_delay="3d")


@pytest.mark.parametrize("option", ["time", "split_by"])
def test_the_earliest_rows_train_and_the_latest_test(option):
    orders = WORLD["orders"].drop("split")
    graph = read_graph(orders, label="late", link="card", **{option: "day"})
    train, val, test = (orders["day"].filter(mask) for mask in (graph.train_mask, graph.val_mask, graph.test_mask))
    assert train.max() < val.min() and val.max() < test.min()
    assert len(train) + len(val) + len(test) == len(orders)
    for later, share in ((val, 0.8), (test, 0.9)):  # each cut is on one side or the other of the day that it falls in
        day_before = later.min() - datetime.timedelta(days=1)
        assert (orders["day"] < day_before).mean() <= share <= (orders["day"] <= later.min()).mean()


@pytest.mark.parametrize("split", ["later", "random"])
def test_a_date_is_never_extrapolated(split):
    """Labels drift over the training range, which must not carry later rows ever further."""
    random, rows = np.random.default_rng(0), np.arange(900)
    table = pl.DataFrame(
        {
            "id": rows,
            "joined": [START + datetime.timedelta(int(row) // 3) for row in rows],
            "label": random.random(900) < rows / 1500,
        }
    )
    if split == "later":
        table = table.with_columns(split=np.array(["train"] * 4 + ["val", "test"])[rows // 150])
    ring = pl.DataFrame({"source": rows, "target": np.roll(rows, 1)})
    model = NodeClassifier("mlp", epochs=15).fit(read_graph(table, ring, time=False))
    # Four years hold a whole number of weeks, give or take days, so the cycles stay about where they were.
    soon, later = (
        model.predict_proba(read_graph(table.with_columns(pl.col("joined") + datetime.timedelta(days)), ring))[
            :, 1
        ].mean()
        for days in (1463, 10 * 1463 - 21)
    )
    assert later == pytest.approx(soon, abs=0.01)
    feature = read_graph(table, ring).x[:, 0]
    assert (np.ptp(feature) == 0) == (split == "later")


def test_a_table_without_ids_and_a_store_work_in_every_command(tmp_path):
    tables = {
        "checks": WORLD["orders"].select("day", "shop", "late"),
        "shops": WORLD["shops"],
        "visits": WORLD["visits"],
    }
    roles = {
        "checks": {"label": "late", "time": "day", "links": {"shop": "shops"}},
        "shops": {},
        "visits": {"links": {"shop": "shops"}},
    }
    schema, run = write_schema(tmp_path, tables, roles), tmp_path / "run"
    trained = command("train", schema, "--set", "epochs=2", "--out", run, "--json")
    assert "dated by column 'day'" in trained.err
    assert command("evaluate", run, "--json").json["metrics"] == trained.json["metrics"]
    assert command("predict", run, "--out", tmp_path / "out.csv").status == 0
    out = pl.read_csv(tmp_path / "out.csv", try_parse_dates=True)
    assert out["day", "shop"].equals(tables["checks"]["day", "shop"]) and out["id"].is_unique().all()
    links = {
        each["link"]
        for each in command("explain", run, "--node", out.sort("day")["id"][-1], "--json").json["neighbours"]
    }
    assert links == {"checks.shop", "earlier checks.shop", "earlier visits.shop of checks.shop", None}
    for name, file in (("audit", "audit.csv"), ("report", "report.html")):
        assert command(name, run, "--out", tmp_path / file).status == 0
    store = margat.convert(schema, out=tmp_path / "store")
    np.testing.assert_allclose(NodeClassifier(epochs=2).fit(store).predict_proba(store)[:, 1], out["p_1"], atol=1e-5)


def test_cross_validation_learns_from_earlier_rows_only(monkeypatch):
    graph, fit, folds = graph_of(WORLD), NodeClassifier.fit, []
    monkeypatch.setattr(
        NodeClassifier, "fit", lambda model, fold: folds.append(fold.examples.by_split()) or fit(model, fold)
    )
    assert len(cross_validate(NodeClassifier("trees"), graph, folds=2)["test_score"]) == 2
    days = WORLD["orders"]["day"]
    assert all(days.filter(fold["train"] | fold["val"]).max() < days.filter(fold["test"]).min() for fold in folds)


@pytest.mark.parametrize("delay", ["5min", "5mins", "5 minutes", "300s", "300 secs"])
def test_a_duration_may_be_spelled_out(delay):
    assert duration(delay, SimpleNamespace(unit="s"), "--label-delay") == pytest.approx(300)
