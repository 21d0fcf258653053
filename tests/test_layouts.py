"""Labels, splits and edges as other tools lay them out."""

import datetime
import io
import json
import sys

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import assert_same_graph, command, dense, frames
from scipy import io as scipy_io
from scipy import sparse

from margat import Graph, MargatError, NodeClassifier, read_graph
from margat.features.columns import encode_column, fit_column
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.table import read_table

NODES, EDGES = frames(60)
CLEAN = read_graph(NODES, EDGES)
LINK = pl.DataFrame({"source": ["n0"], "target": ["n1"]})


def labelled(labels, **options):
    return read_graph(pl.DataFrame({"id": [f"n{row}" for row in range(len(labels))], "label": labels}), LINK, **options)


def with_masks(pattern, dtype=pl.Boolean):
    flags = {pattern.format(part): (pl.col("split") == part).cast(dtype) for part in ("train", "val", "test")}
    return NODES.with_columns(**flags).drop("split")


def noted(graph, text):
    return any(text in note for note in graph.notes)


def pairs(graph):
    return {frozenset(pair) for pair in graph.ids[graph.edge_index].T.tolist()}


@pytest.mark.parametrize("pattern", ["{}_mask", "Is {}", "{}", "{}_mask_0"])
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.String])
def test_masks_are_the_split(pattern, dtype):
    assert_same_graph(read_graph(with_masks(pattern, dtype), EDGES), CLEAN)


def test_masks_beside_a_split_column_are_no_features():
    assert_same_graph(read_graph(with_masks("{}_mask").with_columns(NODES["split"]), EDGES), CLEAN)


def test_a_lone_test_mask_holds_its_nodes_out_and_a_lone_test_column_is_a_feature():
    graph = read_graph(with_masks("{}_mask").drop("train_mask", "val_mask"), EDGES)
    assert (graph.test_mask == CLEAN.test_mask).all() and (graph.train_mask == ~CLEAN.test_mask).all()
    assert read_graph(with_masks("{}").drop("train", "val"), EDGES).x.shape[1] == CLEAN.x.shape[1] + 1


def test_masks_that_overlap_are_refused():
    with pytest.raises(MargatError, match=r"row 1, column 'train_mask'.*second part"):
        read_graph(with_masks("{}_mask").with_columns(test_mask=True), EDGES)


def test_a_store_takes_its_split_from_masks_among_the_columns(tmp_path):
    with_masks("{}_mask").with_columns(a=0, b=0).write_csv(tmp_path / "nodes.csv")
    EDGES.write_csv(tmp_path / "edges.csv")
    assert command("convert", tmp_path, "--out", tmp_path / "store").status == 0
    assert_same_graph(read_graph(tmp_path / "store"), CLEAN)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["TRUE", "FALSE", "NA"], ["FALSE", "TRUE"]),
        (["SPAM", "HAM", "NA"], ["HAM", "SPAM"]),
        (["EU", "AS", "NA"], ["AS", "EU", "NA"]),
    ],
)
def test_na_is_a_class_only_among_codes_like_it(labels, classes):
    graph = labelled(labels)
    assert graph.classes == classes and noted(graph, "'NA'")


def test_a_word_for_unlabelled_is_matched_in_any_case():
    labels = ["unknown", "Unknown", "unknown", "fraud", "fine"]
    graph = labelled(labels, missing_label="unknown")
    assert graph.classes == ["fine", "fraud"] and graph.y.tolist() == [-1, -1, -1, 1, 0]


def test_a_missing_label_may_be_a_number():
    assert labelled([-1.0, 0.0, 1.0], missing_label=-1).y.tolist() == [-1, 0, 1]
    graph = labelled([-999.0, 2.5, 3.5], missing_label="-999", types={"label": "number"})
    np.testing.assert_array_equal(graph.y, [np.nan, 2.5, 3.5])


