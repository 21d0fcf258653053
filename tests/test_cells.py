"""Keys, cells and labels as they come from real exports."""

import datetime
import decimal

import networkx as nx
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import dense

import margat
from margat import MargatError, MargatWarning, NodeClassifier, read_graph
from margat.tables.columns.parsing import Parser
from margat.tables.table import read_table

ROWS = range(200)
NODES = pl.DataFrame({"id": [f"n{row}" for row in ROWS], "x": np.random.default_rng(0).normal(size=200)})
NODES = NODES.with_columns(label=(pl.col("x") > 0).cast(int))
EDGES = pl.DataFrame({"source": NODES["id"][:-1], "target": NODES["id"][1:]})


def having(cells):
    return NODES.with_columns(a=pl.Series(cells))


def test_shared_values_that_differ_in_case_stay_apart_and_are_noted():
    graph = read_graph(having([f"{'sS'[row % 2]}{row // 10}" for row in ROWS]), link="a")
    assert "column 'a' has 40 values that differ from another only in case" in graph.notes[0]


def test_rows_that_name_one_unknown_id_still_share_it():
    flights = {"file": having([f"p{row % 9}" for row in ROWS]), "label": "label", "links": {"a": "planes"}}
    planes = {"file": pl.DataFrame({"id": [f"p{row}" for row in range(7)], "seats": range(7)})}
    graph = read_graph({"tables": {"flights": flights, "planes": planes}}, drop_unknown_edges=True)
    assert list(graph.dataset.tables.links["flights"]["a"]) == [row % 9 for row in ROWS]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M"])
def test_dates_that_are_not_iso_give_the_same_times(form):
    times = [datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=2711 * row) for row in ROWS]
    written, typed = (read_graph(having(each), EDGES) for each in ([time.strftime(form) for time in times], times))
    np.testing.assert_allclose(dense(written.x), dense(typed.x), atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "message"),
    [
        (having(["21/07/2024", "07/22/2024", "07/23/2024", "07/24/2024"] * 50), EDGES, {}, "has the day first, and"),
        (having([None, *(float(10**17 + row % 9) for row in ROWS[1:])]), None, {"link": "a"}, "keep all its digits"),
        (NODES.with_columns(id=pl.int_range(200).cast(str).str.zfill(3)), {"source": [1], "target": [2]}, {}, "zeros"),
        ({"tables": {"nodes": {"file": NODES, "time": 60}}}, None, {}, "name of a column, in quotes, or false"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(nodes, edges, options, message):
    with pytest.raises(MargatError, match=message):
        dense(read_graph(nodes, pl.DataFrame(edges) if isinstance(edges, dict) else edges, **options).x)


def test_an_adjacency_matrix_is_not_read_as_edges(tmp_path):
    np.savetxt(tmp_path / "edges.csv", np.eye(200, k=1), fmt="%d", delimiter=",")
    with pytest.raises(MargatError, match="adjacency matrix"):
        read_graph(NODES.with_columns(id=pl.int_range(200)), tmp_path / "edges.csv")


def test_neo4js_export_of_one_file_gives_its_nodes_and_edges(tmp_path):
    nodes = [f'"{row}",":P","{"xy"[row % 2]}",,,' for row in range(30)]
    edges = [f',,,"{row}","{row + 1}","KNOWS"' for row in range(29)]
    (tmp_path / "all.csv").write_text("\n".join(['"_id","_labels","kind","_start","_end","_type"', *nodes, *edges]))
    graph = read_graph(tmp_path / "all.csv", label="kind")
    assert (graph.num_nodes, graph.num_edges) == (30, 29)


def test_a_mask_may_be_a_column_and_a_set_on_an_edge_is_left_out():
    graph = margat.Graph(None, [[0, 1], [1, 2]], [0, 1, 0], train_mask=np.array([[True], [True], [False]]))
    assert graph.train_mask.tolist() == [True, True, False]
    nx.set_edge_attributes(path := nx.path_graph(5), {edge: {1, 2} for edge in path.edges}, "tags")
    with pytest.warns(MargatWarning, match="'tags' holds no numbers"):
        assert margat.Graph.from_networkx(path).num_edges == 4


@pytest.mark.filterwarnings("ignore::margat.MargatWarning")
def test_labels_of_true_and_false_are_those_of_one_and_zero():
    words = NODES.with_columns(pl.col("label").replace_strict({0: "False", 1: "True"}))
    model = NodeClassifier("trees").fit(graph := read_graph(words, EDGES))
    assert model.evaluate(read_graph(NODES, EDGES))["test"] == model.evaluate(graph)["test"]


def test_a_class_that_only_test_rows_have_is_named():
    nodes = NODES.with_columns(split=pl.Series(["train", "train", "val", "test"] * 50))
    nodes = nodes.with_columns(label=pl.when(pl.int_range(200) % 8 == 3).then(2).otherwise("label"))
    with pytest.warns(MargatWarning, match="Only test rows have the class '2'"):
        NodeClassifier("trees").fit(read_graph(nodes, EDGES))


def test_parquet_with_an_offset_for_a_zone_and_a_wide_decimal_is_read(tmp_path):
    noon = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)
    columns = {"at": pa.array([noon], pa.timestamp("us", "+05:30"))}
    columns["sum"] = pa.array([decimal.Decimal("0.125")], pa.decimal256(50, 10))
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    parser = Parser(read_table(tmp_path / "rows.parquet", "rows", (), []).loaded())
    assert parser.days("at")[0] == noon.timestamp() / 86_400 and parser.numbers("sum")[0] == 0.125


def test_hive_folders_keep_their_zeros_and_parts_may_differ_in_width(tmp_path):
    for branch, kind, value in (("007", pl.Int8, 1), ("010", pl.Int64, 2**40)):
        (tmp_path / f"branch={branch}").mkdir()
        pl.DataFrame({"count": pl.Series([value], dtype=kind)}).write_parquet(tmp_path / f"branch={branch}/0.parquet")
    frame = read_table(tmp_path, "rows", (), []).loaded().frame
    assert frame.select("branch", "count").rows() == [("007", 1), ("010", 2**40)]
