"""Ways in which real tables say, or fail to say, when something was known. Every label here is a coin toss."""

import datetime
import os
import sqlite3
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sql
from helpers import command, require, schema_of, tree_inputs, write_schema

from margat import MargatError, MargatWarning, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

COUNT, HOUR, DAY = 1200, datetime.timedelta(hours=1), datetime.timedelta(1)
RANDOM = np.random.default_rng(0)
NOON = pl.Series([datetime.datetime(2024, 1, 1, 12) + int(day) * DAY for day in RANDOM.integers(200, size=COUNT)])
PEOPLE = pl.DataFrame(
    {
        "person": [f"p{number}" for number in range(COUNT)],
        "asked": NOON,
        "noise": RANDOM.random(COUNT),
        "label": RANDOM.random(COUNT) < 0.5,
    }
)
LEAVERS = PEOPLE.filter("label")
EXAMPLES = {"label": "label", "time": "asked", "links": {"person": "people"}}
EVENTS = {"links": {"person": "people"}}
ASKED = pl.col("asked")


def schema(other, roles=EVENTS, examples=PEOPLE, name="events", **changes):
    return schema_of({"examples": examples, name: other}, {"examples": EXAMPLES | changes, name: roles})


def events(time, name="ts"):
    """Everyone has an event a week before they are asked about, and those who leave have one more."""
    before = PEOPLE.select("person", asked=ASKED - 7 * DAY - pl.int_range(COUNT) % 5 * HOUR)
    return pl.concat([before, LEAVERS.select("person", asked=ASKED + 6 * HOUR)]).select("person", time.alias(name))


def roc_auc(graph):
    return NodeClassifier("trees").fit(graph).evaluate(graph)["test"]["roc_auc"]


def assert_chance(source, **options):
    assert abs(roc_auc(read_graph(source, **options)) - 0.5) < 0.17


def warned(graph, model=None):
    with warnings.catch_warnings(record=True, action="always", category=MargatWarning) as caught:
        (model or NodeClassifier("trees")).fit(graph)
    return " ".join(str(each.message) for each in caught)


def test_these_tables_do_give_the_answer_once_it_is_in_the_past():
    assert roc_auc(read_graph(schema(events(ASKED - 7 * HOUR)))) > 0.99


