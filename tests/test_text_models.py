"""Text through a real sentence model. The oracle for the vectors is sentence-transformers itself."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, require, write_tables
from test_server import assert_rows, records

from margat import LinkPredictor, MargatError, MargatWarning, NodeClassifier, read_graph
from margat.datasets.example import orders
from margat.features.sentences import files, vectors
from margat.server.scorer import Scorer

WORDS = {
    "animal": "dog cat horse cow sheep goat pig lion tiger bear wolf fox rabbit mouse deer zebra camel otter eagle owl",
    "city": "paris london berlin madrid rome vienna oslo tokyo cairo lima delhi sydney boston dublin prague lisbon "
    "warsaw seoul nairobi toronto",
}
NODES = pl.DataFrame(
    [
        {"id": f"{word}{number}", "title": f"{start} {word}", "label": label, "split": split}
        for label, words in WORDS.items()
        for word, split in zip(words.split(), ["train", "train", "val", "test"] * 5, strict=True)
        for number, start in enumerate(["a note on", "more about", "look at this"])
    ]
)
EDGES = pl.DataFrame({"source": NODES["id"][:20], "target": NODES["id"].shuffle(0)[:20]})
TEXTS = ["Short.", "Où est la gare ?", "中国好声音", "नमस्ते दुनिया", "word " * 5000, "x" * 100_000]


def pin_of(name):
    try:
        return files.pinned(name)
    except MargatError as error:
        require(False, str(error))


@pytest.fixture(scope="module", autouse=True)
def pin(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARGAT_TEXT_CACHE", str(tmp_path_factory.mktemp("vectors")))
        yield pin_of(files.SUGGESTED)


@pytest.fixture(scope="module")
def graph():
    return read_graph(NODES, EDGES, types={"title": "text"})


@pytest.fixture(scope="module")
def model(graph):
    return NodeClassifier(text_model=files.SUGGESTED, epochs=25).fit(graph)


@pytest.fixture
def folder(pin, tmp_path):
    """A copy of the model that may be changed."""
    yield shutil.copytree(files.folder_of(pin), tmp_path / "model")
    files._opened.cache_clear()


@pytest.mark.parametrize(("name", "prefix"), [(files.SUGGESTED, ""), ("intfloat/e5-small-v2", "query: ")])
def test_the_vectors_are_sentence_transformers(name, prefix):
    from sentence_transformers import SentenceTransformer

    pin = pin_of(name)
    found, are_cut = vectors.vectors_of(pin, TEXTS)
    expected = SentenceTransformer(str(files.folder_of(pin))).encode([prefix + text for text in TEXTS])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert are_cut[:5].tolist() == [False, False, False, False, True]


def test_words_that_no_label_has_are_understood(model, graph):
    assert model.score(graph) > 0.9 > 0.75 > NodeClassifier(epochs=60).fit(graph).score(graph)


def test_few_labels_train_on_folds_and_the_test_labels_stay_out(model):
    flipped = pl.when(split="test").then(pl.col("label").reverse()).otherwise("label").alias("label")
    other = read_graph(NODES.with_columns(flipped), EDGES, types={"title": "text"})
    again = NodeClassifier(text_model=files.SUGGESTED, epochs=25).fit(other)
    assert model._run.metrics["val"]["folds"] == 5
    np.testing.assert_allclose(again.predict_proba(other), model.predict_proba(other), atol=1e-5)


def test_reasons_name_the_column_and_similar_labelled_rows(model):
    nodes = NODES.with_columns(pl.when(pl.col("id") != "cow0").then(pl.col("label", "split")).name.keep())
    reasons = model.review(read_graph(nodes, EDGES, types={"title": "text"}))["reasons"][0]
    cited = re.findall(r"(\w+) \(labelled animal\)", reasons)
    assert "title reads most like that of" in reasons and "[" not in reasons and "meaning" not in reasons
    assert len(cited) == 3 and "test" not in NODES.filter(pl.col("id").is_in(cited))["split"]


def test_a_saved_run_encodes_only_new_texts_and_serves_them(monkeypatch, model, graph, tmp_path):
    encoded, original = [], vectors.encoded_batches
    monkeypatch.setattr(
        vectors, "encoded_batches", lambda pin, texts, on: encoded.extend(texts) or original(pin, texts, on)
    )
    model.save(tmp_path / "run")
    new = pl.DataFrame({"id": ["a", "b", "c"], "title": ["a hungry panda", "a hungry panda", None]})
    table = NodeClassifier.load(tmp_path / "run").predict_table(
        {"nodes": pl.concat([NODES, new], how="diagonal"), "edges": EDGES}
    )
    assert encoded == ["a hungry panda"] and table["prediction"][-2] == "animal"
    assert_rows(Scorer(model._run, graph).predict([], {"nodes": records(new)})[0], table[-3:])


def test_a_killed_run_keeps_its_vectors_and_two_at_once_agree(monkeypatch, pin):
    texts, encoded, original = [f"text number {number}" for number in range(40)], [], vectors.encoded_batches

    def killed(pin, texts, device):
        encoded.append(len(texts))
        yield next(original(pin, texts, device))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(vectors, "_BATCH_TOKENS", 50)
        patch.setattr(vectors, "encoded_batches", killed)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                vectors.vectors_of(pin, texts)
    assert encoded == [40, 30]
    monkeypatch.setattr(
        vectors, "encoded_batches", lambda pin, texts, device: [(range(len(texts)), np.ones((20, 384)), [0] * 20)]
    )
    first, second = ThreadPoolExecutor(2).map(lambda _: vectors.vectors_of(pin, texts)[0], range(2))
    np.testing.assert_array_equal(first, second)


def test_a_run_refuses_other_weights(folder, graph):
    model = NodeClassifier("trees", text_model=folder).fit(graph)
    with (folder / "model.safetensors").open("r+b") as weights:
        weights.seek(-1, 2), weights.write(b"\1")
    files._opened.cache_clear()
    with pytest.raises(MargatError, match="not those that the run was trained with"):
        model.predict({"nodes": NODES, "edges": EDGES})


def test_no_pickle_is_loaded_and_no_code_is_run(folder):
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0] | {"type": "custom.Transformer"}]))
    with pytest.raises(MargatError, match="code of its own"):
        files.pinned(str(folder))
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(MargatError, match="loads no pickle"):
        files.pinned(str(folder))


def test_no_network_and_no_extra_each_get_one_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    tables = write_tables(tmp_path / "tables")
    for cause in ("can't be fetched from Hugging Face", "pip install 'margat[text]'"):
        status, _, err = command("train", tables, "--set", "text_model=no/such-model", "--out", tmp_path / "run")
        assert (status, err.count("Error:")) == (2, 1) and cause in err and not (tmp_path / "run").exists()
        monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "--set text_model=" in command("train", tables, "--model", "trees", "--out", tmp_path / "run").err


def test_texts_that_are_cut_short_are_counted():
    nodes = NODES.with_columns(title=pl.Series([*TEXTS[:5], "", None, *NODES["title"][7:]]))
    with pytest.warns(MargatWarning, match="column 'title' has 1 texts that are too long"):
        NodeClassifier("trees", text_model=files.SUGGESTED).fit(read_graph(nodes, EDGES, types={"title": "text"}))


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
def test_links_and_questions_read_the_text_of_any_table():
    graph = read_graph(*clubs(96), predict_links=True)
    links = LinkPredictor("trees", text_model=files.SUGGESTED).fit(graph)
    assert links._run.encoder.meanings and links.evaluate(graph)["test"]["ndcg"] > 0.3
    rows = orders(120)
    people = pl.DataFrame({"id": rows["customer"].unique().sort()})
    tables = {
        "people": {"file": people.with_columns(about=NODES["title"][: len(people)]), "types": {"about": "text"}},
        "orders": {"file": rows, "time": "placed", "links": {"customer": "people"}},
    }
    graph = read_graph({"tables": tables}, for_each="people", predict="count(orders.*) = 0", within="30d")
    model = NodeClassifier(text_model=files.SUGGESTED, epochs=1).fit(graph)
    assert [each["source"] for each in model._run.encoder.meanings] == ["about"]
    assert "[" not in " ".join(model.review(graph, top=10)["reasons"])
