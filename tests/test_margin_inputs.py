"""`MarginLoss` with each way to name the training nodes, and under activation checkpointing."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from margat import MargatError, nn

Y, TRAIN = torch.arange(20) % 3, torch.arange(20) >= 8


@pytest.fixture
def layer():
    conv = nn.CGATConv(5, 7, 3)
    return conv, nn.MarginLoss(conv), (torch.randn(20, 5, requires_grad=True), torch.randint(20, (2, 90)))


def test_every_form_of_mask_names_the_same_nodes(layer):
    conv, margin, inputs = layer

    def loss(*labels):
        torch.manual_seed(1)
        conv(*inputs)
        return margin(*labels)

    expected = loss(torch.where(TRAIN, Y, -1))
    assert loss(Y, torch.tensor([0, 1])) != expected
    for mask in (TRAIN, TRAIN.byte(), TRAIN.long(), TRAIN.float(), TRAIN.nonzero().squeeze(1)):
        assert loss(Y, mask) == expected
    with pytest.raises(MargatError, match="train_mask has shape"):
        loss(Y, TRAIN.byte()[:5])


def test_a_checkpoint_gives_the_scorer_its_gradient(layer):
    (conv, margin, inputs), results = layer, []
    for run in (lambda: checkpoint(conv, *inputs, use_reentrant=False), lambda: conv(*inputs)):
        torch.manual_seed(1)
        run()
        results.append(torch.autograd.grad(margin(Y), conv.att)[0])
    assert results[0].any() and torch.equal(*results)


def test_a_reentrant_checkpoint_is_refused_but_evaluation_is_not(layer):
    conv, margin, inputs = layer
    checkpoint(conv, *inputs, use_reentrant=True)
    with pytest.raises(MargatError, match="use_reentrant=False"):
        margin(Y)
    with torch.no_grad():
        conv(*inputs)
    assert margin(Y) > 0