def test_json_labels_may_mix_lists_and_words(tmp_path):
    (tmp_path / "nodes").write_text('{"id": "n0", "label": ["a", "b"]}\n{"id": "n1", "label": "a"}\n')
    graph = read_graph(tmp_path / "nodes", LINK)
    assert graph.classes == ["a", "b"] and graph.y.tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ({"id": "id", "label": "label"}, True),
        ({"topic": "label", "account": "id"}, True),
        ({"id": "id", "class": "label", "split": "split", "remark": "title"}, True),
        ({"id": "id", "label": "label"}, False),
    ],
)
def test_labels_in_a_file_of_their_own(tmp_path, columns, header):
    NODES.select(**columns).reverse().write_csv(tmp_path / "labels.csv", include_header=header)
    nodes = NODES.drop("label", *{"split"} & set(columns))
    assert_same_graph(read_graph(nodes, EDGES, labels=tmp_path / "labels.csv"), CLEAN)


def test_a_label_file_may_miss_nodes_name_strangers_and_replace_a_column():
    labels = pl.DataFrame({"id": ["n2", "zz", "n0", "n0"], "label": ["b", "c", "a", "a"]})
    graph = read_graph(NODES.rename({"label": "Label"}), EDGES, labels=labels)
    assert graph.classes == ["a", "b"] and graph.y.tolist() == [0, -1, 1] + [-1] * 57
    assert graph.x.shape == CLEAN.x.shape and noted(graph, "'zz', row 2") and noted(graph, "'Label'")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"id": ["n0", "n1", "n0"], "label": ["a", "b", "c"]}, "rows 1 and 3 both label the id 'n0'"),
        ({"id": ["x", "y"], "label": ["a", "b"]}, "2 of 2 rows"),
        ({"id": ["n0"], "one": ["a"], "two": ["b"]}, "--label"),
    ],
)
def test_a_label_file_in_doubt_is_refused(labels, message):
    with pytest.raises(MargatError, match=message):
        read_graph(NODES.drop("label"), EDGES, labels=pl.DataFrame(labels))


def test_labels_of_a_collection_are_matched_by_graph_and_id():
    nodes = pl.DataFrame({"g": ["x", "x", "y", "y"], "id": [1, 2, 1, 2]})
    labels = pl.DataFrame({"g": ["y", "x"], "id": [1, 2], "label": ["a", "b"]})
    edges = pl.DataFrame({"g": ["x"], "source": [1], "target": [2]})
    assert read_graph(nodes, edges, labels=labels, graph_id="g").y.tolist() == [-1, 1, 0, -1]


