"""The layers under PyTorch's transforms, tracers and exporters, against the same layers run eagerly."""

import onnxruntime
import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from margat import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

LAYERS = {
    "gat": lambda: nn.GATConv(5, 7, 3, edge_dim=2),
    "gatv2": lambda: nn.GATv2Conv(5, 7, 3, edge_dim=2, concat=False, add_self_loops=False),
    "cgat": lambda: nn.CGATConv(5, 7, 3, edge_dim=2, top_k=3, residual=True),
    "custom": lambda: nn.CustomAttentionConv(
        5, 7, 3, edge_dim=2, scorer=lambda a, b, edge: (a * b).sum(-1) + edge[:, :1]
    ),
}


@pytest.fixture(params=LAYERS)
def conv(request):
    return LAYERS[request.param]().eval()


def graph(nodes=12, edges=50):
    """With a loop, and likely with repeated edges."""
    index = torch.randint(nodes, (2, edges))
    index[:, 3] = 1
    return torch.randn(nodes, 5), index, torch.randn(edges, 2)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def gradients(loss, conv):
    return torch.autograd.grad(loss, list(conv.parameters()))


def test_gradients_per_graph_under_vmap(conv):
    def loss(parameters, *inputs):
        return func.functional_call(conv, parameters, inputs).sin().sum()

    graphs = [graph(), graph()]
    stacked = [torch.stack(parts) for parts in zip(*graphs, strict=True)]
    each = func.vmap(func.grad(loss), (None, 0, 0, 0))(dict(conv.named_parameters()), *stacked)
    for number, inputs in enumerate(graphs):
        assert_close([grad[number] for grad in each.values()], gradients(conv(*inputs).sin().sum(), conv))


def test_jacobians_agree_in_every_mode(conv):
    x, *rest = graph(5, 12)

    def run(x):
        return conv(x, *rest)[:, :2]

    expected = torch.autograd.functional.jacobian(run, x)
    assert_close(func.jacrev(run)(x), expected)
    assert_close(func.jacfwd(run)(x), expected)
    assert_close(torch.autograd.functional.jacobian(run, x, vectorize=True), expected)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(run(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert_close(tangent, expected.sum((2, 3)))


def test_the_margin_loss_can_be_differentiated_by_torch_func():
    conv, inputs, y = LAYERS["cgat"](), graph(), torch.arange(12) % 2
    margin = nn.MarginLoss(conv, structure_weight=0)

    def loss(parameters):
        return func.functional_call(conv, parameters, inputs).sum() + margin(y)

    parameters = dict(conv.named_parameters())
    assert_close(list(func.grad(loss)(parameters).values()), gradients(loss(parameters), conv))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_runs_on_a_graph_of_another_size(conv):
    other = graph(20, 70)
    assert_close(torch.jit.trace(conv, graph())(*other), conv(*other))


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [("gat", True), ("cgat", True), ("gat", False), ("gatv2", False), ("cgat", False), ("custom", False)],
)
def test_onnx_runs_on_a_graph_of_another_size(name, dynamo, tmp_path):
    conv, path, names = LAYERS[name]().eval(), tmp_path / "conv.onnx", ["x", "edge_index", "edge_attr"]
    axes = {"x": {0: "nodes"}, "edge_index": {1: "edges"}, "edge_attr": {0: "edges"}}
    options = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(conv, graph(), path, input_names=names, dynamo=dynamo, **options)
    other = graph(20, 70)
    (out,) = onnxruntime.InferenceSession(path).run(
        None, {name: x.numpy() for name, x in zip(names, other, strict=True)}
    )
    assert_close(torch.from_numpy(out), conv(*other))


def test_compiling_breaks_no_graph_and_serves_any_size(conv):
    graphs = []

    def record(module, inputs):
        graphs.append(module)
        return module

    torch.compiler.reset()
    compiled = torch.compile(conv, backend=record, dynamic=True)  # without `fullgraph`, which changes what is traced
    for inputs in (graph(), graph(20, 70)):
        ours, expected = compiled(*inputs), conv(*inputs)
        assert_close((ours, gradients(ours.sin().sum(), conv)), (expected, gradients(expected.sin().sum(), conv)))
    assert len(graphs) == 1 and "margat.attention" in graphs[0].code


def test_compiled_attention_weights_and_margin_losses_leave_out_the_given_loops():
    conv, inputs, y = LAYERS["cgat"](), graph(), torch.arange(12) % 2
    margin, results = nn.MarginLoss(conv), []
    torch.compiler.reset()
    for each in (torch.compile(conv, backend="aot_eager", fullgraph=True), conv):
        torch.manual_seed(1)
        out, (edges, weights) = each(*inputs, return_attention_weights=True)
        results.append((edges, weights, gradients(out.sum() + weights.square().sum() + margin(y), conv)))
    assert_close(*results)
