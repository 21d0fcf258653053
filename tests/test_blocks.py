"""The features of linked tables are read column by column, and their matrix is made only for a network."""

import numpy as np
import polars as pl
import pytest
from scipy import linalg, sparse

from margat import NodeClassifier, read_graph
from margat.analysis.summary import summarise
from margat.database import blocks, edges
from margat.database.blocks import Block, Blocks, row_checksums
from margat.datasets.example import orders
from margat.tables.columns.parsing import as_text, distinct_texts


def blocks_and_matrix(seed):
    random, sizes, tables, dense = np.random.default_rng(seed), [30, 0, 12], [], []
    for size in sizes:
        tables.append([])
        for layout, distinct in ((np.asarray, None), (sparse.csr_array, None), (np.asarray, 4), (sparse.csr_array, 4)):
            shape = (size if distinct is None else distinct, random.integers(4))
            values = (random.normal(size=shape) * random.integers(2, size=shape)).astype(np.float32)
            shared = None if distinct is None else random.integers(distinct, size=size)
            tables[-1].append(Block(layout(values), shared))
            dense.append(values if shared is None else values[shared])
    return Blocks(tables, sizes), linalg.block_diag(*(np.hstack(dense[at : at + 4]) for at in (0, 4, 8)))


@pytest.mark.parametrize("seed", range(5))
def test_any_part_of_the_blocks_is_that_of_their_dense_matrix(seed, monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS_AT_ONCE", 16)
    random, (x, expected) = np.random.default_rng(seed), blocks_and_matrix(seed)
    for _ in range(3):  # the whole, a part, and a part of that
        for count in (0, 2, 50):
            nodes, columns = random.integers(len(expected), size=count), random.integers(x.shape[1], size=6)
            np.testing.assert_array_equal(x[nodes].toarray(), expected[nodes])
            np.testing.assert_array_equal(x.picked(nodes, columns), expected[nodes][:, columns])
        np.testing.assert_array_equal(x.matrix.toarray(), expected)
        kept = np.flatnonzero(random.random(len(expected)) < 0.7)
        x, expected = x.only(kept), expected[kept]


def test_a_rows_checksum_follows_its_values_and_not_their_layout():
    x, dense = blocks_and_matrix(0)
    before = row_checksums(x)
    assert before.tolist() == row_checksums(dense).tolist() == row_checksums(sparse.csr_array(dense)).tolist()
    dense[3] = np.roll(dense[3], 1)
    assert np.flatnonzero(row_checksums(dense) != before).tolist() == [3]


def test_the_trees_of_a_question_never_make_the_matrix(monkeypatch):
    monkeypatch.setattr(Blocks, "matrix", property(lambda _: pytest.fail("the matrix was made")))
    rows = orders()
    graph = read_graph(rows, time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    assert len(NodeClassifier().fit(graph).predict(rows)) > 0


def test_a_summary_of_dated_rows_makes_no_edges_and_still_tells_of_missing_links(monkeypatch):
    rows = orders().head(2000).with_columns(label=pl.row_index() % 2)
    with monkeypatch.context() as patch:
        patch.setattr(edges, "topology_of", lambda _: pytest.fail("the edges were made"))
        assert summarise(read_graph(rows, time="placed", link="customer").dataset)["nodes"] == 2000
    bare = rows.with_columns(customer=pl.when(pl.row_index() < 500).then("customer"))
    warnings = summarise(read_graph(bare, time="placed", link="customer").dataset)["warnings"]
    assert any("1,500 of 2,000 nodes have no edge" in warning for warning in warnings)


@pytest.mark.parametrize(
    "values", [[0, 7, None, 3], [-1, 7, None], [2**63 - 1, 5], ["a", None, "-1"], [0.5, 2.0, None]]
)
def test_a_long_columns_distinct_texts_give_back_its_cells(values):
    cells = pl.Series("a", values * 300)
    texts, places = distinct_texts(cells)
    assert len(texts) <= len(values) + 1 and texts.gather(places).to_list() == as_text(cells).to_list()
