"""Text that a spreadsheet would run is guarded in the tables that margat writes, and reads back as itself."""

import csv

import polars as pl
import pytest
from helpers import command, frames, write_tables

from margat import read_graph

RISKY = ["=1+1", "'=1+1", "''=1+1", "'''=1+1", "@x", "-2+3", "=SUM(1,2)", "''-5"]
NUMBERS = ["-5", "-1.5e-07", "-.5", "+12%"]
IDS = RISKY + NUMBERS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formulas")
    swap = {f"n{number}": name for number, name in enumerate(IDS)} | {"art": "=art"}
    for name, frame in zip(("nodes", "edges"), frames(60), strict=True):
        frame.with_columns(pl.col(pl.String).replace(swap)).write_parquet(folder / f"{name}.parquet")
    assert command("train", folder, "--model", "trees", "--out", folder / "run").status == 0
    assert command("predict", folder / "run", "--out", folder / "out.csv").status == 0
    return folder


def test_no_cell_is_a_formula_and_numbers_stay_numbers(folder):
    cells = [row[0] for row in csv.reader((folder / "out.csv").read_text().splitlines())][1 : 1 + len(IDS)]
    assert all(cell.startswith("'") for cell in cells[: len(RISKY)]) and len(set(cells)) == len(IDS)
    assert cells[len(RISKY) :] == NUMBERS


@pytest.mark.parametrize("rows", [slice(0, 1), slice(1, 2), slice(0, len(IDS))])
def test_any_part_of_the_output_names_the_same_ids_again(folder, tmp_path, rows):
    header, *lines = (folder / "out.csv").read_text().splitlines(keepends=True)
    (tmp_path / "only.csv").write_text(header + "".join(lines[rows]))
    result = command("predict", folder / "run", "--only", tmp_path / "only.csv", "--out", tmp_path / "again.parquet")
    assert result.status == 0, result.err
    assert pl.read_parquet(tmp_path / "again.parquet")["id"].to_list() == IDS[rows]


@pytest.mark.parametrize("is_saved_as_workbook", [False, True])
def test_the_output_reads_back_as_a_table_of_nodes_or_of_labels(folder, tmp_path, is_saved_as_workbook):
    out, nodes, edges = folder / "out.csv", folder / "nodes.parquet", folder / "edges.parquet"
    if is_saved_as_workbook:
        pl.read_csv(out, infer_schema=False).write_excel(out := tmp_path / "out.xlsx")
    as_nodes = read_graph(out, edges, label="prediction")
    assert as_nodes.ids.tolist()[: len(IDS)] == IDS and "=art" in as_nodes.classes
    as_labels = read_graph(pl.read_parquet(nodes).drop("label"), edges, labels=out, label="prediction")
    assert as_labels.y.tolist() == as_nodes.y.tolist()


def test_a_guarded_header_reads_back_and_a_users_own_apostrophes_stay(tmp_path):
    nodes = pl.DataFrame({"id": ["=1+1", "'=1+1", "'@x", "''tis"], "''=kind": ["a", "b", "a", "b"]})
    write_tables(tmp_path, (nodes, pl.DataFrame({"source": ["'=1+1"], "target": ["'@x"]})))
    graph = read_graph(tmp_path, label="=kind")
    assert graph.ids.tolist() == nodes["id"].to_list() and graph.edge_index.tolist() == [[1], [2]]
    assert graph.y.tolist() == [0, 1, 0, 1]