SPELLINGS = {
    "a date": ASKED.dt.date(),
    "a date as text": ASKED.dt.strftime("%d %B %Y"),
    "midnight": ASKED.dt.truncate("1d"),
    "midnight as text": ASKED.dt.strftime("%Y-%m-%dT00:00:00.000"),
    "midnight in a zone": ASKED.dt.truncate("1d").dt.epoch("s"),
    "some dates among times": pl.when(ASKED.dt.hour() == 18)
    .then(ASKED.dt.strftime("%F"))
    .otherwise(ASKED.dt.strftime("%F %T")),
    "a packed date": ASKED.dt.strftime("%Y%m%d").cast(int),
    "seconds": ASKED.dt.epoch("s"),
    "seconds from the farthest zone": (ASKED - 14 * HOUR).dt.epoch("s"),
    "milliseconds": ASKED.dt.epoch("ms"),
    "nanoseconds": ASKED.dt.epoch("ns"),
    "seconds as text": ASKED.dt.epoch("s").cast(str),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_evening_is_hidden_at_noon_and_last_week_is_seen(spelling):
    graph = read_graph(schema(events(SPELLINGS[spelling], "seen")))
    inputs = tree_inputs(NodeClassifier("trees").fit(graph), graph)
    assert inputs["count through examples.person, then events.person (back)"].to_list() == [1] * COUNT


def test_seconds_meet_milliseconds_on_one_clock():
    examples = PEOPLE.with_columns(ASKED.dt.epoch("ms"))
    model = NodeClassifier("trees").fit(
        read_graph(schema(events(ASKED.dt.epoch("s")), examples=examples), label_delay="2d")
    )
    as_trained, in_seconds = (
        tree_inputs(model, {"examples": each, "events": events(ASKED.dt.epoch("ms"))})
        for each in (examples, PEOPLE.with_columns(ASKED.dt.epoch("s")))
    )
    assert as_trained["count through examples.person, then events.person (back)"].to_list() == [1] * COUNT
    np.testing.assert_allclose(in_seconds, as_trained, rtol=1e-5)


IN_BERLIN = ASKED.dt.replace_time_zone("Europe/Berlin")
DAY_NUMBER = (ASKED - datetime.datetime(2023, 1, 1)).dt.total_days()
ZONED_IN_PANDAS = pd.DataFrame({"person": PEOPLE["person"].to_list(), "ts": pd.to_datetime(NOON.to_list(), utc=True)})
PART_ZONED = ASKED.dt.strftime("%F %T") + pl.when(ASKED.dt.hour() == 18).then(pl.lit("Z")).otherwise(pl.lit(""))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (schema(events(IN_BERLIN)), "'ts' has a time zone, and .*'asked' has none"),
        (schema(ZONED_IN_PANDAS), "'ts' has a time zone"),
        (schema(events(PART_ZONED)), "'ts'.*has no time zone, and other rows have one"),
        (schema(events(DAY_NUMBER, "day")), "'day' looks like a time.*time = false"),
        (schema(events(ASKED.dt.strftime("%Y-%m"), "billed")), "'billed' looks like a time"),
        (schema(events(DAY_NUMBER), EVENTS | {"time": "ts"}), "'asked' holds dates, and .*'ts' holds numbers"),
        (schema(events(ASKED), examples=PEOPLE.with_columns(asked=DAY_NUMBER)), "'ts' holds dates"),
        (
            schema(events(DAY_NUMBER * 1440), EVENTS | {"time": "ts"}, PEOPLE.with_columns(asked=DAY_NUMBER)),
            "'ts' reaches .* different units",
        ),
        (schema(events(ASKED).with_columns(paid="ts")), "has the dates ts, paid"),
        (
            schema(PEOPLE.select(id="person", last_seen=ASKED + (pl.col("label") + 1) * DAY * 9), {}, name="people"),
            "'last_seen' looks like its time, but other rows link to",
        ),
        (schema(events(pl.when(ASKED.dt.hour() != 18).then(ASKED))), "column 'ts': the empty cell is not a time"),
        (
            schema(events(ASKED), EVENTS | {"time": 60}),
            "events.time: It takes the name of a column, in quotes, or false",
        ),
        (schema(events(ASKED), EVENTS | {"known_at": {"tz": "1d"}}), "no column is named 'tz'"),
        (schema(events(ASKED), known_at={"asked": "1d"}), "must be known with its row"),
        (schema(events(ASKED), known_at={"noise": "3 moons"}), "Write it as 30d"),
        (schema(events(ASKED), time=False, known_at={"noise": "1d"}), "needs a `time`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_that_cannot_be_compared_are_refused(source, message):
    with pytest.raises(MargatError, match=message):
        read_graph(source)


def test_time_false_settles_a_table():
    graph = read_graph(schema(events(DAY_NUMBER, "day"), EVENTS | {"time": False}))
    assert "events.day" in NodeClassifier("trees").fit(graph)._run.findings.unchanging


ENDED = pl.when("label").then(ASKED + 20 * DAY)
SUBSCRIPTIONS = PEOPLE.select("person", valid_from=ASKED - 30 * DAY, valid_to=ENDED)
DATED = EVENTS | {"time": "valid_from"}


@pytest.mark.parametrize(
    "source",
    [
        schema(SUBSCRIPTIONS, DATED),
        schema(SUBSCRIPTIONS.with_columns(pl.col("valid_to").dt.epoch("s")), DATED),
        schema(SUBSCRIPTIONS.with_columns(pl.col("valid_to").fill_null(datetime.datetime(9999, 12, 31))), DATED),
        schema(SUBSCRIPTIONS, DATED | {"known_at": {"valid_to": "valid_to"}}),
        schema(SUBSCRIPTIONS.select("valid_to", id="person"), {"time": False}, name="people"),
        schema(SUBSCRIPTIONS.drop("valid_to"), DATED, PEOPLE.with_columns(valid_to=ENDED)),
        schema(
            SUBSCRIPTIONS.drop("valid_to"), DATED, PEOPLE.with_columns(valid_to=pl.when("label").then(ASKED.dt.date()))
        ),
    ],
    ids=[
        "a date",
        "a stamp",
        "the end of time",
        "known_at",
        "in an undated table",
        "in the own row",
        "on the same day",
    ],
)
def test_a_date_that_only_those_who_leave_have_tells_nothing(source):
    assert_chance(source)


def test_known_ahead_keeps_a_date_and_inspect_says_what_was_left_out(tmp_path):
    assert roc_auc(read_graph(schema(SUBSCRIPTIONS, DATED | {"known_ahead": ["valid_to"]}))) > 0.99
    tables = {"examples": PEOPLE, "events": SUBSCRIPTIONS, "people": PEOPLE.select(id="person", size="noise")}
    roles = {"examples": EXAMPLES | {"known_at": {"noise": "3h"}}, "events": DATED, "people": {"time": False}}
    out = command("inspect", write_schema(tmp_path, tables, roles), "--schema-out", tmp_path / "again.toml").out
    for text in (
        "events: left out for lying in the future: valid_to",
        "taken never to change",
        "noise at 3h",
        "(in order of time)",
    ):
        assert text in out
    assert (read_graph(tmp_path / "again.toml").x != read_graph(tmp_path / "schema.toml").x).nnz == 0


def test_a_date_that_was_past_in_training_is_hidden_where_a_new_row_has_it_in_the_future():
    past = PEOPLE.with_columns(joined=ASKED - pl.int_range(COUNT) % 50 * DAY - DAY)
    model = NodeClassifier("trees").fit(read_graph(past, link="person", time="asked"))
    later, empty = (
        tree_inputs(model, past.with_columns(joined=each)) for each in (ASKED + DAY, pl.lit(None, pl.Datetime))
    )
    np.testing.assert_array_equal(later, empty)
    assert later["joined"].n_unique() == 1 < tree_inputs(model, past)["joined"].n_unique()


def test_a_link_that_is_filled_in_later_is_hidden_until_then():
    examples = PEOPLE.with_columns(agent=pl.when("label").then(pl.lit("recovery")))
    options = {"examples": examples, "links": {"person": "people", "agent": "agents"}}
    assert roc_auc(read_graph(schema(events(ASKED), **options), keep="agent")) > 0.99
    assert_chance(schema(events(ASKED), **options, known_at={"agent": "1d"}))


def test_an_undated_row_that_joins_an_example_to_a_later_row_is_hidden():
    tables = {
        "examples": PEOPLE.rename({"person": "id"}).with_columns(ASKED.dt.date()),
        "complaints": LEAVERS.select(id="person", day=ASKED.dt.date()),
        "joins": LEAVERS.select(example="person", complaint="person", kind=pl.lit("a")),
    }
    roles = {"examples": {"label": "label", "time": "asked"}, "complaints": {"time": "day"}}
    for more in ({}, {"kind": "kinds"}):  # as a table of edges, and as one of nodes
        assert_chance(
            schema_of(tables, roles | {"joins": {"links": {"example": "examples", "complaint": "complaints"} | more}})
        )


def test_integers_in_a_timestamp_column_of_sqlite(tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as connection:
        connection.execute("CREATE TABLE examples (person TEXT PRIMARY KEY, asked DATETIME, noise REAL, label INT)")
        connection.execute("CREATE TABLE events (person TEXT REFERENCES examples, moment TIMESTAMP)")
        connection.executemany("INSERT INTO examples VALUES (?, ?, ?, ?)", PEOPLE.with_columns(ASKED.cast(str)).rows())
        connection.executemany("INSERT INTO events VALUES (?, ?)", events(ASKED.dt.epoch("s")).rows())
    connection.close()
    assert_chance(f"sqlite:///{tmp_path / 'shop.db'}", table="examples", time="asked")


def test_the_partitions_of_a_table_in_postgresql_are_not_read_as_other_tables():
    require(url := os.environ.get("MARGAT_TEST_POSTGRES"), "MARGAT_TEST_POSTGRES names no PostgreSQL server")
    engine = sql.create_engine(url)
    statements = """
        DROP SCHEMA IF EXISTS parted CASCADE; CREATE SCHEMA parted; SET search_path = parted;
        CREATE TABLE people (id text PRIMARY KEY);
        CREATE TABLE examples (person text REFERENCES people, noise float, label bool) PARTITION BY RANGE (noise);
        CREATE TABLE low PARTITION OF examples FOR VALUES FROM (0) TO (0.5);
        CREATE TABLE high PARTITION OF examples DEFAULT"""
    with engine.begin() as connection:
        for statement in statements.split(";"):
            connection.execute(sql.text(statement))
        connection.execute(sql.text("INSERT INTO people VALUES (:person)"), PEOPLE[["person"]].to_dicts())
        connection.execute(
            sql.text("INSERT INTO examples VALUES (:person, :noise, :label)"), PEOPLE.drop("asked").to_dicts()
        )
    engine.dispose()
    assert_chance(f"{url}?options=-csearch_path%3Dparted", table="examples")


# What no rule can prove


@pytest.mark.parametrize("model", ["trees", "mlp"])
def test_a_near_copy_of_the_label_in_another_table_is_named(model):
    status = PEOPLE.select("person", outcome=pl.col("label") + pl.col("noise"), other=pl.col("noise").reverse())
    roles = {"accounts": {"id": "person", "label": "label"}, "status": {"links": {"person": "accounts"}}}
    graph = read_graph(schema_of({"accounts": PEOPLE, "status": status}, roles), time=False)
    text = warned(graph, NodeClassifier(model, epochs=1))
    assert "'status.outcome' all but gives the answer" in text and "other" not in text


def test_a_link_or_a_near_copy_of_a_number_is_named_and_an_honest_column_is_not():
    linked = PEOPLE.with_columns(queue=pl.format("{}{}", "label", pl.int_range(COUNT) % 2))
    assert "queue" in warned(read_graph(linked, link="queue"))
    for strength, is_named in ((3, True), (1, False)):
        amounts = PEOPLE.with_columns(label=strength * pl.col("noise") + np.random.default_rng(1).random(COUNT))
        assert (
            "'noise' all but gives" in warned(read_graph(amounts, link="person"), NodeRegressor("trees"))
        ) == is_named


def test_a_columns_share_is_summed_over_its_aggregates_and_what_never_changes_is_named(tmp_path):
    random = np.random.default_rng(1)
    people = PEOPLE.select(
        id="person", total=pl.col("label") + 0.7 * random.normal(size=COUNT), height=random.random(COUNT)
    )
    path = write_schema(tmp_path, {"examples": PEOPLE, "people": people}, {"examples": EXAMPLES, "people": {}})
    trained = command("train", path, "--model", "trees", "--out", tmp_path / "run")
    assert "Taken never to have changed: people.total (" in trained.out
    assert "rests on columns of people that are taken never to have changed: people.total" in warned(read_graph(path))
    model = NodeClassifier.load(tmp_path / "run")
    shares = model._run.findings.shares
    assert sum("people.total" in name for name in tree_inputs(model, path).columns) == 4
    assert shares["people.total"] > 0.6 and sum(shares.values()) == pytest.approx(1)
    assert command("report", tmp_path / "run", "--out", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert "<b>Warning:</b>" in page and "What is taken never to have changed" in page
