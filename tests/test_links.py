"""Finding the missing links of undated data."""

import json

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, pair_frame
from link_helpers import purchases
from sklearn.metrics import ndcg_score

from margat import LinkPredictor, read_graph
from margat.links.scores import list_scores

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


def test_list_scores_follow_their_definitions():
    hits, counts = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool), np.array([2, 1, 5])
    truth = np.c_[hits, np.arange(4) < (counts - hits.sum(1))[:, None]]
    found = list_scores(hits, counts, 3)
    assert found["ndcg"] == pytest.approx(ndcg_score(truth, np.tile(-np.arange(7), (3, 1)), k=3))
    assert found["recall"] == pytest.approx((1 + 0 + 1 / 5) / 3) and found["map"] == pytest.approx(
        ((1 + 2 / 3) / 2 + 0 + 1 / 2 / 3) / 3
    )


def test_missing_links_are_found_and_known_ones_are_not_recommended(club_run, tmp_path):
    folder, edges, said = club_run
    assert "most popular" in said.out and "NDCG@10" in said.out and "Against one random" in said.out
    metrics = command("evaluate", folder / "run", "--json").json["metrics"]
    assert metrics == json.loads((folder / "run" / "run.json").read_text())["metrics"]
    assert metrics["test"]["recall"] > 0.85 > 0.2 > metrics["test"]["baselines"]["most popular"]["recall"]
    assert command("recommend", folder / "run", "--top", 3, "--out", tmp_path / "best.csv").status == 0
    best, graph = pl.read_csv(tmp_path / "best.csv"), nx.Graph(edges.select("source", "target").rows())
    assert best.columns == ["source", "target", "rank", "score"] and best["rank"].to_list() == [1, 2, 3] * 240
    assert not any(graph.has_edge(*pair) or pair[0] == pair[1] for pair in best.select("source", "target").rows())
    best.select(source="target", target="source").reverse().write_csv(tmp_path / "pairs.csv", include_header=False)
    command("predict", folder / "run", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "scores.csv")
    scores = pl.read_csv(tmp_path / "scores.csv")
    assert scores.columns == ["source", "target", "score"]
    np.testing.assert_allclose(scores["score"].reverse(), best["score"], 1e-4)
    first = command("explain", folder / "run", "--node", "n5", "--json").json["recommendations"][0]
    shared = {*nx.common_neighbors(graph, "n5", first["target"])}
    assert f"n5 and {first['target']} share {len(shared)} neighbour" in first["reasons"]
    assert any(name in first["reasons"] for name in shared)
    assert first["reasons"] in command("explain", folder / "run", "--node", "n5").out


def test_the_order_of_rows_changes_nothing():
    edges = clubs(120)[1]
    shuffled = edges.sample(fraction=1, shuffle=True, seed=1).select(source="target", target="source")
    first, second = (
        LinkPredictor("trees").fit(read_graph(edges=each, predict_links=True)).recommend(edges)
        for each in (edges, shuffled)
    )
    assert first.equals(second)


def test_a_new_node_is_scored_from_its_columns(club_run):
    nodes, model = pl.read_csv(club_run[0] / "nodes.csv"), LinkPredictor.load(club_run[0] / "run")
    more = pl.concat([nodes, nodes[30].with_columns(id=pl.lit("new"))])
    best = model.recommend({"nodes": more, "edges": club_run[0] / "edges.csv"}, ["new"], top=8, reasons=True)
    assert {int(name[1:]) // 12 for name in best["target"]} == {2}
    assert f"{best['target'][0]} is like new in name" in best["reasons"][0]


def test_new_sources_and_targets_of_two_tables_are_scored_from_their_columns():
    lines = purchases(300).sample(1500, seed=0)
    customers = pl.DataFrame(
        {"id": [f"c{each}" for each in range(306)], "town": [f"t{each % 6}" for each in range(306)]}
    )
    products = pl.DataFrame(
        {
            "id": [f"p{each}" for each in range(54)],
            "shelf": [f"s{each // 8 if each < 48 else each - 48}" for each in range(54)],
        }
    )
    tables = {"customers": {"file": customers}, "products": {"file": products}}
    tables["lines"] = {"file": lines.drop("at"), "links": {"customer": "customers", "product": "products"}}
    graph = read_graph({"tables": tables}, for_each="customers", predict="list(lines.product)")
    model = LinkPredictor(epochs=4).fit(graph)
    best = model.recommend(graph, ["c302"], top=6)
    assert {int(name[1:]) // 8 for name in best["target"]} <= {2, 6}
    scores = model.predict(graph, pair_frame(["c2"] * 6, [f"p{each}" for each in range(48, 54)]))
    assert scores["score"].arg_max() == 2
