"""Predicting the next links of dated data."""

import datetime
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from helpers import command
from link_helpers import NEXT, TRAINING_LINKS, purchases
from test_server import serving

from margat import LinkPredictor, read_graph
from margat.links import sampling
from margat.links.candidates import candidates
from margat.links.graph import Views
from margat.links.holdout import holdout_of
from margat.links.ranker import Ranker
from margat.links.sampling import Sampler, pairs_of

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


@pytest.fixture(scope="module")
def dated():
    lines = purchases()
    return LinkPredictor(epochs=2).fit(read_graph(lines, **NEXT)), lines


def test_no_window_of_links_reaches_the_next_part(dated):
    model, lines = dated
    graph = model._run.read(lines).graph
    holdout, window = holdout_of(graph, 0, TRAINING_LINKS), graph.asked.window
    assert max(each.time for each in holdout.train) + window <= holdout.val.time + 1e-6
    assert holdout.val.time + window <= holdout.test.time + 1e-6


def test_the_walk_that_finds_the_candidates_gives_the_inputs_that_a_walk_for_each_pair_would(dated):
    model, lines = dated
    reader = model._run.read(lines).reader
    views = Views.of(np.arange(20), reader.graph.now)
    others = np.stack([np.arange(20), np.full(20, reader.graph.targets[-1])])
    found = candidates(reader, views, np.ones((20, 60), bool), new_only=False, others=others)
    assert (found.targets < 0).any()  # there are only 48 products
    places, ranks = np.nonzero(found.targets >= 0)
    places, targets = np.hstack([[places, found.targets[places, ranks]], others])
    pairs, walked = pairs_of(reader.graph, views, places, targets), found.walked(reader.graph.keys(places, targets))
    np.testing.assert_array_equal(reader.inputs(pairs, walked).x, reader.inputs(pairs).x)


def test_the_refit_draws_only_from_the_later_windows_and_gives_each_window_a_like_share(dated):
    model, lines = dated
    reader = model._run.read(lines).reader
    holdout, sampler = holdout_of(reader.graph, 0, 600), Sampler(reader, 0, new_only=False)
    sampler.sample(holdout.train, 600)
    with patch.object(sampling, "_of_round", side_effect=sampling._of_round) as drawn:
        whole = sampler.sample(holdout.whole, 600)
    times = [call.args[1].time for call in drawn.call_args_list]
    assert max(times) == holdout.test.time and min(times) > holdout.train[0].time
    assert len(times) < len(holdout.whole) and whole.labels.sum() == pytest.approx(600, rel=0.12)


def test_a_ranker_is_kept_though_links_have_grown_far_rarer_since_it_learned(dated):
    model, lines = dated
    reader = model._run.read(lines).reader
    holdout, sampler = holdout_of(reader.graph, 0, 600), Sampler(reader, 0, new_only=False)
    train, val = sampler.sample(holdout.train, 600), sampler.sample([holdout.val], 600)
    settings = model._run.settings.model_copy(update={"model": "trees"})
    ranker = Ranker.fit(train, val._replace(offsets=val.offsets + 3), reader.columns.topics, settings, 0, "cpu")
    assert len(ranker.trees.features)


def test_dated_links_repeat_unless_they_are_left_out(dated):
    model, lines = dated
    test, bought = model._run.metrics["test"], set(lines.select("customer", "product").rows())
    assert (
        test["recall"] > 0.75
        and test["recall"] > test["baselines"]["own recent"]["recall"] > test["baselines"]["most popular"]["recall"]
    )
    assert np.mean([pair in bought for pair in model.recommend(lines, top=3).select("source", "target").rows()]) > 0.8
    assert not bought & set(model.recommend(lines, new_only=True).select("source", "target").rows())
    target, reasons = (
        model.recommend(lines, ["c7"], top=1, as_of="2024-07-01", reasons=True).select("target", "reasons").row(0)
    )
    times = lines.filter(pl.col("at") < datetime.datetime(2024, 7, 1), customer="c7", product=target)["at"]
    assert f"with this product on {times.dt.date().n_unique()} day" in reasons


def test_links_that_never_repeat_are_not_recommended_again():
    lines = purchases().sort("at").unique(["customer", "product"], keep="first", maintain_order=True)
    best = LinkPredictor("trees").fit(read_graph(lines, **NEXT)).recommend(lines)
    assert not set(lines.select("customer", "product").rows()) & set(best.select("source", "target").rows())


