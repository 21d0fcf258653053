"""The public layers, against PyTorch Geometric and against dense references."""

import copy
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import python
from torch._inductor import config as inductor_config
from torch.nn.functional import leaky_relu
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg

from margat import MargatError, nn
from margat.kernels.cpu import memory, product, projection

LAYERS = [nn.GATConv, nn.GATv2Conv, nn.CGATConv]
every_layer = pytest.mark.parametrize("layer", LAYERS)
NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def step(conv, *inputs):
    out = conv(*inputs)
    return out, *torch.autograd.grad(out.square().sum(), list(conv.parameters()))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concat": False, "residual": True},
        {"add_self_loops": False, "bias": False, "negative_slope": 0.0},
        {"negative_slope": -0.3},
        {"flow": "target_to_source"},
        {"in_channels": -1, "residual": True, "edge_dim": 2},
        {"in_channels": (5, 4), "residual": True, "edge_dim": 2},
        {"share_weights": True},
        *({"edge_dim": 2, "fill_value": fill} for fill in ("mean", "add", "max", 0.5, torch.tensor([1.0, 2.0]))),
    ],
    ids=str,
)
def test_results_and_gradients_match_pytorch_geometric(name, options):
    options = {"in_channels": 5, "out_channels": 7, "heads": 3} | options
    if name == "GATConv":
        options.pop("share_weights", None)
    x, edges = torch.randn(12, 5, requires_grad=True), torch.randint(12, (2, 50))  # with repeats and loops
    leaves, attr = [x], torch.randn(50, 2, requires_grad=True) if "edge_dim" in options else None
    if isinstance(options["in_channels"], tuple):
        leaves.append(torch.randn(14, 4, requires_grad=True))
        x = tuple(leaves)
    theirs, ours, results = getattr(pyg, name)(**options), getattr(nn, name)(**options), []
    theirs(x, edges, attr)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(theirs.state_dict())
    for conv in (ours, theirs):
        out, (listed, weights) = conv(x, edges, attr, return_attention_weights=True)
        inputs = [*leaves, *[attr] * (attr is not None), *(weight for _, weight in sorted(conv.named_parameters()))]
        results.append((out, listed, weights, torch.autograd.grad(out.sin().sum() + weights.square().sum(), inputs)))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"concat": False, "edge_dim": 2, "add_self_loops": False}], ids=str)
def test_narrow_inputs_are_aggregated_first_with_the_same_results(monkeypatch, options):
    monkeypatch.setattr("margat.nn.gat._MANY_GATHERED", 0)
    theirs, ours = pyg.GATConv(7, 28, 3, **options), nn.GATConv(7, 28, 3, **options)
    torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    ours._project = None  # the usual way
    inputs = torch.randn(12, 7), torch.randint(12, (2, 50)), torch.randn(50, 2) if options else None
    torch.testing.assert_close(step(ours, *inputs), step(theirs, *inputs), rtol=1e-4, atol=1e-4)


def test_targets_without_features_and_sparse_adjacencies_match_pytorch_geometric():
    theirs, ours = pyg.GATConv((5, 5), 7, 3), nn.GATConv((5, 5), 7, 3)
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(6, 5), torch.tensor([[0, 5, 3, 2], [1, 1, 0, 3]])
    torch.testing.assert_close(ours((x, None), edges, size=(6, 4)), theirs((x, None), edges, size=(6, 4)))
    matrix = torch.zeros(6, 6).index_put((edges[1], edges[0]), torch.tensor(1.0)).to_sparse()
    torch.testing.assert_close(ours(x, matrix), theirs(x, edges))


