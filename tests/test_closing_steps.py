"""The network's last steps learn from the validation labels, and no score is flattered by that."""

import numpy as np
import pytest
import torch
from helpers import collection, communities, finished, masks, trainer_for
from sklearn.metrics import log_loss

from margat import Graph, MargatError, NodeClassifier
from margat.training import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
QUICK = {"epochs": 30, "min_epochs": 30, "trees": False}


def wide_graph(labels=None):
    """With enough columns of noise to learn any labels by heart."""
    x, edges, y = communities(300)
    x = np.c_[x, np.random.default_rng(0).normal(size=(300, 200))]
    return Graph(x, edges, y if labels is None else labels, **masks(300))


def test_validation_labels_are_learned_and_their_scores_stay_those_of_the_model_before(tmp_path):
    graph = wide_graph(np.random.default_rng(1).integers(3, size=300))
    plain = NodeClassifier(closing_steps=0, **QUICK).fit(graph)
    NodeClassifier(**QUICK).fit(graph).save(tmp_path)
    closed, val = NodeClassifier.load(tmp_path), graph.val_mask
    before, after = (log_loss(graph.y[val], each.predict_proba(graph)[val]) for each in (plain, closed))
    assert after < before
    for metric in ("accuracy", "roc_auc", "calibration_error"):
        assert closed.evaluate(graph)["val"][metric] == pytest.approx(plain.evaluate(graph)["val"][metric], abs=1e-3)


def test_the_model_ends_as_confident_as_it_was_calibrated_to_be():
    graph, spreads = wide_graph(), []
    for steps in (0, 15):
        model = NodeClassifier(closing_steps=steps, own_path=False, **QUICK).fit(graph)
        spreads.append(np.log(model.predict_proba(graph)[~graph.train_mask]).var(1))
    assert not np.allclose(*spreads, rtol=0.1) and spreads[1].mean() == pytest.approx(spreads[0].mean(), rel=1e-3)


def test_test_labels_change_no_bit():
    graph = wide_graph()
    other = wide_graph(np.where(graph.test_mask, (graph.y + 1) % 3, graph.y))
    np.testing.assert_array_equal(*(NodeClassifier(**QUICK).fit(each).predict_proba(each) for each in (graph, other)))


@pytest.mark.parametrize("batch_size", [0, 100])
@pytest.mark.parametrize("stop_at", [0, 2])
def test_resuming_among_the_closing_steps_gives_the_same_bits(batch_size, stop_at):
    settings = {"epochs": 8, "min_epochs": 8, "closing_steps": 4, "batch_size": batch_size}
    whole, broken, resumed = (trainer_for(wide_graph(), **settings) for _ in range(3))
    next(None for _ in broken.run() if broken.stopped and broken.progress.closed == stop_at)
    assert broken.closed_result() is None
    checkpoint.Checkpoint(checkpoint.dump(broken), "here").restore(resumed)
    weights = (finished(each).closed_result().parameters() for each in (whole, resumed))
    assert torch.equal(*map(torch.nn.utils.parameters_to_vector, weights))


def test_a_baseline_takes_none_and_several_graphs_are_refused():
    assert trainer_for(wide_graph(), model="gat").settings.closing_steps == 0
    with pytest.raises(MargatError, match="closing_steps needs one undated graph"):
        NodeClassifier(closing_steps=5).fit(collection())