def test_a_run_remembers_its_label_file_encoding_and_missing_label(tmp_path):
    words = {"art": "絵", "law": "法律", "sport": "不明"}
    labels = NODES.select("id", topic=pl.col("label").replace(words))
    for name, frame in (("nodes", NODES.drop("label", "colour")), ("edges", EDGES), ("topics", labels)):
        (tmp_path / f"{name}.csv").write_bytes(frame.write_csv().encode("shift_jis"))
    options = ("--labels", tmp_path / "topics.csv", "--encoding", "shift_jis", "--missing-label", "不明")
    assert command("train", tmp_path, *options, "--set", "epochs=1", "--out", tmp_path / "run").status == 0
    assert command("evaluate", tmp_path / "run", "--json").json["metrics"]["test"]["nodes"] == 8
    assert command("predict", tmp_path / "run", tmp_path, "--out", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv").columns[3:] == ["p_法律", "p_絵"]


def test_gephis_tables():
    nodes = NODES.select(Id="id", Label="Mx " + pl.col("id"), modularity_class="label")
    edges = EDGES.select(Source="source", Target="target", Type=pl.lit("Directed"), Id=pl.int_range(pl.len()))
    for names in (nodes, nodes.head(5), nodes.select(Id=pl.int_range(60), Label=pl.int_range(60), name="Id")):
        with pytest.raises(MargatError, match=r"holds names.*--label"):
            read_graph(names, edges.head(0))
    graph = read_graph(nodes, edges, label="modularity_class")
    assert graph.classes == CLEAN.classes and graph.edge_attr is None and noted(graph, "--directed")
    assert not noted(read_graph(nodes, edges, label="modularity_class", directed=True), "--directed")


def test_dgls_folder(tmp_path):
    feat = pl.format("{}, {}", "size", "age")
    with_masks("{}_mask").select("label", "^.*_mask$", node_id="id", feat=feat).write_csv(tmp_path / "users.csv")
    EDGES.select(src_id="source", dst_id="target").write_csv(tmp_path / "follows.csv")
    meta = "dataset_name: ours\nnode_data:\n- file_name: users.csv\nedge_data:\n- file_name: follows.csv\n"
    (tmp_path / "meta.yaml").write_text(meta)
    typed = NODES.select("id", "label", "split", feat=pl.concat_list("size", "age"))
    assert_same_graph(read_graph(tmp_path), read_graph(typed, EDGES))
    (tmp_path / "meta.yaml").write_text(meta + "- file_name: likes.csv\n")
    with pytest.raises(MargatError, match="DGL data set with several kinds"):
        read_graph(tmp_path)


def test_one_graphml_file_is_a_graph(tmp_path):
    network = nx.DiGraph()
    network.add_nodes_from((row.pop("id"), row) for row in NODES.to_dicts())
    network.add_edges_from(EDGES.rows())
    for name in ("ours.xml", "ours.graphml.gz"):
        nx.write_graphml(network, tmp_path / name)
        graph = read_graph(tmp_path / name)
        np.testing.assert_allclose(dense(graph.x), dense(CLEAN.x))
        assert pairs(graph) == pairs(CLEAN) and (graph.y == CLEAN.y).all() and noted(graph, "--directed")
    assert command("inspect", tmp_path / "ours.xml", "--json").json["nodes"] == 60
    nx.write_gexf(network, tmp_path / "ours.gexf")
    assert "GEXF" in command("inspect", tmp_path / "ours.gexf").err


@pytest.mark.parametrize(
    ("ids", "edges"),
    [
        ([3, 2, 1], [["1", "3"]]),
        ([2, 0, 1], [["0", "2"]]),
        (["c", "a", "b"], [["c", "b"]]),
        ([7, 1, 2, 3], [["1", "3"]]),
    ],
)
def test_matrix_market_edges(tmp_path, ids, edges):
    scipy_io.mmwrite(tmp_path / "edges.mtx", sparse.coo_array(([1.0], ([0], [2])), shape=(3, 3)))
    graph = read_graph(pl.DataFrame({"id": ids}), tmp_path / "edges.mtx")
    assert graph.ids[graph.edge_index].T.tolist() == edges and graph.edge_attr is None


def test_matrix_market_features(tmp_path):
    scipy_io.mmwrite(tmp_path / "x.mtx", x := sparse.random_array((60, 5), density=0.5, rng=0))
    graph = read_graph(NODES.select("id", "label"), EDGES, features=tmp_path / "x.mtx")
    np.testing.assert_allclose(dense(graph.x), dense(x), atol=1e-6)


def test_a_graphs_folder_may_hold_folders_of_parts(tmp_path):
    for name, frame in (("nodes.parquet", NODES), ("edges", EDGES)):
        (tmp_path / name).mkdir()
        for number, part in enumerate(frame.iter_slices(15)):
            part.write_parquet(tmp_path / name / f"part.{number}.parquet")
    assert_same_graph(read_graph(tmp_path), CLEAN)


def test_inspect_accounts_for_the_lines_of_standard_input(tmp_path, monkeypatch):
    EDGES.write_csv(tmp_path / "edges.csv")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"Title\n{NODES.write_csv()}# end\n".encode())))
    out = " ".join(command("inspect", "--nodes", "-", "--edges", tmp_path / "edges.csv").out.split())
    assert "63 lines: 60 read as rows, 1 as the header, 2 skipped (1 title, 1 comment)" in out


