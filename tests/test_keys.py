"""Keys of several columns, and the one route by which Python, the command and the server read a run's tables."""

import datetime
import sqlite3

import numpy as np
import polars as pl
import pytest
from helpers import command, frames, schema_of, write_schema

from margat import MargatError, NodeClassifier, read_graph
from margat.server.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

RANDOM = np.random.default_rng(0)
HOURS = pl.DataFrame({"hour": [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=each) for each in range(100)]})
WEATHER = pl.DataFrame({"origin": ["a", "a,b", "b"]}).join(HOURS, how="cross").with_columns(rain=RANDOM.random(300))
FLIGHTS = WEATHER[RANDOM.integers(300, size=500)].select(
    "origin",
    "hour",
    number=pl.int_range(500),
    leaves=pl.col("hour") + datetime.timedelta(minutes=30),
    delay=RANDOM.random(500),
    late=pl.col("rain") > 0.5,
)
SEATS = pl.DataFrame({"booking": np.arange(500), "number": np.arange(500), "row": RANDOM.random(500)})
TABLES = {
    "flights": FLIGHTS,
    "weather": WEATHER,
    "bookings": pl.DataFrame({"id": np.arange(500), "origin": FLIGHTS["origin"]}),
    "seats": SEATS,
}
ROLES = {
    "flights": {
        "id": ["origin", "number"],
        "label": "late",
        "time": "leaves",
        "links": {"origin,hour": "weather", "origin": "airport"},
        "known_at": {"delay": "1h"},
    },
    "weather": {"id": ["origin", "hour"]},
    "bookings": {},
    "seats": {"links": {"booking.origin,number": "flights", "booking": "bookings"}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flights")
    result = command(
        "train", write_schema(folder, TABLES, ROLES), "--set", "epochs=2", "--out", folder / "run", "--json"
    )
    assert result.json["metrics"]["test"]["roc_auc"] > 0.97
    return NodeClassifier.load(folder / "run"), folder


def test_a_key_matches_whatever_the_spelling_of_its_parts(trained, tmp_path):
    model, folder = trained
    expected = model.predict_table(folder / "schema.toml")
    respelled = FLIGHTS.with_columns(pl.col("hour").dt.strftime("%F %H:%M"), pl.col("number").cast(float))
    np.testing.assert_allclose(
        model.predict_proba(TABLES | {"flights": respelled})[:, 1], expected["p_true"], atol=1e-5
    )
    assert expected["id"].is_unique().all() and expected["origin"].equals(FLIGHTS["origin"])
    summary = command("inspect", folder / "schema.toml", "--schema-out", tmp_path / "again.toml", "--json").json
    assert {link["matched"] for table in summary["tables"] for link in table["links"]} == {500}
    np.testing.assert_array_equal(
        read_graph(tmp_path / "again.toml").edge_index, read_graph(folder / "schema.toml").edge_index
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flights": {"links": {"origin": "weather"}}}, "has 1 columns, and the id of weather, 'origin,hour', has 2"),
        ({"flights": {"links": {"hour,origin": "weather"}}}, "Check that the column holds that table's ids"),
        ({"weather": {"id": ["origin", "huor"]}}, "no column is named 'huor'"),
        ({"flights": {"id": ["origin", "hour"]}}, "both have the id"),
    ],
)
def test_a_bad_key_gets_one_clear_error(changes, message):
    with pytest.raises(MargatError, match=message):
        read_graph(schema_of(TABLES, ROLES, **changes))


def test_a_databases_foreign_keys_may_have_several_columns_in_any_order(tmp_path):
    with sqlite3.connect(tmp_path / "air.db") as connection:
        connection.execute("CREATE TABLE weather (origin, hour, rain, PRIMARY KEY (origin, hour))")
        connection.execute(
            "CREATE TABLE flights (port, slot, label, FOREIGN KEY (slot, port) REFERENCES weather (hour, origin))"
        )
        connection.execute("CREATE TABLE alerts (port, slot, FOREIGN KEY (port, slot) REFERENCES weather)")
        for name, frame in (
            ("weather", WEATHER),
            ("flights", FLIGHTS["origin", "hour", "late"]),
            ("alerts", WEATHER["origin", "hour"]),
        ):
            marks = ", ".join("?" * frame.width)
            connection.executemany(f"INSERT INTO {name} VALUES ({marks})", frame.cast({"hour": str}).rows())
    connection.close()
    graph = read_graph(f"sqlite:///{tmp_path / 'air.db'}", table="flights", time=False)
    assert graph.num_edges == 800 and NodeClassifier("trees").fit(graph).score(graph) > 0.9


def test_python_the_command_and_the_server_read_new_rows_alike(trained, tmp_path):
    model, folder = trained
    last = FLIGHTS.sort("leaves").tail(1).with_columns(number=900, late=None, delay=None)
    seat = SEATS.filter(booking=FLIGHTS.sort("leaves")["number"][-1]).with_columns(number=900)
    tables = TABLES | {
        "flights": pl.concat([FLIGHTS, last], how="vertical_relaxed"),
        "seats": pl.concat([SEATS, seat], how="vertical_relaxed"),
    }
    write_schema(tmp_path, tables, ROLES).unlink()
    assert command("predict", folder / "run", tmp_path, "--out", tmp_path / "out.parquet").status == 0
    expected = pl.read_parquet(tmp_path / "out.parquet")["p_true"]
    as_pandas = {name: frame.to_pandas() for name, frame in tables.items()}
    as_paths = {name: tmp_path / f"{name}.csv" for name in tables}
    for source in (tables, as_pandas, as_paths, tmp_path, str(tmp_path)):
        np.testing.assert_allclose(model.predict_proba(source)[:, 1], expected, atol=1e-5)
    row = last.drop("late", "delay").with_columns(pl.col("hour", "leaves").dt.strftime("%FT%T")).to_dicts()
    answers, _ = Scorer(model._run, folder).predict([], {"flights": row, "seats": seat.to_dicts()})
    assert answers[0]["p_true"] == pytest.approx(expected[-1], abs=1e-5) and answers[0]["id"].endswith(",900")


def test_a_source_that_lacks_a_table_is_told_which(trained, tmp_path):
    model = trained[0]
    for source, message in ((FLIGHTS, "a table 'weather'"), (tmp_path, "flights, weather"), (3, "not int")):
        with pytest.raises(MargatError, match=message):
            model.predict(source)


def test_a_node_table_and_an_edge_table_need_no_graph_either():
    nodes, edges = frames(60)
    model = NodeClassifier("trees").fit(graph := read_graph(nodes, edges))
    np.testing.assert_array_equal(model.predict_proba({"nodes": nodes, "edges": edges}), model.predict_proba(graph))
    with pytest.raises(MargatError, match="'edges' is missing"):
        model.predict(nodes)
