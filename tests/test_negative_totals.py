"""A total is predicted below zero for those who lose money."""

import polars as pl
import pytest
from ledgers import ASK, DAYS, day, ledger

from margat import NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


@pytest.mark.parametrize("losers", [8, 190, 200])
def test_those_who_only_lose_are_predicted_to_lose_and_the_total_is_about_right(losers, tmp_path):
    rows = ledger(losers=losers)
    past = rows.filter(pl.col("placed") < day(DAYS - 30))
    NodeRegressor("trees").fit(read_graph(past, **ASK, predict="sum(amount)")).save(tmp_path / "run")
    table = NodeRegressor.load(tmp_path / "run").predict_table(past, as_of=day(DAYS - 30))
    facts = rows.group_by(id="customer").agg(
        usual=pl.col("amount").sum() * 30 / DAYS, next=pl.col("amount").filter(pl.col("placed") >= day(DAYS - 30)).sum()
    )
    table = table.join(facts, on="id").cast({"prediction": float})
    losing = table.filter(pl.col("usual") < 0)
    assert (losing["prediction"] < 0).mean() > 0.98 and (losing["low"] < 0).all()
    assert (table["prediction"].sign() == table["usual"].sign()).mean() > 0.97
    assert losing["prediction"].sum() == pytest.approx(losing["usual"].sum(), rel=0.25)
    assert table["prediction"].sum() == pytest.approx(table["usual"].sum(), rel=0.1)
    assert table.select(pl.col("next").is_between("low", "high").mean()).item() == pytest.approx(0.9, abs=0.07)
