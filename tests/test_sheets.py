"""Which sheet of a workbook is read: the one after `#`, the one named for the table, or the only one of data."""

import polars as pl
import pytest
import xlsxwriter
from helpers import assert_same_graph, command, frames

from margat import MargatError, read_graph

NODES, EDGES = frames(60)


def workbook(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path) as book:
        for name, frame in sheets.items():
            sheet = book.add_worksheet(name)
            if frame is not None:
                frame.write_excel(book, sheet)
            if name in hidden:
                sheet.hide()
    return path


@pytest.fixture
def book(tmp_path):
    return workbook(tmp_path / "week #3.xlsx", {"Old": NODES.vstack(NODES), "People #2": NODES, "Friends": EDGES})


def test_among_several_sheets_of_data_the_user_names_one(book):
    with pytest.raises(MargatError, match=r"several sheets of data: 'Old', 'People #2', 'Friends'.*xlsx#Old"):
        read_graph(book, EDGES)
    assert_same_graph(read_graph(f"{book}#People #2", f"{book}#friends"), read_graph(NODES, EDGES))


def test_a_schema_names_a_sheet_in_the_same_way(book):
    book.with_name("schema.toml").write_text(
        f'[tables.nodes]\nfile = "{book.name}#People #2"\nlabel = "label"\n'
        f'[tables.edges]\nfile = "{book.name}#Friends"\nlinks = {{ source = "nodes", target = "nodes" }}\n'
    )
    assert_same_graph(read_graph(book.with_name("schema.toml")), read_graph(NODES, EDGES))


def test_a_run_finds_its_sheets_again_and_never_writes_over_their_workbook(book, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = "--nodes", f"{book.name}#People #2", "--edges", f"{book.name}#Friends"
    assert command("train", *tables, "--model", "trees", "--out", "run").status == 0
    monkeypatch.chdir(tmp_path / "run")
    assert command("predict", ".", "--out", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv")["id"].equals(NODES["id"])
    assert "one of the graph's own files" in command("predict", ".", "--out", book).err
    assert command("inspect", f"{book}#People #2", "--link", "colour", "--json").json["nodes"] >= len(NODES)


def test_a_sheet_that_is_not_there_is_refused(book, tmp_path):
    with pytest.raises(MargatError, match="Did you mean 'Friends'"):
        read_graph(NODES, f"{book}#Freinds")
    EDGES.write_csv(tmp_path / "edges.csv")
    with pytest.raises(MargatError, match="is no workbook"):
        read_graph(NODES, tmp_path / "edges.csv#Friends")


def test_a_cover_and_empty_or_hidden_sheets_are_passed_over(tmp_path):
    cover = pl.DataFrame({"About": ["Exported on Monday", "Ask Ann"]})
    sheets = {"Cover": cover, "Data": NODES, "Lists": NODES.vstack(NODES), "Sheet3": None}
    path = workbook(tmp_path / "book.xlsx", sheets, hidden=["Lists"])
    assert_same_graph(read_graph(path, EDGES), read_graph(NODES, EDGES))
