"""One table at a time: its cells come back as they were written, and every line is accounted for."""

import bz2
import csv
import datetime
import io
import lzma
import pickle
import sys
import uuid

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from margat import MargatError
from margat.tables.columns.ids import locate
from margat.tables.columns.parsing import as_text
from margat.tables.table import ROW, read_table

KNOWN = {"id", "label", "source", "target"}


def opened(source, role="nodes", **options):
    notes = []
    table = read_table(source, role, KNOWN, notes, **options)
    return table.holding(table.lazy), " ".join(notes)


def cells(table):
    return [table.columns, *(list(row[1:]) for row in table.frame.rows())]


@pytest.fixture
def read(tmp_path):
    def read(content, role="nodes", **options):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return opened(tmp_path / "table", role, **options)

    return read


@pytest.mark.parametrize("first", ['"# of calls"', "# of calls", "##a", "%%", "#", "% share", "#tag"])
def test_a_row_that_starts_like_a_comment_is_read(read, first):
    table, _ = read(f"note,source,target\nok,a,b\n{first},b,c\nfine,c,d\n")
    assert cells(table)[1:] == [["ok", "a", "b"], [first.strip('"'), "b", "c"], ["fine", "c", "d"]]


def test_a_comment_that_fits_the_table_is_named(read):
    assert "row 3 fits the table" in read("id,label\na,x\n# dear reader, hello\n")[1]


def test_every_line_is_accounted_for(read):
    table, notes = read('Export\n\n# by hand\nid,label\na,"x\ny"\n\n# pause\nid,label\n,\nb,z\n')
    assert cells(table) == [["id", "label"], ["a", "x\ny"], ["b", "z"]] and table.frame[ROW].to_list() == [5, 11]
    assert table.lines.summary() == {
        "lines": 11,
        "header": 1,
        "rows": 2,
        "continued": 1,
        "skipped": {"title": 1, "blank": 3, "comment": 2, "repeated header": 1},
    }
    assert all(f"row {line})" in notes for line in (7, 8, 9))


@pytest.mark.parametrize("row", [3, 4])
def test_rows_keep_their_numbers_among_blank_lines(read, row):
    first = '"a",x\r\n\r\n' if row == 3 else '\n"a",x\n'
    table, notes = read(f"# top\nid,label\n{first}\nb,y\n")
    assert table.frame.rows() == [(row, "a", "x"), (6, "b", "y")] and f"row {7 - row}" in notes
    assert table.lines.summary()["skipped"] == {"comment": 1, "blank": 2}


@pytest.mark.parametrize(
    "text",
    ["age\tlabel\na\t31\tx\nb\t45\ty\n", '"age" "label"\n"a" 31 "x"\n"b" 45 "y"\n', "age,label\na,31,x\nb,45,y\n"],
)
def test_the_row_names_that_r_writes_are_a_column(read, text):
    table, notes = read(text)
    assert cells(table) == [["Unnamed: row", "age", "label"], ["a", "31", "x"], ["b", "45", "y"]] and " R " in notes


def test_rows_may_all_end_in_a_separator(read):
    assert cells(read("id,label\na,x,\nb,y,\n")[0]) == [["id", "label"], ["a", "x"], ["b", "y"]]


def test_an_edge_may_end_in_a_stray_tab(read):
    assert cells(read("source\ttarget\na\tb\t\nb\tc\n")[0])[1:] == [["a", "b"], ["b", "c"]]


def test_the_rule_below_a_pasted_header_is_no_row(read):
    table, notes = read("id | label\n---|---\na | x\n")
    assert cells(table) == [["id", "label"], ["a", "x"]] and "row 2" in notes


def test_text_that_starts_as_zlib_data_does(read):
    assert cells(read("x^2,id\n4,a\n")[0]) == [["x^2", "id"], ["4", "a"]]


