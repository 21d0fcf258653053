"""The paper's theory, checked on a layer's own attention."""

import networkx as nx
import numpy as np
import pytest
import torch

import margat
from margat.analysis.smoothing import lazy_walk, spread
from margat.nn import GATv2Conv

EDGES = torch.tensor(list(nx.karate_club_graph().to_directed().edges)).T
NODES = 34
DEGREE = EDGES[1].bincount().double() + 1


def attention(conv=None, x=None):
    conv, x = conv or GATv2Conv(4, 4).double(), torch.randn(NODES, 4).double() if x is None else x
    _, (edges, weights) = conv(x, EDGES, return_attention_weights=True)
    return torch.zeros(NODES, NODES).double().index_put((edges[1], edges[0]), weights[:, 0].detach())


def test_proposition_1_a_layer_is_laplacian_smoothing():
    conv, x = GATv2Conv(4, 4, bias=False).double(), torch.randn(NODES, 4).double()
    # The random-walk Laplacian of the graph whose edges weigh exp(score).
    weights = (torch.nn.functional.leaky_relu(conv.lin_r(x)[:, None] + conv.lin_l(x)[None], 0.2) @ conv.att[0, 0]).exp()
    weights = weights * torch.eye(NODES).index_put((EDGES[1], EDGES[0]), torch.tensor(1.0))
    laplacian = (weights.sum(1).diag() - weights) / weights.sum(1, keepdim=True)
    torch.testing.assert_close(conv(x, EDGES), conv.lin_l(x) - laplacian @ conv.lin_l(x))


def test_proposition_2_a_column_sum_is_a_nodes_share_in_the_aggregation():
    conv, x = GATv2Conv(4, 4).double(), torch.randn(NODES, 4).double()
    projected, adjacency = conv._project(x, x), margat.kernels.adjacency_of(EDGES, NODES, NODES, loops=True)
    values = projected.values.detach().requires_grad_()
    out, trace = conv._propagate(projected._replace(values=values), adjacency, None)
    influence = torch.autograd.grad(out[:, 0].sum(), values)[0][:, 0, 0]
    torch.testing.assert_close(influence, attention(conv, x).sum(0))
    torch.testing.assert_close(influence, margat.nn.negatives.importance(trace, uniform=False))


@pytest.mark.parametrize("residual", [False, True])
def test_products_of_attention_converge_to_rank_one_but_not_to_the_degrees(residual):
    product = torch.eye(NODES).double()
    for _ in range(400):
        product = ((attention() + torch.eye(NODES)) / 2 if residual else attention()) @ product
    assert (product - product[0]).abs().max() < 1e-6
    assert spread(product @ torch.randn(NODES, 4).double()) < 1e-6
    assert (product[0] - DEGREE / DEGREE.sum()).abs().sum() > 0.02


def test_uniform_attention_does_converge_to_the_degrees():
    limit = attention(x=torch.ones(NODES, 4).double()).matrix_power(1000)
    torch.testing.assert_close(limit, (DEGREE / DEGREE.sum()).expand(NODES, -1))


def test_theorem_3_bounds_the_lazy_walk():
    distances, bounds = lazy_walk(margat.Graph(None, EDGES).dataset.encoded, 200)
    lazy, limit = (attention(x=torch.ones(NODES, 4).double()) + torch.eye(NODES)) / 2, DEGREE / DEGREE.sum()
    for steps in (1, 7, 60):
        assert distances[steps - 1] == pytest.approx(
            float(((lazy.matrix_power(steps) - limit).square() / limit).sum(1).sqrt().max())
        )
    assert (np.array(distances) <= bounds).all() and bounds[-1] < 0.1
