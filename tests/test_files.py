"""Files as people save them must give the graph that clean ones give, or a message that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from helpers import assert_same_graph, command, dense, frames
from scipy import sparse

from margat import MargatError, read_graph
from margat.tables import limits

NODES, EDGES = frames(60)
CLEAN = read_graph(NODES, EDGES)


def csv(frame, **options):
    return frame.write_csv(**options)


def lines(frame, change, **options):
    return "".join(change(line) + "\n" for line in csv(frame, **options).splitlines())


TEXT_FORMS = {
    "plain": csv,
    "tabs": lambda frame: csv(frame, separator="\t"),
    "pipes": lambda frame: csv(frame, separator="|"),
    "decimal commas": lambda frame: csv(frame, separator=";", decimal_comma=True),
    "quoted decimal commas": lambda frame: csv(frame, decimal_comma=True),
    "all quoted": lambda frame: csv(frame, quote_style="always"),
    "spaces after commas": lambda frame: csv(frame).replace(",", ", "),
    "byte-order mark": lambda frame: csv(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: csv(frame, separator="\t").encode("utf-16"),
    "utf-16 with no mark": lambda frame: csv(frame).encode("utf-16-le"),
    "windows-1252": lambda frame: csv(frame).encode("cp1252"),
    "crlf": lambda frame: csv(frame, line_terminator="\r\n"),
    "cr": lambda frame: csv(frame, line_terminator="\r"),
    "blank rows": lambda frame: "\n" + csv(frame).replace("\n", "\n\n", 5) + ",\n \n",
    "title": lambda frame: "Export of 2024, all rows\n\n" + csv(frame, separator=";"),
    "padded title": lambda frame: "Export" + "," * (frame.width - 1) + "\n" + csv(frame),
    "declared separator": lambda frame: "sep=;\n" + csv(frame, separator=";"),
    "trailing separator": lambda frame: lines(frame, lambda line: line + ","),
    "comments": lambda frame: "# made by hand\n" + csv(frame) + "# the end\n",
    "commented header": lambda frame: "# " + csv(frame),
    "repeated header": lambda frame: csv(frame[:9]) + csv(frame[9:]),
    "loud names": lambda frame: csv(frame.rename(lambda name: f" {name.upper()} ")),
    "other order": lambda frame: csv(frame.select(frame.columns[::-1])),
    "usual names": lambda frame: csv(
        frame.rename({"source": "From", "target": "To", "id": "Node ID", "label": "class"}, strict=False)
    ),
    "other splits": lambda frame: csv(frame).replace(",val\n", ",Validation\n").replace(",train\n", ",TRAINING\n"),
    "pandas index": lambda frame: frame.to_pandas().to_csv(),
    "gzip": lambda frame: gzip.compress(csv(frame).encode()),
    "json lines with old line ends": lambda frame: frame.write_ndjson().replace("\n", "\r"),
    "markdown fence": lambda frame: "```csv\n" + csv(frame) + "```\n",
    "json lines": lambda frame: frame.write_ndjson(),
}


def written(folder, nodes, edges):
    paths = folder / "nodes.txt", folder / "edges.txt"
    for path, content in zip(paths, (nodes, edges), strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_files_in_any_form(tmp_path, form):
    assert_same_graph(read_graph(*written(tmp_path, *map(TEXT_FORMS[form], (NODES, EDGES)))), CLEAN)


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream", "write_excel"])
def test_binary_files(tmp_path, writer):
    for name, frame in (("nodes", NODES), ("edges", EDGES)):
        getattr(frame, writer)(tmp_path / f"{name}.xlsx")  # the content decides, not the name
    assert_same_graph(read_graph(tmp_path / "nodes.xlsx", tmp_path / "edges.xlsx"), CLEAN)


def test_one_workbook_can_hold_both_tables_under_titles(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        for name, frame in (("Edges", EDGES), ("Nodes", NODES)):
            frame.write_excel(book, sheet := book.add_worksheet(name), position="B3")
            sheet.write("B1", "Our data")
    assert_same_graph(read_graph(path, path), CLEAN)


def test_a_pandas_row_number_can_be_the_id_but_is_never_an_edge_feature():
    graph = read_graph(pd.DataFrame({"x": [0.5, 2.0, 1.0]}), pd.DataFrame({"source": [0, 1], "target": [2, 2]}))
    assert graph.edge_index.tolist() == [[0, 1], [2, 2]] and graph.x.shape == (3, 1) and graph.edge_attr is None


def test_pandas_frames_with_the_ids_as_index():
    assert_same_graph(
        read_graph(NODES.to_pandas().set_index("id").astype({"colour": "category"}), EDGES.to_pandas()), CLEAN
    )


@pytest.mark.parametrize("start", ["", "# Undirected graph\n# FromNodeId\tToNodeId\n", "% sym unweighted\n"])
@pytest.mark.parametrize("gap", [" ", "\t", "  \t ", ","])
def test_edge_lists_with_no_header(tmp_path, start, gap):
    edges = start + "".join(f"{source}{gap}{target}\n" for source, target in EDGES.rows())
    assert_same_graph(read_graph(*written(tmp_path, csv(NODES), edges)), CLEAN)


def test_a_node_table_with_no_header(tmp_path):
    ordered = NODES.select("id", "age", "size", "title", "colour", "label", "split")
    assert_same_graph(read_graph(*written(tmp_path, csv(ordered, include_header=False), csv(EDGES))), CLEAN)


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["NA", "null"], ["1234567890123456789", "1234567890123456788"], ["#tag", "a b"]]
)
def test_ids_are_text(tmp_path, ids):
    graph = read_graph(
        *written(
            tmp_path, "id,label\n{},a\n{},b\n".format(*ids), "source,target\n{},{}\n{},{}\n".format(*ids[::-1], *ids)
        )
    )
    assert graph.ids.tolist() == ids and graph.edge_index.tolist() == [[1], [0]] and graph.merged_edges == 1


def test_a_whole_number_matches_itself_written_as_a_float(tmp_path):
    assert read_graph(*written(tmp_path, "id\n12\n13\n", "source,target\n12.0,13\n")).edge_index.tolist() == [[0], [1]]
    assert read_graph(
        pd.DataFrame({"id": [12, 13]}), pd.DataFrame({"source": [13.0], "target": [12.0]})
    ).edge_index.tolist() == [[1], [0]]


def test_spellings_of_a_label_are_one_class(tmp_path):
    graph = read_graph(
        *written(tmp_path, "id,label\na,Fraud\nb,fraud \nc,fraud\nd,ok\ne,\nf,NA\n", "source,target\na,b\n")
    )
    assert graph.classes == ["fraud", "ok"] and graph.y.tolist() == [0, 0, 0, 1, -1, -1]
    assert any("one class" in note for note in graph.notes)


def test_unknown_edges_can_be_dropped_with_their_features(tmp_path):
    paths = written(tmp_path, "id\na\nb\nc\n", "source,target,weight\na,x,9\na,b,0.9\nb,c,0\n")
    graph = read_graph(*paths, drop_unknown_edges=True)
    assert graph.edge_index.T.tolist() == [[0, 1], [1, 2]] and graph.edge_attr.ravel().tolist() == [1, -1]


def test_each_graph_of_a_collection_may_number_its_own_nodes(tmp_path):
    graph = read_graph(*written(tmp_path, "g,id\nx,1\nx,2\ny,1\ny,2\n", "g,source,target\ny,2,1\n"), graph_id="g")
    assert (
        graph.edge_index.tolist() == [[3], [2]] and graph.graph_id.tolist() == [0, 0, 1, 1] and graph.edge_attr is None
    )


def test_a_feature_matrix_in_each_format(tmp_path):
    x = (np.random.default_rng(0).random((60, 9)) < 0.3).astype(np.float64)
    np.save(tmp_path / "x.npy", x)
    sparse.save_npz(tmp_path / "x.npz", sparse.csc_array(x))
    (tmp_path / "x.json").write_text(
        json.dumps({f"n{row}": np.flatnonzero(x[row]).tolist() for row in reversed(range(60))})
    )
    for name in ("x.npy", "x.npz", "x.json"):
        np.testing.assert_array_equal(
            dense(read_graph(NODES.select("id", "label"), EDGES, features=tmp_path / name).x), x
        )
    np.save(tmp_path / "objects.npy", np.array([{}] * 60), allow_pickle=True)
    for features, message in (
        (tmp_path / "objects.npy", "can't be read"),
        (x[1:], "59 rows"),
        ({"n0": [-1]}, "whole numbers"),
    ):
        with pytest.raises(MargatError, match=message):
            read_graph(NODES, EDGES, features=features)


NUMBERS = "id;label;x\n" + "".join(f"n{row};{'ab'[row % 2]};{row + 2}\n" for row in range(12))
LINK = "source,target\nn0,n1\n"


@pytest.mark.parametrize(
    ("nodes", "edges", "parts"),
    [
        (
            NUMBERS,
            LINK + "n1,p17\n\nq,n2\n",
            ["edges.txt", "2 of 3", "'p17', row 3", "'q', row 5", "--drop-unknown-edges"],
        ),
        (NUMBERS + "\nn3;a;1\n", LINK, ["nodes.txt", "rows 5 and 15", "'n3'"]),
        (NUMBERS, "source,target\n2,3\n", ["column 'x' better", "--id"]),
        (NUMBERS + "z;a;inf\n", LINK, ["row 14, column 'x'", "infinite"]),
        (NUMBERS + "z;a;1,234\n", LINK, ["row 14, column 'x'", "--decimal"]),
        (NUMBERS + "z;a;1;2\n", LINK, ["row 14", "4 cells"]),
        (NUMBERS + 'z;"a;1\ny;b;2\n', LINK, ["row 14", "quote"]),
        (NUMBERS + ";a;1\n", LINK, ["row 14", "column 'id'"]),
        (NUMBERS + "z;a;" + "x" * (limits.FIELD_LENGTH + 9), LINK, ["row 14", "limit"]),
        ("id,label,day\nn0,a,01/02/2024\nn1,b,03/04/2024\n", LINK, ["row 2, column 'day'", "date-dmy"]),
        ("id,label,split\nn0,a,train\nn1,b,tset\n", LINK, ["row 3, column 'split'", "'tset'"]),
        (NUMBERS + "Total;;90\n", LINK, ["row 14", "row of sums"]),
        ('{"id": "n0", "x": NaN}\n{"id": "n1",}\n', LINK, ["row 2", "not valid JSON"]),
        ("id,x,x\nn0,1,2\n", LINK, ["two columns", "'x'"]),
        ("id,label\n" + "".join(f"n{row},c{row}\n" for row in range(limits.CLASSES + 1)), LINK, ["'label'", "limit"]),
        ("id" + ",c" * limits.COLUMNS + "\n", LINK, ["columns", "--features"]),
        ("id,topic\nn0,a\nn1,b\n", LINK, ["--label"]),
        ("id,label\n", LINK, ["no nodes"]),
        ("", LINK, ["nodes.txt", "empty"]),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), LINK, ["not text"]),
        (b"PAR1 and then nothing", LINK, ["can't be read"]),
        (gzip.compress(NUMBERS.encode())[:-9], LINK, ["cut short"]),
        ("id,label\nn0,é\n".encode() + b"n1,\xe9\n", LINK, ["row 3", "UTF-8"]),
        (NUMBERS, "a,b,c\nn0,n1,n2\n", ["--source and --target"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_input_gets_status_2_one_message_and_no_output(tmp_path, nodes, edges, parts):
    written(tmp_path, nodes, edges)
    status, out, err = command("train", tmp_path, "--out", tmp_path / "run")
    assert (status, out, err.count("Error:")) == (2, "", 1)
    assert all(part in err for part in parts), err
    assert not (tmp_path / "run").exists()


def test_a_file_that_unpacks_without_end_is_refused(tmp_path):
    with pytest.raises(MargatError, match="unpacks to more than"):
        read_graph(*written(tmp_path, gzip.compress(b"0" * (1 << 24)) * 20, LINK))


def test_the_edges_can_tell_which_columns_to_use():
    graph = read_graph(
        NODES.rename({"id": "account"}), EDGES.select(pl.lit(1.5).alias("w"), payer="source", payee="target")
    )
    assert_same_graph(graph, CLEAN)
