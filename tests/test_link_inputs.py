"""A pair's inputs, which never show its own link."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import clubs, pair_frame
from link_helpers import inputs_of
from sklearn.metrics import roc_auc_score

from margat import Graph, LinkPredictor, read_graph
from margat.links import inputs as topics

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


def test_paths_are_those_that_networkx_counts(club_run):
    (folder, edges, _), model = club_run, LinkPredictor.load(club_run[0] / "run")
    graph = nx.Graph(edges.select("source", "target").rows())
    pairs = [
        (f"n{first}", f"n{second}")
        for first in (0, 50)
        for second in range(1, 100, 2)
        if not graph.has_edge(f"n{first}", f"n{second}")
    ]
    found, matrix = inputs_of(model, folder, pairs), nx.to_numpy_array(graph, [f"n{each}" for each in range(240)])
    np.testing.assert_allclose(
        found[topics.SHARED, "jaccard"], [each[2] for each in nx.jaccard_coefficient(graph, pairs)], 1e-5
    )
    np.testing.assert_allclose(
        found[topics.SHARED, "walk"], [each[2] for each in nx.resource_allocation_index(graph, pairs)], 1e-5
    )
    np.testing.assert_array_equal(
        found[topics.SIMILAR, "distance"], [nx.shortest_path_length(graph, *pair) for pair in pairs]
    )
    cubed = np.linalg.matrix_power(matrix, 3)
    np.testing.assert_array_equal(
        found[topics.SIMILAR, "paths"], [cubed[int(first[1:]), int(second[1:])] for first, second in pairs]
    )


@pytest.mark.parametrize("directed", [False, True])
def test_a_pair_has_the_same_inputs_with_and_without_its_link_either_way(directed, monkeypatch):
    nodes, edges = clubs(120)
    hub = pair_frame(["n0"] * 300, [f"h{each}" for each in range(300)])
    nodes, edges = pl.concat([nodes, hub.select(id="target")], how="diagonal"), pl.concat([edges, hub])
    model = LinkPredictor("trees").fit(read_graph(nodes, edges, predict_links=True, directed=directed))
    for pair in (("n0", "n30"), ("n30", "n0"), ("n13", "n50")):
        without = inputs_of(model, {"nodes": nodes, "edges": edges}, [pair])
        for added in ([pair], [pair[::-1]], [pair, pair[::-1], pair]):
            found = inputs_of(
                model, {"nodes": nodes, "edges": pl.concat([edges, pair_frame(*zip(*added, strict=True))])}, [pair]
            )
            for name in (name for name in found if "of rank" not in name[1]):  # which lack the link's whole fold
                np.testing.assert_allclose(found[name], without[name], 1e-5, 1e-7, err_msg=str(name))


@pytest.mark.parametrize("directed", [False, True])
def test_on_a_random_graph_the_score_is_chance(directed):
    random = np.random.default_rng(0)
    ends, others = random.integers(400, size=(2, 2, 2400))
    graph = Graph(random.normal(size=(400, 4)), np.hstack([ends, ends[::-1]]), directed=directed)
    model = LinkPredictor(epochs=3).fit(graph)
    test = model._run.metrics["test"]
    assert abs(test["against_random"]["roc_auc"] - 0.5) < 0.07 and test["recall"] < 0.06
    scores = model.predict(graph, pair_frame(*np.hstack([ends, others])))["score"]
    assert abs(roc_auc_score(np.arange(4800) < 2400, scores) - 0.5) < 0.03
    found = inputs_of(model, graph, list(zip(*np.hstack([ends, others]).astype(str), strict=True)))
    assert all(
        abs(roc_auc_score(np.arange(4800) < 2400, found[name]) - 0.5) < 0.04 for name in found if "of rank" in name[1]
    )