@pytest.mark.parametrize("top_k", [None, 1, 3])
@pytest.mark.parametrize("graph", ["chain", "random"])
def test_cgat_matches_the_paper_written_out_densely(top_k, graph):
    nodes = 3 if graph == "chain" else 15
    linked = (
        torch.diag(torch.ones(2), -1).bool() if graph == "chain" else torch.rand(nodes, nodes) < 0.4
    )  # [target, source]
    conv, x = nn.CGATConv(5, 7, heads=3, top_k=top_k, scorer_channels=3).eval(), torch.randn(nodes, 5)
    for parameter in conv.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    pairs = torch.cat([x[:, None].expand(-1, nodes, -1), x[None].expand(nodes, -1, -1)], -1)
    hidden = pairs @ torch.cat([conv.lin_target.weight, conv.lin_source.weight], 1).T + conv.lin_target.bias
    scores = leaky_relu((leaky_relu(hidden, 0.2).view(nodes, nodes, 3, 3) * conv.att).sum(-1) + conv.offset, 0.2)
    scores = scores.masked_fill(~(linked | torch.eye(nodes, dtype=torch.bool))[..., None], -torch.inf)
    if top_k:
        scores = scores.masked_fill(scores < scores.topk(top_k, dim=1).values[:, -1:], -torch.inf)
    expected = torch.einsum("ijh,jhc->ihc", scores.softmax(1), conv.lin(x).view(nodes, 3, 7)).flatten(1) + conv.bias
    torch.testing.assert_close(conv(x, linked.nonzero().T.flip(0)), expected, rtol=1e-5, atol=1e-5)


@every_layer
def test_with_no_edges_each_node_attends_to_itself(layer):
    conv, x = layer(5, 7, 3), torch.randn(4, 5)
    _, (edges, weights) = conv(x, NO_EDGES, return_attention_weights=True)
    assert edges.tolist() == [[0, 1, 2, 3]] * 2 and weights.eq(1).all()
    assert all(tensor.isfinite().all() for tensor in step(conv, x, NO_EDGES))


@every_layer
@pytest.mark.parametrize("options", [{"add_self_loops": False}, {"dropout": 1.0}])
def test_a_node_left_with_no_edge_gets_the_bias(layer, options):
    conv = layer(5, 7, 3, **options)
    torch.nn.init.normal_(conv.bias)
    results = step(conv, torch.randn(2, 5), torch.tensor([[0], [1]]))
    assert torch.equal(results[0][0], conv.bias) and all(tensor.isfinite().all() for tensor in results)


@every_layer
def test_a_loop_in_the_list_is_not_doubled_and_weights_line_up(layer):
    conv, x = layer(5, 7, 3, dropout=0.3), torch.randn(3, 5)
    out, (edges, weights) = conv(x, torch.tensor([[0, 1, 2], [1, 1, 1]]), return_attention_weights=True)
    assert edges.T.tolist() == [[0, 1], [2, 1], [0, 0], [1, 1], [2, 2]]
    messages = weights[..., None] * conv._project(x, x).values[edges[0]]
    torch.testing.assert_close(out, torch.zeros(3, 3, 7).index_add(0, edges[1], messages).flatten(1))


def test_huge_scores_of_either_sign_still_sum_to_one():
    conv = nn.GATConv(1, 1, add_self_loops=False, negative_slope=1.0)
    conv.load_state_dict(
        {
            "lin.weight": torch.ones(1, 1),
            "att_src": torch.ones(1, 1, 1),
            "att_dst": torch.zeros(1, 1, 1),
            "bias": torch.zeros(1),
        }
    )
    x = torch.tensor([[10_000.0], [10_001.0], [-10_000.0], [-9_999.0]])
    with torch.no_grad():
        _, (_, weights) = conv(x, torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]]), return_attention_weights=True)
    torch.testing.assert_close(weights.flatten(), torch.tensor([0.0, 1.0]).softmax(0).repeat(2))


@every_layer
def test_two_sources_can_feed_four_targets(layer):
    assert layer((5, 2), 7, 3)((torch.randn(2, 5), torch.randn(4, 2)), torch.tensor([[0, 1, 1], [3, 2, 0]])).shape == (
        4,
        21,
    )


@every_layer
@pytest.mark.parametrize("edges", [[[0], [3]], [[3], [0]], [[-1], [0]], [[0], [2**32]], [[0.0], [1.0]], [[0, 1, 2]]])
def test_bad_indices_get_a_clear_error(layer, edges):
    with pytest.raises(MargatError, match="edge_index"):
        layer(5, 7, 3)(torch.randn(3, 5), torch.tensor(edges))


