"""Reads 10 million orders from PostgreSQL and from Parquet, parses dates and trains on a wide file, beside peers.

Name some of `WORKS` to measure only those. For `postgres`, `MARGAT_TEST_POSTGRES` names a server to fill, as after
`source .ci/postgres`, and it needs ConnectorX.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from harness import publish, stored, timed
from question_scale import DAYS, orders

from margat import read_graph
from margat.tables import limits
from margat.tables.columns.parsing import Parser
from margat.tables.databases.sql import SqlDatabase, Wanted
from margat.tables.table import read_table

ROWS = 10_000_000
WIDE_SCRIPT = """
import sys, lightgbm, polars as pl
rows = pl.read_csv(sys.argv[1])
x, y = rows.drop("id", "label").to_numpy(), (rows["label"] == "ill").to_numpy()
train, val = lightgbm.Dataset(x[:345], y[:345]), lightgbm.Dataset(x[345:388], y[345:388])
stop = lightgbm.early_stopping(50, verbose=False)
lightgbm.train({"objective": "binary", "verbose": -1}, train, 1000, [val], callbacks=[stop]).predict(x[388:])
"""


def many_orders() -> pl.DataFrame:
    return orders(400_000, ROWS, 0, DAYS, 0)


def best_of_three(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def from_postgres() -> tuple[float, float]:
    import connectorx
    from adbc_driver_postgresql import dbapi

    url = os.environ["MARGAT_TEST_POSTGRES"].replace("+psycopg", "")
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", many_orders().to_arrow(), mode="replace")
        cursor.executescript("VACUUM ANALYZE orders")

    def ours() -> None:
        with closing(SqlDatabase(url, Path(), [])) as database:
            ((_, rows, _),) = database.read({"orders": Wanted()}, [])
        assert len(rows) == ROWS

    def adbc() -> None:
        with dbapi.connect(url) as connection:
            pl.read_database("SELECT * FROM orders", connection)

    peers = adbc, lambda: connectorx.read_sql(url, "SELECT * FROM orders", return_type="polars")
    return best_of_three(ours), min(map(best_of_three, peers))


def indexed(path: Path) -> None:
    """All in memory, as a question reads them, with each customer's orders in order of time."""
    with mock.patch.object(limits, "ROWS_AT_ONCE", 10**9):
        graph = read_graph(path, time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    next(
        index
        for index in graph.dataset.database.links.indexes
        if index.relation.table == path.stem and not index.is_to_one
    ).for_kernels()


def from_parquet() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        many_orders().write_parquet(path := Path(scratch, "orders.parquet"))
        return (
            best_of_three(lambda: indexed(path)),
            best_of_three(lambda: pl.read_parquet(path).sort("customer", "placed")),
        )


def dates() -> tuple[float, float]:
    rows = many_orders()
    ours, iso = (
        rows[::10].select(pl.col("placed").dt.to_string(form)) for form in ("%d/%m/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S")
    )

    def parsed(text: pl.DataFrame) -> None:
        Parser(read_table(text, "orders", (), []).loaded()).days("placed")

    return best_of_three(lambda: parsed(ours)), best_of_three(lambda: parsed(iso))


def wide() -> tuple[float, float]:
    """Whole processes, once each. Twenty of the columns tell the label."""
    random = np.random.default_rng(0)
    ill, x = random.integers(2, size=431), random.normal(size=(431, 20_000))
    x[:, :20] += ill[:, None] / 2
    rows = pl.DataFrame(x.round(4)).with_columns(id=pl.row_index(), label=pl.Series(np.where(ill, "ill", "well")))
    with tempfile.TemporaryDirectory() as scratch:
        rows.write_csv(path := Path(scratch, "samples.csv"))
        ours = timed([sys.executable, "-m", "margat", "train", "--nodes", path, "--out", Path(scratch, "run")])
        return ours.seconds, timed([sys.executable, "-c", WIDE_SCRIPT, path]).seconds


WORKS = {
    "postgres": ("Read PostgreSQL", "The faster of ConnectorX and ADBC", from_postgres),
    "parquet": ("Read and index Parquet", "Polars' read and sort", from_parquet),
    "dates": ("Parse a million day-first times", "margat on ISO times", dates),
    "wide": ("`train` on 431 rows of 20,000 columns", "Polars and LightGBM", wide),
}

if __name__ == "__main__":
    table = {row["work"]: row for row in stored("reading")}
    for work, peer, measure in (WORKS[name] for name in sys.argv[1:] or WORKS):
        ours, theirs = measure()
        table[work] = {"work": work, "seconds": ours, "peer": peer, "its seconds": theirs, "ratio": ours / theirs}
    publish("reading", list(table.values()))
