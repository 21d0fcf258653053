"""Our layers inside PyTorch Geometric's tools, against its own layers in the same place."""

import copy
import pickle

import pytest
import torch
from helpers import ROOT, python
from torch.nn.utils import prune
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer, fidelity
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn.models import basic_gnn
from torch_geometric.utils import get_num_hops, to_dense_adj

from margat import MargatError, MargatWarning, nn

both_layers = pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])


@pytest.fixture
def graph():
    """With repeated edges and loops."""
    return torch.randn(12, 5), torch.randint(12, (2, 50))


def assert_same(experiment):
    """Run `experiment(library)` from one seed for each library, which also gives both the same weights."""
    results = []
    for library in (nn, pyg):
        torch.manual_seed(1)
        results.append(experiment(library))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def with_gradients(out, model, *others):
    return out, torch.autograd.grad(out.sin().sum(), [*model.parameters(), *others])


class Mixed(torch.nn.Module):
    """A layer under test, then one that is always PyTorch Geometric's."""

    def __init__(self, first):
        super().__init__()
        self.first, self.second = first, pyg.GATConv(-1, 3, add_self_loops=first.add_self_loops)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@both_layers
@pytest.mark.parametrize(
    "options",
    [{}, {"in_channels": (5, 4), "edge_dim": 2, "residual": True}, {"bias": False}, {"share_weights": True}],
    ids=str,
)
def test_a_seed_gives_the_same_parameters_in_the_same_order(name, options):
    options = {"in_channels": 5, "out_channels": 7, "heads": 3} | options
    if name == "GATConv":
        options.pop("share_weights", None)

    def experiment(library):
        conv = getattr(library, name)(**options)
        made = [parameter.clone() for parameter in conv.parameters()]
        conv.reset_parameters()
        return made, list(conv.parameters()), conv.state_dict()

    assert_same(experiment)


@both_layers
def test_training_goes_on_from_their_optimiser_state(name, graph):
    def train(conv, optimiser):
        for _ in range(2):
            optimiser.zero_grad()
            conv(*graph).sin().sum().backward()
            optimiser.step()

    theirs, ours = (getattr(library, name)(5, 7, 3, residual=True) for library in (pyg, nn))
    their_adam, our_adam = (torch.optim.Adam(conv.parameters(), 0.01, eps=1e-3) for conv in (theirs, ours))
    train(theirs, their_adam)
    ours.load_state_dict(theirs.state_dict())
    our_adam.load_state_dict(copy.deepcopy(their_adam.state_dict()))
    train(theirs, their_adam)
    train(ours, our_adam)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)


@both_layers
def test_to_hetero_makes_a_layer_per_kind_of_edge(name):
    x = {"user": torch.randn(6, 5), "item": torch.randn(9, 4)}
    bought = torch.stack([torch.randint(6, (20,)), torch.randint(9, (20,))])
    edges = {
        ("user", "buys", "item"): bought,
        ("item", "sells", "user"): bought.flip(0),
        ("user", "knows", "user"): torch.randint(6, (2, 10)),
    }

    def experiment(library):
        model = pyg.to_hetero(
            Mixed(getattr(library, name)((-1, -1), 7, 3, add_self_loops=False)), (list(x), list(edges))
        )
        return with_gradients(torch.cat(list(model(x, edges).values())), model)

    assert_same(experiment)


@both_layers
@pytest.mark.parametrize("algorithm", ["masks", "attention"])
def test_explanations_of_a_mixed_model_and_their_fidelity(name, algorithm, graph):
    def experiment(library):
        model = Mixed(getattr(library, name)(5, 7, 3))
        explainer = Explainer(
            model,
            GNNExplainer(epochs=5) if algorithm == "masks" else AttentionExplainer(),
            explanation_type="model",
            model_config={"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
            node_mask_type="attributes" if algorithm == "masks" else None,
            edge_mask_type="object",
        )
        explanation = explainer(*graph, index=torch.arange(6))
        return explanation.edge_mask, fidelity(explainer, explanation), get_num_hops(model), model(*graph)

    assert_same(experiment)


@both_layers
@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}], ids=str)
def test_an_edge_mask_and_its_gradient_run_on_the_fused_kernels(name, options, graph, monkeypatch):
    monkeypatch.setattr("margat.kernels.reference.aggregate", None)

    def experiment(library):
        conv, mask = getattr(library, name)(5, 7, 3, **options), torch.randn(50, requires_grad=True)
        if library is nn:
            conv.propagate = None
        set_masks(conv, mask, graph[1])
        masked = with_gradients(conv(*graph), conv, mask)
        clear_masks(conv)
        return masked, conv.explain is None

    assert_same(experiment)


@pytest.mark.parametrize("v2", [False, True])
def test_the_gat_model_class_is_built_from_our_layers(v2, graph, monkeypatch):
    attr = torch.randn(50, 2)

    def experiment(library):
        monkeypatch.setattr(basic_gnn, "GATConv", library.GATConv)
        monkeypatch.setattr(basic_gnn, "GATv2Conv", library.GATv2Conv)
        model = pyg.GAT(5, 21, 2, 7, heads=3, v2=v2, edge_dim=2)
        assert type(model.convs[0]).__module__.startswith(library.__name__)
        return with_gradients(model(*graph, edge_attr=attr), model), get_num_hops(model)

    assert_same(experiment)


