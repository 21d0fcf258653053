"""A file that is cut off, or that could be read in two ways, is refused. Ordinary ones like it are read."""

import gzip
import zlib

import networkx as nx
import polars as pl
import pytest

from margat import Graph, MargatError, MargatWarning, read_graph

EDGES = pl.DataFrame({"source": ["n1"], "target": ["n2"]})
NODES = "id,age,town,label\nn1,31,Oslo,a\nn2,45,Bern,b\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "nodes").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / "nodes", EDGES, **options)

    return read


def cut_while_packed(text):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(text.encode()) + packer.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NODES + "n", "ends in the middle of row 4"),
        (NODES + "n3,2", "ends in the middle of row 4, after 2 of its 4 cells"),
        (NODES + "n3,28,Rome\nn4,2", "ends in the middle of row 5"),
        ((NODES + "n3,2").encode("utf-16"), "ends in the middle of row 4"),
        (NODES + 'n3,28,"Rome,\nIt', "row 4 has a quote that is still open.*cut off"),
        ((NODES + "n3,28,Zürich,a\nn4,28,Köln").encode()[:-3], "middle of a character, in row 5"),
        (gzip.compress(f"{NODES}n3,2".encode()), "ends in the middle of row 4"),
        (cut_while_packed(NODES + "n3,2"), "cut short in row 4"),
    ],
    ids=range(8),
)
def test_a_file_that_was_cut_off_is_refused_by_its_row(read, content, message):
    with pytest.raises(MargatError, match=message):
        read(content)


def test_a_last_row_may_leave_out_its_empty_cells_or_its_line_break_and_both_if_others_do(read):
    assert read(NODES + "n3,28\n").y.tolist() == [0, 1, -1]
    assert read(NODES + "n3,28,Rome,").y.tolist() == [0, 1, -1]
    assert read(NODES + "n3,28,Rome\nn4,52,Oslo").y.tolist() == [0, 1, -1, -1]
    with pytest.raises(MargatError, match="end it with a line break"):
        read(NODES + "n3,28,Rome")


def test_a_row_that_was_commented_out_among_ids_is_not_taken_for_a_node(read):
    with pytest.raises(MargatError, match="row 4 starts like a comment"):
        read(NODES + "# n3,28,Rome,a\n")
    assert read(NODES + '"# n3",28,Rome,a\n').ids.tolist() == ["n1", "n2", "# n3"]


def test_with_no_header_a_first_row_of_empty_cells_is_no_title(read):
    assert read("Export,,,\nn0,,,\n" + NODES.partition("\n")[2]).ids.tolist() == ["n0", "n1", "n2"]


def test_another_script_is_not_read_as_western_text(read):
    content = (NODES + "Иванов,28,Москва,a\n").encode("cp1251")
    with pytest.raises(MargatError, match="--encoding"):
        read(content)
    assert read(content, encoding="cp1251").ids[2] == "Иванов"
    assert read((NODES + "Hääyö,28,Ação,a\n").encode("cp1252")).ids[2] == "Hääyö"


def test_features_whose_ids_lost_their_leading_zeros_are_refused():
    nodes, edges = pl.DataFrame({"id": ["08", "09", "10"]}), pl.DataFrame({"source": ["08"], "target": ["10"]})
    with pytest.raises(MargatError, match="leading zeros"):
        read_graph(nodes, edges, features={"8": [0], "9": [1], "10": [1]})


def test_an_attribute_with_a_word_among_its_numbers_is_not_left_out_in_silence():
    nx.set_node_attributes(network := nx.path_graph(3), {0: 31, 1: "n/a", 2: 45}, "age")
    with pytest.warns(MargatWarning, match="'age' has text among its numbers"):
        Graph.from_networkx(network)
