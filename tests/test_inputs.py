"""Inputs as descriptions, and the real cells that they read."""

import json
import re

import numpy as np
import polars as pl
import pytest
from helpers import schema_of, shop, tree_inputs

from margat import Graph, NodeClassifier, convert, read_graph
from margat.datasets.example import orders
from margat.inputs import compute
from margat.inputs.book import RowBook
from margat.inputs.facts import Case
from margat.models.trees import BoostedTrees
from margat.server.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

COUNT, FAR = 200, [250.0, 5000.0, 1_000_000.0, None]
RANDOM = np.random.default_rng(0)
NODES = pl.DataFrame(
    {"id": [f"n{each}" for each in range(COUNT)], "size": RANDOM.normal(100, 10, COUNT), "label": np.arange(COUNT) % 2}
)
EDGES = pl.DataFrame({"source": NODES["id"][1:], "target": NODES["id"][:-1], "cost": RANDOM.normal(100, 10, COUNT - 1)})
NEW_NODES = pl.DataFrame({"id": ["a", "b", "c", "d"], "size": FAR})
NEW_EDGES = pl.DataFrame({"source": NEW_NODES["id"], "target": "n0", "cost": FAR})


@pytest.fixture(scope="module", params=[1, 2], ids=["plain", "repeated edges"])
def trained(request):
    edges = pl.concat([EDGES] * request.param)
    return NodeClassifier("trees", folds=1).fit(read_graph(NODES, edges)), edges


def assert_far(inputs):
    for name in ("size", "greatest of edges.cost through edges"):
        np.testing.assert_array_equal(inputs[name][-4:], np.array(FAR, float), err_msg=name)


def test_far_and_empty_cells_reach_the_trees_as_they_are_from_tables_and_from_a_store(trained, tmp_path):
    model, edges = trained
    tables = {"nodes": pl.concat([NODES, NEW_NODES], how="diagonal"), "edges": pl.concat([edges, NEW_EDGES])}
    assert_far(tree_inputs(model, tables))
    assert_far(tree_inputs(model, convert(**tables, out=tmp_path / "store", like=model)))


def test_far_and_empty_cells_reach_the_trees_as_they_are_from_a_request(trained, monkeypatch):
    model, edges = trained
    server, seen, outputs = Scorer(model._run, {"nodes": NODES, "edges": edges}), [], BoostedTrees.outputs

    def watched(trees, values):
        seen.append(pl.DataFrame(values, list(map(str, trees.inputs)), orient="row"))
        return outputs(trees, values)

    monkeypatch.setattr(BoostedTrees, "outputs", watched)
    server.predict([], {"nodes": NEW_NODES.to_dicts(), "edges": NEW_EDGES.to_dicts()})
    assert_far(seen[-1])


def test_a_graph_of_arrays_is_read_from_its_own_arrays():
    x = RANDOM.normal(size=(COUNT, 3)).astype(np.float32)
    graph = Graph(x, RANDOM.integers(COUNT, size=(2, 600)), np.arange(COUNT) % 2)
    model = NodeClassifier("trees").fit(graph)
    database = model._run.read(graph).database
    assert np.shares_memory(database.x, x) and not database.cells
    np.testing.assert_array_equal(tree_inputs(model, graph)["feature 2"], x[:, 2])


def linked():
    return read_graph(schema_of(shop()))


def dated():
    lines = orders(60).with_columns(late=pl.int_range(pl.len()) % 3 == 0)
    return read_graph(lines, label="late", link="customer", time="placed", label_delay="2d")


def question():
    return read_graph(orders(80), time="placed", for_each="customer", predict="count(*) = 0", within="30d")


@pytest.fixture(scope="module", params=[linked, dated, question])
def fitted(request):
    graph = request.param()
    model = NodeClassifier("trees").fit(graph)
    return model, model._run.blend.members[0].copies[0], model._run.read(graph).encoded


def test_any_list_of_inputs_gives_the_columns_that_it_has_among_all(fitted):
    _, trees, encoded = fitted
    rest = encoded.database, encoded.examples(), encoded.known_labels
    whole = compute(trees.inputs, *rest)
    for count in (1, 1, 7, 40, len(trees.inputs)):
        places = RANDOM.choice(len(trees.inputs), count)
        some = compute([trees.inputs[place] for place in places], *rest)
        np.testing.assert_allclose(some, whole[:, places], rtol=1e-6)


def test_every_input_that_can_speak_has_a_whole_sentence_and_cites_rows_that_can_be_named(fitted):
    model, trees, encoded = fitted
    book, examples, said = RowBook(encoded.database), encoded.examples(), 0
    case = Case(book, model._run.task, encoded.known_labels, encoded.known_labels, model._run.target.aggregates)
    speakers = list(dict.fromkeys(filter(None, (each.speaker(encoded.database) for each in trees.inputs))))
    for each, values in zip(
        speakers, compute(speakers, encoded.database, examples, encoded.known_labels).T, strict=True
    ):
        filled = np.flatnonzero(~np.isnan(values))[-3:]
        for fact in each.about(case, examples[filled], values[filled], values):
            if (sentence := each.sentence(fact)) is not None:
                said += 1
                assert not re.search(r"None|nan\b|  |\0|…'|'…", str(sentence)), each
                assert len(book.keys(each.rows(fact))) <= 5
    assert said > len(speakers)


def test_a_run_saves_its_inputs_as_json_by_the_users_names(fitted, tmp_path):
    model, trees, _ = fitted
    model.save(tmp_path)
    saved = json.loads(next(tmp_path.glob("inputs-*.json")).read_text())["members.0.0.inputs"]
    links = {step["link"] for each in saved for step in each.get("way", ())}
    assert links and all(link.partition(".")[0] in model._run.schema.tables for link in links)
    assert NodeClassifier.load(tmp_path)._run.blend.members[0].copies[0].inputs == trees.inputs
