"""A scorer of the user's own, against dense attention and against a built-in scorer."""

import re
import runpy

import pytest
import torch
from helpers import ROOT
from torch.nn.functional import leaky_relu

from margat import MargatError, nn


def dot_product(source, target):
    return (source * target).sum(-1) / source.shape[-1] ** 0.5


@pytest.mark.parametrize("top_k", [None, 2])
def test_a_dot_product_scorer_is_masked_transformer_attention(top_k):
    conv, x = nn.CustomAttentionConv(5, 7, 3, scorer=dot_product, top_k=top_k), torch.randn(15, 5)
    linked = torch.rand(15, 15) < 0.4  # [target, source]
    query, key, value = (lin(x).view(15, 3, 7).transpose(0, 1) for lin in (conv.lin_target, conv.lin_source, conv.lin))
    allowed = linked | torch.eye(15, dtype=torch.bool)
    if top_k:
        scores = (query @ key.mT).masked_fill(~allowed, -torch.inf)
        allowed = allowed & (scores >= scores.topk(top_k).values[..., -1:])
    dense = torch.nn.functional.scaled_dot_product_attention(query, key, value, allowed)
    results = [
        (out, torch.autograd.grad(out.sin().sum(), list(conv.parameters())))
        for out in (conv(x, linked.nonzero().T.flip(0)), dense.transpose(0, 1).flatten(1) + conv.bias)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


class PaperScorer(torch.nn.Module):
    """C-GAT's scorer, as a user would write it."""

    def __init__(self, cgat):
        super().__init__()
        self.att, self.lin_edge = cgat.att, cgat.lin_edge

    def forward(self, source, target, edge):
        hidden = source + target + self.lin_edge(edge).view_as(source)
        return leaky_relu((leaky_relu(hidden, 0.2) * self.att).sum(-1), 0.2)


def test_a_module_as_scorer_gets_edge_features_and_the_margin_losses():
    options = {"top_k": 3, "scorer_channels": 3, "edge_dim": 2, "dropout": 0.3}
    cgat = nn.CGATConv(5, 7, 3, **options)
    custom = nn.CustomAttentionConv(5, 7, 3, scorer=PaperScorer(cgat), **options)
    custom.load_state_dict(cgat.state_dict(), strict=False)
    assert "scorer.att" in custom.state_dict()
    inputs, results = (torch.randn(20, 5), torch.randint(20, (2, 90)), torch.randn(90, 2)), []
    for conv in (custom, cgat):
        torch.manual_seed(1)
        margin = nn.MarginLoss(conv)
        out, loss = conv(*inputs), margin(torch.arange(20) % 3)
        results.append((out, loss, torch.autograd.grad(loss, [cgat.att, cgat.lin_edge.weight, conv.lin_source.weight])))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_scores_of_the_wrong_shape_are_refused():
    conv = nn.CustomAttentionConv(5, 7, 3, scorer=lambda source, target: source * target)
    with pytest.raises(MargatError, match=r"\[3, 3\], not \[3, 3, 7\]"):
        conv(torch.ones(2, 5), torch.tensor([[0], [1]]))


def test_the_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "dot_product_scorer.py"))
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.85
