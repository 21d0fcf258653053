"""The query that `--sql` writes and the kernels are two statements of the same rules, and must agree on every input."""

import datetime

import numpy as np
import polars as pl
import psycopg
import pytest
from helpers import frames as plain_graph
from test_databases import empty
from worlds import (
    SPELLINGS,
    Shop,
    assert_same_table,
    drawn_label,
    drawn_question,
    every_input,
    frames_of,
    in_duckdb,
    trained,
)

from margat import MargatError
from margat.inputs.input import STATISTICS

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def check(model, frames, seed=0, source=None, **options):
    with every_input(model, seed):
        ours, query = model.inputs(source or frames, **options), model.sql("duckdb", **options)
    assert ours.width > 10
    assert_same_table(in_duckdb(query, frames), ours)


@pytest.mark.parametrize("seed", [0, 1, 2, 6, 8, 9])  # a seed picks a spelling of times, and the questions try them all
def test_every_input_of_a_dated_label(seed):
    schema = drawn_label(seed)
    check(trained(schema), frames_of(schema), seed)


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_every_input_of_a_question(seed):
    schema = drawn_question(seed)
    model, frames = trained(schema), frames_of(schema)
    check(model, frames, seed, as_of=None if seed % 2 else model._run.periods.periods[-1].time)


@pytest.mark.parametrize("seed", range(3))
def test_every_input_of_the_unlabelled_rows_of_a_snapshot(seed):
    schema = Shop(seed, ["date", "clock", "date"][seed]).snapshot(["events", "items", "refers"][seed])
    model, frames = trained(schema), frames_of(schema)
    unlabelled = frames["orders"].filter(pl.col("label").is_null())["id"]
    with every_input(model):
        assert_same_table(in_duckdb(model.sql("duckdb"), frames), model.inputs(frames, unlabelled))


def test_filters_keys_of_several_columns_and_a_number_that_is_worked_out():
    schema = Shop(1).dated_label("items", "events")
    orders, customers, items, events = schema["tables"].values()
    orders |= {"label": "amount * 3 + card", "where": "colour <> 'red'"}
    orders |= {
        "known_at": {},
        "links": {"customer": "customers", "gift,colour": "kind"},
        "ignore": ["label", "judged_at"],
    }
    customers |= {"file": customers["file"].with_columns(code="x" + pl.col("id")), "where": "coalesce(size, 5) > 2"}
    events |= {
        "file": events["file"].with_columns(customer="x" + pl.col("customer")),
        "refers_to": {"customer": "code"},
    }
    items["file"] = items["file"].with_columns(product=pl.col("product").replace("p3", "NULL"))
    schema["label_delay"] = "1d"
    check(trained(schema), frames_of(schema))


def test_a_table_with_no_ids_whose_links_name_rows_that_are_not_there():
    schema = Shop(2).dated_label()
    orders, customers = schema["tables"].values()
    orders["file"] = orders["file"].drop("id").unique(["at", "customer", "card"], keep="first", maintain_order=True)
    customers |= {
        "file": customers["file"].filter(pl.col("id") != "c20").select("id", "size"),
        "time": False,
        "known_at": {},
        "links": {},
    }
    model, frames = trained(schema, drop_unknown_edges=True), frames_of(schema)
    assert model._run.schema.tables["customers"].grows
    with every_input(model):
        ours, queried = model.inputs(frames).drop("id"), in_duckdb(model.sql("duckdb"), frames)
    assert_same_table(queried, ours, ("at", "customer", "card"))


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"edge_type": "kind"}])
def test_a_plain_graph_with_loops(options):
    nodes, edges = plain_graph(90)[:2]
    nodes = nodes.select("id", "size", "colour", label=pl.when(pl.int_range(90) % 4 > 0).then(nodes["age"] > 40))
    pairs = edges[:, :2].rename(dict(zip(edges.columns, ("source", "target"), strict=False)))
    pairs = pl.concat([pairs, pl.DataFrame({"source": ["n0"], "target": ["n0"]})])
    edges = pairs.unique(maintain_order=True).filter(pl.col("source") <= pl.col("target"))
    edges = edges.with_columns(
        weight=np.arange(len(edges)) % 13 / 4, kind=np.array(["a", "b"])[np.arange(len(edges)) % 2]
    )
    model, frames = trained(nodes, edges=edges, **options), {"nodes": nodes, "edges": edges}
    with every_input(model):
        ours = model.inputs(frames, nodes.filter(pl.col("label").is_null())["id"])
        assert_same_table(in_duckdb(model.sql("duckdb"), frames), ours)


@pytest.fixture(scope="module")
def oddly_named():
    """A question whose names and values would be SQL, if they were pasted."""
    table, amount = 'or"ders; --', "a') */ `x` %s"
    orders = Shop(3).frame("orders").select("customer", "at", "colour", pl.col("amount").alias(amount), select="card")
    question = {"for_each": "customer", "predict": "count(*) > 0", "within": "5d"}
    return trained({"tables": {table: {"file": orders, "time": "at"}}, "question": question}), {table: orders}


def test_names_and_values_stay_names_and_values(oddly_named):
    check(*oddly_named)


def test_a_stray_date_is_not_taken_for_the_present(oddly_named):
    model, ((name, orders),) = oddly_named[0], oddly_named[1].items()
    stray = orders[:1].with_columns(at=datetime.datetime(2099, 1, 1))
    check(model, frames := {name: pl.concat([*[orders] * 4, stray])})
    assert model.inputs(frames)["as_of"][0].year == 2024


def test_a_statistic_with_no_sql_is_refused(oddly_named, monkeypatch):
    model = oddly_named[0]
    name = model._run.used_inputs[0].statistic
    monkeypatch.setitem(STATISTICS, name, type(STATISTICS[name])(STATISTICS[name].compute))
    with pytest.raises(MargatError, match=f"can't give this run's inputs of the kind '{name}'"):
        model.sql("duckdb")


def in_postgres(url, query, frames):
    for name, frame in frames.items():
        frame.write_database(name.replace('"', "_"), url, engine="adbc")
    with psycopg.connect(url, options="-c TimeZone=Asia/Kathmandu -c jit=off") as connection:
        for name in (name for name in frames if '"' in name):
            names = map(psycopg.sql.Identifier, (name.replace('"', "_"), name))
            connection.execute(psycopg.sql.SQL("ALTER TABLE {} RENAME TO {}").format(*names))
        found = connection.execute(query)
        return pl.DataFrame(
            found.fetchall(), [each.name for each in found.description], orient="row", infer_schema_length=None
        )


@pytest.mark.parametrize("case", ["label 8", "question 1", "question 2", "question 3", "question 4", "names"])
def test_postgres_gives_the_same_table(case, oddly_named, tmp_path):
    url, (kind, _, seed) = empty("postgres", tmp_path).replace("+psycopg", ""), case.partition(" ")
    schema = {"label": drawn_label, "question": drawn_question}[kind](int(seed)) if seed else None
    model, frames = (trained(schema), frames_of(schema)) if schema else oddly_named
    with every_input(model):
        assert_same_table(in_postgres(url, model.sql("postgres"), frames), model.inputs(frames))
