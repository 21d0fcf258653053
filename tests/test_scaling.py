"""Sampled batches, layer-wise prediction, and the store."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import assert_same_graph, command, communities, finished, frames, small_graph, trainer_for, write_tables
from scipy.stats import chisquare

from margat import Graph, MargatError, NodeClassifier, read_graph
from margat.config import MODELS
from margat.models import layerwise
from margat.models.network import GraphNetwork
from margat.tables.schemas import chunks
from margat.training import job
from margat.training.sampler import Sampler


def test_the_sampler_keeps_the_loop_and_draws_distinct_neighbours_evenly():
    sampler, random, counts = (
        Sampler(Graph(None, [[4] * 9, [0, 1, 2, 3, 5, 6, 7, 8, 9]]).dataset.encoded),
        np.random.default_rng(0),
        np.zeros(10),
    )
    for _ in range(1500):
        nodes, (hop,) = sampler.sample(np.array([4]), (3,), random)
        assert len(set(taken := nodes[hop.adjacency.sources])) == 4
        counts[taken] += 1
    assert counts[4] == 1500 and chisquare(np.delete(counts, 4)).pvalue > 1e-3


def test_in_a_batch_edges_are_real_and_decoys_and_negatives_are_not_in_the_full_graph():
    graph = Graph(*communities(90, degree=12))
    linked = np.eye(90, dtype=bool)
    linked[tuple(graph.edge_index)] = linked[tuple(graph.edge_index[::-1])] = True
    nodes, hops = Sampler(graph.dataset.encoded).sample(np.arange(5), (2, 3), np.random.default_rng(0), decoys=1.0)
    for adjacency, _, false in hops:
        assert false.any()
        np.testing.assert_array_equal(linked[nodes[adjacency.sources], nodes[adjacency.targets]], ~false)
    batch = trainer_for(graph, batch_size=8, fanout=2).batches.batch(0, 0)
    for block, (_, pool) in zip(batch.blocks, batch.constraints, strict=True):
        adjacency = block.adjacency
        pairs, found, evidence = pool.draw(torch.ones(adjacency.num_sources), adjacency.num_targets, 20)
        assert found.all() and len(evidence) == pairs.num_edges
        assert not linked[pool.ids[pairs.sources], pool.ids[pairs.targets]].any()


@pytest.mark.parametrize("model", [model for model in MODELS if model != "trees"])
def test_prediction_in_chunks_on_disk_and_in_unsampled_batches_equals_a_full_batch(monkeypatch, model):
    graph = small_graph(edge_attr=np.arange(communities()[1].shape[1]) % 5)
    request = {"model": model, "top_k": 3, "epochs": 3, "batch_size": 0, "layers": 3}
    trainer = finished(trainer_for(graph, **request))
    network, whole = trainer.result().network, next(trainer.batches.validation())
    member, encoded = GraphNetwork(network, trainer.settings), trainer.job.encoded
    expected = network(whole.x, whole.blocks)[0].detach()
    some = np.array([7, 3, 200, 7])
    np.testing.assert_allclose(member.predict(encoded, encoded.examples(some)), expected[some], rtol=1e-5, atol=1e-5)
    monkeypatch.setattr(layerwise, "CHUNK_EDGES", 500)
    monkeypatch.setattr("margat.training.memory.capacity", lambda device: 1)
    assert len(layerwise.node_chunks(graph.dataset.encoded.topology.adjacency)) > 10
    np.testing.assert_allclose(member.predict(encoded, encoded.examples()), expected, rtol=1e-5, atol=1e-5)
    for batch in trainer_for(graph, **request | {"batch_size": 20, "fanout": -1}).batches.validation():
        torch.testing.assert_close(network(batch.x, batch.blocks)[0], expected[batch.nodes], rtol=1e-5, atol=1e-5)


def test_sampled_training_learns_with_the_whole_method():
    graph = small_graph(600)
    model = NodeClassifier(batch_size=64, fanout=[4, 3], top_k=3, self_training=1, epochs=12).fit(graph)
    assert model.settings["decoys"] and model.evaluate(graph)["test"]["accuracy"] > 0.9


def test_train_picks_its_batches_by_the_memory_and_says_so(monkeypatch, tables, tmp_path):
    assert "full-batch" in command("train", tables, "--out", tmp_path / "a", "--set", "epochs=1").err
    monkeypatch.setattr(job, "capacity", lambda device: 100_000)
    assert "sampled batches of 1,024" in command("train", tables, "--out", tmp_path / "b", "--set", "epochs=1").err
    assert (
        "full-batch"
        in command("train", tables, "--out", tmp_path / "c", "--set", "epochs=1", "--set", "batch_size=0").err
    )


def test_a_store_written_in_chunks_holds_the_same_graph_and_trains_the_same_model(
    monkeypatch, trained, tables, tmp_path
):
    model, graph, folder = trained
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 500)
    assert command("convert", tables, "--out", store := tmp_path / "store").status == 0
    assert_same_graph(stored := read_graph(store), graph)
    np.testing.assert_array_equal(
        NodeClassifier(epochs=60).fit(stored).predict_proba(stored), model.predict_proba(graph)
    )
    assert "already exists" in command("convert", tables, "--out", store).err
    for arguments in (("audit", "--out", tmp_path / "audit.csv"), ("explain", "--node", "n3")):
        assert command(arguments[0], folder, store, *arguments[1:]).status == 0


def test_a_store_for_prediction_must_share_the_runs_encoder(trained, tmp_path):
    new = write_tables(tmp_path / "new", frames(seed=1))
    command("convert", new, "--out", tmp_path / "own")
    assert "--like" in command("evaluate", trained[2], tmp_path / "own").err
    command("convert", new, "--out", tmp_path / "like", "--like", trained[2])
    assert (
        command("evaluate", trained[2], tmp_path / "like", "--json").json
        == command("evaluate", trained[2], new, "--json").json
    )


def test_converting_never_holds_the_whole_feature_matrix(monkeypatch, tmp_path):
    nodes, edges = frames(3000)
    write_tables(tmp_path, (nodes.select("id", "label"), edges))
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((3000, 2000)))
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 100_000)
    command("inspect", tmp_path)  # load the code first
    tracemalloc.start()
    assert command("convert", tmp_path, "--features", tmp_path / "x.npy", "--out", tmp_path / "store").status == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5
    np.testing.assert_array_equal(read_graph(tmp_path / "store").x, x.astype(np.float32))


def test_a_failed_conversion_leaves_nothing(tmp_path):
    nodes, edges = frames()
    write_tables(tmp_path, (nodes[1:], edges))
    assert command("convert", tmp_path, "--out", tmp_path / "store").status == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sources.npy", lambda content: content[:-4] + b"\xff\xff\xff\x7f", "damaged"),
        ("y.npy", lambda content: content[:-8], "damaged"),
        ("store.json", lambda content: content.replace(b'"format_version": 4', b'"format_version": 9'), "newer"),
    ],
)
def test_a_damaged_or_newer_store_gets_a_clear_error(tables, tmp_path, name, change, message):
    command("convert", tables, "--out", store := tmp_path / "store")
    (store / name).write_bytes(change((store / name).read_bytes()))
    with pytest.raises(MargatError, match=message):
        read_graph(store)
