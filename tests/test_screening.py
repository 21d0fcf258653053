"""False edges that were placed on purpose are set aside, and honest ones are not."""

import numpy as np
import pytest
from helpers import circles, communities, masks
from scipy.special import softmax
from sklearn.linear_model import Ridge

from margat import Graph, MargatWarning, NodeClassifier
from margat.config import Request
from margat.run.training import job_for
from margat.trust.witness import own_opinions

NODES = 900
SPLIT = {name: np.arange(NODES) // 3 % 10 == part for part, name in enumerate(("train_mask", "val_mask"))}
SPLIT["test_mask"] = np.arange(NODES) // 3 % 10 > 1


def attacked(degree=2, false=8):
    """Each training node gets some edges to the next class."""
    x, edges, y = communities(NODES, degree=degree)
    source = np.repeat(np.flatnonzero(SPLIT["train_mask"]), false)
    target = 3 * np.random.default_rng(1).integers(NODES // 3, size=len(source)) + (y[source] + 1) % 3
    return Graph(x, np.c_[edges, np.stack([source, target])], y, ids=[f"n{n}" for n in range(NODES)], **SPLIT)


def test_an_attack_on_the_training_nodes_is_named_set_aside_and_remembered(tmp_path):
    graph = attacked()
    with pytest.warns(MargatWarning, match="look tampered with"):
        NodeClassifier(epochs=40).fit(graph).save(tmp_path)
    model = NodeClassifier.load(tmp_path)
    aside, false = (
        model._run.trust.aside.flags(graph.dataset.encoded),
        np.diff(graph.y[graph.edge_index], axis=0)[0] != 0,
    )
    assert aside[false].mean() > 0.9 and aside[~false].mean() < 0.2
    assert model.score(graph) > max(0.9, NodeClassifier(epochs=40, screening=False).fit(graph).score(graph))

    order = np.arange(NODES)[::-1]
    turned = {name: mask[order] for name, mask in SPLIT.items()}
    other = Graph(graph.x[order], order[graph.edge_index[::-1]], graph.y[order], ids=graph.ids[order], **turned)
    np.testing.assert_allclose(model.predict_proba(other)[order], model.predict_proba(graph), atol=1e-4)
    assert len(audit := model.audit(graph)) == graph.num_edges and "set it aside" in audit["reason"][0]
    assert (audit["suspicion"] > 0.5).sum() > 0.9 * false.sum()


def test_in_a_dense_graph_tampered_training_nodes_lose_every_edge_and_the_validation_nodes_train_too():
    graph = attacked(degree=6, false=20)
    job, trust = job_for(graph.dataset, Request.of())
    np.testing.assert_array_equal(trust.aside.flags(graph.dataset.encoded), graph.train_mask[graph.edge_index].any(0))
    assert job.plan.settings.folds > 1 and job_for(graph.dataset, Request.of(folds=1))[0].plan.settings.folds == 1


def test_test_labels_do_not_change_what_is_set_aside():
    graph, other = attacked(), attacked()
    other.y[other.test_mask] = 0
    assert job_for(graph.dataset, Request.of())[1].aside.ends.equals(job_for(other.dataset, Request.of())[1].aside.ends)


def test_wrong_training_labels_are_not_blamed_on_the_edges():
    x, edges, y = communities(NODES, signal=2)
    wrong = np.where((np.arange(NODES) % 7 == 0) & masks(NODES)["train_mask"], (y + 1) % 3, y)
    assert job_for(Graph(x, edges, wrong, **masks(NODES)).dataset, Request.of())[1].aside is None


def test_false_edges_everywhere_show_by_closing_no_triangles():
    graph, false = circles(900, false=0.55)
    aside = job_for(graph.dataset, Request.of())[1].aside
    assert "triangles" in aside.evidence and false[aside.flags(graph.dataset.encoded)].mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_clean_edges_and_those_that_cross_classes_by_nature_are_left_alone(seed):
    x, edges, y = communities(NODES, seed)
    crossing = np.stack([edges[0], (edges[1] + 1) % NODES])
    for graph in (Graph(x, edges, y, **SPLIT), Graph(x, crossing, y, **masks(NODES)), circles(false=0, seed=seed)[0]):
        assert job_for(graph.dataset, Request.of())[1].aside is None


def test_the_witness_judges_a_training_node_without_its_label():
    x, _, y = communities(90)
    x, train = x.astype(float) / np.sqrt(np.square(x).sum(1).mean()), np.arange(90) < 60
    scores = own_opinions(x, y, train)
    without = Ridge(0.3, fit_intercept=False).fit(x[1:60], np.eye(3)[y[1:60]] - 1 / 3).predict(x[:1])[0]
    ratios = (np.log(softmax(scores[0])) - np.log(softmax(scores[0])).mean()) / without
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)
