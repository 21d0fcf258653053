"""The fused kernels against the reference. `test_backends.py` runs this file again on other backends."""

import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from margat import kernels
from margat.graph.adjacency import Adjacency
from margat.kernels import Dropout, Scorer, cpu, reference
from margat.kernels.backends import backend_name, load_backend
from margat.kernels.cpu import projection

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = os.environ.get("TEST_DEVICE", "cpu")
FUSED = load_backend(backend_name(torch.empty(0, device=DEVICE)))
SCORERS = ["gat", "gatv2", "mlp"]


@pytest.fixture(autouse=True)
def _look_for_hubs_in_small_graphs_too(monkeypatch):
    if FUSED is not cpu:
        monkeypatch.setattr("margat.kernels.gpu.walk.FEW_EDGES", 0)


def problem(kind, adjacency, heads, channels, edge_dim, dtype=torch.float32, shared=False):
    def draw(*shape):
        return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)

    hidden = 3 if kind == "mlp" else channels
    values, att = draw(adjacency.num_sources, heads, channels), draw(1, heads, hidden)
    source = draw(adjacency.num_sources, heads, hidden) if kind == "mlp" else values
    target = source if shared else draw(adjacency.num_targets, heads, hidden)
    if kind == "gat":
        scorer = Scorer(
            source, target, att, draw(1, heads, hidden), draw(adjacency.num_edges, heads) if edge_dim else None
        )
    else:
        edge = (draw(adjacency.num_edges, edge_dim), draw(edge_dim, heads, hidden)) if edge_dim else (None, None)
        scorer = Scorer(source, target, att, None, *edge, draw(1, heads) if kind == "mlp" else None)
    return scorer, values, draw(1, heads, channels)


def random_adjacency(sources, targets, edges):
    index = torch.stack([torch.randint(sources, (edges,)), torch.randint(targets, (edges,))])
    return Adjacency.from_edges(index.to(DEVICE), sources, targets, loops=False)


