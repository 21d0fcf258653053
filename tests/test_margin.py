"""The margin losses against the paper's equations, and the negatives against their distribution."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import small_graph, trainer_for
from scipy.stats import chisquare
from torch.nn.functional import cross_entropy, leaky_relu

from margat import MargatError, nn
from margat.graph.adjacency import Adjacency
from margat.kernels import cpu, reference
from margat.nn.negatives import Pool, Shortlist, importance
from margat.nn.relations import relate

backends = pytest.mark.parametrize("backend", ["numba", "reference"])


def phi(conv, x, i, j):
    hidden = conv.lin_target(x[i : i + 1]) + conv.lin_source(x[j : j + 1])
    return leaky_relu((leaky_relu(hidden, 0.2).view(conv.heads, -1) * conv.att[0]).sum(1) + conv.offset[0], 0.2)


def triple_loops(conv, x, edges, labels, negatives, margins):
    """The terms of equations 2 and 3, one row each."""
    structure, boundary = [], []
    for i in range(len(x)):
        around = {i} | {j for j, target in edges.T.tolist() if target == i}
        known = {j for j in around if labels[i] >= 0 and labels[j] >= 0}
        same, different = (
            {i} | {j for j in known if labels[j] == labels[i]},
            {j for j in known if labels[j] != labels[i]},
        )
        for j in around - different:
            for k in negatives[i]:
                assert k not in around
                structure.append((phi(conv, x, i, k) + margins[0] - phi(conv, x, i, j)).relu())
        for j in same:
            for k in different:
                boundary.append((phi(conv, x, i, k) + margins[1] - phi(conv, x, i, j)).relu())
    return torch.stack(structure), torch.stack(boundary)


@pytest.fixture
def drawn(monkeypatch):
    """Receives each layer's negatives, as a list per target."""
    layers, draw = [], Pool.draw

    def spy(pool, weights, targets, count):
        result = draw(pool, weights, targets, count)
        rows = zip(result.pairs.sources.view(targets, -1), result.found.view(targets, -1).bool(), strict=True)
        layers.append([sources[found].tolist() for sources, found in rows])
        return result

    monkeypatch.setattr(Pool, "draw", spy)
    return layers


