"""A question's `predict` warns where its tables have lost rows, and only there."""

import polars as pl
import pytest
from helpers import command
from ledgers import DAYS, FLAGS, day, ledger

ROWS = ledger(300, rows_each=20).with_columns(batch=pl.col("placed").dt.strftime("batch %G %V"))
PAST, IS_LATE = ROWS.filter(pl.col("placed") < day(400)), pl.col("placed") >= day(DAYS - 60)
EVERY_FIFTH = pl.int_range(pl.len()) % 5 == 0


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """What `predict` says of some rows."""
    folder = tmp_path_factory.mktemp("lost")
    PAST.write_csv(folder / "orders.csv")
    options = ("--predict", "count(*) = 0", "--model", "trees", "--out", folder / "run")
    assert command("train", folder / "orders.csv", *FLAGS, *options).status == 0

    def predict(rows, *options):
        rows.write_csv(folder / "new.csv")
        result = command("predict", folder / "run", folder / "new.csv", "--out", folder / "p.csv", *options)
        assert result.status == 0, result.err
        return result.err

    return predict


@pytest.mark.parametrize(
    ("whole", "broken", "words"),
    [
        (PAST, PAST.filter(EVERY_FIFTH), "of the rows that it had in training"),
        (ROWS, ROWS.filter(~IS_LATE | EVERY_FIFTH), "at the quietest time in training"),
        (ROWS.filter(pl.col("placed") >= day(380)), ROWS.filter(IS_LATE), "they go back 60 days"),
        (ROWS.filter(pl.col("customer").str.ends_with("7")), pl.concat([ROWS, ROWS]), "has 200% of the rows"),
    ],
    ids=["four in five", "only lately", "no history", "doubled"],
)
def test_a_broken_file_gets_a_warning_and_an_ordinary_one_gets_none(said, whole, broken, words):
    assert "Warning" not in said(whole)
    assert "The rows of orders are unlike the training data" in (text := said(broken)) and words in text


def test_only_the_idle_customers_raise_no_alarm_unless_the_file_is_broken(said, tmp_path):
    idle = ROWS.group_by("customer").agg(pl.col("placed").max()).bottom_k(60, by="placed")["customer"]
    (tmp_path / "ids.txt").write_text("\n".join(idle))
    assert "Warning" not in said(ROWS, "--only", tmp_path / "ids.txt")
    assert "unlike the training data" in said(ROWS.filter(EVERY_FIFTH), "--only", tmp_path / "ids.txt")
