"""The network for dated tables: the rows that it samples, and what it learns from them."""

import signal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from margat import MargatError, NodeClassifier, read_graph
from margat.config import Request
from margat.features.quantiles import Quantiles
from margat.run.training import Destination, train

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def payments(count=3000, cards=60, seed=0):
    """A payment is a fraud if its card's last payment at the same shop was large. No mean or extreme tells that."""
    random = np.random.default_rng(seed)
    columns = {"card": random.integers(cards, size=count), "shop": random.integers(3, size=count)}
    rows = pl.DataFrame({"id": np.arange(count), "t": np.arange(count), **columns, "amount": random.random(count)})
    return rows.with_columns(label=pl.col("amount").shift().over("card", "shop") > 0.5)


def graph_of(rows, **options):
    return read_graph(rows, link=["card", "shop"], time="t", **options)


@pytest.fixture(scope="module")
def few_cards():
    rows = payments(300, cards=8)
    return rows, graph_of(rows).dataset.encoded.links


@given(seed=st.integers(0, 99), recent=st.integers(0, 5), older=st.integers(0, 4), burst=st.sampled_from([0, 7]))
def test_a_sample_has_the_latest_rows_and_older_ones_and_nothing_later(few_cards, seed, recent, older, burst):
    (rows, links), random = few_cards, np.random.default_rng(seed)
    index = next(each for each in links.indexes if each.relation.name.endswith("card") and each.other_type == 0)
    keys, times = random.choice(index.keys, 10), random.integers(300, size=10).astype(float)
    found, _, sizes, _ = index.sample_before(keys, times, recent, random.random((10, older)), burst)
    for place, (key, time) in enumerate(zip(keys, times, strict=True)):
        card = int(links.tables[index.owner_type].ids[int(key) - index.keys.start])
        past = rows.filter(pl.col("t") < time, card=card).group_by(group=pl.col("t") // (burst or 1))
        events = past.agg(pl.col("id").max(), pl.len()).sort("id", descending=True).select("id", "len").rows()
        own = found.owners == place
        sampled = list(zip(found.others[own].tolist(), sizes[own].tolist(), strict=True))
        assert sampled[:recent] == events[:recent] and set(sampled) <= set(events)
        assert len(set(sampled)) == len(sampled) <= recent + older
        assert burst or len(sampled) == min(len(events), recent + older)


def test_the_network_finds_in_single_rows_what_the_trees_summaries_hide():
    graph = graph_of(payments())
    trees, blend = (NodeClassifier(model, epochs=20).fit(graph)._run for model in ("trees", "cgat"))
    assert trees.metrics["test"]["roc_auc"] < 0.85 and blend.metrics["test"]["roc_auc"] > 0.93
    assert blend.trial.verdict == "passed"


def test_a_step_reads_as_many_rows_whatever_the_tables_size():
    def rows_per_step(count):
        sizes = []
        train(
            graph_of(payments(count, cards=3)).dataset,
            Request.of("default", 0, epochs=1, trees=False),
            watch=lambda trainer: sizes.append(trainer.batches.batch(0, 0).blocks[0].adjacency.num_edges),
        )
        return sizes[0]

    assert rows_per_step(2000) <= rows_per_step(8000) <= 256 * 2 * 12


@pytest.mark.parametrize("model", ["cgat", "gat", "gatv2", "gcn", "sage", "mlp"])
def test_every_model_trains_saves_explains_and_embeds(tmp_path, model):
    graph = graph_of(payments(400, cards=10), label_delay="5")
    fitted = NodeClassifier(model, epochs=2).fit(graph)
    fitted.save(tmp_path)
    loaded = NodeClassifier.load(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(graph), fitted.predict_proba(graph), atol=1e-6)
    explained = loaded.explain(graph, "390")
    assert explained["weight"].sum() == pytest.approx(1) and "weight_2" in explained.columns
    assert len(vectors := loaded.embed(graph)) == 400 and len(np.unique(vectors, axis=0)) > 100


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path):
    graph, settings = graph_of(payments(900)), {"epochs": 6, "trial": 2}

    def stop(trainer):
        if trainer.progress.epoch == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(graph.dataset, Request.of("default", 0, **settings), destination=Destination(tmp_path), watch=stop)
    resumed, whole = (
        NodeClassifier(**settings).fit(graph, out=tmp_path, resume=True),
        NodeClassifier(**settings).fit(graph),
    )
    np.testing.assert_array_equal(resumed.predict_proba(graph), whole.predict_proba(graph))


def test_history_needs_a_time():
    with pytest.raises(MargatError, match="--time"):
        NodeClassifier(history=4).fit(read_graph(payments(200), link="card"))


def test_ranks_are_the_shares_of_smaller_training_values():
    x = np.c_[np.exp(np.random.default_rng(0).normal(0, 5, 4000)), np.arange(4000) % 4 == 0].astype(np.float32)
    x[:100, 0] = np.nan
    encoded = Quantiles.fit(x, np.arange(2)).of(x).numpy()
    np.testing.assert_allclose(encoded[100:, 0], 2 * x[100:, 0].argsort().argsort() / 3900 - 1, atol=0.02)
    assert set(encoded[:, 1]) == {-0.25, 0.75} and encoded[:, 2].tolist() == np.isnan(x[:, 0]).tolist()
