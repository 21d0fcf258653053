"""Between training and prediction: a run reads new tables as it read its own, and knows what it learned from."""

import datetime
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import command, communities, dense, frames, masks, write_tables
from hypothesis import given, settings
from hypothesis import strategies as st

import margat
from margat import Graph, MargatError, MargatWarning, NodeClassifier, read_graph

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")
NODES, EDGES = frames(90)


def written_probabilities(run, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        result = command("predict", run, *arguments, "--out", out := Path(folder, "out.parquet"))
        assert result.status == 0, result.err
        return pl.read_parquet(out).select("^p_.*$").to_numpy()


@pytest.fixture(scope="module")
def drawn():
    """A model with label inputs, whose split was drawn."""
    graph = read_graph(NODES.drop("split"), EDGES)
    return NodeClassifier(epochs=5, label_inputs=True).fit(graph), graph


def sizes(metrics):
    return {split: scores["nodes"] for split, scores in metrics.items()}


def test_ids_keep_their_split(drawn, tmp_path):
    model, graph = drawn
    model.save(tmp_path / "run")
    nodes, expected = NODES.drop("split"), model.evaluate(graph)
    assert sizes(expected) == {"train": 72, "val": 9, "test": 9}
    backwards = command("evaluate", tmp_path / "run", write_tables(tmp_path, (nodes.reverse(), EDGES)), "--json")
    assert backwards.json["metrics"]["test"]["per_class"] == expected["test"]["per_class"]
    corrected = nodes.with_columns(label=pl.when(id="n0").then(pl.lit("law")).otherwise("label"))
    assert sizes(model.evaluate(read_graph(corrected, EDGES))) == sizes(expected)
    grown = pl.concat([nodes.head(5).with_columns(id=pl.col("id") + "-new"), nodes])
    assert sizes(model.evaluate(read_graph(grown, EDGES))) == {"train": 72, "val": 9, "test": 14}


def test_a_split_column_cannot_make_a_learned_label_a_test(drawn):
    with pytest.warns(MargatWarning, match="learned from 81 of this graph's test nodes"):
        metrics = drawn[0].evaluate(read_graph(NODES.with_columns(split=pl.lit("test")), EDGES))
    assert sizes(metrics) == {"train": 72, "val": 9, "test": 9}


def test_numbered_nodes_keep_their_split_only_in_the_same_graph():
    x, edges, y = communities(90)
    model = NodeClassifier(epochs=2).fit(Graph(x, edges, y))
    assert sizes(model.evaluate(Graph(x, edges[:, 9:], np.r_[1, y[1:]], seed=5))) == {"train": 72, "val": 9, "test": 9}
    assert sizes(model.evaluate(Graph(*communities(90, seed=1)[:2], y[::-1]))) == {"test": 90}


def test_row_order_changes_nothing_when_labels_are_inputs(drawn):
    model, graph = drawn
    order = np.random.default_rng(0).permutation(90)
    shuffled = read_graph(NODES.drop("split")[order], EDGES.reverse())
    np.testing.assert_allclose(model.predict_proba(shuffled), model.predict_proba(graph)[order], atol=1e-5)


def test_scoring_reads_no_held_out_label_and_predicting_reads_all_of_a_drawn_split(drawn):
    model, graph = drawn
    other = NODES.drop("split").with_columns(
        label=pl.when(pl.Series(graph.test_mask)).then(pl.lit("art")).otherwise("label")
    )
    other = read_graph(other, EDGES)
    assert model.evaluate(other)["val"] == model.evaluate(graph)["val"]
    assert not np.allclose(model.predict_proba(other), model.predict_proba(graph))


def german(amount):
    return f"{amount:,.2f}".translate(str.maketrans(".,", ",.")).removesuffix(",00")


DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days=4 * row) for row in range(90)]
AMOUNTS = [1234567.0, 2101.5, *(1000.0 + 97 * row for row in range(88))]
TYPED = NODES.rename({"id": "who", "label": "topic"}).with_columns(day=pl.Series(DAYS), amount=pl.Series(AMOUNTS))
LINKS = EDGES.rename({"source": "to", "target": "from"}).with_columns(weight=pl.int_range(pl.len()) % 7 + 0.5)