def test_names_that_look_like_patterns_in_every_role(tmp_path):
    for name, frame in (("nodes", NODES), ("edges", EDGES)):
        frame.rename(lambda name: f"^{name}$").write_csv(tmp_path / f"{name}.csv")
    roles = {role: f"^{role}$" for role in ("id", "label", "split")}
    assert_same_graph(read_graph(tmp_path, **roles, missing_label="none"), CLEAN)


def test_binary_ids_and_durations():
    ids = [bytes([200 + row] * 16) for row in range(3)]
    nodes = pl.DataFrame({"key": ids, "wait": [datetime.timedelta(hours=hours) for hours in (1, 2, 3)]})
    graph = read_graph(nodes, pl.DataFrame({"source": ids[:2], "target": ids[1:]}))
    assert graph.ids[0] == "c8c8c8c8-c8c8-c8c8-c8c8-c8c8c8c8c8c8" and graph.edge_index.tolist() == [[0, 1], [1, 2]]
    np.testing.assert_allclose(graph.x.ravel(), np.array([-1, 0, 1]) * 1.5**0.5, atol=1e-6)


def test_a_time_that_format_1_encoded_still_counts_in_nanoseconds():
    table = read_table(pl.DataFrame({"at": [datetime.time(hour) for hour in (1, 2, 3)]}), "nodes", (), [])
    parser, form = Parser(table.holding(table.lazy)), ColumnFormat(type="number")
    state = fit_column(parser, "at", form, 0)
    old = {name: value for name, value in state.items() if name != "seconds"} | {"median": 7200e9, "spread": 3600e9}
    np.testing.assert_allclose(encode_column(parser, "at", form, old)[0], encode_column(parser, "at", form, state)[0])


def test_a_databases_null_is_no_category():
    nodes = pl.DataFrame({"id": ["n0", "n1", "n2", "n3"], "kind": ["a", "\\N", "none", "a"]})
    assert dense(read_graph(nodes, LINK).x).tolist() == [[1, 0], [0, 0], [0, 1], [1, 0]]


def test_one_hot_labels_with_rows_of_zeros_need_a_mask():
    y = [[1, 0], [0, 1], [0, 0]]
    with pytest.raises(MargatError, match=r"1 rows of zeros.*-1.*train_mask"):
        Graph(np.ones((3, 1)), [[0], [1]], y)
    assert Graph(np.ones((3, 1)), [[0], [1]], y, train_mask=[0, 2]).y.tolist() == y


def test_a_feature_map_takes_a_column_for_each_index_in_use(tmp_path):
    indices = {f"n{row}": [row % 3, 9_999_999] for row in range(60)}
    (tmp_path / "map").write_text(json.dumps(indices))
    nodes = NODES.select("id", "label", "split")
    graph = read_graph(nodes, EDGES, features=tmp_path / "map")
    assert dense(graph.x)[:2].tolist() == [[1, 0, 0, 1], [0, 1, 0, 1]]
    NodeClassifier(epochs=2).fit(graph).save(tmp_path / "run")
    model = NodeClassifier.load(tmp_path / "run")
    unseen = {node: [*some, 5] for node, some in indices.items()}
    np.testing.assert_allclose(
        model.predict_proba(read_graph(nodes, EDGES, features=unseen)), model.predict_proba(graph), atol=1e-6
    )
    for name, frame in (("nodes", nodes), ("edges", EDGES)):
        frame.write_csv(tmp_path / f"{name}.csv")
    assert command("convert", tmp_path, "--features", tmp_path / "map", "--out", tmp_path / "store").status == 0
    assert_same_graph(read_graph(tmp_path / "store"), graph)