@backends
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("weights", [(1.0, 0.0), (0.0, 1.0), (2.0, 5.0)])
def test_the_losses_match_the_equations(monkeypatch, drawn, backend, reduction, weights):
    monkeypatch.setenv("MARGAT_BACKEND", backend)
    x, edges, y, train = (
        torch.randn(12, 5),
        torch.randint(12, (2, 40)).unique(dim=1),
        torch.arange(12) % 3,
        torch.arange(12) < 9,
    )
    layers = [nn.CGATConv(5, 7, 3, top_k=2, scorer_channels=3), nn.CGATConv(21, 7, 3, top_k=2, scorer_channels=3)]
    margin = nn.MarginLoss(
        layers,
        structure_weight=weights[0],
        boundary_weight=weights[1],
        structure_margin=0.3,
        boundary_margin=0.5,
        negatives=3,
        reduction=reduction,
    )
    layers[1](hidden := layers[0](x, edges), edges)
    actual, expected = margin(y, train), 0
    for number, (conv, inputs) in enumerate(zip(layers, (x, hidden), strict=True)):
        negatives = (
            drawn[number]
            if weights[0]
            else [[k for k in range(12) if k != i and [k, i] not in edges.T.tolist()][:1] for i in range(12)]
        )
        terms = triple_loops(conv, inputs, edges, torch.where(train, y, -1), negatives, (0.3, 0.5))
        expected = expected + sum(
            weight * getattr(term, reduction)() for weight, term in zip(weights, terms, strict=True)
        )
    parameters = [layers[0].att, layers[0].lin.weight, layers[0].lin_source.weight, layers[1].lin_target.weight]
    results = [(loss, torch.autograd.grad(loss, parameters, retain_graph=True)) for loss in (actual, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "edge_dim"), [(nn.GATConv, None), (nn.GATv2Conv, None), (nn.CGATConv, None), (nn.CGATConv, 2)]
)
def test_the_layers_own_backward_pass_carries_the_losses_gradients(monkeypatch, layer, edge_dim):
    conv, x = layer(5, 7, 3, edge_dim=edge_dim), torch.randn(20, 5, requires_grad=True)
    inputs, y = (x, torch.randint(20, (2, 90)), edge_dim and torch.randn(90, 2)), torch.arange(20) % 3
    margin, wanted, results = nn.MarginLoss(conv, negatives=3), [x, *conv.parameters()], []
    negatives = torch.randint(20, (60,), dtype=torch.int32), (torch.rand(60) < 0.8).byte()
    for module in (cpu.negatives, reference):
        monkeypatch.setattr(module, "draw_negatives", lambda *_: negatives)
    for backend in ("numba", "reference"):
        monkeypatch.setenv("MARGAT_BACKEND", backend)
        torch.manual_seed(1)
        out, (_, weights) = conv(*inputs, return_attention_weights=True)
        task, loss = out.sin().mean(), margin(y)
        assert (loss.grad_fn is out.grad_fn) == (backend == "numba")
        totals = task + loss, task, task - 3 * loss + weights.square().sum()
        first = [torch.autograd.grad(total, wanted, retain_graph=True) for total in totals]
        (by_x,) = torch.autograd.grad(task + loss**2, x, create_graph=True)
        results.append((loss, first, torch.autograd.grad(by_x.square().sum(), wanted)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_training_minimises_equation_4(drawn):
    graph = small_graph(30)
    graph.y[::4] = (graph.y[::4] + 1) % 3  # so that some edges cross classes
    request = {
        "model": "cgat",
        "layers": 1,
        "readout": "linear",
        "dropout": 0.0,
        "input_dropout": 0.0,
        "structure_weight": 2.0,
        "boundary_weight": 5.0,
    }
    trainer = trainer_for(graph, "paper-cora", **request)
    batch, network, settings = trainer.batches.batch(0, 0), trainer.networks.network, trainer.settings
    actual = trainer.objective(batch, None, 0.0)
    labels, margins = (np.where(graph.train_mask, graph.y, -1), (settings.structure_margin, settings.boundary_margin))
    structure, boundary = triple_loops(
        network.layers[0].conv, batch.x, graph.to_pyg().edge_index, labels, drawn[0], margins
    )
    task = cross_entropy(network(batch.x, batch.blocks)[0], torch.tensor(labels), ignore_index=-1)
    torch.testing.assert_close(actual, task + 2 * structure.mean() + 5 * boundary.mean())


def test_many_labels_are_alike_by_their_overlap():
    labels = torch.tensor([[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [-1] * 4])
    adjacency = Adjacency.from_edges(torch.tensor([[1, 2, 3], [0, 0, 0]]), 4, 1, loops=True)
    assert [members.edges.tolist() for members in relate(adjacency, labels, 0.5)[:3]] == [[0, 1], [2], [0, 1, 3]]
    assert relate(adjacency, labels, 0.2).same.edges.tolist() == [0, 1, 2]


@pytest.mark.parametrize("way", ["numba", "reference", "shortlist"])
@pytest.mark.parametrize("uniform", [False, True])
def test_negatives_follow_the_column_sums_of_attention(monkeypatch, way, uniform):
    monkeypatch.setenv("MARGAT_BACKEND", "reference" if way == "reference" else "numba")
    adjacency, groups = (Adjacency.from_edges(torch.randint(14, (2, 30)), 14, 14, loops=True), torch.arange(14) % 2)
    attention = torch.rand(adjacency.num_edges, 2)
    sums = torch.zeros(14).index_add(0, adjacency.sources, attention.sum(1))
    weights, pool = (
        importance(SimpleNamespace(adjacency=adjacency, weights=attention), uniform=uniform),
        Pool(adjacency, groups=groups),
    )
    if way == "shortlist":
        pool = Shortlist.of(pool, adjacency.rows(0, 3), 4000, torch.device("cpu"))
    pairs, found, _ = pool.draw(weights, 3, 1000)
    assert found.float().mean() > 0.99
    for target in range(3):
        allowed = groups == groups[target]
        allowed[adjacency.sources[adjacency.targets == target].long()] = False
        counts = pairs.sources[(pairs.targets == target) & found.bool()].bincount(minlength=14)
        expected = (torch.ones(14) if uniform else sums)[allowed].double()
        assert counts[~allowed].sum() == 0
        assert chisquare(counts[allowed], expected / expected.sum() * counts.sum()).pvalue > 1e-4


@backends
def test_a_complete_graph_has_no_structure_loss(monkeypatch, backend):
    monkeypatch.setenv("MARGAT_BACKEND", backend)
    conv = nn.CGATConv(5, 7, 3)
    margin = nn.MarginLoss(conv, boundary_weight=0)
    conv(torch.randn(5, 5), torch.ones(5, 5).nonzero().T)
    assert margin(torch.arange(5) % 2) == 0


@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv, nn.CGATConv])
def test_labels_outside_the_mask_are_never_read_and_new_ones_are(layer):
    conv, inputs = (layer(5, 7, 3, edge_dim=2), (torch.randn(20, 5), torch.randint(20, (2, 90)), torch.randn(90, 2)))
    margin, y, train, losses = nn.MarginLoss(conv), torch.arange(20) % 3, torch.arange(20) < 10, []
    for labels in (y, torch.where(train, y, 1), torch.where(train, y % 2, y)):
        torch.manual_seed(1)
        conv(*inputs)
        copy.deepcopy(conv)  # as people do to keep the best model
        losses.append(margin(labels, train).item())
    assert losses[0] == losses[1] != losses[2]
    with pytest.raises(MargatError, match="Run the model"):
        margin(y)
