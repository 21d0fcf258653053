"""The past times at which a question is asked, and the questions that a refusal suggests."""

import datetime
import shlex

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from margat import MargatError, NodeRegressor, read_graph
from margat.datasets.example import orders

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
ASK = {"time": "placed", "for_each": "customer", "predict": "sum(amount)", "within": "30d"}
ROWS, CUTOFF = orders(60), datetime.datetime(2024, 10, 20)
PAST = ROWS.filter(pl.col("placed") < CUTOFF)


def last_time(graph):
    return max(datetime.datetime.fromisoformat(name.partition("@")[2]) for name in graph.ids)


def test_rows_from_the_time_on_do_not_change_the_model(tmp_path):
    """The later rows have new customers, a word among the amounts, and a stray date."""
    later = ROWS.filter(pl.col("placed") >= CUTOFF).with_columns(customer="a" + pl.col("customer"), amount=pl.lit("?!"))
    stray = later.tail(1).with_columns(placed=datetime.datetime(2099, 1, 1))
    pl.concat([later, PAST, stray], how="vertical_relaxed").write_csv(tmp_path / "all.csv")
    PAST.write_csv(tmp_path / "past.csv")
    graphs = [read_graph(tmp_path / name, **ASK, as_of=CUTOFF) for name in ("all.csv", "past.csv")]
    assert_frame_equal(*(NodeRegressor("trees").fit(each).predict_table(PAST) for each in graphs), check_exact=True)


@pytest.mark.parametrize(("silent_days", "as_of"), [(0, CUTOFF + datetime.timedelta(hours=12)), (20, CUTOFF)])
def test_no_window_reaches_past_the_rows_before_the_time(silent_days, as_of):
    past = ROWS.filter(pl.col("placed") < as_of - datetime.timedelta(silent_days))
    every = pl.concat([past, ROWS.filter(pl.col("placed") >= as_of)])
    cut, whole = (read_graph(rows, **ASK, as_of=as_of) for rows in (past, every))
    np.testing.assert_array_equal(cut.ids, whole.ids)
    np.testing.assert_array_equal(cut.y, whole.y)
    assert (last_time(whole) + datetime.timedelta(30)).date() <= past["placed"].max().date() + datetime.timedelta(1)


def test_later_entities_and_their_rows_are_not_read():
    customers = ROWS.group_by(id="customer").agg(joined=pl.col("placed").min()).sort("id")
    as_of = customers["joined"].sort()[-5].replace(hour=0, minute=0, second=0)

    def graph_until(end):
        tables = {
            "customers": {"file": customers.filter(pl.col("joined") < end), "id": "id", "time": "joined"},
            "orders": {"file": ROWS.filter(pl.col("placed") < end), "time": "placed"},
        }
        tables["orders"]["links"] = {"customer": "customers"}
        return read_graph({"tables": tables}, for_each="customers", predict="count(*) = 0", within="9d", as_of=as_of)

    cut, whole = graph_until(as_of), graph_until(datetime.datetime(2030, 1, 1))
    np.testing.assert_array_equal(cut.x.toarray(), whole.x.toarray())


def test_every_window_is_asked_about_where_the_answer_is_rare():
    predict = f"count(*) filter (where amount > {ROWS['amount'].sort()[-40]}) > 0"
    graph = read_graph(ROWS, **ASK | {"predict": predict, "within": "1d"})
    assert (graph.y == graph.classes.index("true")).sum() >= 30


@pytest.mark.parametrize(
    "changes",
    [
        {"predict": "count(*) = 0", "within": "1s"},
        {"predict": "count(*)", "within": "1s"},
        {"predict": "sum(amount) > 1e9"},
        {"predict": "sum(case when amount > 50 then 1e300 else amount end) > 60"},
    ],
)
def test_the_suggested_question_works(changes):
    with pytest.raises(MargatError, match="One that works") as error:
        read_graph(ROWS, **ASK | changes)
    flag, value = shlex.split(str(error.value).rpartition("One that works: ")[2])
    graph = read_graph(ROWS, **ASK | changes | {flag.removeprefix("--"): value})
    assert len(set(graph.y[graph.train_mask])) > 1


@pytest.mark.parametrize("predict", ["count(*) = 0", "count(", "list(amount, 2)"])
def test_nothing_is_suggested_where_nothing_works(predict):
    """Each customer has one row, so none has a row after its first."""
    with pytest.raises(MargatError) as error:
        read_graph(ROWS.unique("customer", keep="last"), **ASK | {"predict": predict, "within": "10d"})
    assert "One that works" not in str(error.value)
