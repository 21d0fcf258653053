"""Reads 10 million orders from PostgreSQL and from Parquet, and parses dates, each beside a peer.

`MARGAT_TEST_POSTGRES` names a server to fill, as after `source .ci/postgres`. It needs ConnectorX.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from unittest import mock

import connectorx
import polars as pl
from adbc_driver_postgresql import dbapi
from harness import publish
from question_scale import DAYS, orders

from margat import read_graph
from margat.tables import limits
from margat.tables.columns.parsing import Parser
from margat.tables.databases.sql import SqlDatabase, Wanted
from margat.tables.table import read_table


def best_of_three(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def from_postgres(rows: pl.DataFrame) -> tuple[float, float]:
    url = os.environ["MARGAT_TEST_POSTGRES"].replace("+psycopg", "")
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", rows.to_arrow(), mode="replace")
        cursor.executescript("VACUUM ANALYZE orders")

    def ours() -> None:
        with closing(SqlDatabase(url, Path(), [])) as database:
            database.read("orders", Wanted())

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


def from_parquet(rows: pl.DataFrame) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        rows.write_parquet(path := Path(scratch, "orders.parquet"))
        return (
            best_of_three(lambda: indexed(path)),
            best_of_three(lambda: pl.read_parquet(path).sort("customer", "placed")),
        )


def dates(rows: pl.DataFrame) -> tuple[float, float]:
    ours, iso = (
        rows[::10].select(pl.col("placed").dt.to_string(form)) for form in ("%d/%m/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S")
    )

    def parsed(text: pl.DataFrame) -> None:
        Parser(read_table(text, "orders", (), []).loaded()).days("placed")

    return best_of_three(lambda: parsed(ours)), best_of_three(lambda: parsed(iso))


if __name__ == "__main__":
    rows, table = orders(400_000, 10_000_000, 0, DAYS, 0), []
    for work, peer, measure in (
        ("Read PostgreSQL", "The faster of ConnectorX and ADBC", from_postgres),
        ("Read and index Parquet", "Polars' read and sort", from_parquet),
        ("Parse a million day-first times", "margat on ISO times", dates),
    ):
        ours, theirs = measure(rows)
        table.append({"work": work, "seconds": ours, "peer": peer, "its seconds": theirs, "ratio": ours / theirs})
    publish("reading", table)