@pytest.mark.parametrize("way", [lambda edges: edges, torch.Tensor.numpy, lambda edges: edges.data])
def test_edges_changed_in_place_are_seen(way):
    conv, x, edges = nn.GATConv(5, 7, 3), torch.randn(4, 5), torch.tensor([[0, 1], [1, 2]])
    before = conv(x, edges)
    way(edges)[1, 0] = 3
    assert torch.equal(conv(x, edges), conv(x, edges.clone())) and not torch.equal(conv(x, edges), before)


def test_an_adjacency_first_seen_in_inference_mode_serves_training():
    conv, x, edges = nn.CGATConv(5, 7, 3, edge_dim=2), torch.randn(4, 5), torch.tensor([[0, 1], [1, 2]])
    with torch.inference_mode():
        conv(x, edges, torch.ones(2, 2))
    assert step(conv, x, edges, torch.ones(2, 2, requires_grad=True))[0].requires_grad


@every_layer
def test_slices_float64_sparse_rows_and_autocast_give_the_same_values(layer):
    conv, x, edges = layer(5, 7, 3), torch.randn(24, 10)[::2, 1::2], torch.randint(12, (2, 40))
    expected = conv(x.contiguous(), edges)
    torch.testing.assert_close(conv(x, edges.T.contiguous().T.int()), expected)
    torch.testing.assert_close(conv(x.to_sparse(), edges), expected)
    torch.testing.assert_close(copy.deepcopy(conv).double()(x.double(), edges), expected.double(), rtol=1e-5, atol=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        results = step(conv, x, edges)
    torch.testing.assert_close(results[0], expected, rtol=0.05, atol=0.05)


def test_the_order_of_the_edges_changes_no_bit():
    conv, x, edges = (
        nn.CGATConv(5, 7, 3, top_k=2),
        torch.randn(3, 5).repeat(10, 1),
        torch.randint(30, (2, 300)),
    )  # with ties
    assert torch.equal(conv(x, edges), conv(x, edges[:, torch.randperm(300)]))


def large_problem(layer=nn.CGATConv):
    return layer(5, 7, 3, dropout=0.3), torch.randn(3000, 5), torch.randint(3000, (2, 30_000))


@every_layer
def test_the_same_seed_gives_the_same_bits_on_two_threads(layer, two_threads):
    (conv, x, edges), results = large_problem(layer), []
    for threads in (2, 2, 1):
        torch.set_num_threads(threads)
        torch.manual_seed(5)
        results.append(step(conv, x, edges))
        assert torch.get_num_threads() == threads
    assert all(map(torch.equal, results[0], results[1])) and torch.equal(results[0][0], results[2][0])


def test_a_hub_with_a_million_neighbours_is_affordable():
    count = 1_000_001
    conv, x = nn.CGATConv(1, 1, top_k=4, scorer_channels=1), torch.randn(count, 1)
    margin = nn.MarginLoss(conv)  # its class boundary has 250 billion pairs
    out = conv(x, torch.stack([torch.arange(count), torch.zeros(count, dtype=torch.long)]))
    loss = margin(torch.arange(count) % 2)
    (out.mean() + loss).backward()
    assert 0 < loss < 10 and conv.att.grad.isfinite().all()


@every_layer
def test_no_tensor_has_a_row_of_channels_per_edge(layer):
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            sizes.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    with Sizes():
        step(layer(5, 7, 3, edge_dim=2), torch.randn(50, 5), torch.randint(50, (2, 5000)), torch.randn(5000, 2))
    assert 5000 <= max(sizes) <= 2 * 5050 * 3  # two numbers per edge and head


def test_two_python_threads_can_call_at_once(two_threads):
    conv, x, edges = large_problem()
    expected = conv.eval()(x, edges)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda _: torch.equal(step(conv, x, edges)[0], expected), range(12)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_loader_worker_can_run_a_layer(two_threads):
    conv, x, edges = large_problem()
    expected = conv.eval()(x, edges).detach()
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        collate_fn=lambda _: conv(x, edges).detach(),
        multiprocessing_context=multiprocessing.get_context("fork"),
        timeout=120,
    )
    torch.testing.assert_close(next(iter(loader)), expected)