def test_a_short_row_is_named(read):
    table, notes = read("id,age,label\na,1,x\nb,2\n")
    assert cells(table)[2] == ["b", "2", None] and "row 3 has too few cells" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,bio,region,label\na,jazz,north,x\nb,jazz, drums,east,\n", "row 3 has 5 cells"),
        ("id,bio,region,label\na,jazz,north,x,\nb,jazz, drums,east,,\n", "row 2 has 5 cells"),
        ("id,name,label\n1,Smith, Ann,x\n2,Jones, Bo,y\n", "row 2 has 4 cells"),
        ('id\tbio\tlabel\na\t"so it begins\tx\nb\tplain\ty\nc\tscreen 15"\tx\n', "row 2 has a quote"),
        ('id\tbio\tlabel\na\t"so it begins\tx\nb\tplain\t15"\n', "row 2 has a quote"),
        ('id\tbio\tlabel\na\t"so it begins\tx\nb\tplain\nc\tscreen 15"\tx\n', "row 2 has a quote"),
        ("# nothing\n# here\n", "only comments"),
        ('<?xml version="1.0"?>\n<gexf version="1.2">', "GEXF.*GraphML"),
        ("\n".join(nx.generate_gml(nx.path_graph(2))), "GML.*GraphML"),
        ("\n".join(nx.generate_pajek(nx.path_graph(2))), "Pajek"),
        ("digraph G {\n a -> b;\n}", "DOT"),
        ('{"directed": false, "multigraph": false, "graph": {}, "nodes": [{"id": 0}]}', "node-link JSON"),
        ("0 1 {'weight': 2}\n", "NetworkX edge list.*data=False"),
        (pickle.dumps({}), "pickle"),
        ("<graphml><graph>", "not valid GraphML"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n", "cut short"),
        ("%%MatrixMarket matrix coordinate real general\n2 3 1\n1 1 1\n", "--features"),
        ("%%MatrixMarket matrix coordinate\n2 2 1\n", "can't be read as Matrix Market"),
        ("id,label\na,x\0\n", "NUL bytes"),
        ('[{"id": 1},\n{"id": 2},]', "row 2 is not valid JSON"),
        ('[{"id": "\\ud800"}]', "can't be read"),
        ('{"id": 1}\n[2]\n', "row 2 is not valid JSON"),
    ],
)
def test_what_is_in_doubt_or_unreadable_is_refused_by_name(read, content, message):
    with pytest.raises(MargatError, match=message):
        read(content, "edges")


@pytest.mark.parametrize(("encoding", "word"), [("shift_jis", "犬です"), ("gbk", "小狗"), ("cp1251", "собака")])
def test_other_encodings_are_read_once_named(read, encoding, word):
    content = f"id,label\na,{word}\n".encode(encoding)
    assert cells(read(content, encoding=encoding)[0])[1] == ["a", word]
    try:
        told = read(content)[1]
    except MargatError as error:
        told = str(error)
    assert "--encoding" in told


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["do bem™", "½ × £"])
def test_the_usual_encodings_need_no_option(read, encoding, word):
    assert cells(read(f"id,label\na,{word}\n".encode(encoding))[0])[1] == ["a", word]


def test_one_accent_far_down_shows_the_encoding(read):
    table, _ = read(("id,label\n" + f"a,{'x' * 999}\n" * 5000 + "b,é\n").encode("cp1252"))
    assert table.frame["label"][-1] == "é"


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(read, encoding):
    with pytest.raises(MargatError, match="--encoding"):
        read("id\na\n", encoding=encoding)


def test_joined_files_may_repeat_their_byte_order_mark(read):
    assert cells(read("id,label\na,x\n".encode("utf-8-sig") * 2)[0]) == [["id", "label"], ["a", "x"], ["a", "x"]]


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_other_packings(read, pack):
    assert cells(read(pack(b"id,label\na,x\n"))[0]) == [["id", "label"], ["a", "x"]]


@pytest.mark.parametrize("start", ["id", "id\né"])
def test_an_endless_line_is_refused(read, start):
    with pytest.raises(MargatError, match="a line is longer"):
        read(start + "\n" + "x" * (70 << 20))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id,label\na,x\n")))
    assert cells(opened("-")[0]) == [["id", "label"], ["a", "x"]]


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "region": ["east", "east", "west"]})
    frame.to_pandas().to_parquet(tmp_path, partition_cols=["region"])
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / ".part-0.crc").write_text("sum")
    assert opened(tmp_path)[0].frame.drop(ROW).equals(frame)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(MargatError, match="Delta Lake"):
        opened(tmp_path)


def test_numbers_in_a_sheet_are_exact(tmp_path):
    values = [1.234567e-10, 3e-12, 0.123456789012345, 7, "007", "word"]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", *values])
    texts = opened(tmp_path / "book.xlsx")[0].frame["id"].to_list()
    assert list(map(float, texts[:3])) == values[:3] and texts[3:] == ["7", "007", "word"]


def test_json_lines_keep_their_line_numbers_and_mixed_values(read):
    table, notes = read('{"id": 1, "label": [1, 2]}\n\n{"id": 12345678901234567, "label": 3}\n{"id": "a"}\n')
    assert table.frame.rows() == [(1, "1", [1, 2]), (3, "12345678901234567", [3]), (4, "a", None)] and "row 2" in notes


def test_a_json_list_may_hold_nan_and_records(read):
    frame = read('[{"id": "a", "x": NaN, "more": [{"k": 1}]}, {"id": "b", "x": 0.5}]')[0].frame
    assert frame["x"].to_list() == [None, 0.5] and as_text(frame["more"]).null_count() == 1


