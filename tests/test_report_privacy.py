"""A page holds the cells of the columns that matter to the model or that `--show` names, and no others."""

import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, write_tables

from margat import LinkPredictor, NodeClassifier, read_graph
from margat.datasets.example import orders

pytestmark = [
    pytest.mark.filterwarnings("ignore::margat.MargatWarning"),
    pytest.mark.usefixtures("few_pairs"),
    pytest.mark.full_report,
]


def names(count):
    """Every one has "zq" in each word, as no other text does."""
    numbers = np.random.default_rng(0).integers(40, size=(count, 2))
    return pl.Series([f"Zq{chr(97 + first % 26)}an{first} Zq{chr(97 + last % 26)}son{last}" for first, last in numbers])


def page_of(run, *options):
    said = command("report", run, "--out", run.parent / "page.html", *options)
    assert said.status == 0, said.err
    return without_images(run.parent / "page.html")


def without_images(path):
    return "\n".join(line for line in path.read_text().lower().splitlines() if "base64" not in line)


def test_private_columns_and_folders_stay_out_unless_they_are_shown(tmp_path):
    number = np.arange(300)
    nodes = pl.DataFrame(
        {
            "id": number,
            "name": names(300),
            "email": [f"zq{each}@example.org" for each in number],
            "remark": [f"it was {('lovely', 'dreadful')[each % 2]} on day {each}" for each in number],
            "label": number % 2 ^ (number % 11 == 0),
        }
    )
    edges = pl.DataFrame({"source": number, "target": number[::-1] // 2, "contact": names(300).str.head(6)})
    folder = write_tables(tmp_path / "jane-doe", (nodes, edges))
    assert command("train", folder, "--model", "trees", "--out", tmp_path / "run").status == 0
    page = page_of(tmp_path / "run")
    assert "zq" not in page and "jane-doe" not in page and "it was lovely on day 10" in page
    page = page_of(tmp_path / "run", "--show", "Email")
    assert all(each in page for each in nodes["email"]) and nodes["name"][0].lower() not in page
    said = command("report", tmp_path / "run", "--show", "emial", "--out", tmp_path / "page.html")
    assert said.status == 2 and "'email'" in said.err


def test_the_rows_of_a_questions_timeline_keep_their_private_cells(tmp_path):
    lines = orders(40)
    graph = read_graph(
        lines.with_columns(clerk=names(len(lines))),
        time="placed",
        for_each="customer",
        predict="count(*) = 0",
        within="30d",
    )
    NodeClassifier("trees").fit(graph).report(graph, tmp_path / "page.html")
    assert "zq" not in without_images(tmp_path / "page.html")


def test_a_page_of_links_has_the_cells_that_are_shown(tmp_path):
    nodes, edges = clubs(48)
    graph = read_graph(nodes.with_columns(name=names(48)), edges, predict_links=True)
    model = LinkPredictor("trees").fit(graph)
    for show in ([], ["name"]):
        model.report(graph, tmp_path / "page.html", show=show)
        assert (names(48)[0] in (tmp_path / "page.html").read_text()) == bool(show)
