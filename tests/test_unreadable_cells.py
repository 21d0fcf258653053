"""New rows may have the words that training had among its numbers and dates, and only a few others."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import command

ROWS = pl.DataFrame(
    {
        "id": range(120),
        "size": [f"{row * 1.37:.2f}" for row in range(120)],
        "age": [str(row % 60) if row % 4 else "unknown" for row in range(120)],
        "day": [str(datetime.date(2024, 1, 1) + datetime.timedelta(7 * row % 120)) for row in range(120)],
        "when": [str(datetime.date(2025, 1, 1) + datetime.timedelta(row)) for row in range(120)],
        "label": np.arange(120) // 7 % 2,
    }
)


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unreadable")
    ROWS.write_csv(folder / "rows.csv")
    options = ("--time", "when", "--model", "trees")
    trained = command("train", "--nodes", folder / "rows.csv", *options, "--out", folder / "run")
    assert trained.status == 0, trained.err

    def predict(rows):
        rows.write_csv(folder / "new.csv")
        result = command("predict", folder / "run", "--nodes", folder / "new.csv", "--out", folder / "out.csv")
        return result.err if result.status == 2 else pl.read_csv(folder / "out.csv")

    return predict


def spoiled(column, cell, every):
    is_spoiled = pl.col("id") % every == 1
    return ROWS.with_columns(pl.when(is_spoiled).then(pl.lit(cell, pl.String)).otherwise(column).alias(column))


@pytest.mark.parametrize(("column", "cell"), [("size", "12 kg"), ("age", "#VALUE!"), ("day", "soon")])
def test_half_a_column_is_refused_and_a_stray_cell_counts_as_empty(predict, column, cell):
    assert f"row 3, column '{column}': '{cell}' is not a" in predict(spoiled(column, cell, 2))
    assert predict(spoiled(column, cell, 60)).equals(predict(spoiled(column, None, 60)))


def test_a_single_row_may_have_a_word_of_training_and_no_other(predict):
    row = ROWS[:1]
    assert predict(row).equals(predict(row.with_columns(age=None)))
    assert "column 'size': 'unknown' is not a number" in predict(row.with_columns(size=pl.lit("unknown")))
