"""A column that is the label in disguise is left out, unless the user keeps it."""

import logging

import numpy as np
import polars as pl
import pytest
from helpers import command, frames, schema_of, shop, write_tables

from margat import MargatError, NodeClassifier, read_graph

LABEL, ROW = pl.col("label"), pl.int_range(pl.len())
DISGUISES = {
    "a copy": LABEL,
    "a recoding": LABEL.replace_strict({"art": 7, "law": 8, "sport": 9}, default=None),
    "several statuses for each class": pl.format("{} {}", LABEL, ROW // 3 % 4),
    "one class as a flag": LABEL == "law",
    "a copy with a slip": pl.when(ROW == 0).then(pl.lit("law")).otherwise(LABEL),
    "an amount that only one class has": pl.when(LABEL == "law").then(ROW * 1.5),
    "an amount that is 0 for the others": pl.when(LABEL == "law").then(ROW * 1.5).otherwise(0),
    "a text that only one class has": pl.when(LABEL == "law").then(pl.format("closed by the desk in week {}", ROW)),
    "filled only where the label is": pl.when(LABEL.is_not_null()).then(ROW % 7 * 1.5),
}


def partly_labelled():
    nodes, edges = frames()
    return nodes.with_columns(label=pl.when(ROW % 11 < 10).then(LABEL)), edges


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_label_changes_no_feature(disguise):
    nodes, edges = partly_labelled()
    with_copy = nodes.with_columns(outcome=DISGUISES[disguise])
    graph, clean = read_graph(with_copy, edges), read_graph(nodes, edges)
    assert graph.x.shape == clean.x.shape and any("'outcome' is left out" in note for note in graph.notes)
    assert read_graph(with_copy, edges, keep="outcome").x.shape[1] > clean.x.shape[1]


@pytest.mark.parametrize(
    ("label", "copy"),
    [
        (pl.col("size"), LABEL * 100 + 3),
        (pl.col("size"), pl.when(LABEL.max() > LABEL).then(LABEL).otherwise(-99)),
        (ROW % 3 + 0.5, LABEL.replace_strict({0.5: "poor", 1.5: "fair", 2.5: "good"})),
    ],
    ids=["in other units", "with a slip", "in words"],
)
def test_a_disguised_number_is_a_copy(label, copy):
    nodes, edges = frames()
    table = nodes.with_columns(label=label).with_columns(outcome=copy)
    graph = read_graph(table, edges, types={"label": "number"})
    assert any("'outcome' is left out" in note for note in graph.notes)


def test_a_copy_in_a_table_with_a_row_for_each_label_is_left_out():
    tables = shop()
    tables["cases"] = tables["accounts"].filter(is_fraud=1).select("account_id", loss=pl.col("age") * 1.5)
    schema = schema_of(tables)
    schema["tables"]["cases"] = {"file": tables["cases"], "links": {"account_id": "accounts"}}
    assert any("'loss (cases)' is left out" in note for note in read_graph(schema).notes)


def test_strong_columns_and_rows_of_which_nothing_is_known_are_no_copies():
    nodes, edges = partly_labelled()
    strong = nodes.with_columns(hint=pl.when(ROW % 10 > 0).then(LABEL).otherwise(pl.lit("art")).fill_null("law"))
    bare = nodes.with_columns(pl.when(LABEL.is_not_null()).then(pl.col("size", "age", "colour", "title")))
    for table in (strong, bare):
        assert not [note for note in read_graph(table, edges).notes if "left out" in note]


def test_the_test_labels_do_not_decide_what_is_a_copy():
    nodes, edges = frames()
    nodes = nodes.with_columns(outcome=pl.when(pl.col("split") == "train").then(LABEL).otherwise(pl.lit("art")))
    assert any("'outcome' is left out" in note for note in read_graph(nodes, edges).notes)


def test_the_command_and_python_both_tell_of_it_and_a_schema_remembers_what_is_kept(tmp_path, caplog):
    nodes, edges = frames()
    write_tables(tmp_path, (nodes.with_columns(outcome=LABEL), edges))
    said = command("train", tmp_path, "--model", "trees", "--out", tmp_path / "run").err
    assert said.count("--keep 'outcome'") == 1 and not caplog.records
    with caplog.at_level(logging.WARNING, "margat"):
        NodeClassifier("trees").fit(read_graph(tmp_path))
    assert "--keep 'outcome'" in caplog.text
    assert command("inspect", tmp_path, "--keep", "outcome", "--schema-out", tmp_path / "schema.toml").status == 0
    assert np.shape(read_graph(tmp_path / "schema.toml").x)[1] > read_graph(tmp_path).x.shape[1]
    assert "Did you mean 'outcome'" in command("inspect", tmp_path, "--keep", "outcomes").err


def test_a_copy_of_labels_that_are_given_later_is_left_out():
    nodes, edges = frames()
    graph = read_graph(nodes, edges)
    relabelled = graph.with_labels(nodes["colour"].to_numpy())
    assert any("'colour' is left out" in note for note in relabelled.notes)
    assert relabelled.x.shape == read_graph(nodes, edges, ignore="colour").x.shape != graph.x.shape


def test_a_link_that_only_one_class_has_stops_training_unless_it_is_kept():
    nodes = frames()[0].with_columns(case=pl.when(LABEL == "law").then(pl.format("case {}", ROW % 5)))
    with pytest.raises(MargatError, match="Whether the link 'case' is filled tells the label"):
        NodeClassifier("trees").fit(read_graph(nodes, link="case"))
    graph = read_graph(nodes, link="case", keep="case")
    assert NodeClassifier("trees").fit(graph).score(graph) > 0.5