def with_another_future(lines, time):
    later = purchases(120, seed=5).with_columns(product="new " + pl.col("product")).vstack(purchases(120, seed=6))
    return pl.concat([later.filter(pl.col("at") >= time), lines.filter(pl.col("at") < time)])


@pytest.mark.parametrize("within", ["20d", None])
def test_rows_from_the_time_on_change_neither_the_model_nor_its_answers(within):
    lines, time = purchases(), datetime.datetime(2024, 6, 1)
    results = []
    for each in (lines, with_another_future(lines, time)):
        model = LinkPredictor(epochs=1).fit(read_graph(each, **NEXT | {"within": within}, as_of=time))
        results.append((model._run.metrics, model.recommend(each, as_of=time, reasons=True)))
    assert results[0][0] == results[1][0]
    assert results[0][1].drop("score").equals(results[1][1].drop("score"))
    np.testing.assert_allclose(results[0][1]["score"], results[1][1]["score"], 1e-5)


def test_each_pair_is_scored_as_of_its_own_time(dated):
    model, lines = dated
    pairs = lines.filter(pl.col("at") > datetime.datetime(2024, 7, 1)).head(5)
    together = model.predict(lines, pairs)
    for row, (*_, time, _) in enumerate(pairs.rows()):
        alone = model.predict(with_another_future(lines, time), pairs[row].drop("at"), as_of=time)
        assert alone["score"][0] == pytest.approx(together["score"][row], 1e-4)


def test_a_list_follows_two_links_and_a_filter_and_its_schema_can_be_written(tmp_path):
    lines = purchases(40).with_row_index("order")
    lines.select(id="order", customer="customer", placed="at").write_csv(tmp_path / "orders.csv")
    lines.select("order", "product", "quantity").write_csv(tmp_path / "items.csv")
    (tmp_path / "shop.toml").write_text(
        '[tables.orders]\nfile = "orders.csv"\ntime = "placed"\n'
        '[tables.items]\nfile = "items.csv"\nlinks = { order = "orders" }'
    )
    question = "--for-each", "customer", "--predict", "list(product) filter (where quantity > 0)", "--within", "20d"
    about = command("inspect", tmp_path / "shop.toml", *question, "--schema-out", tmp_path / "all.toml", "--json").json
    assert about["edges"] == lines.filter(pl.col("quantity") > 0).n_unique(["customer", "product"])
    assert "next 20 days" in command("inspect", tmp_path / "all.toml").out
    assert command("train", tmp_path / "all.toml", "--model", "trees", "--out", tmp_path / "run").status == 0
    (tmp_path / "ids.csv").write_text("customer\nc3\n")
    said = command(
        "recommend",
        tmp_path / "run",
        "--only",
        tmp_path / "ids.csv",
        "--as-of",
        "2024-07-01",
        "--out",
        tmp_path / "best.csv",
    )
    assert "10 recommendations for 1 sources" in said.out, said.err


def test_the_server_answers_for_sources_and_for_pairs(tmp_path):
    lines = purchases()
    lines.write_parquet(tmp_path / "lines.parquet")
    model = LinkPredictor("trees").fit(read_graph(tmp_path / "lines.parquet", **NEXT), out=tmp_path / "run")
    with serving(tmp_path / "run") as (_, client):
        best = client.post("/recommend", json={"ids": ["c1"], "top": 3, "reasons": True}).json()["predictions"]
        expected = model.recommend(lines, ["c1"], top=3, reasons=True)
        assert [(row["target"], row["reasons"]) for row in best] == expected.select("target", "reasons").rows()
        pair = {"source": "c1", "target": "p9", "time": "2024-07-01"}
        answer = client.post("/predict", json={"pairs": [pair]}).json()
        assert answer["predictions"][0]["score"] == pytest.approx(
            model.predict(lines, pl.DataFrame([pair]))["score"][0], 1e-4
        )
        early = client.post("/predict", json={"pairs": [pair | {"time": "2024-05-01"}]})
        assert early.status_code == 422 and "can't answer as of then" in early.text
        assert len(client.get("/explain/c1").json()["predictions"]) == 10
        assert client.get("/explain/nobody").status_code == 404
        assert "'nobody'" in client.post("/predict", json={"pairs": [pair | {"source": "nobody"}]}).text