def as_typed_in_germany(nodes):
    amounts = pl.Series([german(amount) for amount in nodes["amount"]])
    return nodes.with_columns(pl.col("day").dt.strftime("%d/%m/%Y"), amount=amounts)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A run whose every role and format had to be named, or found from rows that a new table may lack."""
    folder = write_tables(tmp_path_factory.mktemp("awkward"), (as_typed_in_germany(TYPED), LINKS))
    options = ("--id", "who", "--label", "topic", "--source", "to", "--target", "from", "--directed")
    result = command(
        "train", folder, *options, "--set", "epochs=5", "--set", "label_inputs=true", "--out", folder / "run"
    )
    assert result.status == 0, result.err
    return folder / "run"


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
def test_a_batch_is_read_by_the_runs_formats(awkward):
    row = TYPED.head(1).with_columns(day=datetime.date(2024, 2, 1), amount=3513.0)
    text, loop = as_typed_in_germany(row), pl.DataFrame({"to": ["n0"], "from": ["n0"], "weight": [0.5]})
    assert text["day", "amount"].row(0) == ("01/02/2024", "3.513")
    model = NodeClassifier.load(awkward)
    expected = model.predict_proba(read_graph(row, loop))
    np.testing.assert_array_equal(model.predict_proba(read_graph(text, loop)), expected)
    assert not np.allclose(model.predict_proba(read_graph(row.with_columns(amount=3.513), loop)), expected)
    with pytest.raises(MargatError, match="date-dmy"):  # with no run, nothing settles it
        read_graph(pl.concat([text, text.with_columns(who=pl.lit("n1"), day=pl.lit("03/04/2024"))]), loop).x  # noqa: B018


def test_the_runs_direction_and_roles_apply(awkward):
    model = NodeClassifier.load(awkward)
    told = read_graph(TYPED, LINKS, id="who", label="topic", source="to", target="from", directed=True)
    np.testing.assert_array_equal(model.predict_proba(read_graph(TYPED, LINKS)), model.predict_proba(told))
    with pytest.raises(MargatError, match="trained on directed edges"):
        NodeClassifier(epochs=1).fit(Graph(*communities(30), directed=True)).predict(Graph(*communities(30)))


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
@settings(max_examples=12)
@given(
    rows=st.lists(st.integers(0, 89), min_size=1, max_size=12, unique=True),
    columns=st.permutations(TYPED.columns),
    dropped=st.sets(st.sampled_from(["topic", "split"])),
    emptied=st.sets(st.sampled_from(["size", "colour", "title", "day", "amount"])),
    colour=st.sampled_from(["red", "mauve", "17", "true"]),
    separator=st.sampled_from(",;\t"),
)
def test_python_and_the_command_predict_awkward_tables_alike(
    awkward, rows, columns, dropped, emptied, colour, separator
):
    typed = TYPED[rows].with_columns(colour=pl.lit(colour), unseen=pl.lit("a new column"))
    ids = typed["who"]
    links = pl.DataFrame({"from": ids, "to": ids.reverse(), "weight": [1.5] * len(ids)})

    def batch(nodes):
        blanks = {name: pl.lit(None, pl.String) for name in emptied}
        return nodes.select(*columns, "unseen").drop(dropped).with_columns(**blanks)

    model = NodeClassifier.load(awkward)
    expected = model.predict_proba(read_graph(batch(typed), links, id="who"))
    with tempfile.TemporaryDirectory() as folder:
        batch(as_typed_in_germany(typed)).write_csv(Path(folder, "nodes.csv"), separator=separator)
        links.write_csv(Path(folder, "edges.csv"), separator=separator)
        np.testing.assert_allclose(written_probabilities(awkward, folder), expected, atol=1e-6)
        np.testing.assert_allclose(model.predict_proba(read_graph(folder, id="who")), expected, atol=1e-6)


def test_outputs_name_the_graph_where_graphs_reuse_ids(tmp_path):
    tables = [pl.concat([frame.with_columns(site=pl.lit(name)) for name in "xyz"]) for frame in frames(30)]
    write_tables(tmp_path, (tables[0].drop("split"), tables[1]))
    assert (
        command("train", tmp_path, "--graph-id", "site", "--set", "epochs=2", "--out", run := tmp_path / "run").status
        == 0
    )
    assert command("predict", run, "--out", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv")["graph", "id"].rows() == tables[0]["site", "id"].rows()
    assert sizes(command("evaluate", run, "--json").json["metrics"]) == {"train": 30, "val": 30, "test": 30}
    assert "as in 'x/n3'" in command("explain", run, "--node", "n3").err
    explained = command("explain", run, "--node", "y/n3", "--json").json
    assert (explained["graph"], explained["node"]) == ("y", "n3")
    model, graph = NodeClassifier.load(run), read_graph(tmp_path, graph_id="site")
    assert model.explain(graph, ("z", "n3"))["graph"][0] == "z"
    assert set(model.audit(graph)["graph"]) == set(model.audit_labels(graph)["graph"]) == set("xyz")


def test_the_encoder_is_fitted_after_the_split_and_never_on_held_out_graphs():
    sites = [[frame.with_columns(site=pl.lit(name)) for frame in frames(30, seed)] for seed, name in enumerate("xyz")]
    nodes, edges = map(pl.concat, zip(*sites, strict=True))
    nodes = nodes.with_columns(split=pl.col("site").replace({"x": "train", "y": "val", "z": "test"}))
    wild = nodes.with_columns(size=pl.when(site="z").then(1e6).otherwise("size"))
    graph = read_graph(nodes, edges, graph_id="site")
    first, second = (NodeClassifier(epochs=2).fit(each) for each in (graph, read_graph(wild, edges, graph_id="site")))
    np.testing.assert_array_equal(first.predict_proba(graph), second.predict_proba(graph))


def test_a_graph_of_tables_is_read_only():
    graph = read_graph(NODES.select("id", "size", "age", "label", "split"), EDGES)
    for name, way_on in (("x", "to_arrays"), ("y", "with_labels"), ("train_mask", "with_labels")):
        with pytest.raises(ValueError, match="read-only"):
            getattr(graph, name)[:] = 0
        with pytest.raises(MargatError, match=way_on):
            setattr(graph, name, getattr(graph, name))


def test_its_arrays_can_be_edited_and_are_then_read_as_they_are():
    graph = read_graph(NODES.select("id", "size", "age", "label", "split"), EDGES)
    model, blanked = NodeClassifier(epochs=3).fit(graph), graph.to_arrays()
    np.testing.assert_array_equal(model.predict_proba(blanked), model.predict_proba(graph))
    blanked.x[:] = 0
    arrays = Graph(0 * dense(graph.x), graph.edge_index, graph.y, ids=graph.ids, **masks(90))
    assert dense(graph.x).any()
    np.testing.assert_array_equal(model.predict_proba(blanked), model.predict_proba(arrays))
    first, second = (NodeClassifier(epochs=3).fit(each).predict_proba(arrays) for each in (blanked, arrays))
    np.testing.assert_array_equal(first, second)


def test_other_labels_and_masks_are_used(drawn):
    graph = read_graph(NODES.drop("split").with_columns(id=pl.col("id") + "x"), EDGES.select(pl.all() + "x"))
    other = graph.with_labels(np.zeros(90, int), test_mask=np.arange(90) >= 50)
    assert drawn[0].evaluate(other)["test"]["per_class"]["art"]["support"] == 40 and graph.y.any()


def test_a_table_with_no_labels_can_be_given_some():
    graph = read_graph(NODES.drop("split", "label"), EDGES).with_labels(NODES["label"])
    model = NodeClassifier("trees").fit(graph)
    assert model.classes == ["art", "law", "sport"] and model.evaluate(graph)["test"]["nodes"] == 9
    assert len(model.predict({"nodes": NODES.drop("split", "label"), "edges": EDGES})) == 90


def test_the_model_flag_wins_over_the_config_file(tables, tmp_path):
    (config := tmp_path / "settings.toml").write_text('model = "gat"\nepochs = 1\n')
    for flag, model in (((), "gat"), (("--model", "cgat"), "cgat")):
        result = command("train", tables, "--config", config, *flag, "--out", tmp_path / model, "--json")
        assert result.json["settings"]["model"] == model


def test_python_resumes_tunes_and_converts_as_the_command_does(tables, tmp_path):
    store = margat.convert(tables / "nodes.csv", tables / "edges.csv", out=tmp_path / "store")
    model = NodeClassifier(epochs=4).fit(store, out=tmp_path / "python")
    assert command("train", tables, "--set", "epochs=4", "--out", tmp_path / "command").status == 0
    expected = written_probabilities(tmp_path / "command")
    np.testing.assert_array_equal(model.predict_proba(read_graph(tmp_path / "store")), expected)
    with pytest.raises(MargatError, match="already holds a finished run"):
        model.fit(store, out=tmp_path / "python")
    resumed = NodeClassifier(epochs=4).fit(read_graph(tables), out=tmp_path / "command", resume=True)
    np.testing.assert_array_equal(resumed.predict_proba(store), expected)

    new = read_graph(*frames(30, seed=1))
    np.testing.assert_array_equal(
        model.predict(margat.convert(new, out=tmp_path / "new", like=model)), model.predict(new)
    )
    assert NodeClassifier(epochs=2, hidden=32).tune(store, tmp_path / "tuned", trials=1).trials_ == 1
    again = command(
        "tune",
        tmp_path / "store",
        "--set",
        "epochs=2",
        "--set",
        "hidden=32",
        "--trials",
        1,
        "--out",
        tmp_path / "tuned",
    )
    assert again.status == 0 and "Trial" not in again.err
