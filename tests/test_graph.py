import networkx as nx
import numpy as np
import pytest
import torch
from helpers import communities, small_graph, trainer_for
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from margat import Graph, MargatError, NodeClassifier
from margat.database.noise import add_copies
from margat.graph.topology import Topology

pairs = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=30)


@given(pairs, st.booleans())
def test_edges_merge_as_in_networkx(edges, directed):
    graph = Graph(np.ones((7, 1)), np.array(edges, np.int64).reshape(-1, 2).T, directed=directed)
    expected = nx.empty_graph(7, nx.DiGraph if directed else nx.Graph)
    expected.add_edges_from(edges)
    assert (graph.num_edges, graph.merged_edges) == (
        expected.number_of_edges(),
        len(edges) - expected.number_of_edges(),
    )
    pointer, sources = graph.dataset.encoded.topology.neighbours.arrays()
    for node in range(7):
        assert sources[pointer[node] : pointer[node + 1]].tolist() == sorted(
            {node, *(expected.pred if directed else expected.adj)[node]}
        )


@given(pairs.filter(len), pairs.filter(len), st.booleans())
def test_a_graph_with_edges_added_is_the_graph_built_with_them(edges, more, directed):
    def built(listed):
        return Graph(np.ones((7, 1)), np.array(listed).T, directed=directed)

    grown = add_copies(built(edges).dataset.encoded, np.array(more).T, np.zeros(len(more), int))[0].topology
    expected = built(edges + [(source, target) for source, target in more if source != target]).dataset.encoded.topology
    np.testing.assert_equal(*((each.index, each.edge_ids, *each.neighbours.arrays()) for each in (grown, expected)))


def test_repeats_in_either_direction_are_one_edge_with_their_mean_features():
    graph = Graph(np.ones((3, 1)), [[1, 0, 1, 2], [0, 1, 0, 1]], edge_attr=[0.9, 0.0, 0.3, 0.0])
    assert graph.edge_index.T.tolist() == [[1, 0], [2, 1]] and graph.merged_edges == 2
    np.testing.assert_allclose(graph.edge_attr, [[0.4], [0.0]], rtol=1e-6)


def test_networkx_nodes_keep_their_features():
    source = nx.Graph()
    source.add_nodes_from((name, {"x": [name, -name], "label": "ab"[name == 2], "note": "text"}) for name in (4, 2, 6))
    source.add_edge(6, 4, weight=0)
    graph = Graph.from_networkx(source)
    assert graph.ids.tolist() == [4, 2, 6] == graph.x[:, 0].tolist()
    assert [graph.classes[number] for number in graph.y] == ["a", "b", "a"]
    assert graph.ids[graph.edge_index[:, 0]].tolist() == [4, 6] and graph.edge_attr.tolist() == [[0]]


def test_pytorch_geometric_in_both_directions():
    graph = small_graph(edge_attr=np.arange(communities()[1].shape[1]))
    data = graph.to_pyg()
    assert data.validate() and data.is_undirected()
    again = Graph.from_pyg(data)
    for name in ("x", "edge_index", "edge_attr", "y", "train_mask", "val_mask", "test_mask"):
        np.testing.assert_array_equal(getattr(again, name), getattr(graph, name))


@pytest.mark.parametrize("form", [sparse.coo_matrix, lambda x: torch.tensor(x).to_sparse()])
def test_sparse_features_stay_sparse_into_the_network(form):
    x, edges, y = (np.random.default_rng(0).random((240, 300)) < 0.02) * 1.0, *communities()[1:]
    graph = Graph(form(x), sparse.coo_array((np.ones(edges.shape[1]), edges), shape=(240, 240)).astype(bool), y)
    assert sparse.issparse(graph.x) and graph.num_edges == Graph(x, edges).num_edges
    assert len(trainer_for(graph).batches.batch(0, 0).x.values) == x.sum()
    model = NodeClassifier(epochs=2).fit(graph)
    np.testing.assert_allclose(model.predict_proba(Graph(x, edges)), model.predict_proba(graph), atol=1e-5)


def test_a_drawn_split_is_stratified_seeded_and_keeps_graphs_whole():
    y = np.r_[np.zeros(1197, int), 1, 1, 1, 2, -1]
    first, same, other = (Graph(None, [[0], [1]], y, seed=seed) for seed in (0, 0, 1))
    assert [
        np.bincount(y[mask], minlength=3).tolist() for mask in (first.train_mask, first.val_mask, first.test_mask)
    ] == [[957, 1, 1], [120, 1, 0], [120, 1, 0]]
    assert (first.test_mask == same.test_mask).all() and (first.test_mask != other.test_mask).any()
    many = Graph(None, [[0], [1]], np.arange(100) % 2, graph_id=np.arange(100) // 10)
    assert [sorted(mask.reshape(10, 10).sum(1))[-2:] for mask in (many.val_mask, many.test_mask)] == [[0, 10]] * 2


def test_a_missing_number_is_imputed_and_reported():
    graph = Graph([[1.0], [np.nan], [3.0]], [[0], [1]])
    assert graph.x.ravel().tolist() == [1, 2, 3] and "Imputed 1" in graph.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0, 0], [0, 0], [0, np.inf]]}, "row 2, column 1"),
        ({"x": [["a"], ["b"], ["c"]]}, "read_graph"),
        ({"edge_index": [[0], [3]]}, "node 3"),
        ({"edge_index": [[0.5], [1]]}, "node numbers"),
        ({"y": [0, 1]}, "2 rows"),
        ({"y": [0.5, 1, np.inf]}, "finite numbers"),
        ({"y": [0.5, 1, 0], "classes": "ab"}, "class numbers"),
        ({"train_mask": [0, 1], "test_mask": [1]}, "more than one split"),
        ({"train_mask": [True]}, "one flag"),
        ({"edge_attr": [1, 2]}, "2 rows"),
        ({"graph_id": [0, 1, 1]}, "different graph ids"),
    ],
)
def test_bad_arrays_get_a_clear_error(change, message):
    with pytest.raises(MargatError, match=message):
        Graph(**{"x": np.ones((3, 2)), "edge_index": [[0], [1]], "y": [0, 1, 0], **change})


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("more", [[], [[1, 0]], [[0, 1]], [[2, 2]]])
def test_a_list_that_is_taken_for_distinct_is_merged_all_the_same(directed, more):
    pairs = np.array([[0, 1], [2, 2], [3, 1], *more]).T
    quick, expected = Topology.of_distinct(pairs, 4, directed=directed), Topology.of(pairs, 4, directed=directed)
    np.testing.assert_equal(*((each.index, each.edge_ids, each.merged) for each in (quick, expected)))
