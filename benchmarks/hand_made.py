"""What an analyst would write: recency, frequency and money at past times, and LightGBM.

As a script it takes the retail lines' file, and predicts who buys nothing in the 60 days after its end.
"""

import datetime
import sys
from collections.abc import Callable

import lightgbm
import numpy as np
import polars as pl


def snapshot(events: pl.DataFrame, time: datetime.datetime, days: int) -> pl.DataFrame:
    age, amount = (time - pl.col("time")).dt.total_days(), pl.col("amount")
    return (
        events.filter(pl.col("time") < time)
        .group_by("id", maintain_order=True)
        .agg(
            recency=age.min(),
            tenure=age.max(),
            frequency=age.n_unique(),
            money=amount.sum(),
            recent_frequency=age.filter(age < days).n_unique(),
            recent_money=amount.filter(age < days).sum(),
        )
    )


def predict(
    events: pl.DataFrame, cutoff: datetime.datetime, days: int, label: Callable[[pl.Expr, pl.Expr], pl.Expr], seed: int
) -> tuple[pl.Series, np.ndarray]:
    """It trains at every half window, and stops on the last window before the cutoff."""
    window, parts = datetime.timedelta(days), []
    for back in (1, *np.arange(2, 8, 0.5)):
        time = cutoff - back * window
        inside = events.filter(pl.col("time").is_between(time, time + window, "left"))
        totals = inside.group_by("id").agg(pl.len(), pl.col("amount").sum())
        rows = snapshot(events, time, days).join(totals, on="id", how="left", maintain_order="left").fill_null(0)
        parts.append(rows.with_columns(y=label(pl.col("len"), pl.col("amount"))).drop("id", "len", "amount"))
    val, train, now = parts[0], pl.concat(parts[1:]), snapshot(events, cutoff, days)
    settings = {"objective": "binary" if val["y"].dtype == pl.Boolean else "l2", "seed": seed, "verbose": -1}
    train_set, val_set = (lightgbm.Dataset(each.drop("y").to_numpy(), each["y"].to_numpy()) for each in (train, val))
    stop = lightgbm.early_stopping(50, verbose=False)
    model = lightgbm.train(settings | {"learning_rate": 0.05}, train_set, 1000, [val_set], callbacks=[stop])
    return now["id"], model.predict(now.drop("id").to_numpy())


if __name__ == "__main__":
    amount = pl.col("Quantity") * pl.col("UnitPrice")
    lines = pl.read_parquet(sys.argv[1]).select(id="CustomerID", time="InvoiceDate", amount=amount).drop_nulls()
    print(predict(lines, lines["time"].max(), 60, lambda count, total: count == 0, 0)[1].mean())
