"""The doubt in a database's links, and in the edges that arrive after training."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import command, communities, frames, masks, tree_inputs
from sklearn.metrics import roc_auc_score

from margat import Graph, MargatWarning, NodeClassifier, read_graph
from margat.config import Request
from margat.run.training import job_for
from margat.server.scorer import Scorer
from margat.trust.clues import Clues
from margat.trust.judge import LinkJudge
from margat.trust.known import KnownGraph

ROWS = 2400


def payments(wrong):
    """A card keeps to the shops of its town. The label is of the true shop. `wrong` of the shops are another row's."""
    random = np.random.default_rng(0)
    card = random.integers(120, size=ROWS)
    shop = card % 12 * 2 + random.integers(2, size=ROWS)
    named = np.where(random.random(ROWS) < wrong, random.permutation(shop), shop)
    columns = {"id": np.arange(ROWS), "t": np.arange(ROWS) // 2, "card": card, "shop": named}
    label = (shop % 4 == 0) ^ (random.random(ROWS) < 0.05)
    return pl.DataFrame(columns | {"amount": random.random(ROWS), "label": label}), named != shop


def read(rows):
    return read_graph(rows, label="label", link=["card", "shop"], time="t", label_delay=3)


def link_named(database, name):
    return next(link for link in database.links.indexes if link.relation.name == name)


@pytest.fixture(scope="module")
def noisy():
    rows, wrong = payments(0.25)
    with pytest.warns(MargatWarning, match=r"Some links look wrong: about .*[23]\d% of nodes.shop"):
        return NodeClassifier("trees", screening=True).fit(read(rows)), rows, wrong


def test_the_trees_are_told_which_links_are_wrong_and_the_run_remembers_how_to_tell(noisy, tmp_path):
    model, rows, wrong = noisy
    model.save(tmp_path)
    loaded = NodeClassifier.load(tmp_path)
    assert roc_auc_score(wrong, tree_inputs(loaded, rows)["doubt through nodes.shop"]) > 0.93
    np.testing.assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.filterwarnings("ignore:.*taken for other rows")
def test_a_rows_doubt_reads_no_later_row_and_no_label(noisy):
    model, rows, _ = noisy
    doubts, early = tree_inputs(model, rows).select(pl.col("^(doubt|clue).*$")), ROWS // 2 + 1  # within one moment
    changed = rows.with_columns(label=~pl.col("label"))
    changed = pl.concat([changed[:early], changed[early:].with_columns(pl.col("shop", "card", "amount").shuffle(0))])
    assert doubts.width > 10 and tree_inputs(model, changed)[doubts.columns][:early].equals(doubts[:early])


def test_the_server_judges_new_rows_as_predict_does_and_a_reason_names_the_wrong_link(noisy):
    model, rows, wrong = noisy
    new = json.loads(rows[-6:].drop("label").write_json())
    answers, _ = Scorer(model._run, rows[:-6]).predict([], {"nodes": new})
    unlabelled = rows.with_columns(label=pl.when(pl.col("id") < ROWS - 6).then("label"))
    np.testing.assert_allclose(pl.DataFrame(answers)["p_true"], model.predict_proba(unlabelled)[-6:, 1], atol=1e-5)
    graph = read(rows)
    reasons = [model.explain(graph, int(node))["reasons"][-1] for node in np.flatnonzero(wrong)[-8:]]
    assert any("the chance that its link to shop" in each["reason"] for listed in reasons for each in listed)


def test_clean_links_change_nothing():
    job, trust = job_for(read(payments(0)[0]).dataset, Request.of())
    assert job.plan.settings.screening and not trust.judges and not job.encoded.database.doubts


def test_the_audit_ranks_a_databases_wrong_links_and_finds_few_in_a_clean_one(noisy, tmp_path):
    model, rows, wrong = noisy
    audit = model.audit(rows).filter(table="nodes").filter(pl.col("link").str.contains("shop"))
    assert roc_auc_score(wrong[audit["target"].cast(int)], audit["suspicion"]) > 0.93
    assert audit["reason"].head(50).mode().item() == "earlier rows seldom pair this shop with its card"
    told = tree_inputs(model, rows)["doubt through nodes.shop"]
    np.testing.assert_allclose(audit["suspicion"], told.gather(audit["target"].cast(int)), atol=1e-6)
    model.save(tmp_path / "run")
    payments(0)[0].write_csv(tmp_path / "clean.csv")
    said = command("audit", tmp_path / "run", tmp_path / "clean.csv", "--out", tmp_path / "audit.csv", "--json").json
    assert said["false_shares"]["nodes.shop"] < 0.03


def test_a_link_that_is_random_by_nature_is_not_called_wrong():
    rows = payments(1)[0]
    for graph in (read(rows), read_graph(rows.drop("t"), label="label", link=["card", "shop"])):
        database = graph.dataset.encoded
        assert not LinkJudge.fit(database, link_named(database, "nodes.shop"), 0).is_telling


@pytest.mark.parametrize("dated", [True, False])
def test_the_clues_count_the_other_rows_that_share_a_card_and_a_shop(dated):
    rows = payments(0.25)[0][:600]
    database = (
        read(rows) if dated else read_graph(rows.drop("t"), label="label", link=["card", "shop"])
    ).dataset.encoded
    first, second = np.arange(600), np.r_[:300, np.arange(300) + 1]  # real rows, and then decoys
    of_key, of_card, _ = Clues.chosen(database, link_named(database, "nodes.shop")).of(database, first, second)
    t, card, shop = (rows[name].to_numpy() for name in ("t", "card", "shop"))
    seen = t < t[first, None] if dated else np.arange(600) != second[:, None]
    at_key = seen & (shop == shop[second, None])
    np.testing.assert_allclose(np.expm1(of_key.values[:, 0]), at_key.sum(1))
    np.testing.assert_allclose(of_card.values[:, 0], (at_key & (card == card[first, None])).sum(1))


@pytest.fixture(scope="module")
def grown():
    """A model, the graph that it learned from, and more honest edges."""
    x, edges, y = communities(300, degree=5)
    seen = np.arange(edges.shape[1]) % 4 > 0

    def graph(*more):
        return Graph(x, np.hstack([edges[:, seen], *more]), y, **masks(300))

    return NodeClassifier(epochs=30, trees=False).fit(graph()), graph, edges[:, ~seen]


def test_later_edges_to_another_class_are_set_aside_even_after_loading(grown, tmp_path):
    model, graph, _ = grown
    attack = np.stack([np.full(12, 12), np.arange(12) * 3 + 1])
    model.save(tmp_path)
    with pytest.warns(MargatWarning, match="training didn't see, 12 join"):
        attacked = NodeClassifier.load(tmp_path).predict_proba(graph(attack))
    np.testing.assert_allclose(attacked, model.predict_proba(graph()), atol=1e-5)
    trusting = replace(model._run, trust=replace(model._run.trust, known=None))
    assert 1 - trusting.predict(trusting.read(graph(attack).dataset).encoded)[12, 0] > 5 * (1 - attacked[12, 0])


def test_an_attack_that_hides_among_honest_edges_is_set_aside_and_the_audit_shows_the_same_doubts(grown):
    model, graph, honest = grown
    attack = np.stack([np.full(6, 12), np.arange(6) * 3 + 16])
    attacked = graph(honest, attack)
    with pytest.warns(MargatWarning, match="training didn't see"):
        np.testing.assert_allclose(model.predict_proba(attacked), model.predict_proba(graph(honest)), atol=1e-5)
        suspects = model.audit(attacked).filter(pl.col("reason").str.contains("set it aside"))
    assert set(map(frozenset, suspects["source", "target"].rows())) >= set(map(frozenset, attack.T.tolist()))
    doubts = model._run.trust.arrivals(attacked.dataset.encoded).doubts
    np.testing.assert_allclose(suspects["suspicion"], np.sort(doubts[doubts > 0.5])[::-1])


@pytest.mark.parametrize(
    ("belief", "degree", "directed", "edge", "is_doubted"),
    [
        (0.95, 2, False, (0, 1), True),
        (0.95, 20, False, (0, 1), False),  # its old neighbours hold it
        (0.75, 2, False, (0, 1), False),  # it was not sure
        (0.95, 2, True, (1, 0), True),
        (0.95, 2, True, (0, 1), False),  # it hears nothing
    ],
)
def test_among_honest_edges_one_that_crosses_is_doubted_only_if_it_could_turn_a_sure_node(
    belief, degree, directed, edge, is_doubted
):
    beliefs, degrees = np.eye(2)[np.arange(400) % 2], np.r_[degree, np.full(399, 20)]
    beliefs[0] = belief, 1 - belief
    known = KnownGraph(pl.Series(range(400)), directed, np.zeros(1, int), degrees, beliefs, homophily=0.8)
    honest = np.stack([np.arange(2, 398), np.arange(4, 400)])
    doubts = known.doubts(np.c_[edge, honest])
    assert (doubts[0] > 0.5) == is_doubted and doubts[1:].max() < 0.1
    assert known.doubts(np.c_[edge, edge, honest])[0] == doubts[0]


def test_honest_growth_and_another_graph_keep_their_edges(grown):
    model, graph, honest = grown
    trust, larger, other = model._run.trust, graph(honest), Graph(*communities(300, seed=1), **masks(300))
    assert not trust.arrivals(other.dataset.encoded).doubts.any()
    # An honest edge that would correct a sure mistake looks just like an attack on a node that is right.
    is_mistaken = model.predict(graph()) != larger.y
    doubted = larger.edge_index[:, trust.arrivals(larger.dataset.encoded).doubts > 0.5]
    assert is_mistaken[doubted].any(0).all() and doubted.size < 0.01 * honest.size


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
def test_the_server_sets_aside_the_new_edges_that_predict_would():
    nodes, edges = frames()
    model = NodeClassifier(epochs=20, trees=False).fit(read_graph(nodes, edges))
    node = nodes[:1].with_columns(id=pl.lit("new"), label=None, split=None)
    new = pl.DataFrame({"source": ["n0"] * 6, "target": ["n1", "n4", "n7", "n10", "n3", "new"]})
    joined = read_graph(pl.concat([nodes, node], how="vertical_relaxed"), pl.concat([edges, new]))
    assert model._run.read(joined.dataset).encoded.given.aside.sum() == 4
    tables = {"nodes": node.drop("label", "split").to_dicts(), "edges": new.to_dicts()}
    answers, _ = Scorer(model._run, read_graph(nodes, edges).dataset).predict(["n0"], tables)
    np.testing.assert_allclose(
        pl.DataFrame(answers)["confidence"], model.predict_proba(joined)[[0, -1]].max(1), atol=1e-5
    )