def test_a_rule_of_comment_marks_is_skipped(read):
    assert cells(read("% " * 60 + "\nid,label\na,x\n")[0]) == [["id", "label"], ["a", "x"]]


def test_pandas_objects_keep_their_values():
    key = uuid.UUID(int=2**127 + 5)
    frame = pd.DataFrame(
        {"id": [key, key], "bytes": [key.bytes, None], "mixed": pd.Series([2**60 + 1, 0.5], dtype=object)}
    )
    table = opened(frame.assign(wait=pd.to_timedelta([90, None], unit="s")))[0]
    assert as_text(table.frame["bytes"]).to_list() == [table.frame["id"][0], None] == [str(key), None]
    assert table.frame["mixed"].to_list() == [str(2**60 + 1), "0.5"]
    assert table.frame["wait"].to_list() == [datetime.timedelta(seconds=90), None]


def test_graphml_gives_either_table_with_its_defaults(read):
    graph = nx.MultiDiGraph([("a", "b", {"weight": 2.0}), ("a", "b", {"weight": 3.0})], node_default={"age": 7})
    graph.nodes["a"]["age"] = 31
    content = "\n".join(nx.generate_graphml(graph))
    assert cells(read(content)[0]) == [["id", "age"], ["a", 31], ["b", 7]]
    edges = read(content, "edges")[0]
    assert cells(edges) == [["source", "target", "weight"], ["a", "b", 2], ["a", "b", 3]] and edges.directed


@pytest.mark.parametrize("banner", ["%%MatrixMarket", "%MatrixMarket", "\ufeff%%MatrixMarket"])
def test_a_matrix_market_files_size_line_is_no_edge(read, banner):
    table, _ = read(f"{banner} matrix coordinate real general\n% ours\n3 3 1\n1 2 0.5\n", "edges")
    assert cells(table) == [["source", "target", "weight"], [1, 2, 0.5]]


AWKWARD = st.lists(
    st.sampled_from(["#", "# ", "%", '"', ",", ";", "\t", "|", " ", "\n", "\r\n", "'", "\\", "a", "é", "1", "2.5"]),
    max_size=4,
).map("".join)


@st.composite
def awkward_tables(draw):
    """A header, and rows with an id in any one column."""
    width = draw(st.integers(2, 5))
    names = draw(st.permutations(["id", "label", "one", "two", "three"][:width]))
    rows = draw(st.lists(st.lists(AWKWARD, min_size=width, max_size=width), min_size=1, max_size=6))
    for number, row in enumerate(rows):
        row[names.index("id")] += f"n{number}"
    return [names, *rows]


def write_csv(path, rows, separator, option):
    quoting = csv.QUOTE_ALL if option else csv.QUOTE_MINIMAL
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)


def write_pandas(path, rows, separator, option):
    encoding = "utf-16" if option else "utf-8"
    pd.DataFrame(rows[1:], columns=rows[0]).to_csv(path, sep=separator, index=False, encoding=encoding)


def write_xlsx(path, rows, separator, option):
    with xlsxwriter.Workbook(path, {"constant_memory": option}) as book:
        sheet = book.add_worksheet()
        for (row, column), text in np.ndenumerate(np.array(rows, object)):
            sheet.write_string(row, column, text)


@pytest.mark.parametrize("write", [write_csv, write_pandas, write_xlsx])
def test_awkward_cells_come_back_or_are_refused(tmp_path, write):
    refused = []

    @settings(max_examples=150)
    @given(awkward_tables(), st.sampled_from(",;\t|"), st.booleans())
    def check(rows, separator, option):
        write(tmp_path / "table", rows, separator, option)
        try:
            table, _ = opened(tmp_path / "table")
        except MargatError:
            refused.append(True)
            return
        refused.append(False)
        assert cells(table) == [[cell.strip() or None for cell in row] for row in rows]
        if write is not write_xlsx:
            text = (tmp_path / "table").read_text("utf-16" if option and write is write_pandas else "utf-8")
            assert table.lines.summary()["lines"] == text.count("\n")

    check()
    assert np.mean(refused) < 0.05


@pytest.mark.parametrize("few", [0, 1000], ids=["joined", "one by one"])
def test_ids_are_located_alike_however_many_there_are(monkeypatch, few):
    monkeypatch.setattr("margat.tables.columns.ids._FEW_IDS", few)
    monkeypatch.setattr("margat.tables.columns.ids._JOINED", 2)
    ids, wanted = pl.Series(["a", "twice", "12", "twice", None]), pl.Series(["12.0", "twice", "a", None, "absent"])
    assert locate(ids, wanted).to_list() == [2, None, 0, None, None]