def assert_parity(adjacency, scorer, values, bias, top_k, dropout, tolerance=2e-4, mask=None):
    inputs = [x for x in (values, bias, mask, *scorer[:7]) if x is not None]
    ours = kernels.attention(adjacency, scorer, values, bias, top_k=top_k, dropout=dropout, mask=mask)[:3]
    theirs = reference.attention(adjacency, scorer, values, bias, top_k, dropout, mask)
    assert "Attention" in ours[0].grad_fn.name()  # or this would compare the reference with itself
    upstream = [torch.randn_like(x) for x in theirs[:2]]
    results = [(*out, *torch.autograd.grad(out[:2], inputs, upstream)) for out in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", SCORERS)
@pytest.mark.parametrize(("heads", "channels", "edge_dim"), [(3, 7, 2), (2, 32, 0)])
@settings(max_examples=3 if INTERPRETED else 25)
@given(
    sources=st.integers(1, 9),
    targets=st.integers(1, 9),
    edges=st.integers(0, 60),
    top_k=st.integers(0, 9),
    rate=st.sampled_from([0.0, 0.4, 1.0]),
    seed=st.integers(0, 1000),
)
def test_outputs_and_gradients_match_the_reference(
    kind, heads, channels, edge_dim, sources, targets, edges, top_k, rate, seed
):
    torch.manual_seed(seed)
    adjacency = random_adjacency(sources, targets, edges)
    assert_parity(adjacency, *problem(kind, adjacency, heads, channels, edge_dim), top_k, Dropout.draw(rate))


@pytest.mark.parametrize(("kind", "top_k"), [("gat", 0), ("gatv2", 3), ("mlp", 5)])
def test_hubs_at_both_ends_match_the_reference(kind, top_k):
    index = torch.randint(5, (2, 400))
    index[0, :350], index[1, 50:] = 1, 3
    adjacency = Adjacency.from_edges(index.to(DEVICE), 5, 5, loops=True)
    assert_parity(adjacency, *problem(kind, adjacency, 3, 7, 2, shared=True), top_k, Dropout.draw(0.3), 1e-3)


def test_an_edge_mask_and_its_gradient_match_the_reference():
    adjacency = random_adjacency(6, 5, 30)
    mask = (torch.randn(30, device=DEVICE) * (torch.arange(30, device=DEVICE) % 4 > 0)).requires_grad_()
    assert_parity(adjacency, *problem("gat", adjacency, 3, 7, 0), 3, Dropout.draw(0.3), mask=mask)


def test_given_scores_and_ignored_edges_match_the_reference():
    adjacency = random_adjacency(6, 5, 30)
    adjacency.ignored = (torch.arange(30, device=DEVICE) - adjacency.pointer[adjacency.targets]) % 3 == 1
    given = torch.randn(30, 3, device=DEVICE, requires_grad=True)
    built_in, values, _ = problem("gat", adjacency, 3, 7, 0)
    for scorer, wanted in ((lambda _: given, given), (built_in, built_in.att)):
        results = []
        for out, _, weights in (
            kernels.attention(adjacency, scorer, values, top_k=4)[:3],
            reference.attention(adjacency, scorer, values, None, 4, Dropout()),
        ):
            assert weights[adjacency.ignored].eq(0).all()
            results.append((out, weights, *torch.autograd.grad(out.sin().sum(), (wanted, values))))
        torch.testing.assert_close(*results, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(("heads", "channels"), [(1, 1), (3, 130)])
def test_very_narrow_and_wide_heads_match_the_reference(heads, channels):
    adjacency = random_adjacency(4, 4, 12)
    assert_parity(adjacency, *problem("gatv2", adjacency, heads, channels, 1), 2, Dropout.draw(0.2), 2e-3)


@pytest.mark.parametrize("kind", SCORERS)
def test_gradients_match_finite_differences(kind):
    adjacency, dropout = (
        Adjacency.from_edges(torch.tensor([[0, 1, 2, 3, 1], [1, 2, 1, 1, 0]], device=DEVICE), 4, 4, loops=True),
        Dropout.draw(0.3),
    )
    scorer, values, bias = problem(kind, adjacency, 2, 3, 2, torch.float64)
    inputs = list({id(x): x for x in (values, bias, *scorer[:7]) if x is not None}.values())

    def run(*tensors):
        new = dict(zip(map(id, inputs), tensors, strict=True))
        swapped = Scorer(*(new.get(id(x)) for x in scorer[:7]))
        return kernels.attention(adjacency, swapped, new[id(values)], new[id(bias)], top_k=2, dropout=dropout)[:2]

    assert torch.autograd.gradcheck(run, inputs, fast_mode=INTERPRETED)
    if not INTERPRETED:
        assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(dtype):
    # Each term is far below what a half-precision sum near 1 could still take in.
    adjacency = Adjacency.from_edges(torch.zeros(2, 3000, dtype=torch.long, device=DEVICE), 1, 1, loops=False)
    values = torch.ones(1, 2, 32, dtype=dtype, device=DEVICE, requires_grad=True)
    out = kernels.attention(adjacency, Scorer(values, values, torch.zeros_like(values[:1])), values).out
    out.sum().backward()
    torch.testing.assert_close(
        (out, values.grad), (torch.ones_like(out), torch.ones_like(values)), rtol=1e-4, atol=1e-4
    )


def test_bfloat16_rows_give_what_their_float32_copies_give():
    adjacency, results = random_adjacency(6, 6, 30), []
    rows, att = torch.randn(6, 3, 7, device=DEVICE).bfloat16(), torch.randn(1, 3, 7, device=DEVICE)
    for values in (rows.clone().requires_grad_(), rows.float().requires_grad_()):
        out = kernels.attention(adjacency, Scorer(values, values, att), values)[0]
        results.append((out, torch.autograd.grad(out.square().sum(), values)[0].bfloat16()))
    torch.testing.assert_close(*results)


def test_tied_scores_keep_exactly_k_and_favour_low_sources():
    edges = torch.stack([torch.arange(600).flip(0), torch.zeros(600, dtype=torch.long)]).to(DEVICE)
    adjacency, values = (Adjacency.from_edges(edges, 600, 1, loops=False), torch.ones(600, 2, 32, device=DEVICE))
    weights = kernels.attention(adjacency, Scorer(values, values[:1], values[:1]), values, top_k=4).weights
    assert weights[:, 0].nonzero().flatten().tolist() == [0, 1, 2, 3]
    assert weights[:4].eq(0.25).all()


def test_scores_alone_match_the_reference():
    adjacency = random_adjacency(6, 5, 20)
    scorer, _, _ = problem("mlp", adjacency, 3, 7, 2)
    inputs, upstream = [x for x in scorer[:7] if x is not None], torch.randn(20, 3, device=DEVICE)
    results = [
        (out, *torch.autograd.grad(out, inputs, upstream))
        for out in (kernels.score(adjacency, scorer), reference.score(adjacency, scorer))
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_sparse_product_matches_the_dense_one():
    adjacency, dropout = random_adjacency(9, 6, 25), Dropout.draw(0.3)
    weights, values = torch.randn(25, device=DEVICE), torch.randn(9, 12, device=DEVICE, requires_grad=True)
    matrix = torch.zeros(6, 9, device=DEVICE).index_put(
        (adjacency.targets, adjacency.sources.long()), dropout.apply(weights), accumulate=True
    )
    results = [
        (out, *torch.autograd.grad(out.square().sum(), values))
        for out in (kernels.aggregate(adjacency, weights, values, dropout), matrix @ values)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(FUSED is not cpu, reason="only the CPU has this kernel")
@given(
    rows=st.sampled_from([1, 5, 6, 131, 700]),
    inputs=st.sampled_from([1, 31, 64, 130]),
    widths=st.lists(st.sampled_from([1, 7, 32, 33, 140]), min_size=1, max_size=3),
    seed=st.integers(0, 1000),
)
def test_projections_match_pytorchs_products(rows, inputs, widths, seed):
    def draw(*shape):
        """Of either order in memory, with or without gaps, and perhaps frozen."""
        turned, spaced, frozen = torch.rand(3) < 0.3
        x = torch.randn(*shape, 2)[..., 0] if spaced else torch.randn(shape)
        return (x.t().contiguous().t() if turned else x).requires_grad_(not frozen)

    torch.manual_seed(seed)
    x, pairs = draw(rows, inputs), [(draw(width, inputs), draw(width) if width % 2 else None) for width in widths]
    parameters = [each for pair in pairs for each in pair]
    wanted = [each for each in (x, *parameters) if each is not None and each.requires_grad]
    upstream = [draw(rows, width).detach() for width in widths]
    results = []
    for outs in (projection.project(None, x, *parameters), [torch.nn.functional.linear(x, *pair) for pair in pairs]):
        loss = sum((out * grad).sum() for out, grad in zip(outs, upstream, strict=True))
        results.append((outs, torch.autograd.grad(loss, wanted) if wanted else ()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("heights", "inputs"), [((1, 1), 1), ((16, 7, 33), 5), ((128, 3), 700)])
def test_weights_side_by_side_are_their_transposes(heights, inputs):
    weights = [torch.randn(height, inputs, device=DEVICE) for height in heights]
    weights[0] = weights[0].T.contiguous().T
    weights, results = [weight.requires_grad_() for weight in weights], []
    for out in (kernels.side_by_side(weights), torch.cat(weights).T):
        first = torch.autograd.grad(out.square().sum(), weights, retain_graph=True)
        again = torch.autograd.grad(out.square().sum(), weights, create_graph=True)
        results.append((out, first, torch.autograd.grad(torch.cat(again).square().sum(), weights)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("function", [None, "elu", "relu"])
@pytest.mark.parametrize("shape", [(3,), (4, 8), (7, 11)])
def test_activation_with_dropout_matches_pytorch(function, shape):
    x, results = torch.randn(shape, requires_grad=True), []
    plain = x if function is None else getattr(torch.nn.functional, function)(x)
    for run in (lambda: kernels.activate(x, function, 0.3), lambda: Dropout.draw(0.3).apply(plain)):
        torch.manual_seed(1)
        results.append((out := run(), *torch.autograd.grad(out.sin().sum(), x)))
    torch.testing.assert_close(*results)


def test_dropout_keeps_elements_independently_at_its_rate():
    first, second = (Dropout.draw(0.3).apply(torch.ones(200_000)) for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert (torch.corrcoef(torch.stack([first[1:], first[:-1], second[1:]])) - torch.eye(3)).abs().max() < 0.01


@settings(max_examples=4 if INTERPRETED else 25)
@given(
    edges=st.sampled_from([1, 5, 40, 90] if INTERPRETED else [1, 5, 40, 1800]),
    mean=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_hinges_match_every_pair_compared(edges, mean, seed):
    torch.manual_seed(seed)
    adjacency = random_adjacency(9, 2, edges)  # at the largest size, both sets are long enough to be sorted
    scores, negatives = (
        (torch.randint(-8, 8, (rows, 2), device=DEVICE) / 4).double().requires_grad_() for rows in (edges, 6)
    )
    known = torch.arange(9, device=DEVICE) != 8
    alike, false = (torch.rand(edges, device=DEVICE) < rate for rate in (0.5, 0.1))
    found = torch.rand(6, device=DEVICE) < 0.8
    sources, targets = adjacency.sources.long(), adjacency.targets
    different = (known[sources] & ~alike) | false
    same = ((known[sources] & alike) | (sources == targets)) & ~false

    def hinge(high, low, low_targets, low_scores, margin):
        compared = high[:, None] & low[None] & (targets[:, None] == low_targets[None])
        terms = (low_scores[None] + margin - scores[:, None]).relu()[compared]
        return terms.sum() / (max(1, terms.numel()) if mean else 1)

    structure = hinge(~different, found, torch.arange(6, device=DEVICE) // 3, negatives, 0.25)
    expected = 2 * structure + 3 * hinge(same, different, targets, scores, 0.5)
    wanted = (expected, *torch.autograd.grad(expected, (scores, negatives)))
    for module, sorter in ((FUSED.margins, kernels), (reference, reference)):
        margins = kernels.Margins(adjacency, sorter.sort_edges(adjacency, known, alike, false), 2, 3, 0.25, 0.5, mean)
        loss = module.margin_loss(scores, negatives, found.byte(), margins)
        torch.testing.assert_close((loss, *torch.autograd.grad(loss, (scores, negatives))), wanted)


@pytest.mark.skipif(INTERPRETED, reason="too many pairs for the interpreter")
@pytest.mark.parametrize("edges", [9000, 40_000])
def test_a_hubs_hinges_match_the_sorted_reference(edges):
    adjacency, known = random_adjacency(9, 2, edges), torch.ones(9, dtype=torch.bool, device=DEVICE)
    scores, negatives = (torch.randn(rows, 3, device=DEVICE).double().requires_grad_() for rows in (edges, 4))
    relations = reference.sort_edges(adjacency, known, torch.rand(edges, device=DEVICE) < 0.5, None)
    arguments = scores, negatives, known[:4].byte(), kernels.Margins(adjacency, relations, 2, 3, 0.25, 0.5, False)
    losses = [module.margin_loss(*arguments) for module in (FUSED.margins, reference)]
    torch.testing.assert_close(*((loss, *torch.autograd.grad(loss, (scores, negatives))) for loss in losses))


@pytest.mark.parametrize("grouped", [False, True])
def test_negatives_are_the_non_neighbours_in_proportion_to_their_importance(grouped):
    whole, ids, count = (
        random_adjacency(12, 12, 30),
        torch.randperm(12, device=DEVICE)[:8],
        128 if INTERPRETED else 4000,
    )
    groups = torch.tensor([4, 1, 4, 1, 4, 4, 1, 4], device=DEVICE)
    importance = torch.tensor([1, 2, 0, 4, 1, 3, 1, 2.0], device=DEVICE)
    drawn, found = FUSED.negatives.draw_negatives(importance, 3, count, whole, ids, groups if grouped else None)

    linked = torch.eye(12, dtype=torch.bool, device=DEVICE)
    linked[whole.targets, whole.sources.long()] = True
    chances = importance * ~linked[ids[:3]][:, ids] * ((groups[:3, None] == groups) | (not grouped))
    counts = (torch.nn.functional.one_hot(drawn.long(), 8) * found[:, None]).view(3, count, 8).sum(1)
    assert counts[chances == 0].eq(0).all()
    expected = chances / chances.sum(1, keepdim=True).clamp(min=1)
    torch.testing.assert_close(counts / count, expected, atol=2 / count**0.5, rtol=0)


def test_a_sources_importance_is_the_attention_that_it_receives():
    adjacency, weights = random_adjacency(7, 5, 30), torch.rand(30, 3, device=DEVICE)
    expected = torch.zeros(7, device=DEVICE).index_add(0, adjacency.sources, weights.sum(1))
    torch.testing.assert_close(FUSED.negatives.column_sums(adjacency, weights).float(), expected)


@pytest.mark.parametrize("loops", [False, True])
def test_a_device_sorts_edges_as_the_host_does(loops):
    edges = torch.stack([torch.randint(9, (200,)), torch.randint(6, (200,))])
    host = Adjacency.from_edges(edges, 10, 7, loops=loops)
    device = Adjacency._sorted_on_device(edges.to(DEVICE), 10, 7, loops=loops)
    for ours, theirs in ((device, host), (device.transposed, host.transposed)):
        for name in ("pointer", "sources", "order"):
            torch.testing.assert_close(getattr(ours, name).cpu(), getattr(theirs, name))
