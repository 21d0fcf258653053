"""The scores of classes, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics as peer

from margat.tasks import metrics


@pytest.mark.parametrize("levels", [1, 3, 10_000])
@pytest.mark.parametrize("size", [2, 7, 500])
def test_ranking_scores_are_scikit_learns_with_and_without_ties(size, levels):
    random = np.random.default_rng(size)
    truth = np.r_[True, False, random.random(size - 2) < 0.3]
    scores = (random.integers(levels, size=size) / levels).astype(np.float32)
    assert metrics.roc_auc(truth, scores) == pytest.approx(peer.roc_auc_score(truth, scores))
    assert metrics.average_precision(truth, scores) == pytest.approx(peer.average_precision_score(truth, scores))


def one_class_each(random):
    """The model lacks class 7. No node has class 2 or 4, and only 2 is ever predicted."""
    return random.choice([0, 1, 3, 7], 300), random.choice([0, 1, 2], 300)


def several_labels_each(random):
    return (random.random((2, 300, 5)) < [0.5, 0.9, 0.1, 0.004, 0]).astype(np.int8)


@pytest.mark.parametrize("draw", [one_class_each, several_labels_each])
def test_the_scores_of_each_class_are_scikit_learns(draw):
    y, decided = draw(np.random.default_rng(0))
    expected = peer.precision_recall_fscore_support(y, decided, labels=range(5), average=None, zero_division=0)
    for ours, theirs in zip(metrics.class_scores(y, decided, 5).values(), expected, strict=True):
        np.testing.assert_allclose(ours[:5], theirs)
    assert metrics.macro_f1(y, decided, 5) == pytest.approx(peer.f1_score(y, decided, average="macro", zero_division=0))
