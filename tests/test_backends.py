"""The kernels on other processors: a generic CPU, and Triton's interpreter and compiler."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, python, small_graph

import margat
from margat.graph.adjacency import Adjacency
from margat.kernels import Members, backends, reference, selfcheck
from margat.nn import CGATConv, GATConv
from margat.nn.margin import Constraints
from margat.nn.negatives import Pool, Shortlist
from margat.nn.relations import Relations, relate

linux = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
INTERPRET = {"TRITON_INTERPRET": "1", "MARGAT_BACKEND": "triton"}


def kernel_tests(env, *options):
    python("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "tests/test_kernels.py", *options, env=env, cwd=ROOT)


def test_the_kernels_hold_on_a_generic_cpu(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "ATEN_CPU_CAPABILITY": "default", "NUMBA_CACHE_DIR": str(tmp_path)}
    kernel_tests(generic, "-k", "not (2-32 or finite or narrow_and_wide or half_precision)")


@linux
def test_the_triton_kernels_hold_in_the_interpreter():
    kernel_tests(INTERPRET, "tests/interpret_triton.py", "-k", "not dropout and not (finite and gat)")


@linux
def test_kernels_that_cannot_start_give_a_warning_with_the_cause(monkeypatch):
    def no_driver(*arguments):
        raise RuntimeError("no driver\nand a long traceback")

    monkeypatch.setattr("margat.kernels.gpu.forward", no_driver)
    with pytest.warns(margat.MargatWarning, match=r"don't work on cpu \(RuntimeError: no driver\)"):
        assert not selfcheck.triton_works.__wrapped__(torch.device("cpu"))


def test_dynamo_takes_the_choice_of_a_gpu_backend_as_a_constant(monkeypatch):
    def untraceable_check(device):
        return import_module("math").pi > 3

    def scale(x):
        return x * len(backends.gpu_backend_name(x.device))

    monkeypatch.setattr(selfcheck, "triton_works", untraceable_check)
    assert torch.compile(scale, fullgraph=True, backend="eager")(torch.ones(1)) == len("triton")


def test_the_host_draws_negatives_when_triton_is_asked_for(monkeypatch):
    monkeypatch.setenv("MARGAT_BACKEND", "triton")
    adjacency = Adjacency.from_edges(torch.tensor([[0, 1], [1, 2]]), 3, 3, loops=True)
    shortlist = Shortlist.of(Pool(adjacency), adjacency, 4, torch.device("cpu"))
    assert shortlist.sources[1:].tolist() == [[2] * 4, [0] * 4]


def test_the_reference_sums_columns_without_segment_reduce(monkeypatch):
    monkeypatch.delattr(torch, "segment_reduce")  # Apple's GPUs have no kernel for it
    adjacency, weights = Adjacency.from_edges(torch.randint(9, (2, 40)), 10, 9, loops=False), torch.rand(40, 3)
    expected = torch.zeros(10).index_add(0, adjacency.sources, weights.sum(1))
    torch.testing.assert_close(reference.column_sums(adjacency, weights), expected)


@linux
def test_every_triton_kernel_compiles_for_sm80_or_sm90_without_atomics(tmp_path):
    python(Path(__file__).with_name("compile_triton.py"), env={"TRITON_CACHE_DIR": str(tmp_path)})


def test_the_reference_margin_losses_read_nothing_back_from_the_device():
    # A meta tensor has no values, so any step that waited for one would raise.
    meta, adjacency = torch.device("meta"), Adjacency.from_edges(torch.randint(20, (2, 60)), 20, 20, loops=True)
    related = relate(adjacency, torch.randint(3, (20,)), 0.5)
    relations = Relations(
        *(Members(*(x.to(meta) for x in part)) for part in related[:3]), *(x.to(meta) for x in related[3:])
    )
    conv, x, there = (CGATConv(4, 3, heads=2, top_k=2).to(meta), torch.empty(20, 4, device=meta), adjacency.to(meta))
    for pool in (Pool(there), Shortlist.of(Pool(adjacency), adjacency, 8, meta)):
        _, trace = conv._propagate(conv._project(x, x), there, None)
        loss = Constraints(1, 1, 0.2, 0.2, 2, uniform=False).loss(trace, relations, pool)
        assert torch.autograd.grad(loss, conv.att)[0].is_meta


def test_the_reference_backend_trains_the_same_kind_of_model(monkeypatch):
    graph = small_graph()
    monkeypatch.setenv("MARGAT_BACKEND", "reference")
    model = margat.NodeClassifier(epochs=30, top_k=4).fit(graph)
    expected = model.predict_proba(graph)
    monkeypatch.delenv("MARGAT_BACKEND")
    np.testing.assert_allclose(model.predict_proba(graph), expected, atol=1e-5)
    assert model.evaluate(graph)["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(("name", "cause"), [("fast", "Choose from"), ("triton", "needs a CUDA device")])
def test_an_unusable_backend_is_refused(monkeypatch, name, cause):
    monkeypatch.setenv("MARGAT_BACKEND", name)
    with pytest.raises(margat.MargatError, match=cause):
        GATConv(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]]))