def test_it_runs_where_no_cache_can_be_written_and_loads_nothing_heavy():
    script = """
import sys, torch
from numba.core import caching
def read_only(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = read_only
from margat.nn import GATConv
assert GATConv(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]])).shape == (2, 2)
assert not {"polars", "typer", "matplotlib", "sklearn"} & set(sys.modules)
"""
    assert "compiling kernels" in python("-c", script).stderr


def test_compiled_kernels_come_from_disk_in_the_next_process():
    nn.GATConv(5, 7, 3)(torch.ones(2, 5), torch.tensor([[0], [1]]))
    script = """
import sys, torch, margat
sys.modules["torch_geometric"] = None  # which is slow to import
margat.nn.GATConv(5, 7, 3)(torch.ones(2, 5), torch.tensor([[0], [1]]))
"""
    assert "compiling" not in python("-c", script).stderr


@pytest.mark.parametrize(
    ("layer", "backend"), [(nn.GATConv, "inductor"), (nn.GATv2Conv, "aot_eager"), (nn.CGATConv, "aot_eager")]
)
# Inductor would first build a program for each set of vector instructions, and a header for programs to come.
@inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
def test_a_layer_compiles_as_one_graph(layer, backend):
    conv, x = layer(5, 7, 3), torch.randn(12, 5)
    compiled = torch.compile(conv, fullgraph=True, backend=backend)
    for edges in (torch.randint(12, (2, 40)), torch.randint(12, (2, 40))):
        torch.testing.assert_close(step(compiled, x, edges), step(conv, x, edges), rtol=1e-4, atol=1e-4)


def test_compiled_training_has_fresh_dropout_edge_features_and_margin_losses():
    conv = nn.CGATConv(5, 7, 3, dropout=0.5, edge_dim=2, top_k=3)
    margin, compiled = nn.MarginLoss(conv), torch.compile(conv, backend="aot_eager")
    edges = torch.stack([torch.randint(6, (40,)), torch.randint(6, 12, (40,))])  # a given loop would shift the draws
    inputs, y = (torch.randn(12, 5), edges, torch.randn(40, 2)), torch.arange(12) % 2
    assert not torch.equal(compiled(*inputs), compiled(*inputs))
    results = []
    for each in (compiled, conv):
        torch.manual_seed(1)
        results.append(torch.autograd.grad(each(*inputs).sum() + margin(y), list(conv.parameters())))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("onednn", [False, True][: 1 + torch.backends.mkldnn.is_available()])
def test_the_large_dense_product_matches_pytorch(monkeypatch, onednn):
    monkeypatch.setattr(product, "prefers_onednn", lambda: onednn)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((17_000, 64), (70, 64), (70,))]
    results = [
        (out, *torch.autograd.grad(out.sin().mean(), inputs))
        for out in (product.Linear.apply(*inputs), torch.nn.functional.linear(*inputs))
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_projection_of_very_many_rows_matches_pytorch(two_threads):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((160_000, 3), (5, 3), (5,))]
    results = [
        (out, *torch.autograd.grad(out.sin().mean(), inputs))
        for out in (projection.project(None, *inputs)[0], torch.nn.functional.linear(*inputs))
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_hook_on_one_of_a_layers_maps_is_honoured():
    conv, inputs = nn.CGATConv(5, 7, 3), (torch.randn(12, 5), torch.randint(12, (2, 50)))
    plain = conv(*inputs)
    conv.lin.register_forward_hook(lambda _, inputs, out: 2 * out)
    torch.testing.assert_close(conv(*inputs), 2 * plain)


def test_a_large_result_is_reused_only_once_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})
    monkeypatch.setattr(memory, "_MOST_IDLE", 5 << 20)

    def large():
        return memory.empty(torch.ones(1), 512, 1024)

    view = large()[:1]
    address = view.data_ptr()
    other = large()
    assert other.data_ptr() != address
    del view
    assert large().data_ptr() == address
    several = [large() for _ in range(4)]
    del several
    assert sum(block.size for block in memory._idle.values()) == 4 << 20