def test_the_dense_layer_can_share_our_weights(graph):
    x, edges = graph[0], graph[1].unique(dim=1)
    sparse, dense = nn.GATConv(5, 7, 3), pyg.DenseGATConv(5, 7, 3)
    dense.lin, dense.bias = sparse.lin, sparse.bias
    dense.att_src, dense.att_dst = sparse.att_src, sparse.att_dst
    torch.testing.assert_close(dense(x, to_dense_adj(edges, max_num_nodes=12).mT)[0], sparse(x, edges))


@both_layers
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_matrix_carries_edge_features_and_gets_the_weights_back(name, layout):
    x, present = torch.randn(12, 5), torch.rand(12, 12) < 0.3
    with_features = (torch.randn(12, 12, 2) * present[..., None]).to_sparse(layout=layout, dense_dim=1)

    def experiment(library):
        conv = getattr(library, name)(5, 7, 3, edge_dim=2, add_self_loops=layout == torch.sparse_coo)
        _, (attention, weights) = conv(x, present.float().to_sparse(layout=layout), return_attention_weights=True)
        assert attention.layout == layout
        return conv(x, with_features), attention.to_dense(), weights

    assert_same(experiment)


@both_layers
def test_an_edge_index_object_is_an_edge_list(name, graph):
    edges = EdgeIndex(graph[1], sparse_size=(12, 12)).sort_by("col").values
    assert_same(lambda library: getattr(library, name)(5, 7, 3)(graph[0], edges))


@both_layers
@pytest.mark.parametrize("options", [{}, {"flow": "target_to_source", "concat": False}], ids=str)
def test_an_overridden_message_is_honoured(name, options, graph):
    def experiment(library):
        class Relative(getattr(library, name)):
            def message(self, x_i: torch.Tensor, x_j: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
                return (x_j - x_i).tanh() * alpha[..., None]

        Relative.__name__ += name  # PyTorch Geometric keeps generated code by the name of the class
        conv = Relative(5, 7, 3, **options, **{"share_weights": True} if name == "GATv2Conv" else {})
        return with_gradients(conv(*graph), conv)

    assert_same(experiment)


def test_another_aggregation_is_honoured(graph):
    assert_same(lambda library: library.GATConv(5, 7, 3, aggr="max")(*graph))


def test_an_edge_update_is_refused_when_the_class_is_made():
    with pytest.raises(TypeError, match="CustomAttentionConv"):
        type("Own", (nn.GATConv,), {"edge_update": lambda self, alpha_j: alpha_j})
    with pytest.raises(MargatError, match="return_attention_weights"):
        nn.GATConv(5, 7).register_edge_update_forward_hook(print)


@both_layers
def test_hooks_and_pruning_reach_the_edge_features_map(name, graph):
    attr = torch.randn(50, 2)

    def experiment(library):
        conv, seen = getattr(library, name)(5, 7, 3, edge_dim=2), []
        hook = conv.lin_edge.register_forward_hook(lambda _, inputs, out: seen.append(inputs[0]) or 2 * out)
        hooked = with_gradients(conv(*graph, attr), conv)
        hook.remove()
        prune.l1_unstructured(conv.lin_edge, "weight", 0.5)
        with torch.no_grad():
            conv.lin_edge.weight_orig.neg_()
        return seen, hooked, with_gradients(conv(*graph, attr), conv)

    assert_same(experiment)


def test_edge_features_without_edge_dim_get_a_warning(graph):
    with pytest.warns(MargatWarning, match="edge_dim"):
        nn.GATConv(5, 7, 3)(*graph, torch.ones(50, 2))


def test_a_batch_of_feature_matrices_is_refused_by_its_shape():
    with pytest.raises(MargatError, match=r"\[4, 12, 5\]"):
        nn.GATConv(5, 7, 3)(torch.ones(4, 12, 5), torch.tensor([[0], [11]]))


def test_the_layers_work_where_pytorch_geometric_is_too_old_for_pytorch(tmp_path):
    (tmp_path / "torch_geometric.py").write_text("import torch; torch.jit.a_dropped_name")
    script = "from margat.nn import GATConv; assert 'Standalone' in str(GATConv.__mro__)"
    python("-c", script, env={"PYTHONPATH": str(tmp_path)})


def test_a_layer_pickled_without_pytorch_geometric_joins_it_on_loading(tmp_path, graph):
    script = f"""
import sys, pickle, pytest, torch
sys.modules["torch_geometric"] = None
from margat import nn
torch.manual_seed(1)
conv = nn.GATConv(5, 7, 3)
assert conv(torch.ones(2, 5), torch.tensor([[0], [1]])).shape == (2, 21)
assert not {{"polars", "typer", "matplotlib", "sklearn", "triton", "torch._dynamo"}} & set(sys.modules)
with pytest.raises(TypeError, match="message"):
    type("Own", (nn.GATConv,), {{"message": print}})
with open({str(tmp_path / "conv")!r}, "wb") as file:
    pickle.dump(conv, file)
"""
    python("-c", script)
    loaded = pickle.loads(pickle.dumps(pickle.loads((tmp_path / "conv").read_bytes())))

    def experiment(library):
        conv = loaded if library is nn else pyg.GATConv(5, 7, 3)
        set_masks(conv, torch.linspace(-1, 1, 50), graph[1])
        return conv(*graph)

    assert_same(experiment)


def test_training_and_prediction_import_neither_pytorch_geometric_nor_pytorchs_compiler():
    script = """
import sys, margat
from helpers import small_graph
graph = small_graph(30)
margat.NodeClassifier(epochs=1).fit(graph).predict(graph)
assert not {"torch_geometric", "torch._dynamo"} & set(sys.modules)
"""
    python("-c", script, cwd=ROOT / "tests")
