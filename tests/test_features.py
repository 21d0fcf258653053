"""Columns to features."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import dense, frames
from sklearn.feature_extraction.text import TfidfVectorizer

from margat import MargatError, NodeClassifier, read_graph
from margat.analysis.summary import summarise
from margat.features.text import encode_text, fit_text

LINK = pl.DataFrame({"source": ["n0"], "target": ["n1"]})
DAYS = [datetime.datetime(2021, 1, 1) + datetime.timedelta(days=37 * n) for n in range(12)]
AMOUNTS = [1234.5, -20.25, 3.0, 1_000_000.75]


def graph_of(values, name="value", **options):
    return read_graph(pl.DataFrame({"id": [f"n{n}" for n in range(len(values))], name: values}), LINK, **options)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("number", ["1.5", "2", None, "NA"]),
        ("boolean", ["Yes", "no", None, "TRUE"]),
        ("category", ["red", "blue", "Red ", "blue"]),
        ("date", DAYS),
        ("text", ["graph neural network", "a neural model", "the graph"]),
        ("embedding", [[0.1, 0.2], None, [0.3, 0.1]]),
        ("embedding", ["[0.1, 0.2]", "[1e-3 4.]", None]),
    ],
)
def test_types_are_inferred(kind, values):
    graph = graph_of(values)
    assert summarise(graph.dataset)["columns"] == {"value": kind} and np.isfinite(dense(graph.x)).all()


def test_a_type_can_be_overridden():
    assert dense(graph_of([10, 20, 10], types={"value": "category"}).x).tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "texts",
    [
        ["1,234.50", "-20.25", "3", "1,000,000.75"],
        ["1.234,50", "-20,25", "3", "1.000.000,75"],
        ["1 234,5", "−20,25", "3,0", "1\u00a0000\u00a0000,75"],
        ["$1,234.50", "($20.25)", "$3.00", "$1,000,000.75"],
        ["123450%", "-2025%", "300%", "100000075%"],
    ],
)
def test_numbers_in_any_spelling(texts):
    assert graph_of(texts).dataset.encoded.encoder == graph_of(AMOUNTS).dataset.encoded.encoder


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y/%m/%d %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_in_any_spelling(form):
    np.testing.assert_allclose(graph_of([day.strftime(form) for day in DAYS]).x, graph_of(DAYS).x, atol=1e-6)


def test_numbers_are_standardised_and_imputed_and_heavy_tails_are_tamed():
    graph = graph_of([1.0, 2.0, 6.0, None])
    np.testing.assert_allclose(
        graph.x, np.c_[(np.array([1, 2, 6, 2]) - 3) / np.std([1, 2, 6]), [0, 0, 0, 1]], atol=1e-6
    )
    assert "imputed 1 missing values in column 'value'" in graph.notes[0]
    tamed = graph_of(np.r_[np.random.default_rng(0).lognormal(0, 2, 999), 1e12]).x[:, 0]
    assert np.subtract(*np.percentile(tamed, [75, 25])) > 0.3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", [5, 3, 9]),
        ("facebook_id", [145, 191, 144]),
        ("code", ["a17", "b2", "c31"]),
        ("number", list(range(1, 13))),
        ("same", [4, 4, 4]),
    ],
)
def test_indices_and_second_ids_are_no_features(name, values):
    graph = graph_of(values, name)
    assert graph.x.shape[1] == 0 and repr(name) in graph.notes[0]


def test_long_text_is_scikit_learns_tf_idf():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice([f"word{n}" for n in range(40)], 20)) for _ in range(30)]
    expected = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    np.testing.assert_allclose(
        encode_text(texts, fit_text(texts, np.ones(30, int))).toarray(), expected.toarray(), atol=1e-4
    )


def test_a_text_that_recurs_counts_once_for_each_of_its_rows():
    random = np.random.default_rng(0)
    texts = random.choice([" ".join(random.choice([f"word{n}" for n in range(90)], 20)) for _ in range(8)], 300)
    graph = read_graph(pl.DataFrame({"id": [f"n{row}" for row in range(300)], "a": texts}), LINK, types={"a": "text"})
    expected = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    np.testing.assert_allclose(graph.x.toarray(), expected.toarray(), atol=1e-4)


def test_text_in_any_script_shares_terms():
    def terms(text):
        return set(fit_text([text + " x" * 12], np.array([2]))["terms"]) - {"x"}

    assert terms("中国好声音") & terms("好声音乐")
    assert terms("हिन्दी समाचार। ПРИВЕТ") == {"हिन्दी", "समाचार", "привет"}


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"label": ["a|b", "b", None, "a"]}, None),
        ({"label": ["['a', 'b']", "['b']", None, "['a']"]}, None),
        ({"label": [["b", "a"], ["b"], None, ["a"]]}, None),
        ({"a": [1, 0, None, 1], "b": ["yes", "yes", None, "no"]}, ["a", "b"]),
    ],
)
def test_many_labels_in_each_form(columns, label):
    graph = read_graph(pl.DataFrame({"id": ["n0", "n1", "n2", "n3"], **columns}), LINK, label=label)
    assert graph.classes == ["a", "b"] and graph.y.tolist() == [[1, 1], [0, 1], [-1, -1], [1, 0]]


def test_the_saved_encoder_is_applied_to_a_new_graph_unchanged(trained):
    model, graph, folder = trained
    nodes, edges = frames()
    # An island of strangers changes every statistic that a fresh encoder would fit.
    extra = nodes.head(50).with_columns(
        id="new" + pl.col("id"), size=pl.col("size") * 100, colour=pl.lit("mauve"), title=pl.lit("ζ unseen")
    )
    new = read_graph(
        pl.concat([extra, nodes])
        .select(pl.all().sort_by("id"))
        .select("title", "split", "colour", "age", "label", "size", "id"),
        edges,
    )
    probabilities = NodeClassifier.load(folder).predict_proba(new)
    assert probabilities.shape == (290, 3) and np.isfinite(probabilities).all()
    np.testing.assert_allclose(
        probabilities[np.searchsorted(new.ids, graph.ids)], model.predict_proba(graph), atol=1e-5
    )
    with pytest.raises(MargatError, match="lacks the column 'age'"):
        model.predict(read_graph(nodes.drop("age"), edges))


def test_a_new_graphs_classes_are_matched_by_name(trained):
    nodes, edges = (frame.with_columns(pl.col("^(id|source|target)$") + "-new") for frame in frames(seed=1))
    nodes = nodes.drop("split").with_columns(pl.col("label").replace({"art": None, "law": "LAW"}))
    scores = trained[0].evaluate(read_graph(nodes, edges))
    assert list(scores) == ["test"] and scores["test"]["nodes"] == 160 and scores["test"]["accuracy"] > 0.9
