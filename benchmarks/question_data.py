"""Three questions of the tables in `MARGAT_DATA/tables`, each with the rows before a cutoff and what followed."""

import datetime
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from linked_data import TABLES
from sklearn.metrics import roc_auc_score

import margat

RETAIL = TABLES / "retail" / "lines.parquet"


class Case(NamedTuple):
    read: Callable[[], margat.Graph]
    cutoff: datetime.datetime
    days: int
    events: pl.DataFrame  # id, time and amount, of every row that the question counts, the later ones too
    label: Callable[[pl.Expr, pl.Expr], pl.Expr]  # from a window's count and its sum

    def labels(self, ids: pl.Series, time: datetime.datetime) -> np.ndarray:
        inside = self.events.filter(pl.col("time").is_between(time, time + datetime.timedelta(self.days), "left"))
        totals = inside.group_by("id").agg(pl.len(), pl.col("amount").sum())
        totals = ids.to_frame("id").join(totals, on="id", how="left", maintain_order="left").fill_null(0)
        return totals.select(self.label(pl.col("len"), pl.col("amount"))).to_series().to_numpy()

    def scores(self, ids: pl.Series, predictions: np.ndarray) -> dict[str, float]:
        truth = self.labels(ids, self.cutoff)
        if truth.dtype == bool:
            return {"ROC AUC": 100 * roc_auc_score(truth, predictions)}
        return {"MAE": np.abs(predictions - truth).mean(), "RMSE": np.sqrt(np.mean((predictions - truth) ** 2))}


def retail(predict: str, label: Callable[[pl.Expr, pl.Expr], pl.Expr], cutoff: str = "2011-10-10") -> Case:
    lines, time = pl.read_parquet(RETAIL), datetime.datetime.fromisoformat(cutoff)
    past = lines.filter(pl.col("InvoiceDate") < time)
    read = partial(margat.read_graph, past, time="InvoiceDate", for_each="CustomerID", predict=predict, within="60d")
    amount = pl.col("Quantity") * pl.col("UnitPrice")
    events = lines.select(id=pl.col("CustomerID").cast(str), time="InvoiceDate", amount=amount).drop_nulls()
    return Case(read, time, 60, events, label)


def stats(cutoff: str = "2014-06-01") -> Case:
    """Without the columns that are as of the dump, such as a user's reputation and a post's score."""
    users, posts, badges = (pl.read_parquet(TABLES / f"stats/{name}.parquet") for name in ("users", "posts", "badges"))
    time = datetime.datetime.fromisoformat(cutoff)
    before = pl.col("CreationDate") < time
    tables = {
        "users": {"file": users.filter(before).select("Id", "CreationDate"), "id": "Id"},
        "posts": {
            "file": posts.filter(before).select("PostTypeId", "CreationDate", "OwnerUserId"),
            "links": {"OwnerUserId": "users"},
        },
        "badges": {"file": badges.filter(pl.col("Date") < time).drop("Id"), "links": {"UserId": "users"}},
    }
    question = {"for_each": "users", "predict": "count(posts.*) > 0", "within": "90d", "where": "count(posts.*) > 0"}
    read = partial(margat.read_graph, {"tables": tables}, drop_unknown_edges=True, **question)
    events = posts.select(id=pl.col("OwnerUserId").cast(str), time="CreationDate", amount="PostTypeId").drop_nulls()
    return Case(read, time, 90, events, lambda count, total: count > 0)


QUESTIONS = {
    "retail: no line in 60 days": partial(retail, "count(*) = 0", lambda count, total: count == 0),
    "retail: spending in 60 days": partial(retail, "sum(Quantity * UnitPrice)", lambda count, total: total),
    "stats: a post in 90 days": stats,
}
