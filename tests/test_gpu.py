"""Everything that takes a device, on a real GPU. `test_backends.py` checks what it can without one."""

import copy

import numpy as np
import polars as pl
import pytest
import torch
import torch_geometric.nn
from helpers import ROOT, command, python, shop, small_graph, write_schema
from test_history import graph_of, payments

import margat
from margat import nn
from margat.kernels.backends import backend_name

pytestmark = pytest.mark.gpu


def step(conv, *inputs):
    out = conv(*inputs)
    return out, *torch.autograd.grad(out.sin().sum(), list(conv.parameters()))


def test_the_kernels_hold():
    assert backend_name(torch.ones(1, device="cuda")) == "triton"
    python("-m", "pytest", "-q", "-x", "tests/test_kernels.py", env={"TEST_DEVICE": "cuda"}, cwd=ROOT)


@pytest.mark.parametrize("layer", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize(("nodes", "edges"), [(50, 300), (40_000, 400_000)])
def test_a_layer_matches_pytorch_geometrics_and_repeats_to_the_bit(layer, nodes, edges):
    ours, theirs = (getattr(module, layer)(9, 12, 3, edge_dim=2).cuda().double() for module in (nn, torch_geometric.nn))
    ours.load_state_dict(theirs.state_dict())
    with torch.device("cuda"):
        index = (nodes * torch.rand(2, edges) ** 3).long()  # with hubs at both ends
        inputs = torch.randn(nodes, 9).double(), index, torch.randn(edges, 2).double()
    torch.testing.assert_close(step(ours, *inputs), step(theirs, *inputs))
    conv, x = getattr(nn, layer)(9, 12, 3).cuda(), inputs[0].float()
    torch.testing.assert_close(step(conv, x, index), step(conv, x, index.clone()), rtol=0, atol=0)


def test_cgat_and_its_boundary_loss_match_the_cpus():
    first, results = nn.CGATConv(6, 5, heads=4, top_k=3).double(), []
    x, edges, y = torch.randn(3000, 6).double(), (3000 * torch.rand(2, 30_000) ** 3).long(), torch.randint(3, (3000,))
    for device in ("cpu", "cuda"):
        conv = copy.deepcopy(first).to(device)
        margin = nn.MarginLoss(conv, structure_weight=0, boundary_margin=0.25)
        loss = conv(x.to(device), edges.to(device)).sin().mean() + margin(y.to(device))
        results.append((loss, *torch.autograd.grad(loss, list(conv.parameters()))))
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_layer_follows_new_edges(mode):
    conv, x = nn.GATConv(8, 4, 2).cuda(), torch.randn(40, 8, device="cuda")
    compiled = torch.compile(conv, fullgraph=True, mode=mode)
    for _ in range(4):
        edges = torch.randint(40, (2, 150), device="cuda")
        torch.testing.assert_close(step(compiled, x, edges), step(conv, x, edges), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"batch_size": 64}, {"model": "gcn"}, {"precision": "bfloat16"}, {"preset": "paper-cora"}], ids=str
)
def test_a_run_trained_on_the_gpu_predicts_the_same_on_the_cpu(tmp_path, settings):
    graph = small_graph()
    model = margat.NodeClassifier(epochs=40, device="cuda", **settings).fit(graph)
    model.save(tmp_path)
    np.testing.assert_allclose(
        margat.NodeClassifier.load(tmp_path).predict_proba(graph), model.predict_proba(graph), atol=1e-4
    )
    assert model.evaluate(graph)["test"]["accuracy"] > 0.7


@pytest.mark.parametrize("linked", [False, True])
def test_the_commands_answer_on_the_gpu_as_on_the_cpu(tables, tmp_path, linked):
    data, run = write_schema(tmp_path / "shop", shop()) if linked else tables, tmp_path / "run"
    assert command("train", data, "--set", "epochs=20", "--device", "cuda", "--out", run, "--json").json["finished"]
    for name in ("predict", "embed", "audit", "review"):
        for device in ("cpu", "cuda"):
            result = command(name, run, "--device", device, "--out", tmp_path / f"{name}-{device}.parquet")
            assert result.status == 0, result.err
        on_cpu, on_gpu = (pl.read_parquet(tmp_path / f"{name}-{device}.parquet") for device in ("cpu", "cuda"))
        assert on_cpu.shape == on_gpu.shape
        if name in ("predict", "embed"):
            np.testing.assert_allclose(*(each.select(pl.selectors.float()) for each in (on_cpu, on_gpu)), atol=1e-3)
    for more in (
        ("explain", "--node", "a5" if linked else "n5"),
        ("evaluate",),
        ("report", "--out", tmp_path / "r.html"),
    ):
        result = command(more[0], run, *more[1:], "--device", "cuda")
        assert result.status == 0, result.err


def test_the_network_for_dated_tables_trains_with_its_constraints_and_predicts_as_on_the_cpu(tmp_path):
    graph = graph_of(payments(), label_delay="5")
    model = margat.NodeClassifier(device="cuda", structure_weight=0.1, boundary_weight=0.1, top_k=8).fit(graph)
    model.save(tmp_path)
    on_cpu = margat.NodeClassifier.load(tmp_path).predict_proba(graph)
    np.testing.assert_allclose(model.predict_proba(graph), on_cpu, atol=1e-3)
